//! What plans call in place of a condition on the time of an ID.

use std::ops::RangeInclusive;

use pgrx::{Internal, pg_extern};
use snowflake_arith::ids::Kind;
use snowflake_arith::time::span::{Limit, Span};

use super::decoder;
use crate::errors::{Error, OrRaise};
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

/// The arguments of a bound. Only the value may be null.
type Bound<'a> = (Option<Text<'a>>, Option<AnyTime>, Option<Text<'a>>, Option<bool>);

fn passing(call: &Call, (limit, value, layout, negative): Bound) -> Option<RangeInclusive<i64>> {
    let (limit, layout, negative) = (Limit::from_text(limit?.bytes()), layout?, negative?);
    let limit = limit.ok_or_else(Error::not_a_time_test).or_raise();
    let span = match value {
        None => Some(limit.is_open_if_null.then_some(Span::ALL)?),
        Some(value) if limit.is_by_date => value.day().map(|day| day.passing(limit.test)),
        Some(value) => value.span().map(|span| span.passing(limit.test)),
    };
    let span = span.ok_or_else(Error::not_a_time_test).or_raise().and(instants::FINITE);
    if layout.bytes().is_empty() {
        let layout = in_force();
        return span.and(Span { first: layout.opens_ms(), ..Span::ALL }).ids(&layout, negative);
    }
    span.ids(&given(call, layout), negative)
}

#[pg_extern(sql = false)]
fn lowest_id(
    limit: Option<Text>,
    value: Option<AnyTime>,
    layout: Option<Text>,
    negative: Option<bool>,
    call: Call,
) -> Option<i64> {
    passing(&call, (limit, value, layout, negative)).map(|ids| *ids.start())
}

#[pg_extern(sql = false)]
fn highest_id(
    limit: Option<Text>,
    value: Option<AnyTime>,
    layout: Option<Text>,
    negative: Option<bool>,
    call: Call,
) -> Option<i64> {
    passing(&call, (limit, value, layout, negative)).map(|ids| *ids.end())
}
