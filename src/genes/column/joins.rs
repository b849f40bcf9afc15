//! Adding `a.gene = b.gene` beside an equality of two columns that have their rows' genes in the same way.
//!
//! Where the equality holds, neither column is null, so both rows are stored ones and the new
//! condition holds too. The clause therefore means what it did, in any kind of join.

use pgrx::pg_sys::Oid;

use super::routed::Routed;
use crate::genes::reading::Form;
use crate::pg::backend;
use crate::pg::catalog::expr::{Column, Expr, Shape};
use crate::pg::planner::build::{self, NewExpr};

pub fn add_conditions(routed: &Routed) {
    for (level, clauses) in routed.clauses.iter().enumerate() {
        for clause in clauses {
            let sides = |condition: Expr<'_>| match condition.shape() {
                Shape::Equal(left, right) => left.column_and_depth().zip(right.column_and_depth()),
                _ => None,
            };
            let conditions = clause.conditions();
            let mut equal: Vec<_> = conditions.iter().copied().filter_map(sides).collect();
            for new in conditions.into_iter().filter_map(|it| equal_genes(routed, level, it)) {
                backend::check_for_interrupts();
                if let Some((a, b)) = sides(new.expr())
                    && a != b
                    && !equal.iter().any(|&old| old == (a, b) || old == (b, a))
                {
                    equal.push((a, b));
                    clause.add(new);
                }
            }
        }
    }
}

fn equal_genes(routed: &Routed, level: usize, condition: Expr) -> Option<NewExpr> {
    let Shape::Equal(left, right) = condition.shape() else { return None };
    let beside = |side: Expr| {
        let (column, depth) = side.column_and_depth()?;
        let gene = gene_beside(routed, routed.statement.outer(level, depth)?, column)?;
        Some((build::column_beside(side, gene.number, gene.sql_type)?, gene.forms))
    };
    let ((left, left_forms), (right, right_forms)) = (beside(left)?, beside(right)?);
    left_forms.iter().any(|form| right_forms.contains(form)).then(|| build::equal(left, right))
}

/// A relation's gene column, and the ways in which another of its columns has that gene.
struct Gene {
    number: i16,
    sql_type: Oid,
    forms: Vec<Form>,
}

/// A subquery has one if it passes both columns on.
fn gene_beside(routed: &Routed, level: usize, column: Column) -> Option<Gene> {
    backend::check_stack_depth();
    if let Some(table) = routed.tables.get(&(level, column.relation)) {
        let forms = table.forms(column.number).collect();
        return Some(Gene { number: table.gene, sql_type: table.sql_type, forms });
    }
    let inner = routed.statement.behind(level, column.relation)?;
    let query = routed.statement.levels[inner].level;
    let passed = query.passed_columns();
    let &(_, source) = passed.iter().find(|(number, _)| *number == column.number)?;
    let gene = gene_beside(routed, inner, source)?;
    let &(number, _) =
        passed.iter().find(|(_, it)| *it == Column { number: gene.number, ..source })?;
    (query.result_type(number) == Some(gene.sql_type)).then_some(Gene { number, ..gene })
}
