//! What the planner will make of a table, for `snowflake_check()` and the reports.
//!
//! A verdict comes from the code that the planner uses. To find a cause, we ask that
//! code again, as if one fault after another had been mended.

use pgrx::pg_sys::Oid;

use super::column::Routing;
use super::link::{Exempt, GeneColumn, Links, Partner};
use super::reading::Form;
use super::table::GeneKey;
use crate::config::GENE_ROUTING;
use crate::errors::Error;
use crate::pg::catalog::{inspect, partition};
use crate::pg::storage::Relation;

/// Why a table is not pruned by the column that it is not partitioned by.
pub enum Hindrance {
    /// The partition key is not one column, or the gene of one, in a gene operator class.
    Key,
    /// No CHECK has a form that we understand.
    Check,
    /// One would do if its arguments changed places.
    Reversed,
    /// One would do if it were validated.
    NotValid,
    /// One would do if the rows that it exempts were kept out of this table by a range.
    OldRows,
    /// One would do if these columns were NOT NULL.
    Nullable(Vec<i16>),
    RoutingOff,
}

/// `None` if queries are pruned.
pub fn hindrance(table: &Relation) -> Option<Hindrance> {
    let Some(key) = GeneKey::of_table(table.oid()) else { return Some(Hindrance::Key) };
    let (checks, not_null) = inspect::constraints(table);
    let links = Links::read(&checks, key.schema);
    let is_not_null = |number| not_null.contains(&number);
    let lowest = |number| partition::lowest_value(table.oid(), number);
    if links.partners([key.column], is_not_null, lowest).len() > 1 {
        return (!GENE_ROUTING.get()).then_some(Hindrance::RoutingOff);
    }
    if let [own, partner, ..] = links.partners([key.column], |_| true, lowest)[..] {
        let numbers = [own.column.number, partner.column.number];
        return Some(Hindrance::Nullable(
            numbers.into_iter().filter(|&n| !is_not_null(n)).collect(),
        ));
    }

    let is_matched =
        |column, links: &Links| links.partners([column], |_| true, |_| Some(i64::MAX)).len() > 1;
    let all = Links::read(&inspect::all_checks(table), key.schema);
    let form = if key.column.form == Form::Id { Form::Key } else { Form::Id };
    Some(if is_matched(key.column, &links) {
        Hindrance::OldRows
    } else if is_matched(key.column, &all) {
        Hindrance::NotValid
    } else if is_matched(GeneColumn { form, ..key.column }, &all) {
        Hindrance::Reversed
    } else {
        Hindrance::Check
    })
}

/// The column whose values give the rows of a gene table their genes, if it has one.
pub fn key_column(table: &Relation) -> Option<i16> {
    let key = GeneKey::of_table(table.oid())?;
    let links = Links::read(&inspect::all_checks(table), key.schema);
    let partners = links.partners([key.column], |_| true, |_| Some(i64::MAX));
    let is_made = |column| links.ids.iter().any(|link| link.id == column && link.key.is_some());
    let origin = partners.iter().map(|partner| partner.column).find(|&c| !is_made(c))?;
    (origin.form != Form::Id || partners.len() > 1).then_some(origin.number)
}

/// The error that `gene_default()` would raise for any row of a table. `schema` is the
/// extension's.
pub fn default_problem(table: &Relation, column: i16, schema: Oid) -> Option<Error> {
    let links = Links::read(&inspect::all_checks(table), schema);
    match links.key_of_gene(table.oid(), column) {
        Ok(None) => links.keys_for(table.oid(), column).err(),
        found => found.err(),
    }
}

/// What a table's constraints say of the columns that have a row's gene.
pub struct Holders {
    /// Its gene column, if the planner can use one.
    pub gene: Option<i16>,
    /// The columns that always have the gene, each with the function that reads it. Without a gene
    /// column, the first is the one that the others take theirs from.
    pub sure: Vec<(i16, &'static str)>,
    /// Those that would, if all CHECKs were validated and no column could be null.
    pub declared: Vec<i16>,
}

/// `schema` is the extension's.
pub fn holders(table: &Relation, schema: Oid) -> Holders {
    let (checks, not_null) = inspect::constraints(table);
    let all = Links::read(&inspect::all_checks(table), schema);
    let keys =
        || all.ids.iter().filter(|link| link.exempt != Exempt::Unknown).filter_map(|link| link.key);
    let origin = keys().find(|key| !all.has_id(key.number)).or_else(|| keys().next());
    let origin = origin.or_else(|| Some(GeneKey::of_table(table.oid())?.column));
    let routing = Routing::read(table, schema);
    let partners = routing.as_ref().map_or_else(
        || {
            Links::read(&checks, schema).partners(
                origin,
                |number| not_null.contains(&number),
                |_| None,
            )
        },
        |routing| routing.partners.to_vec(),
    );
    let reader = |form| match form {
        Form::Key => "gene_key_shard",
        Form::Id => "gene_shard",
        Form::Hashed(_) => "gene_hash",
    };
    let always = |partners: Vec<Partner>| {
        partners.into_iter().filter(|it| it.from.is_none()).map(|it| it.column)
    };
    let starts = all.genes.iter().map(|it| it.key).chain(origin.filter(|_| all.genes.is_empty()));
    let declared = always(all.partners(starts, |_| true, |_| None)).map(|column| column.number);
    Holders {
        gene: routing.map(|routing| routing.gene),
        sure: always(partners).map(|column| (column.number, reader(column.form))).collect(),
        declared: all.genes.iter().map(|it| it.gene).chain(declared).collect(),
    }
}
