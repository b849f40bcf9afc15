//! Sealed IDs. `snowflake_arith::sealed` has the format, and why it holds.

mod api;
