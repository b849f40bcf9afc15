//! A counter as its sequence's page holds it.
//!
//! `log_cnt` says how much of the segment is left, and under which record. If anything
//! else has logged the page since (CREATE DATABASE does, to copy it), that record reserves
//! nothing, and `log_cnt` no longer matches it.
//!
//! The tail holds the floor, which is the highest value that we have given. Restoring an
//! old dump calls `setval`, which lowers the value and leaves the floor, so nothing repeats.
//!
//! ALTER SEQUENCE ... RESTART is the way to start again on purpose, and our event trigger
//! then removes the floor. A database that has yet to be updated has no such trigger. So the
//! tail also has the number of the sequence's file: a floor is void in a new file whose value
//! has not been used, and after any other ALTER SEQUENCE the trigger brings the number up to date.

use pgrx::pg_sys::XLogRecPtr;
use snowflake_arith::counters::counter::Counter;

use crate::errors::Result;
use crate::pg::storage::Sequence;
use crate::pg::storage::page::{Exclusive, Page, Row, Writing};

#[derive(Clone, Copy)]
pub struct Stored {
    pub counter: Counter,
    /// Whether the sequence's value is below `counter`, which has been raised to the floor.
    pub was_set_back: bool,
}

impl Stored {
    fn new(row: Row, credit: u32, file: u32) -> Self {
        let written = Counter { value: row.last_value, started: row.is_called, credit };
        let counter = match row.tail {
            Some([floor, of]) if row.is_called || of == i64::from(file) => written.above(floor),
            // Without credit, the next value logs the page, which gives it a floor.
            _ => Counter { credit: 0, ..written },
        };
        let was_set_back = (counter.value, counter.started) != (written.value, written.started);
        Stored { counter, was_set_back }
    }

    /// The counter, for a caller who is about to `store` it.
    #[inline]
    pub fn load(page: &mut Page<impl Exclusive>, file: u32) -> Self {
        let row = page.row();
        let credit = if page.would_be_replayed() { credit(row.log_cnt, page.lsn()) } else { 0 };
        Self::new(row, credit, file)
    }

    pub fn read(sequence: &Sequence) -> Result<Counter> {
        Ok(Self::new(sequence.read()?.row(), 0, sequence.file()).counter)
    }

    pub fn highest_taken(sequence: &Sequence) -> Result<Option<i64>> {
        Self::read(sequence).map(|counter| counter.started.then_some(counter.value))
    }
}

/// Writes the counter in memory only. Its value must be one that the page's record reserves.
#[inline]
pub fn store(page: &mut Page<impl Exclusive>, counter: Counter, file: u32) {
    page.set_unlogged(Row { log_cnt: pack(counter.credit, page.lsn()), ..row(counter, file) });
}

/// Writes and logs the state in which a crash is to leave the counter.
pub fn log(page: &mut Page<Writing>, counter: Counter, file: u32) {
    page.log(row(counter, file));
}

/// Sees that the counter gives nothing up to `floor`, whatever its value is set to later.
pub fn set_floor(sequence: &Sequence, floor: i64) -> Result<()> {
    let (mut page, file) = (sequence.write()?, sequence.file());
    let old = page.row();
    let Stored { counter, .. } = Stored::new(old, 0, file);
    let floor = if counter.started { floor.max(counter.value) } else { floor };
    page.log(Row { log_cnt: 0, tail: Some([floor, file.into()]), ..old });
    Ok(())
}

/// Keeps the floor in force in the file that ALTER SEQUENCE has made, or removes it.
pub fn settle_floor(sequence: &Sequence, is_kept: bool) -> Result<()> {
    let mut page = sequence.write()?;
    let old = page.row();
    let tail = old.tail.filter(|_| is_kept).map(|[floor, _]| [floor, sequence.file().into()]);
    if tail != old.tail {
        page.log(Row { log_cnt: 0, tail, ..old });
    }
    Ok(())
}

fn row(Counter { value, started, .. }: Counter, file: u32) -> Row {
    let tail = started.then_some([value, file.into()]);
    Row { last_value: value, log_cnt: 0, is_called: started, tail }
}

/// The sign bit, the low 32 bits of the record's LSN, and 31 bits of credit.
fn pack(credit: u32, lsn: XLogRecPtr) -> i64 {
    i64::MIN | i64::from(lsn as u32) << 31 | i64::from(credit)
}

fn credit(stored: i64, lsn: XLogRecPtr) -> u32 {
    let credit = stored as u32 & i32::MAX as u32;
    if stored == pack(credit, lsn) { credit } else { 0 }
}
