//! Layouts as text: a preset, a list of fields, or a preset with overrides.

use std::str::FromStr;

use jiff::civil::Time;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use crate::error::{Invalid, quote};
use crate::layout::{Field, Layout, TWITTER_EPOCH_MS};

/// The longest layout text, in bytes. Shared memory keeps a copy.
pub const MAX_LEN: usize = 256;

/// Each preset's name and definition.
#[rustfmt::skip]
pub const PRESETS: [(&str, &str); 12] = [
    ("twitter", "time=41 datacenter=5 machine=5 sequence=12 epoch=1288834974657"),
    ("gene", "time=41 gene=12 worker=4 sequence=6 epoch=1288834974657"),
    ("js", "time=41 worker=4 sequence=8 epoch=1735689600000"),
    ("discord", "time=42 datacenter=5 machine=5 sequence=12 epoch=1420070400000"),
    ("instagram", "time=41 worker=13 sequence=10 epoch=1314220021721"),
    ("mastodon", "time=48 sequence=16 epoch=0"),
    ("sonyflake", "time=39 sequence=8 worker=16 tick=10ms epoch=1409529600000"),
    ("baidu", "time=28 worker=22 sequence=13 tick=1s epoch=1463673600000"),
    ("shardingsphere", "time=41 worker=10 sequence=12 epoch=1477958400000"),
    ("pgedge", "time=41 worker=10 sequence=12 epoch=1672531200000"),
    ("pg_snowid", "time=42 worker=10 sequence=12 epoch=1704067200000"),
    ("tsid", "time=42 worker=10 sequence=12 epoch=1577836800000"),
];

const FIELDS: [&str; 6] = ["time", "worker", "datacenter", "machine", "gene", "sequence"];

/// From the year 1 to the year 9999.
const EPOCHS_MS: std::ops::Range<i64> = -62_135_596_800_000..253_402_300_800_000;

/// A caller may have to wait for the next tick, so a tick can't be long.
const MAX_TICK_MS: i64 = 60_000;

impl FromStr for Layout {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        read(text).and_then(Draft::finish).map_err(Invalid::Layout)
    }
}

/// A layout being read: field names and widths, from high bits to low.
struct Draft {
    fields: Vec<(&'static str, u32)>,
    epoch_ms: i64,
    tick_ms: i64,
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
    let meanings: Vec<Key> = keys.iter().map(|&at| meaning(words[at])).collect::<Result<_, _>>()?;
    let overriding = preset.is_some();
    let mut draft =
        preset.unwrap_or(Draft { fields: Vec::new(), epoch_ms: TWITTER_EPOCH_MS, tick_ms: 1 });

    for (n, &at) in keys.iter().enumerate() {
        let key = words[at];
        if keys[..n].iter().any(|&earlier| words[earlier] == key) {
            return Err(format!("{} is given twice.", quote(key)));
        }
        let end = keys.get(n + 1).copied().unwrap_or(words.len());
        let value = words.get(at + 2..end).unwrap_or_default().join(" ");
        match meanings[n] {
            Key::Epoch => draft.epoch_ms = epoch(&value)?,
            Key::Tick => draft.tick_ms = tick(&value)?,
            Key::Field(name) if overriding => draft.replace(name, width(name, &value)?)?,
            Key::Field(name) => draft.fields.push((name, width(name, &value)?)),
        }
    }
    let given = |name| keys.iter().any(|&at| words[at] == name);
    if given("worker") && (given("datacenter") || given("machine")) {
        return Err("Give either worker, or datacenter and machine.".into());
    }
    Ok(draft)
}

fn preset(name: &str) -> Result<Draft, String> {
    match PRESETS.iter().find(|preset| preset.0 == name) {
        Some((_, definition)) => read(definition),
        None => Err(format!("There is no preset {}.", quote(name))),
    }
}

enum Key {
    Epoch,
    Tick,
    Field(&'static str),
}

fn meaning(key: &str) -> Result<Key, String> {
    match key {
        "epoch" => Ok(Key::Epoch),
        "tick" => Ok(Key::Tick),
        _ => FIELDS.into_iter().find(|&name| name == key).map(Key::Field).ok_or_else(|| {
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
        "" | "ms" => Some(1),
        "s" => Some(1000),
        "min" => Some(60_000),
        _ => None,
    };
    let ms = value[..digits].parse::<i64>().ok().zip(unit_ms).map(|(n, u)| n.saturating_mul(u));
    ms.filter(|ms| (1..=MAX_TICK_MS).contains(ms)).ok_or_else(|| {
        format!("The tick must be from 1ms to 1min, such as 10ms or 1s, not {}.", quote(value))
    })
}

fn epoch(value: &str) -> Result<i64, String> {
    // As milliseconds these all lie in early 1970, and IDs made from there would
    // be too high ever to go back to the epoch that was meant.
    if let Ok(1900..2200 | 19_000_000..22_000_000 | 100_000_000..10_000_000_000) =
        value.parse::<i64>()
    {
        return Err(format!(
            "The epoch {value} looks like a year, a date or Unix seconds; \
             give Unix milliseconds, or a date such as 2021-01-01."
        ));
    }
    let ms = value.parse().ok().or_else(|| iso_8601(value));
    ms.filter(|ms| EPOCHS_MS.contains(ms)).ok_or_else(|| {
        format!(
            "The epoch must be Unix milliseconds or an ISO 8601 time such as 2021-01-01, not {}.",
            quote(value)
        )
    })
}

/// Reads a date or time, in UTC unless it has an offset.
fn iso_8601(value: &str) -> Option<i64> {
    let value = value.strip_suffix(" utc").unwrap_or(value).replace(" +", "+").replace(" -", "-");
    let pieces = Pieces::parse(&value).ok().filter(|p| p.time_zone_annotation().is_none())?;
    let local = pieces.date().to_datetime(pieces.time().unwrap_or(Time::MIN));
    let at = pieces.to_numeric_offset().unwrap_or(Offset::UTC).to_timestamp(local).ok()?;
    (at.subsec_nanosecond() % 1_000_000 == 0).then(|| at.as_millisecond())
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
