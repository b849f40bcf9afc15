//! Time-ordered UUIDs.

use pgrx::{Uuid, pg_extern};
use snowflake_arith::ids::comb::{self, Style, Ticket};

use crate::errors::OrRaise;
use crate::ids;
use crate::pg::backend::random;
use crate::pg::datum::{NewUuid, Text, Timestamp};

#[pg_extern(sql = false)]
fn comb_uuid() -> NewUuid {
    NewUuid(ids::ticket().or_raise().uuid(random::next()))
}

#[pg_extern(sql = false)]
fn comb_uuid_at(at: Timestamp) -> NewUuid {
    let ticket = Ticket::at(at.finite_ms().or_raise(), random::next() as u32).or_raise();
    NewUuid(ticket.uuid(random::next()))
}

#[pg_extern(sql = false)]
fn comb_floor(at: Timestamp) -> NewUuid {
    NewUuid(comb::floor(at.finite_ms().or_raise()).or_raise())
}

#[pg_extern(sql = false)]
fn comb_time(uuid: Uuid) -> Option<Timestamp> {
    comb::time_us(*uuid.as_bytes()).map(Timestamp::from_us)
}

#[pg_extern(sql = false)]
fn comb_time_as(uuid: Uuid, style: Text) -> Option<Timestamp> {
    style.utf8().parse::<Style>().or_raise().time_us(*uuid.as_bytes()).map(Timestamp::from_us)
}
