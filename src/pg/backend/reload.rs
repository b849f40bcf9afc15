//! Where this process stands with reloads of the configuration.

use std::fs;
use std::time::Duration;

use pgrx::pg_sys;
use snowflake_arith::ids::Clock;

use super::clock::{self, SystemClock};

/// For how long after an ALTER SYSTEM a reload is expected.
const EXPECTED_WITHIN: Duration = Duration::from_secs(2);

/// `pg_conf_load_time()`
pub fn read_at() -> pg_sys::TimestampTz {
    // SAFETY: reads a global.
    unsafe { pg_sys::PgReloadTime }
}

/// Whether the configuration was reloaded and this process has yet to read it.
pub fn is_pending() -> bool {
    // SAFETY: a signal handler writes this flag, hence the volatile read.
    unsafe { (&raw const pg_sys::ConfigReloadPending).read_volatile() != 0 }
}

/// Reads the configuration now if a reload is on its way, and says whether it did.
///
/// `pg_reload_conf()` only sends a signal, which a backend acts on between client
/// messages. So a script that sets the worker ID and at once asks for an ID would
/// fail or not by chance. This is for a call that is about to fail in that way.
///
/// That is safe for three reasons. Nothing is read unless a reload was signalled,
/// so no value comes into force that the next message would not bring. The caller
/// holds no lock or page. And the reload stays pending, so the main loop does it
/// again: here, with the caller's role and search path, another parameter's check
/// may reject a good value or raise an error halfway through the files.
#[cold]
pub fn catch_up() -> bool {
    // Most parameters can't change during a parallel query, and one that was
    // removed from the files would then keep its value for good.
    // SAFETY: callable at any time.
    if unsafe { pg_sys::IsInParallelMode() } {
        return false;
    }
    let deadline_ms =
        SystemClock.monotonic_ms() + expected_for().map_or(0, |d| d.as_millis() as i64);
    while !is_pending() {
        match deadline_ms - SystemClock.monotonic_ms() {
            ..=0 => return false,
            ms => clock::sleep(ms, c"SnowflakeReload"),
        }
    }
    // SAFETY: the SQL functions of logical decoding do the same while they wait.
    unsafe { pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP) };
    true
}

/// How much longer the last ALTER SYSTEM gives reason to expect a reload.
fn expected_for() -> Option<Duration> {
    // A backend works in the data directory.
    let written =
        fs::metadata(pg_sys::PG_AUTOCONF_FILENAME.to_str().ok()?).ok()?.modified().ok()?;
    EXPECTED_WITHIN.checked_sub(written.elapsed().ok()?)
}
