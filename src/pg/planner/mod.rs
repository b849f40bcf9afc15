//! Queries while they are planned and run.

pub mod build;
pub mod comparison;
mod complete;
mod executor;
mod foreign;
pub mod hooks;
pub mod insert;
mod join_tree;
pub mod order;
mod plan;
pub mod remote;
pub mod snapshot;
pub mod sources;
pub mod support;
pub mod validation;
pub mod value;

pub use plan::{Conditions, Query, Rel};
pub use support::Simplify;
