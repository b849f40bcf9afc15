//! IDs as fixed-width text that sorts, byte by byte, as the IDs do.

use std::str::FromStr;

use crate::error::{Invalid, non_negative};

/// The longest text that is looked at, in bytes, padding included.
pub const MAX_LEN: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Crockford's.
    Base32,
    Base62,
}

impl FromStr for Format {
    type Err = Invalid;

    fn from_str(name: &str) -> Result<Self, Invalid> {
        [Format::Base32, Format::Base62]
            .into_iter()
            .find(|format| name.trim().eq_ignore_ascii_case(format.name()))
            .ok_or(Invalid::Choice { what: "format", choices: "base32 or base62" })
    }
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Format::Base32 => "base32",
            Format::Base62 => "base62",
        }
    }

    /// The digits, and how many of them an ID takes.
    fn shape(self) -> (&'static [u8], usize) {
        match self {
            Format::Base32 => (b"0123456789ABCDEFGHJKMNPQRSTVWXYZ", 13),
            Format::Base62 => {
                (b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz", 11)
            }
        }
    }

    pub fn encode(self, id: i64) -> Result<String, Invalid> {
        let (digits, width) = self.shape();
        let mut rest = non_negative(id)? as usize;
        let mut text = vec![0; width];
        for place in text.iter_mut().rev() {
            *place = digits[rest % digits.len()];
            rest /= digits.len();
        }
        Ok(text.into_iter().map(char::from).collect())
    }

    /// Reads an ID back. The width must be right: text with a character missing
    /// would otherwise read as some other ID.
    pub fn decode(self, text: &str) -> Result<i64, Invalid> {
        let (digits, width) = self.shape();
        let form = self.name();
        let values = unpad(text, form)?
            .chars()
            .filter(|&typed| self.canonical(typed).is_some())
            .map(|typed| {
                let reason = || format!("\"{typed}\" is not a {form} digit.");
                self.value(typed).ok_or_else(|| Invalid::Text { form, reason: reason() })
            })
            .collect::<Result<Vec<_>, _>>()?;
        if (1..width).contains(&values.len()) {
            return Err(Invalid::ShortCode { form, width, found: values.len() });
        }
        if values.len() != width {
            let reason = format!("Expected {width} digits, found {}.", values.len());
            return Err(Invalid::Text { form, reason });
        }
        let id = values.iter().fold(0, |id, &value| id * digits.len() as u128 + value as u128);
        i64::try_from(id).map_err(|_| Invalid::Overflow)
    }

    pub(super) fn value(self, typed: char) -> Option<usize> {
        let c = self.canonical(typed)?;
        self.shape().0.iter().position(|&digit| char::from(digit) == c)
    }

    /// The digit that a typed character stands for; `None` for a separator.
    fn canonical(self, typed: char) -> Option<char> {
        match (self, typed.to_ascii_uppercase()) {
            _ if is_space(typed) => None,
            (Format::Base62, _) => Some(typed),
            _ if is_separator(typed) => None,
            (_, 'I' | 'L') => Some('1'),
            (_, 'O') => Some('0'),
            (_, upper) => Some(upper),
        }
    }
}

/// How many digits of base 32 it takes to hold 128 bits.
pub const WIDE_DIGITS: usize = 26;

pub(crate) fn encode_wide(bits: u128) -> [u8; WIDE_DIGITS] {
    let (digits, _) = Format::Base32.shape();
    std::array::from_fn(|place| digits[(bits >> (5 * (WIDE_DIGITS - 1 - place))) as usize % 32])
}

/// Reads digits as `Format::Base32` does. `None` unless they are as many as it takes, and fit.
pub(crate) fn decode_wide(text: &str) -> Option<u128> {
    let mut digits = text.chars().filter(|&typed| !is_separator(typed));
    let bits = (0..WIDE_DIGITS).try_fold(0u128, |bits, _| {
        Some(bits.checked_mul(32)? | Format::Base32.value(digits.next()?)? as u128)
    });
    bits.filter(|_| digits.next().is_none())
}

/// `text` without the spaces, visible or not, that pasting leaves around it.
pub(crate) fn unpad<'a>(text: &'a str, form: &'static str) -> Result<&'a str, Invalid> {
    if text.len() > MAX_LEN {
        let reason = format!("The text is longer than {MAX_LEN} bytes.");
        return Err(Invalid::Text { form, reason });
    }
    Ok(text.trim_matches(is_space))
}

fn is_space(c: char) -> bool {
    c.is_whitespace() || is_invisible(c)
}

/// A byte order mark, a soft hyphen, or a character of no width that joins, parts or
/// gives direction to text.
pub(crate) fn is_invisible(c: char) -> bool {
    matches!(c, '\u{feff}' | '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}')
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
}

/// What people group digits with. Word processors turn a hyphen into one of those dashes.
pub(crate) fn is_separator(c: char) -> bool {
    is_space(c) || matches!(c, '-' | '\u{2010}'..='\u{2015}')
}
