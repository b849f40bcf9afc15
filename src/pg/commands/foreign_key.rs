//! A foreign key to a partitioned table has a copy for each partition that it leads to. Only
//! DETACH PARTITION drops such a copy, and these are its steps.

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Oid};

use crate::errors::{Error, Result};
use crate::pg::catalog::dependents::{CONSTRAINED_TABLE, CONSTRAINTS, constraint_column};
use crate::pg::storage::relation::{self, Relation};

// Columns of `pg_constraint`.
const PARENT: i16 = if cfg!(feature = "before_18") { 11 } else { 12 };
const REFERENCED_TABLE: i16 = if cfg!(feature = "before_18") { 12 } else { 13 };

// pgrx has no bindings for catalog/pg_constraint.h.
unsafe extern "C-unwind" {
    fn ConstraintSetParentConstraint(child: Oid, parent: Oid, table: Oid);
}

/// The caller must own the tables at both ends, and so could drop the whole key.
pub fn drop_copy(copy: Oid) -> Result<()> {
    let open = |column| {
        // SAFETY: a catalog lookup.
        let is_ours =
            |&table: &Oid| relation::is_ours_in(unsafe { pg_sys::get_rel_namespace(table) }, table);
        let table = Relation::open(
            constraint_column(copy, column).filter(is_ours)?,
            pg_sys::AccessExclusiveLock,
        )?;
        table.hold_lock();
        Some(table.oid())
    };
    let referring = open(CONSTRAINED_TABLE).filter(|_| open(REFERENCED_TABLE).is_some());
    let parent =
        constraint_column(copy, PARENT).and_then(|it| constraint_column(it, CONSTRAINED_TABLE));
    if referring.is_none() || referring != parent {
        return Err(Error::not_a_key_copy());
    }
    let address = pg_sys::ObjectAddress { classId: CONSTRAINTS, objectId: copy, objectSubId: 0 };
    let internal = pg_sys::DependencyType::DEPENDENCY_INTERNAL as _;
    // SAFETY: the copy exists, and our locks keep it so.
    unsafe {
        pg_guard_ffi_boundary(|| ConstraintSetParentConstraint(copy, Oid::INVALID, Oid::INVALID));
        pg_sys::deleteDependencyRecordsForClass(CONSTRAINTS, copy, CONSTRAINTS, internal);
        pg_sys::CommandCounterIncrement();
        pg_sys::performDeletion(&address, pg_sys::DropBehavior::DROP_RESTRICT, 0);
    }
    Ok(())
}
