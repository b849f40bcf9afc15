//! Counters: sequences that reserve a whole segment with each durable write.
//!
//! As in `nextval`, the page in memory holds the last value taken, while its WAL
//! record holds the end of the segment, where a crash or a promotion resumes.
//! Unlike `nextval`, we flush that record before returning a value under it.
//!
//! A counter is a sequence in the schema `snowflake_counter`, and nothing else. PostgreSQL
//! keeps its owner, grants, options and value, and its comment has our label. So there
//! is no second copy for a dump, a subscription or DROP OWNED to put out of step, and
//! nothing to write that the counter's owner could not.

mod api;
mod errors;
mod label;
mod lookup;
mod manage;
mod recent;
mod registry;
mod restore;
mod stored;
mod take;

pub use lookup::require_admission;
