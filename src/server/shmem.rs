//! The server's one generator, in shared memory under one LWLock.
//!
//! The memory comes out of the 100 kB that PostgreSQL keeps spare, so the
//! library needs no preloading. The first backend that wants it creates it, and
//! a crash discards it along with every backend that knew its address.
//!
//! Under the lock: arithmetic and reading the clock. No I/O, sleep or error.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use once_cell::unsync::OnceCell;
use pgrx::pg_sys::{self, LWLock, LWLockMode};
use snowflake_arith::clock::Watch;
use snowflake_arith::generator::Generator;

use super::clock::{self, SystemClock};
use super::random;
use super::settings::Settings;
use super::warnings::Throttle;

pub struct Shared {
    /// Advances when `settings` or `run` changes, to tell backends that what
    /// they derived from those is out of date.
    pub version: u64,
    /// A random name for this life of the generator; see `Stamp`.
    pub run: u64,
    pub settings: Settings,
    /// The latest `pg_conf_load_time()` of those who wrote `settings`.
    pub settings_read_at: pg_sys::TimestampTz,
    /// For each kind, the highest bound that this run put in any database's mark.
    pub marked: [i64; 2],
    pub warnings: Throttle,
    pub generator: Generator,
}

#[repr(C)]
struct Segment {
    lock: LWLock,
    shared: Shared,
}

const _: () = assert!(size_of::<Segment>() < 64 * 1024);

// Declared here because the `pg_sys` versions each pay for a sigsetjmp, which
// costs as much as the lock. They raise an error only if a backend holds 200
// LWLocks at once or releases one that it doesn't hold.
unsafe extern "C" {
    fn LWLockAcquire(lock: *mut LWLock, mode: LWLockMode::Type) -> bool;
    fn LWLockRelease(lock: *mut LWLock);
}

thread_local! {
    static SEGMENT: OnceCell<NonNull<Segment>> = const { OnceCell::new() };
}

/// Exclusive access to the shared state, until dropped.
pub struct Guard(*mut Segment);

#[inline]
pub fn lock() -> Guard {
    let segment = SEGMENT.with(|segment| *segment.get_or_init(attach)).as_ptr();
    // SAFETY: `attach` returned an initialised segment, which outlives us.
    unsafe { LWLockAcquire(&raw mut (*segment).lock, LWLockMode::LW_EXCLUSIVE) };
    Guard(segment)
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

#[cold]
fn attach() -> NonNull<Segment> {
    /// Its place in lwlocknames.h, where the name is only a macro.
    const ADDIN_SHMEM_INIT_LOCK: usize = 21;
    const NAME: &std::ffi::CStr = c"snowflake_ext";

    // Built first, so that no error can come between allocating the segment
    // and filling it. This also seeds the backend's random generator, which a
    // step draws from under the lock.
    let fresh = Shared {
        version: 0,
        run: random::next(),
        settings: Settings::default(),
        settings_read_at: i64::MIN,
        marked: [0; 2],
        warnings: Throttle::default(),
        generator: Generator::new(Watch::new(clock::server_start().ms(), &SystemClock)),
    };
    let mut found = false;

    // SAFETY: this is the protocol that PostgreSQL documents for add-ins. The
    // allocation is cache-line aligned and never null (failure is an error),
    // and whoever finds it has waited for its creator to release the lock.
    // `Shared` holds no pointers.
    unsafe {
        let init_lock = &raw mut (*pg_sys::MainLWLockArray.add(ADDIN_SHMEM_INIT_LOCK)).lock;
        pg_sys::LWLockAcquire(init_lock, LWLockMode::LW_EXCLUSIVE);
        let segment: *mut Segment =
            pg_sys::ShmemInitStruct(NAME.as_ptr(), size_of::<Segment>(), &mut found).cast();
        if !found {
            pg_sys::LWLockInitialize(&raw mut (*segment).lock, pg_sys::LWLockNewTrancheId());
            (&raw mut (*segment).shared).write(fresh);
        }
        pg_sys::LWLockRelease(init_lock);
        pg_sys::LWLockRegisterTranche((*segment).lock.tranche.into(), NAME.as_ptr());
        NonNull::new_unchecked(segment)
    }
}
