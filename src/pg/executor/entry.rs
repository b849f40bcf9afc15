//! The way into the public functions that are written in PL/pgSQL.
//!
//! Each is declared with one C function, which calls the one of the same name in the schema
//! `snowflake_internal`. That serves two ends. The inner function has a fixed `search_path`, and
//! so gets the caller's as a last argument; a procedure has none, since it couldn't commit. And an
//! error leaves without the chain of our own calls, which tells a user nothing.

use std::ffi::CStr;

use pgrx::IntoDatum;
use pgrx::pg_sys::{self, Datum, FmgrInfo, NullableDatum, TEXTOID};

use crate::errors::{Error, Result};
use crate::pg::backend::user_code;
use crate::pg::catalog;
use crate::pg::datum::call::Call;

/// A set is returned through the caller's own `resultinfo`, all at once, as PL/pgSQL does it.
pub fn enter(call: &Call) -> Result<Option<Datum>> {
    let mut own = catalog::signature(call.function()).ok_or_else(Error::mismatched_script)?;
    let mut arguments = call.arguments().to_vec();
    // SAFETY: the setting is a C string. The inner function has the types that it is given, and
    // its state is in the current memory context, which outlasts it even if it commits.
    unsafe {
        if pg_sys::get_func_prokind(call.function()) as u8 != pg_sys::PROKIND_PROCEDURE {
            let path = CStr::from_ptr(pg_sys::namespace_search_path).to_bytes().into_datum();
            arguments.extend(path.map(|value| NullableDatum { value, isnull: false }));
            own.arguments.push(TEXTOID);
        }
        let inner = catalog::internal_function(&own.name, &own.arguments);
        let mut info = FmgrInfo::default();
        pg_sys::fmgr_info(inner.ok_or_else(Error::mismatched_script)?, &mut info);
        let frame = call.frame_for(&mut info, &arguments);
        ((*frame).context, (*frame).resultinfo) = ((*call.0).context, (*call.0).resultinfo);
        user_code::invoke(frame).map_err(Error::without_our_calls)
    }
}
