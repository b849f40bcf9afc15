//! Searches of `pg_class` that its caches can't answer.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Oid};

use crate::errors::Result;
use crate::pg::storage::Name;
use crate::pg::storage::table::{Column, Is, Table, Value, View};

const BY_NAME: &CStr = c"pg_class_relname_nsp_index";
const OID: Column = pg_sys::Anum_pg_class_oid as Column;
const NAME: Column = pg_sys::Anum_pg_class_relname as Column;
const SCHEMA: Column = pg_sys::Anum_pg_class_relnamespace as Column;

/// The relation that has a name, committed or not. Whoever is creating it has it locked.
pub(in crate::pg) fn holder_of(schema: Oid, name: &Name) -> Result<Option<Oid>> {
    let key = [(NAME, Is::Equal, Value::Name(name)), (SCHEMA, Is::Equal, Value::Oid(schema))];
    open()?.find_map(BY_NAME, View::Dirty, key, |row| row.oid(OID).map(Some))
}

/// The first thing that `visit` makes of a relation of the schema whose name starts with `first`.
pub fn find_by_initial<T>(
    schema: Oid,
    first: u8,
    mut visit: impl FnMut(Oid, Name) -> Option<T>,
) -> Result<Option<T>> {
    let (from, to) = (Name::new(&[first]), Name::new(&[first + 1]));
    let conditions = [
        (NAME, Is::AtLeast, Value::Name(&from)),
        (NAME, Is::Below, Value::Name(&to)),
        (SCHEMA, Is::Equal, Value::Oid(schema)),
    ];
    open()?.find_map(BY_NAME, View::Latest, conditions, |row| {
        Ok(visit(row.oid(OID)?, row.name(NAME)?))
    })
}

fn open() -> Result<Table> {
    Table::open(c"pg_catalog", c"pg_class", pg_sys::AccessShareLock)
}
