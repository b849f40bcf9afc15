//! The machine's clocks, and sleeping.

use std::ffi::CStr;
use std::fs;

use pgrx::{check_for_interrupts, pg_sys};
use snowflake_arith::ids::Clock;

use crate::pg::datum::Timestamp;

/// Reads through libc, as PostgreSQL does, so that both see the same time.
pub struct SystemClock;

impl Clock for SystemClock {
    #[inline]
    fn wall_ms(&self) -> i64 {
        read(libc::CLOCK_REALTIME)
    }

    #[inline]
    fn coarse_ms(&self) -> i64 {
        read(libc::CLOCK_REALTIME_COARSE)
    }

    /// This clock goes on while the machine is suspended, and dates its processes.
    fn monotonic_ms(&self) -> i64 {
        read(libc::CLOCK_BOOTTIME)
    }
}

/// The present, as the wall clock would show it had nobody set it since the server started.
/// This takes no state, so it holds before our first call and after a crash. Without `/proc`,
/// we only know that the server is no older than the machine.
pub fn unjumped_ms() -> i64 {
    // SAFETY: reads a global.
    let started_ms = Timestamp(unsafe { pg_sys::PgStartTime }).ms();
    let uptime_ms = SystemClock.monotonic_ms();
    match postmaster_start_ms() {
        Some(since_ms) => started_ms + (uptime_ms - since_ms),
        None => SystemClock.wall_ms().clamp(started_ms, started_ms + uptime_ms),
    }
}

/// When the postmaster's process began, by `CLOCK_BOOTTIME`. That is a moment before
/// `PgStartTime`, or longer if a script ran in the process first.
fn postmaster_start_ms() -> Option<i64> {
    // SAFETY: reads a global, and asks for a constant of the system.
    let (pid, ticks_per_second) =
        unsafe { (pg_sys::PostmasterPid, libc::sysconf(libc::_SC_CLK_TCK)) };
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The start is field 22. Field 2 is the program's name in parentheses, and may hold anything.
    let (_, from_third) = stat.rsplit_once(')')?;
    let ticks: i64 = from_third.split_whitespace().nth(22 - 3)?.parse().ok()?;
    (ticks * 1000).checked_div(ticks_per_second)
}

#[inline]
fn read(clock: libc::clockid_t) -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local. These clocks always exist.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec * 1000 + i64::from(time.tv_nsec as u32 / 1_000_000)
}

/// `now()`
pub fn transaction_start() -> Timestamp {
    // SAFETY: callable at any time.
    Timestamp(unsafe { pg_sys::GetCurrentTransactionStartTimestamp() })
}

/// Sleeps for up to `ms`, showing as `event` in `pg_stat_activity`, and honours
/// a cancel. The caller must hold no lock of ours.
pub fn sleep(ms: i64, event: &CStr) {
    const WAKE_ON: u32 = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
    let event = wait_event(event);
    // SAFETY: a backend owns its latch. It is reset before interrupts are
    // checked, so a signal in between wakes the next wait.
    unsafe {
        pg_sys::WaitLatch(pg_sys::MyLatch, WAKE_ON as i32, ms.max(1), event);
        pg_sys::ResetLatch(pg_sys::MyLatch);
    }
    check_for_interrupts!();
}

/// Before 17, all extensions share the event "Extension".
#[cfg(feature = "before_17")]
fn wait_event(_name: &CStr) -> u32 {
    pg_sys::PG_WAIT_EXTENSION
}

#[cfg(not(feature = "before_17"))]
fn wait_event(name: &CStr) -> u32 {
    // SAFETY: copies the name, and returns the same event if it is known already.
    unsafe { pg_sys::WaitEventExtensionNew(name.as_ptr()) }
}
