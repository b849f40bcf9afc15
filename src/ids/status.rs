//! The generator's health.

use snowflake_arith::ids::{Generator, Kind, Lineage, Mark, Request, Stamp, Twin};

use super::in_force::{self, InForce};
use super::marks::Marks;
use super::{copies, server_mark, shared, standby};
use crate::config::Settings;
use crate::errors::{Error, Result};
use crate::pg::backend::clock::SystemClock;
use crate::pg::backend::{self, server};
use crate::pg::storage::wal;

pub struct Status {
    pub settings: Settings,
    /// The random name of this life of the generator.
    pub incarnation: u64,
    pub is_standby: bool,
    /// The worker ID of the present timeline, which on a standby is its primary's.
    pub worker: Option<i64>,
    /// For a standby, that is supposing that it had just been promoted.
    pub twin: Option<Twin>,
    /// A private copy, which has just read the clock.
    pub generator: Generator,
    pub plain: Health,
    pub gene: Health,
}

/// The health of one kind of ID in this database.
pub struct Health {
    /// The higher copy of the mark, or 0.
    pub mark: i64,
    /// How far ahead of the clock the next ID would be; `None` without a layout.
    pub lead_ms: Option<i64>,
    /// The error that asking for an ID would raise, or why it would wait for long.
    /// For a standby, that is supposing that it had just been promoted.
    pub obstacle: Option<Error>,
}

/// What both kinds of ID would be made with.
struct Trial<'a> {
    settings: &'a Settings,
    lineage: Lineage,
    stamp: Stamp,
    twin: Option<&'a Twin>,
}

/// Changes nothing but the settings in force, and never waits.
pub fn status() -> Result<Status> {
    let InForce { settings, incarnation, .. } = in_force::latest();
    let (is_standby, lineage) = (backend::is_standby(), server::lineage(wal::timeline())?);
    let worker = settings.workers().ok().and_then(|workers| workers.on(&lineage));
    let mut generator = shared::lock().generator.clone();

    let lineage = if is_standby { lineage.promoted(0) } else { lineage };
    let twin = if worker.is_none() { None } else { copies::twin(&settings, &lineage)? };
    let stamp = Stamp::new(incarnation, lineage.timeline);
    let trial = Trial { settings: &settings, lineage, stamp, twin: twin.as_ref() };
    let plain = trial.health(Kind::Plain, &mut generator)?;
    let gene = trial.health(Kind::Gene, &mut generator)?;
    Ok(Status { settings, incarnation, is_standby, worker, twin, generator, plain, gene })
}

impl Trial<'_> {
    fn health(&self, kind: Kind, generator: &mut Generator) -> Result<Health> {
        let copies = Marks::open(kind)?.read()?.map(|(mark, _)| mark);
        let mark = copies[0].bound.max(copies[1].bound);
        let foreign = copies.into_iter().filter(|mark| !mark.is_own(self.stamp));
        let of_server = server_mark::unresumed(kind)?;
        let bounds = foreign.clone().chain(of_server).map(|mark| mark.bound);
        let top = bounds.fold(generator.top(kind), i64::max);

        let lead_ms = self.settings.layout(kind).ok().map(|layout| {
            let top_ms = if top == 0 { i64::MIN } else { layout.time_of(top) };
            let max_drift_ms = self.settings.max_drift_ms().unwrap_or(i32::MAX.into());
            top_ms.saturating_sub(generator.watch.now(&SystemClock, max_drift_ms, top_ms)).max(0)
        });
        let obstacle = self.rehearse(kind, of_server, foreign, generator.clone()).err();
        Ok(Health { mark, lead_ms, obstacle })
    }

    /// Goes through the making of an ID on a copy of the generator.
    fn rehearse(
        &self,
        kind: Kind,
        of_server: Option<Mark>,
        foreign: impl Iterator<Item = Mark>,
        mut generator: Generator,
    ) -> Result<()> {
        let (minter, policy) =
            (&self.settings.minter(kind, &self.lineage)?, &self.settings.policy()?);
        copies::tolerate(self.twin, self.settings, &self.lineage)?;
        if let Some(mark) = of_server {
            generator.resume_server(minter, (mark, self.stamp), policy, &SystemClock)?;
        }
        for mark in foreign {
            let replayed_ms = wal::last_replayed_ms();
            generator.resume(minter, (mark, self.stamp), replayed_ms, policy, &SystemClock)?;
        }
        generator.step(&Request { minter, policy, key: 0, waited_ms: None }, &SystemClock, || 0)?;
        if standby::is_overdue() { Err(Error::standby_overdue()) } else { Ok(()) }
    }
}
