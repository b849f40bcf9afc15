//! Waiting for synchronous standbys in a way that the status can see.

use snowflake_arith::ids::Clock;

use super::shared;
use crate::pg::backend::clock::SystemClock;
use crate::pg::storage::wal;

/// A wait this long is more than a round trip to a healthy standby.
const OVERDUE_AFTER_MS: i64 = 500;

/// `wal::make_durable`, with a long wait shown in the status. The caller renews
/// that report each time it wakes, so the report expires if the call is cancelled.
#[inline]
pub fn make_durable(lsn: u64) {
    let mut was_overdue = false;
    wal::make_durable(lsn, |waited_ms| {
        if waited_ms >= OVERDUE_AFTER_MS {
            let until_ms = SystemClock.monotonic_ms() + 3 * wal::LONGEST_SLEEP_MS;
            shared::lock().standby_overdue_until = until_ms;
            was_overdue = true;
        }
    });
    if was_overdue {
        shared::lock().standby_overdue_until = 0;
    }
}

/// Whether some caller has long been waiting for a standby.
pub fn is_overdue() -> bool {
    SystemClock.monotonic_ms() < shared::lock().standby_overdue_until
}
