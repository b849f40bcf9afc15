//! What plans call in place of a condition on the time of an ID.

use std::ops::RangeInclusive;

use pgrx::{Internal, pg_extern};
use snowflake_arith::ids::Kind;
use snowflake_arith::time::span::{Span, Test};

use super::{conditions, decoder};
use crate::errors::{Error, OrRaise, Result};
use crate::ids;
use crate::ids::api::decoding::{given, in_force};
use crate::pg::datum::Text;
use crate::pg::datum::call::Call;
use crate::pg::datum::instants::{self, AnyTime};
use crate::pg::planner::{Simplify, support};

#[pg_extern(sql = false)]
fn time_support(call: Call) -> Internal {
    if let Some(request) = Simplify::of(&call) {
        let in_force = || ids::in_force::with(|settings| settings.layout(Kind::Plain)).ok();
        decoder::expect_time(&request, in_force);
    }
    support::no_answer()
}

fn passing(
    call: &Call,
    test: Text,
    value: AnyTime,
    layout: Text,
    negative: bool,
) -> Result<Option<RangeInclusive<i64>>> {
    let span = || match test.bytes().strip_prefix(conditions::BY_DATE.as_bytes()) {
        Some(symbol) => Some(value.day()?.passing(Test::from_symbol(symbol)?)),
        None => Some(value.span()?.passing(Test::from_symbol(test.bytes())?)),
    };
    let span = span().ok_or_else(Error::not_a_time_test)?.and(instants::FINITE);
    if layout.bytes().is_empty() {
        let layout = in_force();
        return Ok(span.and(Span { first: layout.opens_ms(), ..Span::ALL }).ids(&layout, negative));
    }
    Ok(span.ids(&given(call, layout), negative))
}

#[pg_extern(sql = false)]
fn lowest_id(test: Text, value: AnyTime, layout: Text, negative: bool, call: Call) -> Option<i64> {
    passing(&call, test, value, layout, negative).or_raise().map(|ids| *ids.start())
}

#[pg_extern(sql = false)]
fn highest_id(test: Text, value: AnyTime, layout: Text, negative: bool, call: Call) -> Option<i64> {
    passing(&call, test, value, layout, negative).or_raise().map(|ids| *ids.end())
}
