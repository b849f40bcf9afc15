//! Durable state outside any transaction: the page of a sequence.
//!
//! Marks and counters are ordinary sequences, so PostgreSQL backs them up,
//! replicates them, dumps them and upgrades them. We write the page ourselves,
//! because `setval` can't say "only upwards", needs a privilege that would let
//! its holder lower the value, and doesn't flush.
//!
//! A writer logs the page under its buffer lock, releases the lock, and passes
//! the page's LSN to `wal::make_durable` before a value leaves. So does a reader
//! who relies on what another backend wrote, as that flush may be under way.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::thread::panicking;

use pgrx::pg_sys::{self, LOCKMODE, Oid, XLogRecPtr};

/// The page's one row: `FormData_pg_sequence_data` in commands/sequence.h.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Row {
    pub last_value: i64,
    /// PostgreSQL's `log_cnt`. It takes a negative number here to mean that
    /// nothing is reserved, `setval` zeroes it, and a dump omits it. That makes
    /// it the place for a note that must not outlive our own writing.
    pub note: i64,
    pub is_called: bool,
}

/// An open sequence. Its lock is released with it, not at the transaction's
/// end, since what we do to it is not part of the transaction.
pub struct Sequence {
    relation: pg_sys::Relation,
    mode: LOCKMODE,
}

impl Sequence {
    /// `None` if there is no such relation, or it is not a logged sequence.
    pub fn open(oid: Oid, mode: u32) -> Option<Self> {
        let mode = mode as LOCKMODE;
        // SAFETY: takes any OID, and returns null if no relation has it.
        let relation = unsafe { pg_sys::try_relation_open(oid, mode) };
        (!relation.is_null()).then(|| Sequence { relation, mode }).filter(|sequence| {
            sequence.class().relkind as u8 == pg_sys::RELKIND_SEQUENCE
                && sequence.class().relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT
        })
    }

    /// Opens a sequence by name, whatever the caller's privileges.
    pub fn open_named(schema: &CStr, name: &CStr, mode: u32) -> Option<Self> {
        // SAFETY: both lookups return the invalid OID for a name they don't find.
        let oid = unsafe {
            let schema = pg_sys::get_namespace_oid(schema.as_ptr(), true);
            pg_sys::get_relname_relid(name.as_ptr(), schema)
        };
        Self::open(oid, mode)
    }

    pub fn class(&self) -> &pg_sys::FormData_pg_class {
        // SAFETY: an open relation has its pg_class row. Callers copy what they
        // need before anything can process an invalidation.
        unsafe { &*(*self.relation).rd_rel }
    }

    /// Whether `role` has any of `privileges`.
    pub fn allows(&self, role: Oid, privileges: u32) -> bool {
        // SAFETY: the relation is open, and our lock keeps it in the catalogs.
        let result = unsafe {
            pg_sys::pg_class_aclcheck((*self.relation).rd_id, role, privileges as pg_sys::AclMode)
        };
        result == pg_sys::AclResult::ACLCHECK_OK
    }

    /// Whether this transaction ran ALTER SEQUENCE on it. That makes a new page,
    /// and a rollback would bring back the old one.
    pub fn is_provisional(&self) -> bool {
        // SAFETY: the relation is open.
        let relation = unsafe { &*self.relation };
        #[cfg(feature = "pg15")]
        return relation.rd_firstRelfilenodeSubid != 0;
        #[cfg(not(feature = "pg15"))]
        return relation.rd_firstRelfilelocatorSubid != 0;
    }

    pub fn read(&self) -> Page<'_, Reading> {
        self.lock(pg_sys::BUFFER_LOCK_SHARE)
    }

    /// Not for use on a standby.
    pub fn write(&self) -> Page<'_, Writing> {
        self.lock(pg_sys::BUFFER_LOCK_EXCLUSIVE)
    }

    fn lock<Access>(&self, mode: u32) -> Page<'_, Access> {
        // SAFETY: the relation is open, and a sequence always has block 0.
        let buffer = unsafe {
            let buffer = pg_sys::ReadBuffer(self.relation, 0);
            pg_sys::LockBuffer(buffer, mode as i32);
            buffer
        };
        Page { sequence: self, buffer, access: PhantomData }
    }
}

impl Drop for Sequence {
    fn drop(&mut self) {
        // After an error, cleaning up is left to the abort.
        if !panicking() {
            // SAFETY: opened in this mode, and no `Page` borrows it any more.
            unsafe { pg_sys::relation_close(self.relation, self.mode) };
        }
    }
}

pub struct Reading;
pub struct Writing;

/// A sequence's page, pinned and locked until dropped.
pub struct Page<'a, Access> {
    sequence: &'a Sequence,
    buffer: pg_sys::Buffer,
    access: PhantomData<Access>,
}

/// # Safety
/// `page` is a sequence's page, or a copy of one.
unsafe fn row_of(page: pg_sys::Page) -> *mut Row {
    // SAFETY: such a page holds one heap tuple, whose data is aligned.
    unsafe {
        let item = *(*page.cast::<pg_sys::PageHeaderData>()).pd_linp.as_ptr();
        let tuple = page.add(item.lp_off() as usize);
        tuple.add((*tuple.cast::<pg_sys::HeapTupleHeaderData>()).t_hoff.into()).cast()
    }
}

/// Field by field, since the tuple ends before the padding of `Row` does.
///
/// # Safety
/// As for `row_of`, and nobody else is using the page.
unsafe fn store(page: pg_sys::Page, row: Row) {
    // SAFETY: the caller's promise.
    unsafe {
        let stored = row_of(page);
        (*stored).last_value = row.last_value;
        (*stored).note = row.note;
        (*stored).is_called = row.is_called;
    }
}

impl<Access> Page<'_, Access> {
    pub fn row(&self) -> Row {
        // SAFETY: the buffer is pinned and locked. Tuples are padded on a page,
        // so a whole `Row` lies within it.
        unsafe { *row_of(pg_sys::BufferGetPage(self.buffer)) }
    }

    /// The end of the WAL record that last logged the page.
    pub fn lsn(&self) -> XLogRecPtr {
        // SAFETY: the buffer is pinned and locked. Nobody sets hint bits on a
        // sequence's frozen tuple, so a share lock keeps the LSN still too.
        let lsn = unsafe {
            (*pg_sys::BufferGetPage(self.buffer).cast::<pg_sys::PageHeaderData>()).pd_lsn
        };
        u64::from(lsn.xlogid) << 32 | u64::from(lsn.xrecoff)
    }
}

impl Page<'_, Writing> {
    /// Stores `row` and logs it. The whole page goes into the record (under 200
    /// bytes, as the empty middle is left out), so replay yields exactly `row`
    /// whatever `set_unlogged` had left on disk.
    pub fn log(&mut self, row: Row) {
        const WHOLE: i32 = pg_sys::GENERIC_XLOG_FULL_IMAGE as i32;
        // SAFETY: we hold the exclusive lock. We change a private copy, which
        // GenericXLogFinish applies and logs in a critical section.
        unsafe {
            let state = pg_sys::GenericXLogStart(self.sequence.relation);
            store(pg_sys::GenericXLogRegisterBuffer(state, self.buffer, WHOLE), row);
            pg_sys::GenericXLogFinish(state);
        }
    }

    /// Whether crash recovery would replay the page's last record, and so undo
    /// a `set_unlogged` made under this lock.
    ///
    /// The buffer is dirtied first. A checkpoint that starts after our look at
    /// the redo pointer must then write the page, and waits for our lock to.
    pub fn would_be_replayed(&mut self) -> bool {
        // SAFETY: we hold the exclusive lock.
        let redo = unsafe {
            pg_sys::MarkBufferDirty(self.buffer);
            pg_sys::GetRedoRecPtr()
        };
        self.lsn() > redo
    }

    /// Stores `row` without logging it, as `nextval` does between records. Only
    /// after `log`, or after `would_be_replayed` said yes.
    pub fn set_unlogged(&mut self, row: Row) {
        // SAFETY: we hold the exclusive lock, and the buffer is dirty already.
        unsafe { store(pg_sys::BufferGetPage(self.buffer), row) };
    }
}

impl<Access> Drop for Page<'_, Access> {
    fn drop(&mut self) {
        // An error has reset the count of held-off interrupts that unlocking
        // would decrement; the abort releases the lock properly.
        if !panicking() {
            // SAFETY: we hold the pin and the lock.
            unsafe { pg_sys::UnlockReleaseBuffer(self.buffer) };
        }
    }
}
