//! Time-ordered UUIDs: making version 7, and reading the time in others.

use std::str::FromStr;

use crate::error::Invalid;

const COUNTER_BITS: u32 = 18;
const RANDOM_BITS: u32 = 56;
const END_MS: i64 = 1 << 48;

/// A place in the order of UUIDs: a millisecond, and a counter within it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub ms: i64,
    counter: u32,
}

impl Ticket {
    /// A ticket for a given time, which has no order to keep within it.
    pub fn at(ms: i64, random: u32) -> Result<Self, Invalid> {
        match ms {
            0..END_MS => Ok(Ticket { ms, counter: random >> (32 - COUNTER_BITS) }),
            _ => Err(Invalid::Time { from_ms: 0, until_ms: END_MS }),
        }
    }

    /// The ticket after this one, whatever the clock says.
    ///
    /// A millisecond's counter starts at random, with its top bit clear so that at
    /// least half of its values are left.
    #[inline]
    pub fn next(self, now_ms: i64, random: impl FnOnce() -> u32) -> Self {
        if now_ms > self.ms || self.counter + 1 == 1 << COUNTER_BITS {
            Ticket { ms: now_ms.max(self.ms + 1), counter: random() >> (33 - COUNTER_BITS) }
        } else {
            Ticket { counter: self.counter + 1, ..self }
        }
    }

    /// The UUID of RFC 9562, section 6.2, method 1: time, version, the high
    /// counter bits, variant, the low counter bits, and random bits.
    #[inline]
    pub fn uuid(self, random: u64) -> [u8; 16] {
        let counter = u64::from(self.counter);
        let high = (self.ms as u64) << 16 | 0x7000 | counter >> 6;
        let low = 0b10 << 62 | (counter & 0x3f) << RANDOM_BITS | random >> (64 - RANDOM_BITS);
        (u128::from(high) << 64 | u128::from(low)).to_be_bytes()
    }
}

/// The smallest version 7 UUID of the millisecond `ms`; before 1970, the smallest of all.
pub fn floor(ms: i64) -> Result<[u8; 16], Invalid> {
    Ok(Ticket::at(ms.max(0), 0)?.uuid(0))
}

/// The time in a version 1, 6 or 7 UUID, in Unix microseconds.
pub fn time_us(uuid: [u8; 16]) -> Option<i64> {
    /// Versions 1 and 6 count tenths of a microsecond from 1582-10-15.
    const GREGORIAN_US: i64 = -12_219_292_800_000_000;
    if uuid[8] >> 6 != 0b10 {
        return None;
    }
    let high = (u128::from_be_bytes(uuid) >> 64) as u64;
    let tenths = match uuid[6] >> 4 {
        1 => (high & 0xfff) << 48 | (high >> 16 & 0xffff) << 32 | high >> 32,
        6 => high >> 16 << 12 | high & 0xfff,
        7 => return Style::Postgresql.time_us(uuid),
        _ => return None,
    };
    Some(GREGORIAN_US + (tenths / 10) as i64)
}

/// Where a .NET COMB keeps its time. COMBs claim version 4, so nothing tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Postgresql,
    SqlServer,
    Legacy,
}

impl FromStr for Style {
    type Err = Invalid;

    fn from_str(name: &str) -> Result<Self, Invalid> {
        match name.trim() {
            name if name.eq_ignore_ascii_case("postgresql") => Ok(Style::Postgresql),
            name if name.eq_ignore_ascii_case("sqlserver") => Ok(Style::SqlServer),
            name if name.eq_ignore_ascii_case("legacy") => Ok(Style::Legacy),
            _ => Err(Invalid::Choice { what: "style", choices: "postgresql, sqlserver or legacy" }),
        }
    }
}

impl Style {
    /// The time in Unix microseconds, if the bits spell one.
    pub fn time_us(self, uuid: [u8; 16]) -> Option<i64> {
        const DAYS_1900_TO_1970: i64 = 25_567;
        let bits = u128::from_be_bytes(uuid);
        let last = bits as i64 & (END_MS - 1);
        match self {
            Style::Postgresql => Some((bits >> 80) as i64 * 1000),
            Style::SqlServer => Some(last * 1000),
            Style::Legacy => {
                let (days, three_hundredths) = (last >> 32, last & 0xffff_ffff);
                (three_hundredths < 86_400 * 300).then(|| {
                    (days - DAYS_1900_TO_1970) * 86_400_000_000 + three_hundredths * 10_000 / 3
                })
            }
        }
    }
}
