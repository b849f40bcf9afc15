//! Reshaping an INSERT ... SELECT, so that Citus works out its new values rightly, and on this node.

use std::ptr::null_mut;

use pgrx::PgBox;
use pgrx::pg_sys::{self, List, NodeTag, Oid, RTEKind, RangeTblEntry, TargetEntry};

use super::reshape::{column_name, name_columns, read_from};
use super::{Insert, calls};
use crate::pg::catalog::citus;
use crate::pg::catalog::expr::{Expr, cells};
use crate::pg::planner::build::{self, NewExpr};

impl Insert<'_> {
    pub fn reads_query(self) -> bool {
        self.source(RTEKind::RTE_SUBQUERY).is_some()
    }

    /// For an INSERT that reads a query, puts two more around that. The inner one has a column for
    /// each target, and the outer one has the row as `change` leaves it, which is worked out on this
    /// node. Planning must not have begun.
    ///
    /// Under a WITH, Citus 14 lifts a volatile target out of the outer query without renumbering the
    /// columns that it reads. Both queries number theirs alike, so it finds the same values.
    pub fn within_query<T>(self, change: impl FnOnce() -> T) -> T {
        let Some((_, entry)) = self.source(RTEKind::RTE_SUBQUERY) else { return change() };
        // SAFETY: such an entry has a query, which is ours to change.
        let source = unsafe { &mut *(*entry).subquery };
        // With an OFFSET, Citus plans it by itself, and so routes and sorts it as it would have.
        if citus::is_loaded() && source.limitOffset.is_null() {
            source.limitOffset = build::constant(pg_sys::INT8OID, 0).0;
        }
        // SAFETY: the list holds targets with expressions. The parser has given the INSERT its own
        // copy of each literal without a type, which Citus could not store.
        unsafe {
            for target in cells::<TargetEntry>(source.targetList) {
                if pg_sys::exprType((*target).expr.cast()) == pg_sys::UNKNOWNOID {
                    (*target).expr = build::null(pg_sys::INT4OID).0.cast();
                }
            }
        }
        self.move_targets_into_query(|expr| !expr.reads_no_row());
        let result = change();
        // SAFETY: these are the targets of the INSERT.
        unsafe { keep_on_this_node(self.parse().targetList, |expr| self.is_volatile(expr)) };
        self.move_targets_into_query(|_| true);
        result
    }

    /// Has Citus work out here, and not on the shards, those results of the query that it reads which
    /// call `function`.
    pub fn call_on_this_node(self, function: Oid) {
        if let Some((_, entry)) = self.source(RTEKind::RTE_SUBQUERY) {
            // SAFETY: such an entry has a query, which is ours to change.
            unsafe {
                keep_on_this_node((*(*entry).subquery).targetList, |expr| calls(expr, function))
            };
        }
    }

    /// A target that stays must read no column. It has a null in the new query.
    fn move_targets_into_query(self, moves: impl Fn(Expr) -> bool) {
        let Some((source, entry)) = self.source(RTEKind::RTE_SUBQUERY) else { return };
        // SAFETY: the nodes start out zeroed, and get each field that must not be 0. The old query
        // is now one level further from any WITH that it reads. A target has an expression.
        unsafe {
            let mut query = PgBox::<pg_sys::Query>::alloc_node(NodeTag::T_Query);
            let mut from = PgBox::<pg_sys::RangeTblRef>::alloc_node(NodeTag::T_RangeTblRef);
            let inner = pg_sys::copyObjectImpl(entry.cast()).cast::<RangeTblEntry>();
            pg_sys::IncrementVarSublevelsUp((*inner).subquery.cast(), 1, 1);
            ((*inner).inFromCl, from.rtindex) = (true, 1);
            (query.commandType, query.canSetTag) = (pg_sys::CmdType::CMD_SELECT, true);
            query.rtable = pg_sys::lappend(null_mut(), inner.cast());
            query.jointree = pg_sys::makeFromExpr(
                pg_sys::lappend(null_mut(), from.into_pg().cast()),
                null_mut(),
            );

            let mut count = 0;
            for target in self.own_row().targets() {
                count += 1;
                let mut expr = (*target).expr;
                if Expr::new(expr).is_some_and(&moves) {
                    read_from(source, count, target);
                    pg_sys::ChangeVarNodes(expr.cast(), source, 1, 0);
                } else {
                    expr = build::null(pg_sys::INT4OID).0.cast();
                }
                let new = pg_sys::makeTargetEntry(expr, count, column_name(count), false);
                query.targetList = pg_sys::lappend(query.targetList, new.cast());
            }
            name_columns(entry, c"*SELECT*", count);
            (*entry).subquery = query.into_pg();
        }
    }
}

/// Citus sends no target to the shards that calls `nextval`. So each one that `is_wanted` gets such
/// a call, which is never made.
///
/// # Safety
/// The list holds targets, and is ours to change.
unsafe fn keep_on_this_node(targets: *mut List, is_wanted: impl Fn(Expr) -> bool) {
    let is_draw = |part: Expr| {
        part.tag() == NodeTag::T_NextValueExpr || part.function() == Some(pg_sys::F_NEXTVAL.into())
    };
    // SAFETY: the caller's promise. A target has an expression.
    unsafe {
        for target in cells::<TargetEntry>(targets).filter(|_| citus::is_loaded()) {
            let Some(expr) =
                Expr::new((*target).expr).filter(|&it| is_wanted(it) && !it.has_part(is_draw))
            else {
                continue;
            };
            let process = build::call(pg_sys::F_PG_BACKEND_PID, pg_sys::INT4OID, []);
            let draw = build::call(
                pg_sys::F_NEXTVAL,
                pg_sys::INT8OID,
                [build::constant(pg_sys::REGCLASSOID, 0)],
            );
            let always = build::or([build::is_not_null(process), build::is_null(draw)]);
            let case = build::only_if(always, NewExpr(expr.as_ptr())).0;
            pg_sys::exprSetCollation(case, pg_sys::exprCollation(expr.as_ptr()));
            (*target).expr = case.cast();
        }
    }
}
