//! Which server this is, and its data directory, in which every backend works.

use std::ffi::{CStr, CString};
use std::os::unix::fs::MetadataExt;
use std::time::UNIX_EPOCH;
use std::{fs, io};

use pgrx::pg_sys;
use snowflake_arith::ids::{Boot, Directory, Lineage};

use crate::errors::{Error, Result};

// pgrx has no bindings for storage/fd.h.
unsafe extern "C-unwind" {
    fn durable_rename(old: *const libc::c_char, new: *const libc::c_char, level: i32) -> i32;
}

/// What `initdb` gave the cluster. Its standbys and copies have the same.
pub fn system_identifier() -> u64 {
    // SAFETY: reads the control file's copy in shared memory.
    unsafe { pg_sys::GetSystemIdentifier() }
}

pub fn directory() -> Result<Directory> {
    let found = fs::metadata(".").map_err(|error| Error::file(".", &error))?;
    let born = found.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let born_ns = born.map_or(0, |born| born.as_nanos() as u64);
    Ok(Directory { system: system_identifier(), inode: found.ino(), born_ns })
}

/// The host's name and the port, in ASCII and without spaces.
pub fn address() -> String {
    let mut host = [0_u8; 65];
    // SAFETY: writes no more than it is told to, which leaves a zero at the end.
    let port = unsafe {
        libc::gethostname(host.as_mut_ptr().cast(), host.len() - 1);
        pg_sys::PostPortNumber
    };
    let host = CStr::from_bytes_until_nul(&host).unwrap_or_default().to_bytes().iter();
    let host: String = host.map(|&b| if b.is_ascii_graphic() { b.into() } else { '?' }).collect();
    format!("{host}:{port}")
}

pub fn major_version() -> u32 {
    pg_sys::PG_MAJORVERSION_NUM
}

pub fn history_file(timeline: u32) -> String {
    format!("pg_wal/{timeline:08X}.history")
}

/// The timelines that led to `timeline`. As for PostgreSQL, one without a history has no parent.
pub fn lineage(timeline: u32) -> Result<Lineage> {
    if timeline == 1 {
        return Ok(Lineage::FIRST);
    }
    let history = read_file(&history_file(timeline))?;
    Ok(Lineage::parse(&String::from_utf8_lossy(&history), timeline))
}

/// Whether `timeline` is known to have begun on another server, whose files were then copied.
///
/// A base backup names the timeline that it was taken on, and recovery keeps that label. A copy
/// that keeps the files' times has a history file that was written before it came to be.
pub fn is_timeline_inherited(timeline: u32) -> Result<bool> {
    if timeline == 1 {
        return Ok(false);
    }
    let label = read_file("backup_label.old")?;
    let wanted = format!("START TIMELINE: {timeline}");
    let was_copied = |file: fs::Metadata| Ok(file.modified()? < file.created()?);
    Ok(label.split(|&byte| byte == b'\n').any(|line| line == wanted.as_bytes())
        || fs::metadata(history_file(timeline)).and_then(was_copied).unwrap_or(false))
}

/// The kernel's name for the present run of the machine, if it tells.
pub fn boot() -> Option<Boot> {
    let text = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    u128::from_str_radix(&text.trim().replace('-', ""), 16).ok().map(u128::to_be_bytes)
}

/// Waits until what has been written to `file` is on disk, unless the setting `fsync` is off.
pub fn flush(file: &fs::File) -> io::Result<()> {
    // SAFETY: reads a setting.
    if unsafe { pg_sys::enableFsync } { file.sync_all() } else { Ok(()) }
}

/// A file of the data directory, which is empty if it isn't there.
pub fn read_file(name: &str) -> Result<Vec<u8>> {
    match fs::read(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        read => read.map_err(|error| Error::file(name, &error)),
    }
}

/// Replaces such a file, so that a crash leaves either the old one or the new.
pub fn write_file(name: &str, text: &str) -> Result<()> {
    // Backups leave out a name that starts like this.
    let draft = format!("pgsql_tmp.{name}.{}", std::process::id());
    fs::write(&draft, text).map_err(|error| Error::file(&draft, &error))?;
    let [from, to] = [&*draft, name].map(|path| CString::new(path).unwrap_or_default());
    // SAFETY: takes two C strings. It raises an error if it fails, which the guard passes on.
    unsafe {
        pg_sys::ffi::pg_guard_ffi_boundary(|| {
            durable_rename(from.as_ptr(), to.as_ptr(), pg_sys::PGERROR as i32)
        });
    }
    Ok(())
}
