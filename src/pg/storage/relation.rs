//! Opening a table or a sequence, and what the catalogs say of it.

use std::ffi::CStr;
use std::thread::panicking;

use pgrx::pg_sys::{self, LOCKMODE, Oid};

use crate::errors::Error;
use crate::pg::backend;

/// The kinds of relation that are tables of this server's.
pub const TABLES: &[u8] = &[pg_sys::RELKIND_RELATION, pg_sys::RELKIND_PARTITIONED_TABLE];

/// An open relation. Its lock is released with it, unless it is asked to stay.
pub struct Relation {
    pub(in crate::pg) raw: pg_sys::Relation,
    mode: LOCKMODE,
}

/// Another transaction has a lock that conflicts, or is waiting for one.
pub struct Locked;

/// `None` for the invalid OID, with which a lookup says that it has found nothing.
pub(in crate::pg) fn valid(oid: Oid) -> Option<Oid> {
    (oid != Oid::INVALID).then_some(oid)
}

/// The OID of a schema, whatever the caller's privileges.
pub fn schema(name: &CStr) -> Option<Oid> {
    // SAFETY: a catalog lookup, which returns the invalid OID if there is none.
    valid(unsafe { pg_sys::get_namespace_oid(name.as_ptr(), true) })
}

/// The OID of a relation, as this backend last heard of it.
pub fn find(schema: Oid, name: &CStr) -> Option<Oid> {
    // SAFETY: a catalog lookup, which returns the invalid OID if there is none.
    valid(unsafe { pg_sys::get_relname_relid(name.as_ptr(), schema) })
}

pub(in crate::pg) fn indexed_table(index: Oid) -> Option<Oid> {
    // SAFETY: a catalog lookup, which returns the invalid OID for anything but an index.
    valid(unsafe { pg_sys::IndexGetRelation(index, true) })
}

pub fn is_in(schema: Oid, oid: Oid) -> bool {
    // SAFETY: a catalog lookup, which returns the invalid OID if there is no such relation.
    unsafe { pg_sys::get_rel_namespace(oid) == schema }
}

/// Refuses unless a relation is a user's, of one of these kinds, not temporary, and the current role's.
pub fn require_own(oid: Oid, kinds: &[u8]) -> Result<(), Error> {
    // SAFETY: catalog lookups. The last raises an error if the relation has just been dropped.
    let is_fit = unsafe {
        oid.to_u32() >= pg_sys::FirstNormalObjectId
            && is_ours_in(pg_sys::get_rel_namespace(oid), oid)
            && kinds.contains(&(pg_sys::get_rel_relkind(oid) as u8))
            && pg_sys::get_rel_persistence(oid) as u8 != pg_sys::RELPERSISTENCE_TEMP
    };
    is_fit.then_some(()).ok_or_else(Error::not_an_own_relation)
}

/// Whether a relation is in this schema, and the current role has its owner's privileges.
pub fn is_ours_in(schema: Oid, oid: Oid) -> bool {
    // SAFETY: catalog lookups. The tuple is read before it is released.
    unsafe {
        let tuple = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::RELOID as i32, oid.into());
        tuple.as_mut().is_some_and(|tuple| {
            let class = *pg_sys::GETSTRUCT(tuple).cast::<pg_sys::FormData_pg_class>();
            pg_sys::ReleaseSysCache(tuple);
            class.relnamespace == schema
                && pg_sys::has_privs_of_role(backend::current_role(), class.relowner)
        })
    }
}

/// A relation's comment, which is empty if it has none.
pub fn comment<T>(oid: Oid, read: impl FnOnce(&[u8]) -> T) -> T {
    // SAFETY: takes any OID, and returns null or a C string that is ours to free.
    unsafe {
        let text = pg_sys::GetComment(oid, pg_sys::RelationRelationId, 0);
        if text.is_null() {
            return read(&[]);
        }
        let result = read(CStr::from_ptr(text).to_bytes());
        pg_sys::pfree(text.cast());
        result
    }
}

impl Relation {
    /// `None` if there is no such relation, or none is left once we have the lock.
    pub fn open(oid: Oid, mode: u32) -> Option<Self> {
        let mode = mode as LOCKMODE;
        // SAFETY: takes any OID, and returns null if no relation has it.
        let raw = unsafe { pg_sys::try_relation_open(oid, mode) };
        (!raw.is_null()).then(|| Relation { raw, mode })
    }

    /// Opens a relation in order to alter it, and keeps the lock. `require_own` is asked first.
    pub fn open_own(oid: Oid, kinds: &[u8], mode: u32) -> Result<Self, Error> {
        // SAFETY: it raises an error in a read-only transaction.
        unsafe { pg_sys::PreventCommandIfReadOnly(c"ALTER TABLE".as_ptr()) };
        require_own(oid, kinds)?;
        let relation = Self::open(oid, mode).ok_or_else(Error::not_an_own_relation)?;
        relation.hold_lock();
        require_own(oid, kinds).map(|()| relation)
    }

    /// The same as `open`, without waiting for the lock.
    pub fn open_if_free(oid: Oid, mode: u32) -> Result<Option<Self>, Locked> {
        // SAFETY: takes any OID. Opening takes the lock again, so we give up the first hold.
        unsafe {
            if !pg_sys::ConditionalLockRelationOid(oid, mode as LOCKMODE) {
                return Err(Locked);
            }
            let relation = Self::open(oid, mode);
            pg_sys::UnlockRelationOid(oid, mode as LOCKMODE);
            Ok(relation)
        }
    }

    /// Opens what has this name now, whatever the caller's snapshot and privileges.
    pub fn open_named(schema_name: &CStr, name: &CStr, mode: u32) -> Option<Self> {
        let look_up = || schema(schema_name).and_then(|at| Some((at, find(at, name)?)));
        loop {
            let (schema, oid) = look_up().or_else(|| {
                // SAFETY: callable within a transaction. The miss may have been cached.
                unsafe { pg_sys::AcceptInvalidationMessages() };
                look_up()
            })?;
            // While we waited for the lock, the name may have passed to another.
            match Self::open(oid, mode) {
                Some(found) if found.schema() == schema && *found.name() == *name => {
                    return Some(found);
                }
                _ => backend::check_for_interrupts(),
            }
        }
    }

    pub(in crate::pg) fn class(&self) -> pg_sys::FormData_pg_class {
        // SAFETY: an open relation has its pg_class row.
        unsafe { *(*self.raw).rd_rel }
    }

    pub fn oid(&self) -> Oid {
        // SAFETY: the relation is open.
        unsafe { (*self.raw).rd_id }
    }

    pub fn schema(&self) -> Oid {
        self.class().relnamespace
    }

    /// A copy, since an invalidation may replace the row that it comes from.
    pub fn name(&self) -> Name {
        Name(self.class().relname)
    }

    /// Whether it is an ordinary table, in PostgreSQL's own storage.
    pub(in crate::pg) fn is_heap_table(&self) -> bool {
        // SAFETY: the relation is open.
        let is_heap = unsafe { (*self.raw).rd_tableam == pg_sys::GetHeapamTableAmRoutine() };
        is_heap && self.class().relkind as u8 == pg_sys::RELKIND_RELATION
    }

    /// Whether `role` has any of `privileges`.
    pub fn allows(&self, role: Oid, privileges: u32) -> bool {
        // SAFETY: the relation is open, and our lock keeps it in the catalogs.
        let result =
            unsafe { pg_sys::pg_class_aclcheck(self.oid(), role, privileges as pg_sys::AclMode) };
        result == pg_sys::AclResult::ACLCHECK_OK
    }

    /// Whether the current role has its owner's privileges, as a superuser does.
    pub fn is_ours(&self) -> bool {
        is_ours_in(self.schema(), self.oid())
    }

    /// Replaces the comment by the pieces that `write` puts out, which have no zero in them.
    /// The caller holds the lock that COMMENT takes, or a stronger one.
    pub fn set_comment(&self, write: impl FnOnce(&mut dyn FnMut(&[u8]))) {
        // SAFETY: the buffer grows as needed, or raises an error, and ends with a zero.
        unsafe {
            let text = pg_sys::makeStringInfo();
            write(&mut |piece| {
                backend::check_for_interrupts();
                pg_sys::appendBinaryStringInfo(text, piece.as_ptr().cast(), piece.len() as i32);
            });
            pg_sys::CreateComments(self.oid(), pg_sys::RelationRelationId, 0, (*text).data);
            pg_sys::CommandCounterIncrement();
        }
    }

    /// Keeps our lock as a command does: until the transaction ends, or rolls back to a
    /// savepoint.
    pub fn hold_lock(&self) {
        // SAFETY: we hold this lock already, so taking it again can't wait.
        unsafe { pg_sys::LockRelationOid(self.oid(), self.mode) };
    }
}

impl Drop for Relation {
    fn drop(&mut self) {
        // After an error, cleaning up is left to the abort.
        if !panicking() {
            // SAFETY: we opened it in this mode.
            unsafe { pg_sys::relation_close(self.raw, self.mode) };
        }
    }
}

/// A value of the type `name`.
#[derive(Clone, Copy)]
pub struct Name(pub(in crate::pg) pg_sys::NameData);

impl Name {
    /// As much of `text` as a name holds.
    pub fn new(text: &[u8]) -> Self {
        let mut data = [0; pg_sys::NAMEDATALEN as usize];
        for (to, &from) in data[..pg_sys::NAMEDATALEN as usize - 1].iter_mut().zip(text) {
            *to = from as _;
        }
        Name(pg_sys::NameData { data })
    }
}

impl std::ops::Deref for Name {
    type Target = CStr;

    fn deref(&self) -> &CStr {
        // SAFETY: a name ends with a zero.
        unsafe { CStr::from_ptr(self.0.data.as_ptr()) }
    }
}
