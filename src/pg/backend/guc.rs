//! What pgrx's parameters lack: a safe check, and a look at a value's origin.

use std::ffi::{CStr, CString, c_char, c_void};

use pgrx::guc::{GucContext, GucFlags, GucRegistry, GucSetting};
use pgrx::pg_sys::{self, GucSource};

use crate::errors::Result;
use crate::pg::backend;

/// A test that each value of a text parameter must pass.
pub trait Check {
    fn check(value: &[u8]) -> Result<()>;

    /// The parameter's value, until a new one is assigned.
    fn current() -> Option<CString>;
}

/// Defines a text parameter that changes on reload, and on which plans depend. Its default
/// must not be null.
pub fn define_checked<C: Check>(
    name: &'static CStr,
    description: &'static CStr,
    setting: &'static GucSetting<Option<CString>>,
    flags: GucFlags,
) {
    let (context, check) = (GucContext::Sighup, Some(check_hook::<C> as _));
    // SAFETY: the hook is guarded, and keeps none of the pointers it is given.
    unsafe {
        GucRegistry::define_string_guc_with_hooks(
            name,
            description,
            c"",
            setting,
            context,
            flags,
            check,
            Some(assign_hook::<C>),
            None,
        );
    }
}

unsafe extern "C-unwind" fn check_hook<C: Check>(
    value: *mut *mut c_char,
    _extra: *mut *mut c_void,
    _source: GucSource::Type,
) -> bool {
    // SAFETY: PostgreSQL is the caller. The value is a C string, as the default
    // is not null.
    unsafe {
        pg_sys::panic::pgrx_extern_c_guard(|| {
            let verdict = C::check(CStr::from_ptr(*value).to_bytes());
            verdict.map_err(|error| error.explain_failed_check()).is_ok()
        })
    }
}

/// Each reload assigns the value again, changed or not.
unsafe extern "C-unwind" fn assign_hook<C: Check>(value: *const c_char, _extra: *mut c_void) {
    // SAFETY: as for `check_hook`.
    unsafe {
        pg_sys::panic::pgrx_extern_c_guard(|| {
            if C::current().is_some_and(|current| *current != *CStr::from_ptr(value)) {
                backend::forget_plans();
            }
        });
    }
}

/// Makes any parameter under `prefix` that has not been defined an error.
pub fn reserve_prefix(prefix: &'static CStr) {
    // SAFETY: takes any C string, and copies it.
    unsafe { pg_sys::MarkGUCPrefixReserved(prefix.as_ptr()) };
}

/// Whether the parameter, or its placeholder, got a value from anywhere but SET.
pub fn is_configured(name: &CStr) -> bool {
    // SAFETY: the record is PostgreSQL's own, and is read at once.
    unsafe { find(name).as_ref() }
        .is_some_and(|record| record.reset_source != GucSource::PGC_S_DEFAULT)
}

#[cfg(feature = "before_16")]
fn find(name: &CStr) -> *mut pg_sys::config_generic {
    // SAFETY: the array has that many records, each with a name.
    unsafe {
        let count = pg_sys::GetNumConfigOptions() as usize;
        let records = std::slice::from_raw_parts(pg_sys::get_guc_variables(), count);
        let named = |record: &*mut pg_sys::config_generic| {
            CStr::from_ptr((**record).name).to_bytes().eq_ignore_ascii_case(name.to_bytes())
        };
        records.iter().copied().find(named).unwrap_or_default()
    }
}

#[cfg(not(feature = "before_16"))]
fn find(name: &CStr) -> *mut pg_sys::config_generic {
    // SAFETY: with these flags it neither creates a record nor raises an error.
    unsafe { pg_sys::find_option(name.as_ptr(), false, true, pg_sys::DEBUG5 as i32) }
}
