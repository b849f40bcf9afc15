//! Health, and the way out of a wrong clock.

use pgrx::{IntoDatum, pg_extern};
use snowflake_arith::generator::Kind;

use crate::server::call::Call;
use crate::server::datum::{Built, Milliseconds, Timestamp};
use crate::server::errors::{Error, OrRaise};
use crate::server::guc::Parameter;
use crate::server::operations::{self, Status};

#[pg_extern(sql = false)]
fn generator_status(mut call: Call) -> Built {
    let Status { settings, generator, plain, gene } = operations::status().or_raise();
    let integer =
        |parameter| settings.integer(parameter).ok().filter(|&n| n >= 0).map(|n| n as i32);
    let expires_ms = settings.layout(Kind::Plain).ok().map(|layout| layout.expires_ms());
    let if_any = |number: i64| (number != 0).then_some(number);
    call.row([
        integer(Parameter::WorkerId).into_datum(),
        settings.layout_text().into_datum(),
        expires_ms.map(Timestamp::saturating_from_ms).into_datum(),
        if_any(generator.last_id).into_datum(),
        plain.lead_ms.map(Milliseconds).into_datum(),
        generator.ids_issued.into_datum(),
        generator.waits.into_datum(),
        generator.watch.steps_back.into_datum(),
        if_any(generator.watch.ignored_jump_ms).map(Milliseconds).into_datum(),
        if_any(plain.mark).into_datum(),
        plain.problem.map(Error::message).into_datum(),
        integer(Parameter::GeneWorkerBits).into_datum(),
        gene.lead_ms.map(Milliseconds).into_datum(),
        if_any(gene.mark).into_datum(),
        gene.problem.map(Error::message).into_datum(),
    ])
    .or_raise()
}

#[pg_extern(sql = false)]
fn snowflake_reset_clock() {
    for (kind, bound) in operations::reset_clock().or_raise() {
        Error::given_up(kind, bound).warn();
    }
}
