//! Claims: who was the first to present an ID, within a time.
//!
//! A claim is a row of `snowflake_internal.claims`, written in the caller's transaction.
//! Only rivals for one ID may affect each other, which takes two things.
//!
//! The table is read as a unique index reads it, without a snapshot. A query would take a
//! predicate lock on an index page, and fail its neighbours' serializable transactions.
//!
//! Expired rows are cleared away as the transaction commits. Whoever then claims one of
//! those IDs waits only for that commit, and so can't be part of a deadlock.

mod api;
mod claim;
mod errors;
mod sweep;
mod table;
