//! What the planner does with a table's genes.
//!
//! A CHECK with `gene_matches` says that two columns have the same gene (`link.rs`). From
//! that, `default.rs` makes a new row's ID, and `prune.rs` finds a row's partition from the
//! column that the table is not partitioned by. Each of the two gives its own argument.

mod clause;
mod default;
mod diagnosis;
mod functions;
#[allow(unsafe_code)]
mod hooks;
mod infer;
mod link;
mod prune;
mod reading;
mod table;

pub use default::expect_default;
pub use diagnosis::{Hindrance, default_problem, hindrance, key_column};
pub use hooks::init;
pub use link::{Carrier, Links};
pub use reading::Form;
