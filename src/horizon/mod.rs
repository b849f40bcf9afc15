//! How far a reader by cursor can go without passing a row.
//!
//! Writers enter their lowest IDs in a ledger as they make them (`ids::holds`). `reader.rs` finds
//! the horizon from that, and `poll.rs` checks the query that reads up to it.

mod api;
mod body;
mod errors;
pub mod poll;
mod reader;
