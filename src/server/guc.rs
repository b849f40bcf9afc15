//! The configuration parameters, as this process sees them. What is in force
//! for the server is the business of `settings`.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_void};

use pgrx::guc::{GucContext, GucFlags, GucRegistry, GucSetting, PostgresGucEnum};
use pgrx::pg_guard;
use pgrx::pg_sys::{self, AsPgCStr, GucSource};
use snowflake_arith::error::Invalid;
use snowflake_arith::gene;
use snowflake_arith::layout::Layout;
use snowflake_arith::pace::OnClockBehind;

/// A server-wide parameter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parameter {
    WorkerId,
    GeneWorkerBits,
    MaxLead,
    MaxWait,
    MaxClockDrift,
    FailoverMargin,
    OnClockBehind,
    Layout,
}

impl Parameter {
    const ALL: [Parameter; 8] = [
        Parameter::WorkerId,
        Parameter::GeneWorkerBits,
        Parameter::MaxLead,
        Parameter::MaxWait,
        Parameter::MaxClockDrift,
        Parameter::FailoverMargin,
        Parameter::OnClockBehind,
        Parameter::Layout,
    ];

    pub fn name(self) -> &'static CStr {
        match self {
            Parameter::WorkerId => c"snowflake_ext.worker_id",
            Parameter::GeneWorkerBits => c"snowflake_ext.gene_worker_bits",
            Parameter::MaxLead => c"snowflake_ext.max_lead",
            Parameter::MaxWait => c"snowflake_ext.max_wait",
            Parameter::MaxClockDrift => c"snowflake_ext.max_clock_drift",
            Parameter::FailoverMargin => c"snowflake_ext.failover_margin",
            Parameter::OnClockBehind => c"snowflake_ext.on_clock_behind",
            Parameter::Layout => c"snowflake_ext.layout",
        }
    }
}

#[derive(PostgresGucEnum, Clone, Copy)]
enum Behind {
    #[name = c"continue"]
    Continue,
    #[name = c"wait"]
    Wait,
    #[name = c"error"]
    Error,
}

const HOUR_MS: i32 = 3_600_000;
const DAY_S: i32 = 86_400;

/// The integer parameters come first in `Parameter`, and it indexes this.
static INTEGERS: [GucSetting<i32>; INTEGER_COUNT] = [
    GucSetting::<i32>::new(-1),
    GucSetting::<i32>::new(4),
    GucSetting::<i32>::new(1000),
    GucSetting::<i32>::new(5000),
    GucSetting::<i32>::new(30 * DAY_S),
    GucSetting::<i32>::new(10_000),
];
pub const INTEGER_COUNT: usize = 6;

static ON_CLOCK_BEHIND: GucSetting<Behind> = GucSetting::<Behind>::new(Behind::Continue);
static LAYOUT: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(Some(c"twitter"));
pub static GENE_ROUTING: GucSetting<bool> = GucSetting::<bool>::new(true);

thread_local! {
    /// A bit for each parameter that had a value before we defined it.
    ///
    /// If that value was invalid, or came from a role or a connection string,
    /// PostgreSQL threw it away with a warning and left the default, which may
    /// not be what the server's configuration says.
    static PRESET: Cell<u32> = const { Cell::new(0) };
}

pub fn init() {
    // The library may be loaded in the middle of a parallel query, where
    // PostgreSQL would otherwise refuse to apply the configured values.
    let plain = GucFlags::from_bits_retain(pg_sys::GUC_ALLOW_IN_PARALLEL as i32);
    let (ms, seconds) = (plain | GucFlags::UNIT_MS, plain | GucFlags::UNIT_S);
    let integer = |parameter: Parameter, min, max, flags, description| {
        let (name, setting) = (about_to_define(parameter), &INTEGERS[parameter as usize]);
        let context = GucContext::Sighup;
        GucRegistry::define_int_guc(name, description, c"", setting, min, max, context, flags);
    };
    let bits = gene::MAX_WORKER_BITS as i32;

    let about = c"Sets the number that tells this server's IDs from others'; -1 is unset.";
    integer(Parameter::WorkerId, -1, i32::MAX, plain, about);
    let about = c"Sets how many of a gene ID's low 10 bits hold the worker ID.";
    integer(Parameter::GeneWorkerBits, 0, bits, plain, about);
    let about = c"Sets how far a burst may run ahead of the clock before callers wait.";
    integer(Parameter::MaxLead, 0, HOUR_MS, ms, about);
    let about = c"Sets how long to wait for a clock that stepped back.";
    integer(Parameter::MaxWait, 0, 24 * HOUR_MS, ms, about);
    let about = c"Sets the largest jump of the clock that is taken for real.";
    integer(Parameter::MaxClockDrift, 1, i32::MAX, seconds, about);
    let about = c"Sets how far past the mark a promoted standby resumes.";
    integer(Parameter::FailoverMargin, 0, 24 * HOUR_MS, ms, about);

    GucRegistry::define_enum_guc(
        about_to_define(Parameter::OnClockBehind),
        c"Sets what happens when the clock steps back by more than max_lead.",
        c"",
        &ON_CLOCK_BEHIND,
        GucContext::Sighup,
        plain,
    );
    GucRegistry::define_bool_guc(
        c"snowflake_ext.gene_routing",
        c"Lets the planner find a row's partition from its ID or from its key.",
        c"",
        &GENE_ROUTING,
        GucContext::Userset,
        GucFlags::EXPLAIN,
    );
    // SAFETY: the hook is guarded, and keeps none of the pointers it is given.
    unsafe {
        GucRegistry::define_string_guc_with_hooks(
            about_to_define(Parameter::Layout),
            c"Sets the layout of the IDs that snowflake_next() makes.",
            c"",
            &LAYOUT,
            GucContext::Sighup,
            plain,
            Some(check_layout),
            None,
            None,
        );
        pg_sys::MarkGUCPrefixReserved(c"snowflake_ext".as_ptr());
    }

    // Note now which values were accepted. One that is later removed from the
    // configuration would look like one that was thrown away.
    for parameter in Parameter::ALL {
        is_known(parameter);
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn check_layout(
    value: *mut *mut c_char,
    _extra: *mut *mut c_void,
    _source: GucSource::Type,
) -> bool {
    // SAFETY: the value is a C string, as the default is not null.
    let text = unsafe { CStr::from_ptr(*value) }.to_str().ok().filter(|text| text.is_ascii());
    let reason = match text.map(str::parse::<Layout>) {
        Some(Ok(_)) => return true,
        Some(Err(Invalid::Layout(reason))) => reason,
        _ => "A layout is ASCII text.".into(),
    };
    // SAFETY: these are what GUC_check_errdetail() and GUC_check_errhint() set.
    unsafe {
        pg_sys::GUC_check_errdetail_string = reason.as_pg_cstr();
        pg_sys::GUC_check_errhint_string = super::errors::LAYOUT_HINT.as_pg_cstr();
    }
    false
}

fn about_to_define(parameter: Parameter) -> &'static CStr {
    if is_configured(parameter) {
        PRESET.set(PRESET.get() | 1 << parameter as u32);
    }
    parameter.name()
}

/// Whether this process knows what the server's configuration says.
fn is_known(parameter: Parameter) -> bool {
    let bit = 1 << parameter as u32;
    if PRESET.get() & bit != 0 && is_configured(parameter) {
        PRESET.set(PRESET.get() & !bit);
    }
    PRESET.get() & bit == 0
}

/// Whether the parameter, or its placeholder, got a value from anywhere but SET.
fn is_configured(parameter: Parameter) -> bool {
    // SAFETY: the record is PostgreSQL's own, and is read at once.
    unsafe { find(parameter.name()).as_ref() }
        .is_some_and(|record| record.reset_source != GucSource::PGC_S_DEFAULT)
}

#[cfg(feature = "pg15")]
fn find(name: &CStr) -> *mut pg_sys::config_generic {
    // SAFETY: the array has that many records, each with a name.
    unsafe {
        let count = pg_sys::GetNumConfigOptions() as usize;
        let records = std::slice::from_raw_parts(pg_sys::get_guc_variables(), count);
        let named = |record: &*mut pg_sys::config_generic| {
            CStr::from_ptr((**record).name).to_bytes().eq_ignore_ascii_case(name.to_bytes())
        };
        records.iter().copied().find(named).unwrap_or_default()
    }
}

#[cfg(not(feature = "pg15"))]
fn find(name: &CStr) -> *mut pg_sys::config_generic {
    // SAFETY: with these flags it neither creates a record nor raises an error.
    unsafe { pg_sys::find_option(name.as_ptr(), false, true, pg_sys::DEBUG5 as i32) }
}

/// The integer parameters in the order of `Parameter`; `None` where unknown.
pub fn integers() -> [Option<i32>; INTEGER_COUNT] {
    std::array::from_fn(|i| is_known(Parameter::ALL[i]).then(|| INTEGERS[i].get()))
}

pub fn on_clock_behind() -> Option<OnClockBehind> {
    is_known(Parameter::OnClockBehind).then(|| match ON_CLOCK_BEHIND.get() {
        Behind::Continue => OnClockBehind::Continue,
        Behind::Wait => OnClockBehind::Wait,
        Behind::Error => OnClockBehind::Error,
    })
}

pub fn layout() -> Option<String> {
    LAYOUT.get().filter(|_| is_known(Parameter::Layout))?.into_string().ok()
}
