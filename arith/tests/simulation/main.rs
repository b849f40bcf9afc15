//! A server in miniature around the real generator: backends that are cut off at
//! any point, a clock that is set at random, reloads, and failures that lose
//! whatever was not flushed. A seed decides everything.

#[path = "../common/mod.rs"]
mod common;
mod faults;
mod transactions;

use std::collections::HashSet;

use common::{DECADE_MS, DEFAULTS, HOUR_MS, TestClock, layout, new_generator, pick, rng};
use rand::RngExt;
use rand::rngs::StdRng;
use snowflake_arith::genes::gene;
use snowflake_arith::ids::clock::Clock;
use snowflake_arith::ids::cover::{Cover, Covers, History};
use snowflake_arith::ids::generator::{Generator, Request, Step};
use snowflake_arith::ids::kind::Kind;
use snowflake_arith::ids::mark::{AHEAD_MS, Mark, Stamp};
use snowflake_arith::ids::minter::Minter;
use snowflake_arith::ids::pace::{OnClockBehind, Policy};
use snowflake_arith::ids::refusal::Refusal;
use snowflake_arith::ids::server_mark::{Boot, ServerMarks};
use snowflake_arith::ids::workers::{Lineage, Workers};
use snowflake_arith::layouts::layout::Layout;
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

#[derive(Clone, Default)]
struct Page {
    buffer: Mark,
    /// The LSN of the record that wrote `buffer`.
    lsn: u64,
    /// The records after `flushed`, each with its LSN and whether it was early.
    unflushed: Vec<(u64, Mark, bool)>,
    flushed: Mark,
    shipped: Mark,
}

impl Page {
    fn cover(&self) -> Cover {
        Cover { bound: self.buffer.bound, lsn: self.lsn }
    }

    fn flush(&mut self, up_to: u64) {
        let count = self.unflushed.partition_point(|record| record.0 <= up_to);
        self.flushed =
            self.unflushed.drain(..count).next_back().map_or(self.flushed, |last| last.1);
    }
}

/// The server's mark, and what shared memory knows of it.
#[derive(Default)]
struct MarkFile {
    boot: Boot,
    written: Vec<u8>,
    on_disk: Vec<u8>,
    is_resumed: [bool; 2],
    flushed: [i64; 2],
}

impl MarkFile {
    fn read(&self) -> ServerMarks {
        ServerMarks::from_bytes(&self.written, self.boot).unwrap_or_default()
    }
}

#[derive(Clone, Copy)]
enum Phase {
    Idle,
    Ready { waiting_since: Option<i64> },
    Holding { id: i64, now_ms: i64 },
    Raised { id: i64 },
}

#[derive(Clone, Copy)]
struct Backend {
    database: usize,
    series: usize,
    phase: Phase,
    minter: Option<Minter>,
    version: u64,
    covers: Covers,
    durable: i64,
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

fn kind_of(series: usize) -> Kind {
    if series == 0 { Kind::Plain } else { Kind::Gene }
}

impl World {
    fn new(seed: u64, without: Without) -> Self {
        let clock = TestClock::default();
        let backend = |n| Backend {
            database: n % DATABASES,
            series: n / DATABASES % SERIES,
            phase: Phase::Idle,
            minter: None,
            version: 0,
            covers: Covers::default(),
            durable: 0,
        };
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
            backends: std::array::from_fn(backend),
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

    /// Moves one backend on by one of the steps that the server takes atomically.
    fn advance(&mut self, n: usize) -> Result<(), String> {
        let mut backend = self.backends[n];
        let kind = kind_of(backend.series);
        let page = &mut self.pages[backend.database][kind as usize];
        backend.phase = match (backend.phase, backend.minter) {
            (Phase::Holding { id, now_ms }, Some(Minter { layout, .. })) => {
                let latest = backend.covers.latest();
                let is_due = now_ms >= Mark::due_at_ms(latest.bound, &layout);
                if id > latest.bound || is_due {
                    backend.covers = self.raise(&backend, id, now_ms, &layout);
                }
                if id <= backend.durable { self.deliver(n, id) } else { Phase::Raised { id } }
            }
            (Phase::Raised { id }, _) => {
                let cover = backend.covers.earliest_for(id).unwrap();
                let is_early =
                    page.unflushed.iter().any(|record| record.0 == cover.lsn && record.2);
                let is_skipped = match self.without {
                    Without::Flush => self.rng.random_bool(0.8),
                    Without::WaitForEarlyMark => is_early,
                    _ => false,
                };
                if !is_skipped {
                    page.flush(cover.lsn);
                }
                self.overlapped += u64::from(!page.unflushed.is_empty());
                backend.durable = cover.bound;
                self.deliver(n, id)
            }
            (Phase::Ready { waiting_since }, Some(minter)) if backend.version == self.version => {
                self.step(n, &minter, waiting_since)?
            }
            _ => self.begin_statement(&mut backend)?,
        };
        self.backends[n] = backend;
        Ok(())
    }

    fn raise(&mut self, backend: &Backend, id: i64, now_ms: i64, layout: &Layout) -> Covers {
        let kind = kind_of(backend.series);
        let mark = Mark {
            bound: Mark::bound_for(id, now_ms, layout),
            stamp: Some(self.stamp),
            reached_ms: Some(self.generator.reached_ms(kind)),
        };
        let (mut marks, file) = (self.mark_file.read(), &mut self.mark_file);
        let to_flush = marks.raise(kind, layout, mark, file.flushed[kind as usize]);
        file.written = marks.to_bytes(file.boot);
        if let Some(far) = to_flush.filter(|_| self.without != Without::FarBound) {
            (file.on_disk, file.flushed[kind as usize]) = (file.written.clone(), far);
        }

        let page = &mut self.pages[backend.database][kind as usize];
        let (before, was_own) = (page.cover(), page.buffer.is_own(self.stamp));
        if !page.buffer.wants_raising(id, now_ms, layout, self.stamp) {
            return if was_own { self.history.up_to(before) } else { Covers::only(before) };
        }
        self.lsn += 1;
        (page.buffer, page.lsn) = (mark, self.lsn);
        page.unflushed.push((self.lsn, page.buffer, id <= before.bound));
        if was_own { self.history.record(before, page.cover()) } else { Covers::only(page.cover()) }
    }

    fn begin_statement(&mut self, backend: &mut Backend) -> Result<Phase, String> {
        let kind = kind_of(backend.series);
        let mut minter =
            Minter::new(kind, self.layouts[kind as usize], self.workers, &self.lineage).unwrap();
        if self.without == Without::Lanes {
            minter.lane = Lineage::FIRST.lane();
        }
        let is_resumed = std::mem::replace(&mut self.mark_file.is_resumed[kind as usize], true);
        if !is_resumed && !matches!(self.without, Without::ServerMark | Without::Resume) {
            let mark = self.mark_file.read().get(kind);
            (self.generator.resume_server(&minter, (mark, self.stamp), &self.policy, &self.clock))
                .map_err(|refusal| format!("could not resume: {refusal:?}"))?;
        }
        (backend.minter, backend.version, backend.durable) = (Some(minter), self.version, 0);
        let page = &self.pages[backend.database][kind as usize];
        let (mark, is_own) = (page.buffer, page.buffer.is_own(self.stamp));
        backend.covers = if is_own { self.history.up_to(page.cover()) } else { Covers::default() };
        if !is_own && self.without != Without::Resume {
            let mut policy = self.policy;
            if self.without == Without::Margin {
                policy.failover_margin_ms = 0;
            }
            let resumed =
                self.generator.resume(&minter, (mark, self.stamp), None, &policy, &self.clock);
            resumed.map_err(|refusal| format!("could not resume: {refusal:?}"))?;
        }
        Ok(Phase::Ready { waiting_since: None })
    }

    fn step(
        &mut self,
        n: usize,
        minter: &Minter,
        waiting_since: Option<i64>,
    ) -> Result<Phase, String> {
        let backend = self.backends[n];
        let (policy, layout, key) = (self.policy, minter.layout, backend.series as i64);
        let waited_ms = waiting_since.map(|since| self.clock.elapsed_ms - since);
        let request = Request { minter, policy: &policy, key, waited_ms };
        let top = self.generator.top(minter.kind);
        match self.generator.step(&request, &self.clock, || self.rng.random()) {
            Ok(Step::Id { id, now_ms, .. }) => {
                let earlier = (self.made[backend.series].max(self.seen_here[backend.series]))
                    .max(self.seen[backend.database][backend.series]);
                if id <= earlier {
                    return Err(format!("repeat: {id} after {earlier}"));
                }
                assert_eq!(Some(layout.worker.get(id)), self.workers.on(&self.lineage));
                assert_eq!(layout.gene.get(id), key);
                assert!(now_ms < common::START_MS + DECADE_MS / 2, "followed a wild jump");
                self.made[backend.series] = id;
                self.enter(n, minter.kind, id)?;
                Ok(Phase::Holding { id, now_ms })
            }
            Ok(Step::Wait(ms)) => {
                let mut longest_ms = policy.max_lead_ms.max(AHEAD_MS) + 3 * layout.tick_ms;
                if policy.on_clock_behind == OnClockBehind::Wait {
                    longest_ms = longest_ms.max(policy.max_wait_ms);
                }
                assert!((1..=longest_ms).contains(&ms), "told to wait {ms} ms");
                assert_eq!(self.generator.top(minter.kind), top);
                Ok(Phase::Ready { waiting_since: waiting_since.or(Some(self.clock.elapsed_ms)) })
            }
            Err(refusal) => {
                assert!(matches!(refusal, Refusal::ClockBehind { .. }), "{refusal:?}");
                assert_ne!(policy.on_clock_behind, OnClockBehind::Continue);
                assert_eq!(self.generator.top(minter.kind), top);
                Ok(Phase::Idle)
            }
        }
    }

    fn deliver(&mut self, n: usize, id: i64) -> Phase {
        let backend = self.backends[n];
        self.transactions.store(n, kind_of(backend.series), id);
        let seen = &mut self.seen[backend.database][backend.series];
        *seen = id.max(*seen);
        self.seen_here[backend.series] = id.max(self.seen_here[backend.series]);
        if let Some(ids) = &mut self.since_split {
            ids.insert((backend.series, id));
        }
        self.delivered += 1;
        Phase::Ready { waiting_since: None }
    }
}

#[test]
fn no_id_is_at_or_below_an_earlier_one() {
    let (mut delivered, mut overlapped) = (0, 0);
    for seed in 0..40 {
        let mut world = World::new(seed, Without::Nothing);
        assert_eq!(world.run(500_000), Ok(()), "seed {seed}");
        delivered += world.delivered;
        overlapped += world.overlapped;
    }
    assert!(delivered > 3_000_000, "only {delivered} IDs");
    assert!(overlapped > 10_000, "only {overlapped} IDs left beside an early mark");
}

#[test]
fn each_protection_is_needed() {
    use Without::{FarBound, Flush, Margin, Resume, ServerMark, WaitForEarlyMark};
    for without in [Flush, Resume, Margin, WaitForEarlyMark, ServerMark, FarBound] {
        let failure = (0..40).find_map(|seed| World::new(seed, without).run(500_000).err());
        assert!(failure.is_some_and(|failure| failure.starts_with("repeat")), "{without:?}");
    }
}

/// How many IDs an old primary and its promoted standby both make, and how many each makes.
fn split_brain(seed: u64, without: Without) -> (usize, usize) {
    // The same seed gives both the same past.
    let [old, new] = [false, true].map(|is_promoted| {
        let mut world = World::with_readers(seed, without);
        assert_eq!(world.run(30_000), Ok(()), "seed {seed}");
        world.split(is_promoted);
        assert_eq!(world.run(100_000), Ok(()), "seed {seed}");
        world.since_split.unwrap()
    });
    (old.intersection(&new).count(), old.len().min(new.len()))
}

#[test]
fn a_split_brain_repeats_no_id_and_skips_no_row() {
    let (repeats, made): (Vec<_>, Vec<_>) =
        (0..60).map(|seed| split_brain(seed, Without::Nothing)).unzip();
    assert_eq!(repeats, [0; 60]);
    assert!(made.iter().sum::<usize>() > 500_000, "only {made:?} IDs");
    assert!((0..60).any(|seed| split_brain(seed, Without::Lanes).0 > 0));
}

#[test]
fn no_row_comes_to_light_below_a_horizon() {
    for seed in 0..20 {
        let mut world = World::with_readers(seed, Without::Nothing);
        assert_eq!(world.run(500_000), Ok(()), "seed {seed}");
        let tally = world.transactions.tally;
        assert!(tally.horizons > 5000 && tally.held_by_a_commit > 50 && tally.recovered > 10);
        assert!((1..tally.horizons / 10).contains(&tally.unknown), "{} unknown", tally.unknown);
    }
}

#[test]
fn each_protection_of_the_horizon_is_needed() {
    use Without::{AgeCheck, CallersSnapshot, Closing, DurableMarks, LaterIds, Marks, Notes};
    for without in [CallersSnapshot, Marks, DurableMarks, Closing, LaterIds, Notes, AgeCheck] {
        let failure =
            (0..40).find_map(|seed| World::with_readers(seed, without).run(500_000).err());
        assert!(failure.is_some_and(|failure| failure.starts_with("skip")), "{without:?}");
    }
}
