//! What the catalogs say of a table that is partitioned by gene.

use pgrx::pg_sys::{self, Oid};

use super::link::{Exempt, GeneColumn, Links};
use super::reading::{Form, Reading};
use crate::errors::OrRaise;
use crate::pg::catalog;
use crate::pg::catalog::expr::Expr;
use crate::pg::catalog::partition::{self, PartitionKey};
use crate::pg::planner::{Rel, validation};

/// A partition key in a gene operator class.
#[derive(Clone, Copy, PartialEq)]
pub struct GeneKey {
    pub column: GeneColumn,
    /// Whether it is a bare column, by whose value PostgreSQL prunes without help.
    pub is_column: bool,
    /// The extension's schema.
    pub schema: Oid,
    /// The operator "has the gene", from the key's type to `oid`, in its family.
    pub has_gene: Oid,
}

/// A column that has the partition key's gene.
#[derive(Clone, Copy, PartialEq)]
pub struct Partner {
    pub column: GeneColumn,
    /// If set, it has that gene only where its value is at least this.
    pub from: Option<i64>,
}

impl GeneKey {
    pub fn of_table(table: Oid) -> Option<Self> {
        partition::with_key(table, |key| Self::read(&key))
    }

    /// Most keys are turned away by the first test, without a look at the catalogs.
    fn read(key: &PartitionKey) -> Option<Self> {
        if catalog::is_built_in(key.family) {
            return None;
        }
        // Only a superuser could make a lookalike.
        let (schema, family) = catalog::operator_family(key.family)?;
        let reading = match family.to_bytes() {
            b"gene_id_ops" => Reading::whole(key.expr, Form::Id),
            b"gene_key_ops" => Reading::of_key(key.expr, schema),
            _ => return None,
        };
        Some(GeneKey {
            column: GeneColumn::of(reading)?,
            is_column: key.expr.bare_column().is_some(),
            schema,
            has_gene: catalog::hash_operator(key.family, key.sql_type, pg_sys::OIDOID)?,
        })
    }

    /// The key's own column, and then all that `links` tie to it, directly or not.
    /// `lowest` gives the lowest value that a column can have, if it has a range.
    pub fn partners(
        self,
        links: &Links,
        is_not_null: impl Fn(i16) -> bool,
        lowest: impl Fn(i16) -> Option<i64>,
    ) -> Vec<Partner> {
        let mut partners = vec![Partner { column: self.column, from: None }];
        let mut next = 0;
        while let Some(&Partner { column: near, from }) = partners.get(next) {
            next += 1;
            for link in links.0.iter().filter(|_| from.is_none()) {
                let far = match link.key {
                    Some(key) if key == near => link.id,
                    Some(key) if link.id == near => key,
                    _ => continue,
                };
                // A NULL passes any CHECK, and sits in the first partition.
                if !is_not_null(near.number) || !is_not_null(far.number) {
                    continue;
                }
                let from = match link.exempt {
                    Exempt::None => None,
                    // A range partition has no nulls.
                    Exempt::Below { column, bound } if lowest(column) >= Some(bound) => None,
                    Exempt::Below { column, bound } if column == far.number => Some(bound),
                    _ => continue,
                };
                let is_known = |p: &Partner| p.column == far && p.from <= from;
                if !partners.iter().any(is_known) {
                    partners.push(Partner { column: far, from });
                }
            }
        }
        partners
    }
}

/// How the genes of a table's rows follow from its columns.
#[derive(Clone, PartialEq)]
pub struct GeneColumns {
    pub key: GeneKey,
    /// The key's own column is the first.
    pub partners: Vec<Partner>,
}

impl GeneColumns {
    /// The same, under the numbers that the columns of `partition` have in its parent.
    pub fn in_parent(mut self, partition: Rel) -> Option<Self> {
        let partners = self.partners.iter_mut().map(|partner| &mut partner.column);
        for column in partners.chain([&mut self.key.column]) {
            column.number = partition.column_in_parent(column.number)?;
        }
        Some(self)
    }
}

/// A table in a query that is partitioned by gene. It may itself be a partition.
pub struct GeneTable<'p> {
    pub key: Expr<'p>,
    /// Genes that leave one remainder under this are in one partition.
    pub modulus: i64,
    pub gene_columns: GeneColumns,
}

impl<'p> GeneTable<'p> {
    pub fn read(rel: Rel<'p>) -> Option<Self> {
        let partition_key = rel.partition_key()?;
        let key = GeneKey::read(&partition_key)?;
        let modulus = rel.modulus()?;
        let (checks, not_null) = rel.constraints();
        let mut partners = key.partners(
            &Links::read(&checks, key.schema),
            |number| not_null.contains(&number),
            |number| partition::lowest_value(rel.table(), number),
        );
        if partners.len() > 1 && !validation::may_rely_on_constraints(rel).or_raise() {
            partners.truncate(1);
        }
        Some(GeneTable {
            key: partition_key.expr,
            modulus,
            gene_columns: GeneColumns { key, partners },
        })
    }
}
