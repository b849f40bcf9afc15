//! An error or a warning, and how it reaches PostgreSQL.

use std::ffi::CStr;
use std::panic;
use std::ptr::NonNull;

use pgrx::pg_sys::panic::{CaughtError, ErrorReport, ErrorReportWithLevel};
use pgrx::pg_sys::{self, AsPgCStr};
use pgrx::{PgLogLevel, PgSqlErrorCode as Code};
use snowflake_arith::error::quote;

pub const NOT_READY: Code = Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
pub const BAD_ARGUMENT: Code = Code::ERRCODE_INVALID_PARAMETER_VALUE;
pub const EXHAUSTED: Code = Code::ERRCODE_SEQUENCE_GENERATOR_LIMIT_EXCEEDED;
pub const DENIED: Code = Code::ERRCODE_INSUFFICIENT_PRIVILEGE;
pub const WARNING: Code = Code::ERRCODE_WARNING;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Boxed, to keep results small on the paths that succeed.
pub struct Error(Box<Report>);

struct Report {
    code: Code,
    message: String,
    detail: Option<String>,
    hint: Option<String>,
    /// If set, the error is this one of PostgreSQL's, and the other fields have only its gist.
    caught: Option<NonNull<pg_sys::ErrorData>>,
    lacks_callers: bool,
}

/// pgrx moves errors by panicking, and under RUST_BACKTRACE would append a Rust
/// backtrace even to a cancelled query. Keep backtraces for real panics.
pub fn init() {
    let pgrx_hook = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if !info.payload().is::<CaughtError>() && !info.payload().is::<ErrorReportWithLevel>() {
            pgrx_hook(info);
        }
    }));
}

pub trait OrRaise<T> {
    /// The value, or an ERROR.
    fn or_raise(self) -> T;
}

impl<T, E: Into<Error>> OrRaise<T> for Result<T, E> {
    #[inline]
    fn or_raise(self) -> T {
        self.unwrap_or_else(|error| error.into().raise())
    }
}

impl Error {
    #[cold]
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let message = message.into();
        Error(Box::new(Report {
            code,
            message,
            detail: None,
            hint: None,
            caught: None,
            lacks_callers: false,
        }))
    }

    /// Takes over the error that PostgreSQL has just jumped to us with.
    ///
    /// # Safety
    /// There is such an error, and the current memory context lasts until it is raised.
    pub unsafe fn caught() -> Self {
        // SAFETY: the caller's promise. An error's message is null or a C string.
        unsafe {
            let data = pg_sys::CopyErrorData();
            pg_sys::FlushErrorState();
            let message =
                (*data).message.as_ref().map(|text| CStr::from_ptr(text).to_string_lossy());
            let mut error = Error::new((*data).sqlerrcode.into(), message.unwrap_or_default());
            error.0.caught = NonNull::new(data);
            error
        }
    }

    /// The error as PostgreSQL had it, if it was `caught`.
    pub fn into_caught(self) -> Result<NonNull<pg_sys::ErrorData>> {
        self.0.caught.ok_or(self)
    }

    /// Whether it was `caught`, and its SQLSTATE starts with one of these.
    pub fn is_in_class(&self, classes: &[&str]) -> bool {
        // SAFETY: the error is a copy that is still there. The text is in a static buffer.
        let state = |data: NonNull<pg_sys::ErrorData>| unsafe {
            CStr::from_ptr(pg_sys::unpack_sql_state(data.as_ref().sqlerrcode)).to_string_lossy()
        };
        self.0
            .caught
            .map(state)
            .is_some_and(|state| classes.iter().any(|&it| state.starts_with(it)))
    }

    /// Cuts the context of one that was `caught` at the first of our own functions. What comes
    /// before that is the user's code, or the statement that failed. An internal error keeps it all.
    pub fn without_our_calls(mut self) -> Self {
        const OURS: &[u8] = b"snowflake_internal.";
        let Some(mut data) = self.0.caught.filter(|_| !self.is_in_class(&["XX"])) else {
            return self;
        };
        // SAFETY: the error is our copy. Its context is null or a C string, which is only shortened.
        unsafe {
            let data = data.as_mut();
            let text =
                data.context.as_ref().map_or(&b""[..], |text| CStr::from_ptr(text).to_bytes());
            let Some(ours) = text.windows(OURS.len()).position(|window| window == OURS) else {
                return self;
            };
            // A statement may have several lines, and is in quotes.
            let is_between_calls = |&at: &usize| {
                text[at] == b'\n'
                    && text[..at].iter().filter(|&&byte| byte == b'"').count() % 2 == 0
            };
            match (0..ours).rfind(is_between_calls) {
                Some(end) => *data.context.add(end) = 0,
                None => data.context = std::ptr::null_mut(),
            }
        }
        self.0.lacks_callers = true;
        self
    }

    /// Whether its context has been cut, and so must be completed when it is raised again.
    pub fn lacks_callers(&self) -> bool {
        self.0.lacks_callers
    }

    pub fn detail(mut self, detail: impl Into<String>) -> Self {
        self.0.detail = Some(detail.into());
        self
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn remedy(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    #[cold]
    pub fn raise(self) -> ! {
        self.report(PgLogLevel::ERROR);
        unreachable!("an ERROR does not return")
    }

    pub fn warn(self) {
        self.report(PgLogLevel::WARNING);
    }

    /// Leaves the detail and the hint for the error that PostgreSQL raises when a
    /// parameter's check fails, as `GUC_check_errdetail()` would.
    pub fn explain_failed_check(self) {
        let Report { detail, hint, .. } = *self.0;
        // SAFETY: writes globals, which PostgreSQL reads when the check returns.
        unsafe {
            pg_sys::GUC_check_errdetail_string = detail.as_pg_cstr();
            pg_sys::GUC_check_errhint_string = hint.as_pg_cstr();
        }
    }

    fn report(self, level: PgLogLevel) {
        let Report { code, message, detail, hint, .. } = *self.0;
        let mut report = ErrorReport::new(code, printable(message), "snowflake_ext");
        if let Some(detail) = detail {
            report = report.set_detail(printable(detail));
        }
        if let Some(hint) = hint {
            report = report.set_hint(hint);
        }
        report.report(level);
    }
}

/// Escapes what would be invalid in a database that is not UTF-8.
fn printable(text: String) -> String {
    // SAFETY: callable at any time.
    if unsafe { pg_sys::GetDatabaseEncoding() } == pg_sys::pg_enc::PG_UTF8 as i32 {
        return text;
    }
    let escape = |c: char| if c.is_ascii() { c.into() } else { c.escape_unicode().to_string() };
    text.chars().map(escape).collect()
}

/// A user's name for something, quoted for a message.
pub fn named(name: &[u8]) -> String {
    quote(&String::from_utf8_lossy(name))
}
