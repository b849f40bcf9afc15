//! Every error and warning that the library raises: what was wrong, and what to
//! do about it.

use std::ffi::CStr;
use std::panic;

use pgrx::pg_sys::panic::{CaughtError, ErrorReport, ErrorReportWithLevel};
use pgrx::{PgLogLevel, PgSqlErrorCode as Code, spi};
use snowflake_arith::error::{Invalid, Refusal, quote, utc};
use snowflake_arith::generator::Kind;
use snowflake_arith::serial;

use super::backend;
use super::datum::Text;
use super::registry::MAX_NAME_LEN;

pub const LAYOUT_HINT: &str = "Name a preset from snowflake_layouts, or list the fields, as in \
                               'time=41 worker=10 sequence=12 epoch=2025-01-01'.";

const NOT_READY: Code = Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
const BAD_ARGUMENT: Code = Code::ERRCODE_INVALID_PARAMETER_VALUE;
const BAD_NUMBER: Code = Code::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE;
const BAD_TIME: Code = Code::ERRCODE_DATETIME_FIELD_OVERFLOW;
const EXHAUSTED: Code = Code::ERRCODE_SEQUENCE_GENERATOR_LIMIT_EXCEEDED;
const DENIED: Code = Code::ERRCODE_INSUFFICIENT_PRIVILEGE;
const READ_ONLY: Code = Code::ERRCODE_READ_ONLY_SQL_TRANSACTION;
const WARNING: Code = Code::ERRCODE_WARNING;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Boxed, to keep results small on the paths that succeed.
pub struct Error(Box<Report>);

struct Report {
    code: Code,
    message: String,
    detail: Option<String>,
    hint: Option<String>,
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
    fn new(code: Code, message: impl Into<String>) -> Self {
        Error(Box::new(Report { code, message: message.into(), detail: None, hint: None }))
    }

    fn detail(mut self, detail: impl Into<String>) -> Self {
        self.0.detail = Some(detail.into());
        self
    }

    fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    pub fn message(self) -> String {
        self.0.message
    }

    #[cold]
    pub fn raise(self) -> ! {
        self.report(PgLogLevel::ERROR);
        unreachable!("an ERROR does not return")
    }

    pub fn warn(self) {
        self.report(PgLogLevel::WARNING);
    }

    fn report(self, level: PgLogLevel) {
        let Report { code, message, detail, hint } = *self.0;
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
    if backend::is_utf8() {
        return text;
    }
    let escape = |c: char| if c.is_ascii() { c.into() } else { c.escape_unicode().to_string() };
    text.chars().map(escape).collect()
}

fn seconds(ms: i64) -> String {
    format!("{}.{:03} s", ms / 1000, ms % 1000)
}

fn named(name: &[u8]) -> String {
    quote(&String::from_utf8_lossy(name))
}

impl From<Invalid> for Error {
    #[cold]
    fn from(invalid: Invalid) -> Self {
        match invalid {
            Invalid::Layout(reason) => {
                Error::new(BAD_ARGUMENT, "invalid layout").detail(reason).hint(LAYOUT_HINT)
            }
            Invalid::Text { form, reason } => {
                let message = format!("invalid input syntax for {form}");
                Error::new(Code::ERRCODE_INVALID_TEXT_REPRESENTATION, message).detail(reason)
            }
            Invalid::Choice { what, choices } => {
                Error::new(BAD_ARGUMENT, format!("unknown {what}")).hint(format!("Use {choices}."))
            }
            Invalid::Range { what, value, min, max } => {
                Error::new(BAD_ARGUMENT, format!("{what} must be from {min} to {max}, not {value}"))
            }
            Invalid::Nodes(reason) => Error::new(BAD_ARGUMENT, "invalid node list").detail(reason),
            Invalid::NegativeId(id) => Error::new(BAD_NUMBER, format!("ID {id} is negative")).hint(
                "Pass a positive ID. Only a 64-bit layout, such as 'tsid', decodes negative ones.",
            ),
            Invalid::WideId { id, bits } => {
                Error::new(BAD_NUMBER, format!("ID {id} does not fit the layout's {bits} bits"))
                    .hint("Pass the layout that made it; snowflake_guess() suggests presets.")
            }
            Invalid::Overflow => {
                Error::new(BAD_NUMBER, "encoded ID is out of range for type bigint")
                    .hint("Check the text and the format.")
            }
            Invalid::Time { from_ms, until_ms } => Error::new(BAD_TIME, "time is out of range")
                .hint(format!("Use a time from {} and before {}.", utc(from_ms), utc(until_ms))),
            Invalid::LongPrefix => Error::new(BAD_ARGUMENT, "serial number prefix is too long")
                .hint(format!("Use at most {} characters.", serial::MAX_PREFIX_CHARS)),
            Invalid::UtcOffset => {
                Error::new(BAD_ARGUMENT, "utc_offset is out of range").hint(format!(
                    "Use whole minutes within {} hours of UTC, such as '8 hours' or '-05:30'.",
                    serial::MAX_OFFSET_HOURS
                ))
            }
            Invalid::SerialLayout(bits) => {
                let (max, message) = (serial::LOW_BITS, "layout is too wide for serial numbers");
                Error::new(NOT_READY, message)
                    .detail(format!(
                        "It has {bits} bits below its time; six hex digits hold {max}."
                    ))
                    .hint("Use snowflake_encode(snowflake_next()) instead.")
            }
        }
    }
}

impl From<Refusal> for Error {
    #[cold]
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::WorkerUnset => Error::new(NOT_READY, "worker ID is not set").hint(
                "Give each server its own: ALTER SYSTEM SET snowflake_ext.worker_id = 1; \
                 SELECT pg_reload_conf();",
            ),
            Refusal::WorkerTooLarge { worker, max, gene } => {
                let setting = if gene { "gene_worker_bits" } else { "layout" };
                let message = format!(
                    "snowflake_ext.worker_id is {worker}, but snowflake_ext.{setting} allows 0 to {max}"
                );
                Error::new(BAD_ARGUMENT, message).hint(format!(
                    "Lower the worker ID, or give it more bits in snowflake_ext.{setting}, and reload."
                ))
            }
            Refusal::BeforeEpoch { epoch_ms } => {
                let message = format!("clock is before the layout's epoch, {}", utc(epoch_ms));
                Error::new(NOT_READY, message)
                    .hint("Correct the clock, or the epoch in snowflake_ext.layout.")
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

impl From<spi::Error> for Error {
    fn from(error: spi::Error) -> Self {
        Error::mismatched_script().detail(error.to_string())
    }
}

/// Generating.
impl Error {
    pub fn standby(action: &str) -> Self {
        Error::new(READ_ONLY, format!("cannot {action} on a standby"))
            .hint("Connect to the primary, or promote this server.")
    }

    pub fn read_only(action: &str) -> Self {
        Error::new(READ_ONLY, format!("cannot {action} in a read-only transaction"))
    }

    pub fn unknown_setting(name: &CStr) -> Self {
        let message = format!("the server's value of {} is not known", name.to_string_lossy());
        Error::new(NOT_READY, message)
            .detail("Its value was invalid, or was given for a role, database or connection.")
            .hint("Give it a valid value in the server's configuration only, and reload.")
    }

    pub fn missing_mark(name: &CStr) -> Self {
        let name = name.to_string_lossy();
        Error::new(NOT_READY, format!("sequence snowflake_internal.{name} is missing or unlogged"))
            .hint("Undo the change to it, or drop the extension and create it again.")
    }

    pub fn no_last_id() -> Self {
        Error::new(NOT_READY, "no ID has been generated in this session yet")
            .hint("Call snowflake_next() first, or use INSERT ... RETURNING.")
    }

    pub fn reset_not_allowed() -> Self {
        Error::new(DENIED, "must be superuser to call snowflake_reset_clock()")
    }

    pub fn no_randomness() -> Self {
        Error::new(Code::ERRCODE_SYSTEM_ERROR, "could not generate random values")
    }

    pub fn out_of_memory() -> Self {
        Error::new(Code::ERRCODE_OUT_OF_MEMORY, "out of memory")
    }

    pub fn old_server() -> Self {
        let message = "snowflake_ext needs PostgreSQL 15.13, 16.9, 17.5 or a later release";
        Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message).hint("Update the server.")
    }

    pub fn mismatched_script() -> Self {
        Error::new(NOT_READY, "the extension's SQL objects do not match its library")
            .hint("Run ALTER EXTENSION snowflake_ext UPDATE.")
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

/// Arguments.
impl Error {
    pub fn null_argument(function: &str) -> Self {
        let message = format!("arguments of {function}() must not be null");
        Error::new(Code::ERRCODE_NULL_VALUE_NOT_ALLOWED, message)
    }

    pub fn not_utf8() -> Self {
        Error::new(Code::ERRCODE_CHARACTER_NOT_IN_REPERTOIRE, "text is not valid UTF-8")
    }

    pub fn infinite_time() -> Self {
        Error::new(BAD_TIME, "time is infinite").hint("Use a finite time.")
    }

    pub fn time_overflow() -> Self {
        Error::new(BAD_TIME, "time of the ID is out of range for type timestamptz")
            .hint("Pass the layout that made it; snowflake_guess() suggests presets.")
    }

    pub fn null_in_list(list: &str) -> Self {
        Error::new(Code::ERRCODE_NULL_VALUE_NOT_ALLOWED, format!("{list} must not contain nulls"))
    }

    pub fn nested_list(list: &str) -> Self {
        Error::new(Code::ERRCODE_ARRAY_ELEMENT_ERROR, format!("{list} must have one dimension"))
    }
}

/// The trigger.
impl Error {
    const TRIGGER_HINT: &str = "Declare it as BEFORE INSERT ... FOR EACH ROW EXECUTE FUNCTION \
                                gene_assign(id_column, key_column), with a bigint ID and an \
                                integer key.";

    pub fn trigger_misuse() -> Self {
        let code = Code::ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED;
        Error::new(code, "gene_assign() must be a row trigger before INSERT that names two columns")
            .hint(Self::TRIGGER_HINT)
    }

    pub fn unknown_column(name: &CStr) -> Self {
        let message = format!("column {} of gene_assign() does not exist", named(name.to_bytes()));
        Error::new(Code::ERRCODE_UNDEFINED_COLUMN, message).hint(Self::TRIGGER_HINT)
    }

    pub fn column_type(name: &CStr) -> Self {
        let message = format!("column {} has the wrong type for a gene", named(name.to_bytes()));
        Error::new(Code::ERRCODE_DATATYPE_MISMATCH, message).hint(Self::TRIGGER_HINT)
    }

    pub fn null_key(name: &CStr) -> Self {
        let message = format!("null value in column {} has no gene", named(name.to_bytes()));
        Error::new(Code::ERRCODE_NOT_NULL_VIOLATION, message).hint("Give the row a key, or an ID.")
    }
}

/// Counters.
impl Error {
    pub fn long_counter_name() -> Self {
        let message = format!("counter name is longer than {MAX_NAME_LEN} bytes");
        Error::new(Code::ERRCODE_NAME_TOO_LONG, message)
    }

    pub fn unknown_counter(name: Text) -> Self {
        let message = format!("counter {} does not exist", named(name.bytes()));
        Error::new(Code::ERRCODE_UNDEFINED_OBJECT, message).hint("Create it with counter_create().")
    }

    pub fn counter_not_allowed(name: Text) -> Self {
        Error::new(DENIED, format!("permission denied for counter {}", named(name.bytes())))
            .hint("Its owner can GRANT USAGE on the sequence that snowflake_counters lists for it.")
    }

    pub fn counter_altered(name: Text) -> Self {
        let message = format!("counter {} was altered in this transaction", named(name.bytes()));
        Error::new(NOT_READY, message)
            .detail("A rollback would undo ALTER SEQUENCE, and hand the same values out again.")
            .hint("Commit first.")
    }

    pub fn counter_exhausted(name: Text) -> Self {
        let message = format!("counter {} would pass the end of bigint", named(name.bytes()));
        Error::new(EXHAUSTED, message).hint("Take fewer values, or start a new counter.")
    }
}
