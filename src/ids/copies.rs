//! Whether this server is a copy of another that has the same worker ID.
//!
//! `snowflake_arith::ids::origin` decides, from two records, either of which may show a copy:
//!
//! - The database's is a note on the page of a sequence. Standbys get it through the WAL, however
//!   old they are, and dumps don't.
//! - The server's is a file. It speaks for the databases that the original never used.
//!
//! A superuser's acceptance is another file. It names this data directory, and so means nothing
//! in a copy.

use pgrx::pg_sys;
use snowflake_arith::ids::{Lineage, Maker, Origin, Refusal, Twin, Workers, origin};

use super::{in_force, warnings};
use crate::config::Settings;
use crate::errors::{Error, Result};
use crate::pg::backend::{self, server};
use crate::pg::storage::{Sequence, wal};

const RECORD: &str = "snowflake_ext.origin";
const ACCEPTANCE: &str = "snowflake_ext.accepted";

/// The records as they are, and as the next ID would leave them.
struct Records {
    /// `None` in a database that has yet to be updated from 0.1.0.
    sequence: Option<Sequence>,
    in_database: Option<Origin>,
    in_file: Option<Origin>,
    next: Origin,
}

impl Records {
    fn read(settings: &Settings, lineage: &Lineage) -> Result<Self> {
        let sequence =
            Sequence::open_named(c"snowflake_internal", c"origin", pg_sys::AccessShareLock);
        let in_database = match &sequence {
            Some(sequence) => Origin::parse(sequence.read()?.note()),
            None => None,
        };
        let (in_file, maker) = (read(RECORD)?, this_server(settings, lineage)?);
        let stored = Vec::from_iter(in_file.iter().chain(&in_database));
        // Nearly always the records are this server's own, and no other file need be read.
        let twin = match stored.iter().all(|it| it.maker == maker && it.rival().is_none()) {
            true => stored.iter().find_map(|it| it.twin.clone()),
            false => {
                let is_inherited =
                    !backend::is_standby() && server::is_timeline_inherited(lineage.timeline)?;
                let acceptance = read(ACCEPTANCE)?;
                origin::find_twin(&maker, lineage, &stored, is_inherited, acceptance.as_ref())
            }
        };
        Ok(Records { sequence, in_database, in_file, next: Origin { maker, twin } })
    }

    fn store(&self) -> Result<()> {
        if self.in_file.as_ref() != Some(&self.next) {
            write(RECORD, &self.next)?;
        }
        if let Some(sequence) = &self.sequence
            && self.in_database.as_ref() != Some(&self.next)
        {
            let mut page = sequence.write()?;
            page.log_note(&self.next.to_string());
            let lsn = page.lsn();
            drop(page);
            // The first mark comes later in the WAL, and takes this record along.
            wal::flush_in_background(lsn);
        }
        Ok(())
    }
}

fn read(file: &str) -> Result<Option<Origin>> {
    Ok(Origin::parse(&server::read_file(file)?))
}

fn write(file: &str, origin: &Origin) -> Result<()> {
    server::write_file(file, &format!("{origin}\n"))
}

fn this_server(settings: &Settings, lineage: &Lineage) -> Result<Maker> {
    let workers = settings.workers().unwrap_or(Workers::only(-1));
    Ok(Maker {
        directory: server::directory()?,
        workers,
        timeline: lineage.timeline,
        is_displaced: Some(lineage.is_displaced(workers)),
        major: Some(server::major_version()),
        address: server::address(),
    })
}

/// The server whose worker ID this one has kept, if any, when it is a primary with this past.
pub fn twin(settings: &Settings, lineage: &Lineage) -> Result<Option<Twin>> {
    Ok(Records::read(settings, lineage)?.next.rival().cloned())
}

/// An error if the settings forbid IDs beside this twin.
pub fn tolerate(twin: Option<&Twin>, settings: &Settings, lineage: &Lineage) -> Result<()> {
    match twin {
        Some(twin) if settings.refuses_copies()? => Err(match lineage.lost_history() {
            Some(lost) => {
                Error::history_lost(&server::history_file(lost), lost == lineage.timeline)
            }
            None => Error::copy_refused(twin),
        }),
        _ => Ok(()),
    }
}

/// Puts this server on record as the maker of the database's IDs, unless it is refused.
pub fn register(settings: &Settings, lineage: &Lineage) -> Result<()> {
    let records = Records::read(settings, lineage)?;
    tolerate(records.next.rival(), settings, lineage)?;
    records.store()?;
    records.next.rival().inspect(|twin| warnings::warn_of_twin(twin));
    Ok(())
}

/// Starts the records when the extension is created or updated, since the server may be copied
/// before its next ID. If it is a copy already, they are left to show that.
pub fn record_origin() -> Result<()> {
    let settings = in_force::latest().settings;
    let records = Records::read(&settings, &server::lineage(wal::timeline())?)?;
    match records.next.rival() {
        None => records.store()?,
        Some(twin) if settings.workers().is_ok_and(Workers::is_set) => {
            Error::copy_noticed(twin).warn();
        }
        Some(_) => {}
    }
    Ok(())
}

/// Vouches that no other server uses this one's worker ID.
pub fn accept_copy() -> Result<()> {
    if !backend::is_superuser() {
        return Err(Error::superusers_only("snowflake_accept_copy"));
    }
    backend::check_primary("accept a copy")?;
    let settings = in_force::latest().settings;
    if !settings.workers()?.is_set() {
        return Err(Refusal::WorkerUnset.into());
    }
    let lineage = server::lineage(wal::timeline())?;
    write(ACCEPTANCE, &Origin { maker: this_server(&settings, &lineage)?, twin: None })?;
    register(&settings, &lineage)
}
