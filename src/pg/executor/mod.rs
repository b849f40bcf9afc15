//! Queries while they run.

pub mod entry;
pub mod isolation;
mod queries;
pub mod remote;
pub mod snapshot;
