//! The parameters, as this process sees them.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString};
use std::ops::RangeInclusive;

use pgrx::guc::{GucContext, GucFlags, GucRegistry, GucSetting, PostgresGucEnum};
use pgrx::pg_sys;
use snowflake_arith::error::Invalid;
use snowflake_arith::genes::gene;
use snowflake_arith::ids::{NamedLayout, Values};
use snowflake_arith::layouts::{Layout, layout_text};

use crate::errors::{Error, Result};
use crate::pg::backend::{self, guc};

/// A server-wide parameter whose value is kept as a number.
pub struct Number {
    pub name: &'static CStr,
    /// Its place among the `Values`, which no other parameter has.
    pub slot: usize,
    description: &'static CStr,
    value: Value,
}

enum Value {
    Integer { setting: GucSetting<i32>, range: RangeInclusive<i32>, unit: GucFlags },
    Behind(GucSetting<Behind>),
    OnCopy(GucSetting<OnCopy>),
}

const fn integer(default: i32, range: RangeInclusive<i32>, unit: GucFlags) -> Value {
    Value::Integer { setting: GucSetting::<i32>::new(default), range, unit }
}

const HOUR_MS: i32 = 3_600_000;
const DAY_S: i32 = 86_400;

pub static WORKER_ID: Number = Number {
    name: c"snowflake_ext.worker_id",
    slot: 0,
    description: c"Sets the number that tells this server's IDs from others'; -1 is unset.",
    value: integer(-1, -1..=i32::MAX, GucFlags::empty()),
};

pub static WORKER_COUNT: Number = Number {
    name: c"snowflake_ext.worker_count",
    slot: 7,
    description: c"Sets how many worker IDs, from worker_id up, successive primaries take in turn.",
    value: integer(1, 1..=i32::MAX, GucFlags::empty()),
};

pub static GENE_WORKER_BITS: Number = Number {
    name: c"snowflake_ext.gene_worker_bits",
    slot: 1,
    description: c"Sets how many of a gene ID's low 10 bits hold the worker ID.",
    value: integer(4, 0..=gene::MAX_WORKER_BITS as i32, GucFlags::empty()),
};

pub static MAX_LEAD: Number = Number {
    name: c"snowflake_ext.max_lead",
    slot: 2,
    description: c"Sets how far a burst may run ahead of the clock before callers wait.",
    value: integer(1000, 0..=HOUR_MS, GucFlags::UNIT_MS),
};

pub static MAX_WAIT: Number = Number {
    name: c"snowflake_ext.max_wait",
    slot: 3,
    description: c"Sets how long to wait for a clock that stepped back.",
    value: integer(5000, 0..=24 * HOUR_MS, GucFlags::UNIT_MS),
};

pub static MAX_CLOCK_DRIFT: Number = Number {
    name: c"snowflake_ext.max_clock_drift",
    slot: 4,
    description: c"Sets the largest jump of the clock that is taken for real.",
    value: integer(30 * DAY_S, 1..=i32::MAX, GucFlags::UNIT_S),
};

pub static FAILOVER_MARGIN: Number = Number {
    name: c"snowflake_ext.failover_margin",
    slot: 5,
    description: c"Sets how far past the mark a promoted standby resumes.",
    value: integer(10_000, 0..=24 * HOUR_MS, GucFlags::UNIT_MS),
};

pub static ON_CLOCK_BEHIND: Number = Number {
    name: c"snowflake_ext.on_clock_behind",
    slot: 6,
    description: c"Sets what happens when the clock steps back by more than max_lead.",
    value: Value::Behind(GucSetting::<Behind>::new(Behind::Continue)),
};

pub static ON_COPY: Number = Number {
    name: c"snowflake_ext.on_copy",
    slot: 8,
    description: c"Sets what happens when a copy of a server is to use the original's worker ID.",
    value: Value::OnCopy(GucSetting::<OnCopy>::new(OnCopy::Error)),
};

static NUMBERS: &[&Number] = &[
    &WORKER_ID,
    &WORKER_COUNT,
    &GENE_WORKER_BITS,
    &MAX_LEAD,
    &MAX_WAIT,
    &MAX_CLOCK_DRIFT,
    &FAILOVER_MARGIN,
    &ON_CLOCK_BEHIND,
    &ON_COPY,
];

/// The values of `on_clock_behind`.
#[derive(PostgresGucEnum, Clone, Copy)]
pub enum Behind {
    #[name = c"continue"]
    Continue,
    #[name = c"wait"]
    Wait,
    #[name = c"error"]
    Error,
}

#[derive(PostgresGucEnum, Clone, Copy)]
pub enum OnCopy {
    #[name = c"warn"]
    Warn,
    #[name = c"error"]
    Error,
}

pub const LAYOUT_NAME: &CStr = c"snowflake_ext.layout";
static LAYOUT: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(Some(c"twitter"));

pub static GENE_ROUTING: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static TIME_ROUTING: GucSetting<bool> = GucSetting::<bool>::new(true);

thread_local! {
    /// The parameters that had a value before we defined them, and have had none since.
    ///
    /// If that value was invalid, or came from a role or a connection string,
    /// PostgreSQL threw it away with a warning and left the default, which may
    /// not be what the server's configuration says.
    static HAD_PLACEHOLDER: RefCell<Vec<&'static CStr>> = const { RefCell::new(Vec::new()) };
    static IS_DEFINED: Cell<bool> = const { Cell::new(false) };
}

pub fn init() {
    let server_wide = NUMBERS.iter().map(|number| number.name).chain([LAYOUT_NAME]);
    HAD_PLACEHOLDER.set(server_wide.filter(|name| guc::is_configured(name)).collect());

    // The library may be loaded in the middle of a parallel query, where
    // PostgreSQL would otherwise refuse to apply the configured values.
    let flags = GucFlags::from_bits_retain(pg_sys::GUC_ALLOW_IN_PARALLEL as i32);
    for Number { name, description: about, value, .. } in NUMBERS {
        let context = GucContext::Sighup;
        match value {
            Value::Integer { setting, range, unit } => {
                let (min, max, flags) = (*range.start(), *range.end(), flags | *unit);
                GucRegistry::define_int_guc(name, about, c"", setting, min, max, context, flags);
            }
            Value::Behind(setting) => {
                GucRegistry::define_enum_guc(name, about, c"", setting, context, flags)
            }
            Value::OnCopy(setting) => {
                GucRegistry::define_enum_guc(name, about, c"", setting, context, flags)
            }
        }
    }
    let define_switch = |name, description, setting| {
        let flags = flags | GucFlags::EXPLAIN;
        GucRegistry::define_bool_guc(name, description, c"", setting, GucContext::Userset, flags);
    };
    let description = c"Lets the planner find a row's partition from its ID or from its key.";
    define_switch(c"snowflake_ext.gene_routing", description, &GENE_ROUTING);
    let description =
        c"Lets the planner turn a condition on the time in an ID into a range of IDs.";
    define_switch(c"snowflake_ext.time_routing", description, &TIME_ROUTING);
    let description = c"Sets the layout of the IDs that snowflake_next() makes.";
    guc::define_checked::<Layout>(LAYOUT_NAME, description, &LAYOUT, flags);
    guc::reserve_prefix(c"snowflake_ext");
    IS_DEFINED.set(true);

    // Note now which values were accepted. One that is later removed from the
    // configuration would look like one that was thrown away.
    note_accepted();
}

impl guc::Check for Layout {
    fn check(value: &[u8]) -> Result<()> {
        let text = str::from_utf8(value).ok().filter(|text| text.is_ascii());
        let text = text.ok_or_else(|| Invalid::Layout("A layout is ASCII text.".into()))?;
        let (_, slip) = layout_text::parse(text)?;
        // One that is in the configuration already must still decode its IDs. It makes no more.
        Error::refuse(slip.filter(|_| IS_DEFINED.get() && backend::is_altering_system()))
    }

    fn current() -> Option<CString> {
        LAYOUT.get()
    }
}

fn note_accepted() {
    HAD_PLACEHOLDER.with_borrow_mut(|names| names.retain(|name| !guc::is_configured(name)));
}

/// What this process knows of the server's configuration. `earlier` is an
/// earlier answer, which saves parsing the layout again.
pub fn own_values(earlier: &Values) -> Values {
    note_accepted();
    let is_known = |name| HAD_PLACEHOLDER.with_borrow(|names| !names.contains(&name));

    let mut values = Values::default();
    for parameter in NUMBERS.iter().filter(|parameter| is_known(parameter.name)) {
        let number = match &parameter.value {
            Value::Integer { setting, .. } => setting.get(),
            Value::Behind(setting) => setting.get() as i32,
            Value::OnCopy(setting) => setting.get() as i32,
        };
        values.set_number(parameter.slot, number);
    }
    if let Some(Ok(text)) = LAYOUT.get().filter(|_| is_known(LAYOUT_NAME)).map(CString::into_string)
        && let Some(layout) = (earlier.layout().copied())
            .filter(|layout| layout.text() == text)
            .or_else(|| NamedLayout::parse(&text))
    {
        values.set_layout(layout);
    }
    values
}
