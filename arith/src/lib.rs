//! The arithmetic of snowflake_ext: safe Rust that knows nothing of PostgreSQL.
//!
//! Times are Unix milliseconds unless a name says otherwise. Clocks and random
//! numbers come from the caller, so tests can script both.

// So that tests in here can share the helpers of those in `tests/`.
#[cfg(test)]
extern crate self as snowflake_arith;

pub mod clock;
pub mod codec;
pub mod comb;
pub mod counter;
pub mod counter_label;
pub mod cover;
pub mod error;
pub mod gene;
pub mod generator;
pub mod guess;
pub mod horizon;
pub mod inspection;
pub mod layout;
pub mod layout_text;
pub mod ledger;
pub mod mark;
pub mod minter;
pub mod origin;
pub mod pace;
pub mod pasted;
pub mod ring;
pub mod serial;
pub mod server_mark;
pub mod settings;
pub mod snapshot;
pub mod span;
pub mod workers;
