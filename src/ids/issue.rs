//! Handing out IDs: the generator's step, made safe against crashes.
//!
//! An ID is taken from shared memory first, and returned only once the marks
//! durably cover it. A backend remembers what they cover, so the common call
//! costs a clock reading, the LWLock and a few comparisons.
//!
//! It relies on that for one statement. Restoring a dump changes a mark without
//! telling anyone, so each statement looks at the marks again.

use std::cell::{Cell, RefCell};

use snowflake_arith::ids::comb::Ticket;
use snowflake_arith::ids::{
    Clock, Cover, Covers, Kind, Mark, Minter, Policy, Request, Stamp, Step,
};

use super::holds::LedgerAccess;
use super::in_force::{self, InForce};
use super::marks::{self, Marks, Sighting};
use super::{cluster, copies, kinds, server_mark, shared, standby, warnings};
use crate::errors::{Error, Result};
use crate::pg::backend::clock::{self, SystemClock};
use crate::pg::backend::{self, Statement, portal, random, server};
use crate::pg::storage::wal;

/// What a backend knows about making one kind of ID, as of one statement.
struct StatementState {
    statement: Statement,
    version: u64,
    incarnation: u64,
    stamp: Stamp,
    minter: Minter,
    policy: Policy,
    /// What the marks covered when we last looked.
    covers: Covers,
    /// The marks as the start of a statement last found them.
    sighting: Option<Sighting>,
    /// The time from which the marks are worth raising.
    due_at_ms: i64,
    /// How much of what they cover we have seen to be durable.
    durable: Cover,
    ledger: LedgerAccess,
    /// The lowest ID that this statement has entered in the ledger.
    entered: i64,
}

/// One for each kind of ID.
type States = [Option<StatementState>; 2];

thread_local! {
    static STATES: RefCell<States> = const { RefCell::new([None, None]) };
    static LAST: Cell<Option<i64>> = const { Cell::new(None) };
}

/// IDs of one tick that were made at once: `first`, and those `stride` apart up to `last`.
#[derive(Clone, Copy, Default)]
pub struct Run {
    pub first: i64,
    pub last: i64,
    pub stride: i64,
    /// The clock when they were made.
    pub now_ms: i64,
}

/// How one attempt at a run ended.
enum Attempt {
    Made(Run),
    /// The clock must first move on by this many milliseconds.
    Wait(i64),
    /// The state is missing, or is from before a change of settings or a reset.
    Stale,
}

/// A new ID. Only gene IDs use `key`.
#[inline]
pub fn next(kind: Kind, key: i64) -> Result<i64> {
    let id = STATES.with_borrow_mut(|all| make(all, kind, key, 0).map(|run| run.first))?;
    portal::follow_lasting_cursor();
    Ok(hand_out(id))
}

/// A new plain ID, and up to `more` after it.
pub fn next_run(more: i64) -> Result<Run> {
    STATES.with_borrow_mut(|all| make(all, Kind::Plain, 0, more))
}

#[inline(always)]
fn make(all: &mut States, kind: Kind, key: i64, more: i64) -> Result<Run> {
    let slot = &mut all[kind as usize];
    match attempt(slot, key, more, None)? {
        Attempt::Made(run) => Ok(run),
        failed => keep_trying(slot, kind, key, more, failed),
    }
}

#[inline(always)]
fn attempt(
    slot: &mut Option<StatementState>,
    key: i64,
    more: i64,
    waited_ms: Option<i64>,
) -> Result<Attempt> {
    let Some(state) = slot else { return Ok(Attempt::Stale) };
    match state.statement == Statement::current() || state.renew() {
        true => state.step(key, more, waited_ms),
        false => Ok(Attempt::Stale),
    }
}

/// Kept apart from the first attempt, which nearly always succeeds, so that its loop costs
/// that one nothing.
#[cold]
fn keep_trying(
    slot: &mut Option<StatementState>,
    kind: Kind,
    key: i64,
    more: i64,
    mut latest: Attempt,
) -> Result<Run> {
    let mut waiting_since = None;
    loop {
        match latest {
            Attempt::Made(run) => return Ok(run),
            Attempt::Wait(ms) => {
                waiting_since.get_or_insert_with(|| SystemClock.monotonic_ms());
                // Briefly, so as to notice when the clock is put right.
                clock::sleep(ms.min(100), c"SnowflakeClock");
            }
            Attempt::Stale => (*slot, waiting_since) = (Some(StatementState::new(kind)?), None),
        }
        let waited_ms = waiting_since.map(|since| SystemClock.monotonic_ms() - since);
        latest = attempt(slot, key, more, waited_ms)?;
    }
}

/// Notes that `id` is the latest that this session has been given.
#[inline]
pub fn hand_out(id: i64) -> i64 {
    LAST.set(Some(id));
    id
}

#[inline]
pub fn is_latest(id: i64) -> bool {
    LAST.get() == Some(id)
}

/// The last ID that this session generated.
pub fn last() -> Result<i64> {
    LAST.get().ok_or_else(Error::no_last_id)
}

/// A pooler is about to give the session to another client.
pub fn forget_last() {
    LAST.set(None);
}

/// The next place in the order of UUIDs.
#[inline]
pub fn ticket() -> Result<Ticket> {
    let max_drift_ms = in_force::with(|settings| settings.max_drift_ms())?;
    let mut shared = shared::lock();
    let ticket = shared.generator.ticket(&SystemClock, max_drift_ms, || random::next() as u32);
    warnings::unlock_and_warn(shared, 0);
    Ok(ticket)
}

/// Starts the marks of a new extension above the IDs that this server has made
/// or marked, some of which may have been this database's before a DROP EXTENSION.
pub fn seed_marks() -> Result<()> {
    STATES.set([None, None]);
    for kind in Kind::ALL {
        let shared = shared::lock();
        let (marked, incarnation) = (shared.marked[kind as usize], shared.incarnation);
        let top = shared.generator.top(kind).max(marked);
        drop(shared);
        if marked > 0 {
            Marks::open(kind)?.seed(top, incarnation)?;
        }
    }
    Ok(())
}

impl StatementState {
    #[cold]
    fn new(kind: Kind) -> Result<Self> {
        backend::check_primary("generate IDs")?;
        let (mut in_force, lineage) = (in_force::latest(), &server::lineage(wal::timeline())?);
        if in_force.settings.minter(kind, lineage).is_err() {
            in_force = in_force::after_reload();
        }
        let InForce { settings, version, incarnation } = in_force;
        let (minter, policy) = (settings.minter(kind, lineage)?, settings.policy()?);
        copies::register(&settings, lineage)?;
        cluster::require_own_worker_ids(version)?;
        let stamp = marks::stamp(incarnation);
        server_mark::resume(&minter, &policy, stamp)?;
        let cover = match marks::peek(kind, stamp) {
            Some(sighting) => Some(sighting.cover),
            None => Marks::open(kind)?.resume(&minter, &policy, stamp)?,
        };
        if cover.is_none() {
            kinds::resume_level(kind, &settings, stamp)?;
        }
        let mut state = StatementState {
            statement: Statement::current(),
            version,
            incarnation,
            stamp,
            minter,
            policy,
            covers: Covers::default(),
            sighting: None,
            due_at_ms: i64::MIN,
            durable: Cover::default(),
            ledger: LedgerAccess::open()?,
            entered: i64::MAX,
        };
        if let Some(cover) = cover {
            state.look_up(cover);
        }
        Ok(state)
    }

    /// Carries the state into a new statement; false if it must be made anew.
    /// What counts as durable may differ there, with `synchronous_commit`.
    #[inline(never)]
    fn renew(&mut self) -> bool {
        if in_force::may_have_changed() {
            return false;
        }
        if !self.sighting.is_some_and(Sighting::still_holds) {
            let Some(sighting) = marks::peek(self.minter.kind, self.stamp) else { return false };
            self.look_up(sighting.cover);
            (self.sighting, self.durable) = (Some(sighting), Cover::default());
        } else if !wal::is_confirmed(self.durable.lsn) {
            self.durable = Cover::default();
        }
        (self.statement, self.entered) = (Statement::current(), i64::MAX);
        true
    }

    #[cold]
    fn look_up(&mut self, latest: Cover) {
        let covers = shared::lock().history.up_to(latest);
        self.set_covers(covers);
    }

    fn set_covers(&mut self, covers: Covers) {
        self.covers = covers;
        self.due_at_ms = Mark::due_at_ms(covers.latest().bound, &self.minter.layout);
    }

    #[inline(always)]
    fn step(&mut self, key: i64, more: i64, waited_ms: Option<i64>) -> Result<Attempt> {
        let request = Request { minter: &self.minter, policy: &self.policy, key, waited_ms };
        let mut shared = shared::lock();
        if shared.version != self.version {
            return Ok(Attempt::Stale);
        }
        let (first, now_ms, behind_ms) =
            match shared.generator.step(&request, &SystemClock, || random::next() as u32)? {
                Step::Id { id, now_ms, behind_ms } => (id, now_ms, behind_ms),
                Step::Wait(ms) => return Ok(Attempt::Wait(ms)),
            };
        let stride = self.minter.layout.sequence.put(1);
        let last = first + stride * shared.generator.extend(&request, now_ms, more);
        if first < self.entered {
            self.ledger.enter(&mut shared, self.minter.kind, first, now_ms);
            self.entered = first;
        }
        warnings::unlock_and_warn(shared, behind_ms);

        let is_covered = last <= self.durable.bound && now_ms < self.due_at_ms;
        Ok(match is_covered || self.cover(last, now_ms)? {
            true => Attempt::Made(Run { first, last, stride, now_ms }),
            false => Attempt::Stale,
        })
    }

    /// Makes the marks durably cover `id`, unless the generator was reset. If they
    /// are raised before they need to be, that is left to the WAL writer.
    #[cold]
    fn cover(&mut self, id: i64, now_ms: i64) -> Result<bool> {
        let Minter { kind, layout, .. } = self.minter;
        if id > self.covers.latest().bound || now_ms >= self.due_at_ms {
            let Some(covers) = Marks::open(kind)?.raise(id, now_ms, &layout, self.incarnation)?
            else {
                return Ok(false);
            };
            self.set_covers(covers);
            wal::flush_in_background(covers.latest().lsn);
            warnings::warn_of_expiry(layout.expires_ms(), now_ms);
        }
        let Some(cover) = self.covers.earliest_for(id) else { return Ok(false) };
        standby::make_durable(cover.lsn);
        self.durable = cover;
        Ok(true)
    }
}
