//! The configuration parameters, and their values.
//!
//! `parameters` has them as this process sees them. What is in force for the
//! whole server is the business of `ids::in_force`.

mod parameters;
mod settings;

pub use parameters::{GENE_ROUTING, GENE_WORKER_BITS, TIME_ROUTING, init, own_values};
pub use settings::Settings;
