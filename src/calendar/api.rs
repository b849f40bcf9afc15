//! What calendar partitions need of a layout, of the clock and of the catalogs.

use pgrx::pg_sys::{Oid, TIMESTAMPTZOID};
use pgrx::{IntoDatum, pg_extern};
use snowflake_arith::layouts::layout_text;

use crate::errors::{Error, OrRaise};
use crate::ids;
use crate::pg::commands::event::Event;
use crate::pg::commands::{foreign_key, signature};
use crate::pg::datum::call::Call;
use crate::pg::datum::{RowDatum, Text, Timestamp};

#[pg_extern(sql = false)]
fn layout_ticks(layout: Text, call: Call) -> RowDatum {
    let (layout, slip) = layout_text::parse(layout.utf8()).or_raise();
    Error::warn_of(slip);
    let numbers = [layout.epoch_ms, layout.tick_ms, layout.last_tick(), layout.below_time().max()];
    call.row(numbers.map(IntoDatum::into_datum)).or_raise()
}

#[pg_extern(sql = false)]
fn credible_now() -> Timestamp {
    ids::credible_now()
}

#[pg_extern(sql = false)]
fn drop_key_copy(copy: Oid) {
    foreign_key::drop_copy(copy).or_raise()
}

#[pg_extern(sql = false)]
fn complete_dumped_grants(call: Call) {
    let event = Event::of(&call).ok_or_else(Error::not_an_event_trigger).or_raise();
    signature::complete(&event, c"snowflake_partition", TIMESTAMPTZOID);
}
