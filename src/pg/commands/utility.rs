//! Hearing of the commands that change a session, for which no event trigger fires.

use std::cell::Cell;
use std::ffi::{CStr, c_char};

use pgrx::is_a;
use pgrx::pg_sys::DiscardMode::{DISCARD_ALL, DISCARD_SEQUENCES};
use pgrx::pg_sys::panic::pgrx_extern_c_guard;
use pgrx::pg_sys::{self, NodeTag};

use crate::pg::planner::validation;

thread_local! {
    static NEXT_UTILITY: Cell<pg_sys::ProcessUtility_hook_type> = const { Cell::new(None) };
    static ON_DISCARD: Cell<Option<fn()>> = const { Cell::new(None) };
}

pub(in crate::pg) fn init() {
    // SAFETY: the library is never unloaded.
    unsafe {
        NEXT_UTILITY.set(pg_sys::ProcessUtility_hook);
        pg_sys::ProcessUtility_hook = Some(on_utility);
    }
}

/// Names the function to call when PostgreSQL is told to forget `lastval()`. For one caller only.
pub fn on_discard(forget: fn()) {
    ON_DISCARD.set(Some(forget));
}

// pgrx's own binding would pass the command's errors through its guard.
unsafe extern "C-unwind" {
    fn standard_ProcessUtility(
        statement: *mut pg_sys::PlannedStmt,
        text: *const c_char,
        is_read_only: bool,
        context: pg_sys::ProcessUtilityContext::Type,
        parameters: pg_sys::ParamListInfo,
        environment: *mut pg_sys::QueryEnvironment,
        receiver: *mut pg_sys::DestReceiver,
        completion: *mut pg_sys::QueryCompletion,
    );
}

#[allow(clippy::too_many_arguments)]
unsafe extern "C-unwind" fn on_utility(
    statement: *mut pg_sys::PlannedStmt,
    text: *const c_char,
    is_read_only: bool,
    context: pg_sys::ProcessUtilityContext::Type,
    parameters: pg_sys::ParamListInfo,
    environment: *mut pg_sys::QueryEnvironment,
    receiver: *mut pg_sys::DestReceiver,
    completion: *mut pg_sys::QueryCompletion,
) {
    // SAFETY: the node is read as what its tag says, and its name is null or a C string. The
    // command runs from a frame that has nothing to clean up.
    unsafe {
        let command = (*statement).utilityStmt;
        if is_a(command, NodeTag::T_VariableSetStmt)
            && let name = (*command.cast::<pg_sys::VariableSetStmt>()).name
            && !name.is_null()
            && CStr::from_ptr(name) == c"TRANSACTION SNAPSHOT"
        {
            pgrx_extern_c_guard(validation::before_import);
        } else if is_a(command, NodeTag::T_DiscardStmt)
            && let DISCARD_ALL | DISCARD_SEQUENCES = (*command.cast::<pg_sys::DiscardStmt>()).target
            && let Some(forget) = ON_DISCARD.get()
        {
            pgrx_extern_c_guard(forget);
        }
        let next = NEXT_UTILITY.get().unwrap_or(standard_ProcessUtility);
        next(statement, text, is_read_only, context, parameters, environment, receiver, completion);
    }
}
