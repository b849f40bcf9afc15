//! Relations, their rows and pages, and the WAL.

pub mod page;
pub mod relation;
pub mod sequence;
pub mod table;
pub mod wal;
