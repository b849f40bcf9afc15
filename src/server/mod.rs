//! PostgreSQL's internals, behind safe functions.
//!
//! A backend has one thread, so `thread_local!` means "per backend", and reading
//! one of PostgreSQL's globals races with nothing. A `pg_sys` function that
//! raises an error unwinds the Rust stack, and the transaction's abort then
//! releases whatever locks and pins were held.
//!
//! Locks are taken in this order: a sequence's relation lock, its buffer lock,
//! the generator's LWLock. The last two are never held across a flush or a
//! sleep, and the first only where it keeps nothing but DDL waiting.

pub mod backend;
pub mod call;
pub mod clock;
pub mod counters;
pub mod datum;
pub mod errors;
pub mod guc;
pub mod ids;
mod marks;
pub mod operations;
pub mod page;
pub mod planner;
pub mod random;
mod registry;
mod reload;
mod sequence;
pub mod settings;
mod shmem;
pub mod trigger;
pub mod wal;
mod warnings;
