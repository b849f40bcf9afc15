//! The table in which 0.1.0 kept each counter's name and segment.
//!
//! It is in use while a database has 0.1.0's SQL objects. After the update, its trigger
//! turns each row that arrives into a label, so it holds only what was restored with
//! triggers disabled. A label, where there is one, takes precedence.

use pgrx::pg_sys;

use crate::errors::Result;
use crate::pg::catalog;
use crate::pg::storage::Name;
use crate::pg::storage::table::{Column, Is, Row, Table, Value, View};

const NAME: Column = 1;
const SEQUENCE: Column = 2;
const SEGMENT: Column = 3;

/// Whether the database has yet to be updated. Its listing then reads this table alone.
pub fn is_in_use() -> bool {
    catalog::internal_function(c"convert_counter", &[]).is_none()
}

pub fn sequence(name: &[u8]) -> Result<Option<Name>> {
    find(&open(pg_sys::AccessShareLock)?, name, |row| row.name(SEQUENCE))
}

pub fn segment(name: &[u8]) -> Result<Option<u32>> {
    let segment = find(&open(pg_sys::AccessShareLock)?, name, |row| row.integer(SEGMENT))?;
    Ok(segment.map(|segment| segment.max(1) as u32))
}

/// This needs a lock on the counter's sequence that keeps other writers out.
pub fn delete(name: &[u8]) -> Result<()> {
    let table = open(pg_sys::RowExclusiveLock)?;
    if let Some(place) = find(&table, name, |row| Ok(row.place()))? {
        table.delete(place, true);
    }
    Ok(())
}

fn open(mode: u32) -> Result<Table> {
    Table::open(c"snowflake_internal", c"counters", mode)
}

fn find<T>(table: &Table, name: &[u8], read: impl Fn(Row) -> Result<T>) -> Result<Option<T>> {
    let key = [(NAME, Is::Equal, Value::Text(name))];
    table.find_map(c"counters_pkey", View::Latest, key, |row| read(row).map(Some))
}
