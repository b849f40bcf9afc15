//! The result of an SQL function that may have run a user's code.

use pgrx::callconv::{BoxRet, FcInfo};
use pgrx::datum::Datum as Returned;
use pgrx::pg_sys::{self, Datum};
use pgrx::{IntoDatum, impl_sql_translatable};

use crate::errors::Result;

/// Passes on an error of that code just as it was raised, which unwinding through pgrx can't.
/// That takes a jump, so it is left until the function has returned, and dropped all that it had.
pub struct Outcome(Result<Option<Datum>>);

impl_sql_translatable!(Outcome, "anyelement");

impl<T: IntoDatum> From<Result<T>> for Outcome {
    fn from(result: Result<T>) -> Self {
        Outcome(result.map(T::into_datum))
    }
}

// Declared here to be free of pgrx's guard.
unsafe extern "C" {
    fn ReThrowError(error: *mut pg_sys::ErrorData) -> !;
    fn ThrowErrorData(error: *mut pg_sys::ErrorData);
}

// SAFETY: the install script declares the type that the datum was made from.
unsafe impl BoxRet for Outcome {
    unsafe fn box_into<'a>(self, fcinfo: &mut FcInfo<'a>) -> Returned<'a> {
        let (lacks_callers, caught) = match self.0 {
            // SAFETY: the datum is by value, or in the caller's context.
            Ok(Some(datum)) => return unsafe { fcinfo.return_raw_datum(datum) },
            Ok(None) => return fcinfo.return_null(),
            Err(error) => {
                (error.lacks_callers(), error.into_caught().unwrap_or_else(|own| own.raise()))
            }
        };
        // SAFETY: the error is a copy that is still there. The jump passes only this frame and
        // those of pgrx's wrapper, which have nothing left to drop.
        unsafe {
            if lacks_callers {
                ThrowErrorData(caught.as_ptr());
            }
            ReThrowError(caught.as_ptr())
        }
    }
}
