//! Sending bounds to a foreign server.
//!
//! A wrapper sends no call of a STABLE function, so each bound becomes a parameter. So does a
//! `snowflake_floor` that a whole condition compares with.

use pgrx::pg_sys::INT8OID;

use super::decoder::SeenDecoders;
use super::{range, routed};
use crate::pg::catalog::expr::{Expr, Shape};
use crate::pg::planner::Rel;
use crate::pg::planner::build::{self, NewExpr, constant};

pub fn send_bounds(rel: Rel, seen: SeenDecoders) {
    let is_floor = |operand: Expr| operand.function().is_some_and(|it| seen.is_floor(it));
    let is_steady =
        |floor: Expr| floor.arguments().is_some_and(|mut all| all.all(Expr::is_from_clock));
    let mut has_sent = rel.make_parameters(|operand, is_whole| {
        range::limit_of(operand).is_some() || is_whole && is_floor(operand) && is_steady(operand)
    });

    // Any other floor can fail. Its condition stays here, and the server is sent an attempt at it.
    for condition in rel.restrictions().exprs() {
        if let Shape::Less(low, high) | Shape::AtMost(low, high) = condition.shape()
            && let Some(bound) = match (is_floor(low), is_floor(high)) {
                (true, false) => attempted(rel, high, true, low),
                (false, true) => attempted(rel, low, false, high),
                _ => None,
            }
        {
            rel.restrictions().add_implied(bound);
            has_sent = true;
        }
    }
    if has_sent || routed::has_any(rel) {
        rel.keep_semi_joins_local();
    }
}

fn attempted(rel: Rel, id: Expr, is_lower: bool, floor: Expr) -> Option<NewExpr> {
    (id.column().is_some() && floor.is_fixed_in_scan()).then_some(())?;
    let open = constant(INT8OID, if is_lower { i64::MIN } else { i64::MAX });
    let value = build::coalesce(INT8OID, [rel.query().early_in_leader(floor)?.value, open]);
    Some(build::compare(build::bigint(id), is_lower, rel.query().parameter(value)?))
}
