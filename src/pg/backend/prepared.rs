//! Notes that a prepared transaction keeps, across a restart or a promotion too.
//!
//! An extension can't add a record of its own to a prepared transaction's state. But
//! that state has its locks, and a lock's tag has room for a number. These are shared
//! advisory locks, of a class that SQL can't ask for, so they keep nobody waiting.

use pgrx::pg_sys::{self, LOCKTAG, LockInstanceData, LockTagType};
use snowflake_arith::horizon::snapshot::widen;

use super::transaction;
use crate::pg::backend;

/// The high byte of the tag's last field, where SQL's advisory locks have 1 or 2.
const CLASS: u8 = b'S';

pub struct Note {
    pub xid: u64,
    pub database: u32,
    pub label: u8,
    pub value: i64,
}

/// `max_prepared_transactions`
pub fn max_count() -> usize {
    // pgrx has no bindings for access/twophase.h.
    unsafe extern "C" {
        static max_prepared_xacts: std::ffi::c_int;
    }
    // SAFETY: reads a global, which takes a restart to change.
    unsafe { max_prepared_xacts as usize }
}

/// Leaves a note with this transaction, which is about to be prepared.
pub fn leave_note(label: u8, value: i64) {
    let tag = LOCKTAG {
        locktag_field1: backend::database(),
        locktag_field2: (value >> 32) as u32,
        locktag_field3: value as u32,
        locktag_field4: u16::from_be_bytes([CLASS, label]),
        locktag_type: LockTagType::LOCKTAG_ADVISORY as u8,
        locktag_lockmethodid: pg_sys::USER_LOCKMETHOD as u8,
    };
    // SAFETY: any numbers make a lock's tag, which is copied.
    unsafe { pg_sys::LockAcquire(&tag, pg_sys::ShareLock as pg_sys::LOCKMODE, false, false) };
}

/// The notes of all prepared transactions, as of one moment. It costs what `pg_locks` does.
pub fn notes() -> Vec<Note> {
    // SAFETY: returns that many locks, which last as long as the current memory context.
    let locks = unsafe {
        let status = *pg_sys::GetLockStatusData();
        std::slice::from_raw_parts(status.locks, status.nelements as usize)
    };
    let of_type = |wanted: LockTagType::Type| {
        locks.iter().filter(move |lock| lock.pid == 0 && lock.locktag.locktag_type == wanted as u8)
    };
    // As in pg_locks, a lock's owner is known by its lock on its own xid.
    let owners = Vec::from_iter(of_type(LockTagType::LOCKTAG_TRANSACTION));
    let next_xid = transaction::next_xid();
    let note = |lock: &LockInstanceData| {
        let tag = lock.locktag;
        let [CLASS, label] = tag.locktag_field4.to_be_bytes() else { return None };
        let owner = owners.iter().find(|owner| virtual_xid(owner) == virtual_xid(lock))?;
        Some(Note {
            xid: widen(owner.locktag.locktag_field1, next_xid),
            database: tag.locktag_field1,
            label,
            value: i64::from(tag.locktag_field2) << 32 | i64::from(tag.locktag_field3),
        })
    };
    of_type(LockTagType::LOCKTAG_ADVISORY).filter_map(note).collect()
}

fn virtual_xid(lock: &LockInstanceData) -> (i32, pg_sys::LocalTransactionId) {
    #[cfg(feature = "before_17")]
    return (lock.backend, lock.lxid);
    #[cfg(not(feature = "before_17"))]
    return (lock.vxid.procNumber, lock.vxid.localTransactionId);
}
