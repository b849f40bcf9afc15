//! Where an ID keeps its time, worker, gene and sequence.

use crate::error::{Invalid, non_negative, within};

/// 2010-11-04 01:42:54.657 UTC: the default epoch, and that of every gene ID.
pub const TWITTER_EPOCH_MS: i64 = 1_288_834_974_657;

/// A run of bits in an ID. A field that a layout lacks has none.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Field {
    pub shift: u32,
    pub bits: u32,
}

impl Field {
    /// The largest value that fits.
    pub const fn max(self) -> i64 {
        ((1u64 << self.bits) - 1) as i64
    }

    /// The field's value in `id`.
    pub const fn get(self, id: i64) -> i64 {
        (id as u64 >> self.shift) as i64 & self.max()
    }

    /// `value`, which must fit, moved to the field's place.
    pub const fn put(self, value: i64) -> i64 {
        value << self.shift
    }

    fn read(self, id: i64) -> Option<i32> {
        (self.bits > 0).then(|| self.get(id) as i32)
    }
}

/// A layout, as `layout_text` reads and checks it: time is the highest field,
/// all fields fit in 64 bits, and none but time is wider than 31.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    pub epoch_ms: i64,
    pub tick_ms: i64,
    pub time: Field,
    /// Spans `datacenter` and `machine` where the layout has those.
    pub worker: Field,
    pub datacenter: Field,
    pub machine: Field,
    pub gene: Field,
    pub sequence: Field,
}

/// An ID taken apart. Fields that the layout lacks are `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parts {
    pub time_ms: i64,
    pub worker: Option<i32>,
    pub datacenter: Option<i32>,
    pub machine: Option<i32>,
    pub gene: Option<i32>,
    pub sequence: i32,
}

impl Layout {
    pub const fn bits(&self) -> u32 {
        self.time.shift + self.time.bits
    }

    /// The last tick whose IDs are positive bigints.
    pub const fn last_tick(&self) -> i64 {
        if self.bits() == 64 { self.time.max() >> 1 } else { self.time.max() }
    }

    /// The start of the first tick after the layout's first hour. The generator makes no ID
    /// before that, so the numbers below it are left to sequences.
    pub const fn opens_ms(&self) -> i64 {
        const HOUR_MS: i64 = 3_600_000;
        self.start_of((HOUR_MS + self.tick_ms - 1) / self.tick_ms)
    }

    /// The first moment that has no ID.
    pub const fn expires_ms(&self) -> i64 {
        self.start_of(self.last_tick() + 1)
    }

    /// When `tick` begins. Saturates: a layout may outlast any calendar.
    pub const fn start_of(&self, tick: i64) -> i64 {
        tick.saturating_mul(self.tick_ms).saturating_add(self.epoch_ms)
    }

    /// The tick that `ms` falls in; negative before the epoch.
    pub const fn tick_at(&self, ms: i64) -> i64 {
        let elapsed = ms.saturating_sub(self.epoch_ms);
        // Nearly every layout counts milliseconds, and division is slow.
        if self.tick_ms == 1 { elapsed } else { elapsed.div_euclid(self.tick_ms) }
    }

    /// The tick of `id`, counting any bits above the layout as time, so that
    /// an ID from a wider layout reads as lying in the far future.
    pub const fn tick_of(&self, id: i64) -> i64 {
        (id as u64 >> self.time.shift) as i64
    }

    /// When the tick of `id` begins.
    pub const fn time_of(&self, id: i64) -> i64 {
        self.start_of(self.tick_of(id))
    }

    /// The largest ID of the tick at `ms`, or of the nearest tick that exists.
    pub fn ceiling(&self, ms: i64) -> i64 {
        let tick = self.tick_at(ms).clamp(0, self.last_tick());
        self.time.put(tick) | self.below_time().max()
    }

    /// The smallest ID of the tick at `ms`; 0 before the epoch.
    pub fn floor(&self, ms: i64) -> Result<i64, Invalid> {
        if ms < self.epoch_ms { Ok(0) } else { self.make(ms, 0, 0) }
    }

    /// Builds an ID. A gene field is left at 0.
    pub fn make(&self, ms: i64, worker: i64, sequence: i64) -> Result<i64, Invalid> {
        let tick = self.tick_at(ms);
        if !(0..=self.last_tick()).contains(&tick) {
            return Err(Invalid::Time { from_ms: self.epoch_ms, until_ms: self.expires_ms() });
        }
        let worker = within("worker_id", worker, 0..=self.worker.max())?;
        let sequence = within("sequence", sequence, 0..=self.sequence.max())?;
        Ok(self.time.put(tick) | self.worker.put(worker) | self.sequence.put(sequence))
    }

    /// Takes `id` apart. A 64-bit layout reads a negative number as unsigned.
    pub fn parse(&self, id: i64) -> Result<Parts, Invalid> {
        if self.bits() < 64 && non_negative(id)? >> self.bits() != 0 {
            return Err(Invalid::WideId { id, bits: self.bits() });
        }
        Ok(Parts {
            time_ms: self.time_of(id),
            worker: self.worker.read(id),
            datacenter: self.datacenter.read(id),
            machine: self.machine.read(id),
            gene: self.gene.read(id),
            sequence: self.sequence.get(id) as i32,
        })
    }

    /// Whether `id` could have been made under this layout by now:
    /// after the epoch's first day, after Snowflake IDs were invented, and no
    /// more than a day ahead. Small serial keys fail the first test.
    pub fn is_plausible(&self, id: i64, now_ms: i64) -> bool {
        const DAY_MS: i64 = 86_400_000;
        let earliest = (self.epoch_ms + DAY_MS).max(TWITTER_EPOCH_MS);
        self.parse(id).is_ok_and(|parts| (earliest..=now_ms + DAY_MS).contains(&parts.time_ms))
    }

    /// Equal for two layouts if they read the same time and worker from every ID.
    pub fn fingerprint(&self) -> String {
        let Layout { epoch_ms, tick_ms, time, worker, .. } = self;
        format!("{epoch_ms} {tick_ms} {} {} {}", time.shift, worker.shift, worker.bits)
    }

    /// Whether IDs of the two layouts sort by time among each other.
    pub fn counts_time_like(&self, other: &Layout) -> bool {
        (self.epoch_ms, self.tick_ms, self.time.shift)
            == (other.epoch_ms, other.tick_ms, other.time.shift)
    }

    /// All the bits below the time, as one field.
    pub const fn below_time(&self) -> Field {
        Field { shift: 0, bits: self.time.shift }
    }
}
