//! The statements that other servers send here through postgres_fdw.

use std::cell::Cell;
use std::ffi::CStr;

use pgrx::pg_sys::panic::pgrx_extern_c_guard;
use pgrx::pg_sys::{self, Oid, QueryDesc, RTEKind};

use crate::pg::catalog::expr::cells;

type Listener = fn(&[Oid]);

thread_local! {
    static LISTENER: Cell<Option<Listener>> = const { Cell::new(None) };
    static NEXT_END: Cell<pg_sys::ExecutorEnd_hook_type> = const { Cell::new(None) };
}

/// Gives `listener` the tables of each such statement. It is called at the statement's end, so
/// that it also hears of the one that loads the library.
pub fn listen(listener: Listener) {
    LISTENER.set(Some(listener));
    // SAFETY: reads and writes a global, as every extension with a hook does.
    unsafe {
        NEXT_END.set(pg_sys::ExecutorEnd_hook);
        pg_sys::ExecutorEnd_hook = Some(on_end);
    }
}

/// For the rest of this backend's life.
pub fn stop_listening() {
    LISTENER.set(None);
}

/// The executor is called outside pgrx's guard, so that its errors pass through unchanged.
unsafe extern "C-unwind" fn on_end(query: *mut QueryDesc) {
    unsafe extern "C-unwind" {
        fn standard_ExecutorEnd(query: *mut QueryDesc);
    }
    // SAFETY: the setting is a C string, the query has a plan with a range table, and this
    // frame has nothing to clean up.
    unsafe {
        if CStr::from_ptr(pg_sys::application_name) == c"postgres_fdw"
            && let Some(listener) = LISTENER.get()
        {
            pgrx_extern_c_guard(|| {
                let entries = cells::<pg_sys::RangeTblEntry>((*(*query).plannedstmt).rtable);
                let tables = entries.filter(|&entry| (*entry).rtekind == RTEKind::RTE_RELATION);
                listener(&Vec::from_iter(tables.map(|entry| (*entry).relid)));
            });
        }
        NEXT_END.get().unwrap_or(standard_ExecutorEnd)(query);
    }
}
