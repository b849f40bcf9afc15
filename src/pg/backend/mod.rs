//! What this process is, and what it is in the middle of.

pub mod abilities;
pub mod clock;
pub mod guc;
pub mod lock;
pub mod portal;
pub mod prepared;
pub mod random;
pub mod reload;
pub mod role;
pub mod server;
pub mod shmem;
pub mod transaction;
pub(super) mod user_code;

use std::cell::Cell;
use std::panic::{RefUnwindSafe, UnwindSafe};

use pgrx::pg_sys;

use crate::errors::{Error, Result};

// Declared here because the `pg_sys` versions each pay for a sigsetjmp, and these
// only read a variable.
unsafe extern "C" {
    safe fn GetCurrentStatementStartTimestamp() -> pg_sys::TimestampTz;
    fn GetUserId() -> pg_sys::Oid;
}

thread_local! {
    static IS_PRELOADED: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn init() {
    // SAFETY: reads a global.
    IS_PRELOADED.set(unsafe { pg_sys::debug_query_string.is_null() });
}

/// Whether the library was loaded before the session's first statement.
pub fn is_preloaded() -> bool {
    IS_PRELOADED.get()
}

/// Tells one client statement from the next, to expire what is cached for one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Statement {
    started: pg_sys::TimestampTz,
    pub transaction: pg_sys::LocalTransactionId,
}

impl Statement {
    #[inline]
    pub fn current() -> Self {
        // SAFETY: a process that runs SQL has a PGPROC, and it alone writes the
        // field that we read.
        let transaction = unsafe {
            #[cfg(feature = "before_17")]
            let id = (*pg_sys::MyProc).lxid;
            #[cfg(not(feature = "before_17"))]
            let id = (*pg_sys::MyProc).vxid.lxid;
            id
        };
        Statement { started: GetCurrentStatementStartTimestamp(), transaction }
    }
}

/// Raises an error if the statement was cancelled, or has run out of time.
#[inline]
pub fn check_for_interrupts() {
    pgrx::check_for_interrupts!();
}

/// Raises an error rather than let a recursive walk overflow the stack.
pub fn check_stack_depth() {
    // SAFETY: callable at any time.
    unsafe { pg_sys::check_stack_depth() };
}

pub fn is_standby() -> bool {
    // SAFETY: callable at any time.
    unsafe { pg_sys::RecoveryInProgress() }
}

pub fn check_primary(action: &str) -> Result<()> {
    if is_standby() { Err(Error::standby(action)) } else { Ok(()) }
}

/// An error that says why, unless this transaction may write.
#[inline]
pub fn check_writable(action: &str) -> Result<()> {
    // SAFETY: reads a global.
    match unsafe { pg_sys::XactReadOnly } {
        false => Ok(()),
        true if is_standby() => Err(Error::standby(action)),
        true => Err(Error::read_only(action)),
    }
}

/// The same for a write that is part of the transaction, which a parallel query can't make.
pub fn check_transactional(action: &str) -> Result<()> {
    // SAFETY: callable at any time.
    match unsafe { pg_sys::IsInParallelMode() } {
        true => Err(Error::parallel(action)),
        false => check_writable(action),
    }
}

/// The same for work that commits, asked by the procedure that is to do it.
pub fn check_may_commit(action: &str) -> Result<()> {
    // SAFETY: callable at any time.
    match unsafe { pg_sys::SPI_inside_nonatomic_context() } {
        true => check_writable(action),
        false => Err(Error::may_not_commit(action)),
    }
}

/// Whether the statement is ALTER SYSTEM, which runs only at the top level.
pub fn is_altering_system() -> bool {
    // SAFETY: the global is null, or the portal that is running.
    unsafe { pg_sys::ActivePortal.as_ref() }
        .is_some_and(|portal| portal.commandTag == pg_sys::CommandTag::CMDTAG_ALTER_SYSTEM)
}

pub fn is_superuser() -> bool {
    // SAFETY: SQL functions run inside a transaction, so catalogs can be read.
    unsafe { pg_sys::superuser() }
}

pub fn is_client() -> bool {
    // SAFETY: reads a global.
    unsafe { pg_sys::MyBackendType == pg_sys::BackendType::B_BACKEND }
}

pub fn is_parallel_worker() -> bool {
    // SAFETY: reads a global.
    unsafe { pg_sys::ParallelWorkerNumber >= 0 }
}

/// How many processes can run transactions at once.
pub fn max_backends() -> usize {
    // SAFETY: reads a global, which is set before shared memory is sized.
    unsafe { pg_sys::MaxBackends as usize }
}

/// Which of those this one is, from 0. The number is reused when the process has exited.
pub fn number() -> usize {
    // SAFETY: reads a global, which is set before a process can run SQL.
    unsafe {
        #[cfg(feature = "before_17")]
        let number = pg_sys::MyBackendId - 1;
        #[cfg(not(feature = "before_17"))]
        let number = pg_sys::MyProcNumber;
        number as usize
    }
}

pub fn pid() -> i32 {
    // SAFETY: reads a global.
    unsafe { pg_sys::MyProcPid }
}

pub fn database() -> u32 {
    // SAFETY: reads a global.
    unsafe { pg_sys::MyDatabaseId }.to_u32()
}

pub fn current_role() -> pg_sys::Oid {
    // SAFETY: SQL functions run with a user ID set.
    unsafe { GetUserId() }
}

/// Has `work` run when this transaction is about to commit, after its deferred triggers.
/// It doesn't run if the transaction is prepared instead.
pub fn before_commit(work: impl FnOnce() + RefUnwindSafe + UnwindSafe + 'static) {
    let transaction = Statement::current().transaction;
    pgrx::register_xact_callback(pgrx::PgXactCallbackEvent::PreCommit, move || {
        // pgrx keeps the callbacks of a prepared transaction for the next one.
        if Statement::current().transaction == transaction {
            // SAFETY: the transaction is still open. After an error, the abort pops the snapshot.
            unsafe {
                pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
                work();
                pg_sys::PopActiveSnapshot();
            }
        }
    });
}

/// Whether COPY FROM itself, and no trigger or function under it, is working on a row.
pub fn is_copying_row() -> bool {
    // Declared here because the `pg_sys` version is a wrapper, at another address.
    unsafe extern "C-unwind" {
        fn CopyFromErrorCallback(state: *mut std::ffi::c_void);
    }
    // SAFETY: the stack of error contexts is null, or has a live one on top.
    let innermost = unsafe { pg_sys::error_context_stack.as_ref() };
    innermost.and_then(|context| context.callback).is_some_and(|callback| {
        std::ptr::fn_addr_eq(callback, CopyFromErrorCallback as unsafe extern "C-unwind" fn(_))
    })
}

/// Has this backend plan each of its prepared statements again, before it next runs.
pub fn forget_plans() {
    // SAFETY: only marks the plans, and is callable at any time.
    unsafe { pg_sys::ResetPlanCache() };
}
