//! PostgreSQL's internals, behind safe functions.
//!
//! A backend has one thread, so `thread_local!` means "per backend", and reading
//! one of PostgreSQL's globals races with nothing. A `pg_sys` function that
//! raises an error unwinds the Rust stack, and the transaction's abort then
//! releases whatever locks and pins were held.

pub mod access;
pub mod backend;
pub mod build;
pub mod call;
pub mod catalog;
pub mod classes;
pub mod clock;
pub mod comparison;
mod complete;
pub mod datum;
pub mod ddl;
pub mod definition;
pub mod dependents;
pub mod event;
mod executor;
pub mod expr;
mod foreign;
pub mod guc;
pub mod insert;
pub mod inspect;
pub mod instants;
mod join_tree;
pub mod lock;
pub mod order;
pub mod page;
pub mod partition;
pub mod plan;
pub mod portal;
pub mod prepared;
pub mod random;
pub mod relation;
pub mod reload;
pub mod remote;
pub mod role;
pub mod sequence;
pub mod server;
pub mod shmem;
pub mod snapshot;
pub mod sources;
pub mod support;
pub mod table;
pub mod transaction;
pub mod trigger;
mod user_code;
pub mod utility;
pub mod validation;
pub mod value;
pub mod wal;

pub fn init() {
    wal::init();
    page::init();
    utility::init();
}
