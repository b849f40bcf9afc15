//! The way back from a clock that was wrong.

use snowflake_arith::ids::{Kind, Mark};

use super::marks::{self, Marks};
use super::server_mark::MarkFile;
use super::{in_force, shared};
use crate::errors::{Error, Result};
use crate::pg::backend::clock::SystemClock;
use crate::pg::backend::{self, random};
use crate::pg::storage::wal;

/// Believes the clock, and brings the generator, the server's mark and this database's
/// back to it. Returns, for each kind that was ahead, the bound that was given up.
///
/// The file and all four pages stay locked while the generator changes, so no backend
/// can take in an old mark afterwards. The new `incarnation` voids the IDs that are in
/// flight, and has other databases treat their marks as after a restart.
pub fn reset_clock() -> Result<Vec<(Kind, i64)>> {
    if !backend::is_superuser() {
        return Err(Error::superusers_only("snowflake_reset_clock"));
    }
    backend::check_primary("reset the clock")?;
    // Before any page is locked, as attaching for the first time can fail.
    let settings = in_force::latest().settings;
    let layouts = [settings.layout(Kind::Plain)?, settings.layout(Kind::Gene)?];
    let (policy, incarnation) = (settings.policy()?, random::next());
    let stamp = Some(marks::stamp(incarnation));

    let sequences = [Marks::open(Kind::Plain)?, Marks::open(Kind::Gene)?];
    let mut file = MarkFile::lock()?;
    let mut pages = [sequences[0].lock()?, sequences[1].lock()?];

    let mut shared = shared::lock();
    let now_ms = shared.generator.trust(&SystemClock);
    let rewound = Kind::ALL.map(|kind| {
        let [first, second] = pages[kind as usize].each_ref().map(|page| page.row().last_value);
        let (layout, of_server) = (&layouts[kind as usize], file.marks.get(kind));
        let mut marked = first.max(second);
        // What other databases made before the start is kept if it is sound, like their later IDs.
        if !shared.server_mark[kind as usize].is_resumed {
            _ = shared.generator.rise_above(kind, layout, of_server, &policy, &SystemClock);
            marked = marked.max(of_server.bound);
        }
        shared.generator.rewind(kind, layout, marked, now_ms, &policy)
    });
    if rewound.iter().any(Option::is_some) {
        shared.incarnation = incarnation;
        shared.marked = [0; 2];
        shared.server_mark.iter_mut().for_each(|state| state.flushed = 0);
        shared.version += 1;
    }
    drop(shared);

    let (mut given_up, mut lsn) = (Vec::new(), 0);
    for kind in Kind::ALL {
        let Some((old, bound)) = rewound[kind as usize] else { continue };
        given_up.push((kind, old));
        file.marks.lower(kind, bound);
        for page in &mut pages[kind as usize] {
            marks::write(page, Mark { bound, stamp, reached_ms: None });
            lsn = page.lsn();
        }
    }
    drop(pages);
    drop(sequences);
    file.store()?;
    file.flush(true)?;
    drop(file);
    wal::make_durable(lsn, drop);
    Ok(given_up)
}
