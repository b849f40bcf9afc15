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
//! - Nor does a serial ID, whose time is null unless a layout is given. The bounds leave it out.
//! - A bound never fails, and its value is one that is safe to evaluate early.
//! - A bound under the layout in force is worked out when the plan runs. Only which bounds there
//!   are depends on that layout's width, and a backend forgets its plans when the layout changes.
//!   A procedure that was running meanwhile finds that out during its next query, which thus still
//!   takes negative numbers for no IDs.

use std::cell::Cell;

use pgrx::pg_sys::{ANYELEMENTOID, BOOLOID, INT8OID, Index, Oid, TEXTOID, TIMESTAMPTZOID};
use snowflake_arith::time::span::Test;

use super::decoder::{Decoded, Decoders, SeenDecoders};
use crate::pg::catalog::expr::{Expr, Exprs, Shape};
use crate::pg::datum::Text;
use crate::pg::planner::Rel;
use crate::pg::planner::build::{self, NewExpr, call, constant};
use crate::pg::planner::comparison::Comparison;
use crate::pg::{backend, catalog};

/// What comes before the operator in a bound's first argument, if dates are compared.
pub const BY_DATE: &str = "date ";

pub fn when_set_up(rel: Rel, has_children: bool, seen: SeenDecoders) {
    match rel.parent() {
        // WHERE CURRENT OF fails unless its cursor opens every partition.
        None if has_children && rel.query().may_be_locking_cursor() => {}
        None => {
            let decoders = Decoders::new(rel, seen);
            rel.rewrite_in_query(&mut |conditions, never_nulled| {
                Router::new(&decoders, never_nulled, has_children).rewrite(conditions)
            });
        }
        // A UNION ALL has no hook of its own. This branch is about to inherit its conditions.
        Some(union) if union.is_union() => {
            let decoders = Decoders::new(union, seen);
            let router = Router::new(&decoders, &[], true);
            union.restrictions().rewrite(|conditions| router.rewrite(conditions));
        }
        Some(_) => {}
    }
}

/// An equality between two tables stays beside its bounds, and a join must not count both.
pub fn when_paths_are_made(rel: Rel) {
    let is_equality = |test: Text| {
        let symbol = test.bytes().strip_prefix(BY_DATE.as_bytes()).unwrap_or(test.bytes());
        Test::from_symbol(symbol) == Some(Test::At)
    };
    rel.join_conditions().discount(|condition| {
        let Shape::AtMost(left, right) = condition.shape() else { return false };
        let mut bounds = [left, right].into_iter().filter(|side| is_bound(*side));
        bounds.find_map(|bound| bound.arguments()?.next()?.text()).is_some_and(is_equality)
    });
}

/// A wrapper sends no call of a STABLE function to a foreign server, so each bound becomes a
/// parameter. So does a `snowflake_floor`, except under an OR: it can fail, and there another
/// condition may be guarding it.
pub fn send_bounds(rel: Rel, seen: SeenDecoders) {
    rel.make_parameters(|operand, is_whole| {
        is_bound(operand) || is_whole && operand.function().is_some_and(|f| seen.is_floor(f))
    });
}

/// The lowest ID that has a time under the layout in force.
pub fn first_id() -> Option<NewExpr> {
    let (test, ever) = (Test::From.symbol().as_bytes(), constant(TIMESTAMPTZOID, i64::MIN));
    let arguments = [build::text(test), ever, build::text(b""), constant(BOOLOID, 0)];
    Some(call(bound_function(true)?, INT8OID, arguments))
}

fn is_bound(expr: Expr) -> bool {
    let function = expr.function().filter(|&function| !catalog::is_built_in(function));
    function.is_some() && [true, false].map(bound_function).contains(&function)
}

fn bound_function(is_lower: bool) -> Option<Oid> {
    let name = if is_lower { c"lowest_id" } else { c"highest_id" };
    catalog::internal_function(name, &[TEXTOID, ANYELEMENTOID, TEXTOID, BOOLOID])
}

struct Router<'a, 'p> {
    decoders: &'a Decoders<'p>,
    never_nulled: &'a [Index],
    has_children: bool,
    /// The column of the latest comparison that was absorbed.
    latest_id: Cell<Option<Expr<'p>>>,
}

impl<'a, 'p> Router<'a, 'p> {
    fn new(decoders: &'a Decoders<'p>, never_nulled: &'a [Index], has_children: bool) -> Self {
        Router { decoders, never_nulled, has_children, latest_id: Cell::new(None) }
    }

    /// Conditions that mean what these do together, or `None` if none of these is on a time.
    fn rewrite(&self, conditions: Exprs<'p>) -> Option<Vec<NewExpr>> {
        backend::check_stack_depth();
        let mut ranges = Vec::new();
        let replace = |(place, condition): (usize, Expr<'p>)| match condition.shape() {
            Shape::Or(arms) => self.rewrite_arms(arms),
            _ => self.absorb(condition, place, &mut ranges),
        };
        let replacements = conditions.clone().enumerate().map(replace).collect();
        let mut all = rest_unchanged(conditions, replacements)?;
        for range in ranges {
            all[range.place].splice(..0, range.conditions()?);
        }
        let mut all: Vec<_> = all.into_iter().flatten().collect();
        all.extend(self.keep_default_partition(&all));
        Some(all)
    }

    /// Given only an OR of ranges and `id IS NOT NULL`, which `min` and `max` add, minor releases
    /// such as 15.18 prune a DEFAULT partition that has matching rows. Any comparison of the ID
    /// beside the OR prevents that, so this is one that every ID passes.
    fn keep_default_partition(&self, conditions: &[NewExpr]) -> Option<NewExpr> {
        let id = self.latest_id.get().filter(|_| self.has_children)?;
        let is_or_of_ranges = |condition: &NewExpr| {
            matches!(condition.expr().shape(), Shape::Or(_)) && condition.expr().fails_for_null(id)
        };
        let always = || build::compare(build::copy(id), true, constant(INT8OID, i64::MIN));
        conditions.iter().any(is_or_of_ranges).then(always)
    }

    fn rewrite_arms(&self, arms: Exprs<'p>) -> Option<Vec<NewExpr>> {
        let replacements = arms.clone().map(|arm| match arm.shape() {
            Shape::And(conditions) => self.rewrite(conditions),
            _ => self.rewrite(Exprs::from_iter([arm])),
        });
        rest_unchanged(arms.clone(), replacements.collect()).map(build::either)
    }

    /// Adds a comparison to the range of its column, and returns what must stay of it.
    fn absorb(
        &self,
        condition: Expr<'p>,
        place: usize,
        ranges: &mut Vec<Range<'p>>,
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
        self.latest_id.set(Some(time.id));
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
struct Range<'p> {
    time: Decoded<'p>,
    /// Where in the list its first comparison was. A later condition may count on that guard.
    place: usize,
    limits: Vec<Limit>,
}

struct Limit {
    is_by_date: bool,
    test: Test,
    value: NewExpr,
}

impl Range<'_> {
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
            lower.push(if self.time.given.is_some() { constant(INT8OID, 0) } else { first_id()? });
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
