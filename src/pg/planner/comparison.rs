//! Conditions that compare a `timestamptz` with a value.

use pgrx::pg_sys::{
    self, CoercionForm, NodeTag, Oid, TYPCATEGORY_DATETIME as DATETIME,
    TYPCATEGORY_NUMERIC as NUMERIC, TYPCATEGORY_RANGE as RANGE, TYPCATEGORY_TIMESPAN as TIMESPAN,
};
use snowflake_arith::time::span::Test;

use super::build::{self, NewExpr};
use crate::pg::catalog;
use crate::pg::catalog::expr::{Expr, Exprs};

/// `datetime_ops`, for which PostgreSQL's headers have no name.
const DATETIME_FAMILY: Oid = Oid::from_u32(434);

/// `time test value`, or `time::date test value`.
#[derive(Clone, Copy)]
pub struct Comparison<'p> {
    pub time: Expr<'p>,
    pub is_by_date: bool,
    pub test: Test,
    /// A `timestamptz`, a `timestamp`, a `date` or a `tstzrange`.
    pub value: Expr<'p>,
}

impl<'p> Comparison<'p> {
    /// The ways to read `condition` as one: as it stands, and from right to left.
    pub fn readings(condition: Expr<'p>) -> impl Iterator<Item = Self> {
        // SAFETY: the cast pairs a tag with its struct, whose arguments are expressions.
        let operands = unsafe {
            let node = condition.cast::<pg_sys::OpExpr>(NodeTag::T_OpExpr);
            node.and_then(|node| Some((node.opno, Exprs::new(node.args).exactly()?)))
        };
        operands.into_iter().flat_map(|(operator, [left, right])| {
            let reversed = || {
                // SAFETY: a catalog lookup, which returns the invalid OID if there is none.
                Self::new(right, || unsafe { pg_sys::get_commutator(operator) }, left)
            };
            Self::new(left, || operator, right).into_iter().chain(reversed())
        })
    }

    fn new(left: Expr<'p>, operator: impl FnOnce() -> Oid, value: Expr<'p>) -> Option<Self> {
        let is_by_date = left.function() == Some(pg_sys::F_DATE_TIMESTAMPTZ.into());
        let time = if is_by_date { left.arguments()?.next()? } else { left };
        // SAFETY: the node is an expression.
        if unsafe { pg_sys::exprType(time.as_ptr()) } != pg_sys::TIMESTAMPTZOID {
            return None;
        }
        let test = test_of(operator())?;
        let fits = match (is_by_date, test) {
            (true, _) => value.sql_type() == pg_sys::DATEOID,
            (false, Test::Within) => value.sql_type() == pg_sys::TSTZRANGEOID,
            (false, _) => true,
        };
        fits.then_some(Comparison { time, is_by_date, test, value })
    }

    /// The same as tests against values that are safe to evaluate early. `None` if there are
    /// no such values.
    pub fn early_tests(self) -> Option<Vec<(Test, NewExpr)>> {
        match self.value.is_safe_early() {
            true => Some(vec![(self.test, build::copy(self.value))]),
            false => self.ends_of_range(),
        }
    }

    /// `tstzrange(a, b)` fails if `a` is the later, so its ends are taken one at a time.
    fn ends_of_range(self) -> Option<Vec<(Test, NewExpr)>> {
        let mut arguments = self.value.arguments()?;
        let (lower, upper) = (arguments.next()?, arguments.next()?);
        let brackets = match self.value.function()?.to_u32() {
            pg_sys::F_TSTZRANGE_TIMESTAMPTZ_TIMESTAMPTZ => b"[)",
            pg_sys::F_TSTZRANGE_TIMESTAMPTZ_TIMESTAMPTZ_TEXT => arguments.next()?.text()?.bytes(),
            _ => return None,
        };
        let (from, until) = match brackets {
            b"[)" => (Test::From, Test::Before),
            b"[]" => (Test::From, Test::Until),
            b"(]" => (Test::After, Test::Until),
            b"()" => (Test::After, Test::Before),
            _ => return None,
        };
        // A null end is an open one.
        let end = |value: Expr, infinity| {
            let open = build::constant(pg_sys::TIMESTAMPTZOID, infinity);
            let either = || build::coalesce(pg_sys::TIMESTAMPTZOID, [build::copy(value), open]);
            value.is_safe_early().then(either)
        };
        Some(vec![(from, end(lower, i64::MIN)?), (until, end(upper, i64::MAX)?)])
    }
}

fn test_of(operator: Oid) -> Option<Test> {
    if operator.to_u32() == pg_sys::OID_RANGE_ELEM_CONTAINED_OP {
        return Some(Test::Within);
    }
    // SAFETY: a catalog lookup, which returns 0 for any other family's operator.
    match unsafe { pg_sys::get_op_opfamily_strategy(operator, DATETIME_FAMILY) } as u32 {
        _ if !catalog::is_built_in(operator) => None,
        pg_sys::BTLessStrategyNumber => Some(Test::Before),
        pg_sys::BTLessEqualStrategyNumber => Some(Test::Until),
        pg_sys::BTEqualStrategyNumber => Some(Test::At),
        pg_sys::BTGreaterEqualStrategyNumber => Some(Test::From),
        pg_sys::BTGreaterStrategyNumber => Some(Test::After),
        _ => None,
    }
}

impl Expr<'_> {
    /// Whether this condition is sure not to hold where `operand` is null.
    pub fn fails_for_null(self, operand: Expr) -> bool {
        let claim = build::list([build::is_not_null(build::copy(operand))]);
        // SAFETY: takes two lists of conditions, and only reads them.
        unsafe { pg_sys::predicate_implied_by(claim, build::list([build::copy(self)]), false) }
    }

    /// Whether it is of a type that means the same in every time zone.
    pub fn is_absolute(self) -> bool {
        matches!(self.sql_type(), pg_sys::TIMESTAMPTZOID | pg_sys::TSTZRANGEOID)
    }

    /// Whether a scan may evaluate it once, before it has seen a row.
    ///
    /// The condition that has it might never have been reached, so it must not be one that can
    /// fail. What has no column and no parameter will do, since the planner evaluates that for
    /// its estimates anyway. So will moving a time by an interval, which fails only beyond the
    /// calendar.
    fn is_safe_early(self) -> bool {
        let varies = |part: Expr| matches!(part.tag(), NodeTag::T_Var | NodeTag::T_Param);
        self.is_repeatable()
            && !self.has_part(|part| !part.is_time_arithmetic() && part.has_part(varies))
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
                const SAFE: [&[u8]; 3] = [b"date_trunc", b"make_interval", b"timezone"];
                let is_listed = |s: catalog::Signature| SAFE.contains(&s.name.to_bytes());
                let is_safe = match node.funcformat {
                    CoercionForm::COERCE_EXPLICIT_CAST => self.category() == DATETIME,
                    // These only widen.
                    CoercionForm::COERCE_IMPLICIT_CAST => true,
                    _ => catalog::signature(node.funcid).is_some_and(is_listed),
                };
                return is_safe && catalog::is_built_in(node.funcid);
            }
        }
        match self.tag() {
            NodeTag::T_Var | NodeTag::T_Param => {
                matches!(self.category(), DATETIME | TIMESPAN | NUMERIC | RANGE)
            }
            NodeTag::T_Const
            | NodeTag::T_CoalesceExpr
            | NodeTag::T_MinMaxExpr
            | NodeTag::T_PlaceHolderVar
            | NodeTag::T_RelabelType
            | NodeTag::T_List => true,
            _ => false,
        }
    }

    /// The category of its type.
    fn category(self) -> u8 {
        let mut category = 0;
        // SAFETY: a catalog lookup, of a type that exists.
        unsafe { pg_sys::get_type_category_preferred(self.sql_type(), &mut category, &mut false) };
        category as u8
    }
}
