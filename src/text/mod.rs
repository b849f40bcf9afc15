//! IDs as text. `snowflake_arith::text` does the work.

mod api;
mod errors;
