//! PostgreSQL's internals, behind safe functions.
//!
//! A backend has one thread, so `thread_local!` means "per backend", and reading
//! one of PostgreSQL's globals races with nothing. A `pg_sys` function that
//! raises an error unwinds the Rust stack, and the transaction's abort then
//! releases whatever locks and pins were held.

pub mod backend;
pub mod catalog;
pub mod commands;
pub mod datum;
pub mod executor;
pub mod planner;
pub mod storage;

pub fn init() {
    storage::wal::init();
    storage::changes::init();
    backend::init();
    commands::utility::init();
}
