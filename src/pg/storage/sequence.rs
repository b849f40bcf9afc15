//! The sequences that hold marks and counters.

use std::ffi::CStr;
use std::mem::offset_of;
use std::ops::Deref;

use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

use super::relation::Relation;

/// An open sequence. What we do to its page is not part of the transaction, so its lock
/// need not outlast it.
pub struct Sequence(Relation);

/// `FormData_pg_sequence`, for which pgrx has no bindings.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Options {
    sequence: Oid,
    sql_type: Oid,
    start: i64,
    pub increment: i64,
    pub max: i64,
    min: i64,
    pub cache: i64,
    pub cycles: bool,
}

impl Sequence {
    /// `None` if the relation is something else.
    pub fn new(relation: Relation) -> Option<Self> {
        (relation.class().relkind as u8 == pg_sys::RELKIND_SEQUENCE).then(|| Sequence(relation))
    }

    pub fn open(oid: Oid, mode: u32) -> Option<Self> {
        Relation::open(oid, mode).and_then(Self::new)
    }

    /// Opens a logged sequence by name, whatever the caller's privileges.
    pub fn open_named(schema: &CStr, name: &CStr, mode: u32) -> Option<Self> {
        Relation::open_named(schema, name, mode).and_then(Self::new).filter(Self::is_logged)
    }

    /// If not, it has no page on a standby, and loses its value in a crash.
    pub fn is_logged(&self) -> bool {
        self.class().relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT
    }

    pub fn options(&self) -> Options {
        // SAFETY: a sequence that is locked has its row, which is read before it is
        // released. The row ends before the struct's padding, so only its length is copied.
        unsafe {
            let cache = SysCacheIdentifier::SEQRELID as i32;
            let tuple = pg_sys::SearchSysCache1(cache, self.oid().into());
            assert!(!tuple.is_null());
            let mut options = Options::default();
            let (row, len) = (pg_sys::GETSTRUCT(tuple), offset_of!(Options, cycles) + 1);
            row.copy_to_nonoverlapping((&raw mut options).cast(), len);
            pg_sys::ReleaseSysCache(tuple);
            options
        }
    }

    /// The number of its file. ALTER SEQUENCE makes a new one, and `setval` doesn't.
    pub fn file(&self) -> u32 {
        self.class().relfilenode.to_u32()
    }

    /// Whether this transaction ran ALTER SEQUENCE on it. That makes a new page,
    /// and a rollback would bring back the old one.
    pub fn is_provisional(&self) -> bool {
        // SAFETY: the relation is open.
        let relation = unsafe { &*self.raw };
        #[cfg(feature = "before_16")]
        return relation.rd_firstRelfilenodeSubid != 0;
        #[cfg(not(feature = "before_16"))]
        return relation.rd_firstRelfilelocatorSubid != 0;
    }
}

impl Deref for Sequence {
    type Target = Relation;

    fn deref(&self) -> &Relation {
        &self.0
    }
}
