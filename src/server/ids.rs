//! Handing out IDs: the generator's step, made safe against crashes.
//!
//! An ID is taken from shared memory first, and returned only once the marks
//! durably cover it. A backend remembers what they cover in a lease, so the
//! common call costs a clock reading, the LWLock and a comparison.
//!
//! A lease lasts one statement. Restoring a dump changes a mark without telling
//! anyone, so each statement looks at the marks again to renew it.

use std::cell::{Cell, RefCell};

use snowflake_arith::clock::Clock;
use snowflake_arith::comb::Ticket;
use snowflake_arith::generator::{Kind, Minter, Request, Step};
use snowflake_arith::mark::{Mark, Stamp};
use snowflake_arith::pace::Policy;

use super::backend::{self, Statement};
use super::clock::{self, SystemClock};
use super::errors::{Error, Result};
use super::marks::{self, Cover, Marks};
use super::{random, settings, shmem, wal, warnings};

struct Lease {
    statement: Statement,
    version: u64,
    run: u64,
    stamp: Stamp,
    minter: Minter,
    policy: Policy,
    /// What the marks covered when we last looked.
    cover: Cover,
    /// How much of that we have seen to be durable.
    durable: i64,
}

thread_local! {
    static LEASES: RefCell<[Option<Lease>; 2]> = const { RefCell::new([None, None]) };
    static LAST: Cell<Option<i64>> = const { Cell::new(None) };
}

/// A new ID. Only gene IDs use `key`.
#[inline]
pub fn next(kind: Kind, key: i64) -> Result<i64> {
    let id = LEASES.with_borrow_mut(|leases| -> Result<i64> {
        let slot = &mut leases[kind as usize];
        loop {
            if let Some(lease) = slot
                && (lease.statement == Statement::current() || lease.renew())
                && let Some(id) = lease.next(key)?
            {
                return Ok(id);
            }
            *slot = Some(Lease::take(kind)?);
        }
    })?;
    LAST.set(Some(id));
    Ok(id)
}

/// The last ID that this session generated.
pub fn last() -> Result<i64> {
    LAST.get().ok_or_else(Error::no_last_id)
}

/// The next place in the order of UUIDs.
#[inline]
pub fn ticket() -> Result<Ticket> {
    let max_drift_ms = settings::with(|settings| settings.max_drift_ms())?;
    let mut shared = shmem::lock();
    let ticket = shared.generator.ticket(&SystemClock, max_drift_ms);
    warnings::unlock_and_warn(shared, 0);
    Ok(ticket)
}

/// Starts the marks of a new extension above the IDs that this server has made
/// or leased, some of which may have been this database's before a DROP EXTENSION.
pub fn seed_marks() -> Result<()> {
    LEASES.set([None, None]);
    for kind in Kind::ALL {
        let shared = shmem::lock();
        let (top, run) = (shared.generator.top(kind).max(shared.marked[kind as usize]), shared.run);
        drop(shared);
        if top > 0 {
            Marks::open(kind)?.raise(top, top, run);
        }
    }
    Ok(())
}

impl Lease {
    #[cold]
    fn take(kind: Kind) -> Result<Self> {
        if backend::is_standby() {
            return Err(Error::standby("generate IDs"));
        }
        let mut in_force = settings::latest();
        if in_force.settings.minter(kind).is_err() {
            in_force = settings::after_reload();
        }
        let settings::InForce { settings, version, run } = in_force;
        let (minter, policy) = (settings.minter(kind)?, settings.policy()?);
        let stamp = marks::stamp(run);
        let cover = match marks::peek(kind, stamp) {
            Some(cover) => cover,
            None => Marks::open(kind)?.resume(&minter, &policy, stamp)?,
        };
        let statement = Statement::current();
        Ok(Lease { statement, version, run, stamp, minter, policy, cover, durable: 0 })
    }

    /// Carries the lease into a new statement; false if a new lease is needed.
    /// What counts as durable may differ there, with `synchronous_commit`.
    #[inline(never)]
    fn renew(&mut self) -> bool {
        if settings::may_have_news() {
            return false;
        }
        let Some(cover) = marks::peek(self.minter.kind, self.stamp) else { return false };
        (self.statement, self.cover, self.durable) = (Statement::current(), cover, 0);
        true
    }

    /// `None` if the settings changed or the generator was reset.
    #[inline]
    fn next(&mut self, key: i64) -> Result<Option<i64>> {
        let mut waiting_since = None;
        loop {
            let waited_ms = waiting_since.map(|since| SystemClock.monotonic_ms() - since);
            let request = Request { minter: &self.minter, policy: &self.policy, key, waited_ms };
            let mut shared = shmem::lock();
            if shared.version != self.version {
                return Ok(None);
            }
            match shared.generator.step(&request, &SystemClock, || random::next() as u32)? {
                Step::Id { id, now_ms, behind_ms } => {
                    warnings::unlock_and_warn(shared, behind_ms);
                    return Ok((id <= self.durable || self.extend(id, now_ms)?).then_some(id));
                }
                Step::Wait(ms) => {
                    drop(shared);
                    waiting_since.get_or_insert_with(|| SystemClock.monotonic_ms());
                    clock::sleep(ms, c"SnowflakeClock");
                }
            }
        }
    }

    /// Makes the marks durably cover `id`, unless the generator was reset.
    #[cold]
    fn extend(&mut self, id: i64, now_ms: i64) -> Result<bool> {
        let Minter { kind, ref layout, .. } = self.minter;
        if id > self.cover.bound {
            let bound = Mark::bound_for(id, now_ms, layout);
            match Marks::open(kind)?.raise(id, bound, self.run) {
                Some(cover) => self.cover = cover,
                None => return Ok(false),
            }
            warnings::warn_of_expiry(layout.expires_ms(), now_ms);
        }
        wal::make_durable(self.cover.lsn);
        self.durable = self.cover.bound;
        Ok(true)
    }
}
