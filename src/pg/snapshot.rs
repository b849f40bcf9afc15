//! Snapshots, and remembering a value for as long as one is in use.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use pgrx::pg_sys::{self, SnapshotData, SnapshotType};
use snowflake_arith::snapshot::{Snapshot, widen};

use super::backend::Statement;
use super::transaction;
use crate::errors::Result;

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
        let is_mvcc = (*raw).snapshot_type == SnapshotType::SNAPSHOT_MVCC;
        (is_mvcc && (*raw).copied && !(*raw).takenDuringRecovery).then_some(raw)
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
/// `active` comes from `active_raw`.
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
    /// The value of the active snapshot, if there is one, from `make` the first time.
    pub fn get(&self, make: impl FnOnce(&Snapshot) -> Result<T>) -> Result<Option<T>> {
        let Some(active) = active_raw() else { return Ok(None) };
        // SAFETY: the snapshot is this backend's, and outlives the call.
        let (original, serial) = unsafe {
            let original = original_of(active);
            (original, serial(&mut *original))
        };
        let known = self.values.borrow().get(&original.addr()).copied();
        if let Some((_, value)) = known.filter(|known| known.0 == serial) {
            return Ok(Some(value));
        }

        // SAFETY: as above.
        let value = make(&read(unsafe { &*original }))?;
        let (mut values, transaction) =
            (self.values.borrow_mut(), Statement::current().transaction);
        if self.transaction.replace(transaction) != transaction {
            values.clear();
        }
        values.insert(original.addr(), (serial, value));
        Ok(Some(value))
    }
}
