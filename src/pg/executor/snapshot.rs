//! Snapshots, and remembering a value for as long as one is in use.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::offset_of;

use pgrx::pg_sys::{self, SnapshotData, SnapshotType};
use snowflake_arith::horizon::snapshot::{Snapshot, widen};

use super::queries;
use crate::errors::Result;
use crate::pg::backend::{Statement, transaction};

/// A snapshot of this moment. Not in a parallel query, nor on a standby.
pub fn latest() -> Snapshot {
    // SAFETY: returns an MVCC snapshot, which is good until the next call.
    read(unsafe { &*pg_sys::GetLatestSnapshot() })
}

/// The snapshot of the statement that is running.
pub fn active() -> Option<Snapshot> {
    // SAFETY: it stays active until after we return.
    active_raw().map(|raw| read(unsafe { &*raw }))
}

/// `None` if there is no ordinary one. A snapshot from before a promotion doesn't count,
/// as it lists its transactions in another way.
fn active_raw() -> Option<pg_sys::Snapshot> {
    // SAFETY: the snapshot is asked for only if there is one.
    unsafe {
        let raw = pg_sys::ActiveSnapshotSet().then(|| pg_sys::GetActiveSnapshot())?;
        is_ordinary(&*raw).then_some(raw)
    }
}

fn is_ordinary(raw: &SnapshotData) -> bool {
    raw.snapshot_type == SnapshotType::SNAPSHOT_MVCC && raw.copied && !raw.takenDuringRecovery
}

/// The snapshots that queries and cursors have registered, and the active one.
///
/// The stack of active snapshots is private, and a hook of ours would have missed the queries that
/// began before the library was loaded. But the registered ones form a tree that can be walked
/// from any of them.
///
/// # Safety
/// `active` is the active snapshot, and a copy.
unsafe fn registered(active: pg_sys::Snapshot) -> Vec<pg_sys::Snapshot> {
    let mut found = Vec::new();
    // SAFETY: a copy is registered as it is. Each node of the tree is part of a live snapshot.
    unsafe {
        let mut root = &raw mut (*pg_sys::RegisterSnapshot(active)).ph_node;
        while !(*root).prev_or_parent.is_null() {
            root = (*root).prev_or_parent;
        }
        let mut nodes = vec![root];
        while let Some(node) = nodes.pop() {
            let links = [(*node).first_child, (*node).next_sibling];
            nodes.extend(links.into_iter().filter(|link| !link.is_null()));
            found.push(node.byte_sub(offset_of!(SnapshotData, ph_node)).cast());
        }
        pg_sys::UnregisterSnapshot(active);
    }
    found
}

/// The snapshots of the queries that the running statement was called from, at any depth, but
/// for those that read no table. That leaves out the snapshot of a DO block, which is not
/// registered, and that of a cursor at rest, which is not active.
///
/// # Safety
/// `active` comes from `active_raw`.
unsafe fn of_callers(active: pg_sys::Snapshot) -> Vec<pg_sys::Snapshot> {
    // SAFETY: the caller's promise. A snapshot that is active stays live.
    unsafe {
        let mut found = registered(active);
        found.retain(|&raw| raw != active && (*raw).active_count > 0);
        // This may read the catalogs, which changes the tree.
        found.retain(|&raw| !queries::reads_nothing_with(raw));
        found
    }
}

/// Whether a committed row, or one of ours, is old enough for every snapshot that this backend
/// reads tables with. A STABLE function of any open query may run a cached plan under that query's.
pub(in crate::pg) fn all_see(
    author: pg_sys::TransactionId,
    command: Option<pg_sys::CommandId>,
) -> bool {
    // SAFETY: the active snapshot is a copy. Nothing here changes the tree.
    unsafe {
        let sees = |&raw: &pg_sys::Snapshot| match command {
            _ if !(*raw).copied => true, // the catalogs' own
            Some(command) => command < (*raw).curcid,
            None => !pg_sys::XidInMVCCSnapshot(author, raw),
        };
        let active = pg_sys::ActiveSnapshotSet().then(|| pg_sys::GetActiveSnapshot());
        active.is_some_and(|active| (*active).copied && registered(active).iter().all(sees))
    }
}

fn running(raw: &SnapshotData) -> &[pg_sys::TransactionId] {
    match raw.xcnt {
        0 => &[],
        // SAFETY: the snapshot has that many, which live as long as it does.
        count => unsafe { std::slice::from_raw_parts(raw.xip, count as usize) },
    }
}

fn read(raw: &SnapshotData) -> Snapshot {
    let next_xid = transaction::next_xid();
    let wide = |xid: &pg_sys::TransactionId| widen(xid.into_inner(), next_xid);
    Snapshot::new(wide(&raw.xmax), running(raw).iter().map(wide))
}

/// The transaction's own snapshot, if it has one and `active` is a copy of that.
/// Otherwise `active`. Either is a copy in the sense of `CopySnapshot`.
///
/// # Safety
/// `active` is a live snapshot that has been made active.
unsafe fn original_of(active: pg_sys::Snapshot) -> pg_sys::Snapshot {
    // SAFETY: the caller's promise. At these levels no new snapshot is taken.
    unsafe {
        if pg_sys::XactIsoLevel < pg_sys::XACT_REPEATABLE_READ as i32 {
            return active;
        }
        let own = pg_sys::GetTransactionSnapshot();
        let is_same = (*own).xmax == (*active).xmax && running(&*own) == running(&*active);
        if is_same && (*own).copied { own } else { active }
    }
}

thread_local! {
    static LAST_SERIAL: Cell<u64> = const { Cell::new(0) };
}

/// A number that no other snapshot of this backend has had.
///
/// PostgreSQL gives a snapshot no such name. The next statement's may have the same
/// address and the same contents. Registering ours would keep its address taken, but
/// would hold vacuum back, and `UpdateActiveSnapshotCommandId` forbids it. So we write the
/// number into `snapXactCompletionCount`. That serves `GetSnapshotData` to reuse one of its
/// static snapshots; in a copy it starts as 0, and is never read or passed on.
fn serial(copy: &mut SnapshotData) -> u64 {
    if copy.snapXactCompletionCount == 0 {
        LAST_SERIAL.set(LAST_SERIAL.get() + 1);
        copy.snapXactCompletionCount = LAST_SERIAL.get();
    }
    copy.snapXactCompletionCount
}

/// A value for each snapshot of this transaction. Cursors keep several in use at once.
#[derive(Default)]
pub struct PerSnapshot<T> {
    transaction: Cell<pg_sys::LocalTransactionId>,
    /// Each value with its snapshot's serial, by the snapshot's address. A snapshot that
    /// has been freed thus makes way for the next, however many a transaction takes.
    values: RefCell<BTreeMap<usize, (u64, T)>>,
}

impl<T: Copy> PerSnapshot<T> {
    /// The value of the active snapshot, if there is one.
    ///
    /// A VOLATILE function takes newer snapshots than the query that calls it, and may return
    /// the value to that query. So a snapshot takes the value of the oldest among itself and its
    /// callers', which comes from `make` the first time. It must be good for later snapshots too.
    pub fn get(&self, make: impl FnOnce(&Snapshot) -> Result<T>) -> Result<Option<T>> {
        let Some(active) = active_raw() else { return Ok(None) };
        // SAFETY: these snapshots are this backend's, and outlive the call. Each is borrowed
        // only for one expression, in which PostgreSQL doesn't touch it.
        unsafe {
            let own = original_of(active);
            if let Some(value) = self.known(&mut *own) {
                return Ok(Some(value));
            }
            let mut all = vec![own];
            all.extend(of_callers(active).into_iter().map(|raw| original_of(raw)));
            if !all.iter().all(|&raw| is_ordinary(&*raw)) {
                return Ok(None);
            }
            let age =
                |&raw: &pg_sys::Snapshot| (read(&*raw).recency(), self.known(&mut *raw).is_none());
            let oldest = all.iter().copied().min_by_key(age).unwrap_or(own);
            let value = self.known(&mut *oldest).map_or_else(|| make(&read(&*oldest)), Ok)?;
            all.into_iter().for_each(|raw| self.remember(&mut *raw, value));
            Ok(Some(value))
        }
    }

    fn known(&self, copy: &mut SnapshotData) -> Option<T> {
        let (known_serial, value) = *self.values.borrow().get(&(&raw const *copy).addr())?;
        (known_serial == serial(copy)).then_some(value)
    }

    /// A snapshot that has a value keeps it.
    fn remember(&self, copy: &mut SnapshotData, value: T) {
        let transaction = Statement::current().transaction;
        if self.transaction.replace(transaction) != transaction {
            self.values.borrow_mut().clear();
        }
        if self.known(copy).is_none() {
            self.values.borrow_mut().insert((&raw const *copy).addr(), (serial(copy), value));
        }
    }
}
