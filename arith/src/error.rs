//! What can be wrong with an argument. The extension's `errors` module puts it into words.

use std::collections::TryReserveError;
use std::ops::RangeInclusive;

/// An argument that a pure function cannot accept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Invalid {
    /// Layout text that describes no layout, and why.
    Layout(String),
    /// Text that is not an ID in the given form.
    Text {
        form: &'static str,
        reason: String,
    },
    /// A code with fewer digits than its form always has.
    ShortCode {
        form: &'static str,
        width: usize,
        found: usize,
    },
    /// A word that is none of `choices`.
    Choice {
        what: &'static str,
        choices: &'static str,
    },
    /// A number outside the range that its argument allows.
    Range {
        what: &'static str,
        value: i64,
        min: i64,
        max: i64,
    },
    /// A node list that makes no ring, and why.
    Nodes(String),
    NegativeId(i64),
    /// An ID with bits set above those of its layout.
    WideId {
        id: i64,
        bits: u32,
    },
    /// Encoded text that stands for more than a bigint holds.
    Overflow,
    /// A time outside `from_ms..until_ms`.
    Time {
        from_ms: i64,
        until_ms: i64,
    },
    LongPrefix,
    /// A key for sealing that has this many bytes.
    KeyLength(usize),
    SealPrefix,
    UtcOffset,
    /// A layout with this many bits below its time: too many for a serial number.
    SerialLayout(u32),
    /// An argument so large that there is no memory to work on it.
    OutOfMemory,
}

impl From<TryReserveError> for Invalid {
    fn from(_: TryReserveError) -> Self {
        Invalid::OutOfMemory
    }
}

/// An argument that is valid, and is taken as it stands, but was surely meant otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slip {
    /// An epoch in milliseconds whose digits look like a date.
    Epoch(i64),
    /// An offset from UTC of so few seconds that no place has it, and the minutes
    /// that the number would be as hours and minutes, or as minutes.
    UtcOffset { seconds: i64, meant_minutes: i64 },
}

/// Passes `value` through if it lies in `range`.
#[inline]
pub fn within(what: &'static str, value: i64, range: RangeInclusive<i64>) -> Result<i64, Invalid> {
    if range.contains(&value) {
        Ok(value)
    } else {
        Err(Invalid::Range { what, value, min: *range.start(), max: *range.end() })
    }
}

/// Passes `id` through unless it is negative.
#[inline]
pub fn non_negative(id: i64) -> Result<i64, Invalid> {
    if id < 0 { Err(Invalid::NegativeId(id)) } else { Ok(id) }
}

/// A piece of the user's input, quoted and cut to a length fit for a message.
pub fn quote(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("\"{}...\"", &text[..end]),
        None => format!("\"{text}\""),
    }
}

/// A time as messages show it: in UTC, whatever the session's zone.
pub fn utc(ms: i64) -> String {
    match jiff::Timestamp::from_millisecond(ms) {
        Ok(at) => at.strftime("%Y-%m-%d %H:%M:%S%.f UTC").to_string(),
        Err(_) => format!("about the year {}", 1970 + ms / 31_556_952_000),
    }
}
