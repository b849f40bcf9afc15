//! The IDs that are one server's to make: those with its worker ID, in its lane.

use std::ops::RangeInclusive;

use super::kind::Kind;
use super::refusal::Refusal;
use super::workers::{Lane, Lineage, Workers};
use crate::layouts::Layout;

/// A layout, a worker ID that fits it, and a lane.
#[derive(Clone, Copy, Debug)]
pub struct Minter {
    pub kind: Kind,
    pub layout: Layout,
    pub(crate) worker: i64,
    pub lane: Lane,
}

impl Minter {
    /// All of `workers` must fit, or the error would wait for some later failover.
    pub fn new(
        kind: Kind,
        layout: Layout,
        workers: Workers,
        lineage: &Lineage,
    ) -> Result<Self, Refusal> {
        let (gene, max) = (kind == Kind::Gene, layout.worker.max());
        let (worker, lane) = match workers.on(lineage).ok_or(Refusal::WorkerUnset)? {
            // With no worker bits, the operator keeps each gene on one cluster.
            _ if gene && max == 0 => (0, lineage.lane()),
            _ if workers.last() > max => {
                return Err(Refusal::WorkerTooLarge { workers, max, gene });
            }
            worker if workers.count == 1 => (worker, lineage.lane()),
            worker => (worker, Lane::Both),
        };
        Ok(Minter { kind, layout, worker, lane })
    }

    /// The values of the sequence that are ours in `tick`.
    #[inline(always)]
    pub(crate) fn sequences(&self, tick: i64) -> RangeInclusive<i64> {
        self.lane.sequences(self.layout.sequence, tick)
    }

    /// The tick and sequence of our smallest ID above `bound` that has the `fixed` bits.
    /// `bound` may come from any worker, lane or layout.
    #[inline]
    pub(crate) fn successor(&self, bound: i64, fixed: i64) -> (i64, i64) {
        let (layout, tick) = (&self.layout, self.layout.tick_of(bound));
        // Within a tick, our IDs are `fixed` plus the multiples of one stride.
        let past_first = layout.below_time().get(bound) - fixed;
        let sequence = if past_first < 0 { 0 } else { (past_first >> layout.sequence.shift) + 1 };
        match self.sequences(tick) {
            ours if sequence <= *ours.end() => (tick, sequence.max(*ours.start())),
            _ => (tick + 1, *self.sequences(tick + 1).start()),
        }
    }
}
