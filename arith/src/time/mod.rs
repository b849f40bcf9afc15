//! Conditions on the time of an ID.

pub mod span;
