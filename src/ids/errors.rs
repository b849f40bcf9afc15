//! Why no ID could be made, and warnings about those that were.

use std::ffi::CStr;

use pgrx::PgSqlErrorCode;
use snowflake_arith::error::utc;
use snowflake_arith::ids::{Kind, Refusal, Twin};

use crate::errors::{BAD_ARGUMENT, DENIED, EXHAUSTED, Error, NOT_READY, WARNING};

fn seconds(ms: i64) -> String {
    format!("{}.{:03} s", ms / 1000, ms % 1000)
}

impl From<Refusal> for Error {
    #[cold]
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::WorkerUnset => Error::new(NOT_READY, "worker ID is not set").hint(
                "Give each primary its own, in the configuration or with ALTER SYSTEM SET \
                 snowflake_ext.worker_id = 1; SELECT pg_reload_conf();",
            ),
            Refusal::WorkerTooLarge { workers, max, gene } => {
                let setting = if gene { "gene_worker_bits" } else { "layout" };
                let (first, last) = (workers.first, workers.last());
                let (wanted, lower) = match workers.count {
                    1 => {
                        (format!("snowflake_ext.worker_id is {first}"), "the worker ID, or give it")
                    }
                    _ => (
                        format!("snowflake_ext.worker_id and worker_count take {first} to {last}"),
                        "one of them, or give the worker ID",
                    ),
                };
                let message = format!("{wanted}, but snowflake_ext.{setting} allows 0 to {max}");
                Error::new(BAD_ARGUMENT, message).hint(format!(
                    "Lower {lower} more bits in snowflake_ext.{setting}, and reload."
                ))
            }
            Refusal::BeforeEpoch { epoch_ms } => {
                let message = format!(
                    "clock is before the layout's epoch, {}, or within an hour after it",
                    utc(epoch_ms)
                );
                Error::new(NOT_READY, message)
                    .detail("The numbers of a layout's first hour are left to serial IDs.")
                    .hint("Correct the clock, or give snowflake_ext.layout an earlier epoch.")
            }
            Refusal::Expired { at_ms } => {
                Error::new(EXHAUSTED, format!("layout expired at {}", utc(at_ms))).hint(
                    "If the clock is right, set snowflake_ext.layout to one with more time bits.",
                )
            }
            Refusal::ClockBehind { by_ms } => {
                Error::new(NOT_READY, format!("clock is {} behind the last ID", seconds(by_ms)))
                    .hint(
                        "Correct the clock, try again later, or set snowflake_ext.on_clock_behind \
                     to continue.",
                    )
            }
            Refusal::TooFarBehind { last_id, last_ms } => {
                let message = "clock or layout is further behind the last ID than \
                               snowflake_ext.max_clock_drift allows";
                Error::new(NOT_READY, message)
                    .detail(format!("IDs have reached {last_id}, which reads as {}.", utc(last_ms)))
                    .hint(
                        "Correct the clock or snowflake_ext.layout. If both are right, a superuser \
                         can give up the guarantee for earlier IDs with snowflake_reset_clock().",
                    )
            }
        }
    }
}

impl Error {
    pub fn shared_worker_id() -> Self {
        Error::new(NOT_READY, "cannot generate IDs, because another Citus node has the same worker ID")
            .detail("Both would make the same IDs.")
            .hint("Give each node its own snowflake_ext.worker_id, and reload it. snowflake_fleet() lists them.")
    }

    pub fn missing_mark(name: &CStr) -> Self {
        let name = name.to_string_lossy();
        Error::new(NOT_READY, format!("sequence snowflake_internal.{name} is missing or unlogged"))
            .hint("Undo the change to it, or drop the extension and create it again.")
    }

    /// Never raised, since the callers go on waiting.
    pub fn standby_overdue() -> Self {
        Error::new(NOT_READY, "new IDs are waiting for a synchronous standby")
            .hint("Bring the standby back, or take it out of synchronous_standby_names.")
    }

    pub fn no_last_id() -> Self {
        Error::new(NOT_READY, "no ID has been generated in this session yet")
            .hint("Call snowflake_next() first, or use INSERT ... RETURNING.")
    }

    pub fn superusers_only(function: &str) -> Self {
        Error::new(DENIED, format!("must be superuser to call {function}()"))
    }

    pub fn copy_refused(twin: &Twin) -> Self {
        Error::about_twin(NOT_READY, twin)
    }

    /// `is_own` tells whether the file is that of the present timeline, rather than its parent's.
    pub fn history_lost(file: &str, is_own: bool) -> Self {
        let (is, put_back) = match is_own {
            true => {
                ("is missing", "Copy that file from a standby or the archive. If it is lost, give")
            }
            false => ("was missing at its promotion", "Give"),
        };
        Error::new(NOT_READY, format!("this server may make another's IDs, because {file} {is}"))
            .detail(
                "Without it, the server can't tell which lane or worker ID its last primary had.",
            )
            .hint(format!(
                "{put_back} this server another snowflake_ext.worker_id, and reload. If the other \
                 makes no more IDs, a superuser can call snowflake_accept_copy() instead."
            ))
    }

    fn about_twin(code: PgSqlErrorCode, Twin { address, workers }: &Twin) -> Self {
        let (has, hint) = match workers.is_set() {
            true => (
                "has",
                "Give this server a snowflake_ext.worker_id that the other doesn't own, and \
                 reload. If the other makes no more IDs, a superuser can call \
                 snowflake_accept_copy() instead.",
            ),
            false => (
                "may have",
                "The other had made no ID when it was copied. See that this server has a \
                 snowflake_ext.worker_id of its own, and then have a superuser call \
                 snowflake_accept_copy().",
            ),
        };
        let message = format!("this server is a copy of {address}, and {has} the same worker ID");
        Error::new(code, message)
            .detail("If both make IDs under one worker ID, they will make the same ones.")
            .hint(hint)
    }
}

/// Warnings.
impl Error {
    pub fn continuing_behind(ms: i64) -> Self {
        Error::new(WARNING, format!("clock is {} behind the last ID", seconds(ms))).detail(
            "IDs continue from the last one, and carry its time until the clock catches up.",
        )
    }

    pub fn ignoring_jump(ms: i64) -> Self {
        Error::new(WARNING, format!("clock jumped {} ahead, and IDs do not follow it", seconds(ms)))
            .detail("The jump is larger than snowflake_ext.max_clock_drift.")
            .hint("Correct the clock or, if it is right, call snowflake_reset_clock().")
    }

    pub fn copy_noticed(twin: &Twin) -> Self {
        Error::about_twin(WARNING, twin)
    }

    pub fn expiring(at_ms: i64) -> Self {
        Error::new(WARNING, format!("layout will expire at {}", utc(at_ms)))
            .hint("Before then, set snowflake_ext.layout to one with more time bits.")
    }

    pub fn given_up(kind: Kind, bound: i64) -> Self {
        let function = if kind == Kind::Gene { "gene_next()" } else { "snowflake_next()" };
        Error::new(WARNING, format!("{function} may now repeat IDs up to {bound}"))
            .detail("New IDs follow the clock. They sort below earlier ones, and may meet them.")
            .hint("Keep unique indexes on ID columns. Other databases need a reset of their own.")
    }
}
