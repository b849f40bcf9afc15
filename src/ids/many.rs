//! Many IDs for one call, made in runs that each take the lock and read the clock once.
//!
//! A run is durably covered and entered in the ledger like a single ID. But its IDs wait
//! for the query to ask for them, and must not be noticeably old by then:
//!
//! - Runs start with one ID, and double only while they are used up within a millisecond.
//! - The rest of a run is given up when a cursor is fetched from again, or the session has
//!   made another ID meanwhile. So a session's IDs still rise in the order in which it gets them.

use super::issue::{self, Run};
use crate::errors::Result;
use crate::pg::backend::{Statement, portal};

/// Longer runs would save under a nanosecond an ID.
const LONGEST_RUN: i64 = 256;

pub struct Many {
    /// How many IDs are still to be handed out.
    left: i64,
    /// The latest run, whose `first` moves on to each ID that is handed out.
    run: Run,
    /// The statement that made it.
    statement: Statement,
    next_length: i64,
}

impl Many {
    pub fn new(count: i64) -> Self {
        Many { left: count, run: Run::default(), statement: Statement::current(), next_length: 1 }
    }

    #[inline]
    fn next_id(&mut self) -> Result<i64> {
        let Run { first, last, stride, .. } = self.run;
        if !issue::is_latest(first) || self.statement != Statement::current() {
            self.start_run(1)?;
        } else if first == last {
            self.start_run(self.next_length)?;
        } else {
            self.run.first += stride;
        }
        Ok(issue::hand_out(self.run.first))
    }

    #[inline(never)]
    fn start_run(&mut self, length: i64) -> Result<()> {
        let run = issue::next_run((length - 1).min(self.left))?;
        portal::follow_lasting_cursor();
        let is_quick = run.now_ms == self.run.now_ms;
        self.next_length = if is_quick { (2 * length).min(LONGEST_RUN) } else { 1 };
        (self.run, self.statement) = (run, Statement::current());
        Ok(())
    }
}

impl Iterator for Many {
    type Item = Result<i64>;

    #[inline]
    fn next(&mut self) -> Option<Result<i64>> {
        (self.left > 0).then(|| {
            self.left -= 1;
            self.next_id()
        })
    }
}
