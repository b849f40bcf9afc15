//! Conditions that compare a `timestamptz` with a value.

use pgrx::pg_sys::{self, NodeTag, Oid};
use snowflake_arith::time::span::Test;

use super::build;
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

    /// If the value is `tstzrange(a, b)`, a test against each end, where null is an open end.
    pub fn ends_of_range(self) -> Option<[(Test, Expr<'p>); 2]> {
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
        Some([(from, lower), (until, upper)])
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
}
