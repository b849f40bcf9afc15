//! IDs that never repeat.
//!
//! The server has one generator, in shared memory under one LWLock (`shared`,
//! `segment`). Each ID is a step up from the last, so IDs can't repeat while that
//! memory lives. All backends step with the same settings (`in_force`).
//!
//! A crash forgets the generator. So each database has marks, which are durable
//! bounds on its IDs (`marks`), and the server has one for them all (`server_mark`). No ID is
//! returned until they cover it, and a generator moves above any mark that it did not write
//! itself (`issue`). Plain and gene IDs are levelled where a column may change over (`kinds`).
//!
//! Two servers stay apart by their worker IDs. A promotion moves on to another, or to the
//! other lane (`snowflake_arith::ids::workers`), and a copy that has not is refused (`copies`).
//! So is a node that has the worker ID of another in its Citus cluster (`cluster`).
//!
//! IDs commit in another order than they are made in. So each transaction's lowest ID
//! is entered in a ledger (`holds`, `ledger_area`), from which a reader learns how far
//! it can go without passing a row (`crate::horizon`).
//!
//! Locks are taken in this order: a sequence's relation lock, the lock on the server's mark, a
//! buffer lock, the generator's LWLock. The last two are never held across a flush or a
//! sleep, and the first only where it keeps nothing but DDL waiting.

pub mod api;
mod cluster;
mod copies;
mod credible;
mod errors;
pub mod holds;
pub mod in_force;
mod issue;
mod kinds;
#[allow(unsafe_code)]
mod ledger_area;
mod many;
pub mod marks;
mod reset;
#[allow(unsafe_code)]
mod segment;
mod server_mark;
#[allow(unsafe_code)]
pub mod shared;
mod standby;
mod status;
mod warnings;

pub use copies::{accept_copy, record_origin};
pub use credible::credible_now;
pub use issue::{last, next, seed_marks, ticket};
pub use kinds::level_kinds;
pub use many::Many;
pub use reset::reset_clock;
pub use status::{Health, Status, status};

pub fn init() {
    shared::init();
    crate::pg::commands::utility::on_discard(issue::forget_last);
}
