//! Why a poll would miss rows.

use std::ffi::CStr;

use pgrx::PgSqlErrorCode as Code;
use snowflake_arith::ids::Kind;

use crate::errors::{Error, named};

impl Error {
    /// `kind` is that of the column.
    pub fn wrong_horizon(table: &CStr, column: &CStr, kind: Kind) -> Self {
        let (ids, right, wrong) = match kind {
            Kind::Plain => ("plain", "snowflake_horizon()", "gene_horizon()"),
            Kind::Gene => ("gene", "gene_horizon()", "snowflake_horizon()"),
        };
        let (table, column) = (named(table.to_bytes()), named(column.to_bytes()));
        let message = format!("column {column} of {table} takes {ids} IDs, which {wrong} ignores");
        Error::new(Code::ERRCODE_DATATYPE_MISMATCH, message)
            .detail("A poll that stopped there would skip rows.")
            .hint(format!("Use {right}. The cursor stays good."))
    }

    pub fn foreign_poll(table: &CStr) -> Self {
        let message =
            format!("cannot read foreign table {} up to a horizon", named(table.to_bytes()));
        Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message)
            .detail(
                "A horizon knows only this database's transactions, so the poll would skip rows.",
            )
            .hint(
                "Poll each server that stores rows, with a cursor for each. A foreign partition \
                 that gets no new rows can be left out by a constant bound on the partition key.",
            )
    }

    pub fn distributed_poll(table: &CStr) -> Self {
        let message =
            format!("cannot read Citus table {} up to a horizon", named(table.to_bytes()));
        Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message)
            .detail(
                "Any node can make its IDs, and its shards commit after the node that made them, \
                 so the poll would skip rows.",
            )
            .hint(
                "Write to an outbox on the coordinator that Citus does not manage, and poll that.",
            )
    }

    pub fn horizon_on_shard() -> Self {
        Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, "cannot use a horizon on a Citus shard")
            .detail("Each node has another, so the poll would skip rows.")
            .hint(
                "Poll an outbox on the coordinator. To join it to distributed tables, put the \
                 poll in a MATERIALIZED query of its own.",
            )
    }

    pub fn poll_skips_locked() -> Self {
        let message = "cannot use SKIP LOCKED between a cursor and a horizon";
        Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message)
            .detail("The cursor would pass the rows that were skipped.")
            .hint(
                "Have the readers take turns by locking the row that holds their cursor, or do \
                 without a cursor and delete each row that has been read.",
            )
    }
}
