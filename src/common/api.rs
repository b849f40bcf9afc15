//! Expressions, roles, plans and the version of PostgreSQL. Any role may call these, with any arguments.

use pgrx::iter::TableIterator;
use pgrx::pg_sys::Oid;
use pgrx::{IntoDatum, pg_extern};

use crate::errors::OrRaise;
use crate::pg::backend::{abilities, role};
use crate::pg::catalog::expr::Expr;
use crate::pg::catalog::stored::{Action, Stored};
use crate::pg::datum::call::Call;
use crate::pg::datum::outcome::Outcome;
use crate::pg::datum::{RowDatum, Text};
use crate::pg::executor::entry;
use crate::pg::planner::insert::kept;
use crate::pg::planner::{attempt, cursor, returning};

#[pg_extern(sql = false)]
#[allow(clippy::type_complexity, reason = "pgrx reads the columns from the signature")]
fn expression_parts(
    expression: Stored,
) -> TableIterator<'static, (bool, bool, bool, Option<Oid>, Option<i16>, Option<Oid>)> {
    let mut rows = Vec::new();
    expression.parse().inspect(|whole| {
        whole.has_part(|part| {
            let (is_known, function) = match part.action() {
                Action::Call(function) => (true, Some(function)),
                Action::Inert => (true, None),
                Action::Unknown => (false, None),
            };
            let first = part.arguments().and_then(|mut arguments| arguments.next());
            let column = first.and_then(Expr::column).map(|column| column.number);
            let is_integer = part.is_never_null() && part.integer().is_some();
            let call = first.and_then(Expr::function);
            rows.push((rows.is_empty(), is_known, is_integer, function, column, call));
            false
        });
    });
    TableIterator::new(rows)
}

#[pg_extern(sql = false)]
fn run_as(role: Oid, statement: Text) -> Outcome {
    role::run_as(role, statement).into()
}

#[pg_extern(sql = false)]
fn abilities(call: Call) -> RowDatum {
    use abilities::*;
    let all = [HAS_SET_OPTION, SHARES_IDENTITY, POSTPONES_PARTITIONED_KEYS];
    call.row(all.map(IntoDatum::into_datum)).or_raise()
}

#[pg_extern(sql = false)]
fn enter(call: Call) -> Outcome {
    entry::enter(&call).into()
}

#[pg_extern(sql = false)]
fn attempt(call: Call) -> Outcome {
    attempt::run(&call).into()
}

#[pg_extern(sql = false)]
fn cursor_table(cursor: Text, target: Oid) -> Outcome {
    cursor::table_of(cursor, target).into()
}

#[pg_extern(sql = false)]
fn keep(call: Call) -> Outcome {
    kept::run_keep(&call).into()
}

#[pg_extern(sql = false)]
fn kept(call: Call) -> Outcome {
    kept::run_kept(&call).into()
}

#[pg_extern(sql = false)]
fn note_row(plan: i64, is_first: bool, value: i64, call: Call) -> i64 {
    returning::note_row(&call, plan, is_first, value);
    value
}

#[pg_extern(sql = false)]
fn noted_position(plan: i64, value: i64, call: Call) -> Option<i64> {
    returning::noted_position(&call, plan, value)
}
