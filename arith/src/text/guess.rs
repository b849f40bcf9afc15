//! Which layout an ID was made under, likeliest first.
//!
//! Nothing in an ID names its layout. A reading of it is plausible if its time is
//! one at which IDs were made, and plausible readings are ranked by two things:
//! what ties them to this server (`Standing`), and then how unlikely it is that
//! they fit by chance (`lookalikes`).
//!
//! By default a plain ID and a gene ID keep their time in the same bits, so only the
//! worker tells them apart. A plain ID's sequence spells our worker at the gene
//! layout's place once in 16 times, and a gene spells it at the plain layout's place
//! once in 1,024. Where both fit, the plain reading is thus the likelier, unless the
//! marks show that the database has made only gene IDs since that time.

use std::sync::LazyLock;

use crate::ids::Workers;
use crate::layouts::layout_text::PRESETS;
use crate::layouts::{Layout, Parts, TWITTER_EPOCH_MS};

pub(crate) const DAY_MS: i64 = 86_400_000;

/// The default of `max_clock_drift`. A mark further ahead is from another layout.
const MAX_DRIFT_MS: i64 = 30 * DAY_MS;

/// Old serial IDs are taken to be smaller than this, which is about 10^12.
const SERIAL_IDS_END: i64 = 1 << 40;

/// A layout that this server makes IDs under.
#[derive(Clone, Debug)]
pub struct OwnLayout {
    /// Text that reads as `layout`.
    pub name: String,
    pub layout: Layout,
    /// The bound on the IDs that this database has made under it, or 0.
    pub mark: i64,
}

/// What is known of the server that asks.
#[derive(Clone, Debug)]
pub struct Server {
    pub now_ms: i64,
    pub plain: OwnLayout,
    pub gene: OwnLayout,
    pub workers: Workers,
}

/// An ID taken apart under one layout.
#[derive(Clone, Copy, Debug)]
pub struct Reading<'a> {
    pub name: &'a str,
    pub parts: Parts,
    standing: Standing,
    lookalikes: u128,
}

/// What ties a reading to this server, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    /// It lies under the mark, and names our worker if it names any.
    MadeHere,
    /// It names our worker, so another database of ours may have made it.
    OurWorker,
    /// It lies under the mark, so it may be from another server of the application.
    LayoutInUse,
    OurLayout,
    Preset,
}

/// The presets under which `id` is plausible, in the order of `PRESETS`.
pub fn presets(id: i64, now_ms: i64) -> impl Iterator<Item = (&'static str, Layout)> {
    static PARSED: LazyLock<Vec<(&str, Layout)>> = LazyLock::new(|| {
        PRESETS.iter().filter_map(|&(name, _)| Some((name, name.parse().ok()?))).collect()
    });
    PARSED.iter().copied().filter(move |(_, layout)| layout.is_plausible(id, now_ms))
}

impl Reading<'_> {
    pub fn is_own(&self) -> bool {
        self.standing != Standing::Preset
    }
}

impl Server {
    /// The plausible readings of `id`, likeliest first. No layout comes twice.
    pub fn readings(&self, id: i64) -> Vec<Reading<'_>> {
        let gene = Some(&self.gene).filter(|gene| gene.layout != self.plain.layout);
        let own = [Some(&self.plain), gene].into_iter().flatten();
        let others = presets(id, self.now_ms)
            .filter(|(_, layout)| ![self.plain.layout, self.gene.layout].contains(layout))
            .filter_map(|(name, layout)| self.reading(id, name, &layout, Standing::Preset));
        let mut readings: Vec<Reading> = own
            .filter(|own| self.is_plausible(id, own))
            .filter_map(|own| self.reading(id, &own.name, &own.layout, self.standing(id, own)))
            .chain(others)
            .collect();
        readings.sort_by_key(|reading| (reading.standing, reading.lookalikes));
        readings
    }

    /// As for a preset, with two allowances. Our epoch may be the very day on which we
    /// began, and IDs under the mark may be from a time when the clock was ahead.
    fn is_plausible(&self, id: i64, &OwnLayout { ref layout, mark, .. }: &OwnLayout) -> bool {
        let is_of_first_day = layout.epoch_ms > TWITTER_EPOCH_MS
            && id >= SERIAL_IDS_END
            && layout.time_of(id) <= layout.epoch_ms.min(self.now_ms) + DAY_MS;
        let lead_ms = if id <= mark { MAX_DRIFT_MS } else { 0 };
        is_of_first_day || layout.is_plausible(id, self.now_ms + lead_ms)
    }

    fn standing(&self, id: i64, own: &OwnLayout) -> Standing {
        let (field, workers) = (own.layout.worker, self.workers);
        // A range that doesn't fit the field, or is not set, makes no IDs.
        let is_our_worker = field.bits > 0
            && workers.first >= 0
            && workers.last() <= field.max()
            && (workers.first..=workers.last()).contains(&field.get(id));
        match (1..=own.mark).contains(&id) {
            true if is_our_worker || field.bits == 0 => Standing::MadeHere,
            _ if is_our_worker => Standing::OurWorker,
            true => Standing::LayoutInUse,
            false => Standing::OurLayout,
        }
    }

    /// Its `lookalikes` are the numbers that would fit the layout as well as `id` does:
    /// those that are no further from now, give or take a day, and that name our
    /// worker if `id` does.
    fn reading<'a>(
        &self,
        id: i64,
        name: &'a str,
        layout: &Layout,
        standing: Standing,
    ) -> Option<Reading<'a>> {
        let parts = layout.parse(id).ok()?;
        let span_ms = u128::from(parts.time_ms.abs_diff(self.now_ms)) + DAY_MS as u128;
        let in_tick = match standing <= Standing::OurWorker && layout.worker.bits > 0 {
            true => (self.workers.count as u128) << (layout.time.shift - layout.worker.bits),
            false => 1 << layout.time.shift,
        };
        let lookalikes = span_ms / layout.tick_ms as u128 * in_tick;
        Some(Reading { name, parts, standing, lookalikes })
    }
}
