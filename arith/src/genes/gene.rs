//! Genes: the 12 bits that a key and its IDs share, and that pick their shard.
//!
//! Rows are placed by these functions, so their results must never change.

use crate::error::{Invalid, within};
use crate::layouts::{Field, Layout, TWITTER_EPOCH_MS};

pub const GENES: i64 = 4096;

/// Where a key keeps its gene.
pub const IN_KEY: Field = Field { shift: 0, bits: 12 };

/// Where an ID keeps its gene, whatever the settings.
pub const IN_ID: Field = Field { shift: 10, bits: 12 };

/// The most of the bits below the gene that may hold the worker.
pub const MAX_WORKER_BITS: u32 = 8;

/// The layout of gene IDs with `worker_bits` for the worker.
pub fn layout(worker_bits: u32) -> Layout {
    let sequence_bits = IN_ID.shift - worker_bits;
    Layout {
        epoch_ms: TWITTER_EPOCH_MS,
        tick_ms: 1,
        time: Field { shift: IN_ID.shift + IN_ID.bits, bits: 41 },
        worker: Field { shift: sequence_bits, bits: worker_bits },
        datacenter: Field::default(),
        machine: Field::default(),
        gene: IN_ID,
        sequence: Field { shift: 0, bits: sequence_bits },
    }
}

/// The gene ID that has these fields, and the gene of `key`.
pub fn make(
    layout: &Layout,
    ms: i64,
    key: i64,
    worker: i64,
    sequence: i64,
) -> Result<i64, Invalid> {
    Ok(layout.make(ms, worker, sequence)? | IN_ID.put(of_key(key)))
}

/// The text of a layout that decodes IDs as `layout(worker_bits)` does.
pub fn layout_text(worker_bits: u32) -> String {
    let layout = layout(worker_bits);
    let sequence_bits = layout.sequence.bits;
    match worker_bits {
        _ if "gene".parse() == Ok(layout) => "gene".into(),
        0 => format!("time=41 gene=12 sequence={sequence_bits}"),
        _ => format!("gene worker={worker_bits} sequence={sequence_bits}"),
    }
}

/// A set of genes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GeneSet([u64; GENES as usize / 64]);

impl Default for GeneSet {
    fn default() -> Self {
        GeneSet([0; _])
    }
}

impl GeneSet {
    /// The genes that are on the same one of `shards` shards as `gene`.
    pub fn of_shard(gene: i64, shards: i64) -> Self {
        (gene % shards..GENES).step_by(shards as usize).collect()
    }

    /// One gene for each remainder that these leave.
    pub fn remainders(&self, modulus: i64) -> Self {
        self.iter().map(|gene| gene % modulus).collect()
    }

    pub fn insert(&mut self, gene: i64) {
        self.0[gene as usize / 64] |= 1 << (gene % 64);
    }

    pub fn unite(&mut self, other: &GeneSet) {
        self.0.iter_mut().zip(other.0).for_each(|(word, other)| *word |= other);
    }

    pub fn intersect(&mut self, other: &GeneSet) {
        self.0.iter_mut().zip(other.0).for_each(|(word, other)| *word &= other);
    }

    /// In ascending order.
    pub fn iter(&self) -> impl Iterator<Item = i64> {
        let words = (0..).step_by(64).zip(self.0).filter(|&(_, word)| word != 0);
        words.flat_map(|(first, word)| {
            (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| first + bit)
        })
    }
}

impl FromIterator<i64> for GeneSet {
    fn from_iter<I: IntoIterator<Item = i64>>(genes: I) -> Self {
        let mut set = GeneSet::default();
        genes.into_iter().for_each(|gene| set.insert(gene));
        set
    }
}

/// A modulus under which two genes leave one remainder only if they do under `a` and `b`.
pub fn common_modulus(a: i64, b: i64) -> i64 {
    let (a, b) = (a.min(GENES), b.min(GENES));
    (a..GENES).step_by(a as usize).find(|multiple| multiple % b == 0).unwrap_or(GENES)
}

/// What to add to the number of one of `shards` shards, to get a gene for each remainder
/// that the shard's genes leave under `modulus`.
pub fn shard_offsets(shards: i64, modulus: i64) -> impl Iterator<Item = i64> {
    (0..common_modulus(shards, modulus)).step_by(shards as usize)
}

#[inline]
pub fn of_key(key: i64) -> i64 {
    IN_KEY.get(key)
}

#[inline]
pub fn of_id(id: i64) -> i64 {
    IN_ID.get(id)
}

/// The gene of any text: its CRC-32, cut to 12 bits.
pub fn of_text(text: &str) -> i32 {
    of_key(crc32fast::hash(text.as_bytes()).into()) as i32
}

/// The gene of an integer's digits.
pub fn of_digits(value: i64) -> i32 {
    of_text(&value.to_string())
}

/// The gene of a UUID's text, in lower case and with hyphens.
pub fn of_uuid(uuid: [u8; 16]) -> i32 {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    of_text(&[&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
}

#[inline]
fn count(what: &'static str, n: i32) -> Result<u32, Invalid> {
    within(what, n.into(), 1..=GENES).map(|n| n as u32)
}

#[inline]
pub fn shard(gene: i64, shards: i32) -> Result<i32, Invalid> {
    Ok((gene as u32 % count("shards", shards)?) as i32)
}

/// The database and the table of `gene`. The table comes from the quotient,
/// because two remainders of one number would leave most tables empty.
pub fn route(gene: i64, databases: i32, tables: i32) -> Result<(i32, i32), Invalid> {
    let (databases, tables) = (count("databases", databases)?, count("tables", tables)?);
    count("databases * tables", (databases * tables) as i32)?;
    Ok(((gene as u32 % databases) as i32, (gene as u32 / databases % tables) as i32))
}

/// The genes of a hot key. They are consecutive, so they fall on as many shards
/// as they can.
pub fn spread_all(key: i64, ways: i32) -> Result<impl Iterator<Item = i32>, Invalid> {
    Ok((0..count("ways", ways)?).map(move |way| nth_way(key, way)))
}

/// The one of those genes that `subkey` picks. It is hashed, since the low bits
/// of a subkey may follow a pattern.
pub fn spread(key: i64, subkey: i64, ways: i32) -> Result<i32, Invalid> {
    Ok(nth_way(key, crc32fast::hash(subkey.to_string().as_bytes()) % count("ways", ways)?))
}

fn nth_way(key: i64, way: u32) -> i32 {
    of_key(of_key(key) + i64::from(way)) as i32
}

/// Each gene that changes shard, with its old shard and its new one.
pub fn moves(from: i32, to: i32) -> Result<impl Iterator<Item = (i32, i32, i32)>, Invalid> {
    let (from, to) = (count("from_shards", from)? as i32, count("to_shards", to)? as i32);
    Ok((0..GENES as i32).map(move |gene| (gene, gene % from, gene % to)).filter(|m| m.1 != m.2))
}
