//! From a comparison with a time to the IDs that pass it.

use std::fmt;
use std::ops::RangeInclusive;

use crate::layouts::Layout;

/// How the time in an ID is compared with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Test {
    Before,
    Until,
    At,
    From,
    After,
    /// The value is a range.
    Within,
}

impl Test {
    const ALL: [Test; 6] =
        [Test::Before, Test::Until, Test::At, Test::From, Test::After, Test::Within];

    /// Its operator in SQL.
    pub const fn symbol(self) -> &'static str {
        match self {
            Test::Before => "<",
            Test::Until => "<=",
            Test::At => "=",
            Test::From => ">=",
            Test::After => ">",
            Test::Within => "<@",
        }
    }

    fn from_symbol(symbol: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|test| test.symbol().as_bytes() == symbol)
    }

    pub const fn has_lower_bound(self) -> bool {
        !matches!(self, Test::Before | Test::Until)
    }

    pub const fn has_upper_bound(self) -> bool {
        !matches!(self, Test::From | Test::After)
    }
}

/// A test, and how its value is meant. As text it is like `>=` or `open date <`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub test: Test,
    /// The date of the time is compared, and not the time.
    pub is_by_date: bool,
    /// A null value lets every time pass, and not none.
    pub is_open_if_null: bool,
}

impl From<Test> for Limit {
    fn from(test: Test) -> Self {
        Limit { test, is_by_date: false, is_open_if_null: false }
    }
}

impl Limit {
    pub fn from_text(mut text: &[u8]) -> Option<Self> {
        let mut take = |word: &[u8]| text.strip_prefix(word).map(|rest| text = rest).is_some();
        let (is_open_if_null, is_by_date) = (take(b"open "), take(b"date "));
        Some(Limit { test: Test::from_symbol(text)?, is_by_date, is_open_if_null })
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let open = if self.is_open_if_null { "open " } else { "" };
        write!(f, "{open}{}{}", if self.is_by_date { "date " } else { "" }, self.test.symbol())
    }
}

/// The whole milliseconds from `first` through `last`. It is empty if `first` is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub first: i64,
    pub last: i64,
}

impl Span {
    pub const ALL: Span = Span { first: i64::MIN, last: i64::MAX };
    pub const NONE: Span = Span { first: i64::MAX, last: i64::MIN };

    /// The times that pass `test` against a value, where this span is those that equal it. For
    /// a value between two milliseconds, `first` is the later of them and `last` the earlier.
    pub const fn passing(self, test: Test) -> Span {
        match test {
            Test::Before => Span { last: self.first.saturating_sub(1), ..Span::ALL },
            Test::Until => Span { last: self.last, ..Span::ALL },
            Test::At | Test::Within => self,
            Test::From => Span { first: self.first, ..Span::ALL },
            Test::After => Span { first: self.last.saturating_add(1), ..Span::ALL },
        }
    }

    pub fn and(self, other: Span) -> Span {
        Span { first: self.first.max(other.first), last: self.last.min(other.last) }
    }

    /// The IDs of one sign whose time is in the span, or `None` if there are none.
    ///
    /// Only a 64-bit layout has negative IDs. They are later than all its others, so only
    /// within one sign does the order of IDs follow that of their times.
    pub fn ids(self, layout: &Layout, negative: bool) -> Option<RangeInclusive<i64>> {
        let (earliest, latest) = match negative {
            false => (0, layout.last_tick()),
            true if layout.bits() == 64 => (layout.last_tick() + 1, layout.time.max()),
            true => return None,
        };
        // The time of an ID is the start of its tick.
        let first = layout.tick_at(self.first.saturating_sub(1)).saturating_add(1).max(earliest);
        let last = layout.tick_at(self.last).min(latest);
        (first <= last)
            .then(|| layout.time.put(first)..=layout.time.put(last) | layout.below_time().max())
    }
}
