//! How far IDs may run ahead of the clock.
//!
//! IDs lead the clock for two reasons. A burst borrows ticks from the future,
//! and callers wait once it has borrowed `max_lead`. Or the clock is behind
//! through no fault of the callers: it stepped back, or a standby was promoted.
//! Waiting would not help, so that part of the lead is *excused*. Bursts are
//! limited on top of it, and it melts away as the clock catches up.
//!
//! For example, with a `max_lead` of one second:
//!
//! 1. At 12:00:00 an ID is made, and `reached_ms` is 12:00:00.
//! 2. The clock steps back to 11:00:00. It has shown a time an hour later, so the
//!    hour by which IDs now lead is excused. They count on from 12:00:00.
//! 3. A burst comes. IDs may go up to the clock, plus the excused hour, plus
//!    `max_lead`, which is 12:00:01. There callers wait, and from then on get one
//!    tick for each that passes, just as they would with a sound clock.
//! 4. The burst ends, and IDs stand still while the clock runs on. At 11:30:00 they
//!    lead by half an hour, and the next ID cuts the excuse down to that. So another
//!    burst can again borrow only one second. By 12:00:01 no excuse is left.

use super::mark::AHEAD_MS;

/// What to do when the clock has stepped back by more than `max_lead`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnClockBehind {
    Continue,
    Wait,
    Error,
}

/// The settings that govern time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    pub max_lead_ms: i64,
    pub on_clock_behind: OnClockBehind,
    pub max_wait_ms: i64,
    pub max_drift_ms: i64,
    pub failover_margin_ms: i64,
}

impl Policy {
    /// Whether a clock this far behind is beyond anything we carry on from.
    pub(crate) fn too_far(&self, behind_ms: i64) -> bool {
        behind_ms > self.max_drift_ms.max(self.max_lead_ms)
    }

    /// The longest lead beyond the limit that is simply waited out. It covers a
    /// small step back during a burst, and the mark after a quick restart.
    pub(crate) fn patience_ms(&self, tick_ms: i64) -> i64 {
        self.max_lead_ms.max(AHEAD_MS) + tick_ms
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pace {
    /// The latest time that the clock is known to have shown.
    pub reached_ms: i64,
    /// The part of the lead that no burst caused.
    pub excused_ms: i64,
}

impl Pace {
    /// The pace at `now_ms`, when the highest ID has the time `top_ms`.
    #[inline]
    pub fn at(self, now_ms: i64, top_ms: i64, tick_ms: i64, policy: &Policy) -> Pace {
        let Pace { reached_ms, mut excused_ms } = self;
        let mut reached_ms = reached_ms.min(top_ms).max(now_ms);
        let lead_ms = top_ms.saturating_sub(now_ms);

        // A lead that no burst explains counts as a clock that stepped back.
        // A layout with a later epoch looks like this.
        if lead_ms > excused_ms + policy.max_lead_ms + policy.patience_ms(tick_ms) {
            reached_ms = reached_ms.max(top_ms - policy.max_lead_ms);
        }
        if reached_ms.saturating_sub(now_ms) > policy.max_lead_ms.max(excused_ms) {
            excused_ms = lead_ms.saturating_add(tick_ms);
        }
        Pace { reached_ms, excused_ms }
    }

    /// The latest time that an ID may carry.
    ///
    /// The last tick within `max_lead` is kept for callers who have `waited`
    /// already. A bulk load gets one ID from it per wait, so it can't use up
    /// each new tick before a session that wants a single ID has woken.
    #[inline]
    pub fn limit_ms(self, now_ms: i64, tick_ms: i64, waited: bool, policy: &Policy) -> i64 {
        let kept_ms = if waited || policy.max_lead_ms < 2 * tick_ms { 0 } else { tick_ms };
        now_ms + self.excused_ms + policy.max_lead_ms - kept_ms
    }

    /// The pace once the highest ID leads the clock by `lead_ms`.
    #[inline]
    pub fn settled(self, lead_ms: i64) -> Pace {
        Pace { excused_ms: self.excused_ms.min(lead_ms).max(0), ..self }
    }
}
