//! The genes that the values in a condition have, and the condition that a row has one of them.

use pgrx::pg_sys::{self, INT8OID, Oid};
use snowflake_arith::genes::gene::{self, GeneSet};

use crate::genes::infer::MAX_STABLE;
use crate::genes::link::Partner;
use crate::genes::reading::Form;
use crate::pg::catalog::expr::{Column, Expr, Shape};
use crate::pg::planner::build::{self, NewExpr, call, constant};
use crate::pg::planner::parsed::Statement;
use crate::pg::planner::value::{Scalar, Value};

/// `column = value`, or `column = ANY (value)`, where the value reads no row.
#[derive(Clone, Copy)]
pub struct Comparison<'p> {
    pub column: Column,
    value: Expr<'p>,
    pub is_list: bool,
}

impl<'p> Comparison<'p> {
    pub fn of(condition: Expr<'p>) -> Option<Self> {
        let new = |column: Expr, value: Expr<'p>, is_list| {
            let column = column.column()?;
            value.reads_no_row().then_some(Comparison { column, value, is_list })
        };
        match condition.shape() {
            Shape::Equal(left, right) => {
                new(left, right, false).or_else(|| new(right, left, false))
            }
            Shape::In(tested, array) => new(tested, array, true),
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct Genes<'p> {
    known: GeneSet,
    /// Values that the planner or the executor will work out, and how they hold their genes.
    later: Vec<(Expr<'p>, Form)>,
}

impl<'p> Genes<'p> {
    /// Those of the values that a partner is compared with. A value that might fail is left alone
    /// if it `may_be_guarded`, since a copy of it could be worked out ahead of the guard.
    pub fn of(
        statement: &Statement<'p>,
        comparison: Comparison<'p>,
        partner: Partner,
        may_be_guarded: bool,
    ) -> Option<Self> {
        let fixed =
            statement.fixed(comparison.value).filter(|it| it.is_plain || !may_be_guarded)?;
        let (mut genes, form) = (Genes::default(), partner.column.form);
        let mut add = |value| match (value, form) {
            (Value::Constant(None), _) => Some(()),
            (Value::Constant(Some(Scalar::Integer(old))), _) if Some(old) < partner.from => None,
            (Value::Constant(Some(value)), _) => form.gene(value).map(|it| genes.known.insert(it)),
            _ if partner.from.is_some() || genes.later.len() == MAX_STABLE => None,
            (_, Form::Hashed(hash)) if !statement.may_call(hash) => None,
            (Value::Stable(expr), _) => {
                genes.later.push((expr, form));
                Some(())
            }
        };
        match comparison.is_list {
            true => fixed.expr.try_each_element(add)?,
            false => add(fixed.expr.value()?)?,
        }
        Some(genes)
    }

    pub fn or(mut self, other: Self) -> Option<Self> {
        self.known.unite(&other.known);
        self.later.extend(other.later);
        (self.later.len() <= MAX_STABLE).then_some(self)
    }

    /// The condition that a gene column has one of them. `None` if there are none.
    pub fn condition(&self, column: Column, sql_type: Oid) -> Option<NewExpr> {
        let later = self.later.iter().map(|&(value, form)| {
            let arguments = [form.as_key(value), constant(INT8OID, gene::IN_KEY.max())];
            build::narrowed(call(pg_sys::F_INT8AND, INT8OID, arguments), sql_type)
        });
        let mut genes =
            Vec::from_iter(self.known.iter().map(|it| constant(sql_type, it)).chain(later));
        let column = build::column(column, sql_type);
        if genes.len() < 2 {
            return Some(build::equal(column, genes.pop()?));
        }
        Some(build::any(column, build::equality(sql_type, sql_type), build::array(sql_type, genes)))
    }
}
