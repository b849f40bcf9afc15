//! What the server, or the way that the extension is installed in it, doesn't allow.

use std::ffi::CStr;
use std::io;

use pgrx::PgSqlErrorCode as Code;

use super::report::{DENIED, Error, NOT_READY, named};

const READ_ONLY: Code = Code::ERRCODE_READ_ONLY_SQL_TRANSACTION;

impl Error {
    pub fn standby(action: &str) -> Self {
        Error::new(READ_ONLY, format!("cannot {action} on a standby"))
            .hint("Connect to the primary, or promote this server.")
    }

    pub fn read_only(action: &str) -> Self {
        Error::new(READ_ONLY, format!("cannot {action} in a read-only transaction"))
    }

    pub fn parallel(action: &str) -> Self {
        let message = format!("cannot {action} during a parallel operation");
        Error::new(Code::ERRCODE_INVALID_TRANSACTION_STATE, message)
            .hint("Mark the function that does so PARALLEL UNSAFE.")
    }

    pub fn may_not_commit(action: &str) -> Self {
        let message = format!("cannot {action} inside a transaction block or a function");
        Error::new(Code::ERRCODE_ACTIVE_SQL_TRANSACTION, message)
            .detail("It commits as it goes.")
            .hint("Send the CALL by itself, in autocommit mode.")
    }

    pub fn may_not_act_as(role: &CStr) -> Self {
        Error::new(DENIED, format!("permission denied to act as role {}", named(role.to_bytes())))
            .hint("Connect as the table's owner, or as a role that may SET ROLE to it.")
    }

    pub fn no_randomness() -> Self {
        Error::new(Code::ERRCODE_SYSTEM_ERROR, "could not generate random values")
    }

    pub fn out_of_memory() -> Self {
        Error::new(Code::ERRCODE_OUT_OF_MEMORY, "out of memory")
    }

    pub fn file(path: &str, cause: &io::Error) -> Self {
        Error::new(Code::ERRCODE_IO_ERROR, format!("could not access file \"{path}\": {cause}"))
    }

    pub fn damaged_sequence(name: &[u8]) -> Self {
        let message = format!("sequence {} has a damaged page", named(name));
        Error::new(Code::ERRCODE_DATA_CORRUPTED, message)
            .detail("It lacks a sequence's magic number or its row. Nothing was written to it.")
            .hint("Restore the database from a backup.")
    }

    pub fn old_server() -> Self {
        let message = "snowflake_ext needs PostgreSQL 15.13, 16.9, 17.5 or a later release";
        Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message).hint("Update the server.")
    }

    pub fn mismatched_script() -> Self {
        Error::new(NOT_READY, "the extension's SQL objects do not match its library").hint(
            "If the extension was just updated, connect again or, if its library is preloaded, \
             restart the server.",
        )
    }

    pub fn restart_needed() -> Self {
        Error::new(NOT_READY, "the server must be restarted to finish upgrading snowflake_ext")
            .detail(
                "Another version of the library has set up the generator, and a second one could \
                 repeat its IDs.",
            )
            .hint("Restart PostgreSQL. Sessions that loaded the other version work until then.")
    }

    pub fn attached_since_plan(table: &CStr) -> Self {
        Self::poll_again(table, "was attached after the poll was planned")
    }

    pub fn rewritten_since_snapshot(table: &CStr) -> Self {
        Self::poll_again(table, "was rewritten or created after the poll's snapshot was taken")
    }

    fn poll_again(table: &CStr, change: &str) -> Self {
        let message = format!("table {} {change}", named(table.to_bytes()));
        Error::new(Code::ERRCODE_T_R_SERIALIZATION_FAILURE, message)
            .detail("The poll would skip its rows.")
            .hint("Try the transaction again.")
    }

    pub fn not_an_event_trigger() -> Self {
        let message = "function was not called by an event trigger";
        Error::new(Code::ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED, message)
    }

    pub fn unknown_setting(name: &CStr) -> Self {
        let message = format!("the server's value of {} is not known", name.to_string_lossy());
        Error::new(NOT_READY, message)
            .detail("Its value was invalid, or was given for a role, database or connection.")
            .hint("Give it a valid value in the server's configuration only, and reload.")
    }
}
