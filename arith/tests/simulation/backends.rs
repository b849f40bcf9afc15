//! The world's backends, which make IDs in the steps that the server takes, and check each ID.

use rand::RngExt;
use snowflake_arith::ids::{
    AHEAD_MS, Covers, Kind, Lineage, Mark, Minter, OnClockBehind, Refusal, Request, Step,
};

use crate::common::{DECADE_MS, START_MS};
use crate::{DATABASES, SERIES, Without, World};

#[derive(Clone, Copy)]
pub enum Phase {
    Idle,
    Ready { waiting_since: Option<i64> },
    Holding { id: i64, now_ms: i64 },
    Raised { id: i64 },
}

#[derive(Clone, Copy)]
pub struct Backend {
    pub database: usize,
    pub series: usize,
    pub phase: Phase,
    minter: Option<Minter>,
    version: u64,
    covers: Covers,
    durable: i64,
}

impl Backend {
    pub fn new(n: usize) -> Self {
        Backend {
            database: n % DATABASES,
            series: n / DATABASES % SERIES,
            phase: Phase::Idle,
            minter: None,
            version: 0,
            covers: Covers::default(),
            durable: 0,
        }
    }

    pub fn kind(&self) -> Kind {
        if self.series == 0 { Kind::Plain } else { Kind::Gene }
    }
}

impl World {
    /// Moves one backend on by one of the steps that the server takes atomically.
    pub fn advance(&mut self, n: usize) -> Result<(), String> {
        let mut backend = self.backends[n];
        let kind = backend.kind();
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

    fn begin_statement(&mut self, backend: &mut Backend) -> Result<Phase, String> {
        let kind = backend.kind();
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
                assert!(now_ms < START_MS + DECADE_MS / 2, "followed a wild jump");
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
        self.transactions.store(n, backend.kind(), id);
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
