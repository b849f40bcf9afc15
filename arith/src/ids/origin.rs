//! Noticing that a server is a copy of another, and has kept its worker ID.
//!
//! A server records that it is the one that makes IDs. That record is copied along with the
//! data. What identifies a data directory is not, since the file system gives it out. So a copy
//! finds its own worker ID on record beside another directory.
//!
//! So does a promoted standby, but that has changed lane or worker ID, and must never be refused.
//! The difference is that it has started a timeline of its own, and stayed in the cluster. Only a
//! lost history file can leave it in its parent's place, and the records tell whether that may be.

use std::fmt;
use std::str::FromStr;

use super::workers::{Lineage, Workers};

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
    /// See `Lineage::is_displaced`. 0.2.0 recorded neither this nor the next.
    pub is_displaced: Option<bool>,
    /// PostgreSQL's major version.
    pub major: Option<u32>,
    /// Its host and port, without spaces. They change without a copy, so they are only reported.
    pub address: String,
}

impl Maker {
    fn is_at(&self, other: &Maker) -> bool {
        self.directory.is(other.directory) && self.timeline == other.timeline
    }
}

/// Another server that has our data. It stays on record while our worker IDs differ, since a
/// change of ours can be taken back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Twin {
    pub address: String,
    /// Unset if it had none when it was put on record. It may have got ours since.
    pub workers: Workers,
}

impl Twin {
    /// Whether it may make the IDs that `us` does.
    pub fn collides_with(&self, us: &Maker) -> bool {
        !self.workers.is_set() || !us.workers.is_set() || self.workers.overlaps(us.workers)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub maker: Maker,
    pub twin: Option<Twin>,
}

/// The twin that `us` has, going by the `records` among our data and a superuser's acceptance.
/// One that collides with us comes before one that doesn't.
/// `is_timeline_inherited` tells whether our timeline is known to have begun on another server.
pub fn find_twin(
    us: &Maker,
    lineage: &Lineage,
    records: &[&Origin],
    is_timeline_inherited: bool,
    acceptance: Option<&Origin>,
) -> Option<Twin> {
    // Where the records disagree, one is from a database that has long been idle, or is a file
    // that a standby got long ago. The one that knows more of us prevails.
    let cleared = || records.iter().filter(|it| it.rival().is_none()).map(|it| &it.maker);
    let is_system_cleared = cleared().any(|it| it.directory.system == us.directory.system);
    let is_new_here = !cleared().any(|it| it.is_at(us));
    // One record that says so prevails, since the others may be older.
    let was_displaced = |timeline| {
        let makers = records.iter().map(|it| &it.maker);
        makers
            .filter(|it| (it.directory.system, it.timeline) == (us.directory.system, timeline))
            .filter_map(|it| it.is_displaced)
            .max()
    };
    let is_place_in_doubt = is_timeline_inherited && is_new_here
        || match lineage.lost_history() {
            Some(own) if own == us.timeline => was_displaced(own) == Some(true),
            Some(parent) => is_new_here && was_displaced(parent) != Some(false),
            None => false,
        };
    let is_worker_known = records.iter().any(|it| it.maker.workers.is_set());
    let is_accepted =
        acceptance.is_some_and(|it| it.maker.is_at(us) && it.maker.workers.overlaps(us.workers));

    (records.iter())
        .filter(|it| it.maker.workers.is_set() == is_worker_known)
        .filter(|it| it.maker.directory.system == us.directory.system || !is_system_cleared)
        .filter_map(|it| it.twin_of(us, is_place_in_doubt))
        .filter(|twin| !(is_accepted && twin.collides_with(us)))
        .min_by_key(|twin| !twin.collides_with(us))
}

impl Origin {
    /// The twin, if it may make the maker's IDs.
    pub fn rival(&self) -> Option<&Twin> {
        self.twin.as_ref().filter(|twin| twin.collides_with(&self.maker))
    }

    fn twin_of(&self, us: &Maker, is_place_in_doubt: bool) -> Option<Twin> {
        let Maker { directory, workers, timeline, major, ref address, .. } = self.maker;
        let is_copy = if directory.system != us.directory.system {
            // pg_createsubscriber promotes a standby, and makes it a system of its own. The
            // publisher's next promotion takes the same place. pg_upgrade starts again at
            // timeline 1, and is meant to replace the old server.
            us.timeline > timeline && (major.is_none() || major == us.major)
        } else if self.maker.is_at(us) && (self.rival().is_some() || !is_place_in_doubt) {
            return self.twin.clone();
        } else {
            us.timeline == timeline || is_place_in_doubt
        };
        is_copy.then(|| Twin { address: address.clone(), workers })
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
        // 0.2.0's record ends here, and has the worker ID that was in use on both servers.
        let workers = Workers { first, count: number::<i32>(words.next()).unwrap_or(1).into() };
        let major = number(words.next());
        let is_displaced = words.next().map(|word| word != REGULAR);
        let maker = Maker { directory, workers, timeline, is_displaced, major, address };
        let workers = match (number::<i32>(words.next()), number::<i32>(words.next())) {
            (Some(first), Some(count)) => Workers { first: first.into(), count: count.into() },
            _ => workers,
        };
        // 0.2.0 also has "promoted-from", which lanes have made harmless.
        let twin =
            other.filter(|_| standing == COPIED).map(|it| Twin { address: it.into(), workers });
        Some(Origin { maker, twin })
    }
}

const ALONE: &str = "alone";
const COPIED: &str = "copied-from";
const REGULAR: &str = "regular";

/// The stored form.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Maker { directory, workers, timeline, is_displaced, major, address } = &self.maker;
        let (Directory { system, inode, born_ns }, Workers { first, count }) = (directory, workers);
        write!(f, "{system} {inode} {born_ns} {first} {timeline} {address} ")?;
        let major = major.map_or("unknown".into(), |major| major.to_string());
        let place = if *is_displaced == Some(false) { REGULAR } else { "displaced" };
        let rest = format!("{count} {major} {place}");
        match &self.twin {
            None => write!(f, "{ALONE} {rest}"),
            Some(Twin { address, workers }) => {
                write!(f, "{COPIED} {address} {rest} {} {}", workers.first, workers.count)
            }
        }
    }
}
