//! IDs as people paste them, and as other systems store them.
//!
//! A function whose name ends in `_numeric` is the SQL overload that takes a number.

#![allow(clippy::type_complexity, reason = "pgrx reads the columns from the signature")]

use std::cell::Cell;

use pgrx::iter::TableIterator;
use pgrx::{AnyNumeric, pg_extern};
use snowflake_arith::genes::gene;
use snowflake_arith::ids::Kind;
use snowflake_arith::text::guess::{OwnLayout, Reading, Server};
use snowflake_arith::text::inspection::{self, Finding, Form, Inspection};
use snowflake_arith::text::pasted::{self, Number};

use crate::errors::{Error, OrRaise, Result};
use crate::ids::{self, Status};
use crate::pg::backend::clock;
use crate::pg::datum::call::Call;
use crate::pg::datum::{Text, Timestamp};

/// Whether a call site has warned of rounding. A column of IDs gets one warning.
#[derive(Default)]
struct HasDoubted(Cell<bool>);

fn id(Number { id, doubt }: Number, call: &Call) -> i64 {
    if let Some(doubt) = doubt.filter(|_| !call.kept::<HasDoubted>().0.replace(true)) {
        Error::maybe_rounded(id, doubt).warn();
    }
    id
}

#[pg_extern(sql = false)]
fn snowflake_id(text: Text, call: Call) -> i64 {
    id(pasted::from_text(text.utf8()).or_raise(), &call)
}

#[pg_extern(sql = false)]
fn snowflake_id_numeric(number: AnyNumeric, call: Call) -> i64 {
    id(pasted::from_numeric(&number.to_string()).or_raise(), &call)
}

fn server(now: Timestamp) -> Result<Server> {
    let Status { settings, plain, gene, .. } = ids::status()?;
    let plain = OwnLayout {
        layout: settings.layout(Kind::Plain)?,
        name: settings.layout_text().unwrap_or_default().into(),
        mark: plain.mark,
    };
    let layout = settings.layout(Kind::Gene)?;
    let gene = OwnLayout { layout, name: gene::layout_text(layout.worker.bits), mark: gene.mark };
    Ok(Server { now_ms: now.ms(), plain, gene, workers: settings.workers()? })
}

type Row = (String, String, Option<i64>, Option<Timestamp>, Option<i32>, Option<i32>, Option<i32>);

fn row(finding: Finding) -> Result<Row> {
    let timed = |form: Form, layout, time_us: Option<i64>| {
        (form.to_string(), layout, None, time_us.map(Timestamp::from_us), None, None, None)
    };
    Ok(match finding {
        Finding::Id { form, id, reading: Reading { name, parts, .. } } => {
            let at = Some(Timestamp::from_ms(parts.time_ms)?);
            let sequence = Some(parts.sequence);
            (form.to_string(), name.into(), Some(id), at, parts.worker, parts.gene, sequence)
        }
        Finding::Uuid { form, version, time_us } => {
            timed(form, format!("version {version}"), time_us)
        }
        Finding::Ulid { time_ms } => timed(Form::Ulid, "ulid".into(), Some(time_ms * 1000)),
        Finding::Comb { style, time_us } => timed(Form::Uuid, style.into(), Some(time_us)),
    })
}

fn inspect(text: &str) -> Result<Vec<Row>> {
    let now = clock::transaction_start();
    let server = server(now)?;
    let Inspection { findings, doubt } =
        inspection::inspect(text, &server, now.local_offset_minutes())?;
    if let Some((id, doubt)) = doubt {
        Error::maybe_rounded(id, doubt).warn();
    }
    findings.into_iter().map(row).collect()
}

#[pg_extern(sql = false)]
fn snowflake_inspect(
    text: Text,
) -> TableIterator<
    'static,
    (String, String, Option<i64>, Option<Timestamp>, Option<i32>, Option<i32>, Option<i32>),
> {
    TableIterator::new(inspect(text.utf8()).or_raise())
}

#[pg_extern(sql = false)]
fn snowflake_inspect_numeric(
    number: AnyNumeric,
) -> TableIterator<
    'static,
    (String, String, Option<i64>, Option<Timestamp>, Option<i32>, Option<i32>, Option<i32>),
> {
    TableIterator::new(inspect(pasted::whole_part(&number.to_string()).or_raise()).or_raise())
}
