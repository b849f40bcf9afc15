//! Keeping transactions isolated when one table takes another's place. PostgreSQL does both of
//! these things for a table that it changes itself, and has no command for either.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr::null_mut;

use pgrx::pg_guard;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Oid, Snapshot, SnapshotData, XactEvent};

use crate::errors::Result;
use crate::pg::backend::user_code;
use crate::pg::storage::relation::{Relation, TABLES};

// pgrx has no bindings for storage/predicate.h.
unsafe extern "C-unwind" {
    fn GetSerializableTransactionSnapshot(snapshot: Snapshot) -> Snapshot;
    fn PredicateLockRelation(relation: pg_sys::Relation, snapshot: Snapshot);
}

const XLOG_BTREE_REUSE_PAGE: u8 = 0xD0;

/// `xl_btree_reuse_page`, a record whose replay does nothing but cancel old snapshots. Before
/// PostgreSQL 16 it ends at the horizon.
#[repr(C)]
struct Conflict {
    tablespace: Oid,
    database: Oid,
    file: u32,
    block: u32,
    horizon: u64,
    is_catalog: bool,
}

/// Has each standby end the snapshots in this database that may not see the transactions before
/// `horizon`, as a VACUUM of `table` could. Like that, it spares a standby that has reported such a
/// snapshot, and then does nothing and returns false.
pub fn end_standby_snapshots(table: Oid, horizon: u64) -> Result<bool> {
    Relation::open_own(table, TABLES, pg_sys::AccessShareLock)?;
    let lagging = format!("SELECT snowflake_internal.lagging_standbys('{}')", horizon as u32);
    if user_code::first_value(lagging.as_bytes())?.is_some() {
        return Ok(false);
    }
    // The first three numbers of each epoch are no transaction's.
    let Some(last) = (0..horizon).rev().find(|&xid| xid as u32 >= 3) else { return Ok(true) };
    let length = std::mem::offset_of!(Conflict, is_catalog) + !cfg!(feature = "before_16") as usize;
    // SAFETY: the record outlives its insertion. This server is a primary, as `open_own` found.
    unsafe {
        let mut record = Conflict {
            tablespace: pg_sys::MyDatabaseTableSpace,
            database: pg_sys::MyDatabaseId,
            file: 0,
            block: 0,
            horizon: last,
            is_catalog: false,
        };
        pg_sys::XLogBeginInsert();
        pg_sys::XLogRegisterData((&raw mut record).cast(), length as _);
        pg_sys::XLogInsert(pg_sys::RmgrIds::RM_BTREE_ID as u8, XLOG_BTREE_REUSE_PAGE);
    }
    Ok(true)
}

thread_local! {
    static READ_AT_COMMIT: RefCell<Vec<Oid>> = const { RefCell::new(Vec::new()) };
    /// PostgreSQL gives a snapshot arrays that are never freed, so there is one for good. It is
    /// null until the callback has been registered.
    static SNAPSHOT: Cell<Snapshot> = const { Cell::new(null_mut()) };
}

/// Makes this transaction commit as a SERIALIZABLE one that has read all of `table`.
///
/// What others have read of the table that it replaces is recorded under that one's OID, where no
/// later write looks. They have all ended, so this transaction can stand in for them: it commits
/// after each, and a write that would conflict with any of them conflicts with it. Only a
/// transaction that began before it can be aborted for that.
pub fn stand_in_for_readers(table: Oid) -> Result<()> {
    Relation::open_own(table, TABLES, pg_sys::AccessShareLock)?;
    if SNAPSHOT.get().is_null() {
        // A snapshot that is all zeros is of the MVCC kind.
        SNAPSHOT.set(Box::leak(Box::<SnapshotData>::default()));
        // SAFETY: the library is never unloaded.
        unsafe { pg_sys::RegisterXactCallback(Some(on_event), null_mut()) };
    }
    READ_AT_COMMIT.with_borrow_mut(|tables| tables.push(table));
    Ok(())
}

/// No statement runs after this, so none meets the changed level. The next transaction resets it.
#[pg_guard]
unsafe extern "C-unwind" fn on_event(event: XactEvent::Type, _argument: *mut c_void) {
    let tables = READ_AT_COMMIT.take();
    // SAFETY: a transaction at this level has no serializable state yet. It is read-write, or else
    // asking for a snapshot could wait.
    unsafe {
        if tables.is_empty()
            || event != XactEvent::XACT_EVENT_PRE_COMMIT
            || pg_sys::XactIsoLevel >= pg_sys::XACT_REPEATABLE_READ as i32
            || pg_sys::XactReadOnly
        {
            return;
        }
        let open = |table| Relation::open(table, pg_sys::AccessShareLock);
        let tables: Vec<Relation> = tables.into_iter().filter_map(open).collect();
        pg_sys::XactIsoLevel = pg_sys::XACT_SERIALIZABLE as i32;
        let snapshot = SNAPSHOT.get();
        pg_guard_ffi_boundary(|| GetSerializableTransactionSnapshot(snapshot));
        for table in &tables {
            let table = table.raw;
            pg_guard_ffi_boundary(|| PredicateLockRelation(table, snapshot));
        }
    }
}
