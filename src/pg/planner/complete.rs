//! Making sure that a plan, when it runs, reads all the rows of a table.
//!
//! PostgreSQL lets it miss some in two ways. A table can be attached after the plan was made,
//! without a lock that the reader would notice. And one that is rewritten looks empty to an older
//! snapshot. So the plan gets notes of what the planner knew, which are checked at each start.
//!
//! The notes are among the plan's `invalItems`, which are copied and cached along with it. They
//! name caches that don't exist, so no invalidation matches them.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::c_int;
use std::ptr::null_mut;

use pgrx::PgBox;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::panic::pgrx_extern_c_guard;
use pgrx::pg_sys::{self, HeapTuple, NodeTag, Oid, PlanInvalItem, QueryDesc, Snapshot};

use super::plan::Rel;
use crate::errors::{Error, OrRaise, Result};
use crate::pg::catalog::expr::cells;
use crate::pg::storage::Relation;

// pgrx has no bindings for catalog/pg_inherits.h.
unsafe extern "C-unwind" {
    fn find_inheritance_children(parent: Oid, lock: pg_sys::LOCKMODE) -> *mut pg_sys::List;
}

#[derive(Clone, Copy)]
enum Note {
    /// A table that the plan reads.
    Read = -21248,
    /// A partition or a child that the planner knew of, whether it pruned it or not.
    Known = -21249,
}

thread_local! {
    /// The hook that was there before ours. Ours is set only once a plan has notes.
    static NEXT_START: Cell<Option<pg_sys::ExecutorStart_hook_type>> = const { Cell::new(None) };
}

impl Rel<'_> {
    /// Its table, which the planner has locked.
    pub fn open(self) -> Option<Relation> {
        Relation::open(self.table(), pg_sys::NoLock)
    }

    /// Has the plan fail at its start if it would miss rows of this table. The caller does the
    /// same for each partition or child that the plan reads.
    pub fn require_all_rows(self) {
        if NEXT_START.get().is_none() {
            // SAFETY: reads and writes a global, as every extension with a hook does.
            unsafe {
                NEXT_START.set(Some(pg_sys::ExecutorStart_hook));
                pg_sys::ExecutorStart_hook = Some(on_start);
            }
        }
        self.note(Note::Read, self.table());
        self.known_without_reading().into_iter().for_each(|child| self.note(Note::Known, child));
    }

    fn known_without_reading(self) -> Vec<Oid> {
        // SAFETY: the planner has locked the table. If it has looked up the partitions, its
        // directory keeps them as they were then.
        unsafe {
            let root = &*self.query().0;
            if self.is_partitioned() {
                let Some(table) = self.open() else { return vec![] };
                let directory = (*root.glob).partition_directory;
                let known = &*pg_sys::PartitionDirectoryLookup(directory, table.raw);
                return (0..known.nparts as usize).map(|i| *known.oids.add(i)).collect();
            }
            let is_alone = !(**root.simple_rte_array.add(self.number() as usize)).inh;
            let is_named = self.parent().is_none_or(Rel::is_union);
            if is_alone && is_named { children(self.table()) } else { Vec::new() }
        }
    }

    fn note(self, note: Note, table: Oid) {
        // SAFETY: that list holds PlanInvalItems, in the planner's memory.
        unsafe {
            let mut item = PgBox::<PlanInvalItem>::alloc_node(NodeTag::T_PlanInvalItem);
            (item.cacheId, item.hashValue) = (note as c_int, table.to_u32());
            let whole = (*self.query().0).glob;
            (*whole).invalItems = pg_sys::lappend((*whole).invalItems, item.into_pg().cast());
        }
    }
}

/// The executor is called outside pgrx's guard, so that its errors pass through unchanged.
unsafe extern "C-unwind" fn on_start(query: *mut QueryDesc, flags: c_int) {
    unsafe extern "C-unwind" {
        fn standard_ExecutorStart(query: *mut QueryDesc, flags: c_int);
    }
    // SAFETY: the query has a plan and a snapshot, and this frame has nothing to clean up.
    unsafe {
        let will_run = flags & pg_sys::EXEC_FLAG_EXPLAIN_ONLY as c_int == 0;
        if will_run && !(*(*query).plannedstmt).invalItems.is_null() {
            pgrx_extern_c_guard(|| check(&*query).or_raise());
        }
        NEXT_START.get().flatten().unwrap_or(standard_ExecutorStart)(query, flags);
    }
}

fn check(query: &QueryDesc) -> Result<()> {
    // SAFETY: that list holds PlanInvalItems.
    let noted = |note: Note| unsafe {
        cells::<PlanInvalItem>((*query.plannedstmt).invalItems)
            .filter(|&item| (*item).cacheId == note as c_int)
            .map(|item| (*item).hashValue)
            .collect::<BTreeSet<_>>()
    };
    let read = noted(Note::Read);
    if read.is_empty() {
        return Ok(());
    }
    // SAFETY: callable within a transaction. If this outdates the plan, the next run gets a new one.
    unsafe { pg_sys::AcceptInvalidationMessages() };
    let known = noted(Note::Known);
    let is_new = |child: &Oid| !known.contains(&child.to_u32()) && !read.contains(&child.to_u32());
    for table in read.iter().copied().map(Oid::from_u32) {
        let mut attached = children(table).into_iter().filter(is_new);
        if let Some(child) = attached.find_map(with_rows) {
            return Err(Error::attached_since_plan(&child.name()));
        }
        // A table that is read alone yields all of its rows or none.
        if read.len() > 1
            && let Some(table) = rewritten_since(query.snapshot, table)
        {
            return Err(Error::rewritten_since_snapshot(&table.name()));
        }
    }
    Ok(())
}

/// A table's partitions or children, as of now.
fn children(table: Oid) -> Vec<Oid> {
    // SAFETY: takes the OID of any relation that exists, and returns a list of OIDs.
    unsafe {
        let list = pg_guard_ffi_boundary(|| find_inheritance_children(table, pg_sys::NoLock as _));
        let len = list.as_ref().map_or(0, |list| list.length as usize);
        (0..len).map(|i| (*(*list).elements.add(i)).oid_value).collect()
    }
}

/// The table, or one below it, that may have rows. A partition for the future has none.
fn with_rows(table: Oid) -> Option<Relation> {
    let table = Relation::open(table, pg_sys::AccessShareLock)?;
    match first_row_is(&table, |_| true) {
        true => Some(table),
        false => children(table.oid()).into_iter().find_map(with_rows),
    }
}

/// The table, if the snapshot sees neither its latest definition nor its first row. A rewrite
/// makes every row anew. VACUUM FULL doesn't, and nor does any lesser change.
fn rewritten_since(snapshot: Snapshot, table: Oid) -> Option<Relation> {
    // SAFETY: the snapshot is an ordinary one, and each row is read before it is released.
    unsafe {
        let is_unseen = |row: HeapTuple| {
            let xid = pg_sys::HeapTupleHeaderGetXmin((*row).t_data);
            pg_sys::XidInMVCCSnapshot(xid, snapshot)
                && !pg_sys::TransactionIdIsCurrentTransactionId(xid)
        };
        let cache = pg_sys::SysCacheIdentifier::RELOID as c_int;
        let definition = pg_sys::SearchSysCache1(cache, table.into()).as_mut()?;
        let has_changed = is_unseen(definition);
        pg_sys::ReleaseSysCache(definition);
        let table = has_changed.then(|| Relation::open(table, pg_sys::AccessShareLock))??;
        first_row_is(&table, is_unseen).then_some(table)
    }
}

/// Whether a table has a first row, alive or not, that passes `test`. For a table that is
/// stored in a way that we can't read, it might.
fn first_row_is(table: &Relation, test: impl FnOnce(HeapTuple) -> bool) -> bool {
    // SAFETY: the table is open, and the row stays pinned until the scan ends.
    unsafe {
        let is_temporary = table.class().relpersistence as u8 == pg_sys::RELPERSISTENCE_TEMP;
        if is_temporary || table.class().relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE {
            // No other session can have changed the first, and the second has no rows of its own.
            return false;
        }
        if !table.is_heap_table() {
            return true;
        }
        let (any, flags) = (&raw mut pg_sys::SnapshotAnyData, pg_sys::ScanOptions::SO_TYPE_SEQSCAN);
        let scan = pg_sys::heap_beginscan(table.raw, any, 0, null_mut(), null_mut(), flags);
        let row = pg_sys::heap_getnext(scan, pg_sys::ScanDirection::ForwardScanDirection);
        let passes = !row.is_null() && test(row);
        pg_sys::heap_endscan(scan);
        passes
    }
}
