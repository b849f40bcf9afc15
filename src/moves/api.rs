//! What moving a table needs and SQL can't do.

use pgrx::pg_extern;
use pgrx::pg_sys::Oid;

use crate::errors::OrRaise;
use crate::pg::backend::{self, role};
use crate::pg::datum::{OwnedText, Text};

#[pg_extern(sql = false)]
fn check_may_move() {
    backend::check_may_commit("move a table").or_raise()
}

#[pg_extern(sql = false)]
fn run_as(role: Oid, statement: Text) -> Option<OwnedText> {
    role::run_as(role, statement).or_raise()
}
