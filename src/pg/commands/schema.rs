//! A schema for a table's owner, who may lack the right to make one.

use std::ffi::CString;

use pgrx::pg_sys::{self, Oid};

use crate::errors::{Error, Result};
use crate::pg::backend::role;
use crate::pg::storage::relation::{self, Relation, TABLES};

/// The caller must own the table and be allowed to create others beside it. So the schema gives
/// no one room who had none, and its name is that of no role, and in nobody's `search_path`.
pub fn create_for_move(table: Oid, number: u64) -> Result<Oid> {
    // SAFETY: it raises an error in a read-only transaction.
    unsafe { pg_sys::PreventCommandIfReadOnly(c"CREATE SCHEMA".as_ptr()) };
    relation::require_own(table, TABLES)?;
    // This lock is not kept, since the move would have to upgrade it.
    let table =
        Relation::open(table, pg_sys::AccessShareLock).ok_or_else(Error::not_an_own_relation)?;
    if !role::has_on_schema(table.schema(), pg_sys::ACL_CREATE) {
        return Err(Error::no_room_beside(table.name().to_bytes()));
    }
    let name = CString::new(format!("snowflake_move_{number}")).unwrap_or_default();
    // SAFETY: the owner exists while its table is open. A name that is taken raises an error.
    unsafe {
        let schema = pg_sys::NamespaceCreate(name.as_ptr(), table.class().relowner, false);
        pg_sys::CommandCounterIncrement();
        Ok(schema)
    }
}
