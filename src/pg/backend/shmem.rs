//! Getting shared memory: from the main segment, or in a dynamic one.
//!
//! Either kind lasts until the server stops or recovers from a crash, and no
//! backend outlives that.

use std::cell::Cell;
use std::ffi::CStr;
use std::ptr::NonNull;
use std::thread::panicking;

use pgrx::pg_sys::{self, LWLockMode};
use pgrx::{PgSqlErrorCode, PgTryBuilder, pg_guard};

/// Holds `AddinShmemInitLock`, under which extensions set their memory up.
pub struct InitLock(*mut pg_sys::LWLock);

/// The outcome of asking the main segment for a named piece of memory.
pub enum Named {
    New(NonNull<u8>),
    Found(NonNull<u8>),
    /// A piece has that name and another size.
    OtherSize,
    /// Nothing in the main segment is ever freed, so every later request for as
    /// much gets this answer too.
    NoRoom,
}

impl InitLock {
    pub fn acquire() -> Self {
        /// Its place in lwlocknames.h, where the name is only a macro.
        const ADDIN_SHMEM_INIT_LOCK: usize = 21;
        // SAFETY: the array is set up before any code of ours can get here.
        unsafe {
            let lock = &raw mut (*pg_sys::MainLWLockArray.add(ADDIN_SHMEM_INIT_LOCK)).lock;
            pg_sys::LWLockAcquire(lock, LWLockMode::LW_EXCLUSIVE);
            InitLock(lock)
        }
    }

    /// Finds or allocates a piece of the main segment, aligned to a cache line.
    ///
    /// `ShmemInitStruct` reports its two failures as errors, and there is no other
    /// way to ask. Catching them needs no subtransaction: it releases its own lock
    /// and undoes its own work first, and takes nothing else that needs cleaning up.
    pub fn named(&self, name: &CStr, size: usize) -> Named {
        // SAFETY: reads a global.
        let held_off = unsafe { pg_sys::InterruptHoldoffCount };
        let named = PgTryBuilder::new(|| {
            let mut found = false;
            // SAFETY: copies the name, and never returns null.
            let start = unsafe {
                NonNull::new_unchecked(pg_sys::ShmemInitStruct(name.as_ptr(), size, &mut found))
            };
            if found { Named::Found(start.cast()) } else { Named::New(start.cast()) }
        })
        .catch_when(PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY, |_| Named::NoRoom)
        .catch_when(PgSqlErrorCode::ERRCODE_INTERNAL_ERROR, |_| Named::OtherSize)
        .execute();
        // SAFETY: an error zeroes the count, though we still hold our lock.
        unsafe { pg_sys::InterruptHoldoffCount = held_off };
        named
    }

    /// Makes a dynamic segment that is filled with zeros, and returns its handle and its start.
    pub fn create_dynamic(&self, size: usize) -> (pg_sys::dsm_handle, NonNull<u8>) {
        // SAFETY: without flags, dsm_create returns a mapped segment of that size
        // or raises an error. Pinning keeps it when its last user has gone.
        unsafe {
            let segment = pg_sys::dsm_create(size, 0);
            pg_sys::dsm_pin_segment(segment);
            let start = keep_mapped(segment);
            start.write_bytes(0, size);
            (pg_sys::dsm_segment_handle(segment), start)
        }
    }

    /// Maps the dynamic segment that has `handle`, if there is one whose bytes
    /// start with `prefix`. A process may do so once for each segment.
    pub fn attach_dynamic(&self, handle: pg_sys::dsm_handle, prefix: &[u8]) -> Option<NonNull<u8>> {
        // SAFETY: takes any handle. We read no further than the mapping goes.
        unsafe {
            let segment = NonNull::new(pg_sys::dsm_attach(handle))?.as_ptr();
            let len = prefix.len().min(pg_sys::dsm_segment_map_length(segment));
            if std::slice::from_raw_parts(pg_sys::dsm_segment_address(segment).cast::<u8>(), len)
                == prefix
            {
                return Some(keep_mapped(segment));
            }
            pg_sys::dsm_detach(segment);
        }
        None
    }
}

impl Drop for InitLock {
    fn drop(&mut self) {
        // After an error, releasing the lock is left to the abort.
        if !panicking() {
            // SAFETY: we hold the lock.
            unsafe { pg_sys::LWLockRelease(self.0) };
        }
    }
}

/// The start of a segment, which stays mapped into this process for good.
///
/// # Safety
/// `segment` is mapped.
unsafe fn keep_mapped(segment: *mut pg_sys::dsm_segment) -> NonNull<u8> {
    // SAFETY: the caller's promise.
    unsafe {
        pg_sys::dsm_pin_mapping(segment);
        NonNull::new_unchecked(pg_sys::dsm_segment_address(segment)).cast()
    }
}

thread_local! {
    static SIZE: Cell<fn() -> usize> = const { Cell::new(|| 0) };
    static CLAIM: Cell<fn()> = const { Cell::new(|| ()) };
    static NEXT_REQUEST: Cell<pg_sys::shmem_request_hook_type> = const { Cell::new(None) };
    static NEXT_STARTUP: Cell<pg_sys::shmem_startup_hook_type> = const { Cell::new(None) };
}

/// Asks for `size` bytes of the main segment, once `MaxBackends` is known. `claim` takes them. It
/// runs in the postmaster, at the start and after each crash.
///
/// Does nothing unless the library is being preloaded. For one caller only.
pub fn reserve(size: fn() -> usize, claim: fn()) {
    // SAFETY: reads and writes globals, as every extension with a hook does.
    unsafe {
        if pg_sys::process_shared_preload_libraries_in_progress {
            SIZE.set(size);
            CLAIM.set(claim);
            NEXT_REQUEST.set(pg_sys::shmem_request_hook);
            NEXT_STARTUP.set(pg_sys::shmem_startup_hook);
            pg_sys::shmem_request_hook = Some(on_request);
            pg_sys::shmem_startup_hook = Some(on_startup);
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn on_request() {
    // SAFETY: this is the moment for such requests, ours and the next hook's.
    unsafe {
        if let Some(next) = NEXT_REQUEST.get() {
            pg_sys::ffi::pg_guard_ffi_boundary(|| next());
        }
        pg_sys::RequestAddinShmemSpace(SIZE.get()());
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn on_startup() {
    if let Some(next) = NEXT_STARTUP.get() {
        // SAFETY: this is the moment that the next hook expects.
        unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| next()) };
    }
    CLAIM.get()();
}
