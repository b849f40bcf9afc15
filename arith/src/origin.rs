//! Noticing that a server is a copy of another, and has kept its worker ID.
//!
//! A server records that it is the one that makes IDs. That record is copied along with the
//! data. What identifies a data directory is not, since the file system gives it out. So a copy
//! finds its own worker ID on record beside another directory.
//!
//! So does a promoted standby, but that has changed lane or worker ID, and must never be refused.
//! The difference is that it has started a timeline of its own, and stayed in the cluster.

use std::fmt;
use std::str::FromStr;

use crate::workers::Workers;

/// A data directory, as the file system and `initdb` know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Directory {
    /// PostgreSQL's system identifier.
    pub system: u64,
    pub inode: u64,
    /// Unix nanoseconds, or 0 where the file system doesn't say.
    pub born_ns: u64,
}

impl Directory {
    /// A new kernel or container runtime may start or stop telling the time of birth.
    fn is(self, other: Directory) -> bool {
        (self.system, self.inode) == (other.system, other.inode)
            && (self.born_ns == other.born_ns || self.born_ns == 0 || other.born_ns == 0)
    }
}

/// A server that makes IDs, or will once it has a worker ID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Maker {
    pub directory: Directory,
    pub workers: Workers,
    pub timeline: u32,
    /// PostgreSQL's major version, which 0.2.0 did not record.
    pub major: Option<u32>,
    /// Its host and port, without spaces. They change without a copy, so they are only reported.
    pub address: String,
}

impl Maker {
    fn is_at(&self, other: &Maker) -> bool {
        self.directory.is(other.directory) && self.timeline == other.timeline
    }
}

/// Another server that has our data, and may make our IDs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Twin {
    pub address: String,
    /// False if it had no worker ID when it was put on record. It may have got ours since.
    pub has_our_worker: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub maker: Maker,
    pub twin: Option<Twin>,
}

/// The twin that `us` has, going by the `records` among our data and a superuser's acceptance.
/// `is_timeline_inherited` tells whether our timeline is known to have begun on another server.
pub fn find_twin(
    us: &Maker,
    records: &[&Origin],
    is_timeline_inherited: bool,
    acceptance: Option<&Origin>,
) -> Option<Twin> {
    // Where the records disagree, one is from a database that has long been idle, or is a file
    // that a standby got long ago. The one that knows more of us prevails.
    let cleared = || records.iter().filter(|it| it.twin.is_none()).map(|it| &it.maker);
    let is_system_cleared = cleared().any(|it| it.directory.system == us.directory.system);
    let is_inherited = is_timeline_inherited && !cleared().any(|it| it.is_at(us));
    let is_worker_known = records.iter().any(|it| it.maker.workers.is_set());

    if acceptance.is_some_and(|it| it.maker.is_at(us) && it.maker.workers.overlaps(us.workers)) {
        return None;
    }
    (records.iter())
        .filter(|it| it.maker.workers.is_set() == is_worker_known)
        .filter(|it| it.maker.directory.system == us.directory.system || !is_system_cleared)
        .find_map(|it| it.twin_of(us, is_inherited))
}

impl Origin {
    fn twin_of(&self, us: &Maker, is_timeline_inherited: bool) -> Option<Twin> {
        let Maker { directory, workers, timeline, major, ref address } = self.maker;
        let is_copy = if workers.is_set() && us.workers.is_set() && !workers.overlaps(us.workers) {
            return None;
        } else if directory.system != us.directory.system {
            // pg_createsubscriber promotes a standby, and makes it a system of its own. The
            // publisher's next promotion takes the same place. pg_upgrade starts again at
            // timeline 1, and is meant to replace the old server.
            us.timeline > timeline && (major.is_none() || major == us.major)
        } else if self.maker.is_at(us) {
            return self.twin.clone();
        } else {
            us.timeline == timeline || is_timeline_inherited
        };
        is_copy.then(|| Twin { address: address.clone(), has_our_worker: workers.is_set() })
    }

    /// Reads what `Display` wrote. A later release may add words at the end.
    pub fn parse(text: &[u8]) -> Option<Origin> {
        fn number<T: FromStr>(word: Option<&str>) -> Option<T> {
            word?.parse().ok()
        }
        let mut words = str::from_utf8(text).ok()?.split_ascii_whitespace();
        let (system, inode) = (number(words.next())?, number(words.next())?);
        let directory = Directory { system, inode, born_ns: number(words.next())? };
        let (first, timeline) = (number::<i32>(words.next())?.into(), number(words.next())?);
        let (address, standing) = (words.next()?.into(), words.next()?);
        let other = if standing == ALONE { None } else { Some(words.next()?) };
        // 0.2.0 also has "promoted-from", which lanes have made harmless.
        let twin = other
            .filter(|_| [COPIED, MAYBE_COPIED].contains(&standing))
            .map(|address| Twin { address: address.into(), has_our_worker: standing == COPIED });
        // 0.2.0's record ends here, and has the worker ID that was in use.
        let workers = Workers { first, count: number::<i32>(words.next()).unwrap_or(1).into() };
        let maker = Maker { directory, workers, timeline, major: number(words.next()), address };
        Some(Origin { maker, twin })
    }
}

const ALONE: &str = "alone";
const COPIED: &str = "copied-from";
const MAYBE_COPIED: &str = "copied-early-from";

/// The stored form.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Maker { directory, workers: Workers { first, count }, timeline, major, address } =
            &self.maker;
        let Directory { system, inode, born_ns } = directory;
        write!(f, "{system} {inode} {born_ns} {first} {timeline} {address} ")?;
        match &self.twin {
            None => f.write_str(ALONE)?,
            Some(Twin { address, has_our_worker: true }) => write!(f, "{COPIED} {address}")?,
            Some(Twin { address, has_our_worker: false }) => write!(f, "{MAYBE_COPIED} {address}")?,
        }
        write!(f, " {count}")?;
        major.map_or(Ok(()), |major| write!(f, " {major}"))
    }
}
