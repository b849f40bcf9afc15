//! What `snowflake_check()` can't learn in SQL, or not without waiting for locks.
//!
//! Any role may call these, with any arguments.

use pgrx::pg_sys::Oid;
use pgrx::{IntoDatum, pg_extern};
use snowflake_arith::ids::Kind;
use snowflake_arith::layouts::Layout;

use crate::errors::{Error, OrRaise};
use crate::genes::{self, Hindrance};
use crate::ids::in_force;
use crate::pg::backend;
use crate::pg::catalog::definition;
use crate::pg::catalog::inspect::{self, Skipped};
use crate::pg::datum::call::Call;
use crate::pg::datum::{RowDatum, Timestamp};

/// `None` if the server's setting is not known.
fn layout(is_gene: bool) -> Option<Layout> {
    let kind = if is_gene { Kind::Gene } else { Kind::Plain };
    in_force::with(|settings| settings.layout(kind)).ok()
}

#[pg_extern(sql = false)]
fn last_id_at(at: Timestamp, is_gene: bool) -> Option<i64> {
    Some(layout(is_gene)?.ceiling(at.ms()))
}

#[pg_extern(sql = false)]
fn time_of_id(id: i64, is_gene: bool) -> Option<Timestamp> {
    Some(Timestamp::saturating_from_ms(layout(is_gene)?.time_of(id.max(0))))
}

fn reason(skipped: Skipped) -> &'static str {
    match skipped {
        Skipped::Locked => "locked",
        Skipped::DeadRows => "dead rows",
    }
}

#[pg_extern(sql = false)]
fn highest_above(index: Oid, bound: i64, call: Call) -> RowDatum {
    let found = inspect::highest_above(index, bound);
    call.row([found.ok().flatten().into_datum(), found.err().map(reason).into_datum()]).or_raise()
}

#[pg_extern(sql = false)]
fn sequence_position(sequence: Oid, call: Call) -> RowDatum {
    let opened = inspect::open(sequence);
    let is_locked = opened.is_err();
    let row = opened
        .ok()
        .flatten()
        .and_then(inspect::readable_sequence)
        .map(|it| it.read().or_raise().row());
    let (value, is_called) = row.map(|row| (row.last_value, row.is_called)).unzip();
    call.row([value.into_datum(), is_called.into_datum(), is_locked.into_datum()]).or_raise()
}

#[pg_extern(sql = false)]
fn pruning_hindrance(table: Oid, call: Call) -> RowDatum {
    let found = inspect::open(table).map(|table| genes::hindrance(&table?));
    let (cause, columns) = match found {
        Err(skipped) => (Some(reason(skipped)), None),
        Ok(None) => (None, None),
        Ok(Some(Hindrance::Key)) => (Some("key"), None),
        Ok(Some(Hindrance::Check)) => (Some("check"), None),
        Ok(Some(Hindrance::Reversed)) => (Some("reversed"), None),
        Ok(Some(Hindrance::NotValid)) => (Some("not valid"), None),
        Ok(Some(Hindrance::OldRows)) => (Some("old rows"), None),
        Ok(Some(Hindrance::Nullable(columns))) => (Some("nullable"), Some(columns)),
        Ok(Some(Hindrance::RoutingOff)) => (Some("routing off"), None),
    };
    call.row([cause.into_datum(), columns.into_datum()]).or_raise()
}

#[pg_extern(sql = false)]
fn default_problem(table: Oid, column: i16, schema: Oid, call: Call) -> RowDatum {
    let opened = inspect::open(table);
    let is_locked = opened.is_err();
    let error = opened.ok().flatten().and_then(|t| genes::default_problem(&t, column, schema));
    let (problem, hint) =
        (error.as_ref().map(Error::message), error.as_ref().and_then(Error::remedy));
    call.row([problem.into_datum(), hint.into_datum(), is_locked.into_datum()]).or_raise()
}

#[pg_extern(sql = false)]
fn gene_holders(table: Oid, call: Call) -> RowDatum {
    let opened = inspect::open(table);
    let is_locked = opened.is_err();
    let found =
        opened.ok().flatten().zip(definition::home()).map(|(t, home)| genes::holders(&t, home));
    let (gene, sure, declared) =
        found.map(|it| (it.gene, it.sure, it.declared)).unwrap_or_default();
    let (columns, readers): (Vec<_>, Vec<_>) = sure.into_iter().unzip();
    let row = [
        gene.into_datum(),
        columns.into_datum(),
        readers.into_datum(),
        declared.into_datum(),
        is_locked.into_datum(),
    ];
    call.row(row).or_raise()
}

#[pg_extern(sql = false)]
fn is_preloaded() -> bool {
    backend::is_preloaded()
}
