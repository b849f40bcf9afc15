//! Putting on record that a coordinator uses this database's shards, so that a move knows of it
//! while it is not connected. See sql/moves/coordinators.sql.

use pgrx::pg_sys::{self, Oid};

use super::table::GeneKey;
use crate::errors::{OrRaise, Result};
use crate::pg::backend;
use crate::pg::catalog::partition;
use crate::pg::executor::remote;
use crate::pg::storage::page::Row;
use crate::pg::storage::{Sequence, wal};

/// A plan that has a shard without its parent has named that shard.
pub fn when_asked_remotely(tables: &[Oid]) {
    let is_named_shard = |&table: &Oid| {
        let parent = partition::ancestors(table).first().copied();
        parent.filter(|parent| !tables.contains(parent)).and_then(GeneKey::of_table).is_some()
    };
    if !backend::is_standby() && !backend::is_parallel_worker() && tables.iter().any(is_named_shard)
    {
        record().or_raise();
    }
}

/// A database that has yet to be updated has no place for the record.
fn record() -> Result<()> {
    let found =
        Sequence::open_named(c"snowflake_internal", c"coordinated", pg_sys::AccessShareLock);
    let Some(sequence) = found else { return Ok(()) };
    let mut page = sequence.write()?;
    if !page.row().is_called {
        page.log(Row { is_called: true, ..page.row() });
    }
    let lsn = page.lsn();
    drop(page);
    wal::flush_in_background(lsn);
    remote::stop_listening();
    Ok(())
}
