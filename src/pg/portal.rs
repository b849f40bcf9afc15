//! Portals, in which a client's statements and all cursors run.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;

use pgrx::pg_sys::{self, CommandTag, Datum, NodeTag, Plan, Portal};
use pgrx::{PgMemoryContexts, pg_guard};

use super::catalog;
use super::expr::Expr;

/// Whether `snapshot` is that of a CALL, or of a query such as `SELECT f()`, which reads no row
/// with it. Only the client's statement and the innermost cursor can be known to be such.
pub(super) fn only_calls_under(snapshot: pg_sys::Snapshot) -> bool {
    // SAFETY: each is null or a live portal, whose query is null or has a plan.
    unsafe {
        let portals = [pg_sys::ActivePortal, pg_sys::GetPortalByName(c"".as_ptr())];
        let is_running =
            |portal: &&pg_sys::PortalData| portal.status == pg_sys::PortalStatus::PORTAL_ACTIVE;
        portals.iter().filter_map(|portal| portal.as_ref()).filter(is_running).any(|portal| {
            match portal.queryDesc.as_ref() {
                None => {
                    portal.commandTag == CommandTag::CMDTAG_CALL && portal.holdSnapshot == snapshot
                }
                Some(query) => {
                    let whole = &*query.plannedstmt;
                    query.snapshot == snapshot
                        && whole.subplans.is_null()
                        && only_calls(whole.planTree)
                }
            }
        })
    }
}

/// Whether a plan scans no table, and has no function that could do so with its snapshot.
///
/// # Safety
/// `plan` is null or a plan.
unsafe fn only_calls(plan: *mut Plan) -> bool {
    // SAFETY: the caller's promise. The cast follows a test of the tag, and each list is
    // one that the walker of expressions takes.
    unsafe {
        let Some(node) = plan.as_ref() else { return true };
        let functions = match node.type_ {
            NodeTag::T_FunctionScan => (*plan.cast::<pg_sys::FunctionScan>()).functions,
            NodeTag::T_Result | NodeTag::T_ProjectSet | NodeTag::T_Agg | NodeTag::T_Limit => {
                std::ptr::null_mut()
            }
            _ => return false,
        };
        let shares_snapshot = |function| {
            !catalog::is_built_in(function)
                && pg_sys::func_volatile(function) as u8 == pg_sys::PROVOLATILE_STABLE
        };
        let lists = [node.targetlist, node.qual, functions].map(|list| Expr::new(list));
        let may_read = |list: Expr| list.has_part(|e| e.function().is_some_and(shares_snapshot));
        !lists.into_iter().flatten().any(may_read) && only_calls(node.lefttree)
    }
}

thread_local! {
    static FOLLOWED: RefCell<Vec<Portal>> = const { RefCell::new(Vec::new()) };
    static ON_CLOSE: Cell<Option<fn()>> = const { Cell::new(None) };
}

/// Follows the cursor that is running, if it can outlast its transaction: if it is WITH HOLD, or
/// that of a loop in PL/pgSQL. `on_close` is called when it has gone, or the backend exits.
/// For one caller only.
#[inline]
pub fn follow_lasting_cursor(on_close: fn()) {
    // SAFETY: the global is null or a live portal.
    if let Some(portal) = unsafe { pg_sys::ActivePortal.as_mut() }
        && (portal.portalPinned || portal.cursorOptions & pg_sys::CURSOR_OPT_HOLD as c_int != 0)
    {
        follow(portal, on_close);
    }
}

/// Whether a cursor that is followed is still open.
#[inline]
pub fn is_following() -> bool {
    FOLLOWED.with_borrow(|all| !all.is_empty())
}

#[cold]
fn follow(portal: &mut pg_sys::PortalData, on_close: fn()) {
    /// Is dropped along with the portal's memory.
    struct Followed(Portal);

    impl Drop for Followed {
        fn drop(&mut self) {
            FOLLOWED.with_borrow_mut(|all| all.retain(|&portal| portal != self.0));
            ON_CLOSE.get().inspect(|on_close| on_close());
        }
    }

    let (memory, portal) = (portal.portalContext, &raw mut *portal);
    if FOLLOWED.with_borrow(|all| all.contains(&portal)) {
        return;
    }
    if ON_CLOSE.get().is_none() {
        // SAFETY: the library is never unloaded.
        unsafe { pg_sys::before_shmem_exit(Some(on_exit), Datum::null()) };
        ON_CLOSE.set(Some(on_close));
    }
    PgMemoryContexts::For(memory).leak_and_drop_on_delete(Followed(portal));
    FOLLOWED.with_borrow_mut(|all| all.push(portal));
}

/// A backend exits without closing its cursors.
#[pg_guard]
unsafe extern "C-unwind" fn on_exit(_code: c_int, _argument: Datum) {
    FOLLOWED.take();
    ON_CLOSE.get().inspect(|on_close| on_close());
}
