//! Which transactions had ended when a statement began.
//!
//! A transaction that writes has a number, its *xid*, which rises from one to the
//! next. Ours have 64 bits and never wrap, unlike those in a snapshot of PostgreSQL's.

/// The 64-bit form of a recent 32-bit `xid`, given the next xid to be assigned.
pub fn widen(xid: u32, next_xid: u64) -> u64 {
    next_xid.saturating_sub((next_xid as u32).wrapping_sub(xid).into())
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    /// One more than the highest xid that had ended.
    xmax: u64,
    /// The xids below that which had not, in rising order.
    running: Vec<u64>,
}

impl Snapshot {
    pub fn new(xmax: u64, running: impl IntoIterator<Item = u64>) -> Self {
        let mut running = Vec::from_iter(running);
        running.sort_unstable();
        Snapshot { xmax, running }
    }

    /// Whether `xid` had ended, so that the snapshot sees all that it will ever store.
    pub fn sees(&self, xid: u64) -> bool {
        xid < self.xmax && self.running.binary_search(&xid).is_err()
    }

    /// Whether the snapshot was surely taken after a moment at which `next_xid` had
    /// yet to be assigned. It was if it knows of an xid that high.
    pub fn is_later_than(&self, next_xid: u64) -> bool {
        self.xmax > next_xid
    }

    /// Orders snapshots by when they were taken. Of two, the greater sees all that the other does.
    pub fn recency(&self) -> impl Ord + use<> {
        (self.xmax, std::cmp::Reverse(self.running.len()))
    }

    /// The xids below `limit` that the snapshot lists as running.
    pub fn running_below(&self, limit: u64) -> &[u64] {
        &self.running[..self.running.partition_point(|&xid| xid < limit)]
    }
}
