//! The conditions on a foreign table, just before its wrapper picks those that it can send.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, JoinType, NodeTag, RestrictInfo, SpecialJoinInfo, TIMESTAMPTZOID};

use super::build;
use super::plan::Rel;
use crate::pg::catalog::expr::{Expr, cells};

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
    /// `is_chosen` is also told whether the operator is a whole condition, not part of one. The
    /// result is whether there was any.
    pub fn make_parameters(self, is_chosen: impl Fn(Expr, bool) -> bool) -> bool {
        let (query, mut has_any) = (self.query(), false);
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
                            && let Some(parameter) = query.parameter(build::copy(operand))
                        {
                            // The RestrictInfo remembers the answer.
                            let inner = JoinType::JOIN_INNER;
                            pg_sys::clause_selectivity(query.0, info.cast(), 0, inner, null_mut());
                            (*cell, has_any) = (parameter.0.cast(), true);
                        }
                    }
                    false
                });
            }
        }
        has_any
    }

    /// postgres_fdw sends a join only if it can send all conditions on the tables, and it writes
    /// some semi-joins wrongly. So in a query that has one, this adds a condition that it can't send.
    pub fn keep_semi_joins_local(self) {
        // SAFETY: that list holds SpecialJoinInfos.
        let has_one = unsafe {
            let mut joins = cells::<SpecialJoinInfo>((*self.query().0).join_info_list);
            joins.any(|join| (*join).jointype == JoinType::JOIN_SEMI)
        };
        if has_one {
            let now = build::call(pg_sys::F_NOW, TIMESTAMPTZOID, []);
            self.restrictions().add_implied(build::is_not_null(now));
        }
    }
}
