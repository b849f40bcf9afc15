//! Calls into PostgreSQL that may run a user's code, such as a trigger or a CHECK.
//!
//! pgrx turns an error into a panic and back, and on the way loses its context,
//! its constraint's name and any SQLSTATE that it doesn't know. That does no harm
//! to PostgreSQL's own errors, but a user's must reach the client as they were
//! raised. So these calls bypass pgrx, and return the error itself.
//!
//! Such an error has left things half done, and must be raised again at once, by
//! returning it as an `Outcome`. The caller should hold nothing but memory meanwhile.

use std::ffi::{CStr, CString, c_char, c_int, c_long, c_void};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, HeapTuple, MemoryContext, Oid, TupleDesc};

use crate::errors::{Error, Result};

// Declared here to be free of pgrx's guard.
unsafe extern "C" {
    fn domain_check(value: Datum, null: bool, domain: Oid, extra: *mut c_void, at: MemoryContext);
    fn SPI_execute(statement: *const c_char, read_only: bool, limit: c_long) -> c_int;
    fn SPI_getvalue(row: HeapTuple, row_type: TupleDesc, column: c_int) -> *mut c_char;
}

/// `PG_TRY`, for one call.
///
/// # Safety
/// `call` does nothing but call C, and owns nothing that needs dropping.
pub(in crate::pg) unsafe fn catching(call: impl FnOnce()) -> Result<()> {
    // SAFETY: this is what PG_TRY and PG_CATCH do. The jump skips only `call`.
    unsafe {
        let (handler, context) = (pg_sys::PG_exception_stack, pg_sys::error_context_stack);
        let memory = pg_sys::CurrentMemoryContext;
        let jumped = cee_scape::call_with_sigsetjmp(false, |buffer| {
            pg_sys::PG_exception_stack = std::ptr::from_ref(buffer).cast_mut().cast();
            call();
            0
        });
        (pg_sys::PG_exception_stack, pg_sys::error_context_stack) = (handler, context);
        if jumped == 0 {
            return Ok(());
        }
        pg_sys::CurrentMemoryContext = memory;
        Err(Error::caught())
    }
}

/// `FunctionCallInvoke`
///
/// # Safety
/// `frame` is ready for its function.
pub(in crate::pg) unsafe fn invoke(frame: pg_sys::FunctionCallInfo) -> Result<Option<Datum>> {
    let mut result = Datum::null();
    // SAFETY: the caller's promise.
    unsafe {
        catching(|| result = (*(*frame).flinfo).fn_addr.unwrap_unchecked()(frame))?;
        Ok((!(*frame).isnull).then_some(result))
    }
}

/// Tests a `bigint` against the constraints of a domain over that type.
pub(in crate::pg) fn check_domain(value: i64, domain: Oid) -> Result<()> {
    let value = Datum::from(value);
    // SAFETY: the datum is by value. Without a cache, it uses the current context.
    unsafe { catching(|| domain_check(value, false, domain, null_mut(), null_mut())) }
}

/// Runs a statement just as if the caller had sent it.
pub(in crate::pg) fn execute(statement: &[u8]) -> Result<()> {
    first_value(statement).map(drop)
}

/// Runs a statement likewise, and returns the text of its first row's first column.
pub(in crate::pg) fn first_value(statement: &[u8]) -> Result<Option<Vec<u8>>> {
    // Neither a text nor a name holds a zero byte.
    let statement = CString::new(statement).unwrap_or_default();
    let mut text = null_mut();
    // SAFETY: SPI is connected in between. After an error, the abort disconnects it. The
    // table is null or the statement's, and the text is copied before SPI frees it.
    unsafe {
        pg_sys::SPI_connect();
        catching(|| {
            SPI_execute(statement.as_ptr(), false, 0);
            if let Some(table) = pg_sys::SPI_tuptable.as_ref().filter(|table| table.numvals > 0) {
                text = SPI_getvalue(*table.vals, table.tupdesc, 1);
            }
        })?;
        let value = (!text.is_null()).then(|| CStr::from_ptr(text).to_bytes().to_vec());
        pg_sys::SPI_finish();
        Ok(value)
    }
}
