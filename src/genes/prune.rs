//! Finding a row's partition from a column that the table is not partitioned by.
//!
//! A table is partitioned by the gene of one column, and a constraint says that
//! another column has the same gene. A condition `other = x` then implies
//! "the partition key has the gene of x". That is an operator in the key's
//! family, so PostgreSQL's own pruning understands it.
//!
//! Such a clause is only ever shown to the pruning code, which reads it at two moments:
//!
//! 1. Before the partitions are opened, it reads the table's restrictions, for
//!    constants. We add our clause when the table is set up, and take it out when
//!    its first partition is, just before the partition would inherit it.
//! 2. When the Append node is built, it reads those restrictions again, for values
//!    known only at run time. We add to them once all partitions have their paths. In
//!    a nested loop it also reads the conditions on the outer row, and we add to
//!    those once the joins have been chosen.
//!
//! So no scan evaluates our clause, no estimate counts it twice, no choice of join
//! depends on it, and foreign servers are sent the query as the user wrote it.

use snowflake_arith::genes::gene;

use super::clause;
use super::infer::{Genes, Inference};
use super::table::{GeneColumns, GeneTable};
use crate::config::GENE_ROUTING;
use crate::errors::OrRaise;
use crate::pg::catalog::expr::{Column, Expr, Exprs, Shape};
use crate::pg::planner::build::{self, NewExpr};
use crate::pg::planner::{Conditions, Query, Rel};

/// The security level of our clauses, by which we know them again. Real levels
/// count the layers of row security, and come nowhere near.
const OURS: u32 = u32::MAX;

/// The most clauses that we add for pruning one table at run time. One usually
/// leaves a single partition.
const MAX_CLAUSES: usize = 8;

/// The most tables in one tree that get clauses of their own for run time. Each of
/// them is shown those of all the others too.
const MAX_UNLIKE_TABLES: usize = 64;

fn is_wanted(query: Query) -> bool {
    query.has_unusual_partitioning() && GENE_ROUTING.get()
}

/// Adds one clause, with the genes that all conditions on constants allow.
pub fn when_set_up(rel: Rel) {
    if !rel.query().has_unusual_partitioning() {
        return;
    }
    for ancestor in rel.lineage().skip(1) {
        ancestor.restrictions().remove(OURS);
    }
    if is_wanted(rel.query()) {
        restrict_to_constants(rel);
    }
}

fn restrict_to_constants(rel: Rel) -> Option<()> {
    let own_key = rel.partition_key()?.expr.bare_column();
    // A partition is about to get a copy of its parent's restrictions in place of its own.
    // So our clause goes to the parent, from which the next partition takes it out.
    let (holder, quals, own_key) = match rel.parent() {
        None => (rel, rel.conditions_in_query(), own_key),
        Some(parent) if parent.is_partitioned() => (parent, parent.restrictions().exprs(), None),
        // The next branch of a UNION ALL may be no table, and then we are not called.
        Some(_) => return None,
    };
    // PostgreSQL needs no help with a lookup by the partition key, such as a foreign key's check.
    if quals.clone().all(|qual| own_key.is_some() && fixed_column(qual) == own_key) {
        return None;
    }
    let table = GeneTable::read(rel)?;
    let gene_columns = match rel.parent() {
        None => table.gene_columns,
        Some(_) => table.gene_columns.in_parent(rel)?,
    };
    let inference = Inference::new(holder, &gene_columns, quals.clone()).or_raise();
    let constant = useful_genes(&inference, quals).filter(|genes| genes.stable.is_empty());
    let genes = constant.reduce(|mut common, genes| {
        common.known.intersect(&genes.known);
        common
    })?;
    let key = build::copy(table.key);
    let clause =
        clause::has_gene(rel.query(), key, gene_columns.key.has_gene, &genes, table.modulus)?;
    holder.restrictions().add(clause, OURS);
    Some(())
}

/// Adds a clause for each condition on values that are known only at run time.
pub fn when_paths_are_made(rel: Rel) {
    let quals = rel.restrictions().exprs();
    if rel.is_partitioned()
        && is_wanted(rel.query())
        && quals.clone().any(|qual| fixed_column(qual).is_none())
    {
        Tree::read(rel).restrict(rel.restrictions(), |gene_columns| {
            Inference::new(rel, gene_columns, quals.clone()).or_raise()
        });
    }
}

/// Adds a clause for each condition on the outer row of a nested loop. Any sooner, it
/// would keep the planner from putting a Memoize node above the Append.
pub fn when_joins_are_chosen(query: Query) {
    if !is_wanted(query) {
        return;
    }
    let may_be_in_loop = |rel: &Rel| rel.is_partitioned() && rel.loop_conditions().next().is_some();
    for rel in query.relations().filter(may_be_in_loop) {
        let tree = Tree::read(rel);
        for conditions in rel.loop_conditions() {
            tree.restrict(conditions, |gene_columns| Inference::in_loop(rel, gene_columns));
        }
    }
}

/// The column in `column = constant`, either way round.
fn fixed_column(qual: Expr) -> Option<Column> {
    match qual.shape() {
        Shape::Equal(column, value) if value.is_constant() => column.bare_column(),
        Shape::Equal(value, column) if value.is_constant() => column.bare_column(),
        _ => None,
    }
}

fn useful_genes<'p>(
    inference: &Inference<'p>,
    quals: Exprs<'p>,
) -> impl Iterator<Item = Genes<'p>> {
    quals.filter_map(|qual| inference.genes(qual)).filter(|genes| genes.adds_pruning)
}

/// The tables that are partitioned by gene at or below `top`, with their gene columns in
/// terms of its columns. One Append node serves them all, and prunes by `top`'s conditions.
struct Tree<'p> {
    top: Rel<'p>,
    tables: Vec<GeneTable<'p>>,
}

impl<'p> Tree<'p> {
    fn read(top: Rel<'p>) -> Self {
        let mut tables = Vec::from_iter(GeneTable::read(top));
        for partition in top.partitions().filter(|partition| partition.is_partitioned()) {
            tables.extend(Tree::read(partition).tables.into_iter().filter_map(|table| {
                Some(GeneTable { gene_columns: table.gene_columns.in_parent(partition)?, ..table })
            }));
        }
        Tree { top, tables }
    }

    fn restrict(
        &self,
        conditions: Conditions<'p>,
        inference: impl Fn(&GeneColumns) -> Inference<'p>,
    ) {
        let Some(first) = self.tables.first() else { return };
        let quals = conditions.exprs();
        let modulus = self.tables.iter().map(|table| table.modulus).fold(1, gene::common_modulus);
        let add = |table: &GeneTable, key: &dyn Fn() -> NewExpr| {
            let (inference, operator) =
                (inference(&table.gene_columns), table.gene_columns.key.has_gene);
            let stable = useful_genes(&inference, quals.clone()).filter(|g| !g.stable.is_empty());
            let clauses = stable
                .filter_map(|g| clause::has_gene(self.top.query(), key(), operator, &g, modulus));
            clauses.take(MAX_CLAUSES).for_each(|clause| conditions.add(clause, OURS));
        };

        // Pruning translates a clause on a column of `top` for every table below it. A clause
        // on one table's own column reaches only that table and its partitions.
        if self.tables.iter().all(|table| table.gene_columns == first.gene_columns) {
            let column = self.top.column(first.gene_columns.key.column.number);
            add(first, &|| build::over_column(first.key, column));
        } else {
            for table in self.tables.iter().take(MAX_UNLIKE_TABLES) {
                add(table, &|| build::copy(table.key));
            }
        }
    }
}
