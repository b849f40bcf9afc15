//! Finding what may be an ID within a label, a sentence or a link.
//!
//! From each place where a word starts, we take the longest piece that reads as something, and go
//! on after it. No piece is taken out of a longer number, or it might be another ID.

/// The most bytes in one piece. A TypeID may have 90.
const MAX_PIECE: usize = 100;

/// Each piece that `read` makes something of, with that thing.
pub fn find<T>(text: &str, read: impl Fn(&str) -> Option<T>) -> Vec<(String, T)> {
    let (mut found, mut done, is_link) = (Vec::new(), 0, text.contains("://"));
    for (start, _) in text.char_indices() {
        let before = without_escape(&text[..start]);
        if start < done || !may_start(before, &text[start..]) {
            continue;
        }
        let ends = (start + 1..=text.len().min(start + MAX_PIECE)).rev();
        let mut pieces = ends.filter_map(|end| Some((text.get(start..end)?, &text[end..])));
        let longest = pieces.find_map(|(piece, rest)| {
            let thing = may_end(before, piece, rest).then(|| read(piece))??;
            rejoined(before, piece, rest)
                .all(|whole| read(&whole).is_none())
                .then_some((piece, thing))
        });
        if let Some((piece, thing)) = longest {
            // In a link, the digits after a percent sign may also start with an escape.
            done =
                if is_link && text[..start].ends_with('%') { start } else { start + piece.len() };
            found.push((piece.into(), thing));
        }
    }
    found
}

/// An escape such as `%2F` parts two words, as its percent sign alone would.
fn without_escape(before: &str) -> &str {
    match before.as_bytes() {
        [.., b'%', b'2'..=b'9' | b'A'..=b'F' | b'a'..=b'f', low] if low.is_ascii_hexdigit() => {
            &before[..before.len() - 2]
        }
        _ => before,
    }
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric()
}

fn is_digit(c: char) -> bool {
    c.is_ascii_digit()
}

fn may_start(before: &str, rest: &str) -> bool {
    let word = &before[before.trim_end_matches(is_in_word).len()..];
    let takes_sign = |before: &str| !before.ends_with(|c| is_in_word(c) || c == '-');
    let is_fraction = before.strip_suffix('.').is_some_and(|whole| whole.ends_with(is_digit));
    let is_negative = before.strip_suffix('-').is_some_and(takes_sign);
    match rest.strip_prefix('-') {
        Some(digits) => takes_sign(before) && digits.starts_with(is_digit),
        // Digits may follow a name directly, as in `order1541815603606036480`.
        None if rest.starts_with(is_digit) => {
            !word.contains(is_digit) && !is_fraction && !is_negative
        }
        None => rest.starts_with(is_in_word) && word.is_empty(),
    }
}

fn may_end(before: &str, piece: &str, rest: &str) -> bool {
    let is_glued = before.ends_with(is_in_word);
    // A group of digits that is followed or preceded by another is part of a number that didn't read.
    let is_cut = |mark: char| {
        (mark == '.' || piece.contains(mark))
            && (before.strip_suffix(mark).is_some_and(|it| it.ends_with(is_digit))
                || rest.strip_prefix(mark).is_some_and(|it| it.starts_with(is_digit)))
    };
    // In Markdown, stars on both sides are only emphasis.
    let is_masked = before.ends_with('*') != rest.starts_with('*');
    let is_shortened =
        ["…", "..."].iter().any(|dots| before.ends_with(dots) || rest.starts_with(dots));
    let is_part = is_masked || is_shortened || [',', '.', ' ', '\'', '_'].into_iter().any(is_cut);
    let ends_word = piece.ends_with(is_in_word) && !rest.starts_with(is_in_word);
    ends_word && !is_part && (!is_glued || piece.chars().all(is_digit))
}

/// The piece with the digits on either side of it, from which a stray space or the end of a line may have parted it.
fn rejoined(before: &str, piece: &str, rest: &str) -> impl Iterator<Item = String> {
    let is_gap = |c: char| c.is_whitespace() || matches!(c, '-' | '_');
    let (before, rest) = (before.trim_end_matches(is_gap), rest.trim_start_matches(is_gap));
    let left = &before[before.trim_end_matches(is_digit).len()..];
    let right = &rest[..rest.len() - rest.trim_start_matches(is_digit).len()];
    let both = [[left, piece].concat(), [piece, right].concat()];
    let len = piece.len();
    both.into_iter().filter(move |whole| whole.len() > len && whole.chars().all(is_digit))
}
