//! Tables whose IDs carry the gene of a key.
//!
//! A CHECK with `gene_matches` says that two columns have the same gene (`link.rs`). From
//! that, `default.rs` makes a new row's ID, and `prune.rs` finds a row's partition from the
//! column that the table is not partitioned by. `column/` serves tables that are placed by a gene
//! column. Each explains why it is correct.

mod api;
mod choice;
mod clause;
pub mod column;
pub mod coordinator;
pub mod default;
mod diagnosis;
mod errors;
mod functions;
mod infer;
mod link;
pub mod prune;
mod reading;
mod table;

pub use diagnosis::{Hindrance, default_problem, hindrance, holders};
pub use link::Links;
