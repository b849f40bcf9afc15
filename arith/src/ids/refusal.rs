//! Why the generator gives no ID.

use super::workers::Workers;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    WorkerUnset,
    /// One of the worker IDs is above `max`, the most that the layout holds.
    WorkerTooLarge {
        workers: Workers,
        max: i64,
        gene: bool,
    },
    /// The clock has yet to reach the end of the layout's first hour.
    BeforeEpoch {
        epoch_ms: i64,
    },
    Expired {
        at_ms: i64,
    },
    /// The clock is behind the last ID, and the policy is not to continue.
    ClockBehind {
        by_ms: i64,
    },
    /// The clock or the layout is further behind than `max_clock_drift`.
    TooFarBehind {
        last_id: i64,
        last_ms: i64,
    },
}
