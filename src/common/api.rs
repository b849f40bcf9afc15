//! Expressions, roles and the version of PostgreSQL. Any role may call these, with any arguments.

use pgrx::iter::TableIterator;
use pgrx::pg_sys::Oid;
use pgrx::{IntoDatum, name, pg_extern};

use crate::errors::OrRaise;
use crate::pg::backend::{abilities, role};
use crate::pg::catalog::expr::Expr;
use crate::pg::catalog::stored::{Action, Stored};
use crate::pg::datum::call::Call;
use crate::pg::datum::outcome::Outcome;
use crate::pg::datum::{RowDatum, Text};

#[pg_extern(sql = false)]
#[allow(clippy::type_complexity, reason = "pgrx needs the columns spelled out")]
fn expression_parts(
    expression: Stored,
) -> TableIterator<
    'static,
    (
        name!(is_whole, bool),
        name!(is_known, bool),
        name!(is_integer, bool),
        name!(function, Option<Oid>),
        name!(first_column, Option<i16>),
        name!(first_call, Option<Oid>),
    ),
> {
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
