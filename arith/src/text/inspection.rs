//! What some pasted thing is: its form, and the likely readings of the ID in it.

use std::collections::BTreeSet;
use std::fmt;

use uuid::Uuid;

use super::codec::Format;
use super::guess::{DAY_MS, Reading, Server};
use super::pasted::{self, Doubt, Flaw, Number, Unreadable};
use super::serial::{self, Serials};
use super::{embedded, ulid};
use crate::error::{Invalid, quote};
use crate::ids::comb::{self, Style};

/// The fewest digits that are taken for base 62 without its padding. Less would
/// make an ID of any short reference, and few IDs are so small.
const MIN_BASE62_DIGITS: usize = 9;

/// The longest text that is searched for an ID, in bytes.
const MAX_SEARCHED: usize = 2048;

/// The lowest number of 17 digits.
const MIN_EMBEDDED: u64 = 10_000_000_000_000_000;

/// The first ULIDs were made in 2016.
const FIRST_ULID_MS: i64 = 1_451_606_400_000;

/// How far ahead of the clock a burst or a promotion usually leaves an ID, at most.
const USUAL_LEAD_MS: i64 = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Digits,
    Code(Format),
    /// A serial number, supposing that it was written at this offset from UTC.
    Serial {
        offset_minutes: i64,
    },
    Uuid,
    Ulid,
    TypeId,
}

/// One thing that the text may be.
#[derive(Clone, Copy, Debug)]
pub enum Finding<'a> {
    Id {
        form: Form,
        id: i64,
        reading: Reading<'a>,
    },
    /// A UUID of the version that it states, as such or as a TypeID.
    Uuid {
        form: Form,
        version: usize,
        time_us: Option<i64>,
    },
    Ulid {
        time_ms: i64,
    },
    /// A UUID that has a plausible time where a .NET COMB would.
    Comb {
        style: &'static str,
        time_us: i64,
    },
}

#[derive(Clone, Debug)]
pub struct Inspection<'a> {
    /// Likeliest first.
    pub findings: Vec<Finding<'a>>,
    /// A number that may have been rounded.
    pub doubt: Option<(i64, Doubt)>,
}

/// Inspects pasted text. A serial number doesn't state its offset from UTC, so it is
/// read at UTC and at `local_minutes`, the offset of whoever asks.
pub fn inspect<'a>(
    text: &str,
    server: &'a Server,
    local_minutes: i64,
) -> Result<Inspection<'a>, Unreadable> {
    if text.len() > MAX_SEARCHED {
        return Err(Unreadable::TooLong(MAX_SEARCHED));
    }
    let whole = match read(text, server, local_minutes) {
        Err(Unreadable::TooLong(_)) => Err(Flaw::UnknownForm.of(text)),
        whole => whole,
    };
    // A code may have spaces in it, so a word and a shorter code can pass for one.
    let is_code = |finding: &Finding| matches!(finding, Finding::Id { form: Form::Code(_), .. });
    if whole
        .as_ref()
        .is_ok_and(|it| !(it.findings.iter().all(is_code) && text.trim().contains(' ')))
    {
        return whole;
    }
    let mut found = embedded::find(&pasted::in_plain_characters(text), |piece| {
        match read(piece, server, local_minutes) {
            Ok(inspection) => {
                is_candidate(piece, &inspection, server.now_ms).then_some(Ok(inspection))
            }
            Err(rounded @ Unreadable::Text(_, Flaw::Rounded)) if piece.contains('+') => {
                Some(Err(rounded))
            }
            Err(_) => None,
        }
    });
    // The same ID may be there twice, as in a link and its title.
    let mut seen = BTreeSet::new();
    found.retain(|(piece, it)| match it.as_ref().map(|it| it.findings[0]) {
        Ok(Finding::Id { id, .. }) => seen.insert(id.to_string()),
        _ => seen.insert(piece.to_lowercase()),
    });
    match &found[..] {
        [] => whole,
        [(_, only)] => only.clone(),
        [(a, _), (b, _), ..] => Err(Unreadable::Candidates(quote(a), quote(b), found.len())),
    }
}

/// Whether a piece of a longer text is unlikely to read as it does by chance.
fn is_candidate(piece: &str, inspection: &Inspection, now_ms: i64) -> bool {
    inspection.findings.iter().any(|finding| match *finding {
        Finding::Id { form: Form::Code(format), reading, .. } => {
            reading.is_own() && !piece.contains(' ') && format.decode(piece).is_ok()
        }
        // A short one is likelier a Unix time or a phone number.
        Finding::Id { id, reading, .. } => {
            id.unsigned_abs() >= MIN_EMBEDDED
                || reading.is_own() && reading.parts.time_ms >= FIRST_ULID_MS
        }
        Finding::Ulid { time_ms } => (FIRST_ULID_MS..now_ms + DAY_MS).contains(&time_ms),
        // Any 32 hex digits, such as a checksum, would do for a UUID.
        Finding::Uuid { form, time_us, .. } => {
            form == Form::TypeId || piece.contains('-') || time_us.is_some()
        }
        Finding::Comb { .. } => false,
    })
}

/// Reads text that is one thing. A number is never read as a code as well, or old serial IDs
/// would pass for base 62.
fn read<'a>(
    text: &str,
    server: &'a Server,
    local_minutes: i64,
) -> Result<Inspection<'a>, Unreadable> {
    let bare = &pasted::bare(text)?;
    let flaw = match pasted::number(bare) {
        Ok(Number { id, doubt }) => {
            let findings = of_id(Form::Digits, id, server).collect();
            return Ok(Inspection { findings, doubt: doubt.map(|doubt| (id, doubt)) });
        }
        Err(flaw) => flaw,
    };
    let findings = if let Ok(uuid) = Uuid::try_parse(bare) {
        of_uuid(uuid, server.now_ms)
    } else if let Some((bits, has_prefix)) = ulid::read(bare).filter(|_| !serial::has_shape(bare)) {
        vec![of_ulid(bits, has_prefix, server.now_ms)]
    } else if serial::has_shape(bare) {
        of_serial(bare, server, local_minutes).map_err(|invalid| match flaw {
            Flaw::Several | Flaw::Grouping => flaw.of(text),
            _ => Unreadable::Form(invalid),
        })?
    } else if matches!(flaw, Flaw::NotANumber | Flaw::Several) {
        let unknown = if flaw == Flaw::Several { flaw } else { Flaw::UnknownForm };
        let (format, id) = code(bare).ok_or_else(|| unknown.of(text))?;
        of_id(Form::Code(format), id, server).collect()
    } else {
        return Err(flaw.of(text));
    };
    Ok(Inspection { findings, doubt: None })
}

fn of_id(form: Form, id: i64, server: &Server) -> impl Iterator<Item = Finding<'_>> {
    server.readings(id).into_iter().map(move |reading| Finding::Id { form, id, reading })
}

/// The formats differ in width, so text is a code in one of them at most.
fn code(text: &str) -> Option<(Format, i64)> {
    if is_prose(text) || text.contains(char::is_control) {
        return None;
    }
    let decode = |format: Format| match format.decode(text) {
        Err(Invalid::ShortCode { width, found, .. })
            if format == Format::Base62 && found >= MIN_BASE62_DIGITS && found == text.len() =>
        {
            format.decode(&format!("{text:0>width$}"))
        }
        decoded => decoded,
    };
    [Format::Base32, Format::Base62].into_iter().find_map(|f| Some((f, decode(f).ok()?)))
}

/// Whether the text is words, or a reference such as `INV-2024000123`. Those are made
/// of the digits of both formats, but a real code hardly ever looks like one.
fn is_prose(text: &str) -> bool {
    let is_word = |word: &str| {
        let is_in = |case: fn(char) -> bool| word.chars().skip(1).all(case);
        word.chars().all(char::is_alphabetic)
            && (is_in(char::is_lowercase) || is_in(char::is_uppercase))
    };
    text.trim_end_matches(|c: char| !c.is_alphabetic()).split([' ', '-']).all(is_word)
}

/// A serial number is written under the plain layout. It may be that of a gene ID,
/// if the two layouts agree on its time.
fn of_serial<'a>(
    text: &str,
    server: &'a Server,
    local_minutes: i64,
) -> Result<Vec<Finding<'a>>, Invalid> {
    let layout = server.plain.layout;
    let at = |minutes: i64| Ok((minutes, Serials::new(layout, minutes * 60_000_000)?.id(text)?));
    let mut ids: Vec<(i64, i64)> = match (at(0), at(local_minutes)) {
        (Err(invalid), Err(_)) => return Err(invalid),
        (utc, local) => [utc, local].into_iter().flatten().collect(),
    };
    ids.dedup();
    // UTC is the default offset, so it goes first unless its time is still to come.
    ids.sort_by_key(|&(_, id)| layout.time_of(id).max(server.now_ms + USUAL_LEAD_MS));

    let findings = ids.into_iter().flat_map(|(offset_minutes, id)| {
        let readings = server.readings(id).into_iter();
        readings
            .filter(move |reading| reading.is_own() && reading.parts.time_ms == layout.time_of(id))
            .map(move |reading| Finding::Id { form: Form::Serial { offset_minutes }, id, reading })
    });
    Ok(findings.collect())
}

/// Fewer than one random UUID in a hundred has a plausible time in the place of a
/// COMB's, so a COMB goes first.
fn of_uuid(uuid: Uuid, now_ms: i64) -> Vec<Finding<'static>> {
    const STYLES: [&str; 3] = ["legacy", "postgresql", "sqlserver"];
    /// COMBs were invented in 2002.
    const FIRST_COMB_MS: i64 = 1_009_843_200_000;
    let plausible_ms = FIRST_COMB_MS..=now_ms + DAY_MS;
    let stated_us = comb::time_us(uuid.into_bytes());
    let combs = STYLES.into_iter().filter(|_| stated_us.is_none()).filter_map(|style| {
        let time_us = style.parse::<Style>().ok()?.time_us(uuid.into_bytes())?;
        plausible_ms.contains(&(time_us / 1000)).then_some(Finding::Comb { style, time_us })
    });
    combs
        .chain([Finding::Uuid {
            form: Form::Uuid,
            version: uuid.get_version_num(),
            time_us: stated_us,
        }])
        .collect()
}

/// Some systems put a prefix before a ULID, which then looks like a TypeID of no known version.
/// So does a sealed ID, whose bits may happen to spell a version, but hardly a time of our days.
fn of_ulid(bits: Uuid, has_prefix: bool, now_ms: i64) -> Finding<'static> {
    let (time_ms, version) = (ulid::time_ms(bits), bits.get_version_num());
    let is_recent = |ms| (FIRST_ULID_MS..now_ms + DAY_MS).contains(&ms);
    let time_us = comb::time_us(bits.into_bytes()).filter(|us| is_recent(us / 1000));
    let is_ulid = is_recent(time_ms) && time_us != Some(time_ms * 1000);
    match has_prefix && !is_ulid {
        true => Finding::Uuid { form: Form::TypeId, version, time_us },
        false => Finding::Ulid { time_ms },
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Form::Digits => f.write_str("digits"),
            Form::Code(format) => f.write_str(format.name()),
            Form::Serial { offset_minutes } => {
                let sign = if offset_minutes < 0 { '-' } else { '+' };
                let minutes = offset_minutes.abs();
                write!(f, "serial {sign}{:02}:{:02}", minutes / 60, minutes % 60)
            }
            Form::Uuid => f.write_str("uuid"),
            Form::Ulid => f.write_str("ulid"),
            Form::TypeId => f.write_str("typeid"),
        }
    }
}
