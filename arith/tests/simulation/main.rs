//! A server in miniature around the real generator: backends that are cut off at
//! any point, a clock that is set at random, reloads, and failures that lose
//! whatever was not flushed. A seed decides everything.

mod backends;
#[path = "../common/mod.rs"]
mod common;
mod faults;
mod marks;
mod properties;
mod transactions;

use std::collections::HashSet;

use backends::{Backend, Phase};
use common::{DEFAULTS, HOUR_MS, TestClock, layout, new_generator, pick, rng};
use marks::{MarkFile, Page};
use rand::RngExt;
use rand::rngs::StdRng;
use snowflake_arith::genes::gene;
use snowflake_arith::ids::{Generator, History, Lineage, Policy, Stamp, Workers};
use snowflake_arith::layouts::Layout;
use transactions::Transactions;

const BACKENDS: usize = 12;
const DATABASES: usize = 2;
/// Orders of IDs: one for plain IDs, and one for each of three genes.
const SERIES: usize = 4;

/// All read alike to within hours, and have few sequence bits, so that overflow is common.
const LAYOUTS: [&str; 4] = [
    "time=41 worker=19 sequence=3",
    "time=41 sequence=4 worker=18",
    "time=41 worker=19 sequence=3 epoch=2010-11-04T03:00",
    "time=39 worker=19 sequence=5 tick=4ms",
];

/// A protection to leave out, to see that the checks notice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Without {
    Nothing,
    Flush,
    Resume,
    Margin,
    /// A promoted server stays in its parent's lane.
    Lanes,
    /// Each database resumes above its own marks only.
    ServerMark,
    /// The server's mark is written, but never flushed.
    FarBound,
    /// An ID that only an early mark covers leaves without waiting for that mark.
    WaitForEarlyMark,
    /// The horizon is that of a new snapshot.
    CallersSnapshot,
    /// The horizon may lie above the database's mark.
    Marks,
    /// It may rely on a mark that is not flushed.
    DurableMarks,
    /// The generator doesn't remember that it closed a tick.
    Closing,
    /// Only a transaction's first ID is entered in the ledger.
    LaterIds,
    /// Prepared transactions are not entered again after a crash.
    Notes,
    /// A snapshot from before the ledger's records is served like any other.
    AgeCheck,
}

struct World {
    rng: StdRng,
    without: Without,
    clock: TestClock,
    generator: Generator,
    history: History,
    lsn: u64,
    stamp: Stamp,
    lineage: Lineage,
    version: u64,
    workers: Workers,
    layouts: [Layout; 2],
    policy: Policy,
    pages: [[Page; 2]; DATABASES],
    mark_file: MarkFile,
    backends: [Backend; BACKENDS],
    /// The highest ID made since shared memory was created.
    made: [i64; SERIES],
    /// The highest ID that any client of a database has ever seen.
    seen: [[i64; SERIES]; DATABASES],
    /// The same for all databases, on this server.
    seen_here: [i64; SERIES],
    /// The IDs that have left since the cluster split in two, if it has.
    since_split: Option<HashSet<(usize, i64)>>,
    delivered: u64,
    /// How many of those left while a later mark than theirs was not yet durable.
    overlapped: u64,
    transactions: Transactions,
    /// Whether transactions ever end, and anyone asks for a horizon.
    has_readers: bool,
}

impl World {
    fn new(seed: u64, without: Without) -> Self {
        let clock = TestClock::default();
        World {
            rng: rng(seed),
            without,
            clock,
            generator: new_generator(&clock),
            history: History::default(),
            lsn: 0,
            stamp: Stamp::new(0, 1),
            lineage: Lineage::FIRST,
            mark_file: MarkFile::default(),
            seen_here: [0; SERIES],
            since_split: None,
            version: 0,
            workers: Workers::only(1),
            layouts: [layout(LAYOUTS[0]), gene::layout(8)],
            policy: DEFAULTS,
            pages: Default::default(),
            backends: std::array::from_fn(Backend::new),
            made: [0; SERIES],
            seen: Default::default(),
            delivered: 0,
            overlapped: 0,
            transactions: Transactions::new(),
            has_readers: false,
        }
    }

    fn with_readers(seed: u64, without: Without) -> Self {
        World { has_readers: true, ..World::new(seed, without) }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        pick(&mut self.rng, choices)
    }

    fn run(&mut self, steps: u32) -> Result<(), String> {
        for _ in 0..steps {
            let backend = self.rng.random_range(0..BACKENDS);
            match self.rng.random_range(0..20_000) {
                0..4 => self.set_clock(),
                // The two halves of a split cluster keep its settings.
                4..8 | 11 | 12 if self.since_split.is_some() => {}
                4..8 => self.reload(),
                8..11 => {
                    if self.rng.random() {
                        self.restart_machine();
                    }
                    self.crash();
                    // Prepared transactions may end before the first ID is made.
                    (0..30 * u32::from(self.has_readers)).try_for_each(|_| self.transact())?;
                }
                11 => self.promote(),
                12 => self.restore(),
                13..20 => self.clock.elapsed_ms += self.pick(&[500, 20_000, HOUR_MS]),
                20..30 => self.clock.elapsed_ms += 300,
                30..35 => self.flush_in_background(),
                35..38 => self.generator.level(&self.layouts[0], &self.policy, &self.clock),
                38..200 => self.ship(),
                200..600 => self.backends[backend].phase = Phase::Idle,
                600..1400 => self.clock.elapsed_ms += 1,
                1400..5000 if self.has_readers => self.transact()?,
                _ if self.transactions.may_make_ids(backend) => self.advance(backend)?,
                _ => {}
            }
        }
        Ok(())
    }
}
