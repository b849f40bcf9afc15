//! The portable edition is `sql/snowflake_portable.sql`, and the ways to and from it are in
//! sql/portable/. This is what SQL can't do.

mod api;
