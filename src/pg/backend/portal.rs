//! Portals, in which a client's statements and all cursors run.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;

use pgrx::pg_sys::{self, Datum, Portal};
use pgrx::{PgMemoryContexts, pg_guard};

use super::transaction;

/// Whether a running command that returns rows, such as CALL, EXECUTE or EXPLAIN, has registered
/// `snapshot` for them. Only the client's statement and the innermost portal are looked at.
pub(in crate::pg) fn holds_for_result(snapshot: pg_sys::Snapshot) -> bool {
    // SAFETY: each is null or a live portal.
    unsafe {
        let portals = [pg_sys::ActivePortal, pg_sys::GetPortalByName(c"".as_ptr())];
        portals.into_iter().any(|portal| is_running(portal) && (*portal).holdSnapshot == snapshot)
    }
}

/// Whether `memory` is that of a portal that is running.
///
/// # Safety
/// `memory` is live.
pub(in crate::pg) unsafe fn is_running_in(memory: pg_sys::MemoryContext) -> bool {
    // SAFETY: the lookup takes null or a C string. A portal's memory bears its name, if it has one.
    unsafe {
        let portals = [(*memory).ident, c"".as_ptr()].map(|name| pg_sys::GetPortalByName(name));
        portals.into_iter().any(|portal| is_running(portal) && (*portal).portalContext == memory)
    }
}

/// # Safety
/// `portal` is null or live.
unsafe fn is_running(portal: Portal) -> bool {
    // SAFETY: the caller's promise.
    unsafe { !portal.is_null() && (*portal).status == pg_sys::PortalStatus::PORTAL_ACTIVE }
}

thread_local! {
    static FOLLOWED: RefCell<Vec<Portal>> = const { RefCell::new(Vec::new()) };
    static HEARS_OF_EXIT: Cell<bool> = const { Cell::new(false) };
}

/// Follows the cursor that is running, if it can outlast its transaction: if it is WITH HOLD, or
/// that of a loop in PL/pgSQL. When it has gone, or the backend exits, a `transaction::watch` that
/// was meant for the next transaction ends.
#[inline]
pub fn follow_lasting_cursor() {
    // SAFETY: the global is null or a live portal.
    if let Some(portal) = unsafe { pg_sys::ActivePortal.as_mut() }
        && (portal.portalPinned || portal.cursorOptions & pg_sys::CURSOR_OPT_HOLD as c_int != 0)
    {
        follow(portal);
    }
}

/// Whether a cursor that is followed is still open.
#[inline]
pub fn is_following() -> bool {
    FOLLOWED.with_borrow(|all| !all.is_empty())
}

#[cold]
fn follow(portal: &mut pg_sys::PortalData) {
    /// Is dropped along with the portal's memory.
    struct Followed(Portal);

    impl Drop for Followed {
        fn drop(&mut self) {
            FOLLOWED.with_borrow_mut(|all| all.retain(|&portal| portal != self.0));
            transaction::report_if_idle();
        }
    }

    let (memory, portal) = (portal.portalContext, &raw mut *portal);
    if FOLLOWED.with_borrow(|all| all.contains(&portal)) {
        return;
    }
    if !HEARS_OF_EXIT.replace(true) {
        // SAFETY: the library is never unloaded.
        unsafe { pg_sys::before_shmem_exit(Some(on_exit), Datum::null()) };
    }
    PgMemoryContexts::For(memory).leak_and_drop_on_delete(Followed(portal));
    FOLLOWED.with_borrow_mut(|all| all.push(portal));
}

/// A backend exits without closing its cursors.
#[pg_guard]
unsafe extern "C-unwind" fn on_exit(_code: c_int, _argument: Datum) {
    FOLLOWED.take();
    transaction::report_if_idle();
}
