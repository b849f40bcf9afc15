//! The SQL functions that write and read IDs as text.

mod codes;
mod pasted;
