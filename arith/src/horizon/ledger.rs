//! The ledger: which transactions have made IDs, and the lowest that each has made.
//!
//! A transaction is entered in its backend's place along with its first ID. It then goes
//! one of three ways:
//!
//! - It aborts, or ends without having written, and is struck out.
//! - It commits, and moves to the *history*, for the sake of the snapshots that were
//!   taken before that. The history is a ring, so the oldest commit is forgotten.
//! - It is prepared, and moves to a list of those. Nobody tells us when it ends, so it
//!   stays there until a later snapshot shows that it has, and then joins the history.
//!
//! The parts are plain data, fit for shared memory, and all zeros is an empty ledger.

use super::snapshot::Snapshot;
use crate::ids::Kind;

/// How many commits the history holds, at least.
pub const HISTORY: usize = 16_384;

/// Stands for the lowest ID of a kind of which a transaction has made none.
const NONE: i64 = i64::MAX;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Head {
    /// The next xid when the records began, or 0 if they have not.
    pub first_xid: u64,
    /// The `next_xid` of the latest commit that was forgotten.
    forgotten: u64,
    /// Where in the history the next commit goes.
    next: usize,
    prepared_len: usize,
}

/// A transaction that has made IDs, and is not known to have ended.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Holder {
    pub database: u32,
    /// Its process, until it is prepared, and then 0.
    pub pid: i32,
    /// 0 until it is prepared.
    pub xid: u64,
    lowest: [i64; 2],
    since_ms: [i64; 2],
}

impl Holder {
    /// One that has no IDs yet.
    pub fn new(database: u32, pid: i32) -> Self {
        Holder { database, pid, xid: 0, lowest: [NONE; 2], since_ms: [0; 2] }
    }

    /// The first ID need not be the lowest, since IDs of different genes don't rise.
    #[inline]
    pub fn add(&mut self, kind: Kind, id: i64, now_ms: i64) {
        let lowest = &mut self.lowest[kind as usize];
        if *lowest == NONE {
            self.since_ms[kind as usize] = now_ms;
        }
        *lowest = id.min(*lowest);
    }

    /// For each kind that it has made, the lowest ID and the time of the first.
    pub fn ids(self) -> impl Iterator<Item = (Kind, i64, i64)> {
        let of_kind = move |kind| (kind, self.lowest[kind as usize], self.since_ms[kind as usize]);
        Kind::ALL.into_iter().map(of_kind).filter(|&(_, id, _)| id != NONE)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Commit {
    xid: u64,
    /// The next xid at some moment after this commit and all before it in the history.
    next_xid: u64,
    lowest: [i64; 2],
    database: u32,
}

/// How long the parts of a ledger are.
#[derive(Clone, Copy, Debug)]
pub struct Lengths {
    pub is_open: usize,
    pub open: usize,
    pub prepared: usize,
    pub history: usize,
}

impl Lengths {
    /// For a server with that many backends and prepared transactions at most.
    ///
    /// Each transaction calls `retire_prepared` before `prepare`, so those in the
    /// list were all running at once, when the latest of their snapshots was taken.
    ///
    /// A new snapshot can't tell that it is later than a commit until a younger xid has
    /// ended too. Before that, all running transactions may commit, as many may be late
    /// to report an earlier commit, and the whole list may be retired. The history has
    /// room for those besides `history` others, so a new snapshot is never too old for it.
    pub fn new(backends: usize, max_prepared: usize, history: usize) -> Self {
        let running = backends + max_prepared;
        Lengths {
            is_open: backends.div_ceil(64),
            open: backends,
            prepared: running,
            history: history + 3 * running,
        }
    }
}

pub struct Ledger<'a> {
    pub head: &'a mut Head,
    /// A bit for each place in `open`, so that idle backends cost a reader next to nothing.
    pub is_open: &'a mut [u64],
    /// A place for each backend.
    pub open: &'a mut [Holder],
    pub prepared: &'a mut [Holder],
    pub history: &'a mut [Commit],
}

impl Ledger<'_> {
    /// Begins the records, unless that has been done, with the transactions that were
    /// prepared before the server started. Nothing else may be entered before.
    pub fn begin(&mut self, recovered: &[Holder], next_xid: u64) {
        if self.head.first_xid == 0 {
            self.head.first_xid = next_xid;
            recovered.iter().for_each(|&holder| self.add_prepared(holder));
        }
    }

    /// The entry of `backend`'s transaction, which starts out as `blank`.
    #[inline]
    pub fn enter(&mut self, backend: usize, blank: &Holder) -> &mut Holder {
        let (word, bit) = (&mut self.is_open[backend / 64], 1 << (backend % 64));
        if *word & bit == 0 {
            *word |= bit;
            self.open[backend] = *blank;
        }
        &mut self.open[backend]
    }

    /// Frees the place of a backend that has an entry, and returns that entry.
    #[inline]
    pub fn strike_out(&mut self, backend: usize) -> Holder {
        self.is_open[backend / 64] &= !(1 << (backend % 64));
        self.open[backend]
    }

    /// `next_xid` must have been read after new snapshots began to see `xid`.
    #[inline]
    pub fn commit(&mut self, backend: usize, xid: u64, next_xid: u64) {
        let holder = Holder { xid, ..self.strike_out(backend) };
        self.add_commit(holder, next_xid);
    }

    pub fn prepare(&mut self, backend: usize, xid: u64) {
        let holder = Holder { xid, pid: 0, ..self.strike_out(backend) };
        self.add_prepared(holder);
    }

    /// Moves the prepared transactions that `snapshot` sees to the history, whether they
    /// committed or not. `next_xid` must have been read after it was taken.
    pub fn retire_prepared(&mut self, snapshot: &Snapshot, next_xid: u64) {
        for at in (0..self.head.prepared_len).rev() {
            if snapshot.sees(self.prepared[at].xid) {
                self.add_commit(self.prepared[at], next_xid);
                self.head.prepared_len -= 1;
                self.prepared[at] = self.prepared[self.head.prepared_len];
            }
        }
    }

    fn add_prepared(&mut self, holder: Holder) {
        if let Some(place) = self.prepared.get_mut(self.head.prepared_len) {
            *place = holder;
            self.head.prepared_len += 1;
        } else {
            // `Lengths` rules this out. Should it be wrong, no snapshot can be served again.
            self.head.forgotten = u64::MAX;
        }
    }

    #[inline]
    fn add_commit(&mut self, Holder { xid, lowest, database, .. }: Holder, next_xid: u64) {
        let (at, last) = (self.head.next, self.history.len() - 1);
        // Backends may come here in another order than they read `next_xid` in.
        let next_xid = next_xid.max(self.history[at.checked_sub(1).unwrap_or(last)].next_xid);
        self.head.forgotten = self.head.forgotten.max(self.history[at].next_xid);
        self.history[at] = Commit { xid, next_xid, lowest, database };
        self.head.next = if at == last { 0 } else { at + 1 };
    }

    /// The open transactions of `database`, and the prepared ones that `snapshot` doesn't see.
    pub fn holders(&self, database: u32, snapshot: &Snapshot) -> impl Iterator<Item = &Holder> {
        let open = set_bits(self.is_open).map(|backend| &self.open[backend]);
        let prepared = self.prepared[..self.head.prepared_len].iter();
        open.chain(prepared.filter(|holder| !snapshot.sees(holder.xid)))
            .filter(move |holder| holder.database == database)
    }

    /// The lowest ID of `kind` in the transactions of `database` that `snapshot` doesn't
    /// see, or `i64::MAX`. `None` if one of those may have been forgotten.
    pub fn lowest_unseen(&self, database: u32, kind: Kind, snapshot: &Snapshot) -> Option<i64> {
        let (newer, older) = self.history.split_at(self.head.next);
        let commits = (newer.iter().rev().chain(older.iter().rev()))
            .take_while(|commit| !snapshot.is_later_than(commit.next_xid))
            .filter(|commit| commit.database == database && !snapshot.sees(commit.xid));
        let holders = self.holders(database, snapshot);
        let unseen = holders.map(|holder| holder.lowest).chain(commits.map(|commit| commit.lowest));
        let is_complete = snapshot.is_later_than(self.head.forgotten);
        is_complete.then(|| unseen.map(|lowest| lowest[kind as usize]).fold(NONE, i64::min))
    }
}

/// The numbers of the bits that are set.
fn set_bits(words: &[u64]) -> impl Iterator<Item = usize> {
    (0..).step_by(64).zip(words).flat_map(|(first, &word)| {
        let mut rest = word;
        std::iter::from_fn(move || {
            let bit = (rest != 0).then(|| rest.trailing_zeros() as usize)?;
            rest &= rest - 1;
            Some(first + bit)
        })
    })
}
