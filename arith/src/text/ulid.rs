//! ULIDs and TypeIDs: 128 bits as 26 digits of Crockford's base 32. A TypeID has a prefix too.

use uuid::Uuid;

use super::codec::{self, WIDE_DIGITS};

/// The bits, and whether there was a prefix.
pub fn read(text: &str) -> Option<(Uuid, bool)> {
    let (prefix, digits) = text.rsplit_once('_').map_or((None, text), |(a, b)| (Some(a), b));
    let is_name = |name: &str| {
        name.starts_with(char::is_alphabetic)
            && name.chars().all(|c| c.is_ascii_alphabetic() || c == '_')
    };
    let fits = digits.len() == WIDE_DIGITS && digits.starts_with(|c: char| c.is_ascii_digit());
    (fits && prefix.is_none_or(is_name)).then_some(())?;
    Some((Uuid::from_u128(codec::decode_wide(digits)?), prefix.is_some()))
}

/// That of a ULID, which is in its first 48 bits.
pub fn time_ms(bits: Uuid) -> i64 {
    (bits.as_u128() >> 80) as i64
}
