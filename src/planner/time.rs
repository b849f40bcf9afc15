//! Planning the time of an ID as the ID itself.
//!
//! Time is an ID's highest field, so `snowflake_time(id) >= x` holds for the IDs from some
//! number on. We put `id >= lowest_id('>=', x)` in its place, before the planner hands out the
//! query's conditions. From there on it is a range like one written by hand: it has the
//! column's statistics and indexes, and prunes partitions. The hook comes after views have been
//! merged and after the decoder's support function has loaded the library.
//!
//! - The new condition is true for just the rows for which the old one was. It may be null where
//!   that was false, so we look only through AND and OR, where the two come to the same.
//! - A number that is no ID under the layout would have raised an error. It passes no range.
//! - A bound never fails, and its value is one that is safe to evaluate early.
//! - A bound under the layout in force is worked out when the plan runs. Only which bounds there
//!   are depends on that layout's width, and a backend forgets its plans when the layout changes.

use pgrx::pg_sys::{ANYELEMENTOID, BOOLOID, INT8OID, Index, Oid, TEXTOID, TIMESTAMPTZOID};
use snowflake_arith::span::Test;

use super::decoder::{Decoded, Decoders, Met};
use crate::pg::build::{self, NewExpr, call, constant};
use crate::pg::comparison::Comparison;
use crate::pg::expr::{Expr, Exprs, Shape};
use crate::pg::plan::Rel;
use crate::pg::{backend, catalog};

/// What comes before the operator in a bound's first argument, if dates are compared.
pub const BY_DATE: &str = "date ";

pub fn when_set_up(rel: Rel, met: Met) {
    match rel.parent() {
        None => {
            let decoders = Decoders::new(rel, met);
            rel.rewrite_in_query(&mut |conditions, never_nulled| {
                Router { decoders: &decoders, never_nulled }.rewrite(conditions)
            });
            sort_by_id(rel, &decoders);
        }
        // A UNION ALL has no hook of its own. This branch is about to inherit its conditions.
        Some(union) if union.is_union() => {
            let decoders = Decoders::new(union, met);
            let router = Router { decoders: &decoders, never_nulled: &[] };
            union.restrictions().rewrite(|conditions| router.rewrite(conditions));
        }
        Some(_) => {}
    }
}

/// A wrapper sends no call of a STABLE function to a foreign server, so each bound becomes a
/// parameter. So does a `snowflake_floor`, except under an OR: it can fail, and there another
/// condition may be guarding it.
pub fn send_bounds(rel: Rel, met: Met) {
    let is_bound = |function| [true, false].map(bound_function).contains(&Some(function));
    rel.make_parameters(|operand, is_whole| {
        operand.function().is_some_and(|function| {
            !catalog::is_built_in(function)
                && (is_whole && met.is_floor(function) || is_bound(function))
        })
    });
}

fn bound_function(is_lower: bool) -> Option<Oid> {
    let name = if is_lower { c"lowest_id" } else { c"highest_id" };
    catalog::internal_function(name, &[TEXTOID, ANYELEMENTOID, TEXTOID, BOOLOID])
}

/// Sorting by the ID only breaks ties, so it will do if the time is the last key, or if the ID
/// comes next. PostgreSQL plans `min` and `max` as such a sort, so this serves them too,
/// if they have a layout: it plans no STABLE function that way.
fn sort_by_id(rel: Rel, decoders: &Decoders) {
    let keys = rel.query().sort_keys();
    let never_nulled = if keys.is_empty() { Vec::new() } else { rel.query().never_nulled() };
    for (i, key) in keys.iter().enumerate() {
        if let Some(time) = decoders.read(key.expr, &never_nulled)
            && time.layout.bits() < 64
            && let Some(is_descending) = key.is_descending()
            && keys.get(i + 1).is_none_or(|next| {
                next.expr.column() == Some(time.column)
                    && next.is_descending() == Some(is_descending)
            })
        {
            key.replace(build::copy(time.id), is_descending);
        }
    }
}

struct Router<'a> {
    decoders: &'a Decoders,
    never_nulled: &'a [Index],
}

impl Router<'_> {
    /// Conditions that mean what these do together, or `None` if none of these is on a time.
    fn rewrite(&self, conditions: Exprs) -> Option<Vec<NewExpr>> {
        backend::check_stack_depth();
        let mut ranges = Vec::new();
        let replace = |(place, condition): (usize, Expr)| match condition.shape() {
            Shape::Or(arms) => self.rewrite_arms(arms),
            _ => self.absorb(condition, place, &mut ranges),
        };
        let replacements = conditions.clone().enumerate().map(replace).collect();
        let mut all = rest_unchanged(conditions, replacements)?;
        for range in ranges {
            all[range.place].splice(..0, range.conditions()?);
        }
        Some(all.into_iter().flatten().collect())
    }

    fn rewrite_arms(&self, arms: Exprs) -> Option<Vec<NewExpr>> {
        let replacements = arms.clone().map(|arm| match arm.shape() {
            Shape::And(conditions) => self.rewrite(conditions),
            _ => self.rewrite(Exprs::from_iter([arm])),
        });
        rest_unchanged(arms.clone(), replacements.collect()).map(build::either)
    }

    /// Adds a comparison to the range of its column, and returns what must stay of it.
    fn absorb(
        &self,
        condition: Expr,
        place: usize,
        ranges: &mut Vec<Range>,
    ) -> Option<Vec<NewExpr>> {
        backend::check_for_interrupts();
        let (comparison, time, tests) = Comparison::readings(condition).find_map(|comparison| {
            let time = self.decoders.read(comparison.time, self.never_nulled)?;
            let is_own = |part: Expr| {
                part.bare_column().is_some_and(|column| column.relation == time.column.relation)
            };
            let tests = comparison.early_tests().filter(|_| !comparison.value.has_part(is_own))?;
            Some((comparison, time, tests))
        })?;
        let Comparison { is_by_date, test, value, .. } = comparison;
        let limits = tests.into_iter().map(|(test, value)| Limit { is_by_date, test, value });
        match ranges.iter_mut().find(|range| range.time.is_like(&time)) {
            Some(range) => range.limits.extend(limits),
            None => ranges.push(Range { time, place, limits: limits.collect() }),
        }
        Some(if test == Test::At && !value.is_fixed_in_scan() {
            // A hash join or a merge join needs it.
            vec![build::copy(condition)]
        } else if is_by_date {
            // The bounds of a date may be wider than it is.
            vec![build::unestimated(build::copy(condition))]
        } else {
            Vec::new()
        })
    }
}

/// Each condition's replacement, or a copy of it if it has none. `None` if none has one.
fn rest_unchanged(
    conditions: Exprs,
    replacements: Vec<Option<Vec<NewExpr>>>,
) -> Option<Vec<Vec<NewExpr>>> {
    let is_changed = replacements.iter().any(Option::is_some);
    let pairs = conditions.zip(replacements);
    is_changed
        .then(|| pairs.map(|(old, new)| new.unwrap_or_else(|| vec![build::copy(old)])).collect())
}

/// All that a list of conditions demands of the time of one column.
struct Range {
    time: Decoded,
    /// Where in the list its first comparison was. A later condition may count on that guard.
    place: usize,
    limits: Vec<Limit>,
}

struct Limit {
    is_by_date: bool,
    test: Test,
    value: NewExpr,
}

impl Range {
    /// `None` if the extension's script is not this library's.
    fn conditions(&self) -> Option<Vec<NewExpr>> {
        let signs: &[bool] = if self.time.layout.bits() == 64 { &[false, true] } else { &[false] };
        let arms: Option<Vec<_>> = signs.iter().map(|&negative| self.of_sign(negative)).collect();
        arms.map(build::either)
    }

    fn of_sign(&self, negative: bool) -> Option<Vec<NewExpr>> {
        let bounds = |is_lower, has_bound: fn(Test) -> bool| -> Option<Vec<_>> {
            let limits = self.limits.iter().filter(|limit| has_bound(limit.test));
            limits.map(|limit| self.bound(limit, is_lower, negative)).collect()
        };
        let mut lower = bounds(true, Test::has_lower_bound)?;
        let mut upper = bounds(false, Test::has_upper_bound)?;

        // An open end stops where the layout's IDs of this sign do.
        if lower.is_empty() && !negative {
            lower.push(constant(INT8OID, 0));
        }
        if upper.is_empty() && (negative || self.time.layout.bits() < 63) {
            let value = constant(TIMESTAMPTZOID, i64::MAX);
            let limit = Limit { is_by_date: false, test: Test::Until, value };
            upper.push(self.bound(&limit, false, negative)?);
        }
        let compare = |is_lower| move |to| build::compare(build::copy(self.time.id), is_lower, to);
        let lower = lower.into_iter().map(compare(true));
        Some(lower.chain(upper.into_iter().map(compare(false))).collect())
    }

    fn bound(&self, limit: &Limit, is_lower: bool, negative: bool) -> Option<NewExpr> {
        let test = [if limit.is_by_date { BY_DATE } else { "" }, limit.test.symbol()].concat();
        let value = limit.value.expr();
        let arguments = [
            build::text(test.as_bytes()),
            build::copy(value),
            build::text(self.time.given.map_or(b"", |text| text.bytes())),
            constant(BOOLOID, negative.into()),
        ];
        let bound = call(bound_function(is_lower)?, INT8OID, arguments);
        // It is STABLE only for the sake of the layout in force, and of the time zone.
        let is_constant = self.time.given.is_some() && value.is_never_null() && value.is_absolute();
        Some(if is_constant { build::evaluated(bound) } else { bound })
    }
}
