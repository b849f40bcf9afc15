//! What an operator asks of the generator: its health, and a fresh start.

use snowflake_arith::generator::{Generator, Kind, Request};
use snowflake_arith::mark::Mark;

use super::clock::SystemClock;
use super::errors::{Error, Result};
use super::marks::{self, Marks};
use super::settings::{self, InForce, Settings};
use super::{backend, random, shmem, wal};

pub struct Status {
    pub settings: Settings,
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
    /// The error that asking for an ID would raise.
    pub problem: Option<Error>,
}

/// Changes nothing but the settings in force, and never waits.
pub fn status() -> Result<Status> {
    let in_force = settings::latest();
    let mut generator = shmem::lock().generator.clone();
    let plain = health(Kind::Plain, &in_force, &mut generator)?;
    let gene = health(Kind::Gene, &in_force, &mut generator)?;
    Ok(Status { settings: in_force.settings, generator, plain, gene })
}

fn health(kind: Kind, in_force: &InForce, generator: &mut Generator) -> Result<Health> {
    let InForce { settings, run, .. } = in_force;
    let copies = Marks::open(kind)?.read();
    let standby = backend::is_standby();
    let foreign = copies.iter().filter(|mark| standby || !mark.is_own(marks::stamp(*run)));
    let top = foreign.clone().map(|mark| mark.bound).fold(generator.top(kind), i64::max);

    let lead_ms = settings.layout(kind).ok().map(|layout| {
        let top_ms = if top == 0 { i64::MIN } else { layout.time_of(top) };
        let max_drift_ms = settings.max_drift_ms().unwrap_or(i32::MAX.into());
        top_ms.saturating_sub(generator.watch.now(&SystemClock, max_drift_ms, top_ms)).max(0)
    });
    let problem = match standby {
        true => Some(Error::standby("generate IDs")),
        false => rehearse(kind, in_force, foreign.copied(), generator.clone()).err(),
    };
    Ok(Health { mark: copies[0].bound.max(copies[1].bound), lead_ms, problem })
}

/// Goes through the making of an ID on a copy of the generator.
fn rehearse(
    kind: Kind,
    InForce { settings, run, .. }: &InForce,
    foreign: impl Iterator<Item = Mark>,
    mut generator: Generator,
) -> Result<()> {
    let (minter, policy) = (&settings.minter(kind)?, &settings.policy()?);
    for mark in foreign {
        let found = (mark, marks::stamp(*run));
        generator.resume(minter, found, wal::last_replayed_ms(), policy, &SystemClock)?;
    }
    generator.step(&Request { minter, policy, key: 0, waited_ms: None }, &SystemClock, || 0)?;
    Ok(())
}

/// Believes the clock, and brings the generator and this database's marks back
/// to it. Returns, for each kind that was ahead, the bound that was given up.
///
/// All four pages stay locked while the generator changes, so no backend can
/// take in an old mark afterwards. The new `run` voids the IDs that are in
/// flight, and has other databases treat their marks as after a restart.
pub fn reset_clock() -> Result<Vec<(Kind, i64)>> {
    if !backend::is_superuser() {
        return Err(Error::reset_not_allowed());
    }
    if backend::is_standby() {
        return Err(Error::standby("reset the clock"));
    }
    let settings = settings::latest().settings;
    let layouts = [settings.layout(Kind::Plain)?, settings.layout(Kind::Gene)?];
    let (policy, run) = (settings.policy()?, random::next());
    let stamp = Some(marks::stamp(run));

    let sequences = [Marks::open(Kind::Plain)?, Marks::open(Kind::Gene)?];
    let mut pages = sequences.each_ref().map(Marks::lock);

    let mut shared = shmem::lock();
    let now_ms = shared.generator.trust(&SystemClock);
    let rewound = Kind::ALL.map(|kind| {
        let [first, second] = pages[kind as usize].each_ref().map(|page| page.row().last_value);
        shared.generator.rewind(kind, &layouts[kind as usize], first.max(second), now_ms, &policy)
    });
    if rewound.iter().any(Option::is_some) {
        shared.run = run;
        shared.marked = [0; 2];
        shared.version += 1;
    }
    drop(shared);

    let (mut given_up, mut lsn) = (Vec::new(), 0);
    for kind in Kind::ALL {
        let Some((old, bound)) = rewound[kind as usize] else { continue };
        given_up.push((kind, old));
        for page in &mut pages[kind as usize] {
            marks::write(page, Mark { bound, stamp });
            lsn = page.lsn();
        }
    }
    drop(pages);
    drop(sequences);
    wal::make_durable(lsn);
    Ok(given_up)
}
