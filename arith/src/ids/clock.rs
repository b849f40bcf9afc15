//! The wall clock, watched for jumps that the monotonic clock did not make.

/// How far the coarse clock lags at most: two ticks of the kernel, which has 100 or more a second.
pub const COARSE_MS: i64 = 20;

/// The clocks of a machine, in milliseconds.
pub trait Clock {
    /// Unix time, which may be set to anything at any moment.
    fn wall_ms(&self) -> i64;
    /// What that showed a moment ago, which is far cheaper to read.
    fn coarse_ms(&self) -> i64;
    /// Time since the machine started, which nobody sets.
    fn monotonic_ms(&self) -> i64;
}

/// Reads the wall clock, and stands in for it after a wild jump forward.
///
/// Following such a jump can't be undone: IDs only go up, so they would stay in
/// the future long after the clock was put right.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Watch {
    /// The last credible reading, and the monotonic time that went with it.
    anchor_ms: i64,
    anchor_monotonic_ms: i64,
    /// Wall time less monotonic time, when the watch was made or last trusted the clock.
    offset_ms: i64,
    last_reading_ms: i64,
    /// The size of the jump that is not being followed, or 0.
    pub ignored_jump_ms: i64,
    pub steps_back: i64,
}

impl Watch {
    /// A watch that takes the present for `now_ms`, and so can doubt even its first reading.
    pub fn new(now_ms: i64, clock: &impl Clock) -> Self {
        let monotonic_ms = clock.monotonic_ms();
        Watch {
            anchor_ms: now_ms,
            anchor_monotonic_ms: monotonic_ms,
            offset_ms: now_ms - monotonic_ms,
            last_reading_ms: i64::MIN,
            ignored_jump_ms: 0,
            steps_back: 0,
        }
    }

    /// The time to put in an ID. A jump that lands within `max_drift_ms` of
    /// `known_ms`, the time of an earlier ID, is a correction and is followed.
    #[inline]
    pub fn now(&mut self, clock: &impl Clock, max_drift_ms: i64, known_ms: i64) -> i64 {
        self.check(clock.wall_ms(), clock, max_drift_ms, known_ms)
    }

    /// The same, for a reading that the caller has just taken.
    #[inline]
    pub fn check(
        &mut self,
        wall_ms: i64,
        clock: &impl Clock,
        max_drift_ms: i64,
        known_ms: i64,
    ) -> i64 {
        if wall_ms == self.last_reading_ms && self.ignored_jump_ms == 0 {
            return wall_ms;
        }
        self.steps_back += i64::from(wall_ms < self.last_reading_ms);
        self.last_reading_ms = wall_ms;
        self.ignored_jump_ms = 0;

        let monotonic_ms = clock.monotonic_ms();
        let expected_ms = self.anchor_ms + (monotonic_ms - self.anchor_monotonic_ms);
        let jump_ms = wall_ms - expected_ms;
        if jump_ms > max_drift_ms && wall_ms.abs_diff(known_ms) > max_drift_ms.unsigned_abs() {
            self.ignored_jump_ms = jump_ms;
            return expected_ms;
        }
        // Anchored to a wild step back, we would take the return for a jump.
        if jump_ms >= -max_drift_ms {
            (self.anchor_ms, self.anchor_monotonic_ms) = (wall_ms, monotonic_ms);
        }
        wall_ms
    }

    /// The latest that the time can be, unless the wall clock was right to jump ahead.
    ///
    /// IDs may follow a small jump, since they only have to rise. What destroys data
    /// for its age follows none, until somebody vouches for the clock.
    pub fn latest_credible_ms(&self, clock: &impl Clock) -> i64 {
        self.offset_ms + clock.monotonic_ms()
    }

    /// Believes the wall clock, whatever it reads, and returns the reading.
    pub fn trust(&mut self, clock: &impl Clock) -> i64 {
        let wall_ms = clock.wall_ms();
        let Watch { last_reading_ms, steps_back, .. } = *self;
        *self = Watch { last_reading_ms, steps_back, ..Watch::new(wall_ms, clock) };
        wall_ms
    }
}
