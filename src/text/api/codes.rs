//! IDs as text: fixed-width codes and serial numbers.

use std::cell::Cell;

use pgrx::datum::Interval;
use pgrx::pg_extern;
use snowflake_arith::error::Invalid;
use snowflake_arith::ids::Kind;
use snowflake_arith::text::codec::Format;
use snowflake_arith::text::serial::{self, Serials};

use crate::errors::{Error, OrRaise, Result};
use crate::ids::{self, in_force};
use crate::pg::datum::call::Call;
use crate::pg::datum::{OwnedText, Text};

#[pg_extern(sql = false)]
fn snowflake_encode(id: i64, format: Text) -> String {
    format.utf8().parse::<Format>().or_raise().encode(id).or_raise()
}

#[pg_extern(sql = false)]
fn snowflake_decode(encoded: Text, format: Text) -> i64 {
    format.utf8().parse::<Format>().or_raise().decode(encoded.utf8()).or_raise()
}

fn serials(utc_offset: Interval) -> Result<Serials> {
    if utc_offset.months() != 0 || utc_offset.days() != 0 {
        return Err(Invalid::UtcOffset.into());
    }
    let layout = in_force::with(|settings| settings.layout(Kind::Plain))?;
    Ok(Serials::new(layout, utc_offset.micros())?)
}

fn serials_as_meant(utc_offset: Interval) -> Result<Serials> {
    Error::refuse(serial::slip(utc_offset.micros()))?;
    serials(utc_offset)
}

#[pg_extern(sql = false)]
fn snowflake_serial(prefix: Text, utc_offset: Interval) -> OwnedText {
    serial::check_prefix(prefix.utf8()).or_raise();
    serials_as_meant(utc_offset).or_raise();
    let id = ids::next(Kind::Plain, 0).or_raise();
    // Asked again, as making the ID may have brought a new layout into force.
    prefix.followed_by(&serials(utc_offset).or_raise().digits(id).or_raise())
}

#[pg_extern(sql = false)]
fn snowflake_serial_of(id: i64, prefix: Text, utc_offset: Interval) -> OwnedText {
    serial::check_prefix(prefix.utf8()).or_raise();
    prefix.followed_by(&serials_as_meant(utc_offset).or_raise().digits(id).or_raise())
}

/// Whether a call site has warned of its offset.
#[derive(Default)]
struct HasWarned(Cell<bool>);

/// Serial numbers that were once made with a slip in their offset must still give their IDs.
#[pg_extern(sql = false)]
fn snowflake_serial_id(serial: Text, utc_offset: Interval, call: Call) -> i64 {
    let serials = serials(utc_offset).or_else(|_| serials_as_meant(utc_offset)).or_raise();
    let slip = serial::slip(utc_offset.micros());
    Error::warn_of(slip.filter(|_| !call.kept::<HasWarned>().0.replace(true)));
    serials.id(serial.utf8()).or_raise()
}
