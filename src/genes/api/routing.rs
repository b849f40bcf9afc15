//! From an ID or a key to a shard.

use pgrx::iter::TableIterator;
use pgrx::{IntoDatum, Uuid, pg_extern};
use snowflake_arith::error::non_negative;
use snowflake_arith::genes::{gene, ring};

use crate::errors::OrRaise;
use crate::pg::datum::call::Call;
use crate::pg::datum::{RowDatum, Text};

#[pg_extern(sql = false)]
fn gene_shard(id: i64, shards: i32) -> i32 {
    gene::shard(gene::of_id(non_negative(id).or_raise()), shards).or_raise()
}

#[pg_extern(sql = false)]
fn gene_key_shard(key: i64, shards: i32) -> i32 {
    gene::shard(gene::of_key(key), shards).or_raise()
}

#[pg_extern(sql = false)]
fn gene_route(id: i64, databases: i32, tables: i32, call: Call) -> RowDatum {
    gene_key_route(gene::of_id(non_negative(id).or_raise()), databases, tables, call)
}

#[pg_extern(sql = false)]
fn gene_key_route(key: i64, databases: i32, tables: i32, call: Call) -> RowDatum {
    let (database, table) = gene::route(gene::of_key(key), databases, tables).or_raise();
    call.row([database.into_datum(), table.into_datum()]).or_raise()
}

#[pg_extern(sql = false)]
fn gene_matches(id: i64, key: i64) -> bool {
    id >= 0 && gene::of_id(id) == gene::of_key(key)
}

#[pg_extern(sql = false)]
fn gene_hash_text(value: Text) -> i32 {
    gene::of_text(value.utf8())
}

#[pg_extern(sql = false)]
fn gene_hash_uuid(value: Uuid) -> i32 {
    gene::of_uuid(*value.as_bytes())
}

#[pg_extern(sql = false)]
fn gene_hash_bigint(value: i64) -> i32 {
    gene::of_digits(value)
}

#[pg_extern(sql = false)]
fn gene_spread(key: i64, subkey: i64, ways: i32) -> i32 {
    gene::spread(key, subkey, ways).or_raise()
}

#[pg_extern(sql = false)]
fn gene_spread_all(key: i64, ways: i32) -> Vec<i32> {
    gene::spread_all(key, ways).or_raise().collect()
}

#[pg_extern(sql = false)]
fn gene_reshard_plan(from_shards: i32, to_shards: i32) -> TableIterator<'static, (i32, i32, i32)> {
    TableIterator::new(gene::moves(from_shards, to_shards).or_raise())
}

#[pg_extern(sql = false)]
fn jump_shard(key: i64, shards: i32) -> i32 {
    ring::jump(key, shards).or_raise()
}
