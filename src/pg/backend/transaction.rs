//! Transaction IDs, and hearing of the end of our own transaction.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, FullTransactionId, XactEvent};

// Declared here because the `pg_sys` versions each pay for a sigsetjmp, and every
// commit calls these. The first reads a variable, and the second does so under an LWLock.
unsafe extern "C" {
    safe fn GetTopFullTransactionIdIfAny() -> FullTransactionId;
    safe fn ReadNextFullTransactionId() -> FullTransactionId;
}

/// The xid that the server will assign next.
#[inline]
pub fn next_xid() -> u64 {
    ReadNextFullTransactionId().value
}

/// Whether new snapshots would still take a recent `xid` to be running.
pub fn is_running(xid: u64) -> bool {
    // SAFETY: takes any xid that one of our snapshots lists.
    unsafe { pg_sys::TransactionIdIsInProgress((xid as u32).into()) }
}

/// How this backend's transaction ends. Only `Preparing` may be answered with an error.
#[derive(Clone, Copy)]
pub enum Ending {
    /// It is about to be prepared. `Prepared` or `Void` follows.
    Preparing,
    /// It `is_sudden` if no `Preparing` came after the last `watch`. Another extension's
    /// callback can run after ours, and do more work in the transaction.
    Prepared { xid: u64, is_sudden: bool },
    /// New snapshots see it already, but neither its client nor a listener has been told.
    Committed { xid: u64 },
    /// It has stored nothing: it aborted, never wrote, or is a parallel worker's.
    Void,
}

thread_local! {
    static LISTENER: Cell<Option<fn(Ending)>> = const { Cell::new(None) };
    static WATCH: Cell<Watch> = const { Cell::new(Watch::Off) };
}

#[derive(Clone, Copy, PartialEq)]
enum Watch {
    Off,
    On,
    Preparing,
}

/// Names the function that `watch` reports to. For one caller only, once in each backend.
pub fn listen(listener: fn(Ending)) {
    // SAFETY: the library is never unloaded.
    unsafe { pg_sys::RegisterXactCallback(Some(on_event), null_mut()) };
    LISTENER.set(Some(listener));
}

/// Has the listener told how this transaction ends, even if that is by the backend's exit.
#[inline]
pub fn watch() {
    WATCH.set(Watch::On);
}

/// Between transactions, ends a `watch` that was meant for the next one.
pub(super) fn report_if_idle() {
    // SAFETY: both are callable at any time. The second is false in a savepoint that has failed.
    let is_idle =
        unsafe { pg_sys::GetCurrentTransactionNestLevel() <= 1 && !pg_sys::IsTransactionState() };
    if is_idle && WATCH.replace(Watch::Off) != Watch::Off {
        LISTENER.get().inspect(|listener| listener(Ending::Void));
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn on_event(event: XactEvent::Type, _argument: *mut c_void) {
    let Some(listener) = LISTENER.get().filter(|_| WATCH.get() != Watch::Off) else { return };
    let xid = || GetTopFullTransactionIdIfAny().value;
    let ending = match event {
        XactEvent::XACT_EVENT_PRE_COMMIT | XactEvent::XACT_EVENT_PARALLEL_PRE_COMMIT => return,
        XactEvent::XACT_EVENT_PRE_PREPARE => {
            WATCH.set(Watch::Preparing);
            return listener(Ending::Preparing);
        }
        XactEvent::XACT_EVENT_PREPARE => {
            Ending::Prepared { xid: xid(), is_sudden: WATCH.get() == Watch::On }
        }
        XactEvent::XACT_EVENT_COMMIT => match xid() {
            0 => Ending::Void,
            xid => Ending::Committed { xid },
        },
        _ => Ending::Void,
    };
    WATCH.set(Watch::Off);
    listener(ending);
}
