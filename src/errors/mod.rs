//! Every error and warning that the library raises: what was wrong, and what to
//! do about it. Each file adds one family of constructors to `Error`.

mod arguments;
mod assigning;
mod claims;
mod counters;
mod generating;
mod pasted;
mod polls;
#[allow(unsafe_code)]
mod report;
mod server;

pub use report::{Error, OrRaise, Result, init};
