//! Why a counter gives no value, or can't be made or dropped.

use pgrx::PgSqlErrorCode as Code;

use crate::errors::{BAD_ARGUMENT, DENIED, EXHAUSTED, Error, NOT_READY, WARNING, named};

const RAISE_MAXIMUM: &str = "Raise the limit with ALTER SEQUENCE ... MAXVALUE.";

impl Error {
    pub fn not_the_coordinator(action: &str) -> Self {
        Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, format!("cannot {action} on a Citus worker"))
            .detail("Counters and claims are kept on the coordinator, so that the cluster has one set.")
            .hint("Connect to the coordinator, and call this outside any query that Citus sends to the workers.")
    }

    pub fn long_counter_name(max: usize) -> Self {
        let message = format!("counter name is longer than {max} bytes");
        Error::new(Code::ERRCODE_NAME_TOO_LONG, message)
    }

    pub fn unknown_counter(name: &[u8]) -> Self {
        let message = format!("counter {} does not exist", named(name));
        Error::new(Code::ERRCODE_UNDEFINED_OBJECT, message).hint("Create it with counter_create().")
    }

    pub fn not_admitted(action: &str) -> Self {
        Error::new(DENIED, format!("permission denied to {action}"))
            .detail("This takes the CREATE privilege on the schema snowflake_counter.")
            .hint("The schema's owner can GRANT CREATE ON SCHEMA snowflake_counter to your role.")
    }

    pub fn counter_not_allowed(name: &[u8]) -> Self {
        Error::new(DENIED, format!("permission denied for counter {}", named(name)))
            .hint("Its owner can GRANT USAGE on the sequence that snowflake_counters lists for it.")
    }

    pub fn counter_altered(name: &[u8]) -> Self {
        let message = format!("counter {} was altered in this transaction", named(name));
        Error::new(NOT_READY, message)
            .detail("A rollback would undo ALTER SEQUENCE, and hand the same values out again.")
            .hint("Commit first.")
    }

    pub fn not_counter_owner(name: &[u8]) -> Self {
        Error::new(DENIED, format!("must be owner of counter {}", named(name)))
    }

    pub fn not_a_counter(name: &[u8]) -> Self {
        Error::new(Code::ERRCODE_WRONG_OBJECT_TYPE, format!("{} is not a counter", named(name)))
            .detail("A relation in the schema snowflake_counter has its name, and is no sequence.")
    }

    pub fn update_needed() -> Self {
        Error::new(NOT_READY, "cannot create a counter or change its segment before the update")
            .hint("Have a superuser run ALTER EXTENSION snowflake_ext UPDATE in this database.")
    }

    pub fn counter_unlogged(name: &[u8]) -> Self {
        Error::new(NOT_READY, format!("counter {} is unlogged", named(name)))
            .detail("A crash would reset it, and it would hand the same values out again.")
            .hint("Run ALTER SEQUENCE ... SET LOGGED on it.")
    }

    pub fn counter_descends(name: &[u8]) -> Self {
        Error::new(NOT_READY, format!("counter {} has a negative INCREMENT", named(name)))
            .detail("A counter only counts upwards.")
            .hint("Run ALTER SEQUENCE ... INCREMENT 1 on it.")
    }

    pub fn counter_has_gaps(name: &[u8]) -> Self {
        Error::new(NOT_READY, format!("counter {} has no consecutive values", named(name)))
            .detail("Its INCREMENT is above 1.")
            .hint("Take values with counter_next().")
    }

    pub fn counter_exhausted(name: &[u8], max: i64, cycles: bool) -> Self {
        let error = match max {
            i64::MAX => {
                let message = format!("counter {} would pass the end of bigint", named(name));
                Error::new(EXHAUSTED, message).hint("Take fewer values, or start a new counter.")
            }
            _ => {
                let message = format!("counter {} would pass its MAXVALUE, {max}", named(name));
                Error::new(EXHAUSTED, message).hint(RAISE_MAXIMUM)
            }
        };
        match cycles {
            true => error.detail("A counter never repeats a value, so it does not CYCLE."),
            false => error,
        }
    }

    pub fn start_past_maximum(name: &[u8], start: i64, max: i64) -> Self {
        let message =
            format!("counter {} has no value from {start} to its MAXVALUE, {max}", named(name));
        Error::new(BAD_ARGUMENT, message).hint(RAISE_MAXIMUM)
    }

    pub fn counter_set_back(name: &[u8], highest: i64) -> Self {
        let message = format!("counter {} was set back, and goes on above {highest}", named(name));
        Error::new(WARNING, message)
            .detail("A restore or setval() lowered its sequence below values that were taken.")
            .hint("To hand values out again on purpose, use ALTER SEQUENCE ... RESTART.")
    }

    pub fn counter_past_maximum(name: &[u8], highest: i64) -> Self {
        let message = format!("counter {} has reached {highest}, past its MAXVALUE", named(name));
        Error::new(WARNING, message)
            .detail("It gives no more values, and a dump of it can't be restored.")
            .hint(RAISE_MAXIMUM)
    }
}
