//! This database's marks, in their sequences.
//!
//! Each mark is stored twice. pg_dump carries the second copy, and restoring it
//! is a plain `setval`, which would lower the mark of a database that has gone
//! further than the dump. The first copy is in no dump, so it stays put. We
//! resume above both, and an ID must lie under both.

use std::cell::Cell;
use std::ffi::CStr;

use pgrx::pg_sys;
use snowflake_arith::ids::{Cover, Covers, Kind, Mark, Minter, Policy, Stamp};
use snowflake_arith::layouts::Layout;

use super::{server_mark, shared};
use crate::errors::{Error, Result};
use crate::pg::backend::clock::SystemClock;
use crate::pg::storage::page::{Bookmark, Page, Reading, Row, Writing};
use crate::pg::storage::{Sequence, changes, wal};

/// What no mark limits yet.
const ALL: Cover = Cover { bound: i64::MAX, lsn: 0 };

/// What both `cover` and the mark on `page` cover.
fn with<Access>(cover: Cover, page: &Page<Access>) -> Cover {
    Cover { bound: cover.bound.min(page.row().last_value), lsn: cover.lsn.max(page.lsn()) }
}

thread_local! {
    /// Both copies of each kind of mark, as `Marks::page` last found them.
    static BOOKMARKS: [[Cell<Option<Bookmark>>; 2]; 2] = Default::default();
}

/// What both copies of a mark covered, at a time when both were our own.
#[derive(Clone, Copy)]
pub struct Sighting {
    kind: Kind,
    pub cover: Cover,
    /// The count of changes to relations before we looked.
    changes: u64,
}

impl Sighting {
    /// Whether neither copy has been replaced or written since. Each write is logged, except in
    /// the transaction that made the sequence under `wal_level = minimal`, where the LSN stays 0.
    pub fn still_holds(self) -> bool {
        let is_as_it_was = |bookmark: &Cell<Option<Bookmark>>| {
            let lsn = bookmark.get().and_then(|it| it.lsn());
            lsn.is_some_and(|lsn| (1..=self.cover.lsn).contains(&lsn))
        };
        self.changes == changes::count()
            && BOOKMARKS.with(|all| all[self.kind as usize].iter().all(is_as_it_was))
    }
}

/// Looks at the marks if both copies are our own and still at hand, which is
/// the usual case. If not, it takes `Marks::resume`.
pub fn peek(kind: Kind, stamp: Stamp) -> Option<Sighting> {
    let changes = changes::count();
    let cover = BOOKMARKS.with(|bookmarks| {
        bookmarks[kind as usize].iter().try_fold(ALL, |cover, bookmark| {
            let page = bookmark.get()?.read()?;
            read(&page).is_own(stamp).then(|| with(cover, &page))
        })
    })?;
    Some(Sighting { kind, cover, changes })
}

/// Both copies of one kind of mark, open.
pub struct Marks {
    kind: Kind,
    copies: [Sequence; 2],
}

impl Marks {
    pub fn open(kind: Kind) -> Result<Self> {
        let open = |name: &CStr| {
            Sequence::open_named(c"snowflake_internal", name, pg_sys::AccessShareLock)
                .ok_or_else(|| Error::missing_mark(name))
        };
        let copies = match kind {
            Kind::Plain => [open(c"mark")?, open(c"dumped_mark")?],
            Kind::Gene => [open(c"gene_mark")?, open(c"dumped_gene_mark")?],
        };
        Ok(Marks { kind, copies })
    }

    /// Each copy, with the end of the record that wrote it. `peek` can then find them.
    pub fn read(&self) -> Result<[(Mark, u64); 2]> {
        let [first, second] = [0, 1].map(|copy| self.page(copy).map(|p| (read(&p), p.lsn())));
        Ok([first?, second?])
    }

    /// One copy's page, which is bookmarked.
    fn page(&self, copy: usize) -> Result<Page<Reading>> {
        let page = self.copies[copy].read()?;
        let bookmark = self.copies[copy].bookmark(&page);
        BOOKMARKS.with(|all| all[self.kind as usize][copy].set(Some(bookmark)));
        Ok(page)
    }

    /// Both pages at once, for writing.
    pub fn lock(&self) -> Result<[Page<Writing<'_>>; 2]> {
        Ok([self.copies[0].write()?, self.copies[1].write()?])
    }

    /// Moves the generator above each copy that it did not write, and tells
    /// what the copies cover if there is none such.
    ///
    /// The page stays locked while the generator takes it in, or a reset could
    /// slip between the two and be undone.
    pub fn resume(&self, minter: &Minter, policy: &Policy, stamp: Stamp) -> Result<Option<Cover>> {
        let mut cover = Some(ALL);
        for copy in 0..self.copies.len() {
            let page = self.page(copy)?;
            let mark = read(&page);
            if mark.is_own(stamp) {
                cover = cover.map(|cover| with(cover, &page));
            } else {
                let replayed_ms = wal::last_replayed_ms();
                let generator = &mut shared::lock().generator;
                generator.resume(minter, (mark, stamp), replayed_ms, policy, &SystemClock)?;
                cover = None;
            }
        }
        Ok(cover)
    }

    /// Moves the generator just above each copy that it did not write, for the sake of the other
    /// kind. A mark that is too far ahead stops only its own.
    pub fn heed(&self, layout: &Layout, policy: &Policy, stamp: Stamp) -> Result<()> {
        for copy in 0..self.copies.len() {
            let page = self.page(copy)?;
            let mark = read(&page);
            if mark.bound > 0 && !mark.is_own(stamp) {
                let generator = &mut shared::lock().generator;
                _ = generator.rise_above(self.kind, layout, mark, policy, &SystemClock);
            }
        }
        Ok(())
    }

    /// Raises each copy that fails to cover `id` or is due, and tells what covers
    /// IDs now. `None` if the generator was reset since `incarnation` made the ID,
    /// which must then be dropped.
    ///
    /// Both pages stay locked until the history has the new records, so whoever
    /// sees those finds the earlier ones too.
    pub fn raise(
        &self,
        id: i64,
        now_ms: i64,
        layout: &Layout,
        incarnation: u64,
    ) -> Result<Option<Covers>> {
        let (bound, stamp) = (Mark::bound_for(id, now_ms, layout), stamp(incarnation));
        server_mark::raise(self.kind, layout, bound, incarnation)?;
        let mut pages = self.lock()?;
        let before = pages.iter().fold(ALL, with);
        let were_own = pages.iter().all(|page| read(page).is_own(stamp));

        let mut shared = shared::lock();
        if shared.incarnation != incarnation {
            return Ok(None);
        }
        let reached_ms = Some(shared.generator.reached_ms(self.kind));
        let marked = &mut shared.marked[self.kind as usize];
        *marked = bound.max(*marked);
        drop(shared);

        for page in &mut pages {
            if read(page).wants_raising(id, now_ms, layout, stamp) {
                write(page, Mark { bound, stamp: Some(stamp), reached_ms });
            }
        }
        let after = pages.iter().fold(ALL, with);
        Ok(Some(match were_own {
            false => Covers::only(after),
            true if after == before => shared::lock().history.up_to(after),
            true => shared::lock().history.record(before, after),
        }))
    }

    /// Starts the marks of a new extension at `bound`. They record the clock too,
    /// since `bound` may still lead it by the failover margin.
    pub fn seed(&self, bound: i64, incarnation: u64) -> Result<()> {
        // A generator that was just reset has not read the clock for this kind yet.
        let reached_ms = Some(shared::lock().generator.reached_ms(self.kind)).filter(|&ms| ms != 0);
        let mark = Mark { bound, stamp: Some(stamp(incarnation)), reached_ms };
        self.lock()?.iter_mut().for_each(|page| write(page, mark));
        Ok(())
    }
}

pub fn stamp(incarnation: u64) -> Stamp {
    Stamp::new(incarnation, wal::timeline())
}

/// A mark's tail is its writer's clock, and the bound that goes with that. The
/// two differ once `setval` or 0.1.0 has written the row.
fn read<Access>(page: &Page<Access>) -> Mark {
    let Row { last_value: bound, log_cnt, tail, .. } = page.row();
    let reached_ms = tail.filter(|tail| tail[1] == bound).map(|tail| tail[0]);
    Mark { bound, stamp: Stamp::unpack(log_cnt), reached_ms }
}

pub fn write(page: &mut Page<Writing>, Mark { bound, stamp, reached_ms }: Mark) {
    let (log_cnt, tail) = (stamp.map_or(0, Stamp::pack), reached_ms.map(|ms| [ms, bound]));
    page.log(Row { last_value: bound, log_cnt, is_called: true, tail });
}
