//! Planning the time of an ID as the ID itself.
//!
//! `decoder.rs` knows the time of an ID in an expression. `conditions.rs` plans a condition on it,
//! and `order.rs` a sort. Each explains why no result changes.

mod api;
pub mod conditions;
pub mod decoder;
pub mod order;
