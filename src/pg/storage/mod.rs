//! Relations, their rows and pages, and the WAL.

pub mod changes;
pub mod page;
pub mod relation;
mod sequence;
pub mod table;
pub mod wal;

pub use relation::{Locked, Name, Relation};
pub use sequence::Sequence;
