//! What Citus's catalogs say. Without Citus, each question costs one test of a flag.

use std::ffi::CStr;

use once_cell::unsync::Lazy;
use pgrx::pg_sys::{self, Oid};

use crate::errors::{OrRaise, Result};
use crate::pg::storage::table::{Column, Is, Table, Value, View};
use crate::pg::storage::{changes, relation};

/// `pg_dist_partition.logicalrelid`, and `pg_dist_local_group.groupid`.
const FIRST: Column = 1;

thread_local! {
    // SAFETY: takes any name, and returns null if there is no such parameter.
    static IS_LOADED: Lazy<bool> = Lazy::new(|| unsafe {
        !pg_sys::GetConfigOption(c"citus.version".as_ptr(), true, false).is_null()
    });
}

/// Whether the server runs Citus, which can only be preloaded.
#[inline]
pub fn is_loaded() -> bool {
    IS_LOADED.with(|is_loaded| **is_loaded)
}

pub fn is_installed() -> bool {
    catalog(c"pg_dist_partition").is_some()
}

fn catalog(name: &CStr) -> Option<Oid> {
    is_loaded().then(|| relation::find(pg_sys::PG_CATALOG_NAMESPACE.into(), name))?
}

/// Whether Citus keeps the table's rows, so that any node can write them.
pub fn manages(table: Oid) -> bool {
    struct IsManaged(bool);
    let read = || -> Result<_> {
        let tables = Table::open(c"pg_catalog", c"pg_dist_partition", pg_sys::AccessShareLock)?;
        let index = c"pg_dist_partition_logical_relid_index";
        let key = [(FIRST, Is::Equal, Value::Regclass(table))];
        Ok(tables.find_map(index, View::Latest, key, |_| Ok(Some(())))?.is_some())
    };
    // Citus announces a change of a table's row there as a change of that table.
    is_loaded() && changes::remembered(table, || IsManaged(is_installed() && read().or_raise())).0
}

/// Whether this is a node of a cluster, other than its coordinator.
pub fn is_worker() -> bool {
    struct Group(i32);
    const NAME: &CStr = c"pg_dist_local_group";
    let read = || -> Result<_> {
        let table = Table::open(c"pg_catalog", NAME, pg_sys::AccessShareLock)?;
        let number = table.find_map(None, View::Latest, [], |row| row.integer(FIRST).map(Some))?;
        Ok(Group(number.unwrap_or(0)))
    };
    // Citus announces each change of its one row as a change of the table.
    catalog(NAME).is_some_and(|oid| changes::remembered(oid, || read().or_raise()).0 != 0)
}

/// Whether this session runs the parts of statements that another node has planned.
pub fn serves_another_node() -> bool {
    // SAFETY: the setting is a C string.
    is_loaded()
        && unsafe { CStr::from_ptr(pg_sys::application_name) }
            .to_bytes()
            .starts_with(b"citus_internal")
}
