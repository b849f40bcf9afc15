//! Why a claim can't be decided.

use pgrx::PgSqlErrorCode as Code;

use crate::errors::{BAD_ARGUMENT, Error};

impl Error {
    pub fn long_scope(max: usize) -> Self {
        Error::new(Code::ERRCODE_NAME_TOO_LONG, format!("scope is longer than {max} bytes"))
    }

    pub fn bad_ttl(ttl: &str, max_years: i32) -> Self {
        let message = format!("ttl must be above 0 and at most {max_years} years, not {ttl}");
        Error::new(BAD_ARGUMENT, message)
    }

    pub fn claimed_since_snapshot(id: i64) -> Self {
        let message = "could not serialize access due to concurrent update";
        Error::new(Code::ERRCODE_T_R_SERIALIZATION_FAILURE, message)
            .detail(format!("ID {id} was claimed after this transaction took its snapshot."))
            .hint("Try the transaction again.")
    }
}
