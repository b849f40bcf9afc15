//! The parameters, as this process sees them.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString};

use pgrx::guc::{GucContext, GucFlags, GucRegistry, GucSetting, PostgresGucEnum};
use pgrx::pg_sys;
use snowflake_arith::error::Invalid;
use snowflake_arith::genes::gene;
use snowflake_arith::ids::settings::{NamedLayout, Values};
use snowflake_arith::layouts::layout::Layout;
use snowflake_arith::layouts::layout_text;

use crate::errors::{Error, Result};
use crate::pg::backend::{self, guc};

/// A server-wide parameter whose value is an integer.
pub struct Integer {
    pub name: &'static CStr,
    /// Its place among the `Values`, which no other parameter has.
    pub slot: usize,
    description: &'static CStr,
    value: GucSetting<i32>,
    min: i32,
    max: i32,
    unit: GucFlags,
}

const HOUR_MS: i32 = 3_600_000;
const DAY_S: i32 = 86_400;

pub static WORKER_ID: Integer = Integer {
    name: c"snowflake_ext.worker_id",
    slot: 0,
    description: c"Sets the number that tells this server's IDs from others'; -1 is unset.",
    value: GucSetting::<i32>::new(-1),
    min: -1,
    max: i32::MAX,
    unit: GucFlags::empty(),
};

pub static WORKER_COUNT: Integer = Integer {
    name: c"snowflake_ext.worker_count",
    slot: 7,
    description: c"Sets how many worker IDs, from worker_id up, successive primaries take in turn.",
    value: GucSetting::<i32>::new(1),
    min: 1,
    max: i32::MAX,
    unit: GucFlags::empty(),
};

pub static GENE_WORKER_BITS: Integer = Integer {
    name: c"snowflake_ext.gene_worker_bits",
    slot: 1,
    description: c"Sets how many of a gene ID's low 10 bits hold the worker ID.",
    value: GucSetting::<i32>::new(4),
    min: 0,
    max: gene::MAX_WORKER_BITS as i32,
    unit: GucFlags::empty(),
};

pub static MAX_LEAD: Integer = Integer {
    name: c"snowflake_ext.max_lead",
    slot: 2,
    description: c"Sets how far a burst may run ahead of the clock before callers wait.",
    value: GucSetting::<i32>::new(1000),
    min: 0,
    max: HOUR_MS,
    unit: GucFlags::UNIT_MS,
};

pub static MAX_WAIT: Integer = Integer {
    name: c"snowflake_ext.max_wait",
    slot: 3,
    description: c"Sets how long to wait for a clock that stepped back.",
    value: GucSetting::<i32>::new(5000),
    min: 0,
    max: 24 * HOUR_MS,
    unit: GucFlags::UNIT_MS,
};

pub static MAX_CLOCK_DRIFT: Integer = Integer {
    name: c"snowflake_ext.max_clock_drift",
    slot: 4,
    description: c"Sets the largest jump of the clock that is taken for real.",
    value: GucSetting::<i32>::new(30 * DAY_S),
    min: 1,
    max: i32::MAX,
    unit: GucFlags::UNIT_S,
};

pub static FAILOVER_MARGIN: Integer = Integer {
    name: c"snowflake_ext.failover_margin",
    slot: 5,
    description: c"Sets how far past the mark a promoted standby resumes.",
    value: GucSetting::<i32>::new(10_000),
    min: 0,
    max: 24 * HOUR_MS,
    unit: GucFlags::UNIT_MS,
};

static INTEGERS: &[&Integer] = &[
    &WORKER_ID,
    &WORKER_COUNT,
    &GENE_WORKER_BITS,
    &MAX_LEAD,
    &MAX_WAIT,
    &MAX_CLOCK_DRIFT,
    &FAILOVER_MARGIN,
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

pub const ON_CLOCK_BEHIND_NAME: &CStr = c"snowflake_ext.on_clock_behind";
pub const ON_CLOCK_BEHIND_SLOT: usize = 6;
static ON_CLOCK_BEHIND: GucSetting<Behind> = GucSetting::<Behind>::new(Behind::Continue);

#[derive(PostgresGucEnum, Clone, Copy)]
pub enum OnCopy {
    #[name = c"warn"]
    Warn,
    #[name = c"error"]
    Error,
}

pub const ON_COPY_NAME: &CStr = c"snowflake_ext.on_copy";
pub const ON_COPY_SLOT: usize = 8;
static ON_COPY: GucSetting<OnCopy> = GucSetting::<OnCopy>::new(OnCopy::Error);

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
    let server_wide =
        INTEGERS.iter().map(|p| p.name).chain([ON_CLOCK_BEHIND_NAME, ON_COPY_NAME, LAYOUT_NAME]);
    HAD_PLACEHOLDER.set(server_wide.filter(|name| guc::is_configured(name)).collect());

    // The library may be loaded in the middle of a parallel query, where
    // PostgreSQL would otherwise refuse to apply the configured values.
    let flags = GucFlags::from_bits_retain(pg_sys::GUC_ALLOW_IN_PARALLEL as i32);
    for Integer { name, description, value, min, max, unit, .. } in INTEGERS {
        let (context, flags) = (GucContext::Sighup, flags | *unit);
        GucRegistry::define_int_guc(name, description, c"", value, *min, *max, context, flags);
    }
    GucRegistry::define_enum_guc(
        ON_CLOCK_BEHIND_NAME,
        c"Sets what happens when the clock steps back by more than max_lead.",
        c"",
        &ON_CLOCK_BEHIND,
        GucContext::Sighup,
        flags,
    );
    GucRegistry::define_enum_guc(
        ON_COPY_NAME,
        c"Sets what happens when a copy of a server is to use the original's worker ID.",
        c"",
        &ON_COPY,
        GucContext::Sighup,
        flags,
    );
    GucRegistry::define_bool_guc(
        c"snowflake_ext.gene_routing",
        c"Lets the planner find a row's partition from its ID or from its key.",
        c"",
        &GENE_ROUTING,
        GucContext::Userset,
        flags | GucFlags::EXPLAIN,
    );
    GucRegistry::define_bool_guc(
        c"snowflake_ext.time_routing",
        c"Lets the planner turn a condition on the time in an ID into a range of IDs.",
        c"",
        &TIME_ROUTING,
        GucContext::Userset,
        flags | GucFlags::EXPLAIN,
    );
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
    for parameter in INTEGERS.iter().filter(|parameter| is_known(parameter.name)) {
        values.set_number(parameter.slot, parameter.value.get());
    }
    if is_known(ON_CLOCK_BEHIND_NAME) {
        values.set_number(ON_CLOCK_BEHIND_SLOT, ON_CLOCK_BEHIND.get() as i32);
    }
    if is_known(ON_COPY_NAME) {
        values.set_number(ON_COPY_SLOT, ON_COPY.get() as i32);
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
