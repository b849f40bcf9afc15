//! The settings in force, which all backends share. `snowflake_arith::ids::settings`
//! decides what they are; this is one backend's side of the exchange.

use std::cell::RefCell;

use snowflake_arith::ids::{Offer, Process, Reading, Reload, Values, settings};
use snowflake_arith::layouts::layout_text;

use super::shared;
use crate::config::{self, Settings};
use crate::errors::Error;
use crate::pg::backend::{self, Statement, reload};

/// The settings in force, with the `version` and `incarnation` they were found beside.
#[derive(Clone, Copy, Default)]
pub struct InForce {
    pub settings: Settings,
    pub version: u64,
    pub incarnation: u64,
}

#[derive(Default)]
struct Cache {
    statement: Option<Statement>,
    /// Our own values, as we last published them.
    published: Values,
    /// The `pg_conf_load_time()` of those. Only a reload can change it.
    published_at: Option<i64>,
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
        CACHE.with_borrow_mut(|cache| cache.exchange(Reload::ReadEarly));
    }
    latest()
}

/// Whether this process has read the configuration since it last published.
#[inline]
pub fn may_have_changed() -> bool {
    CACHE.with_borrow(Cache::may_have_changed)
}

impl Cache {
    fn may_have_changed(&self) -> bool {
        self.published_at != Some(reload::read_at())
    }

    fn refresh(&mut self) {
        if self.may_have_changed() || self.in_force.version != shared::lock().version {
            self.exchange(Reload::Pending);
        }
        self.statement = Some(Statement::current());
    }

    /// `if_pending` is where we stand if a reload turns out to be pending.
    #[cold]
    fn exchange(&mut self, if_pending: Reload) {
        let own =
            &Reading { values: config::own_values(&self.published), read_at: reload::read_at() };
        let process = match (backend::is_parallel_worker(), backend::is_client()) {
            (true, _) => Process::ParallelWorker,
            (_, true) => Process::Client,
            _ => Process::Background,
        };

        let mut shared = shared::lock();
        // Asked under the lock, or another backend could publish the new values
        // between our look and our offer of the old ones.
        let reload = if reload::is_pending() { if_pending } else { Reload::Done };
        let offer = Offer { process, reload, own, published: &self.published };
        let outcome = settings::exchange(&shared.settings, &offer);
        if outcome.shared.values != shared.settings.values {
            shared.version += 1;
            shared.quiet_until = Default::default();
        }
        let is_new_layout = outcome.shared.values.layout() != shared.settings.values.layout();
        shared.settings = outcome.shared;

        let (version, incarnation) = (shared.version, shared.incarnation);
        let earlier = self.in_force.settings;
        self.in_force = InForce { settings: Settings(outcome.in_force), version, incarnation };
        if outcome.is_published {
            (self.published, self.published_at) = (own.values, Some(own.read_at));
        }
        drop(shared);
        // A procedure that keeps running follows a new layout without reading the configuration.
        if earlier.0.layout().is_some() && earlier.0.layout() != outcome.in_force.layout() {
            backend::forget_plans();
        }
        if is_new_layout
            && let Some(Ok((_, slip))) =
                self.in_force.settings.layout_text().map(layout_text::parse)
        {
            Error::warn_of(slip);
        }
    }
}
