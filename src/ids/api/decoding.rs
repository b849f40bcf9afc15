//! Taking IDs apart and putting them together.
//!
//! A function whose name ends in `_as` is the SQL overload that takes a layout. To name a layout
//! says that the number is an ID of it. Without one, it may be a serial ID, which has no time.

use pgrx::iter::{SetOfIterator, TableIterator};
use pgrx::{IntoDatum, pg_extern};
use snowflake_arith::ids::Kind;
use snowflake_arith::layouts::layout_text::{self, PRESETS};
use snowflake_arith::layouts::{Layout, Parts};
use snowflake_arith::text::guess;

use crate::errors::{Error, OrRaise, Result};
use crate::ids::in_force;
use crate::pg::backend::clock;
use crate::pg::datum::call::{Call, Memo};
use crate::pg::datum::{Milliseconds, RowDatum, Text, Timestamp};

pub fn in_force() -> Layout {
    in_force::with(|settings| settings.layout(Kind::Plain)).or_raise()
}

pub fn given(call: &Call, text: Text) -> Layout {
    let parse = || {
        let (layout, slip) = layout_text::parse(text.utf8())?;
        Error::warn_of(slip);
        Ok(layout)
    };
    call.kept::<Memo<Layout>>().get(text.bytes(), parse).or_raise()
}

fn row(call: &Call, created_at: Option<Timestamp>, parts: Parts) -> Result<RowDatum> {
    call.row([
        created_at.into_datum(),
        parts.worker.into_datum(),
        parts.datacenter.into_datum(),
        parts.machine.into_datum(),
        parts.gene.into_datum(),
        parts.sequence.into_datum(),
    ])
}

fn time(parts: Parts) -> Timestamp {
    Timestamp::from_ms(parts.time_ms).or_raise()
}

fn time_unless_serial(parts: Parts, layout: Layout) -> Option<Timestamp> {
    (parts.time_ms >= layout.opens_ms()).then(|| time(parts))
}

fn floor(at: Timestamp, layout: Layout) -> Result<i64> {
    Ok(layout.floor(at.finite_ms()?)?)
}

fn make(at: Timestamp, worker_id: i64, sequence: i64, layout: Layout) -> Result<i64> {
    Ok(layout.make(at.finite_ms()?, worker_id, sequence)?)
}

#[pg_extern(sql = false)]
fn snowflake_parse(id: i64, call: Call) -> RowDatum {
    let layout = in_force();
    let parts = layout.parse(id).or_raise();
    row(&call, time_unless_serial(parts, layout), parts).or_raise()
}

#[pg_extern(sql = false)]
fn snowflake_parse_as(id: i64, layout: Text, call: Call) -> RowDatum {
    let parts = given(&call, layout).parse(id).or_raise();
    row(&call, Some(time(parts)), parts).or_raise()
}

#[pg_extern(sql = false)]
fn snowflake_time(id: i64) -> Option<Timestamp> {
    let layout = in_force();
    time_unless_serial(layout.parse(id).or_raise(), layout)
}

#[pg_extern(sql = false)]
fn snowflake_time_as(id: i64, layout: Text, call: Call) -> Timestamp {
    time(given(&call, layout).parse(id).or_raise())
}

#[pg_extern(sql = false)]
fn snowflake_floor(at: Timestamp) -> i64 {
    floor(at, in_force()).or_raise()
}

#[pg_extern(sql = false)]
fn snowflake_floor_as(at: Timestamp, layout: Text, call: Call) -> i64 {
    floor(at, given(&call, layout)).or_raise()
}

#[pg_extern(sql = false)]
fn snowflake_make(at: Timestamp, worker_id: i64, sequence: i64) -> i64 {
    make(at, worker_id, sequence, in_force()).or_raise()
}

#[pg_extern(sql = false)]
fn snowflake_make_as(
    at: Timestamp,
    worker_id: i64,
    sequence: i64,
    layout: Text,
    call: Call,
) -> i64 {
    make(at, worker_id, sequence, given(&call, layout)).or_raise()
}

#[pg_extern(sql = false)]
fn layout_presets() -> TableIterator<
    'static,
    (&'static str, &'static str, Timestamp, Milliseconds, i64, i64, Timestamp),
> {
    TableIterator::new(PRESETS.map(|(name, definition)| {
        let layout: Layout = name.parse().or_raise();
        let [epoch, end] =
            [layout.epoch_ms, layout.expires_ms()].map(Timestamp::saturating_from_ms);
        let (workers, rate) = (layout.worker.max() + 1, (layout.sequence.max() + 1) * 1000);
        (name, definition, epoch, Milliseconds(layout.tick_ms), workers, rate / layout.tick_ms, end)
    }))
}

#[pg_extern(sql = false)]
fn guess_presets(id: i64) -> SetOfIterator<'static, &'static str> {
    SetOfIterator::new(guess::presets(id, clock::transaction_start().ms()).map(|(name, _)| name))
}
