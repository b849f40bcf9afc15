//! Health, and the ways out of a wrong clock and of being a copy.

use pgrx::{IntoDatum, pg_extern};
use snowflake_arith::ids::Kind;

use crate::config::GENE_WORKER_BITS;
use crate::errors::{Error, OrRaise};
use crate::ids::{self, Health, Status};
use crate::pg::backend::server;
use crate::pg::datum::call::Call;
use crate::pg::datum::{Milliseconds, RowDatum, Timestamp};

#[pg_extern(sql = false)]
fn generator_status(call: Call) -> RowDatum {
    let Status { settings, incarnation, is_standby, worker, twin, generator, plain, gene } =
        ids::status().or_raise();
    let (layout, workers) = (settings.layout(Kind::Plain).ok(), settings.workers().ok());
    let integer =
        |number: Option<i64>| i32::try_from(number.filter(|&n| n >= 0)?).ok().into_datum();
    let if_any = |number: i64| (number != 0).then_some(number);
    let obstacle = |health: &Health| health.obstacle.as_ref().map(Error::message).into_datum();
    let remedy = |health: &Health| health.obstacle.as_ref().and_then(Error::remedy).into_datum();
    let problem = |health: &Health| match is_standby {
        true => Error::standby("generate IDs").message().into_datum(),
        false => obstacle(health),
    };
    call.row([
        integer(worker),
        settings.layout_text().into_datum(),
        layout.map(|layout| Timestamp::saturating_from_ms(layout.expires_ms())).into_datum(),
        if_any(generator.last_id).into_datum(),
        plain.lead_ms.map(Milliseconds).into_datum(),
        generator.ids_issued.into_datum(),
        generator.waits.into_datum(),
        generator.watch.steps_back.into_datum(),
        if_any(generator.watch.ignored_jump_ms).map(Milliseconds).into_datum(),
        if_any(plain.mark).into_datum(),
        problem(&plain),
        integer(settings.integer(&GENE_WORKER_BITS).ok()),
        gene.lead_ms.map(Milliseconds).into_datum(),
        if_any(gene.mark).into_datum(),
        problem(&gene),
        // 0.1.0's row ends here.
        is_standby.into_datum(),
        twin.as_ref().map(|twin| twin.address.as_str()).into_datum(),
        twin.as_ref().map(|_| false).into_datum(),
        obstacle(&plain),
        remedy(&plain),
        obstacle(&gene),
        remedy(&gene),
        integer(workers.map(|workers| workers.first)),
        integer(workers.map(|workers| workers.count)),
        layout.map(|layout| layout.fingerprint()).into_datum(),
        (incarnation as i64).into_datum(),
        (server::system_identifier() as i64).into_datum(),
    ])
    .or_raise()
}

#[pg_extern(sql = false)]
fn copy_advice() -> Option<String> {
    Error::copy_noticed(&ids::status().or_raise().twin?).remedy().map(String::from)
}

#[pg_extern(sql = false)]
fn record_origin() {
    ids::record_origin().or_raise();
}

#[pg_extern(sql = false)]
fn snowflake_accept_copy() {
    ids::accept_copy().or_raise();
}

#[pg_extern(sql = false)]
fn library_version() -> &'static str {
    env!("CARGO_PKG_VERSION")
}

#[pg_extern(sql = false)]
fn snowflake_reset_clock() {
    for (kind, bound) in ids::reset_clock().or_raise() {
        Error::given_up(kind, bound).warn();
    }
}
