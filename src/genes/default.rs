//! `DEFAULT gene_default()`: making a row's ID, or its gene, from its key.
//!
//! A default can't refer to other columns, so the function is only a marker. The rewriter
//! copies it into each INSERT, next to the expression for the key, and there we replace it
//! by `gene_next(that expression)`, or in a gene column by its low bits. The table's CHECK says
//! which column is the key, so nothing of ours is stored, and renames and dumps need no care.
//!
//! The marker's support function can't tell where in a statement it is. But calling it
//! loads the library, in time for the hooks that follow, and those see the whole statement.
//! Citus calls none of them, so there the markers are replaced before planning, which takes a
//! library that is loaded already. A marker that is left is not the value of a new row's column,
//! and fails when it is called.

use std::cell::Cell;

use once_cell::unsync::OnceCell;
use pgrx::pg_sys::{self, INT4OID, INT8OID, OIDOID, Oid};
use snowflake_arith::genes::gene;

use super::choice::Choice;
use super::link::Links;
use super::reading::Form;
use crate::errors::{Error, Result};
use crate::pg::catalog::Check;
use crate::pg::planner::build::{self, NewExpr, call, constant};
use crate::pg::planner::insert::{CallSite, Insert, Row};
use crate::pg::planner::{Query, Rel, Simplify};
use crate::pg::{backend, catalog};

thread_local! {
    /// The marker, once the planner has met it. Until then no statement needs a look.
    static MARKER: Cell<Option<Oid>> = const { Cell::new(None) };
}

/// The planner has met the marker.
pub fn expect_default(request: &Simplify) {
    MARKER.set(request.call.function());
    if let Some((marker, insert)) = MARKER.get().zip(Insert::of(request.query)) {
        insert.add_spare_cell(marker);
    }
}

/// Replaces the markers in the rows that `query` inserts.
///
/// It must be called before the planner copies the target list for its paths, and may be
/// called again. For a single row with no source, nothing is ever copied.
pub fn fill(query: Query) -> Result<()> {
    let Some((marker, insert)) = MARKER.get().zip(Insert::of(query)) else { return Ok(()) };
    // Without the privilege the marker stays, for the executor to refuse.
    let filler = OnceCell::new();
    let filler = || {
        let new = || query.may_call(marker).then(|| Filler::new(insert, marker)).transpose();
        filler.get_or_try_init(new).map(Option::as_ref)
    };
    for row in insert.rows() {
        row.share_calls(marker);
        for row in std::iter::once(row).chain(row.lines_that_call(marker)) {
            if row.find_call(marker).is_some()
                && let Some(filler) = filler()?
            {
                filler.fill(row)?;
            }
        }
    }
    Ok(())
}

/// The same before planning. Each line of a VALUES list must be a whole row.
pub fn fill_early(insert: Insert, marker: Oid) -> Result<()> {
    let filler = Filler::new(insert, marker)?;
    let with_lines = |row| std::iter::once(row).chain(Row::lines_that_call(row, marker));
    insert.rows().flat_map(with_lines).try_for_each(|row| filler.fill(row))
}

/// A rule's action has a copy of the statement's VALUES list, and a scan of that works out every
/// cell. So this takes out the markers that the query doesn't read.
pub fn drop_unread(rel: Rel) {
    MARKER.get().inspect(|&marker| rel.blank_unread_calls(marker));
}

struct Filler<'p> {
    insert: Insert<'p>,
    marker: Oid,
    schema: Oid,
    checks: Vec<Check<'p>>,
    links: Links,
    gene_next: Oid,
}

impl<'p> Filler<'p> {
    fn new(insert: Insert<'p>, marker: Oid) -> Result<Self> {
        let found = || {
            let (schema, checks) = (catalog::signature(marker)?.schema, insert.checks());
            let gene_next = catalog::function(schema, c"gene_next", &[INT8OID])?;
            Some(Filler {
                insert,
                marker,
                links: Links::read(&checks, schema),
                schema,
                checks,
                gene_next,
            })
        };
        found().ok_or_else(Error::mismatched_script)
    }

    fn fill(&self, row: Row) -> Result<()> {
        let made = row.columns_made_by(self.marker);
        while let Some(mut site) = row.find_call(self.marker) {
            backend::check_for_interrupts();
            let column = site.column();
            if let Some(key) = self.links.key_of_gene(self.insert.table(), column)? {
                // A new ID has the gene of its own key.
                let key = match key.form == Form::Id && made.contains(&key.number) {
                    true => self.key_of_id(&mut site, key.number)?,
                    false => key.form.as_key(self.value(&mut site, key.number)?.expr()),
                };
                site.replace(pg_sys::F_INT8AND, key, Some(constant(INT8OID, gene::IN_KEY.max())));
            } else if self.insert.is_from_rule() && !self.links.has_id(column) {
                return Err(Error::default_in_rule());
            } else {
                let key = self.key_of_id(&mut site, column)?;
                site.replace(self.gene_next, key, None);
            }
        }
        Ok(())
    }

    /// Before planning, a column that gets no value has no expression.
    fn value(&self, site: &mut CallSite, column: i16) -> Result<NewExpr> {
        let table = self.insert.table();
        match site.is_left_out(column) {
            true => Ok(build::null(catalog::column_type(table, column))),
            false => site
                .value_of(column)
                .ok_or_else(|| Error::volatile_key(&catalog::column_name(table, column))),
        }
    }

    /// The argument of `gene_next` for a column. That function would make a null of a
    /// null, so this is `coalesce(key, null_key(...))`, and the latter raises an error.
    fn key_of_id(&self, site: &mut CallSite, column: i16) -> Result<NewExpr> {
        let table = self.insert.table();
        let keys = self.links.keys_for(table, column)?;
        let mut choices = Vec::new();
        if self.links.has_choice(column, &keys) {
            let (schema, checks) = (self.schema, &self.checks[..]);
            let choice = Choice { table, schema, checks, id: column, keys: &keys };
            choices.push(choice.right_key(|column| self.value(site, column).ok())?);
        }
        for key in &keys {
            let value = self.value(site, key.number)?;
            if value.expr().unwrapped().is_never_null() && choices.is_empty() {
                return Ok(key.form.as_key(value.expr()));
            }
            choices.push(key.form.as_key(value.expr()));
        }
        let null_key = catalog::internal_function(c"null_key", &[OIDOID, INT4OID])
            .ok_or_else(Error::mismatched_script)?;
        let table = constant(OIDOID, table.to_u32().into());
        choices.push(call(null_key, INT8OID, [table, constant(INT4OID, keys[0].number.into())]));
        Ok(build::coalesce(INT8OID, choices))
    }
}
