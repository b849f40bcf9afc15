//! Tables that are partitioned by gene.
//!
//! The two support functions put a row in remainder `gene % modulus`. Each serves every
//! type in its family: the datum of a smaller integer has the same low bits as that of a
//! bigint.

use pgrx::pg_extern;
use pgrx::pg_sys::{self, Oid};
use snowflake_arith::genes::gene;

use crate::genes::clause::IS_IN_DOUBT;

use crate::genes::diagnosis;
use crate::pg::storage::Relation;

/// PostgreSQL passes a key's hash through `hash_combine64(0, hash)`, which adds
/// this, before it takes the remainder. Stored rows depend on that as much as
/// ours do, so it won't change.
const ADDED_BY_POSTGRESQL: i64 = 0x49a0_f4dd_15e5_a8e3;

#[pg_extern(sql = false)]
fn id_partition_hash(id: i64, _seed: i64) -> i64 {
    gene::of_id(id) - ADDED_BY_POSTGRESQL
}

#[pg_extern(sql = false)]
fn key_partition_hash(key: i64, _seed: i64) -> i64 {
    gene::of_key(key) - ADDED_BY_POSTGRESQL
}

#[pg_extern(sql = false)]
fn gene_key_column(table: Oid) -> Option<i16> {
    diagnosis::key_column(&Relation::open(table, pg_sys::AccessShareLock)?)
}

#[pg_extern(sql = false)]
fn note_doubt(is_in_doubt: Option<bool>) -> Option<Oid> {
    IS_IN_DOUBT.set(is_in_doubt == Some(true));
    None
}

/// In SQL the gene is an `oid`, for which pgrx would turn 0 into null.
#[pg_extern(sql = false)]
fn gene_if_in_doubt(gene: i32) -> Option<i32> {
    IS_IN_DOUBT.get().then_some(gene)
}
