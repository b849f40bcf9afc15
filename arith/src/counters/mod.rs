//! The values of counters, and their labels.

pub mod counter;
pub mod counter_label;
