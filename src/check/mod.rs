//! `snowflake_check()` is written in SQL, in sql/check/. This is what SQL can't do.

mod api;
