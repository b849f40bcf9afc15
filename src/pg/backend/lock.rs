//! Taking turns, and waiting for other transactions.
//!
//! These are heavyweight locks, so their waits can be cancelled, obey `lock_timeout`, and
//! are seen by the deadlock detector.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::thread::panicking;

use pgrx::pg_sys::{self, LOCKMODE, Oid, TransactionId};

const EXCLUSIVE: LOCKMODE = pg_sys::ExclusiveLock as LOCKMODE;

// pgrx has no bindings for common/hashfn.h.
unsafe extern "C" {
    fn hash_bytes(key: *const u8, len: c_int) -> u32;
}

/// The right to look for a key and add it, which one backend has at a time. It is given
/// up at once, so that a transaction may add any number of keys. Keys with the same hash
/// share their turns, so its holder gives it up before it waits for a rival.
pub struct KeyLock {
    owner: Oid,
    hash: Oid,
}

impl KeyLock {
    /// `owner` is the OID of the schema that the key belongs to.
    pub fn take(owner: Oid, key: &[u8]) -> Self {
        // SAFETY: hashes that many bytes. Any numbers make a lock's tag.
        unsafe {
            let hash = Oid::from(hash_bytes(key.as_ptr(), key.len() as c_int));
            pg_sys::LockDatabaseObject(owner, hash, 0, EXCLUSIVE);
            KeyLock { owner, hash }
        }
    }
}

impl Drop for KeyLock {
    fn drop(&mut self) {
        // After an error, cleaning up is left to the abort.
        if !panicking() {
            // SAFETY: we hold this lock.
            unsafe { pg_sys::UnlockDatabaseObject(self.owner, self.hash, 0, EXCLUSIVE) };
        }
    }
}

/// The lock that `nextval` takes, without the cost of opening the sequence. Taking it tells us of
/// any change to that.
pub struct SequenceLock(Oid);

impl SequenceLock {
    const MODE: LOCKMODE = pg_sys::RowExclusiveLock as LOCKMODE;

    pub fn take(sequence: Oid) -> Self {
        // SAFETY: takes any OID.
        unsafe { pg_sys::LockRelationOid(sequence, Self::MODE) };
        SequenceLock(sequence)
    }

    /// Keeps it as `nextval` does: until the transaction ends, savepoints or not.
    pub fn keep(&self) {
        // SAFETY: we hold it already, so this can't wait. If it fails, the abort resets the owner.
        unsafe {
            let owner = pg_sys::CurrentResourceOwner;
            pg_sys::CurrentResourceOwner = pg_sys::TopTransactionResourceOwner;
            pg_sys::LockRelationOid(self.0, Self::MODE);
            pg_sys::CurrentResourceOwner = owner;
        }
    }
}

impl Drop for SequenceLock {
    fn drop(&mut self) {
        if !panicking() {
            // SAFETY: we hold this lock.
            unsafe { pg_sys::UnlockRelationOid(self.0, Self::MODE) };
        }
    }
}

/// Another transaction, which is adding or deleting a row.
#[derive(Clone, Copy)]
pub struct Writer {
    pub(in crate::pg) transaction: TransactionId,
    /// Not 0 while it may yet take the row back, for a conflict in a unique index.
    pub(in crate::pg) token: u32,
}

impl Writer {
    /// Returns once it is worth looking at the row again.
    pub fn wait(self) {
        const UNNAMED: pg_sys::XLTW_Oper::Type = pg_sys::XLTW_Oper::XLTW_None;
        // SAFETY: without an operation to name, the first needs no relation or row.
        unsafe {
            match self.token {
                0 => pg_sys::XactLockTableWait(self.transaction, null_mut(), null_mut(), UNNAMED),
                token => pg_sys::SpeculativeInsertionWait(self.transaction, token),
            }
        }
    }
}
