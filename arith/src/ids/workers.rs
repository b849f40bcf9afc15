//! Which IDs a server may make, when all servers of a cluster have the same settings.
//!
//! A promoted standby can't know which IDs its old primary made after their last contact, or
//! whether that is still making them. So the two must never draw on the same IDs. A cluster has
//! two or more places, and a promotion always changes place. With a range of worker IDs, each
//! is a place. With a single one, its two lanes are.

use std::ops::RangeInclusive;

use crate::layouts::Field;

/// The worker IDs that a cluster owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workers {
    /// Negative if none is set.
    pub first: i64,
    /// At least 1.
    pub count: i64,
}

impl Workers {
    pub fn only(worker: i64) -> Self {
        Workers { first: worker, count: 1 }
    }

    pub fn is_set(self) -> bool {
        self.first >= 0
    }

    pub fn last(self) -> i64 {
        self.first + self.count - 1
    }

    pub fn overlaps(self, other: Workers) -> bool {
        self.first <= other.last() && other.first <= self.last()
    }

    /// The one that a server with this past uses.
    pub fn on(self, lineage: &Lineage) -> Option<i64> {
        let place = if self.count == 1 { 0 } else { lineage.place(self.count) };
        self.is_set().then_some(self.first + place)
    }
}

/// The WAL timelines that led to a server. The first is 1, and each promotion starts another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lineage {
    /// The oldest first.
    ancestors: Vec<u32>,
    pub timeline: u32,
}

impl Lineage {
    /// That of a server which has never been promoted.
    pub const FIRST: Lineage = Lineage { ancestors: Vec::new(), timeline: 1 };

    /// Reads PostgreSQL's history file of `timeline`, in which each ancestor starts a line.
    pub fn parse(history: &str, timeline: u32) -> Self {
        let ancestor = |line: &str| line.split_whitespace().next()?.parse().ok();
        Lineage { ancestors: history.lines().filter_map(ancestor).collect(), timeline }
    }

    /// After a promotion, which passes over the `skipped` timelines that it knows to be taken.
    pub fn promoted(mut self, skipped: u32) -> Self {
        self.ancestors.push(self.timeline);
        self.timeline = self.timeline.wrapping_add(1 + skipped);
        self
    }

    /// The server's number among two or more `places`, which is never that of its parent.
    ///
    /// It goes by the timeline's number where it can, rather than by the count of promotions.
    /// With three places or more, two standbys of one parent then differ too, if the second has
    /// heard of the first.
    fn place(&self, places: i64) -> i64 {
        self.ancestors.iter().chain([&self.timeline]).fold(-1, |parent, &timeline| {
            let own = (i64::from(timeline) - 1).rem_euclid(places);
            if own == parent { (own + 1) % places } else { own }
        })
    }

    pub fn lane(&self) -> Lane {
        if self.place(2) == 0 { Lane::First } else { Lane::Second }
    }

    /// Whether a skipped timeline has given it another lane or worker ID than its number would.
    pub fn is_displaced(&self, workers: Workers) -> bool {
        let alone = Lineage { ancestors: Vec::new(), timeline: self.timeline };
        self.lane() != alone.lane() || workers.on(self) != workers.on(&alone)
    }

    /// The timeline whose history is missing, if that is this one or its parent. A standby that
    /// is promoted without its parent's writes a history of one line. Such a timeline is taken
    /// not to be displaced. If it is, this server is in its parent's place.
    pub fn lost_history(&self) -> Option<u32> {
        let oldest = match self.ancestors[..] {
            [] => self.timeline,
            [parent] => parent,
            _ => return None,
        };
        // Timeline 2 can only have come from 1.
        (oldest > 2).then_some(oldest)
    }
}

/// A server's share of the IDs of its worker ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    First,
    Second,
    /// No other server of the cluster has the worker ID.
    Both,
}

impl Lane {
    /// The values of `sequence` that this lane has in `tick`: the lower half or the upper.
    ///
    /// The halves change hands, because the low bits of an ID pick shards and must be even. To
    /// swap them at every tick would leave a caller who comes every second with one half, so the
    /// tick is hashed. Servers of different releases must agree on this, so it never changes.
    #[inline(always)]
    pub fn sequences(self, sequence: Field, tick: i64) -> RangeInclusive<i64> {
        /// 2^64 divided by the golden ratio, whose multiples are spread evenly at any stride.
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        if self == Lane::Both {
            return 0..=sequence.max();
        }
        let is_swapped = (tick as u64).wrapping_mul(GOLDEN) >> 63 == 1;
        let half = 1 << (sequence.bits - 1);
        let first = if is_swapped == (self == Lane::First) { half } else { 0 };
        first..=first + half - 1
    }
}
