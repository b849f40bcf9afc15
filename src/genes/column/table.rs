//! What a table declares of its gene column. Each statement asks that of each table, so it is remembered.

use std::rc::Rc;

use pgrx::pg_sys::{INT2OID, INT4OID, INT8OID, Oid};

use crate::genes::link::{GeneColumn, Links, Partner};
use crate::genes::reading::Form;
use crate::pg::catalog::{self, citus, definition, inspect};
use crate::pg::storage::{Relation, changes};

#[derive(Default)]
pub struct Facts {
    /// Set if its inserts are completed before planning.
    pub early: Option<Early>,
    routing: Option<Routing>,
}

#[derive(Clone, Copy)]
pub struct Early {
    /// The extension's.
    pub schema: Oid,
    /// `gene_default()`.
    pub marker: Oid,
}

/// A gene column that the constraints vouch for.
#[derive(Clone)]
pub struct Routing {
    pub gene: i16,
    pub sql_type: Oid,
    /// The columns that have the row's gene, with the gene column first.
    pub partners: Rc<[Partner]>,
    /// Whether each unique index has it, as Citus and partitioning demand.
    pub is_in_each_key: bool,
}

impl Facts {
    /// The caller holds a lock on the table.
    pub fn of(table: Oid) -> Option<Rc<Self>> {
        let read = || Facts::read(&Relation::open(table, pgrx::pg_sys::NoLock)?);
        (!catalog::is_built_in(table))
            .then(|| changes::remembered(table, || read().unwrap_or_default()))
    }

    fn read(table: &Relation) -> Option<Self> {
        let checks = inspect::all_checks(table);
        let schema = (!checks.is_empty() || citus::is_loaded()).then(definition::home)??;
        let is_early = citus::is_loaded() || !Links::read(&checks, schema).genes.is_empty();
        let marker = catalog::function(schema, c"gene_default", &[]).filter(|_| is_early);
        Some(Facts {
            early: marker.map(|marker| Early { schema, marker }),
            routing: Routing::read(table, schema),
        })
    }
}

impl Routing {
    /// The caller holds a lock on the table.
    pub fn of(table: Oid) -> Option<Self> {
        Facts::of(table)?.routing.clone()
    }

    /// `schema` is the extension's. Of several gene columns, the first serves.
    pub fn read(table: &Relation, schema: Oid) -> Option<Self> {
        let (checks, not_null) = inspect::constraints(table);
        let links = Links::read(&checks, schema);
        let sql_type = |number| catalog::column_type(table.oid(), number);
        // A NULL passes any CHECK.
        let is_fit = |gene: &i16| {
            not_null.contains(gene) && [INT2OID, INT4OID, INT8OID].contains(&sql_type(*gene))
        };
        let genes = links.genes.iter().map(|declaration| declaration.gene);
        let gene = genes.filter(is_fit).min().filter(|_| table.binds_its_rows())?;
        let keys = links.genes.iter().filter(|it| it.gene == gene).map(|it| it.key);
        let starts = [GeneColumn { number: gene, form: Form::Key }].into_iter().chain(keys);
        Some(Routing {
            gene,
            sql_type: sql_type(gene),
            partners: links.partners(starts, |number| not_null.contains(&number), |_| None).into(),
            is_in_each_key: table.is_in_each_unique_index(gene),
        })
    }

    /// The ways in which a column has the row's gene, whatever its value.
    pub fn forms(&self, number: i16) -> impl Iterator<Item = Form> {
        let is_it = move |it: &&Partner| it.column.number == number && it.from.is_none();
        self.partners.iter().filter(is_it).map(|partner| partner.column.form)
    }
}
