//! The table of claims.

use std::ffi::CStr;

use pgrx::pg_sys;

use crate::errors::Result;
use crate::pg::storage::table::{Column, Table};

pub const SCOPE: Column = 1;
pub const ID: Column = 2;
pub const EXPIRES_AT: Column = 3;

pub const BY_KEY: &CStr = c"claims_pkey";
pub const BY_EXPIRY: &CStr = c"claims_expires_at_idx";

pub const LOCK: u32 = pg_sys::RowExclusiveLock;

pub fn open() -> Result<Table> {
    Table::open(c"snowflake_internal", c"claims", LOCK)
}
