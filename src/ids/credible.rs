//! The time by which things may be dropped for their age.

use pgrx::datum::clock_timestamp;

use super::shared;
use crate::pg::backend::clock::SystemClock;
use crate::pg::datum::Timestamp;

/// The clock, without any jump ahead since the server started or `reset_clock` vouched for it.
/// It needs no worker ID.
pub fn credible_now() -> Timestamp {
    let now = Timestamp(clock_timestamp().into());
    let latest_ms = shared::lock().generator.watch.latest_credible_ms(&SystemClock);
    // Each of the clocks was rounded down to a millisecond.
    if now.ms() <= latest_ms + 1 { now } else { Timestamp::saturating_from_ms(latest_ms) }
}
