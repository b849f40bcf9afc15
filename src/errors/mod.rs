//! Errors and warnings: what was wrong, and what to do about it.
//!
//! The messages here belong to no one feature. Each feature's `errors.rs` adds its own
//! constructors to `Error`.

mod arguments;
#[allow(unsafe_code)]
mod report;
mod server;

pub use report::{
    BAD_ARGUMENT, DENIED, EXHAUSTED, Error, NOT_READY, OrRaise, Result, WARNING, init, named,
};
