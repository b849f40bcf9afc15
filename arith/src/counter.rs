//! Counters: values handed out one by one, and reserved a segment at a time.

/// A counter as it stands in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter {
    /// The last value taken or, until `started`, the first to come.
    pub value: i64,
    pub started: bool,
    /// How many values after `value` are durably reserved.
    pub credit: u32,
}

/// The outcome of taking values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Taken {
    pub counter: Counter,
    /// If set, all values up to this must be reserved before any is returned.
    pub reserve: Option<i64>,
}

impl Counter {
    /// The next value to be handed out, which may be past bigint's end.
    pub fn next(self) -> i128 {
        i128::from(self.value) + i128::from(self.started)
    }

    /// Takes `count` values, at least 1, or none if they would run past `max`.
    pub fn take(self, count: i64, max: i64, segment: u32) -> Option<Taken> {
        let last = i64::try_from(self.next() + i128::from(count - 1)).ok().filter(|&v| v <= max)?;
        let (credit, reserve) = match u32::try_from(i64::from(self.credit) - count) {
            Ok(left) if self.started => (left, None),
            _ => {
                let ceiling = last.saturating_add(i64::from(segment) - 1);
                ((ceiling - last) as u32, Some(ceiling))
            }
        };
        Some(Taken { counter: Counter { value: last, started: true, credit }, reserve })
    }
}
