//! A reader's side of the ledger. `snowflake_arith::horizon` decides, and has the argument.
//!
//! A reader writes no WAL and waits for no flush. A mark that is not durable yet simply
//! doesn't count, and no row needs it to: an ID leaves only under one that is.

use snowflake_arith::horizon::ledger::Holder;
use snowflake_arith::horizon::snapshot::Snapshot;
use snowflake_arith::horizon::{self, DurableMark, Reader};
use snowflake_arith::ids::{Cover, Kind, Mark, Stamp};

use crate::errors::{Error, Result};
use crate::ids::holds::LedgerAccess;
use crate::ids::marks::{self, Marks};
use crate::ids::{in_force, shared};
use crate::pg::backend::clock::SystemClock;
use crate::pg::backend::{self, prepared, transaction};
use crate::pg::executor::snapshot::{self, PerSnapshot};
use crate::pg::storage::wal;

thread_local! {
    static HORIZONS: [PerSnapshot<i64>; 2] = Default::default();
}

/// The horizon of the active snapshot, or of an older one that a calling query reads with.
///
/// Asked twice, the ledger could give two answers, each of them right. But a query asks
/// once for each partition, and one that read further in some than in others would move
/// its cursor past rows. So the first answer stands.
pub fn horizon(kind: Kind) -> Result<i64> {
    let found = HORIZONS.with(|all| all[kind as usize].get(|snapshot| work_out(kind, snapshot)))?;
    found.map_or_else(|| check_process().map(|()| horizon::UNKNOWN), Ok)
}

fn check_process() -> Result<()> {
    const ACTION: &str = "find the horizon";
    backend::check_primary(ACTION)?;
    if backend::is_parallel_worker() { Err(Error::parallel(ACTION)) } else { Ok(()) }
}

fn work_out(kind: Kind, snapshot: &Snapshot) -> Result<i64> {
    check_process()?;
    let LedgerAccess { area, first_xid, .. } = LedgerAccess::open()?;
    if prepared::max_count() > 0
        && horizon::predates_ledger(snapshot, first_xid, transaction::is_running)
    {
        return Ok(horizon::UNKNOWN);
    }
    let in_force = in_force::latest();
    let reader = Reader {
        database: backend::database(),
        kind,
        snapshot,
        marks: &durable_marks(kind, marks::stamp(in_force.incarnation))?,
        max_drift_ms: in_force.settings.max_drift_ms()?,
    };
    let mut shared = shared::lock();
    let (generator, ledger) = shared.generator_and_ledger(&area);
    Ok(reader.horizon(generator, &ledger, &SystemClock))
}

fn durable_marks(kind: Kind, stamp: Stamp) -> Result<Vec<DurableMark>> {
    if let Some(sighting) = marks::peek(kind, stamp) {
        return Ok(durable_part(sighting.cover));
    }
    let copies = Marks::open(kind)?.read()?;
    let [(first, first_lsn), (second, second_lsn)] = copies;
    if first.is_own(stamp) && second.is_own(stamp) {
        let (bound, lsn) = (first.bound.min(second.bound), first_lsn.max(second_lsn));
        return Ok(durable_part(Cover { bound, lsn }));
    }
    let classify = |(mark, _): (Mark, u64)| match mark.is_own(stamp) {
        true => DurableMark::Own(mark.bound),
        false => DurableMark::Inherited(mark.bound),
    };
    Ok(copies.into_iter().filter(|&(_, lsn)| wal::is_durable(lsn)).map(classify).collect())
}

/// Our own marks as they are now or, if they were raised early, as they were before.
fn durable_part(latest: Cover) -> Vec<DurableMark> {
    let durable = Some(latest).filter(|cover| wal::is_durable(cover.lsn)).or_else(|| {
        let covers = shared::lock().history.up_to(latest);
        covers.latest_durable(wal::is_durable)
    });
    Vec::from_iter(durable.map(|cover| DurableMark::Own(cover.bound)))
}

/// The transactions of this database that hold a horizon back. There are none on a
/// standby, so that monitoring works there too.
pub fn holders() -> Result<Vec<Holder>> {
    let Some(snapshot) = snapshot::active().filter(|_| !backend::is_standby()) else {
        return Ok(Vec::new());
    };
    let (area, database) = (LedgerAccess::open()?.area, backend::database());
    Ok(shared::lock().ledger(&area).holders(database, &snapshot).copied().collect())
}
