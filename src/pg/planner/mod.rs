//! Queries while they are planned, and what their plans call.

pub mod attempt;
pub mod build;
pub mod comparison;
mod complete;
pub mod cursor;
pub mod early;
mod foreign;
pub mod hooks;
pub mod insert;
mod join_tree;
pub mod order;
pub mod parsed;
mod plan;
pub mod returning;
pub mod sources;
mod subquery;
pub mod support;
pub mod validation;
pub mod value;

pub use plan::{Conditions, Query, Rel};
pub use support::Simplify;
