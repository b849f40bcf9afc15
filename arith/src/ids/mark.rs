//! The mark: a durable upper bound on every ID that has left a database.
//!
//! Shared memory forgets everything in a crash, so no ID is returned before a
//! mark at or above it is in flushed WAL, and a generator resumes above any
//! mark that it did not write itself. The mark is an ID rather than a time,
//! which makes it hold across a change of layout too.
//!
//! While IDs are being made, the mark is raised before it is needed, and nobody
//! waits for that record. IDs go on under an earlier one, which is durable.

use crate::layouts::Layout;

/// How far ahead of the clock a new mark is set.
pub const AHEAD_MS: i64 = 1000;

/// How old a mark is when it is raised again. The new one has the rest of
/// `AHEAD_MS` to become durable, which allows for two rounds of the WAL writer.
const RENEW_AFTER_MS: i64 = 250;

/// How far past the ID a new mark is set when IDs lead the clock.
const PAST_ID_MS: i64 = 100;

/// Who wrote a mark: which start of the server, and on which WAL timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    incarnation: u64,
    timeline: u16,
}

impl Stamp {
    const INCARNATION_BITS: u32 = 47;

    /// `incarnation` is a random number that is drawn whenever the generator is set up.
    pub fn new(incarnation: u64, timeline: u32) -> Self {
        Stamp {
            incarnation: incarnation & ((1 << Self::INCARNATION_BITS) - 1),
            timeline: timeline as u16,
        }
    }

    /// The stored form, which is always negative.
    pub fn pack(self) -> i64 {
        i64::MIN | i64::from(self.timeline) << Self::INCARNATION_BITS | self.incarnation as i64
    }

    pub fn unpack(packed: i64) -> Option<Self> {
        (packed < 0).then(|| Self::new(packed as u64, (packed >> Self::INCARNATION_BITS) as u32))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    pub bound: i64,
    /// `None` if the mark is new or came from a dump.
    pub stamp: Option<Stamp>,
    /// The latest time that its writer's clock had shown. `None` if the mark is
    /// new, came from a dump or a reset, or was written by 0.1.0.
    pub reached_ms: Option<i64>,
}

impl Mark {
    /// The bound to store for `id`, made at `now_ms`.
    pub fn bound_for(id: i64, now_ms: i64, layout: &Layout) -> i64 {
        layout.ceiling((now_ms + AHEAD_MS).max(layout.time_of(id) + PAST_ID_MS))
    }

    /// From when on a mark at `bound` is worth raising, though it still covers.
    pub fn due_at_ms(bound: i64, layout: &Layout) -> i64 {
        layout.time_of(bound).saturating_add(RENEW_AFTER_MS.max(layout.tick_ms)) - AHEAD_MS
    }

    /// Whether `stamp` wrote this mark. Its generator then knows of every ID
    /// under the mark, and need not skip to it.
    pub fn is_own(self, stamp: Stamp) -> bool {
        self.stamp == Some(stamp)
    }

    /// Whether the server was promoted since the mark was written, in which
    /// case the old primary may have written later marks that never arrived.
    pub fn may_be_stale(self, stamp: Stamp) -> bool {
        stamp.timeline != 1 && self.stamp.is_none_or(|old| old.timeline != stamp.timeline)
    }

    /// Whether `stamp` should replace this mark, on making `id` at `now_ms`.
    ///
    /// A mark of someone else's that lies above `id` was restored since we last
    /// looked. It covers the ID, and must stay theirs until we resume above it.
    pub fn wants_raising(self, id: i64, now_ms: i64, layout: &Layout, stamp: Stamp) -> bool {
        if !self.is_own(stamp) {
            return self.bound <= id;
        }
        let is_due = now_ms >= Mark::due_at_ms(self.bound, layout);
        self.bound < id || (is_due && Mark::bound_for(id, now_ms, layout) > self.bound)
    }
}
