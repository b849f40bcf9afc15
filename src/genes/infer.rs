//! Which genes a table's rows must have, given conditions that all hold.
//!
//! The work is near-linear in the size of the conditions, and the result is small
//! whatever that size: leaving an inference out only prunes less.

use snowflake_arith::genes::gene::{GENES, GeneSet};

use super::functions::{Called, called};
use super::reading::{Form, Reading};
use super::table::{GeneColumns, GeneKey};
use crate::errors::{Error, Result};
use crate::pg::backend;
use crate::pg::catalog::expr::{Column, Expr, Exprs, Shape};
use crate::pg::planner::Rel;
use crate::pg::planner::value::{Scalar, Value};

/// The most expressions in one `Genes`. With more there is little left to prune.
pub const MAX_STABLE: usize = 4096;

/// A row's gene is one of `known`, or one that a `stable` value allows.
#[derive(Default)]
pub struct Genes<'p> {
    pub known: GeneSet,
    pub stable: Vec<(Expr<'p>, Meaning)>,
    /// Whether PostgreSQL would miss this, since it isn't just the partition key's value.
    pub adds_pruning: bool,
}

/// What a value says of a row's gene.
#[derive(Clone, Copy)]
pub struct Meaning {
    /// How the value holds a gene.
    pub form: Form,
    /// The row's gene is on the same one of this many shards.
    pub shards: i64,
    /// If set, a value below this says nothing.
    pub from: Option<i64>,
}

/// What conditions say of a gene, by way of the columns that have it.
pub struct Inference<'p> {
    rel: Rel<'p>,
    key: GeneKey,
    /// In order of column, with what a value that is equal to it means.
    columns: Vec<(Column, Meaning)>,
    /// Whether other relations are outside a nested loop, and so keep their row.
    is_in_loop: bool,
}

impl<'p> Inference<'p> {
    /// The partners in `rel`, for conditions that it tests against the outer row of a loop.
    pub fn in_loop(rel: Rel<'p>, gene_columns: &GeneColumns) -> Self {
        let columns = gene_columns.partners.iter().map(|partner| {
            let meaning = Meaning { form: partner.column.form, shards: GENES, from: partner.from };
            (rel.column(partner.column.number), meaning)
        });
        let mut columns: Vec<_> = columns.collect();
        columns.sort_unstable_by_key(|&(column, meaning)| (column, meaning.from));
        Inference { rel, key: gene_columns.key, columns, is_in_loop: true }
    }

    /// The partners in `rel`, and every column that `quals` make equal to one of them.
    pub fn new(rel: Rel<'p>, gene_columns: &GeneColumns, quals: Exprs<'p>) -> Result<Self> {
        let mut links = Vec::new();
        for qual in quals {
            if let Shape::Equal(left, right) = qual.shape()
                && let (Some(left), Some(right)) = (left.column(), right.column())
            {
                links.try_reserve(2).map_err(|_| Error::out_of_memory())?;
                links.extend([(left, Some(right)), (right, Some(left))]);
            }
        }
        links.sort_unstable();

        // A search that takes each link as it follows it, so none is followed twice.
        let mut inference = Inference { is_in_loop: false, ..Self::in_loop(rel, gene_columns) };
        let found = &mut inference.columns;
        found.try_reserve_exact(links.len()).map_err(|_| Error::out_of_memory())?;
        let mut next = 0;
        while let Some(&(from, meaning)) = found.get(next) {
            let first = links.partition_point(|link| link.0 < from);
            let onward = links[first..].iter_mut().take_while(|link| link.0 == from);
            found.extend(onward.map_while(|link| Some((link.1.take()?, meaning))));
            next += 1;
        }
        found.sort_unstable_by_key(|&(column, meaning)| (column, meaning.from));
        found.dedup_by_key(|&mut (column, meaning)| (column, meaning.from, meaning.form));
        Ok(inference)
    }

    /// The genes that a row may have where `qual` is true, if it says.
    pub fn genes(&self, qual: Expr<'p>) -> Option<Genes<'p>> {
        backend::check_stack_depth();
        backend::check_for_interrupts();
        match qual.shape() {
            Shape::Equal(a, b) => self.where_equal(a, b).or_else(|| self.where_equal(b, a)),
            Shape::In(tested, array) => {
                let (meaning, mut genes) = self.meaning_of_equal(tested)?;
                array.try_each_element(|value| self.add(&mut genes, value, meaning))?;
                Some(genes)
            }
            Shape::Call(..) => {
                let Called::Matches { id, key } = called(qual, self.key.schema)? else {
                    return None;
                };
                let (id, key) =
                    (Reading::whole(id, Form::Id), Reading::of_key(key, self.key.schema));
                self.where_alike(id, key).or_else(|| self.where_alike(key, id))
            }
            Shape::And(arms) => {
                // An arm on the partition key alone would tell PostgreSQL nothing new.
                let mut found = arms.filter_map(|arm| self.genes(arm));
                let first = found.next()?;
                Some(if first.adds_pruning {
                    first
                } else {
                    found.find(|g| g.adds_pruning).unwrap_or(first)
                })
            }
            Shape::Or(arms) => {
                let mut genes = Genes::default();
                for arm in arms {
                    let Genes { known, stable, adds_pruning } = self.genes(arm)?;
                    genes.known.unite(&known);
                    genes.adds_pruning |= adds_pruning;
                    for (expr, meaning) in stable {
                        self.add(&mut genes, Value::Stable(expr), meaning)?;
                    }
                }
                Some(genes)
            }
            _ => None,
        }
    }

    /// For `tested = other`.
    fn where_equal(&self, tested: Expr<'p>, other: Expr<'p>) -> Option<Genes<'p>> {
        let (meaning, mut genes) = self.meaning_of_equal(tested)?;
        let Some(value) = self.value(other) else {
            let reading = |expr| Reading::of(expr, self.key.schema);
            return self.where_alike(reading(tested)?, reading(other)?);
        };
        self.add(&mut genes, value, meaning)?;
        Some(genes)
    }

    /// For a reading of a column that is equal to a reading of a value.
    fn where_alike(&self, tested: Reading<'p>, other: Reading<'p>) -> Option<Genes<'p>> {
        let mut genes = Genes { adds_pruning: true, ..Genes::default() };
        let meaning = Meaning { form: other.form, shards: tested.shards, from: None };
        (self.reads_gene(tested) && other.shards % tested.shards == 0).then_some(())?;
        self.add(&mut genes, self.value(other.subject)?, meaning)?;
        Some(genes)
    }

    /// What a value that is equal to `tested` means, and no genes yet.
    fn meaning_of_equal(&self, tested: Expr<'p>) -> Option<(Meaning, Genes<'p>)> {
        let key = self.key.is_column.then(|| self.rel.column(self.key.column.number));
        let adds_pruning = key.is_none() || tested.bare_column() != key;
        let meaning = self.meanings(tested).next().or_else(|| {
            let reading = Reading::of(tested, self.key.schema).filter(|&r| self.reads_gene(r))?;
            Some(Meaning { form: Form::Key, shards: reading.shards, from: None })
        })?;
        Some((meaning, Genes { adds_pruning, ..Genes::default() }))
    }

    /// Those of a column, the surest first.
    fn meanings(&self, expr: Expr<'p>) -> impl Iterator<Item = Meaning> {
        let column = expr.column();
        let first = self.columns.partition_point(|found| Some(found.0) < column);
        let found = self.columns[first..].iter().take_while(move |found| Some(found.0) == column);
        found.map(|found| found.1)
    }

    /// Whether it reads the gene in question, in every row.
    fn reads_gene(&self, reading: Reading<'p>) -> bool {
        self.meanings(reading.subject).any(|m| m.form == reading.form && m.from.is_none())
    }

    fn value(&self, expr: Expr<'p>) -> Option<Value<'p>> {
        let is_outer = |column: Column| column != self.rel.column(column.number);
        match expr.column() {
            Some(column) if self.is_in_loop && is_outer(column) => expr.stable_value(),
            _ => expr.value(),
        }
    }

    fn add(&self, genes: &mut Genes<'p>, value: Value<'p>, meaning: Meaning) -> Option<()> {
        match (value, meaning.form) {
            (Value::Constant(None), _) => {}
            (Value::Constant(Some(Scalar::Integer(old))), _) if Some(old) < meaning.from => {
                return None;
            }
            (Value::Constant(Some(value)), form) => match (form.gene(value)?, meaning.shards) {
                (gene, GENES) => genes.known.insert(gene),
                (gene, shards) => genes.known.unite(&GeneSet::of_shard(gene, shards)),
            },
            _ if genes.stable.len() == MAX_STABLE => return None,
            (_, Form::Hashed(hash)) if !self.rel.query().may_call(hash) => return None,
            (Value::Stable(expr), _) => genes.stable.push((expr, meaning)),
        }
        Some(())
    }
}
