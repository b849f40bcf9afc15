//! Which WAL record an ID has to wait for.
//!
//! A mark's page shows only the latest record, and after an early raise that one
//! is not durable yet. So the server remembers the few records before it. This is
//! only a cache: without it, a caller waits for the latest record, which is safe.

/// IDs up to `bound` may leave once WAL up to `lsn` is durable.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cover {
    pub bound: i64,
    pub lsn: u64,
}

/// Successive covers of one database's IDs of one kind, the oldest first. There
/// are enough to span `mark::AHEAD_MS`, after which a cover is of no use.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Covers([Cover; 5]);

impl Covers {
    pub fn only(cover: Cover) -> Self {
        Covers([cover; _])
    }

    #[inline]
    pub fn latest(&self) -> Cover {
        self.0[self.0.len() - 1]
    }

    /// The earliest that covers `id`, which is the likeliest to be durable.
    #[inline]
    pub fn earliest_for(&self, id: i64) -> Option<Cover> {
        self.0.iter().copied().find(|cover| cover.bound >= id)
    }

    /// The latest whose record `is_durable`.
    pub fn latest_durable(&self, is_durable: impl Fn(u64) -> bool) -> Option<Cover> {
        self.0.iter().copied().rfind(|cover| is_durable(cover.lsn))
    }
}

/// The covers of the marks that were raised most recently. An entry is known by
/// the LSN of its latest record, so any other write to the mark makes it void.
/// All zeros is an empty history.
#[repr(C)]
#[derive(Clone, Debug)]
pub struct History([Covers; 128]);

impl Default for History {
    fn default() -> Self {
        History([Covers::default(); _])
    }
}

impl History {
    /// The covers that led up to `latest`, as far as they are known.
    pub fn up_to(&self, latest: Cover) -> Covers {
        self.position(latest).map_or(Covers::only(latest), |at| self.0[at])
    }

    /// Notes that a mark of our own was raised, in the place of the entry that
    /// has gone longest without if it has none yet.
    pub fn record(&mut self, before: Cover, after: Cover) -> Covers {
        let mut covers = self.up_to(before);
        covers.0.rotate_left(1);
        covers.0[covers.0.len() - 1] = after;
        let stalest = || (0..self.0.len()).min_by_key(|&at| self.0[at].latest().lsn);
        if let Some(at) = self.position(before).or_else(stalest) {
            self.0[at] = covers;
        }
        covers
    }

    fn position(&self, latest: Cover) -> Option<usize> {
        // A page that needs no WAL yet has no LSN to be known by.
        self.0.iter().position(|covers| covers.latest().lsn == latest.lsn && latest.lsn != 0)
    }
}
