//! The arithmetic of snowflake_ext: safe Rust that knows nothing of PostgreSQL.
//!
//! Times are Unix milliseconds unless a name says otherwise. Clocks and random
//! numbers come from the caller, so tests can script both.

// So that tests in here can share the helpers of those in `tests/`.
#[cfg(test)]
extern crate self as snowflake_arith;

pub mod counters;
pub mod error;
pub mod genes;
pub mod horizon;
pub mod ids;
pub mod layouts;
pub mod sealed;
pub mod text;
pub mod time;
