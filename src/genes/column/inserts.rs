//! What an INSERT needs before Citus sees it.

use pgrx::pg_sys::{INT8OID, Oid};

use super::table::{Facts, Routing};
use crate::errors::Result;
use crate::genes::default;
use crate::pg::catalog::{self, citus};
use crate::pg::planner::insert::Insert;
use crate::pg::planner::parsed::{Level, Statement};

pub fn complete(statement: &Statement, level: Level) -> Result<()> {
    let Some(insert) = Insert::before_planning(level) else { return Ok(()) };
    extend_conflict_target(level);
    let Some(early) = Facts::of(insert.table()).and_then(|facts| facts.early) else {
        return Ok(());
    };
    let fills = insert.calls(early.marker) && statement.may_call(early.marker);
    let is_outermost = insert.is(statement.levels[0].level);
    let sorted_by = Routing::of(insert.table()).filter(|routing| {
        is_outermost && insert.can_note_rows(routing.gene) && citus::manages(insert.table())
    });
    let has_id_default = make_ids_here(insert, early.schema);
    if !(fills || has_id_default || sorted_by.is_some()) {
        return Ok(());
    }
    insert.move_targets_into_lines();
    insert.within_query(|| {
        if fills {
            default::fill_early(insert, early.marker)?;
        }
        if let Some(routing) = sorted_by {
            statement.sort_result(insert.note_rows(routing.gene, routing.sql_type)?);
        }
        Ok(())
    })
}

/// Where a column's equal values have equal genes, the same rows conflict with the gene as without.
fn extend_conflict_target(level: Level) {
    if let Some((table, columns)) = level.conflict_target()
        && let Some(routing) = Routing::of(table)
        && routing.is_in_each_key
        && columns.iter().all(|&(number, _)| number != routing.gene)
        && columns.iter().any(|&(number, it)| {
            routing.forms(number).next().is_some() && it.is_compared_bytewise()
        })
    {
        level.extend_conflict_target(routing.gene, routing.sql_type);
    }
}

/// A table that stays on this node can be polled, and the horizon knows only the IDs that are made
/// here. True if the INSERT has a default that is still to be kept here too.
fn make_ids_here(insert: Insert, schema: Oid) -> bool {
    if !insert.reads_query() || !citus::is_installed() || citus::manages(insert.table()) {
        return false;
    }
    let plain = catalog::function(schema, c"snowflake_next", &[]);
    let makers = plain.into_iter().chain(catalog::function(schema, c"gene_next", &[INT8OID]));
    makers.clone().for_each(|maker| insert.call_on_this_node(maker));
    makers.into_iter().any(|maker| insert.calls(maker))
}
