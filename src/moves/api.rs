//! What moving a table needs and SQL can't do. Any role may call these, with any arguments.

use pgrx::pg_extern;
use pgrx::pg_sys::Oid;

use crate::errors::OrRaise;
use crate::pg::backend::{self, role};
use crate::pg::catalog::stored::Stored;
use crate::pg::commands::{foreign_key, handover, schema};
use crate::pg::datum::Text;
use crate::pg::executor::isolation;
use crate::pg::storage::relation::{self, TABLES};

#[pg_extern(sql = false)]
fn check_may_move() {
    backend::check_may_commit("move a table").or_raise()
}

#[pg_extern(sql = false)]
fn create_move_schema(table: Oid, number: i64) -> Oid {
    schema::create_for_move(table, number.unsigned_abs()).or_raise()
}

/// That also holds for the owners of the views that are read. So it is only for a role that has a
/// table, and could get as far with a trigger under a foreign key's action.
#[pg_extern(sql = false)]
fn see_own_rows(table: Oid) {
    relation::require_own(table, TABLES).or_raise();
    role::see_own_rows()
}

#[pg_extern(sql = false)]
fn functions_called(tree: Stored) -> Vec<Oid> {
    tree.calls()
}

#[pg_extern(sql = false)]
fn replace_identity_sequence(old: Oid, new: Oid) {
    handover::replace_identity_sequence(old, new).or_raise()
}

#[pg_extern(sql = false)]
fn replace_subscribed_table(subscription: Oid, old: Oid, new: Oid) {
    handover::replace_subscribed_table(subscription, old, new).or_raise()
}

#[pg_extern(sql = false)]
fn redefine_materialized_view(view: Oid, query: Text) {
    handover::redefine_materialized_view(view, query).or_raise()
}

#[pg_extern(sql = false)]
fn rename_key_action(trigger: Oid, name: Text) {
    foreign_key::rename_action(trigger, name.bytes()).or_raise()
}

#[pg_extern(sql = false)]
fn end_standby_snapshots(table: Oid, horizon: i64) -> bool {
    isolation::end_standby_snapshots(table, horizon.unsigned_abs()).or_raise()
}

#[pg_extern(sql = false)]
fn stand_in_for_readers(table: Oid) {
    isolation::stand_in_for_readers(table).or_raise()
}
