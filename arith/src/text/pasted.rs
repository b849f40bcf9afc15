//! An ID's digits, as they arrive from tickets, spreadsheets, logs and source code.
//!
//! Whatever can't change the number is passed over. Anything that could, such as
//! a separator out of place, is refused: the wrong ID may be someone else's row.

use super::codec::{MAX_LEN, is_invisible};
use crate::error::{Invalid, quote};

/// Why some text gives no ID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// More than this many bytes.
    TooLong(usize),
    /// The first two things in the text that may be the ID, quoted, and how many there are.
    Candidates(String, String, usize),
    /// The text, quoted for a message, and what is wrong with it.
    Text(String, Flaw),
    /// The text has the shape of a code or a serial number, but is not a valid one.
    Form(Invalid),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Empty,
    /// Scientific notation, in which only floating-point numbers are written.
    Rounded,
    Fraction,
    /// Such as `1.234`, which is a fraction in some countries and whole in others.
    FractionOrGroup,
    /// More than one number.
    Several,
    /// A separator that is not between groups of three digits, or not like the others.
    Grouping,
    /// More than 64 bits.
    OutOfRange,
    NotANumber,
    /// Neither a number nor any other form of an ID.
    UnknownForm,
}

/// A sign that a number has been through floating point. It is no proof, as a
/// few real IDs look the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// Only zeros follow the digits that a spreadsheet keeps.
    Zeros,
    /// It is written as a floating-point number would be, and is exactly one.
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Number {
    /// Negative for an unsigned number from 2^63 up, as it has the same bits.
    pub id: i64,
    pub doubt: Option<Doubt>,
}

/// How many digits survive a spreadsheet, or a cast from `double precision` to `numeric`.
pub const SPREADSHEET_DIGITS: u32 = 15;

const QUOTES: [char; 3] = ['\'', '"', '`'];
const SEPARATORS: [char; 5] = [',', '.', ' ', '\'', '_'];

/// What languages write after a 64-bit number. Of two that end alike, the longer is first.
const SUFFIXES: [&str; 12] =
    ["'::bigint", "::bigint", "_i64", "_u64", "i64", "u64", "ull", "ul", "ll", "l", "u", "n"];

/// The ID in pasted text.
pub fn from_text(text: &str) -> Result<Number, Unreadable> {
    number(&bare(text)?).map_err(|flaw| flaw.of(text))
}

/// The ID in the text of an SQL `numeric`, where a point has only one meaning.
pub fn from_numeric(text: &str) -> Result<Number, Unreadable> {
    let (is_negative, digits) = split_sign(whole_part(text)?);
    let magnitude = digits.parse().map_err(|_| Flaw::OutOfRange);
    magnitude.and_then(|magnitude| signed(is_negative, magnitude)).map_err(|flaw| flaw.of(text))
}

/// The text of an SQL `numeric`, without the zeros of its scale.
pub fn whole_part(text: &str) -> Result<&str, Unreadable> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    match is_digits(split_sign(whole).1) {
        false => Err(Flaw::NotANumber.of(text)),
        true if !is_zeros(fraction) => Err(Flaw::Fraction.of(text)),
        true if whole.len() > MAX_LEN => Err(Flaw::OutOfRange.of(text)),
        true => Ok(whole),
    }
}

impl Flaw {
    pub(crate) fn of(self, text: &str) -> Unreadable {
        Unreadable::Text(quote(text.trim()), self)
    }
}

/// `text` in plain characters, without the spaces, quotes and punctuation around it.
pub(crate) fn bare(text: &str) -> Result<String, Unreadable> {
    if text.len() > MAX_LEN {
        return Err(Unreadable::TooLong(MAX_LEN));
    }
    let text = in_plain_characters(text);
    // A spreadsheet keeps text from becoming a number with '123 or ="123".
    let is_wrapping = |c: char| c.is_whitespace() || QUOTES.contains(&c);
    let text = without_full_stop(text.trim()).trim_start_matches(|c| is_wrapping(c) || c == '=');
    let text = text.strip_prefix('#').unwrap_or(text);
    Ok(text.trim_matches(is_wrapping).into())
}

pub(crate) fn in_plain_characters(text: &str) -> String {
    text.chars().filter(|&c| !is_invisible(c)).map(plain).collect()
}

/// The ASCII character that word processors and East Asian keyboards replace with `c`.
fn plain(c: char) -> char {
    match c {
        '\u{2018}'..='\u{201b}' | '\u{2039}' | '\u{203a}' => '\'',
        '\u{201c}'..='\u{201f}' | '«' | '»' | '\u{300c}'..='\u{300f}' => '"',
        '\u{2212}' => '-',
        '\u{3002}' => '.',
        '\u{ff01}'..='\u{ff5e}' => char::from((c as u32 - 0xff01) as u8 + b'!'),
        // Tabs and line breaks stay, because they part one ID from the next.
        '\u{a0}' | '\u{2000}'..='\u{200a}' | '\u{202f}' | '\u{205f}' | '\u{3000}' => ' ',
        _ => c,
    }
}

/// Drops the mark that ends a sentence, a statement or an item of a list. One
/// that is also among the digits stays: `1,541,` was cut short, as was `1541...`.
fn without_full_stop(text: &str) -> &str {
    for mark in [',', ';', '.'] {
        if let Some(rest) = text.strip_suffix(mark)
            && (rest.ends_with(QUOTES) || !rest.contains(mark))
        {
            return rest;
        }
    }
    text
}

/// The ID in text that is `bare`.
pub(crate) fn number(text: &str) -> Result<Number, Flaw> {
    if text.is_empty() {
        return Err(Flaw::Empty);
    }
    let text = text.to_ascii_lowercase();
    let (is_negative, digits) = split_sign(&text);
    // In those languages a leading zero means octal. It also begins many codes.
    let unsuffixed = SUFFIXES.iter().find_map(|suffix| digits.strip_suffix(suffix));
    let digits = unsuffixed.filter(|&rest| rest == "0" || !rest.starts_with('0')).unwrap_or(digits);

    if is_scientific(digits) {
        return Err(Flaw::Rounded);
    }
    if is_list(&text) {
        return Err(Flaw::Several);
    }
    if !digits.contains(is_digit) || digits.contains(|c| !is_digit(c) && !SEPARATORS.contains(&c)) {
        return Err(Flaw::NotANumber);
    }

    let whole = without_fraction(digits)?;
    let magnitude: u64 = ungrouped(whole)?.parse().map_err(|_| Flaw::OutOfRange)?;
    let number = signed(is_negative, magnitude)?;
    let is_float = whole != digits
        && magnitude >= 1 << f64::MANTISSA_DIGITS
        && magnitude as f64 as u128 == magnitude.into();
    Ok(Number { doubt: number.doubt.or(is_float.then_some(Doubt::Float)), ..number })
}

fn signed(is_negative: bool, magnitude: u64) -> Result<Number, Flaw> {
    let id = match is_negative {
        true => 0i64.checked_sub_unsigned(magnitude).ok_or(Flaw::OutOfRange)?,
        false => magnitude.cast_signed(),
    };
    // Fewer than three zeros are too common in real IDs to be a sign of anything.
    let beyond = (magnitude.max(1).ilog10() + 1).saturating_sub(SPREADSHEET_DIGITS);
    let is_zeroed = beyond >= 3 && magnitude.is_multiple_of(10u64.pow(beyond));
    Ok(Number { id, doubt: is_zeroed.then_some(Doubt::Zeros) })
}

fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['-', '+']).unwrap_or(text))
}

/// Even with all 19 digits, as NumPy writes it, such a number has been rounded to 53 bits.
/// A mere run of digits with an E among them is left to be a code.
fn is_scientific(text: &str) -> bool {
    text.split_once('e').is_some_and(|(mantissa, exponent)| {
        is_digits(&mantissa.replacen(['.', ','], "", 1))
            && is_digits(split_sign(exponent).1)
            && (text.contains(['.', ',', '+', '-']) || mantissa.len() == 1 && exponent.len() <= 2)
    })
}

/// Whether the text is numbers that are too long to be groups of one number's digits.
fn is_list(text: &str) -> bool {
    let items = || text.split(|c: char| !c.is_alphanumeric() && c != '.').filter(|s| !s.is_empty());
    items().all(is_digits) && items().filter(|item| item.len() > 4 && !is_zeros(item)).count() > 1
}

/// Drops a fraction of zeros, as in `12.0` or `1.234.567,00`.
fn without_fraction(text: &str) -> Result<&str, Flaw> {
    let whole_and_mark = text.trim_end_matches(is_digit);
    let fraction = &text[whole_and_mark.len()..];
    let Some(whole) = whole_and_mark.strip_suffix(['.', ',']) else { return Ok(text) };
    let mark = &whole_and_mark[whole.len()..];
    match fraction.len() {
        // A mark that comes twice, or has no digits after it, is no decimal mark.
        0 => Ok(text),
        _ if whole.contains(mark) => Ok(text),
        3 if mark == "," => Ok(text),
        3 if is_zeros(fraction) || is_digits(whole) && whole.len() <= 3 => {
            Err(Flaw::FractionOrGroup)
        }
        _ if is_zeros(fraction) => Ok(whole),
        _ => Err(Flaw::Fraction),
    }
}

/// The digits alone, if one separator groups them by thousands or, as in India, by
/// hundreds above the first thousand. Then a digit that was lost would show.
fn ungrouped(text: &str) -> Result<String, Flaw> {
    let separator = text.chars().find(|&c| !is_digit(c)).unwrap_or(',');
    let groups: Vec<&str> = text.split(separator).collect();
    let is_regular = match groups[..] {
        [first, ref middle @ .., last] => {
            let is_by = |width| first.len() <= width && middle.iter().all(|g| g.len() == width);
            !first.starts_with('0') && last.len() == 3 && (is_by(3) || separator == ',' && is_by(2))
        }
        _ => true,
    };
    match is_regular && groups.iter().all(|group| is_digits(group)) {
        true => Ok(groups.concat()),
        false => Err(Flaw::Grouping),
    }
}

fn is_digit(c: char) -> bool {
    c.is_ascii_digit()
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_digit)
}

fn is_zeros(text: &str) -> bool {
    text.bytes().all(|byte| byte == b'0')
}
