//! Pasted text that gives no ID, or a doubtful one.

use pgrx::PgSqlErrorCode as Code;
use snowflake_arith::text::pasted::{Doubt, Flaw, SPREADSHEET_DIGITS, Unreadable};

use crate::errors::{Error, WARNING};

const BAD_TEXT: Code = Code::ERRCODE_INVALID_TEXT_REPRESENTATION;

const ONE_AT_A_TIME: &str = "Pass one ID at a time; regexp_split_to_table() can split a list.";
const DIGITS_ALONE: &str = "Check that no digit was lost, and pass the digits alone.";
const COPY_AGAIN: &str = "Copy the ID again from its source. In a spreadsheet, format the \
                          column as text before the IDs go in.";

impl From<Unreadable> for Error {
    #[cold]
    fn from(unreadable: Unreadable) -> Self {
        match unreadable {
            Unreadable::TooLong(limit) => Error::new(BAD_TEXT, "invalid input syntax for ID")
                .detail(format!("The text is longer than {limit} bytes."))
                .hint(ONE_AT_A_TIME),
            Unreadable::Candidates(first, second, count) => {
                let more =
                    if count > 2 { format!(", among {count} in all") } else { String::new() };
                Error::new(BAD_TEXT, "the text holds more than one ID")
                    .detail(format!("It has {first} and {second}{more}."))
                    .hint("Pass the one that you mean.")
            }
            Unreadable::Text(text, flaw) => flawed(&text, flaw),
            Unreadable::Form(invalid) => invalid.into(),
        }
    }
}

fn flawed(text: &str, flaw: Flaw) -> Error {
    let invalid = |detail: &str| {
        Error::new(BAD_TEXT, format!("invalid input syntax for ID: {text}")).detail(detail)
    };
    match flaw {
        Flaw::Empty => invalid("There are no digits.")
            .hint("To get NULL for an empty value, pass nullif(trim(value), '')."),
        Flaw::Rounded => Error::new(BAD_TEXT, format!("ID {text} has been rounded"))
            .detail(
                "A spreadsheet or a floating-point type has put it in scientific notation, \
                 and its last digits are lost.",
            )
            .hint(COPY_AGAIN),
        Flaw::Fraction => invalid("It has a fraction, and an ID is a whole number."),
        Flaw::FractionOrGroup => {
            invalid("The point could start a fraction or a group of digits.").hint(DIGITS_ALONE)
        }
        Flaw::Several => invalid("It holds more than one number.").hint(ONE_AT_A_TIME),
        Flaw::Grouping => {
            invalid("Its separators do not divide one number into thousands.").hint(DIGITS_ALONE)
        }
        Flaw::OutOfRange => {
            let message = format!("ID {text} does not fit in 64 bits");
            Error::new(Code::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE, message).hint(
                "Check that it is one ID. If it is a serial number, use snowflake_serial_id().",
            )
        }
        Flaw::NotANumber => invalid("It is not a number.")
            .hint("snowflake_inspect() also reads codes, serial numbers and UUIDs."),
        Flaw::UnknownForm => invalid(
            "It has no number, code, serial number, UUID, ULID or TypeID that reads as an ID.",
        )
        .hint("Check that no character was lost, and pass an old serial ID without any words around it."),
    }
}

impl Error {
    /// A warning.
    pub fn maybe_rounded(id: i64, doubt: Doubt) -> Self {
        let sign = match doubt {
            Doubt::Zeros => format!(
                "Only zeros follow its first {SPREADSHEET_DIGITS} digits, which are all that a \
                 spreadsheet or a cast from double precision keeps."
            ),
            Doubt::Float => "It is written like a floating-point number, and those hold only \
                             an ID's first 53 bits."
                .into(),
        };
        Error::new(WARNING, format!("ID {id} may have been rounded")).detail(sign).hint(COPY_AGAIN)
    }
}
