//! Creating and dropping counters.
//!
//! Both run event triggers, so no relation is open while they call `Target`.

use pgrx::pg_sys;
use snowflake_arith::counters::counter_label::sequence_name;

use super::lookup::{self, SCHEMA};
use super::stored::{self, Stored};
use super::{label, registry, restore};
use crate::errors::{Error, Result};
use crate::pg::backend;
use crate::pg::commands::ddl::Target;
use crate::pg::storage::{Name, Sequence, wal};

/// Creates the counter if need be, and sees that it gives nothing below `start`.
pub fn create(name: &[u8], start: i64, segment: u32) -> Result<()> {
    backend::check_transactional("create a counter")?;
    while !(resize(name, segment)? || define(name, start, segment)?) {
        backend::check_for_interrupts();
    }
    raise(name, start)
}

/// Sets the segment of a counter. False if there is no such counter.
fn resize(name: &[u8], segment: u32) -> Result<bool> {
    let Some(sequence) = lookup::find(name, pg_sys::AccessShareLock)? else { return Ok(false) };
    match label::recorded_segment(&sequence, name)? {
        // An application that repeats this at each start keeps no lock.
        Some(recorded) if recorded == segment => return Ok(true),
        // A restore has left the comment out, and only the owner can put it back.
        None if !sequence.is_ours() => return Ok(true),
        _ => check_owner(&sequence, name)?,
    }
    drop(sequence);

    // This lock holds up nobody who takes values. That is why the segment is not the
    // sequence's CACHE, as ALTER SEQUENCE would block them all until we commit.
    let Some(sequence) = lookup::find(name, pg_sys::ShareUpdateExclusiveLock)? else {
        return Ok(false);
    };
    check_owner(&sequence, name)?;
    sequence.hold_lock();
    label::record(&sequence, name, segment).map(|()| true)
}

/// Makes a new counter. False if another transaction had taken the name.
fn define(name: &[u8], start: i64, segment: u32) -> Result<bool> {
    lookup::require_admission("create a counter")?;
    let target = Target { schema: SCHEMA, name: &Name::new(&sequence_name(name)) };
    restore::forget(target.name);
    if !target.create(&format!("MINVALUE {} START {start}", i64::MIN))? {
        return Ok(false);
    }
    let sequence = lookup::open(name, pg_sys::AccessShareLock)?;
    label::record(&sequence, name, segment)?;
    let oid = sequence.oid();
    drop(sequence);
    target.make_private(oid)?;
    target.show_to_database_owner().map(|()| true)
}

fn raise(name: &[u8], start: i64) -> Result<()> {
    let (sequence, rules) = lookup::open_to_take(name)?;
    let (mut page, file) = (sequence.write()?, sequence.file());
    let Stored { counter, .. } = Stored::load(&mut page, file);
    let raised = counter.raised_to(start, rules);
    let raised = raised.ok_or_else(|| Error::start_past_maximum(name, start, rules.max))?;
    if raised != counter {
        stored::log(&mut page, raised, file);
        let lsn = page.lsn();
        drop(page);
        drop(sequence);
        wal::make_durable(lsn, drop);
    }
    Ok(())
}

pub fn remove(name: &[u8]) -> Result<()> {
    backend::check_transactional("drop a counter")?;
    // A stranger must not get as far as queueing for a lock that stops everyone else.
    check_owner(&lookup::open(name, pg_sys::AccessShareLock)?, name)?;
    let sequence = lookup::open(name, pg_sys::AccessExclusiveLock)?;
    check_owner(&sequence, name)?;
    sequence.hold_lock();
    let target = Target { schema: SCHEMA, name: &sequence.name() };
    drop(sequence);

    registry::delete(name)?;
    target.remove()?;
    restore::forget(target.name);
    Ok(())
}

fn check_owner(sequence: &Sequence, name: &[u8]) -> Result<()> {
    sequence.is_ours().then_some(()).ok_or_else(|| Error::not_counter_owner(name))
}
