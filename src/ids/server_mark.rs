//! The file of the server's mark. `snowflake_arith::ids::server_mark` has the argument.
//!
//! It is read and written in place, under a lock on the file. Only a reset holds that lock
//! across a flush.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;

use snowflake_arith::ids::{Boot, Kind, Mark, Minter, Policy, ServerMarks, Stamp};
use snowflake_arith::layouts::Layout;

use super::shared;
use crate::errors::{Error, Result};
use crate::pg::backend::clock::{self, SystemClock};
use crate::pg::backend::server;
use crate::pg::storage::wal;

const NAME: &str = "snowflake_ext.mark";

/// The file, which is locked until this is dropped.
pub struct MarkFile {
    file: File,
    boot: Boot,
    pub marks: ServerMarks,
}

impl MarkFile {
    pub fn lock() -> Result<Self> {
        // Where the kernel doesn't say, each start of the server counts as one of the machine.
        let unknown = || u128::from(shared::lock().incarnation).to_be_bytes();
        let boot = server::boot().unwrap_or_else(unknown);
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).truncate(false).open(NAME);
        let file = file.map_err(failed)?;
        // To block would keep a cancel out.
        while let Err(error) = file.try_lock() {
            match error {
                TryLockError::WouldBlock => clock::sleep(1, c"SnowflakeMark"),
                TryLockError::Error(cause) => return Err(failed(cause)),
            }
        }
        let mut bytes = [0; ServerMarks::LEN];
        let len = file.read_at(&mut bytes, 0).map_err(failed)?;
        let marks = ServerMarks::from_bytes(&bytes[..len], boot).unwrap_or_default();
        Ok(MarkFile { file, boot, marks })
    }

    pub fn store(&self) -> Result<()> {
        self.file.write_all_at(&self.marks.to_bytes(self.boot), 0).map_err(failed)
    }

    /// `with_directory` if the file may be new.
    pub fn flush(&self, with_directory: bool) -> Result<()> {
        server::flush(&self.file).map_err(failed)?;
        match with_directory {
            true => File::open(".").and_then(|it| server::flush(&it)).map_err(failed),
            false => Ok(()),
        }
    }
}

fn failed(cause: io::Error) -> Error {
    Error::file(NAME, &cause)
}

/// The mark, unless the generator is above it already.
pub fn unresumed(kind: Kind) -> Result<Option<Mark>> {
    let is_resumed = shared::lock().server_mark[kind as usize].is_resumed;
    Ok(if is_resumed { None } else { Some(MarkFile::lock()?.marks.get(kind)) })
}

/// Moves the generator above what the server had made before it started.
///
/// The file stays locked meanwhile, or a reset could slip in and be undone.
pub fn resume(minter: &Minter, policy: &Policy, stamp: Stamp) -> Result<()> {
    let kind = minter.kind;
    if shared::lock().server_mark[kind as usize].is_resumed {
        return Ok(());
    }
    let mut file = MarkFile::lock()?;
    let mut shared = shared::lock();
    if shared.server_mark[kind as usize].is_resumed {
        return Ok(());
    }
    let found = (file.marks.get(kind), stamp);
    if !shared.generator.resume_server(minter, found, policy, &SystemClock)? {
        drop(shared);
        file.marks.lower(kind, 0);
        file.store()?;
        shared = shared::lock();
    }
    shared.server_mark[kind as usize].is_resumed = true;
    Ok(())
}

/// Makes the mark cover `bound` through any crash, unless the generator was reset since
/// `incarnation`.
pub fn raise(kind: Kind, layout: &Layout, bound: i64, incarnation: u64) -> Result<()> {
    let stamp = Some(Stamp::new(incarnation, wal::timeline()));
    let mut file = MarkFile::lock()?;
    let shared = shared::lock();
    if shared.incarnation != incarnation {
        return Ok(());
    }
    let (reached_ms, flushed) =
        (Some(shared.generator.reached_ms(kind)), shared.server_mark[kind as usize].flushed);
    drop(shared);

    let to_flush = file.marks.raise(kind, layout, Mark { bound, stamp, reached_ms }, flushed);
    file.store()?;
    if let Some(far) = to_flush {
        file.file.unlock().map_err(failed)?;
        file.flush(flushed == 0)?;
        let mut shared = shared::lock();
        if shared.incarnation == incarnation {
            let flushed = &mut shared.server_mark[kind as usize].flushed;
            *flushed = far.max(*flushed);
        }
    }
    Ok(())
}
