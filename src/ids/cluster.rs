//! Keeping the nodes of a Citus cluster from using one worker ID.
//!
//! Before its first ID under new settings, a node asks the others for theirs. Its own are in force
//! by then, so of two nodes that come to overlap, at least the later one learns of it and refuses.
//! A node that doesn't answer is passed over, and new sessions go on asking it.
//!
//! Asking takes a connection to each node, so shared memory keeps the last verdict.

use pgrx::pg_sys::INT8OID;

use super::shared;
use crate::errors::{Error, Result};
use crate::pg::backend;
use crate::pg::catalog::{self, citus};

/// `version` is that of the settings in force.
pub fn require_own_worker_ids(version: u64) -> Result<()> {
    // A database that has yet to be updated can't ask.
    let function = || catalog::internal_function(c"judge_worker_ids", &[INT8OID, INT8OID]);
    let Some(function) = citus::is_installed().then(function).flatten() else { return Ok(()) };
    let place = backend::database() as usize % shared::CLUSTERS;
    let last = shared::lock().clusters[place];
    let verdict = catalog::call_bigint(function, version as i64, last);
    shared::lock().clusters[place] = verdict;
    if verdict < 0 { Err(Error::shared_worker_id()) } else { Ok(()) }
}
