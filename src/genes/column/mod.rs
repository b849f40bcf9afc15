//! Gene columns: a row's gene as a plain integer, by which Citus, or PostgreSQL with its stock
//! operator classes, can place the row. The application never names it, so we do that for it.
//!
//! We add only what the validated constraints imply, so no answer changes. There are three kinds:
//!
//! - `gene = 42` for a table of which only the rows with that gene matter (`lookups.rs`).
//! - `a.gene = b.gene` beside an equality of columns that have those genes (`joins.rs`).
//! - The gene of each new row, and the gene column in `ON CONFLICT (id)` (`inserts.rs`).

mod genes;
mod inserts;
mod joins;
mod lookups;
mod routed;
mod table;

use self::routed::Routed;
pub use self::table::Routing;
use crate::config::GENE_ROUTING;
use crate::errors::Result;
use crate::pg::planner::parsed::Statement;

pub fn before_planning(statement: &Statement) -> Result<()> {
    if GENE_ROUTING.get()
        && let Some(routed) = Routed::of(statement)?
    {
        lookups::add_conditions(&routed);
        joins::add_conditions(&routed);
    }
    // This comes last, and goes from the inside out, since it copies the levels within an INSERT.
    statement.levels.iter().rev().try_for_each(|nested| inserts::complete(statement, nested.level))
}
