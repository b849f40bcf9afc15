//! The parts of a foreign key that no command names.

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Oid};

use crate::errors::{Error, Result};
use crate::pg::catalog::dependents::{CONSTRAINED_TABLE, CONSTRAINTS, constraint_column};
use crate::pg::storage::relation::{self, Name, Relation, TABLES};
use crate::pg::storage::table::{Column, Is, Row, Table, Value, View};

// Columns of `pg_constraint`.
const PARENT: i16 = if cfg!(feature = "before_18") { 11 } else { 12 };
const REFERENCED_TABLE: i16 = if cfg!(feature = "before_18") { 12 } else { 13 };

// Columns of `pg_trigger`.
const TRIGGER: Column = 1;
const TRIGGER_TABLE: Column = 2;
const TRIGGER_NAME: Column = 4;
const TRIGGER_CONSTRAINT: Column = 11;

/// How PostgreSQL's names start for the triggers that carry out a foreign key's actions.
const ACTION: &[u8] = b"RI_ConstraintTrigger_a_";

// pgrx has no bindings for catalog/pg_constraint.h.
unsafe extern "C-unwind" {
    fn ConstraintSetParentConstraint(child: Oid, parent: Oid, table: Oid);
}

/// A foreign key to a partitioned table has a copy for each partition that it leads to. Only
/// DETACH PARTITION drops such a copy, and these are its steps. The caller must own the tables at
/// both ends, and so could drop the whole key.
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

/// Gives a trigger that carries out a foreign key's action another such name, and so another place
/// in the order of firing. The caller must own the key. ALTER TRIGGER would need the table that it
/// refers to, and can't rename one partition's trigger.
pub fn rename_action(trigger: Oid, name: &[u8]) -> Result<()> {
    let triggers = Table::open(c"pg_catalog", c"pg_trigger", pg_sys::RowExclusiveLock)?;
    let key = [(TRIGGER, Is::Equal, Value::Oid(trigger))];
    let refusal = || Error::cannot_hand_over("trigger's name");
    let (table, constraint) = triggers
        .find_map(c"pg_trigger_oid_index", View::Latest, key, |row| {
            let is_action = row.name(TRIGGER_NAME)?.to_bytes().starts_with(ACTION);
            Ok(is_action.then_some((row.oid(TRIGGER_TABLE)?, row.oid(TRIGGER_CONSTRAINT)?)))
        })?
        .filter(|&(table, key)| constraint_column(key, REFERENCED_TABLE) == Some(table))
        .filter(|_| name.starts_with(ACTION))
        .ok_or_else(refusal)?;
    let holder = constraint_column(constraint, CONSTRAINED_TABLE).ok_or_else(refusal)?;
    Relation::open_own(holder, TABLES, pg_sys::ShareRowExclusiveLock)?;
    // This is the lock that making the trigger takes.
    Relation::open(table, pg_sys::ShareRowExclusiveLock).ok_or_else(refusal)?.hold_lock();

    let name = Name::new(name);
    let rename = |row: Row| row.update(TRIGGER_NAME, Value::Name(&name)).map(Some);
    triggers.find_map(c"pg_trigger_oid_index", View::Latest, key, rename)?.ok_or_else(refusal)?;
    // SAFETY: the table exists, and our lock keeps it so.
    unsafe {
        pg_sys::CacheInvalidateRelcacheByRelid(table);
        pg_sys::CommandCounterIncrement();
    }
    Ok(())
}
