//! Queries while they run.

pub mod entry;
mod queries;
pub mod remote;
pub mod snapshot;
