//! The rows that an INSERT or a MERGE will store, before they are planned or meanwhile.
//!
//! By then the rewriter has resolved views and put in each column's default. One
//! expression for each column gives all rows of an INSERT, or of an action of a MERGE. If
//! the rows come from a VALUES list, those expressions refer to the list's cells.

pub mod kept;
mod query;
mod reshape;
mod row;

use std::iter::successors;

use pgrx::pg_sys::{self, CmdType, List, Node, NodeTag, Oid, RTEKind, RangeTblEntry};

pub use self::row::{CallSite, Row};
use super::build;
use super::parsed::Level;
use super::plan::{Query, Rel};
use crate::pg::catalog;
use crate::pg::catalog::expr::{Column, Expr, Exprs, cells};

#[derive(Clone, Copy)]
pub struct Insert<'p> {
    parse: *mut pg_sys::Query,
    /// `None` if planning has yet to begin.
    planning: Option<Query<'p>>,
}

impl<'p> Insert<'p> {
    /// `None` unless the query is an INSERT or a MERGE.
    pub fn of(query: Query<'p>) -> Option<Self> {
        // SAFETY: what `Query::new` was promised.
        let insert = Insert { parse: unsafe { (*query.0).parse }, planning: Some(query) };
        matches!(insert.parse().commandType, CmdType::CMD_INSERT | CmdType::CMD_MERGE)
            .then_some(insert)
    }

    /// `None` unless it is an INSERT, and no rule's action.
    pub fn before_planning(level: Level<'p>) -> Option<Self> {
        let insert = Insert { parse: level.0, planning: None };
        (insert.parse().commandType == CmdType::CMD_INSERT && !insert.is_from_rule())
            .then_some(insert)
    }

    pub fn is(self, level: Level) -> bool {
        self.parse == level.0
    }

    fn parse(&self) -> &pg_sys::Query {
        // SAFETY: the query lives for `'p`.
        unsafe { &*self.parse }
    }

    pub fn is_from_rule(self) -> bool {
        // SAFETY: the query lives for `'p`.
        unsafe { is_from_rule(self.parse) }
    }

    fn entry(self, number: i32) -> *mut RangeTblEntry {
        // SAFETY: the number is one that the query gave.
        unsafe { (*(*self.parse().rtable).elements.add(number as usize - 1)).ptr_value.cast() }
    }

    pub fn table(self) -> Oid {
        // SAFETY: these commands have a result relation.
        unsafe { (*self.entry(self.parse().resultRelation)).relid }
    }

    /// The table's CHECK expressions, validated or not.
    pub fn checks(self) -> Vec<catalog::Check<'p>> {
        // SAFETY: the planner holds a lock on each table of its range table.
        unsafe {
            let table = pg_sys::table_open(self.table(), pg_sys::NoLock as i32);
            let checks = catalog::checks(table, |_| true);
            pg_sys::table_close(table, pg_sys::NoLock as i32);
            checks
        }
    }

    /// The place in the range table and the entry of what an INSERT reads, if that is one
    /// item of this kind, with no condition.
    fn source(self, kind: RTEKind::Type) -> Option<(i32, *mut RangeTblEntry)> {
        // SAFETY: the query has a join tree, and the cast follows a test of the tag.
        unsafe {
            let from = &*self.parse().jointree;
            let item = cells::<Node>(from.fromlist).next()?;
            let is_alone = self.parse().commandType == CmdType::CMD_INSERT
                && from.quals.is_null()
                && (*from.fromlist).length == 1
                && pgrx::is_a(item, NodeTag::T_RangeTblRef);
            let number = is_alone.then(|| (*item.cast::<pg_sys::RangeTblRef>()).rtindex)?;
            Some((number, self.entry(number))).filter(|&(_, entry)| (*entry).rtekind == kind)
        }
    }

    fn own_row(self) -> Row<'p> {
        Row::new(self, self.parse().targetList)
    }

    /// Whether one of its columns, in any of its rows, calls `function`.
    pub fn calls(self, function: Oid) -> bool {
        let row = self.own_row();
        row.find_call(function).is_some() || row.lines_that_call(function).next().is_some()
    }

    /// The one row of an INSERT, or one for each action of a MERGE that inserts. If planning
    /// has begun, the planner must have preprocessed the target list.
    pub fn rows(self) -> impl Iterator<Item = Row<'p>> {
        // SAFETY: that list holds only MergeActions.
        let lists = unsafe {
            let actions = cells::<pg_sys::MergeAction>(self.parse().mergeActionList);
            let inserting = actions.filter(|&action| (*action).commandType == CmdType::CMD_INSERT);
            let is_insert = self.parse().commandType == CmdType::CMD_INSERT;
            let own = self.planning.map_or(self.parse().targetList, |it| (*it.0).processed_tlist);
            inserting.map(|action| (*action).targetList).chain(is_insert.then_some(own))
        };
        lists.map(move |targets| Row::new(self, targets))
    }

    /// Whether a copy of an expression might have another value. PostgreSQL's own test doesn't look
    /// into a subquery that has been planned, nor from there into the next. One that has yet to
    /// be planned would be run twice.
    fn is_volatile(self, expr: Expr) -> bool {
        let Some(root) = self.planning.map(|query| query.0) else {
            return expr.will_be_volatile() || !expr.is_repeatable();
        };
        // SAFETY: these only read. The cast pairs a tag with its struct, and a subplan's
        // number is that of its planner's state.
        unsafe {
            let roots = || cells::<pg_sys::PlannerInfo>((*(*root).glob).subroots);
            let is_within = |inner: *mut pg_sys::PlannerInfo, outer| {
                let mut chain = successors(inner.as_ref(), |root| root.parent_root.as_ref());
                chain.any(|root| std::ptr::eq(root, outer))
            };
            let has_volatile = |outer: *mut pg_sys::PlannerInfo| {
                let mut within = roots().filter(|&root| is_within(root, outer));
                within.any(|root| pg_sys::contain_volatile_functions((*root).parse.cast()))
            };
            pg_sys::contain_volatile_functions(expr.as_ptr())
                || expr.has_part(|part| {
                    let plan = part.cast::<pg_sys::SubPlan>(NodeTag::T_SubPlan);
                    plan.is_some_and(|p| {
                        roots().nth(p.plan_id as usize - 1).is_none_or(has_volatile)
                    })
                })
        }
    }
}

impl Rel<'_> {
    /// If it is a VALUES list, puts null in each cell that calls `function` and that nothing reads.
    /// The planner must have handed out the query's conditions.
    pub fn blank_unread_calls(self, function: Oid) {
        // SAFETY: the relation has its entry, which has NIL or a list of lists of expressions.
        unsafe {
            let entry = *(*self.query().0).simple_rte_array.add(self.number() as usize);
            // Citus keeps data of its own in that field of a table's entry.
            if (*entry).rtekind != RTEKind::RTE_VALUES {
                return;
            }
            let is_read = |index: usize| {
                // A rule reads the whole row only to be able to test a changed row again.
                let is_it = |column: Column| {
                    column.number == index as i16 + 1
                        || column.number == 0 && !is_from_rule((*self.query().0).parse)
                };
                let mut readers =
                    self.restrictions().exprs().chain(Expr::new((*(*self.rel).reltarget).exprs));
                readers.any(|reader| reader.has_part(|part| part.bare_column().is_some_and(is_it)))
            };
            for line in cells::<List>((*entry).values_lists) {
                for (index, cell) in Exprs::new(line).enumerate() {
                    if calls(cell, function) && !is_read(index) {
                        let null = build::null(pg_sys::exprType(cell.as_ptr()));
                        (*(*line).elements.add(index)).ptr_value = null.0.cast();
                    }
                }
            }
        }
    }
}

fn calls(expr: Expr, function: Oid) -> bool {
    expr.has_part(|part| part.function() == Some(function))
}

/// # Safety
/// The query is live.
unsafe fn is_from_rule(query: *mut pg_sys::Query) -> bool {
    use pg_sys::QuerySource::{QSRC_ORIGINAL, QSRC_PARSER};
    // SAFETY: the caller's promise.
    !matches!(unsafe { (*query).querySource }, QSRC_ORIGINAL | QSRC_PARSER)
}
