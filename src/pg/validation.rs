//! Whether the rows that a query can see meet a table's constraints.
//!
//! The catalogs are read as they are now, and rows as they were when the snapshot was taken.
//! Validating a constraint looks only at the latest rows, so an older snapshot may see one that
//! breaks it. A plan may therefore rely on a constraint only if its snapshot sees the catalog
//! row that declares it. That holds for the backend's later snapshots too, unless it imports
//! one, so an import ends its cached plans.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ffi::{CStr, c_char};

use pgrx::is_a;
use pgrx::pg_sys::panic::pgrx_extern_c_guard;
use pgrx::pg_sys::{self, Datum, NodeTag, Oid, TransactionId};

use super::backend;
use super::dependents::CONSTRAINED_TABLE;
use super::plan::Rel;
use super::table::{Column, Is, Row, Table, Value, View};
use crate::errors::Result;

/// `pg_constraint.contype`.
const KIND: Column = 4;
/// `pg_attribute.attrelid`.
const COLUMNS_TABLE: Column = 1;

thread_local! {
    /// The tables whose constraints are older than any snapshot that this backend can take.
    static SETTLED: RefCell<BTreeSet<u32>> = RefCell::default();
    static IS_WATCHING: Cell<bool> = const { Cell::new(false) };
    static NEXT_UTILITY: Cell<pg_sys::ProcessUtility_hook_type> = const { Cell::new(None) };
}

/// Whether the plan may rely on the table's validated CHECKs and on its NOT NULL. If not, it
/// is made again once the backend's oldest snapshot has moved on, as for a new index.
pub fn may_rely_on_constraints(rel: Rel) -> Result<bool> {
    let table = rel.table();
    if SETTLED.with_borrow(|settled| settled.contains(&table.to_u32())) {
        return Ok(true);
    }
    watch();
    let mut recent = authors(table)?;
    // SAFETY: compares two numbers.
    recent.retain(|&xid| unsafe { !pg_sys::TransactionIdPrecedes(xid, pg_sys::TransactionXmin) });
    if recent.is_empty() {
        SETTLED.with_borrow_mut(|settled| settled.insert(table.to_u32()));
    }
    let may_rely = recent.into_iter().all(is_before_snapshot);
    // SAFETY: the planner's state is live.
    unsafe { (*(*rel.query().0).glob).transientPlan |= !may_rely };
    Ok(may_rely)
}

/// The transactions that last wrote the table's columns, CHECKs and NOT NULL constraints.
fn authors(table: Oid) -> Result<Vec<TransactionId>> {
    let mut authors = Vec::new();
    let mut scan = |catalog, index, column, matters: fn(&Row) -> Result<bool>| {
        let key = [(column, Is::Equal, Value::Oid(table))];
        let catalog = Table::open(c"pg_catalog", catalog, pg_sys::AccessShareLock)?;
        catalog.find_map(index, View::Latest, key, |row| {
            authors.extend(matters(&row)?.then(|| row.author()));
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

/// Whether a transaction, which has committed or is ours, wrote before the query's snapshot.
fn is_before_snapshot(author: TransactionId) -> bool {
    // SAFETY: the snapshot is asked for only if there is one.
    unsafe {
        if pg_sys::TransactionIdIsCurrentTransactionId(author) {
            return pg_sys::XactIsoLevel < pg_sys::XACT_REPEATABLE_READ as i32;
        }
        pg_sys::ActiveSnapshotSet()
            && !pg_sys::XidInMVCCSnapshot(author, pg_sys::GetActiveSnapshot())
    }
}

/// A backend that never prunes by a constraint has neither callback.
fn watch() {
    if !IS_WATCHING.replace(true) {
        // SAFETY: both functions live as long as the backend.
        unsafe {
            pg_sys::CacheRegisterRelcacheCallback(Some(on_table_change), Datum::null());
            NEXT_UTILITY.set(pg_sys::ProcessUtility_hook);
            pg_sys::ProcessUtility_hook = Some(on_utility);
        }
    }
}

/// The invalid OID stands for all tables.
extern "C-unwind" fn on_table_change(_: Datum, table: Oid) {
    SETTLED.with_borrow_mut(|settled| match table {
        Oid::INVALID => settled.clear(),
        _ => _ = settled.remove(&table.to_u32()),
    });
}

// pgrx's own binding would pass the command's errors through its guard.
unsafe extern "C-unwind" {
    fn standard_ProcessUtility(
        statement: *mut pg_sys::PlannedStmt,
        text: *const c_char,
        is_read_only: bool,
        context: pg_sys::ProcessUtilityContext::Type,
        parameters: pg_sys::ParamListInfo,
        environment: *mut pg_sys::QueryEnvironment,
        receiver: *mut pg_sys::DestReceiver,
        completion: *mut pg_sys::QueryCompletion,
    );
}

#[allow(clippy::too_many_arguments)]
unsafe extern "C-unwind" fn on_utility(
    statement: *mut pg_sys::PlannedStmt,
    text: *const c_char,
    is_read_only: bool,
    context: pg_sys::ProcessUtilityContext::Type,
    parameters: pg_sys::ParamListInfo,
    environment: *mut pg_sys::QueryEnvironment,
    receiver: *mut pg_sys::DestReceiver,
    completion: *mut pg_sys::QueryCompletion,
) {
    // SAFETY: the node is read as what its tag says, and its name is null or a C string. The
    // command runs from a frame that has nothing to clean up.
    unsafe {
        let command = (*statement).utilityStmt;
        if is_a(command, NodeTag::T_VariableSetStmt)
            && let name = (*command.cast::<pg_sys::VariableSetStmt>()).name
            && !name.is_null()
            && CStr::from_ptr(name) == c"TRANSACTION SNAPSHOT"
        {
            on_table_change(Datum::null(), Oid::INVALID);
            pgrx_extern_c_guard(backend::forget_plans);
        }
        let next = NEXT_UTILITY.get().unwrap_or(standard_ProcessUtility);
        next(statement, text, is_read_only, context, parameters, environment, receiver, completion);
    }
}
