//! snowflake_ext: distributed IDs and shard routing for PostgreSQL.
//!
//! Imports go one way. `api` holds the SQL-callable functions and calls
//! `server`, which holds everything that touches PostgreSQL's internals and all
//! `unsafe` code. Both call the `snowflake_arith` crate, which calls neither.

#[deny(unsafe_code)]
mod api;
mod server;

use pgrx::{extension_sql_file, pg_guard, pg_module_magic};

pg_module_magic!(name);

// The SQL declarations are written by hand, which is why every function says
// `sql = false`. This line has `cargo pgrx install` use the same script.
extension_sql_file!("../sql/snowflake_ext--0.1.0.sql", name = "snowflake_ext");

/// Runs in the postmaster if the library is preloaded, else in each backend at
/// first use. Nothing here may touch shared memory or seed a random generator.
#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    server::errors::init();
    server::wal::init();
    server::guc::init();
    server::page::init();
    server::planner::init();
}
