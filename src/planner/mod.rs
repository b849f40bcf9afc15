//! What the planner does with the genes and the times of IDs.
//!
//! A CHECK with `gene_matches` says that two columns have the same gene (`link.rs`). From
//! that, `default.rs` makes a new row's ID, and `prune.rs` finds a row's partition from the
//! column that the table is not partitioned by. `time.rs` plans a condition on the time of an ID
//! as one on the ID, and `time_order.rs` a sort. `poll.rs` checks a query that reads up to a
//! horizon. Each of them gives its own argument.

mod body;
mod clause;
mod coordinator;
mod decoder;
mod default;
mod diagnosis;
mod functions;
#[allow(unsafe_code)]
mod hooks;
mod infer;
mod link;
mod poll;
mod prune;
mod reading;
mod table;
mod time;
mod time_order;

pub use decoder::expect_time;
pub use default::expect_default;
pub use diagnosis::{Hindrance, default_problem, hindrance, key_column};
pub use hooks::init;
pub use link::{Carrier, Links};
pub use reading::Form;
pub use time::BY_DATE;
