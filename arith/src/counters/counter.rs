//! Counters: values handed out one by one, and reserved a segment at a time.

/// Which values a counter may give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    /// The distance from one value to the next, at least 1.
    pub increment: i64,
    pub max: i64,
}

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
    /// The next value to be handed out, which may be past the maximum.
    pub fn next(self, rules: Rules) -> i128 {
        i128::from(self.value) + i128::from(if self.started { rules.increment } else { 0 })
    }

    /// Takes `count` values, at least 1, or none if they would run past the maximum.
    #[inline]
    pub fn take(self, count: i64, rules: Rules, segment: u32) -> Option<Taken> {
        let last = self.next(rules) + i128::from(count - 1) * i128::from(rules.increment);
        let last = i64::try_from(last).ok().filter(|&last| last <= rules.max)?;
        let (credit, reserve) = match u32::try_from(i64::from(self.credit) - count) {
            Ok(left) if self.started => (left, None),
            _ => {
                // A reservation past the maximum would be dumped, and fail to restore.
                let increment = rules.increment as u64;
                let ahead = (rules.max.abs_diff(last) / increment).min(u64::from(segment) - 1);
                (ahead as u32, Some(last.wrapping_add_unsigned(ahead * increment)))
            }
        };
        Some(Taken { counter: Counter { value: last, started: true, credit }, reserve })
    }

    /// The counter with its values below `start` skipped. `None` if that leaves it none.
    pub fn raised_to(self, start: i64, rules: Rules) -> Option<Counter> {
        let Ok(shortfall @ 1..) = u128::try_from(i128::from(start) - self.next(rules)) else {
            return Some(self);
        };
        let skipped = shortfall.next_multiple_of(rules.increment as u128) as i128;
        let value = (i128::from(self.value) + skipped) as i64;
        (self.next(rules) + skipped <= rules.max.into()).then_some(Counter {
            value,
            credit: 0,
            ..self
        })
    }

    /// The counter, moved forward again if it has been set back since it gave `highest`.
    pub fn above(self, highest: i64) -> Counter {
        match self.value > highest || self.value == highest && self.started {
            true => self,
            false => Counter { value: highest, started: true, credit: 0 },
        }
    }
}
