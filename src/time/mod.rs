//! Planning the time of an ID as the ID itself.
//!
//! `decoder.rs` knows the time of an ID in an expression. `conditions.rs` plans a condition on it
//! as a range (`range.rs`), and `order.rs` a sort. Each explains why no result changes.

mod api;
pub mod conditions;
pub mod decoder;
pub mod foreign;
pub mod order;
mod range;
mod routed;
