//! Giving a new row the gene ID for its key, by a default or by a trigger.

use once_cell::unsync::OnceCell;
use pgrx::pg_sys::{self, Oid};
use pgrx::{Internal, pg_extern};
use snowflake_arith::genes::gene;
use snowflake_arith::ids::Kind;

use crate::errors::{Error, OrRaise, Result};
use crate::genes::choice::Choice;
use crate::genes::default;
use crate::genes::link::{GeneColumn, Links};
use crate::genes::reading::Form;
use crate::ids;
use crate::pg::catalog::citus;
use crate::pg::commands::trigger::{HashBound, NewRow};
use crate::pg::datum::call::Call;
use crate::pg::datum::outcome::Outcome;
use crate::pg::datum::{RowDatum, Timestamp};
use crate::pg::planner::build;
use crate::pg::planner::{Simplify, support};
use crate::pg::{backend, catalog};

#[pg_extern(sql = false)]
fn gene_make(at: Timestamp, key: i64, worker_id: i32, sequence: i32) -> i64 {
    let layout = ids::in_force::with(|settings| settings.layout(Kind::Gene)).or_raise();
    gene::make(&layout, at.finite_ms().or_raise(), key, worker_id.into(), sequence.into())
        .or_raise()
}

/// The planner replaces every call that can be served.
#[pg_extern(sql = false)]
fn gene_default() -> i64 {
    match backend::is_copying_row() {
        true => Error::default_in_copy().raise(),
        false if citus::is_loaded() && !backend::is_preloaded() => {
            Error::default_without_preloading().raise()
        }
        false => Error::default_misuse().raise(),
    }
}

#[pg_extern(sql = false)]
fn default_support(call: Call) -> Internal {
    Simplify::of(&call).inspect(default::expect_default);
    support::no_answer()
}

#[pg_extern(sql = false)]
fn null_key(table: Oid, column: i32) -> i64 {
    Error::null_key(&catalog::column_name(table, column.try_into().unwrap_or(0))).raise()
}

#[pg_extern(sql = false)]
fn gene_assign(call: Call) -> Outcome {
    assign(&call).into()
}

/// What a trigger does to each row of its table.
struct Assignment {
    id: i16,
    keys: Vec<GeneColumn>,
    /// The extension's schema, if it depends on the row which key is the right one.
    choice_in: Option<Oid>,
    /// Set if the table is a partition by the gene of the ID.
    id_shard: Option<HashBound>,
}

impl Assignment {
    fn read(call: &Call, row: &NewRow) -> Result<Self> {
        let name = |column| catalog::column_name(row.table(), column);
        let (id, keys, choice_in) = if let Some([]) = row.arguments() {
            let own = catalog::signature(call.function()).ok_or_else(Error::mismatched_script)?;
            let links = Links::read(&row.checks(), own.schema);
            let id = links.own_id()?;
            let keys = links.keys_for(row.table(), id)?;
            let choice_in = links.has_choice(id, &keys).then_some(own.schema);
            (id, keys, choice_in)
        } else {
            let names = row.arguments().filter(|[id, key]| id != key);
            let [id, key] = names.ok_or_else(Error::trigger_misuse)?.map(|name| {
                let column = row.column(name).ok_or_else(|| Error::unknown_column(name))?;
                match row.sql_type(column) {
                    pg_sys::INT2OID | pg_sys::INT4OID | pg_sys::INT8OID => Ok(column),
                    _ => Err(Error::column_type(name)),
                }
            });
            (id?, vec![GeneColumn { number: key?, form: Form::Key }], None)
        };
        if row.sql_type(id) != pg_sys::INT8OID {
            return Err(Error::column_type(&name(id)));
        }
        let id_shard = row.hash_bound(id).filter(|bound| {
            catalog::operator_family(bound.family).is_some_and(|(_, name)| name == c"gene_id_ops")
        });
        Ok(Assignment { id, keys, choice_in, id_shard })
    }
}

fn assign(call: &Call) -> Result<RowDatum> {
    let row = NewRow::of(call).ok_or_else(Error::trigger_misuse)?;
    let name = |column| catalog::column_name(row.table(), column);
    let Assignment { id, keys, choice_in, id_shard } =
        call.kept::<OnceCell<_>>().get_or_try_init(|| Assignment::read(call, &row))?;
    if row.value(*id).is_some() {
        return Ok(row.unchanged());
    }
    let mut genes = keys.iter().filter_map(|key| key.form.gene(row.value(key.number)?));
    let mut gene = genes.next().ok_or_else(|| Error::null_key(&name(keys[0].number)))?;
    if let Some(schema) = choice_in.filter(|_| genes.any(|other| other != gene)) {
        let choice = Choice { table: row.table(), schema, checks: &row.checks(), id: *id, keys };
        let key = build::value_of(choice.right_key(|column| Some(row.constant(column)))?)?;
        gene = key.map_or(gene, gene::of_key);
    }

    // The row is in its partition already, and a trigger can't move it.
    if id_shard.is_some_and(|shard| gene % shard.modulus != shard.remainder) {
        return Err(Error::id_is_partition_key(&name(*id)));
    }
    row.with(*id, ids::next(Kind::Gene, gene)?)
}
