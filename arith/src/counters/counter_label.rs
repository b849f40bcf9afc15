//! How a counter's name and segment are kept on its sequence.
//!
//! The sequence is named as the counter is, where PostgreSQL allows that. The rest is
//! in the label, a line of the sequence's comment:
//!
//! ```text
//! snowflake_ext: segment 1000, name "..."
//! ```
//!
//! Text here is in the database's encoding, in which no other character has ASCII bytes.

use sha2::{Digest, Sha256};

const DEFAULT_SEGMENT: u32 = 1000;
pub const MAX_NAME_LEN: usize = 200;
/// A restore in another encoding can make a name this long.
pub const MAX_LABELLED_LEN: usize = 4 * MAX_NAME_LEN;

/// The length of a hashed name, and the most that PostgreSQL keeps of any. A name that
/// is used as it is must be shorter, so that the two kinds can't meet.
const FULL_LEN: usize = 63;
/// The least that it keeps of a longer name, as it cuts between characters.
const CUT_LEN: usize = FULL_LEN - 3;

const START: &[u8] = b"snowflake_ext: segment ";
const NAME: &[u8] = b", name \"";
const ESCAPES: [(u8, u8); 3] = [(b'\\', b'\\'), (b'\n', b'n'), (b'\r', b'r')];

/// The name of a new counter's sequence.
pub fn sequence_name(name: &[u8]) -> Vec<u8> {
    if (1..FULL_LEN).contains(&name.len()) {
        return name.into();
    }
    let digits: String = Sha256::digest(name).iter().map(|byte| format!("{byte:02x}")).collect();
    [b"#", &digits.as_bytes()[..FULL_LEN - 1]].concat()
}

/// What PostgreSQL may have cut a sequence's name to, if `name` grew too long for one
/// when it was restored in another encoding.
pub fn cut_names(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    (CUT_LEN..=FULL_LEN).filter_map(|len| name.get(..len))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    /// From 1 to `i32::MAX`.
    pub segment: u32,
    /// Only where the sequence's name doesn't tell it, or might not in another encoding.
    name: Option<Vec<u8>>,
}

impl Label {
    pub fn new(name: &[u8], segment: u32) -> Self {
        let is_told = name.is_ascii() && sequence_name(name) == name;
        Label { segment, name: (!is_told).then(|| name.into()) }
    }

    /// The label in a comment, if it has one.
    pub fn find(comment: &[u8]) -> Option<Self> {
        lines(comment).rev().find_map(Self::parse)
    }

    /// The counter's name, unless the label was written for another sequence, as it
    /// was if this one has since been renamed.
    pub fn name_for(&self, sequence: &[u8]) -> Option<&[u8]> {
        let is_hashed = sequence.len() == FULL_LEN && sequence[0] == b'#';
        self.name.as_deref().filter(|name| {
            sequence_name(name) == sequence
                || !name.is_ascii() && (is_hashed || cut_names(name).any(|cut| cut == sequence))
        })
    }

    /// Gives `put` the pieces of `comment`, with this label in place of any other.
    pub fn write_into(&self, comment: &[u8], mut put: impl FnMut(&[u8])) {
        for line in lines(comment).filter(|line| !comment.is_empty() && Self::parse(line).is_none())
        {
            put(line);
            put(b"\n");
        }
        put(START);
        put(self.segment.to_string().as_bytes());
        if let Some(name) = &self.name {
            put(NAME);
            for &byte in name {
                match ESCAPES.iter().find(|escape| escape.0 == byte) {
                    Some(&(_, letter)) => put(&[b'\\', letter]),
                    None => put(&[byte]),
                }
            }
            put(b"\"");
        }
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let rest = line.strip_prefix(START).filter(|rest| rest.len() < 3 * MAX_LABELLED_LEN)?;
        let (digits, rest) = rest.split_at(rest.iter().take_while(|b| b.is_ascii_digit()).count());
        let segment = str::from_utf8(digits).ok()?.parse::<i32>().ok().filter(|&n| n > 0)? as u32;
        let name = match rest {
            [] => None,
            _ => Some(unescape(rest.strip_prefix(NAME)?.strip_suffix(b"\"")?)?),
        };
        Some(Label { segment, name })
    }
}

fn lines(comment: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    comment.split(|&byte| byte == b'\n')
}

fn unescape(text: &[u8]) -> Option<Vec<u8>> {
    let (mut bytes, mut plain) = (text.iter(), Vec::new());
    while let Some(&byte) = bytes.next() {
        plain.push(match byte {
            b'\\' => bytes.next().and_then(|&b| ESCAPES.iter().find(|escape| escape.1 == b))?.0,
            _ => byte,
        });
    }
    Some(plain)
}

/// How many values a counter reserves at a time, by its recorded segment and its sequence's CACHE.
pub fn segment(recorded: Option<u32>, cache: i64) -> u32 {
    recorded.unwrap_or(DEFAULT_SEGMENT).max(cache.clamp(1, i32::MAX.into()) as u32)
}
