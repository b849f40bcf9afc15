//! The settings in force, which all backends share.
//!
//! Each process reads the configuration in its own time, and without preloading
//! a new one may have lost a value altogether (see `guc::PRESET`). So a backend
//! writes what it knows to shared memory at its first call, later only what a
//! reload has changed, and every backend uses what it finds there. A value that
//! nobody knows is an error, never a default: a guessed layout could spoil the
//! mark for good.

use std::cell::RefCell;

use pgrx::pg_sys;
use snowflake_arith::gene;
use snowflake_arith::generator::{Kind, Minter};
use snowflake_arith::layout::Layout;
use snowflake_arith::layout_text::MAX_LEN;
use snowflake_arith::pace::{OnClockBehind, Policy};

use super::backend::{self, Statement};
use super::errors::{Error, Result};
use super::guc::{self, INTEGER_COUNT, Parameter};
use super::{reload, shmem};

/// A layout with the text that it was read from, in a form without pointers.
#[derive(Clone, Copy, PartialEq, Eq)]
struct NamedLayout {
    layout: Layout,
    text: [u8; MAX_LEN],
    len: usize,
}

impl NamedLayout {
    fn parse(source: &str) -> Option<Self> {
        let (layout, mut text) = (source.parse().ok()?, [0; MAX_LEN]);
        text[..source.len()].copy_from_slice(source.as_bytes());
        Some(NamedLayout { layout, text, len: source.len() })
    }

    fn text(&self) -> &[u8] {
        &self.text[..self.len]
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Settings {
    integers: [Option<i32>; INTEGER_COUNT],
    on_clock_behind: Option<OnClockBehind>,
    layout: Option<NamedLayout>,
}

impl Settings {
    /// This process's own view. `previous` saves parsing the layout again.
    fn own(previous: Option<NamedLayout>) -> Self {
        let layout = guc::layout().and_then(|text| match previous {
            Some(named) if named.text() == text.as_bytes() => Some(named),
            _ => NamedLayout::parse(&text),
        });
        Settings { integers: guc::integers(), on_clock_behind: guc::on_clock_behind(), layout }
    }

    /// These settings, with the gaps filled from `other`.
    fn or(&self, other: &Settings) -> Self {
        Settings {
            integers: std::array::from_fn(|i| self.integers[i].or(other.integers[i])),
            on_clock_behind: self.on_clock_behind.or(other.on_clock_behind),
            layout: self.layout.or(other.layout),
        }
    }

    /// These settings, without those that `other` has too.
    fn unlike(&self, other: &Settings) -> Self {
        fn unlike<T: PartialEq>(ours: Option<T>, theirs: Option<T>) -> Option<T> {
            if ours == theirs { None } else { ours }
        }
        Settings {
            integers: std::array::from_fn(|i| unlike(self.integers[i], other.integers[i])),
            on_clock_behind: unlike(self.on_clock_behind, other.on_clock_behind),
            layout: unlike(self.layout, other.layout),
        }
    }

    pub fn integer(&self, parameter: Parameter) -> Result<i64> {
        known(self.integers[parameter as usize], parameter).map(i64::from)
    }

    pub fn layout(&self, kind: Kind) -> Result<Layout> {
        match kind {
            Kind::Plain => known(self.layout.as_ref(), Parameter::Layout).map(|named| named.layout),
            Kind::Gene => Ok(gene::layout(self.integer(Parameter::GeneWorkerBits)? as u32)),
        }
    }

    pub fn layout_text(&self) -> Option<String> {
        self.layout.map(|named| String::from_utf8_lossy(named.text()).into_owned())
    }

    pub fn minter(&self, kind: Kind) -> Result<Minter> {
        Ok(Minter::new(kind, self.layout(kind)?, self.integer(Parameter::WorkerId)?)?)
    }

    pub fn max_drift_ms(&self) -> Result<i64> {
        Ok(self.integer(Parameter::MaxClockDrift)? * 1000)
    }

    pub fn policy(&self) -> Result<Policy> {
        Ok(Policy {
            max_lead_ms: self.integer(Parameter::MaxLead)?,
            on_clock_behind: known(self.on_clock_behind, Parameter::OnClockBehind)?,
            max_wait_ms: self.integer(Parameter::MaxWait)?,
            max_drift_ms: self.max_drift_ms()?,
            failover_margin_ms: self.integer(Parameter::FailoverMargin)?,
        })
    }
}

fn known<T>(value: Option<T>, parameter: Parameter) -> Result<T> {
    value.ok_or_else(|| Error::unknown_setting(parameter.name()))
}

/// The settings in force, with the `version` and `run` they were found beside.
#[derive(Clone, Copy, Default)]
pub struct InForce {
    pub settings: Settings,
    pub version: u64,
    pub run: u64,
}

#[derive(Default)]
struct Cache {
    statement: Option<Statement>,
    /// Our own view, as we last wrote it.
    told: Settings,
    /// The `pg_conf_load_time()` of that view. Only a reload can change it.
    told_at: Option<pg_sys::TimestampTz>,
    in_force: InForce,
}

thread_local! {
    static CACHE: RefCell<Cache> = RefCell::default();
}

/// Lets `read` see the settings as this statement last found them.
#[inline]
pub fn with<T>(read: impl FnOnce(&Settings) -> T) -> T {
    CACHE.with_borrow_mut(|cache| {
        if cache.statement != Some(Statement::current()) {
            cache.refresh();
        }
        read(&cache.in_force.settings)
    })
}

/// The settings in force at this moment.
pub fn latest() -> InForce {
    CACHE.with_borrow_mut(|cache| {
        cache.refresh();
        cache.in_force
    })
}

/// The same, once a reload that is on its way has had its say.
#[cold]
pub fn after_reload() -> InForce {
    if reload::catch_up() {
        CACHE.with_borrow_mut(|cache| cache.exchange(true));
    }
    latest()
}

/// Whether this process has read the configuration since it last wrote its view.
#[inline]
pub fn may_have_news() -> bool {
    CACHE.with_borrow(Cache::may_have_news)
}

impl Cache {
    fn may_have_news(&self) -> bool {
        self.told_at != Some(reload::read_at())
    }

    fn refresh(&mut self) {
        if self.may_have_news() || self.in_force.version != shmem::lock().version {
            self.exchange(false);
        }
        self.statement = Some(Statement::current());
    }

    /// Writes our news to shared memory, and reads what is in force there.
    #[cold]
    fn exchange(&mut self, just_read: bool) {
        let own = Settings::own(self.told.layout);
        let (news, read_at) = (own.unlike(&self.told), reload::read_at());
        // A parallel worker has its leader's values, lost ones as defaults.
        let may_write = !backend::is_parallel_worker();

        let mut shared = shmem::lock();
        // A background worker may ignore reloads, so only time tells if it is stale.
        let is_newest = read_at >= shared.settings_read_at;
        let is_current = match reload::is_pending() {
            true => just_read && is_newest,
            false => backend::is_client() || is_newest,
        };
        let mut settings = shared.settings.or(&own);
        if is_current && may_write {
            settings = news.or(&settings);
            (self.told, self.told_at) = (own, Some(read_at));
            shared.settings_read_at = read_at.max(shared.settings_read_at);
        }
        if may_write && settings != shared.settings {
            shared.settings = settings;
            shared.version += 1;
            shared.warnings.settings_changed();
        }
        self.in_force = InForce { settings, version: shared.version, run: shared.run };
    }
}
