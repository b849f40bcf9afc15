//! Planning a condition on the time of an ID as one on the ID itself.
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
//! - A bound is worked out before the scan, and adds no error. See `pg/planner/early.rs`.

use std::cell::Cell;

use pgrx::pg_sys::{INT8OID, Index};
use snowflake_arith::time::span::{Limit, Test};

use super::decoder::{Decoders, SeenDecoders};
use super::range::{self, Range};
use super::routed;
use crate::pg::backend;
use crate::pg::catalog::expr::{Expr, Exprs, Shape};
use crate::pg::planner::Rel;
use crate::pg::planner::build::{self, NewExpr, constant};
use crate::pg::planner::comparison::Comparison;

/// The most ORs above a condition that is routed. PostgreSQL's search for ways to use an index
/// grows with the square of that.
const MAX_DEPTH: usize = 16;

pub fn when_set_up(rel: Rel, has_children: bool, seen: SeenDecoders) {
    match rel.parent() {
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
    if rel.query().may_scroll() {
        rel.keep_scrollable(|column| routed::has_column(rel, column));
    }
}

/// An equality between two tables stays beside its bounds, and a join must not count both.
pub fn when_paths_are_made(rel: Rel) {
    rel.join_conditions().discount(|condition| {
        let Shape::AtMost(left, right) = condition.shape() else { return false };
        [left, right].into_iter().find_map(range::limit_of).is_some_and(|it| it.test == Test::At)
    });
}

struct Router<'a, 'p> {
    decoders: &'a Decoders<'p>,
    never_nulled: &'a [Index],
    has_children: bool,
    /// The column of the latest comparison that was absorbed.
    latest_id: Cell<Option<Expr<'p>>>,
}

/// A range, and where in its list its first comparison was. A later condition may count on that guard.
type Ranges<'p> = Vec<(usize, Range<'p>)>;

impl<'a, 'p> Router<'a, 'p> {
    fn new(decoders: &'a Decoders<'p>, never_nulled: &'a [Index], has_children: bool) -> Self {
        Router { decoders, never_nulled, has_children, latest_id: Cell::new(None) }
    }

    /// Conditions that mean what these do together, or `None` if none of these is on a time.
    /// Whatever reads a whole condition is done here and not at each level, to stay linear.
    fn rewrite(&self, conditions: Exprs<'p>) -> Option<Vec<NewExpr>> {
        let mut all = build::tidied(self.rewrite_all(conditions, 0)?);
        let ors = all.iter().map(NewExpr::expr).filter(|it| matches!(it.shape(), Shape::Or(_)));
        all.extend(self.keep_default_partition(ors));
        Some(all)
    }

    /// Given only an OR of ranges and `id IS NOT NULL`, which `min` and `max` add, minor releases
    /// such as 15.18 prune a DEFAULT partition that has matching rows. Any comparison of the ID
    /// beside the OR prevents that. This is one that every ID passes, if one of `conditions` needs an ID.
    fn keep_default_partition<'e>(
        &self,
        mut conditions: impl Iterator<Item = Expr<'e>>,
    ) -> Option<NewExpr> {
        let id = self.latest_id.get().filter(|_| self.has_children)?;
        let always = || build::compare(build::copy(id), true, constant(INT8OID, i64::MIN));
        conditions.any(|condition| condition.fails_for_null(id)).then(always)
    }

    fn rewrite_all(&self, conditions: Exprs<'p>, depth: usize) -> Option<NewExpr> {
        let mut ranges = Vec::new();
        let replace = |(place, condition): (usize, Expr<'p>)| match condition.shape() {
            Shape::Or(arms) => self.rewrite_any(arms, depth + 1),
            _ => self.absorb(condition, place, &mut ranges),
        };
        let replacements = conditions.clone().enumerate().map(replace).collect();
        let mut all: Vec<_> =
            rest_unchanged(conditions, replacements)?.map(|it| vec![it]).collect();
        for (place, range) in ranges {
            all[place].insert(0, range.condition()?);
        }
        Some(build::and(all.into_iter().flatten()))
    }

    fn rewrite_any(&self, arms: Exprs<'p>, depth: usize) -> Option<NewExpr> {
        (depth <= MAX_DEPTH).then_some(())?;
        let replacements = arms.clone().map(|arm| match arm.shape() {
            Shape::And(conditions) => {
                let new = self.rewrite_all(conditions.clone(), depth)?;
                let tests = conditions.filter(|condition| condition.is_null_test());
                Some(build::and([new].into_iter().chain(self.keep_default_partition(tests))))
            }
            _ => self.rewrite_all(Exprs::from_iter([arm]), depth),
        });
        rest_unchanged(arms.clone(), replacements.collect()).map(build::or)
    }

    /// Adds a comparison to the range of its column, and returns what must stay of it.
    fn absorb(
        &self,
        condition: Expr<'p>,
        place: usize,
        ranges: &mut Ranges<'p>,
    ) -> Option<NewExpr> {
        backend::check_for_interrupts();
        let (comparison, time) = Comparison::readings(condition).find_map(|comparison| {
            let time = self.decoders.read(comparison.time, self.never_nulled)?;
            let is_own = |part: Expr| {
                part.bare_column().is_some_and(|column| column.relation == time.column.relation)
            };
            (!comparison.value.has_part(is_own)).then_some((comparison, time))
        })?;
        let Comparison { is_by_date, test, value, .. } = comparison;
        let ends = comparison.ends_of_range();
        let (mut limits, mut successes) = (Vec::new(), Vec::new());
        for (test, value) in ends.map_or(vec![(test, value)], Vec::from) {
            let query = self.decoders.rel.query();
            let mut early = value.is_time_value().then(|| query.early(value))??;
            // A filter would work it out for each row.
            if (early.is_costly || early.has_left_subquery) && value.is_fixed_in_scan() {
                early.value = query.parameter(early.value)?;
            }
            if early.is_attempt {
                successes.push(build::is_not_null(build::copy(early.value.expr())));
            }
            let is_open_if_null = early.is_attempt || ends.is_some();
            limits.push((Limit { test, is_by_date, is_open_if_null }, early.value));
        }

        self.latest_id.set(Some(time.id));
        routed::add(self.decoders.rel, time.column.number);
        match ranges.iter_mut().find(|(_, range)| range.time.is_like(&time)) {
            Some((_, range)) => range.limits.extend(limits),
            None => ranges.push((place, Range { time, limits })),
        }
        Some(if test == Test::At && !value.is_fixed_in_scan() {
            // A hash join or a merge join needs it.
            build::copy(condition)
        } else if is_by_date {
            // The bounds of a date may be wider than it is.
            build::unestimated(build::copy(condition))
        } else if successes.is_empty() {
            build::and([])
        } else {
            build::unestimated(build::or([build::and(successes), build::copy(condition)]))
        })
    }
}

/// Each condition's replacement, or a copy of it if it has none. `None` if none has one.
fn rest_unchanged(
    conditions: Exprs,
    replacements: Vec<Option<NewExpr>>,
) -> Option<impl Iterator<Item = NewExpr>> {
    let is_changed = replacements.iter().any(Option::is_some);
    let pairs = conditions.zip(replacements);
    is_changed.then(|| pairs.map(|(old, new)| new.unwrap_or_else(|| build::copy(old))))
}
