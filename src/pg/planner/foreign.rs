//! The conditions on a foreign table, just before its wrapper picks those that it can send.

use std::ptr::null_mut;

use pgrx::PgBox;
use pgrx::pg_sys::{self, JoinType, Node, NodeTag, PlannerInfo, RestrictInfo};

use super::build::{self, NewExpr};
use super::plan::Rel;
use crate::pg::catalog::expr::{Expr, cells};

// pgrx has no bindings for optimizer/subselect.h.
unsafe extern "C-unwind" {
    fn SS_process_sublinks(root: *mut PlannerInfo, expr: *mut Node, is_qual: bool) -> *mut Node;
}

impl Rel<'_> {
    /// If it is a foreign table, has the planner call `sizer` in place of the wrapper's
    /// GetForeignRelSize. That is the first moment at which a partition has its conditions.
    pub fn intercept_sizing(self, sizer: pg_sys::GetForeignRelSize_function) {
        // SAFETY: the relation is live, and has a copy of the wrapper's callbacks to itself.
        unsafe {
            let routine = (*self.rel).fdwroutine.as_mut();
            // Another extension may have had the same idea, and we could not call it.
            let address = |sizer: pg_sys::GetForeignRelSize_function| sizer.map(|f| f as usize);
            let is_own = |r: &&mut pg_sys::FdwRoutine| {
                address(r.GetForeignRelSize) == address(self.wrappers_sizer())
            };
            if let Some(routine) = routine.filter(is_own) {
                routine.GetForeignRelSize = sizer;
            }
        }
    }

    /// The GetForeignRelSize of a foreign table's wrapper.
    pub fn wrappers_sizer(self) -> pg_sys::GetForeignRelSize_function {
        // SAFETY: a catalog lookup, which raises an error unless it is a foreign table.
        unsafe { (*pg_sys::GetFdwRoutineByServerId((*self.rel).serverid)).GetForeignRelSize }
    }

    /// Turns chosen operands in its conditions into `(SELECT operand)`. That is worked out
    /// here, once, and a wrapper can send it as a parameter. The estimates stay as they were.
    ///
    /// `is_chosen` is also told whether the operator is a whole condition, not part of one.
    pub fn make_parameters(self, is_chosen: impl Fn(Expr, bool) -> bool) {
        let root = self.query().0;
        // SAFETY: the list holds only RestrictInfos, whose expressions are the planner's to
        // change. An operand is replaced by one of the same type, before the walk gets to it.
        unsafe {
            for info in cells::<RestrictInfo>((*self.rel).baserestrictinfo) {
                let Some(condition) = Expr::new((*info).clause) else { continue };
                condition.has_part(|part| {
                    let operator = part.cast::<pg_sys::OpExpr>(NodeTag::T_OpExpr);
                    let Some(operands) = operator.and_then(|o| o.args.as_ref()) else {
                        return false;
                    };
                    for i in 0..operands.length as usize {
                        let cell = &mut (*operands.elements.add(i)).ptr_value;
                        let is_whole = part.as_ptr() == condition.as_ptr();
                        if let Some(operand) = Expr::new(*cell)
                            && is_chosen(operand, is_whole)
                            && operand.is_fixed_in_scan()
                        {
                            // The RestrictInfo remembers the answer.
                            let inner = JoinType::JOIN_INNER;
                            pg_sys::clause_selectivity(root, info.cast(), 0, inner, null_mut());
                            *cell = parameter(root, build::copy(operand)).0.cast();
                        }
                    }
                    false
                });
            }
        }
    }
}

/// # Safety
/// `root` is planning a query, and `value` has no column.
unsafe fn parameter(root: *mut PlannerInfo, value: NewExpr) -> NewExpr {
    // SAFETY: the nodes start out zeroed, and get each field that must not be 0.
    unsafe {
        let mut query = PgBox::<pg_sys::Query>::alloc_node(NodeTag::T_Query);
        (query.commandType, query.canSetTag) = (pg_sys::CmdType::CMD_SELECT, true);
        query.jointree = pg_sys::makeFromExpr(null_mut(), null_mut());
        let target = pg_sys::makeTargetEntry(value.0.cast(), 1, null_mut(), false);
        query.targetList = pg_sys::lappend(null_mut(), target.cast());

        let mut link = PgBox::<pg_sys::SubLink>::alloc_node(NodeTag::T_SubLink);
        (link.subLinkType, link.location) = (pg_sys::SubLinkType::EXPR_SUBLINK, -1);
        link.subselect = query.into_pg().cast();
        let (root, link) = (owner_of_subqueries(root), link.into_pg().cast());
        NewExpr(pg_sys::ffi::pg_guard_ffi_boundary(|| SS_process_sublinks(root, link, false)))
    }
}

/// PostgreSQL tries `min` and `max` as a query of their own, whose plan can have no InitPlan. So
/// one goes to the query that has the aggregate. Only then has a query's parent listed its
/// aggregates without having set up its relations.
///
/// # Safety
/// `root` is planning a query.
unsafe fn owner_of_subqueries(root: *mut PlannerInfo) -> *mut PlannerInfo {
    // SAFETY: the caller's promise. A parent outlives its subqueries.
    match unsafe { (*root).parent_root.as_mut() } {
        Some(parent) if !parent.agginfos.is_null() && parent.simple_rel_array.is_null() => parent,
        _ => root,
    }
}
