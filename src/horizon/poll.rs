//! Polls: queries that read a column up to a horizon.
//!
//! A horizon speaks of one kind of ID, made on this server, and is of use only if the query
//! returns every row below it. A reader's cursor would pass the others for good. So a poll is
//! refused where the planner can see that this fails, and its plan is checked whenever it runs.
//!
//! A column that says nothing of its IDs passes, and so does a horizon that was fetched earlier.

use std::ffi::CStr;

use pgrx::pg_sys::{INT8OID, NoLock, Oid};
use snowflake_arith::ids::Kind;

use super::body::calls_without_arguments;
use crate::errors::{Error, Result};
use crate::genes::Links;
use crate::pg::backend;
use crate::pg::catalog::expr::Expr;
use crate::pg::catalog::{self, citus, definition, inspect, partition};
use crate::pg::planner::parsed::Statement;
use crate::pg::planner::sources::Source;
use crate::pg::planner::{Query, Rel};
use crate::pg::storage::Relation;

/// A column, and the kinds of horizon that it must be below.
struct Polled<'p> {
    rel: Rel<'p>,
    number: i16,
    horizons: Vec<Kind>,
}

/// Citus plans a statement on one table all by itself if it names a shard, and so would pass `check`.
pub fn check_early(statement: &Statement) -> Result<()> {
    let (true, [only]) = (citus::is_loaded(), &statement.levels[..]) else { return Ok(()) };
    let mut tables = only.level.tables();
    let (Some((_, table)), None) = (tables.next(), tables.next()) else { return Ok(()) };
    let (mut horizons, mut seen) = (Vec::new(), Vec::new());
    if citus::manages(table) {
        only.level.for_each_call_in_where(|function| {
            if !catalog::is_built_in(function) {
                add_horizons(function, &mut horizons, &mut seen);
            }
        });
    }
    if horizons.is_empty() { Ok(()) } else { require_local(table) }
}

fn require_local(table: Oid) -> Result<()> {
    match citus::manages(table).then(|| Relation::open(table, NoLock)).flatten() {
        Some(table) => Err(Error::distributed_poll(&table.name())),
        None => Ok(()),
    }
}

/// For each level of each query, once its paths are made.
pub fn check(query: Query) -> Result<()> {
    let mut all: Vec<Polled> = Vec::new();
    query.for_each_inequality(|low, high| {
        let horizons = horizons_in(query, high);
        if horizons.is_empty() {
            return;
        }
        for source in query.sources(low) {
            let Source::Column(rel, number) = source else { continue };
            match all.iter_mut().find(|polled| polled.is(source)) {
                Some(polled) => polled.horizons.extend(&horizons),
                None => all.push(Polled { rel, number, horizons: horizons.clone() }),
            }
        }
    });
    all.iter().try_for_each(|polled| polled.check(query))
}

impl Polled<'_> {
    fn is(&self, source: Source) -> bool {
        matches!(source, Source::Column(rel, number) if rel.is(self.rel) && number == self.number)
    }

    fn check(&self, query: Query) -> Result<()> {
        let Some(schema) = definition::home() else { return Ok(()) };
        let mut is_declared = false;
        let members = self.rel.column_in_members(self.number);
        for (rel, number) in std::iter::once((self.rel, self.number)).chain(members) {
            let Some(table) = rel.open() else { continue };
            if table.is_foreign() && !rel.is_excluded() {
                return Err(Error::foreign_poll(&table.name()));
            }
            require_local(table.oid())?;
            // Rows come in through the table that the query names, so its word is final.
            if !is_declared && let Some(kind) = declared_kind(&table, number, schema) {
                if !self.horizons.contains(&kind) {
                    let column = catalog::column_name(table.oid(), number);
                    return Err(Error::wrong_horizon(&table.name(), &column, kind));
                }
                is_declared = rel.is(self.rel);
            }
            rel.require_all_rows();
        }
        // Without a cursor, as in a queue whose rows are deleted, the next query finds the rest.
        if self.rel.skips_locked_rows()
            && (self.has_cursor(query) || self.has_cursor(self.rel.query()))
        {
            return Err(Error::poll_skips_locked());
        }
        Ok(())
    }

    /// Whether the column must also be above something.
    fn has_cursor(&self, query: Query) -> bool {
        let mut found = false;
        query.for_each_inequality(|_, high| {
            found |= query.sources(high).into_iter().any(|source| self.is(source));
        });
        found
    }
}

fn horizons_in(query: Query, value: Expr) -> Vec<Kind> {
    let (mut horizons, mut seen) = (Vec::new(), Vec::new());
    for source in query.sources(value) {
        if let Source::Call(function) = source {
            add_horizons(function, &mut horizons, &mut seen);
        }
    }
    horizons
}

fn horizon_named(name: &CStr) -> Option<Kind> {
    match name.to_bytes() {
        b"snowflake_horizon" => Some(Kind::Plain),
        b"gene_horizon" => Some(Kind::Gene),
        _ => None,
    }
}

/// A function that returns a bigint is taken to return the horizons that its body calls, itself
/// or through functions of its own schema. Only its language could tell us more than the text does.
fn add_horizons(function: Oid, horizons: &mut Vec<Kind>, seen: &mut Vec<Oid>) {
    backend::check_stack_depth();
    let Some(signature) = catalog::signature(function).filter(|_| !seen.contains(&function)) else {
        return;
    };
    seen.push(function);
    horizons.extend(horizon_named(&signature.name));
    for name in
        calls_without_arguments(&definition::bigint_function_body(function).unwrap_or_default())
    {
        if let Some(kind) = horizon_named(&name) {
            horizons.push(kind);
        } else if let Some(inner) = catalog::function(signature.schema, &name, &[]) {
            add_horizons(inner, horizons, seen);
        }
    }
}

/// The kind of ID that a column's new rows get, if its table says. `schema` is the extension's.
fn declared_kind(table: &Relation, column: i16, schema: Oid) -> Option<Kind> {
    let default = table.column_default(column);
    let default_calls = |name, arguments| {
        let function = catalog::function(schema, name, arguments);
        function.is_some()
            && default.is_some_and(|d| d.has_part(|part| part.function() == function))
    };
    // In gene_next(snowflake_next()), the plain ID is only the key.
    if default_calls(c"gene_default", &[]) || default_calls(c"gene_next", &[INT8OID]) {
        return Some(Kind::Gene);
    }
    if default_calls(c"snowflake_next", &[]) {
        return Some(Kind::Plain);
    }
    let links = Links::read(&inspect::all_checks(table), schema);
    let is_checked = links.has_id(column);
    let is_assigned = catalog::function(schema, c"gene_assign", &[]).is_some_and(|assign| {
        table.has_trigger(assign, &catalog::column_name(table.oid(), column))
    });
    let family = partition::with_key(table.oid(), |key| {
        catalog::operator_family((key.expr.column()?.number == column).then_some(key.family)?)
    });
    let is_shard_key = family == Some((schema, c"gene_id_ops".into()));
    (is_checked || is_assigned || is_shard_key).then_some(Kind::Gene)
}
