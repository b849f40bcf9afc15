//! The server's one generator, in shared memory under one LWLock, which guards the
//! ledger too.
//!
//! Under the lock: arithmetic and reading the clock. No I/O, sleep or error.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use once_cell::unsync::OnceCell;
use pgrx::pg_sys::{self, LWLock, LWLockMode};
use snowflake_arith::horizon::ledger::Ledger;
use snowflake_arith::ids::{Generator, History, Reading, Watch};

use super::ledger_area::{self, LedgerArea};
use super::segment::{self, Area};
use crate::errors::{OrRaise, Result};
use crate::pg::backend::clock::{self, SystemClock};
use crate::pg::backend::{random, shmem};

/// Two builds of one version may share this, so everything in it is `repr(C)`.
#[repr(C)]
pub struct Shared {
    /// Advances when `settings` or `incarnation` changes, to tell backends that
    /// what they derived from those is out of date.
    pub version: u64,
    /// A random name for this life of the generator; see `Stamp`.
    pub incarnation: u64,
    pub settings: Reading,
    /// For each kind, the highest bound that this incarnation put in any database's mark.
    pub marked: [i64; 2],
    pub server_mark: [ServerMarkState; 2],
    pub quiet_until: QuietUntil,
    pub generator: Generator,
    pub history: History,
    /// The monotonic time until which a synchronous standby counts as overdue.
    pub standby_overdue_until: i64,
    /// The verdicts of `cluster` on whether another node has our worker IDs.
    pub clusters: [i64; CLUSTERS],
}

/// Each database has one of this many places. Two that share one only ask more often.
pub const CLUSTERS: usize = 31;

/// What this incarnation has done with the server's mark of one kind.
#[repr(C)]
#[derive(Default)]
pub struct ServerMarkState {
    /// Whether the generator has moved above it.
    pub is_resumed: bool,
    /// The highest far bound that is known to be on disk, or 0.
    pub flushed: i64,
}

/// For each warning, the monotonic time before which it is not given again.
#[repr(C)]
#[derive(Default)]
pub struct QuietUntil {
    pub behind: i64,
    pub jump: i64,
    pub expiry: i64,
    pub twin: i64,
}

#[repr(C)]
struct Locked {
    lock: LWLock,
    shared: Shared,
}

const GENERATOR: Area =
    Area { number: 0, name: c"snowflake_ext generator", size: size_of::<Locked> };
const AREAS: &[Area] = &[GENERATOR, ledger_area::AREA];

// Declared here because the `pg_sys` versions each pay for a sigsetjmp, which
// costs as much as the lock. They raise an error only if a backend holds 200
// LWLocks at once or releases one that it doesn't hold.
unsafe extern "C" {
    fn LWLockAcquire(lock: *mut LWLock, mode: LWLockMode::Type) -> bool;
    fn LWLockRelease(lock: *mut LWLock);
}

thread_local! {
    static LOCKED: OnceCell<NonNull<Locked>> = const { OnceCell::new() };
}

pub fn init() {
    shmem::reserve(|| segment::size(AREAS), || segment::reserve(AREAS));
}

/// The error that `lock` would raise, if any.
pub fn check() -> Result<()> {
    locked().map(drop)
}

/// Exclusive access to the shared state, until dropped.
pub struct Guard(*mut Locked);

#[inline]
pub fn lock() -> Guard {
    let locked = locked().or_raise().as_ptr();
    // SAFETY: `attach` returned initialized memory, which outlives us.
    unsafe { LWLockAcquire(&raw mut (*locked).lock, LWLockMode::LW_EXCLUSIVE) };
    Guard(locked)
}

impl Guard {
    #[inline]
    pub fn ledger(&mut self, area: &LedgerArea) -> Ledger<'_> {
        self.generator_and_ledger(area).1
    }

    #[inline]
    pub fn generator_and_ledger(&mut self, area: &LedgerArea) -> (&mut Generator, Ledger<'_>) {
        // SAFETY: we hold the lock, and stay borrowed for as long as the ledger lives.
        (&mut self.generator, unsafe { area.ledger() })
    }
}

impl Deref for Guard {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        // SAFETY: we hold the lock, which is not part of `shared`.
        unsafe { &(*self.0).shared }
    }
}

impl DerefMut for Guard {
    fn deref_mut(&mut self) -> &mut Shared {
        // SAFETY: as above, and the lock is exclusive.
        unsafe { &mut (*self.0).shared }
    }
}

impl Drop for Guard {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: we hold the lock. Nothing under it raises a PostgreSQL error,
        // so the count of held-off interrupts is as acquiring left it.
        unsafe { LWLockRelease(&raw mut (*self.0).lock) };
    }
}

#[inline]
fn locked() -> Result<NonNull<Locked>> {
    LOCKED.with(|locked| locked.get_or_try_init(attach).copied())
}

#[cold]
fn attach() -> Result<NonNull<Locked>> {
    // Drawn first, as it can fail. This also seeds the backend's random
    // generator, which a step draws from under the lock.
    let incarnation = random::next();
    let initialize = |start: NonNull<u8>| {
        let locked = start.cast::<Locked>().as_ptr();
        let shared = Shared {
            version: 0,
            incarnation,
            settings: Reading::default(),
            marked: [0; 2],
            server_mark: Default::default(),
            quiet_until: QuietUntil::default(),
            generator: Generator::new(Watch::new(clock::unjumped_ms(), &SystemClock)),
            history: History::default(),
            standby_overdue_until: 0,
            clusters: [0; CLUSTERS],
        };
        // SAFETY: the area is aligned and large enough, and nobody uses it yet.
        // `Shared` holds no pointers.
        unsafe {
            pg_sys::LWLockInitialize(&raw mut (*locked).lock, pg_sys::LWLockNewTrancheId());
            (&raw mut (*locked).shared).write(shared);
        }
    };
    let locked = segment::attach(&GENERATOR, initialize)?.cast::<Locked>();
    // SAFETY: a lock's tranche never changes, and the name is static.
    unsafe {
        let tranche = (*locked.as_ptr()).lock.tranche;
        pg_sys::LWLockRegisterTranche(tranche.into(), c"snowflake_ext".as_ptr());
    }
    Ok(locked)
}
