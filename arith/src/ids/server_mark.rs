//! The server's mark: a bound on the IDs of all its databases, in a file.
//!
//! A database's own mark says nothing of the others. After a restart with the clock behind, one
//! that had been quiet would make their IDs again. No WAL record is read by all databases, so
//! this mark is a file, and it is raised before any database's is.
//!
//! A flush at each raise would stall inserts, so the file has two bounds. The near one is as high
//! as the databases' marks, and is written without a flush. The kernel keeps it through any
//! crash of PostgreSQL. The far one is well ahead, is flushed, and serves once the machine
//! itself has been restarted.

use super::kind::Kind;
use super::mark::{Mark, Stamp};
use crate::layouts::Layout;

/// How far past the near bound a new far one is set. IDs may lead the clock by as much after the
/// machine has started again.
const FAR_MS: i64 = 30_000;

/// How close the near bound may come before the far one is raised. One caller flushes that,
/// while the others go on under the old one.
const RENEW_WITHIN_MS: i64 = 5_000;

/// The kernel's name for the present run of the machine.
pub type Boot = [u8; 16];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Bounds {
    near: i64,
    far: i64,
    /// These two are as in the `Mark` that the near bound came from, or 0.
    stamp: i64,
    reached_ms: i64,
}

/// One for each kind of ID.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ServerMarks([Bounds; 2]);

impl ServerMarks {
    /// The length of the stored form, which lies in one sector and so is written whole.
    pub const LEN: usize = size_of::<Boot>() + size_of::<[i64; 8]>() + size_of::<u32>();

    pub fn get(&self, kind: Kind) -> Mark {
        let Bounds { near, stamp, reached_ms, .. } = self.0[kind as usize];
        Mark {
            bound: near,
            stamp: Stamp::unpack(stamp),
            reached_ms: Some(reached_ms).filter(|&ms| ms != 0),
        }
    }

    /// Raises the mark to a database's. `flushed` is the highest far bound that is known to be on
    /// disk. If the caller must flush what it stores, this returns the new one.
    pub fn raise(
        &mut self,
        kind: Kind,
        layout: &Layout,
        Mark { bound, stamp, reached_ms }: Mark,
        flushed: i64,
    ) -> Option<i64> {
        let bounds = &mut self.0[kind as usize];
        if bound > bounds.near {
            let (stamp, reached_ms) = (stamp.map_or(0, Stamp::pack), reached_ms.unwrap_or(0));
            *bounds = Bounds { near: bound, stamp, reached_ms, ..*bounds };
        }
        let past = |ms: i64| layout.ceiling(layout.time_of(bound).saturating_add(ms)).max(bound);
        let is_due = past(RENEW_WITHIN_MS) > bounds.far;
        if is_due {
            bounds.far = past(FAR_MS);
        }
        (is_due || bound > flushed).then_some(bounds.far)
    }

    /// Gives up the IDs above `bound`.
    pub fn lower(&mut self, kind: Kind, bound: i64) {
        self.0[kind as usize] = Bounds { near: bound, far: bound, ..Bounds::default() };
    }

    /// The boot, each kind's four numbers, and a CRC-32 of those, all little-endian.
    pub fn to_bytes(self, boot: Boot) -> Vec<u8> {
        let numbers = self.0.iter().flat_map(|it| [it.near, it.far, it.stamp, it.reached_ms]);
        let mut bytes = Vec::from_iter(boot.into_iter().chain(numbers.flat_map(i64::to_le_bytes)));
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// The marks as they hold in `boot`. `None` if the file is new, or is a backup's copy that
    /// was read in the middle of a write.
    pub fn from_bytes(bytes: &[u8], boot: Boot) -> Option<Self> {
        let (body, crc) = bytes.get(..Self::LEN)?.split_last_chunk()?;
        let (written_in, numbers) = body.split_first_chunk()?;
        let number = |n: usize| i64::from_le_bytes(numbers.as_chunks().0[n]);
        let bounds = |n| {
            let [near, far, stamp, reached_ms] = [n, n + 1, n + 2, n + 3].map(number);
            Bounds { near: if *written_in == boot { near } else { far }, far, stamp, reached_ms }
        };
        (crc32fast::hash(body) == u32::from_le_bytes(*crc)).then(|| ServerMarks([0, 4].map(bounds)))
    }
}
