//! snowflake_ext: distributed IDs and shard routing for PostgreSQL.
//!
//! `docs/internals/architecture.md` has the layers, whose imports go one way.

#![deny(unsafe_code)]
#![allow(long_running_const_eval, reason = "pgrx copies the install script byte by byte")]

mod calendar;
mod check;
mod claims;
mod common;
mod config;
mod counters;
mod errors;
mod genes;
mod horizon;
mod ids;
mod moves;
#[allow(unsafe_code)]
mod pg;
mod planner;
mod portable;
mod sealed;
mod text;
mod time;

use pgrx::{pg_guard, pg_module_magic};

pg_module_magic!(name, version);

// The SQL declarations are written by hand, which is why every function says
// `sql = false`. This line, with build.rs, has `cargo pgrx install` use the same script.
include!(concat!(env!("OUT_DIR"), "/script.rs"));

/// Runs in the postmaster if the library is preloaded, else in each backend at
/// first use. Nothing here may touch shared memory or seed a random generator.
#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    errors::init();
    pg::init();
    config::init();
    ids::init();
    planner::init();
}
