//! What moving a table needs and SQL can't do.

use pgrx::pg_extern;

use crate::errors::OrRaise;
use crate::pg::backend;

#[pg_extern(sql = false)]
fn check_may_move() {
    backend::check_may_commit("move a table").or_raise()
}
