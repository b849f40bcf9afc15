//! The extension's shared memory: a small header, and the areas that it lists.
//!
//! Without preloading, a session keeps the library that it first loaded, so two
//! versions can meet in one server. Whichever comes second is turned away, since a
//! second generator would repeat the first one's IDs. For that, the header never
//! changes its name, its size or its first two fields. 0.1.0 kept its generator
//! under that name, with another size, which has the same effect.
//!
//! A preloaded library reserves all of it when the server starts. Otherwise each
//! area is a dynamic segment, and only the header comes from the little that is
//! spare in the main one.

use std::cell::Cell;
use std::ffi::CStr;
use std::fs;
use std::ptr::{NonNull, null_mut};

use crate::errors::{Error, OrRaise, Result};
use crate::pg::backend::server;
use crate::pg::backend::shmem::{InitLock, Named};

const NAME: &CStr = c"snowflake_ext";
const MAGIC: [u8; 8] = *b"snowflak";
/// Each release has a number of its own here.
const FORMAT: u64 = version_part(env!("CARGO_PKG_VERSION_MAJOR")) << 32
    | version_part(env!("CARGO_PKG_VERSION_MINOR")) << 16
    | version_part(env!("CARGO_PKG_VERSION_PATCH"));

const fn version_part(digits: &str) -> u64 {
    match u16::from_str_radix(digits, 10) {
        Ok(part) => part as u64,
        Err(_) => panic!("a part of the version is too large"),
    }
}

/// Read and written only under the `InitLock`.
#[repr(C)]
struct Header {
    magic: [u8; 8],
    format: u64,
    areas: [Entry; 16],
}

const _: () = assert!(size_of::<Header>() == 400);

#[repr(C)]
#[derive(Clone, Copy)]
struct Entry {
    /// 0 until the area has memory.
    size: usize,
    /// Its start in the main segment, which is the same for all processes, or null.
    reserved: *mut u8,
    /// Otherwise, the dynamic segment that it is in.
    handle: u32,
    is_initialized: bool,
}

impl Header {
    const EMPTY: Header = Header {
        magic: MAGIC,
        format: FORMAT,
        areas: [Entry { size: 0, reserved: null_mut(), handle: 0, is_initialized: false }; 16],
    };
}

/// A part of the shared state. Its start is aligned to a cache line.
pub struct Area {
    /// Its place in the header.
    pub number: usize,
    /// What `pg_shmem_allocations` calls it, if it is reserved.
    pub name: &'static CStr,
    /// It may depend on settings that need a restart, such as `max_connections`.
    pub size: fn() -> usize,
}

thread_local! {
    static HEADER: Cell<Option<NonNull<Header>>> = const { Cell::new(None) };
}

/// How much of the main segment `reserve` takes, with room for alignment.
pub fn size(areas: &[Area]) -> usize {
    let sizes = areas.iter().map(|area| (area.size)()).chain([size_of::<Header>()]);
    sizes.map(|size| size.next_multiple_of(pgrx::pg_sys::PG_CACHE_LINE_SIZE as usize)).sum()
}

/// Puts the header and `areas` in the main segment, before there are backends.
pub fn reserve(areas: &[Area]) {
    let lock = InitLock::acquire();
    let allocate = |name, size| match lock.named(name, size) {
        Named::New(start) => Ok(start),
        _ => Err(Error::out_of_memory()),
    };
    let mut header = Header::EMPTY;
    for area in areas {
        let size = (area.size)();
        let start = allocate(area.name, size).or_raise();
        // SAFETY: the memory is new, and has that size.
        unsafe { start.write_bytes(0, size) };
        let entry = &mut header.areas[area.number];
        (entry.size, entry.reserved) = (size, start.as_ptr());
    }
    // SAFETY: the memory is new, aligned, and has a header's size.
    unsafe { allocate(NAME, size_of::<Header>()).or_raise().cast().write(header) };
}

/// The start of `area`, which is made if need be. The first backend to ask runs
/// `initialize` on it, and the others wait for that. It must not fail.
///
/// A backend may ask for each area until it has had it, and must then keep it.
pub fn attach(area: &Area, initialize: impl FnOnce(NonNull<u8>)) -> Result<NonNull<u8>> {
    let (size, lock) = ((area.size)(), InitLock::acquire());
    // SAFETY: the header is of our format, and the lock keeps all others out.
    let entry = unsafe { &mut header(&lock)?.as_mut().areas[area.number] };

    let start = if entry.size == 0 {
        let (handle, start) = lock.create_dynamic(size);
        (entry.size, entry.handle) = (size, handle);
        start
    } else if entry.size != size {
        return Err(Error::restart_needed());
    } else if let Some(start) = NonNull::new(entry.reserved) {
        start
    } else {
        lock.attach_dynamic(entry.handle, &[]).ok_or_else(Error::restart_needed)?
    };
    if !entry.is_initialized {
        initialize(start);
        entry.is_initialized = true;
    }
    Ok(start)
}

fn header(lock: &InitLock) -> Result<NonNull<Header>> {
    let header = match HEADER.get() {
        Some(header) => header,
        None => match lock.named(NAME, size_of::<Header>()) {
            Named::Found(start) => start.cast(),
            // SAFETY: the memory is new, aligned, and has a header's size.
            Named::New(start) => unsafe { new_header(start) },
            Named::NoRoom => displaced_header(lock)?,
            Named::OtherSize => return Err(Error::restart_needed()),
        },
    };
    HEADER.set(Some(header));
    // SAFETY: every format starts with these two fields.
    let is_ours =
        unsafe { ((*header.as_ptr()).magic, (*header.as_ptr()).format) == (MAGIC, FORMAT) };
    if is_ours { Ok(header) } else { Err(Error::restart_needed()) }
}

/// # Safety
/// `start` is aligned, has room for a header, and is used by nobody else.
unsafe fn new_header(start: NonNull<u8>) -> NonNull<Header> {
    // SAFETY: the caller's promise.
    unsafe { start.cast().write(Header::EMPTY) };
    start.cast()
}

/// The header of a server whose lock table has taken all spare memory, for good.
///
/// It then goes in a dynamic segment, and a file tells the other backends which.
/// They all come here, since none of them will find room either, and nor will
/// 0.1.0. Backups leave that directory out. A file from before a restart names a
/// segment that is gone or, by a very long chance, one without our magic.
#[cold]
fn displaced_header(lock: &InitLock) -> Result<NonNull<Header>> {
    // A backend works in the data directory.
    const PATH: &str = "pg_dynshmem/snowflake_ext";

    let handle = server::read_file(PATH)?.try_into().ok().map(u32::from_ne_bytes);
    if let Some(start) = handle.and_then(|handle| lock.attach_dynamic(handle, &MAGIC)) {
        return Ok(start.cast());
    }
    // Tried first, so that a disk that is full doesn't cost a segment at each call.
    let write = |bytes: &[u8]| fs::write(PATH, bytes).map_err(|error| Error::file(PATH, &error));
    write(b"-")?;
    let (handle, start) = lock.create_dynamic(size_of::<Header>());
    // SAFETY: the segment is new, and has a header's size.
    let header = unsafe { new_header(start) };
    write(&handle.to_ne_bytes())?;
    Ok(header)
}
