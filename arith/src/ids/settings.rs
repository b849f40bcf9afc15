//! How the processes of a server come to use the same settings.
//!
//! Each process reads the configuration in its own time, and may have lost a
//! value altogether. So the settings in force are kept in one shared place. A
//! process publishes all that it knows there at its first call, and later only
//! what has changed for it. Every process uses what it finds there.

use crate::layouts::Layout;
use crate::layouts::layout_text::MAX_LEN;

/// How many numeric parameters there is room for.
const SLOTS: usize = 16;

/// Stands for a number that is not known. No parameter's value is this low.
const UNKNOWN: i64 = i64::MIN;

/// A layout with the text that it was read from, in a form without pointers.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NamedLayout {
    pub layout: Layout,
    text: [u8; MAX_LEN],
    len: usize,
}

impl NamedLayout {
    fn unknown() -> Self {
        NamedLayout { layout: Layout::default(), text: [0; MAX_LEN], len: 0 }
    }

    pub fn parse(source: &str) -> Option<Self> {
        let (layout, mut text) = (source.parse().ok()?, [0; MAX_LEN]);
        text[..source.len()].copy_from_slice(source.as_bytes());
        Some(NamedLayout { layout, text, len: source.len() })
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.text[..self.len]).unwrap_or_default()
    }
}

/// The values of the server-wide parameters, any of which may be unknown.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Values {
    numbers: [i64; SLOTS],
    layout: NamedLayout,
}

impl Default for Values {
    fn default() -> Self {
        Values { numbers: [UNKNOWN; SLOTS], layout: NamedLayout::unknown() }
    }
}

impl Values {
    #[inline]
    pub fn number(&self, slot: usize) -> Option<i64> {
        Some(self.numbers[slot]).filter(|&number| number != UNKNOWN)
    }

    pub fn set_number(&mut self, slot: usize, number: i32) {
        self.numbers[slot] = number.into();
    }

    #[inline]
    pub fn layout(&self) -> Option<&NamedLayout> {
        (self.layout.len > 0).then_some(&self.layout)
    }

    pub fn set_layout(&mut self, layout: NamedLayout) {
        self.layout = layout;
    }

    /// These values, with the gaps filled from `other`.
    fn or(&self, other: &Values) -> Values {
        Values {
            numbers: std::array::from_fn(|slot| self.number(slot).unwrap_or(other.numbers[slot])),
            layout: *self.layout().unwrap_or(&other.layout),
        }
    }

    /// Those of these values that differ from `earlier`.
    fn changed_since(&self, earlier: &Values) -> Values {
        fn changed<T: PartialEq>(now: T, earlier: T, unknown: T) -> T {
            if now == earlier { unknown } else { now }
        }
        let number = |slot: usize| changed(self.numbers[slot], earlier.numbers[slot], UNKNOWN);
        Values {
            numbers: std::array::from_fn(number),
            layout: changed(self.layout, earlier.layout, NamedLayout::unknown()),
        }
    }
}

/// Values, with the time at which the configuration was read for them.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub values: Values,
    pub read_at: i64,
}

impl Default for Reading {
    fn default() -> Self {
        Reading { values: Values::default(), read_at: i64::MIN }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Process {
    /// Takes up each reload between two messages from its client.
    Client,
    /// May ignore reloads, so only time tells whether its values are stale.
    Background,
    /// Has its leader's values, with defaults in place of the lost ones.
    ParallelWorker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reload {
    /// The process has taken up every reload that it was told of.
    Done,
    /// It has yet to take one up.
    Pending,
    /// It has yet to take one up, but has just read the configuration anyway.
    ReadEarly,
}

/// What one process brings to the exchange.
#[derive(Clone, Copy, Debug)]
pub struct Offer<'a> {
    pub process: Process,
    pub reload: Reload,
    pub own: &'a Reading,
    /// Its values when it last published them.
    pub published: &'a Values,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// What is shared from now on.
    pub shared: Reading,
    /// What the process is to use.
    pub in_force: Values,
    /// Whether its own values now count as published.
    pub is_published: bool,
}

/// Decides what becomes of the `shared` settings when a process makes an offer.
///
/// Anyone's values fill gaps. Only a process that is up to date replaces a value,
/// and only one that has changed for it: where a reload brought an invalid value,
/// an older process still has the one from before, which may be two reloads old.
pub fn exchange(shared: &Reading, offer: &Offer) -> Outcome {
    let Offer { process, reload, own, published } = *offer;
    let is_newest = own.read_at >= shared.read_at;
    let filled = shared.values.or(&own.values);
    let is_up_to_date = match (process, reload) {
        (Process::ParallelWorker, _) => {
            return Outcome { shared: *shared, in_force: filled, is_published: false };
        }
        (_, Reload::Pending) => false,
        (Process::Client, Reload::Done) => true,
        (Process::Background, Reload::Done) | (_, Reload::ReadEarly) => is_newest,
    };
    let shared = match is_up_to_date {
        true => Reading {
            values: own.values.changed_since(published).or(&filled),
            read_at: own.read_at.max(shared.read_at),
        },
        false => Reading { values: filled, ..*shared },
    };
    Outcome { shared, in_force: shared.values, is_published: is_up_to_date }
}
