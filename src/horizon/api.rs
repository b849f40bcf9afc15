//! How far a reader by cursor can go, and who holds it back.

use pgrx::iter::TableIterator;
use pgrx::pg_sys::TransactionId;
use pgrx::{Internal, pg_extern};
use snowflake_arith::horizon::ledger::Holder;
use snowflake_arith::ids::Kind;

use super::reader;
use crate::errors::{Error, OrRaise, Result};
use crate::pg::catalog::citus;
use crate::pg::datum::Timestamp;
use crate::pg::planner::support;

#[pg_extern(sql = false)]
fn horizon_support() -> Internal {
    support::no_answer()
}

fn horizon(kind: Kind) -> Result<i64> {
    if citus::serves_another_node() {
        Err(Error::horizon_on_shard())
    } else {
        reader::horizon(kind)
    }
}

#[pg_extern(sql = false)]
fn snowflake_horizon() -> i64 {
    horizon(Kind::Plain).or_raise()
}

#[pg_extern(sql = false)]
fn gene_horizon() -> i64 {
    horizon(Kind::Gene).or_raise()
}

#[pg_extern(sql = false)]
#[allow(clippy::type_complexity, reason = "pgrx reads the columns from the signature")]
fn holders() -> TableIterator<
    'static,
    (Option<i32>, Option<TransactionId>, &'static str, i64, Option<Timestamp>),
> {
    let rows = |holder: Holder| {
        let pid = (holder.pid != 0).then_some(holder.pid);
        let xid = (holder.xid != 0).then_some(TransactionId::from(holder.xid as u32));
        holder.ids().map(move |(kind, id, since_ms)| {
            let since = (since_ms != 0).then(|| Timestamp::saturating_from_ms(since_ms));
            (pid, xid, if kind == Kind::Gene { "gene" } else { "plain" }, id, since)
        })
    };
    TableIterator::new(reader::holders().or_raise().into_iter().flat_map(rows))
}
