//! What the planner will make of a table, for `snowflake_check()` and the reports.
//!
//! A verdict comes from the code that the planner uses. To find a cause, we ask that
//! code again, as if one fault after another had been mended.

use pgrx::pg_sys::Oid;

use super::link::{GeneColumn, Links};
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
    if key.partners(&links, is_not_null, lowest).len() > 1 {
        return (!GENE_ROUTING.get()).then_some(Hindrance::RoutingOff);
    }
    if let [own, partner, ..] = key.partners(&links, |_| true, lowest)[..] {
        let numbers = [own.column.number, partner.column.number];
        return Some(Hindrance::Nullable(
            numbers.into_iter().filter(|&n| !is_not_null(n)).collect(),
        ));
    }

    let is_matched =
        |key: GeneKey, links| key.partners(links, |_| true, |_| Some(i64::MAX)).len() > 1;
    let all = Links::read(&inspect::all_checks(table), key.schema);
    let form = if key.column.form == Form::Id { Form::Key } else { Form::Id };
    Some(if is_matched(key, &links) {
        Hindrance::OldRows
    } else if is_matched(key, &all) {
        Hindrance::NotValid
    } else if is_matched(GeneKey { column: GeneColumn { form, ..key.column }, ..key }, &all) {
        Hindrance::Reversed
    } else {
        Hindrance::Check
    })
}

/// The column whose values give the rows of a gene table their genes, if it has one.
pub fn key_column(table: &Relation) -> Option<i16> {
    let key = GeneKey::of_table(table.oid())?;
    let links = Links::read(&inspect::all_checks(table), key.schema);
    let partners = key.partners(&links, |_| true, |_| Some(i64::MAX));
    let is_made = |column| links.0.iter().any(|link| link.id == column && link.key.is_some());
    let origin = partners.iter().map(|partner| partner.column).find(|&c| !is_made(c))?;
    (origin.form != Form::Id || partners.len() > 1).then_some(origin.number)
}

/// The error that `gene_default()` would raise for any row of a table. `schema` is the
/// extension's.
pub fn default_problem(table: &Relation, column: i16, schema: Oid) -> Option<Error> {
    Links::read(&inspect::all_checks(table), schema).keys_for(table.oid(), column).err()
}
