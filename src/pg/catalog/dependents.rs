//! What in the catalogs calls a function.

use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

use super::partition;
use crate::errors::Result;
use crate::pg::storage::relation::{indexed_table, valid};
use crate::pg::storage::table::{Column, Is, Table, Value, View};

// Columns of `pg_depend`.
const CLASS: Column = 1;
const OBJECT: Column = 2;
const REFERENCED_CLASS: Column = 4;
const REFERENCED: Column = 5;

/// `pg_constraint`, and its column `conrelid`.
pub(in crate::pg) const CONSTRAINTS: Oid = Oid::from_u32(2606);
pub(in crate::pg) const CONSTRAINED_TABLE: i16 = if cfg!(feature = "before_18") { 8 } else { 9 };

/// Whether the planner could use a condition on `function` to choose among the indexes of one of
/// the `tables`, or among the tables below it: whether an index, a partition key or a child's
/// CHECK calls that function.
pub fn guides_planner(function: Oid, tables: &[Oid]) -> Result<bool> {
    let is_below = |table| partition::ancestors(table).iter().any(|above| tables.contains(above));
    let key = [
        (REFERENCED_CLASS, Is::Equal, Value::Oid(pg_sys::ProcedureRelationId)),
        (REFERENCED, Is::Equal, Value::Oid(function)),
    ];
    let depend = Table::open(c"pg_catalog", c"pg_depend", pg_sys::AccessShareLock)?;
    let found = depend.find_map(c"pg_depend_reference_index", View::Latest, key, |row| {
        let object = row.oid(OBJECT)?;
        let guides = match row.oid(CLASS)? {
            pg_sys::RelationRelationId => {
                let table = indexed_table(object).unwrap_or(object);
                tables.contains(&table) || is_below(table)
            }
            CONSTRAINTS => constraint_column(object, CONSTRAINED_TABLE).is_some_and(is_below),
            _ => false,
        };
        Ok(guides.then_some(()))
    })?;
    Ok(found.is_some())
}

/// A column of `pg_constraint` that holds an OID.
pub(in crate::pg) fn constraint_column(constraint: Oid, column: i16) -> Option<Oid> {
    // SAFETY: a catalog lookup, with the one key that this cache has. It returns the column,
    // which is an OID, or the invalid OID if there is no such row.
    valid(unsafe {
        let (cache, none) = (SysCacheIdentifier::CONSTROID as i32, 0.into());
        pg_sys::GetSysCacheOid(cache, column, constraint.into(), none, none, none)
    })
}
