//! Layouts as text: a preset, a list of fields, or a preset with overrides.

use std::cmp::Reverse;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use super::layout::{Field, Layout, TWITTER_EPOCH_MS};
use crate::error::{Invalid, Slip, quote};

/// The longest layout text, in bytes. Shared memory keeps a copy.
pub const MAX_LEN: usize = 256;

/// Each preset's name and definition.
#[rustfmt::skip]
pub const PRESETS: [(&str, &str); 14] = [
    ("twitter", "time=41 datacenter=5 machine=5 sequence=12 epoch=1288834974657"),
    ("gene", "time=41 gene=12 worker=4 sequence=6 epoch=1288834974657"),
    ("js", "time=41 worker=4 sequence=8 epoch=1735689600000"),
    ("discord", "time=42 datacenter=5 machine=5 sequence=12 epoch=1420070400000"),
    ("instagram", "time=41 worker=13 sequence=10 epoch=1314220021721"),
    ("mastodon", "time=48 sequence=16 epoch=0"),
    ("sonyflake", "time=39 sequence=8 worker=16 tick=10ms epoch=1409529600000"),
    ("sonyflake2", "time=39 sequence=8 worker=16 tick=10ms epoch=1735689600000"),
    ("baidu", "time=28 worker=22 sequence=13 tick=1s epoch=1463673600000"),
    ("shardingsphere", "time=41 worker=10 sequence=12 epoch=1477958400000"),
    ("pgedge", "time=41 worker=10 sequence=12 epoch=1672531200000"),
    ("pg_snowid", "time=42 worker=10 sequence=12 epoch=1704067200000"),
    ("tsid", "time=42 worker=10 sequence=12 epoch=1577836800000"),
    ("clickhouse", "time=41 worker=10 sequence=12 epoch=0"),
];

/// Other names for presets and keys, as other generators' manuals have them.
const SYNONYMS: [(&str, &[&str]); 6] = [
    ("twitter", &["snowflake", "hutool", "leaf", "mybatisplus"]),
    ("time", &["timestamp", "ts"]),
    ("worker", &["workerid", "node", "nodeid", "instance", "shard", "shardid"]),
    ("datacenter", &["datacenterid", "dc"]),
    ("machine", &["machineid"]),
    ("sequence", &["seq", "sequenceid", "step", "counter", "increment"]),
];

const FIELDS: [&str; 6] = ["time", "worker", "datacenter", "machine", "gene", "sequence"];

/// From the year 1 to the year 9999.
const EPOCHS_MS: std::ops::Range<i64> = -62_135_596_800_000..253_402_300_800_000;

/// A caller may have to wait for the next tick, so a tick can't be long.
const MAX_TICK_MS: i64 = 60_000;

impl FromStr for Layout {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        parse(text).map(|(layout, _)| layout)
    }
}

/// A layout, and whatever in its text is valid but was surely meant otherwise.
pub fn parse(text: &str) -> Result<(Layout, Option<Slip>), Invalid> {
    let draft = read(text).map_err(Invalid::Layout)?;
    let slip = draft.slip;
    Ok((draft.finish().map_err(Invalid::Layout)?, slip))
}

/// The one text for a layout, however it was written: a preset's name, or else all its parts.
pub fn plainest(layout: &Layout) -> String {
    if let Some((name, _)) = PRESETS.iter().find(|preset| preset.1.parse() == Ok(*layout)) {
        return name.to_string();
    }
    let Layout { epoch_ms, tick_ms, time, worker, datacenter, machine, gene, sequence } = *layout;
    let worker = if datacenter.bits > 0 { Field::default() } else { worker };
    let mut fields =
        Vec::from_iter(FIELDS.into_iter().zip([time, worker, datacenter, machine, gene, sequence]));
    fields.retain(|(_, field)| field.bits > 0);
    fields.sort_by_key(|(_, field)| Reverse(field.shift));
    let widths = String::from_iter(fields.iter().map(|(name, it)| format!("{name}={} ", it.bits)));
    // Some numbers would be taken for a slip.
    let epoch =
        Timestamp::from_millisecond(epoch_ms).map_or(epoch_ms.to_string(), |at| at.to_string());
    format!("{widths}tick={tick_ms}ms epoch={epoch}")
}

/// A layout being read: field names and widths, from high bits to low.
struct Draft {
    fields: Vec<(&'static str, u32)>,
    epoch_ms: i64,
    tick_ms: i64,
    slip: Option<Slip>,
}

fn read(text: &str) -> Result<Draft, String> {
    if text.len() > MAX_LEN {
        return Err(format!("A layout is at most {MAX_LEN} bytes long."));
    }
    let text = text.to_ascii_lowercase().replace(',', " ").replace('=', " = ");
    let words: Vec<&str> = text.split_whitespace().collect();

    // A word before "=" is a key, and its value runs up to the next key. That
    // lets "10 ms" and "2021-01-01 08:00" through.
    let keys: Vec<usize> = (1..words.len()).filter(|&i| words[i] == "=").map(|i| i - 1).collect();
    let preset = match words[..keys.first().copied().unwrap_or(words.len())] {
        [] => None,
        [name] => Some(preset(name)?),
        [_, stray, ..] => return Err(format!("Expected key=value, found {}.", quote(stray))),
    };
    // Before any value, since a wrong separator makes one word of a value and a key.
    let mut meanings: Vec<Key> =
        keys.iter().map(|&at| meaning(words[at])).collect::<Result<_, _>>()?;
    let overriding = preset.is_some();
    let mut draft = preset.unwrap_or(Draft {
        fields: Vec::new(),
        epoch_ms: TWITTER_EPOCH_MS,
        tick_ms: 1,
        slip: None,
    });
    settle_worker(&mut meanings, &draft)?;

    for (n, &at) in keys.iter().enumerate() {
        if meanings[..n].contains(&meanings[n]) {
            return Err(format!("{} is given twice.", quote(words[at])));
        }
        let end = keys.get(n + 1).copied().unwrap_or(words.len());
        let value = words.get(at + 2..end).unwrap_or_default().join(" ");
        match meanings[n] {
            Key::Epoch => (draft.epoch_ms, draft.slip) = epoch(&value)?,
            Key::Tick => draft.tick_ms = tick(&value)?,
            Key::Field(name) if overriding => draft.replace(name, width(name, &value)?)?,
            Key::Field(name) => draft.fields.push((name, width(name, &value)?)),
        }
    }
    Ok(draft)
}

/// Beside a datacenter, generators say "worker" for what we call the machine.
/// Without one, they say "machine" for what we call the worker.
fn settle_worker(meanings: &mut [Key], preset: &Draft) -> Result<(), String> {
    let [worker, datacenter, machine] = ["worker", "datacenter", "machine"].map(Key::Field);
    if meanings.contains(&worker) && meanings.contains(&machine) {
        return Err("Give either worker or machine, not both.".into());
    }
    let (given, meant) = match meanings.contains(&datacenter) {
        true => (worker, machine),
        false if preset.position("datacenter").is_none() => (machine, worker),
        false => return Ok(()),
    };
    meanings.iter_mut().filter(|key| **key == given).for_each(|key| *key = meant);
    Ok(())
}

/// The name that we use for `word`. Hyphens and underscores don't count in a synonym.
fn usual_name(word: &str) -> &str {
    let bare = word.replace(['_', '-'], "");
    let found = SYNONYMS.iter().find(|(name, others)| *name == bare || others.contains(&&*bare));
    found.map_or(word, |found| found.0)
}

fn preset(name: &str) -> Result<Draft, String> {
    match PRESETS.iter().find(|preset| preset.0 == usual_name(name)) {
        Some((_, definition)) => read(definition),
        None => Err(format!("There is no preset {}.", quote(name))),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Key {
    Epoch,
    Tick,
    Field(&'static str),
}

fn meaning(key: &str) -> Result<Key, String> {
    match usual_name(key) {
        "epoch" => Ok(Key::Epoch),
        "tick" => Ok(Key::Tick),
        usual => FIELDS.into_iter().find(|&name| name == usual).map(Key::Field).ok_or_else(|| {
            format!("{} is not one of {}, epoch or tick.", quote(key), FIELDS.join(", "))
        }),
    }
}

fn width(name: &str, value: &str) -> Result<u32, String> {
    // Decoded fields are SQL integers, which hold 31 bits.
    let max = if name == "time" { 62 } else { 31 };
    match value.parse() {
        Ok(bits) if (1..=max).contains(&bits) => Ok(bits),
        _ => Err(format!("The width of {name} must be 1 to {max} bits, not {}.", quote(value))),
    }
}

fn tick(value: &str) -> Result<i64, String> {
    let digits = value.find(|c: char| !c.is_ascii_digit()).unwrap_or(value.len());
    let unit_ms = match value[digits..].trim() {
        "" | "ms" | "msec" | "msecs" | "millis" | "millisecond" | "milliseconds" => Some(1),
        "s" | "sec" | "secs" | "second" | "seconds" => Some(1000),
        "min" | "minute" => Some(60_000),
        _ => None,
    };
    let ms = value[..digits].parse::<i64>().ok().zip(unit_ms).map(|(n, u)| n.saturating_mul(u));
    ms.filter(|ms| (1..=MAX_TICK_MS).contains(ms)).ok_or_else(|| {
        format!("The tick must be from 1ms to 1min, such as 10ms or 1s, not {}.", quote(value))
    })
}

fn epoch(value: &str) -> Result<(i64, Option<Slip>), String> {
    // As source code has it: 1_609_459_200_000L.
    let number = value.strip_suffix('l').unwrap_or(value).replace('_', "").parse::<i64>().ok();
    // As milliseconds these all lie in early 1970, and IDs made from there would
    // be too high ever to go back to the epoch that was meant.
    if let Some(1900..2200 | 19_000_000..22_000_000 | 100_000_000..10_000_000_000) = number {
        return Err(format!(
            "The epoch {value} looks like a year, a date or Unix seconds; \
             give Unix milliseconds, or a date such as 2021-01-01."
        ));
    }
    let ms = number.or_else(|| iso_8601(value)).filter(|ms| EPOCHS_MS.contains(ms));
    let slip = number.filter(|&number| looks_like_a_date(number)).map(Slip::Epoch);
    ms.map(|ms| (ms, slip)).ok_or_else(|| {
        format!(
            "The epoch must be Unix milliseconds or an ISO 8601 time such as 2021-01-01, not {}.",
            quote(value)
        )
    })
}

/// Whether a number is likelier a date without its separators, such as 202101 or
/// 202101010800, than the milliseconds that we take it for.
fn looks_like_a_date(number: i64) -> bool {
    const QUARTER_HOUR_MS: i64 = 900_000;
    match number {
        // Midnight in some time zone is the one epoch that anybody means by these.
        1..100_000_000 => number % QUARTER_HOUR_MS != 0,
        197_000_000_000..210_000_000_000 => looks_like_a_date(number * 100),
        19_700_000_000_000..21_000_000_000_000 => {
            DateTime::strptime("%Y%m%d%H%M%S", number.to_string()).is_ok()
        }
        _ => false,
    }
}

/// The date that the digits of an epoch spell, as it should have been written.
pub fn date_in_digits(number: i64) -> Option<String> {
    let digits = number.to_string();
    // Year and month, or else a year without its century, or else a date and time.
    let readings = match digits.len() {
        6 => vec![format!("{digits}01000000"), format!("20{digits}000000")],
        _ => vec![format!("{digits:0<14}")],
    };
    let mut dates =
        readings.iter().filter_map(|full| DateTime::strptime("%Y%m%d%H%M%S", full).ok());
    let at = dates.find(|at| (1970..2100).contains(&at.year()))?;
    Some(if at.time() == Time::MIN { at.date().to_string() } else { at.to_string() })
}

/// Reads a date or time, in UTC unless it has an offset. A year that comes first
/// leaves no doubt about the rest, so slashes or dots may stand for the hyphens.
fn iso_8601(value: &str) -> Option<i64> {
    let value = value.strip_suffix(" utc").or(value.strip_suffix(" gmt")).unwrap_or(value);
    let value = &padded(value);
    // The standard has no place for a zone after a bare date.
    let value = value.strip_suffix('z').filter(|date| date.len() == 10).unwrap_or(value);
    let mut value = value.replace(" +", "+").replace(" -", "-");
    if let Some(separator @ ("/" | ".")) = value.get(4..5) {
        value = value.replacen(separator, "-", 2);
    }
    let pieces = Pieces::parse(&value).ok().filter(|p| p.time_zone_annotation().is_none())?;
    let local = pieces.date().to_datetime(pieces.time().unwrap_or(Time::MIN));
    let at = pieces.to_numeric_offset().unwrap_or(Offset::UTC).to_timestamp(local).ok()?;
    (at.subsec_nanosecond() % 1_000_000 == 0).then(|| at.as_millisecond())
}

/// Gives a month, a day, an hour or an offset of one digit its leading zero.
fn padded(value: &str) -> String {
    let mut text = String::new();
    for run in value.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        let is_fraction = text.contains(':') && text.ends_with('.');
        if matches!(run, [b'0'..=b'9']) && !is_fraction {
            text.push('0');
        }
        text.push_str(&String::from_utf8_lossy(run));
    }
    text
}

impl Draft {
    fn position(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.0 == name)
    }

    /// Gives one of a preset's fields a new width. `worker` on the one hand,
    /// and `datacenter` and `machine` on the other, take each other's place.
    fn replace(&mut self, name: &str, bits: u32) -> Result<(), String> {
        match (name, self.position("worker"), self.position("datacenter")) {
            ("worker", None, Some(at)) => drop(self.fields.splice(at..at + 2, [("worker", 0)])),
            ("datacenter" | "machine", Some(at), None) => {
                self.fields.splice(at..=at, [("datacenter", 0), ("machine", 0)]);
            }
            _ => {}
        }
        let at = self.position(name).ok_or_else(|| {
            format!("The preset has no {name} field; list all fields instead of naming a preset.")
        })?;
        self.fields[at].1 = bits;
        Ok(())
    }

    fn field(&self, name: &str) -> Field {
        self.position(name).map_or(Field::default(), |at| Field {
            shift: self.fields[at + 1..].iter().map(|field| field.1).sum(),
            bits: self.fields[at].1,
        })
    }

    fn finish(self) -> Result<Layout, String> {
        let [time, mut worker, datacenter, machine, gene, sequence] =
            FIELDS.map(|name| self.field(name));
        if self.position("time") != Some(0) {
            return Err("A layout starts with a preset or with the time field.".into());
        }
        if sequence.bits == 0 {
            return Err("A layout needs a sequence field.".into());
        }
        if time.shift + time.bits > 64 {
            return Err(format!("The fields take {} bits; an ID has 64.", time.shift + time.bits));
        }
        if datacenter.bits + machine.bits > 0 {
            let (high, low) = match datacenter.shift > machine.shift {
                true => (datacenter, machine),
                false => (machine, datacenter),
            };
            worker = Field { shift: low.shift, bits: high.bits + low.bits };
            if high.bits.min(low.bits) == 0 || high.shift != low.shift + low.bits {
                return Err("The fields datacenter and machine must stand side by side.".into());
            }
            if worker.bits > 31 {
                return Err("The fields datacenter and machine may have 31 bits together.".into());
            }
        }
        let Draft { epoch_ms, tick_ms, .. } = self;
        Ok(Layout { epoch_ms, tick_ms, time, worker, datacenter, machine, gene, sequence })
    }
}
