//! A scripted clock, a generator to try it on, and room for a ledger.

#![allow(dead_code, reason = "each test file uses its own share")]

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use snowflake_arith::genes::gene;
use snowflake_arith::horizon::ledger::{Commit, Holder, Ledger, Lengths};
use snowflake_arith::ids::{
    Clock, Generator, Kind, Lineage, Mark, Minter, OnClockBehind, Policy, Refusal, Request, Stamp,
    Step, Watch, Workers,
};
use snowflake_arith::layouts::Layout;

/// 2026-01-01 00:00 UTC
pub const START_MS: i64 = 1_767_225_600_000;
pub const HOUR_MS: i64 = 3_600_000;
pub const DECADE_MS: i64 = 10 * 365 * 24 * HOUR_MS;

pub const DEFAULTS: Policy = Policy {
    max_lead_ms: 1000,
    on_clock_behind: OnClockBehind::Continue,
    max_wait_ms: 5000,
    max_drift_ms: 30 * 24 * HOUR_MS,
    failover_margin_ms: 10_000,
};

pub fn rng(seed: u64) -> StdRng {
    StdRng::seed_from_u64(seed)
}

pub fn pick<T: Copy>(rng: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(rng).unwrap()
}

pub fn layout(text: &str) -> Layout {
    text.parse().unwrap()
}

/// A machine that started at `START_MS`, and whose wall clock is `error_ms` off.
#[derive(Clone, Copy, Default)]
pub struct TestClock {
    pub elapsed_ms: i64,
    pub error_ms: i64,
}

impl Clock for TestClock {
    fn wall_ms(&self) -> i64 {
        START_MS + self.elapsed_ms + self.error_ms
    }

    /// That of a kernel with 250 ticks a second.
    fn coarse_ms(&self) -> i64 {
        self.wall_ms() - 4 - self.elapsed_ms % 4
    }

    fn monotonic_ms(&self) -> i64 {
        self.elapsed_ms
    }
}

pub fn new_generator(clock: &TestClock) -> Generator {
    Generator::new(Watch::new(clock.wall_ms(), clock))
}

/// One caller of a generator that has no marks to keep.
pub struct Bench {
    pub generator: Generator,
    pub clock: TestClock,
    pub minter: Minter,
    pub policy: Policy,
    pub key: i64,
    /// The time spent waiting so far.
    pub waited_ms: i64,
    rng: StdRng,
}

impl Bench {
    pub fn new(kind: Kind, layout: Layout, worker: i64) -> Self {
        let clock = TestClock::default();
        Bench {
            generator: new_generator(&clock),
            clock,
            minter: Minter::new(kind, layout, Workers::only(worker), &Lineage::FIRST).unwrap(),
            policy: DEFAULTS,
            key: 0,
            waited_ms: 0,
            rng: rng(1),
        }
    }

    pub fn plain(text: &str) -> Self {
        Self::new(Kind::Plain, layout(text), 1)
    }

    pub fn gene() -> Self {
        Self::new(Kind::Gene, gene::layout(4), 1)
    }

    pub fn resume(
        &mut self,
        found: (Mark, Stamp),
        replayed_ms: Option<i64>,
    ) -> Result<(), Refusal> {
        self.generator.resume(&self.minter, found, replayed_ms, &self.policy, &self.clock)
    }

    pub fn step(&mut self, waited_ms: Option<i64>) -> Result<Step, Refusal> {
        let request =
            Request { minter: &self.minter, policy: &self.policy, key: self.key, waited_ms };
        self.generator.step(&request, &self.clock, || self.rng.random())
    }

    /// Lets time pass for as long as the generator says to wait.
    pub fn try_id(&mut self) -> Result<i64, Refusal> {
        let mut waited_ms = None;
        loop {
            match self.step(waited_ms)? {
                Step::Id { id, .. } => return Ok(id),
                Step::Wait(ms) => {
                    self.clock.elapsed_ms += ms;
                    self.waited_ms += ms;
                    *waited_ms.get_or_insert(0) += ms;
                }
            }
        }
    }

    pub fn id(&mut self) -> i64 {
        self.try_id().unwrap()
    }

    pub fn lead_ms(&self, id: i64) -> i64 {
        self.minter.layout.time_of(id) - self.clock.wall_ms()
    }
}

/// Fails unless the remainders are as even as chance makes them: a chi-squared
/// test, at six standard deviations.
#[track_caller]
pub fn assert_even(values: impl IntoIterator<Item = i64>, modulus: i64) {
    let mut counts = vec![0.0; modulus as usize];
    values.into_iter().for_each(|value| counts[(value % modulus) as usize] += 1.0);
    let mean = counts.iter().sum::<f64>() / modulus as f64;
    let chi_squared: f64 = counts.iter().map(|count| (count - mean).powi(2) / mean).sum();
    let freedom = (modulus - 1) as f64;
    let limit = freedom + 6.0 * (2.0 * freedom).sqrt();
    assert!(chi_squared < limit, "% {modulus}: chi-squared is {chi_squared}");
}

/// Its memory is never freed, like the shared memory that it stands for.
pub fn empty_ledger(lengths: Lengths) -> Ledger<'static> {
    Ledger {
        head: Box::leak(Box::default()),
        is_open: vec![0; lengths.is_open].leak(),
        open: vec![Holder::default(); lengths.open].leak(),
        prepared: vec![Holder::default(); lengths.prepared].leak(),
        history: vec![Commit::default(); lengths.history].leak(),
    }
}
