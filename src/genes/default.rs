//! `DEFAULT gene_default()`: making a row's ID from its key.
//!
//! A default can't refer to other columns, so the function is only a marker. The rewriter
//! copies it into each INSERT, next to the expression for the key, and there we replace it
//! by `gene_next(that expression)`. The table's CHECK says which column is the key, so
//! nothing of ours is stored, and renames and dumps need no care.
//!
//! The marker's support function can't tell where in a statement it is. But calling it
//! loads the library, in time for the hooks that follow, and those see the whole statement.
//! A marker that is left is not the value of a new row's column, and fails when it is called.

use std::cell::Cell;

use once_cell::unsync::OnceCell;
use pgrx::pg_sys::{INT4OID, INT8OID, OIDOID, Oid};

use super::choice::Choice;
use super::link::Links;
use crate::errors::{Error, Result};
use crate::pg::catalog::Check;
use crate::pg::planner::build::{self, NewExpr, call, constant};
use crate::pg::planner::insert::{Insert, Row};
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
    let filler = OnceCell::new();
    let fill_row = |row: Row| {
        while let Some((column, site)) = row.find_call(marker) {
            backend::check_for_interrupts();
            // Without the privilege the marker stays, for the executor to refuse.
            let Some(filler) = filler.get_or_try_init(|| Filler::new(query, insert, marker))?
            else {
                break;
            };
            if query.is_from_rule() && !filler.links.has_id(column) {
                return Err(Error::default_in_rule());
            }
            site.replace(filler.gene_next, filler.key(row, column)?);
        }
        Ok(())
    };
    insert.rows().try_for_each(|row| {
        row.share_calls(marker);
        std::iter::once(row).chain(row.lines_that_call(marker)).try_for_each(fill_row)
    })
}

/// A rule's action has a copy of the statement's VALUES list, and a scan of that works out every
/// cell. So this takes out the markers that the query doesn't read.
pub fn drop_unread(rel: Rel) {
    MARKER.get().inspect(|&marker| rel.blank_unread_calls(marker));
}

struct Filler<'p> {
    table: Oid,
    schema: Oid,
    checks: Vec<Check<'p>>,
    links: Links,
    gene_next: Oid,
}

impl<'p> Filler<'p> {
    fn new(query: Query, insert: Insert<'p>, marker: Oid) -> Result<Option<Self>> {
        let found = || {
            let (schema, checks) = (catalog::signature(marker)?.schema, insert.checks());
            Some(Filler {
                table: insert.table(),
                links: Links::read(&checks, schema),
                schema,
                checks,
                gene_next: catalog::function(schema, c"gene_next", &[INT8OID])?,
            })
        };
        query.may_call(marker).then(|| found().ok_or_else(Error::mismatched_script)).transpose()
    }

    /// The argument of `gene_next` for a column. That function would make a null of a
    /// null, so this is `coalesce(key, null_key(...))`, and the latter raises an error.
    fn key(&self, row: Row, column: i16) -> Result<NewExpr> {
        let keys = self.links.keys_for(self.table, column)?;
        let mut choices = Vec::new();
        if self.links.has_choice(column, &keys) {
            let (table, schema, checks) = (self.table, self.schema, &self.checks[..]);
            let choice = Choice { table, schema, checks, id: column, keys: &keys };
            choices.push(choice.right_key(|column| row.evaluate_once(column).map(build::copy))?);
        }
        for key in &keys {
            let volatile = || Error::volatile_key(&catalog::column_name(self.table, key.number));
            let value = row.evaluate_once(key.number).ok_or_else(volatile)?;
            if value.is_never_null() && choices.is_empty() {
                return Ok(key.form.as_key(value));
            }
            choices.push(key.form.as_key(value));
        }
        let null_key = catalog::internal_function(c"null_key", &[OIDOID, INT4OID])
            .ok_or_else(Error::mismatched_script)?;
        let table = constant(OIDOID, self.table.to_u32().into());
        choices.push(call(null_key, INT8OID, [table, constant(INT4OID, keys[0].number.into())]));
        Ok(build::coalesce(INT8OID, choices))
    }
}
