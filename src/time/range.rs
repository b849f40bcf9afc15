//! The bounds on an ID that stand for comparisons of its time.
//!
//! A bound is a call such as `lowest_id('>=', x)`, and never fails. Under the layout in force it
//! is worked out when the plan runs. Only which bounds there are depends on that layout's width,
//! and a backend forgets its plans when the layout changes. A procedure that was running meanwhile
//! finds that out during its next query, which thus still takes negative numbers for no IDs.

use pgrx::pg_sys::{ANYELEMENTOID, BOOLOID, INT8OID, Oid, TEXTOID, TIMESTAMPTZOID};
use snowflake_arith::time::span::{Limit, Test};

use super::decoder::Decoded;
use crate::pg::catalog;
use crate::pg::catalog::expr::Expr;
use crate::pg::planner::build::{self, NewExpr, call, constant};

/// All that a list of conditions demands of the time of one column.
pub struct Range<'p> {
    pub time: Decoded<'p>,
    pub limits: Vec<(Limit, NewExpr)>,
}

impl Range<'_> {
    /// `None` if the extension's script is not this library's.
    pub fn condition(&self) -> Option<NewExpr> {
        match self.time.layout.bits() {
            64 => Some(build::or([self.of_sign(false)?, self.of_sign(true)?])),
            _ => self.of_sign(false),
        }
    }

    fn of_sign(&self, negative: bool) -> Option<NewExpr> {
        let bounds = |is_lower, has_bound: fn(Test) -> bool| -> Option<Vec<_>> {
            let limits = self.limits.iter().filter(|(limit, _)| has_bound(limit.test));
            limits
                .map(|(limit, value)| self.bound(*limit, value.expr(), is_lower, negative))
                .collect()
        };
        let mut lower = bounds(true, Test::has_lower_bound)?;
        let mut upper = bounds(false, Test::has_upper_bound)?;

        // An open end stops where the layout's IDs of this sign do.
        if lower.is_empty() && !negative {
            lower.push(if self.time.given.is_some() { constant(INT8OID, 0) } else { first_id()? });
        }
        if upper.is_empty() && (negative || self.time.layout.bits() < 63) {
            let never = constant(TIMESTAMPTZOID, i64::MAX);
            upper.push(self.bound(Test::Until.into(), never.expr(), false, negative)?);
        }
        let compare = |is_lower| move |to| build::compare(build::copy(self.time.id), is_lower, to);
        let lower = lower.into_iter().map(compare(true));
        Some(build::and(lower.chain(upper.into_iter().map(compare(false)))))
    }

    fn bound(&self, limit: Limit, value: Expr, is_lower: bool, negative: bool) -> Option<NewExpr> {
        let layout = self.time.given.map_or(&b""[..], |text| text.bytes());
        let bound = new_bound(is_lower, limit, build::copy(value), layout, negative)?;
        // It is STABLE only for the sake of the layout in force, and of the time zone.
        let is_constant = self.time.given.is_some() && value.is_constant() && value.is_absolute();
        Some(if is_constant { build::evaluated(bound) } else { bound })
    }
}

/// The lowest ID that has a time under the layout in force.
pub fn first_id() -> Option<NewExpr> {
    new_bound(true, Test::From.into(), constant(TIMESTAMPTZOID, i64::MIN), b"", false)
}

fn new_bound(
    is_lower: bool,
    limit: Limit,
    value: NewExpr,
    layout: &[u8],
    negative: bool,
) -> Option<NewExpr> {
    let limit = build::text(limit.to_string().as_bytes());
    let arguments = [limit, value, build::text(layout), constant(BOOLOID, negative.into())];
    Some(call(bound_function(is_lower)?, INT8OID, arguments))
}

/// `None` unless `expr` is a bound.
pub fn limit_of(expr: Expr) -> Option<Limit> {
    let function = expr.function().filter(|&function| !catalog::is_built_in(function))?;
    [true, false].map(bound_function).contains(&Some(function)).then_some(())?;
    Limit::from_text(expr.arguments()?.next()?.text()?.bytes())
}

fn bound_function(is_lower: bool) -> Option<Oid> {
    let name = if is_lower { c"lowest_id" } else { c"highest_id" };
    catalog::internal_function(name, &[TEXTOID, ANYELEMENTOID, TEXTOID, BOOLOID])
}
