//! Warnings about the clock, the layout and copies, throttled across the server.

use snowflake_arith::ids::{Clock, Twin};

use super::shared::{self, Guard};
use crate::errors::Error;
use crate::pg::backend::clock::SystemClock;

const MINUTE_MS: i64 = 60_000;
const YEAR_MS: i64 = 365 * 24 * 60 * MINUTE_MS;

fn is_due(quiet_until_ms: &mut i64, period_ms: i64) -> bool {
    let now_ms = SystemClock.monotonic_ms();
    let due = now_ms >= *quiet_until_ms;
    if due {
        *quiet_until_ms = now_ms + period_ms;
    }
    due
}

/// Releases the lock after a step, then warns if that step found the clock
/// `behind_ms` behind or far ahead.
#[inline]
pub fn unlock_and_warn(shared: Guard, behind_ms: i64) {
    let jump_ms = shared.generator.watch.ignored_jump_ms;
    if behind_ms != 0 || jump_ms != 0 {
        warn_of_clock(shared, behind_ms, jump_ms);
    }
}

#[cold]
fn warn_of_clock(mut shared: Guard, behind_ms: i64, jump_ms: i64) {
    let behind = behind_ms != 0 && is_due(&mut shared.quiet_until.behind, MINUTE_MS);
    let jump = jump_ms != 0 && is_due(&mut shared.quiet_until.jump, MINUTE_MS);
    drop(shared);
    if behind {
        Error::continuing_behind(behind_ms).warn();
    }
    if jump {
        Error::ignoring_jump(jump_ms).warn();
    }
}

/// Warns hourly through the last year of a layout.
pub fn warn_of_expiry(expires_ms: i64, now_ms: i64) {
    if expires_ms - now_ms < YEAR_MS
        && is_due(&mut shared::lock().quiet_until.expiry, 60 * MINUTE_MS)
    {
        Error::expiring(expires_ms).warn();
    }
}

pub fn warn_of_twin(twin: &Twin) {
    if is_due(&mut shared::lock().quiet_until.twin, MINUTE_MS) {
        Error::copy_noticed(twin).warn();
    }
}
