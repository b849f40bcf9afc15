//! The horizon: an ID below which a snapshot sees every row that there will ever be.
//!
//! A row that the snapshot misses has an ID of one of two sorts, and the horizon is at
//! or below both:
//!
//! - The ID has been made, by a transaction that the snapshot doesn't see. The `ledger`
//!   has that transaction, even if it has committed since, because an ID is made and
//!   entered in one step.
//! - The ID has yet to be made. While this generator lives, it will be above what
//!   `Generator::close` returns. Any later generator resumes above the database's marks,
//!   as far as those are durable.
//!
//! So the generator and the ledger must be read in one step too. The marks may be read
//! before that, since they only rise.

pub mod ledger;
pub mod snapshot;

use self::ledger::Ledger;
use self::snapshot::Snapshot;
use crate::ids::{Clock, Generator, Kind};

/// The horizon of a snapshot about which we know too little. No ID is below it.
pub const UNKNOWN: i64 = 0;

/// The bound of a mark that is durable.
#[derive(Clone, Copy, Debug)]
pub enum DurableMark {
    /// This generator wrote it, and may still make IDs under it.
    Own(i64),
    /// Another wrote it. This one moves above it before the database's next ID.
    Inherited(i64),
}

#[derive(Clone, Copy, Debug)]
pub struct Reader<'a> {
    pub database: u32,
    pub kind: Kind,
    pub snapshot: &'a Snapshot,
    /// The database's marks of that kind, read after the snapshot was taken.
    pub marks: &'a [DurableMark],
    pub max_drift_ms: i64,
}

impl Reader<'_> {
    pub fn horizon(&self, generator: &mut Generator, ledger: &Ledger, clock: &impl Clock) -> i64 {
        let closed = generator.close(self.kind, clock, self.max_drift_ms);
        let closed_for_good = self.marks.iter().fold(0, |highest, mark| match *mark {
            DurableMark::Own(bound) => bound.min(closed).max(highest),
            DurableMark::Inherited(bound) => bound.max(highest),
        });
        let unseen = ledger.lowest_unseen(self.database, self.kind, self.snapshot);
        unseen.map_or(UNKNOWN, |lowest| lowest.min(closed_for_good.saturating_add(1)))
    }
}

/// Whether `snapshot` misses a transaction that may have ended before the ledger's
/// records began at `first_xid`.
///
/// That matters if it was prepared before the server started, since it may then have
/// stored IDs that were never entered. Such a transaction is among the running ones of
/// any snapshot that misses it. If it `is_running` even now, the ledger has found it.
pub fn predates_ledger(
    snapshot: &Snapshot,
    first_xid: u64,
    is_running: impl Fn(u64) -> bool,
) -> bool {
    !snapshot.running_below(first_xid).iter().all(|&xid| is_running(xid))
}
