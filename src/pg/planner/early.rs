//! Working a value out before a scan, without adding an error to the query.
//!
//! The condition that has the value might never have been reached: the table may be empty, or
//! another condition may guard it. So each call in the value that can fail becomes an attempt
//! (`attempt.rs`), which gives null instead. Whoever uses such a value must take null for "any
//! row", and keep the condition, which then raises the error for just the rows that reach it.
//! That null must come through to the top, so a value is left alone if anything could hide it.
//!
//! A subquery can't be attempted, since one that has failed can't be run again. We take only
//! those that can't fail, and those that are nothing but a value.

use pgrx::pg_sys::{
    self, BOOLOID, CSTRINGOID, CoercionForm, INT4OID, INT8OID, NodeTag, OIDOID, Oid,
    TYPCATEGORY_DATETIME as DATETIME, TYPCATEGORY_NUMERIC as NUMERIC, TYPCATEGORY_RANGE as RANGE,
    TYPCATEGORY_TIMESPAN as TIMESPAN,
};

use super::attempt;
use super::build::{self, NewExpr, constant};
use super::plan::Query;
use crate::pg::catalog;
use crate::pg::catalog::expr::{Expr, Exprs};
use crate::pg::catalog::stored::Action;

/// A value that raises no error.
pub struct Early {
    pub value: NewExpr,
    /// Whether null may stand for an error.
    pub is_attempt: bool,
    /// Whether it attempts a call that takes a subtransaction.
    pub is_costly: bool,
    /// Whether it has taken the value out of a subquery.
    pub has_left_subquery: bool,
}

impl Query<'_> {
    /// `None` if the value can't be worked out early.
    pub fn early(self, value: Expr) -> Option<Early> {
        // SAFETY: the planner's state is live.
        let may_be_parallel = unsafe { (*(*self.0).glob).parallelModeOK };
        // The processes of a parallel query must prune alike.
        let early = self.early_in_leader(value)?;
        let differs = early.is_costly && !attempt::WORKS_IN_PARALLEL
            || early.has_left_subquery && !attempt::is_parallel_safe(early.value.expr());
        (!(differs && may_be_parallel)).then_some(early)
    }

    /// The same for a value that no parallel worker will work out.
    pub fn early_in_leader(self, value: Expr) -> Option<Early> {
        let mut early = Early {
            value: build::copy(value),
            is_attempt: false,
            is_costly: false,
            has_left_subquery: false,
        };
        if !value.is_from_clock() {
            early.value = self.attempted(value, &mut early)?;
        }
        Some(early)
    }

    fn attempted(self, value: Expr, found: &mut Early) -> Option<NewExpr> {
        let mut is_possible = value.is_repeatable();
        let new = build::mapped(value, |part| {
            is_possible = is_possible && !(found.is_attempt && hides_failure(part));
            let is_at_risk =
                is_possible && !self.is_harmless_part(part) && !self.always_succeeds(part);
            let other = is_at_risk.then(|| self.attempted_part(part, found))?;
            is_possible = other.is_some();
            other
        });
        is_possible.then_some(new)
    }

    /// A part that is made of constants and the clock need be attempted only once, which is now.
    fn always_succeeds(self, part: Expr) -> bool {
        let trial = || {
            let copy = build::copy(part);
            let mut unused = Early {
                value: build::null(BOOLOID),
                is_attempt: false,
                is_costly: false,
                has_left_subquery: false,
            };
            let has_value = build::is_not_null(self.attempted_part(copy.expr(), &mut unused)?);
            Some(
                build::evaluated(build::only_if(has_value, constant(INT8OID, 1)))
                    .expr()
                    .is_never_null(),
            )
        };
        part.is_from_clock() && trial() == Some(true)
    }

    fn attempted_part(self, part: Expr, found: &mut Early) -> Option<NewExpr> {
        if let Some(subquery) = self.subquery(part) {
            found.has_left_subquery = true;
            return self.attempted(subquery.lone_value()?, found);
        }
        let mut attempt = |function, result, arguments| {
            found.is_attempt = true;
            found.is_costly |= !attempt::is_pure(function);
            attempt::call(function, result, arguments, part)
        };
        let node = part.as_ptr();
        // SAFETY: each cast follows a test of the tag. The part is a copy that is being given up,
        // so its arguments are ours. The rest are catalog lookups.
        unsafe {
            let taken =
                |list| Exprs::new(list).map(|argument| NewExpr(argument.as_ptr())).collect();
            let result = || pg_sys::exprType(node);
            match (part.tag(), part.action()) {
                (NodeTag::T_FuncExpr, Action::Call(function)) => {
                    attempt(function, result(), taken((*node.cast::<pg_sys::FuncExpr>()).args))
                }
                (NodeTag::T_OpExpr, Action::Call(function)) => {
                    attempt(function, result(), taken((*node.cast::<pg_sys::OpExpr>()).args))
                }
                (NodeTag::T_CoerceViaIO, _) => {
                    let from = NewExpr((*node.cast::<pg_sys::CoerceViaIO>()).arg.cast());
                    let [mut output, mut input, mut element] = [Oid::INVALID; 3];
                    pg_sys::getTypeOutputInfo(pg_sys::exprType(from.0), &mut output, &mut false);
                    pg_sys::getTypeInputInfo(result(), &mut input, &mut element);
                    let mut arguments = vec![
                        attempt(output, CSTRINGOID, vec![from])?,
                        constant(OIDOID, element.to_u32().into()),
                        constant(INT4OID, -1),
                    ];
                    arguments.truncate(pg_sys::get_func_nargs(input) as usize);
                    attempt(input, result(), arguments)
                }
                _ => None,
            }
        }
    }
}

/// Whether a part might make a value of the null that an attempt below it has given.
fn hides_failure(part: Expr) -> bool {
    let (node, has_attempt) = (part.as_ptr(), |expr: Expr| expr.has_part(attempt::is_attempt));
    // SAFETY: each cast follows a test of the tag, and `args` are lists of expressions.
    unsafe {
        match (part.tag(), part.action()) {
            (NodeTag::T_List | NodeTag::T_RelabelType | NodeTag::T_CoerceViaIO, _) => false,
            (NodeTag::T_FuncExpr | NodeTag::T_OpExpr, Action::Call(it))
                if pg_sys::func_strict(it) =>
            {
                false
            }
            (NodeTag::T_NullIfExpr, _) => {
                Exprs::new((*node.cast::<pg_sys::OpExpr>()).args).skip(1).any(has_attempt)
            }
            (NodeTag::T_CoalesceExpr, _) => {
                let choices = Exprs::new((*node.cast::<pg_sys::CoalesceExpr>()).args);
                choices.clone().take(choices.count() - 1).any(has_attempt)
            }
            _ => has_attempt(part),
        }
    }
}

impl Expr<'_> {
    /// Whether it is made of constants and the clock. The planner works such a value out for its
    /// estimates anyway, and if it doesn't fail then, it won't later.
    pub fn is_from_clock(self) -> bool {
        let is_steady = |part: Expr| {
            part.tag() == NodeTag::T_SQLValueFunction && part.category() == DATETIME
                || part.function().is_some_and(catalog::is_clock)
                || !part.varies() && part.is_time_arithmetic()
        };
        self.is_repeatable() && !self.has_part(|part| !is_steady(part))
    }

    /// Whether it is a form that time routing takes: its columns and parameters are under
    /// nothing but the arithmetic of times.
    pub fn is_time_value(self) -> bool {
        !self.has_part(|part| !part.is_time_arithmetic() && part.has_part(Expr::varies))
    }

    fn varies(self) -> bool {
        matches!(self.tag(), NodeTag::T_Var | NodeTag::T_Param)
    }

    fn is_time_arithmetic(self) -> bool {
        // SAFETY: each cast pairs a tag with its struct.
        unsafe {
            if let Some(node) = self.cast::<pg_sys::OpExpr>(NodeTag::T_OpExpr) {
                let name = catalog::built_in_operator(node.opno).unwrap_or_default();
                return matches!(
                    (name.to_bytes(), self.category()),
                    (b"+" | b"-", DATETIME) | (b"*", TIMESPAN)
                );
            }
            if let Some(node) = self.cast::<pg_sys::FuncExpr>(NodeTag::T_FuncExpr) {
                let names = [c"date_trunc", c"make_interval", c"timezone"];
                return catalog::is_built_in(node.funcid)
                    && match node.funcformat {
                        CoercionForm::COERCE_EXPLICIT_CAST => self.category() == DATETIME,
                        CoercionForm::COERCE_IMPLICIT_CAST => true,
                        _ => catalog::is_built_in_as(node.funcid, &names),
                    };
            }
        }
        match self.tag() {
            _ if self.varies() => matches!(self.category(), DATETIME | TIMESPAN | NUMERIC | RANGE),
            NodeTag::T_Const
            | NodeTag::T_CoalesceExpr
            | NodeTag::T_MinMaxExpr
            | NodeTag::T_PlaceHolderVar
            | NodeTag::T_RelabelType
            | NodeTag::T_List => true,
            _ => false,
        }
    }

    fn category(self) -> u8 {
        catalog::type_category(self.sql_type())
    }
}
