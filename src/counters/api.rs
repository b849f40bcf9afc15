//! Counters.

use pgrx::datum::Range;
use pgrx::{IntoDatum, pg_extern, pg_sys};
use snowflake_arith::counters::counter_label::{self, Label};
use snowflake_arith::error::within;

use super::take::{Values, take};
use super::{lookup, manage, restore};
use crate::errors::{Error, OrRaise};
use crate::pg::commands::ddl;
use crate::pg::commands::event::Event;
use crate::pg::datum::call::Call;
use crate::pg::datum::outcome::Outcome;
use crate::pg::datum::{RowDatum, Text};

fn checked_segment(segment: i32) -> u32 {
    within("segment", segment.into(), 1..=i32::MAX.into()).or_raise() as u32
}

#[pg_extern(sql = false)]
fn counter_create(name: Option<Text>, start: Option<i64>, segment: Option<i32>) -> Outcome {
    let (Some(name), Some(start), Some(segment)) = (name, start, segment) else {
        Error::null_argument("counter_create").raise()
    };
    manage::create(name.bytes(), start, checked_segment(segment)).into()
}

#[pg_extern(sql = false)]
fn counter_next(name: Text, step: i64) -> i64 {
    let count = within("step", step, 1..=i64::MAX).or_raise();
    take(name.bytes(), Values::Any(count)).or_raise()
}

#[pg_extern(sql = false)]
fn counter_lease(name: Text, count: i64) -> Range<i64> {
    let count = within("count", count, 1..=i64::MAX).or_raise();
    let end = take(name.bytes(), Values::Range(count)).or_raise() + 1;
    (end - count..end).into()
}

#[pg_extern(sql = false)]
fn counter_current(name: Text) -> Option<i64> {
    lookup::current(name.bytes()).or_raise()
}

#[pg_extern(sql = false)]
fn counter_drop(name: Option<Text>) -> Outcome {
    let name = name.ok_or_else(|| Error::null_argument("counter_drop"));
    name.and_then(|name| manage::remove(name.bytes())).into()
}

#[pg_extern(sql = false)]
fn counter_value(sequence: pg_sys::Oid) -> Option<i64> {
    lookup::current_of(sequence).or_raise()
}

#[pg_extern(sql = false)]
fn read_counter_label(sequence: Text, comment: Text, call: Call) -> RowDatum {
    let label = Label::find(comment.bytes());
    let name = label.as_ref().and_then(|label| label.name_for(sequence.bytes()));
    let segment = label.as_ref().map(|label| label.segment as i32);
    call.row([name.into_datum(), segment.into_datum()]).or_raise()
}

#[pg_extern(sql = false)]
fn counter_segment(recorded: Option<i32>, cache: Option<i64>) -> i32 {
    counter_label::segment(recorded.map(|segment| segment.max(1) as u32), cache.unwrap_or(1)) as i32
}

#[pg_extern(sql = false)]
fn label_counter(name: Text, sequence: Text, segment: i32) -> Outcome {
    restore::convert(name.bytes(), sequence.bytes(), checked_segment(segment)).into()
}

#[pg_extern(sql = false)]
fn observe_counters(call: Call) {
    let event = Event::of(&call).ok_or_else(Error::not_an_event_trigger);
    event.and_then(|event| restore::observe(&event)).or_raise();
}

#[pg_extern(sql = false)]
fn run_outside_script(statement: Text) -> Outcome {
    ddl::run_outside_script(statement.bytes()).into()
}
