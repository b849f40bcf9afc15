//! The times that a value stands for, when it is compared with a `timestamptz`.
//!
//! Nothing here fails for a value at the ends of its type, just as a comparison doesn't.

use pgrx::callconv::{Arg, ArgAbi};
use pgrx::nullable::Nullable;
use pgrx::pg_sys::{self, Datum};
use pgrx::{AnyElement, impl_sql_translatable};
use snowflake_arith::time::span::{Span, Test};

use super::{Timestamp, argument};

/// The times that are finite values of `timestamptz`.
pub const FINITE: Span = Span { first: Timestamp::MIN.ms(), last: Timestamp::MAX.ms() };

const DAY_MS: i64 = 86_400_000;

/// An `anyelement` argument.
#[derive(Clone, Copy)]
pub struct AnyTime {
    datum: Datum,
    sql_type: pg_sys::Oid,
}

impl_sql_translatable!(AnyTime, "anyelement");
argument!(AnyTime, AnyElement, |any: AnyElement| AnyTime {
    datum: any.datum(),
    sql_type: any.oid()
});

impl AnyTime {
    /// The times that equal it, or are in it if it is a range. `None` for any other type.
    pub fn span(self) -> Option<Span> {
        let (value, mut overflow) = (self.datum.value() as i64, 0);
        // SAFETY: each branch reads the datum as its type. Given a place to note an overflow,
        // the conversions return an infinity for it.
        let at = unsafe {
            match self.sql_type {
                pg_sys::TIMESTAMPTZOID => value,
                pg_sys::TIMESTAMPOID => {
                    pg_sys::timestamp2timestamptz_opt_overflow(value, &mut overflow)
                }
                pg_sys::DATEOID => {
                    pg_sys::date2timestamptz_opt_overflow(value as i32, &mut overflow)
                }
                pg_sys::TSTZRANGEOID => return Some(range(self.datum)),
                _ => return AnyTime { sql_type: self.base_type()?, ..self }.span(),
            }
        };
        Some(instant(at))
    }

    /// If it is a date, a span that has all times of that date in the session's time zone,
    /// and the part of it that has no others. Near a change of the zone's offset they differ.
    pub fn day(self) -> Option<Day> {
        if self.sql_type != pg_sys::DATEOID {
            return AnyTime { sql_type: self.base_type()?, ..self }.day();
        }
        let days = i64::from(self.datum.value() as i32);
        let midnight = (Timestamp(0).ms() + days * DAY_MS)
            .clamp(FINITE.first - 2 * MAX_OFFSET_MS, FINITE.last + 2 * MAX_OFFSET_MS);
        let (least, most) = offsets(midnight - MAX_OFFSET_MS, midnight + DAY_MS + MAX_OFFSET_MS);
        let end = midnight + DAY_MS - 1;
        Some(Day {
            outer: Span { first: midnight - most, last: end - least },
            inner: Span { first: midnight - least, last: end - most },
        })
    }

    /// `None` unless its type is a domain.
    fn base_type(self) -> Option<pg_sys::Oid> {
        // SAFETY: a catalog lookup, of a type that exists.
        let base = || unsafe { pg_sys::getBaseType(self.sql_type) };
        (self.sql_type != pg_sys::InvalidOid).then(base).filter(|&base| base != self.sql_type)
    }
}

/// When a date is. A clock that is set back across midnight shows a date twice, so the times
/// of a date need not be one span.
pub struct Day {
    outer: Span,
    inner: Span,
}

impl Day {
    /// A span with every time whose date passes `test` against this one, and perhaps others.
    pub fn passing(&self, test: Test) -> Span {
        if matches!(test, Test::Before | Test::After) { self.inner } else { self.outer }
            .passing(test)
    }
}

fn instant(at: pg_sys::TimestampTz) -> Span {
    let last = Timestamp(at).ms();
    Span { first: last + i64::from(at % 1000 != 0), last }
}

/// # Safety
/// `datum` is a `tstzrange`.
unsafe fn range(datum: Datum) -> Span {
    let (mut lower, mut upper, mut is_empty) = (Default::default(), Default::default(), false);
    // SAFETY: the caller's promise. The range is detoasted before it is read.
    unsafe {
        let flags = pg_sys::TYPECACHE_RANGE_INFO as i32;
        let range_type = pg_sys::lookup_type_cache(pg_sys::TSTZRANGEOID, flags);
        let range = pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast();
        pg_sys::range_deserialize(range_type, range, &mut lower, &mut upper, &mut is_empty);
    }
    let side = |bound: pg_sys::RangeBound, inclusive, exclusive| match bound.infinite {
        true => Span::ALL,
        false => {
            let test = if bound.inclusive { inclusive } else { exclusive };
            instant(bound.val.value() as i64).passing(test)
        }
    };
    match is_empty {
        true => Span::NONE,
        false => side(lower, Test::From, Test::After).and(side(upper, Test::Until, Test::Before)),
    }
}

/// No zone is this far from UTC. One in POSIX notation can come within a day of it.
const MAX_OFFSET_MS: i64 = 8 * DAY_MS;

/// The least and the most that the session's time zone is ahead of UTC between two times.
fn offsets(from_ms: i64, until_ms: i64) -> (i64, i64) {
    let (mut at, mut least, mut most) = (from_ms.div_euclid(1000), i64::MAX, i64::MIN);
    while at * 1000 <= until_ms {
        let (mut offset, mut change) = (0, 0);
        // SAFETY: a session always has a zone; the rest are places for results.
        let found = unsafe {
            let zone = pg_sys::session_timezone;
            pg_sys::pg_next_dst_boundary(
                &at,
                &mut offset,
                &mut 0,
                &mut change,
                &mut 0,
                &mut 0,
                zone,
            )
        };
        if found < 0 {
            return (-MAX_OFFSET_MS, MAX_OFFSET_MS);
        }
        (least, most) = (least.min(offset * 1000), most.max(offset * 1000));
        if found == 0 {
            break;
        }
        at = change;
    }
    (least, most)
}
