//! Whether the rows that a query can see meet a table's constraints.
//!
//! The catalogs are read as they are now, and rows as they were when the snapshot was taken.
//! Validating a constraint looks only at the latest rows, so an older snapshot may see one that
//! breaks it. A plan may therefore rely on a constraint only if each snapshot that the backend
//! has sees the catalog row that declares it. That holds for its later snapshots too, unless it
//! imports one, so an import ends its cached plans.

use std::cell::Cell;

use pgrx::pg_sys::{self, CommandId, Oid, TransactionId};

use super::plan::Rel;
use crate::errors::Result;
use crate::pg::backend;
use crate::pg::catalog::dependents::CONSTRAINED_TABLE;
use crate::pg::executor::snapshot;
use crate::pg::storage::changes;
use crate::pg::storage::table::{Column, Is, Row, Table, Value, View};

/// `pg_constraint.contype`.
const KIND: Column = 4;
/// `pg_attribute.attrelid`.
const COLUMNS_TABLE: Column = 1;

thread_local! {
    static HAS_ASKED: Cell<bool> = const { Cell::new(false) };
}

/// The fact that a table's constraints are older than any snapshot that this backend can take.
struct Settled;

/// Whether the plan may rely on the table's validated CHECKs and on its NOT NULL. If not, it
/// is made again once the backend's oldest snapshot has moved on, as for a new index.
pub fn may_rely_on_constraints(rel: Rel) -> Result<bool> {
    let may_rely = constraints_hold(rel.table())?;
    // SAFETY: the planner's state is live.
    unsafe { (*(*rel.query().0).glob).transientPlan |= !may_rely };
    Ok(may_rely)
}

pub(super) fn constraints_hold(table: Oid) -> Result<bool> {
    if changes::recall::<Settled>(table).is_some() {
        return Ok(true);
    }
    HAS_ASKED.set(true);
    let (since, mut recent) = (changes::count(), authors(table)?);
    // SAFETY: compares two numbers.
    recent.retain(|&(xid, _)| unsafe {
        !pg_sys::TransactionIdPrecedes(xid, pg_sys::TransactionXmin)
    });
    if recent.is_empty() {
        changes::remember::<Settled>(table, since, Settled.into());
    }
    Ok(recent.into_iter().all(is_before_snapshots))
}

/// A transaction, and its command if it is ours.
type Author = (TransactionId, Option<CommandId>);

/// Those who last wrote the table's columns, CHECKs and NOT NULL constraints.
fn authors(table: Oid) -> Result<Vec<Author>> {
    let mut authors = Vec::new();
    let mut scan = |catalog, index, column, matters: fn(&Row) -> Result<bool>| {
        let key = [(column, Is::Equal, Value::Oid(table))];
        let catalog = Table::open(c"pg_catalog", catalog, pg_sys::AccessShareLock)?;
        catalog.find_map(index, View::Latest, key, |row| {
            authors.extend(matters(&row)?.then(|| (row.author(), row.own_command())));
            Ok(None::<()>)
        })
    };
    scan(c"pg_attribute", c"pg_attribute_relid_attnum_index", COLUMNS_TABLE, |_| Ok(true))?;
    scan(
        c"pg_constraint",
        c"pg_constraint_conrelid_contypid_conname_index",
        CONSTRAINED_TABLE,
        |row| Ok(matches!(row.letter(KIND)?, b'c' | b'n')),
    )?;
    Ok(authors)
}

/// A transaction that keeps one snapshot has validated by a later one.
fn is_before_snapshots((transaction, own_command): Author) -> bool {
    // SAFETY: reads a global.
    let keeps_snapshot = unsafe { pg_sys::XactIsoLevel >= pg_sys::XACT_REPEATABLE_READ as i32 };
    !(own_command.is_some() && keeps_snapshot) && snapshot::all_see(transaction, own_command)
}

/// An imported snapshot may be older than any that this backend could take.
pub(in crate::pg) fn before_import() {
    if HAS_ASKED.get() {
        changes::forget(Oid::INVALID);
        backend::forget_plans();
    }
}
