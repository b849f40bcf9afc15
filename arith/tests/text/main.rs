//! IDs as text.

mod codes;
#[path = "../common/mod.rs"]
mod common;
mod inspection;
mod pasted;
