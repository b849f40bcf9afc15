//! The calls in the text of a function, which is read as SQL or PL/pgSQL.
//!
//! PostgreSQL's own scanner won't do: it raises errors and notices, and the text can be in any language.

use std::ffi::CString;

/// The longest name that PostgreSQL keeps.
const MAX_NAME: usize = 63;

/// The names that are followed by `()`, outside comments and strings.
pub fn calls_without_arguments(mut body: &[u8]) -> Vec<CString> {
    let mut tokens = Vec::new();
    while !body.is_empty() {
        let token;
        (token, body) = body.split_at(token_length(body).min(body.len()));
        if !matches!(token, [b'-', b'-', ..] | [b'/', b'*', ..]) && !token[0].is_ascii_whitespace()
        {
            tokens.push(token);
        }
    }
    let name = |three: &[&[u8]]| match three {
        [[b'"', quoted @ .., b'"'], b"(", b")"] => Some(quoted.to_vec()),
        [word, b"(", b")"] if word.iter().all(is_in_word) => Some(word.to_ascii_lowercase()),
        _ => None,
    };
    let names = tokens.windows(3).filter_map(name).filter(|name| name.len() <= MAX_NAME);
    names.filter_map(|name| CString::new(name).ok()).collect()
}

fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"_$".contains(byte)
}

/// At least 1. It is beyond the text if the token is never closed.
fn token_length(text: &[u8]) -> usize {
    let through = |from: usize, end: &[u8]| {
        let found = text[from..].windows(end.len()).position(|each| each == end);
        found.map_or(usize::MAX, |at| from + at + end.len())
    };
    match text {
        [b'-', b'-', ..] => through(2, b"\n"),
        [b'/', b'*', ..] => comment_length(text),
        [b'e' | b'E', b'\'', ..] => escape_string_length(text),
        // A doubled quote makes two tokens of one, which comes to the same.
        [b'\'' | b'"', ..] => through(1, &text[..1]),
        [b'$', rest @ ..] => {
            let tag = rest.iter().take_while(|&byte| is_in_word(byte) && *byte != b'$').count();
            if rest.get(tag) == Some(&b'$') { through(tag + 2, &text[..tag + 2]) } else { 1 }
        }
        _ => text.iter().take_while(|byte| is_in_word(byte)).count().max(1),
    }
}

/// Comments nest.
fn comment_length(text: &[u8]) -> usize {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 && at < text.len() {
        (at, depth) = match text[at..] {
            [b'/', b'*', ..] => (at + 2, depth + 1),
            [b'*', b'/', ..] => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
    at
}

fn escape_string_length(text: &[u8]) -> usize {
    let mut at = 2;
    loop {
        match text[at..] {
            [b'\\', _, ..] | [b'\'', b'\'', ..] => at += 2,
            [] | [b'\'', ..] => return at + 1,
            _ => at += 1,
        }
    }
}
