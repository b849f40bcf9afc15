//! Arguments that a function cannot accept.

use pgrx::PgSqlErrorCode as Code;
use snowflake_arith::error::{Invalid, Slip, utc};
use snowflake_arith::layouts::layout_text;
use snowflake_arith::sealed;
use snowflake_arith::text::serial;

use super::report::{BAD_ARGUMENT, DENIED, Error, NOT_READY, WARNING, named};

const BAD_NUMBER: Code = Code::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE;
const BAD_TIME: Code = Code::ERRCODE_DATETIME_FIELD_OVERFLOW;

const LAYOUT_HINT: &str = "Name a preset from snowflake_layouts, or list the fields, as in \
                               'time=41 worker=10 sequence=12 epoch=2025-01-01'.";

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
            Invalid::ShortCode { form, width, found } => {
                let reason = format!("Expected {width} digits, found {found}.");
                Error::from(Invalid::Text { form, reason }).hint(format!(
                    "If no digit was lost, and the code is from a library that doesn't pad, \
                     pass lpad(code, {width}, '0')."
                ))
            }
            Invalid::OutOfMemory => Error::out_of_memory(),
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
            Invalid::KeyLength(bytes) => {
                Error::new(BAD_ARGUMENT, format!("key must be 16 or 32 bytes long, not {bytes}"))
                    .hint("If it is written in hex or base64, pass it through decode().")
            }
            Invalid::SealPrefix => Error::new(BAD_ARGUMENT, "invalid prefix for a sealed ID").hint(
                format!("Use at most {} characters from a to z and _.", sealed::MAX_PREFIX_LEN),
            ),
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

fn slipped(code: Code, slip: Slip) -> Error {
    match slip {
        Slip::Epoch(ms) => {
            let same = utc(ms).replace(" UTC", "Z").replace(' ', "T");
            let meant = layout_text::date_in_digits(ms).unwrap_or_else(|| "2021-01-01".into());
            Error::new(code, format!("epoch {ms} is read as Unix milliseconds, {}", utc(ms)))
                .detail("The epoch looks like a date without its separators.")
                .hint(format!(
                    "Write a date as epoch={meant} instead. If IDs have been made with this \
                     layout, write epoch={same} to keep their times, and to keep new IDs above them."
                ))
        }
        Slip::UtcOffset { seconds, meant_minutes } => {
            let given = match seconds % 60 {
                0 => format!("{} minutes", seconds / 60),
                _ => format!("{seconds} seconds"),
            };
            let meant = match meant_minutes % 60 {
                0 => format!("{} hours", meant_minutes / 60),
                _ => format!("{meant_minutes} minutes"),
            };
            let (sign, minutes) = (if seconds < 0 { '-' } else { '+' }, meant_minutes.abs());
            let spelling = format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60);
            Error::new(code, format!("utc_offset is {given}, not {meant}"))
                .detail(format!("As an interval, a bare {} is that many seconds.", seconds.abs()))
                .hint(format!("Write '{spelling}' if that is what you mean."))
        }
    }
}

impl Error {
    /// Nothing new is made with a slip.
    pub fn refuse(slip: Option<Slip>) -> Result<(), Self> {
        slip.map_or(Ok(()), |slip| Err(slipped(BAD_ARGUMENT, slip)))
    }

    /// What was made with one can still be read, and an IMMUTABLE function keeps its result.
    pub fn warn_of(slip: Option<Slip>) {
        if let Some(slip) = slip {
            slipped(WARNING, slip).warn();
        }
    }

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

    pub fn not_a_time_test() -> Self {
        Error::new(Code::ERRCODE_INVALID_PARAMETER_VALUE, "not a comparison with a time")
            .hint("This function is for plans. Write the comparison, or use snowflake_floor().")
    }

    pub fn not_an_attempt() -> Self {
        Error::new(BAD_ARGUMENT, "not a call that can be attempted")
            .hint("This function is for plans. Call the function itself.")
    }

    pub fn not_a_key_copy() -> Self {
        Error::new(DENIED, "not the copy of a foreign key between tables that this role owns")
    }

    pub fn not_an_own_relation() -> Self {
        Error::new(DENIED, "not a relation of the right kind that this role owns")
    }

    pub fn cannot_hand_over(what: &str) -> Self {
        Error::new(BAD_ARGUMENT, format!("cannot hand that {what} over"))
            .hint("This function is for the switch of a move.")
    }

    pub fn no_room_beside(table: &[u8]) -> Self {
        Error::new(DENIED, format!("permission denied for the schema of table {}", named(table)))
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
