//! What the catalogs say of a table that is partitioned by gene.

use pgrx::pg_sys::{self, Oid};

use super::link::{GeneColumn, Links, Partner};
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
        let mut partners = Links::read(&checks, key.schema).partners(
            [key.column],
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
