//! Serial numbers: a prefix, an ID's time as `yyyyMMddHHmmssSSS`, and the bits
//! below its time as six hex digits.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::codec::{is_separator, unpad};
use crate::error::{Invalid, Slip};
use crate::layouts::Layout;

pub const MAX_PREFIX_CHARS: usize = 3;
pub const MAX_OFFSET_HOURS: i64 = 18;
pub const LOW_BITS: u32 = 24;

const TIME_DIGITS: usize = 17;
const HEX_DIGITS: usize = 6;
const FORM: &str = "serial number";

/// The serial numbers of one layout at one offset from UTC.
#[derive(Clone, Copy, Debug)]
pub struct Serials {
    layout: Layout,
    offset: Offset,
}

/// Checks a prefix, so that a bad one is refused before an ID is spent.
pub fn check_prefix(prefix: &str) -> Result<(), Invalid> {
    prefix.chars().nth(MAX_PREFIX_CHARS).map_or(Ok(()), |_| Err(Invalid::LongPrefix))
}

/// SQL reads '+0900' as 900 seconds, and '540' and '9' as that many too. No place is so near UTC.
pub fn slip(offset_us: i64) -> Option<Slip> {
    let seconds = offset_us / 1_000_000;
    let meant_minutes = match (seconds.abs(), seconds.abs() % 100) {
        (0 | 1800.., _) => return None,
        (..=MAX_OFFSET_HOURS, _) => seconds * 60,
        (100.., 0 | 30 | 45) => seconds / 100 * 60 + seconds % 100,
        _ => seconds,
    };
    (meant_minutes % 15 == 0 || seconds % 60 == 0)
        .then_some(Slip::UtcOffset { seconds, meant_minutes })
}

impl Serials {
    pub fn new(layout: Layout, offset_us: i64) -> Result<Self, Invalid> {
        if layout.time.shift > LOW_BITS {
            return Err(Invalid::SerialLayout(layout.time.shift));
        }
        let seconds = offset_us / 1_000_000;
        if offset_us % 60_000_000 != 0 || seconds.abs() > MAX_OFFSET_HOURS * 3600 {
            return Err(Invalid::UtcOffset);
        }
        let offset = Offset::from_seconds(seconds as i32).map_err(|_| Invalid::UtcOffset)?;
        Ok(Serials { layout, offset })
    }

    /// What follows the prefix. An ID that could not be read back from it is refused.
    pub fn digits(&self, id: i64) -> Result<String, Invalid> {
        let ms = self.layout.parse(id)?.time_ms;
        // A 64-bit layout decodes negative IDs, but builds none.
        self.layout.floor(ms)?;
        let at = Timestamp::from_millisecond(ms)
            .map_err(|_| Invalid::Time { from_ms: 0, until_ms: Timestamp::MAX.as_millisecond() })?;
        let time = self.offset.to_datetime(at).strftime("%Y%m%d%H%M%S%3f");
        Ok(format!("{time}{:06X}", self.layout.below_time().get(id)))
    }

    /// The ID behind a serial number. It is read from the end, so the prefix
    /// may hold digits. Hyphens and spaces are passed over.
    pub fn id(&self, serial: &str) -> Result<i64, Invalid> {
        let invalid = |reason: &str| Invalid::Text { form: FORM, reason: reason.into() };
        let serial = unpad(serial, FORM)?.replace(is_separator, "");
        let (time, low) = split(&serial).ok_or_else(|| {
            invalid("Expected up to 3 prefix characters, 17 digits of time and 6 hex digits.")
        })?;
        let ms = date_time(time)
            .and_then(|local| self.offset.to_timestamp(local).ok())
            .ok_or_else(|| invalid("Its digits are not a date and time."))?
            .as_millisecond();
        let first = self.layout.make(ms, 0, 0)?;
        if self.layout.time_of(first) != ms || low > self.layout.below_time().max() {
            return Err(invalid("It was not made under the present layout and this offset."));
        }
        Ok(first | low)
    }
}

/// Whether `text` has the digits of a serial number, whatever time they spell.
pub(crate) fn has_shape(text: &str) -> bool {
    split(&text.replace(is_separator, "")).is_some()
}

fn split(serial: &str) -> Option<(&str, i64)> {
    let prefix_len = serial.len().checked_sub(TIME_DIGITS + HEX_DIGITS)?;
    let (prefix, rest) = serial.split_at_checked(prefix_len)?;
    let (time, hex) = rest.split_at_checked(TIME_DIGITS)?;
    check_prefix(prefix).ok()?;
    let digits =
        time.bytes().all(|b| b.is_ascii_digit()) && hex.bytes().all(|b| b.is_ascii_hexdigit());
    Some((time, i64::from_str_radix(hex, 16).ok().filter(|_| digits)?))
}

fn date_time(digits: &str) -> Option<DateTime> {
    let two = |at: usize| digits[at..at + 2].parse().ok();
    let (year, ms) = (digits[..4].parse().ok()?, digits[14..].parse::<i32>().ok()?);
    DateTime::new(year, two(4)?, two(6)?, two(8)?, two(10)?, two(12)?, ms * 1_000_000).ok()
}
