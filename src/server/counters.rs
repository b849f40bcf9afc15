//! Counters: sequences that reserve a whole segment with each durable write.
//!
//! As in `nextval`, the page in memory holds the last value taken, while its WAL
//! record holds the end of the segment, where a crash or a promotion resumes.
//! Unlike `nextval`, we flush that record before returning a value under it.
//!
//! The page's note says how much of the segment is left, and under which record.
//! If anything else has logged the page since (CREATE DATABASE does, to copy
//! it), that record reserves nothing, and the note no longer matches it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::c_char;

use pgrx::datum::DatumWithOid;
use pgrx::pg_sys::{self, Oid, XLogRecPtr};
use pgrx::{Spi, spi};
use snowflake_arith::counter::Counter;

use super::datum::Text;
use super::errors::{Error, Result};
use super::page::{Row, Sequence};
use super::{backend, wal};

pub const MAX_NAME_LEN: usize = 200;

const TO_TAKE: u32 = pg_sys::ACL_USAGE | pg_sys::ACL_UPDATE;
const TO_READ: u32 = pg_sys::ACL_USAGE | pg_sys::ACL_SELECT;

/// Where a counter was last found. Checked at each use, not invalidated.
struct Known {
    oid: Oid,
    relname: [c_char; 64],
    segment: u32,
}

thread_local! {
    static KNOWN: RefCell<HashMap<Vec<u8>, Known>> = RefCell::default();
}

/// Takes `count` values that end at or below `max`, and returns the last.
pub fn take(name: Text, count: i64, max: i64) -> Result<i64> {
    let (sequence, segment) = open_to_take(name)?;
    let mut page = sequence.write();
    let row = page.row();
    let credit = if page.would_be_replayed() { credit(row.note, page.lsn()) } else { 0 };
    let counter = Counter { value: row.last_value, started: row.is_called, credit };
    let Some(taken) = counter.take(count, max, segment) else {
        drop(page);
        return Err(Error::counter_exhausted(name));
    };

    if let Some(last_value) = taken.reserve {
        page.log(Row { last_value, note: 0, is_called: true });
        // Once a segment is often enough to learn of a new segment size.
        forget(name);
    }
    let (last_value, lsn) = (taken.counter.value, page.lsn());
    page.set_unlogged(Row { last_value, note: note(taken.counter.credit, lsn), is_called: true });
    drop(page);
    drop(sequence);
    wal::make_durable(lsn);
    Ok(last_value)
}

/// The sign bit, the low 32 bits of the record's LSN, and 31 bits of credit.
fn note(credit: u32, lsn: XLogRecPtr) -> i64 {
    i64::MIN | i64::from(lsn as u32) << 31 | i64::from(credit)
}

fn credit(stored: i64, lsn: XLogRecPtr) -> u32 {
    let credit = stored as u32 & i32::MAX as u32;
    if stored == note(credit, lsn) { credit } else { 0 }
}

/// The highest value taken.
pub fn current(name: Text) -> Result<Option<i64>> {
    let (sequence, _) = open(name, pg_sys::AccessShareLock)?;
    readable_value(&sequence).ok_or_else(|| Error::counter_not_allowed(name))
}

/// The same for a listing, where a counter that is gone or not ours is no error.
pub fn current_of(oid: Oid) -> Option<i64> {
    readable_value(&Sequence::open(oid, pg_sys::AccessShareLock)?)?
}

fn readable_value(sequence: &Sequence) -> Option<Option<i64>> {
    sequence.allows(backend::current_role(), TO_READ).then(|| {
        let row = sequence.read().row();
        row.is_called.then_some(row.last_value)
    })
}

/// Creates the counter if need be, and sees that it gives nothing below `start`.
pub fn create(name: Text, start: i64, segment: i32) -> Result<()> {
    check_writable("create a counter")?;
    let query = "SELECT snowflake_internal.define_counter($1, $2, $3, $4)";
    manage(name, query, vec![start.into(), segment.into()])?;

    let (sequence, _) = open_to_take(name)?;
    let mut page = sequence.write();
    let Row { last_value: value, is_called: started, .. } = page.row();
    if (Counter { value, started, credit: 0 }).next() < start.into() {
        page.log(Row { last_value: start - i64::from(started), note: 0, is_called: started });
        let lsn = page.lsn();
        drop(page);
        drop(sequence);
        wal::make_durable(lsn);
    }
    Ok(())
}

pub fn remove(name: Text) -> Result<()> {
    check_writable("drop a counter")?;
    open(name, pg_sys::AccessShareLock)?;
    manage(name, "SELECT snowflake_internal.remove_counter($1, $2)", Vec::new())
}

/// Runs one of the privileged functions of sql/parts/counters.sql, whose first
/// two arguments are the caller and the counter's name.
fn manage<'a>(name: Text<'a>, query: &str, more: Vec<DatumWithOid<'a>>) -> Result<()> {
    check_name(name)?;
    forget(name);
    backend::as_superuser(|caller| {
        let mut args = vec![caller.into(), name.argument()];
        args.extend(more);
        Ok(Spi::run_with_args(query, &args)?)
    })
}

fn check_writable(action: &str) -> Result<()> {
    match backend::is_read_only() {
        false => Ok(()),
        true if backend::is_standby() => Err(Error::standby(action)),
        true => Err(Error::read_only(action)),
    }
}

fn check_name(name: Text) -> Result<()> {
    if name.bytes().len() > MAX_NAME_LEN { Err(Error::long_counter_name()) } else { Ok(()) }
}

fn open_to_take(name: Text) -> Result<(Sequence, u32)> {
    check_writable("take counter values")?;
    let (sequence, segment) = open(name, pg_sys::RowExclusiveLock)?;
    if !sequence.allows(backend::current_role(), TO_TAKE) {
        return Err(Error::counter_not_allowed(name));
    }
    if sequence.is_provisional() {
        return Err(Error::counter_altered(name));
    }
    Ok((sequence, segment))
}

/// The counter's sequence and segment size.
fn open(name: Text, mode: u32) -> Result<(Sequence, u32)> {
    check_name(name)?;
    let remembered = KNOWN.with_borrow(|known| {
        let known = known.get(name.bytes())?;
        let sequence = Sequence::open(known.oid, mode)?;
        (sequence.class().relname.data == known.relname).then_some((sequence, known.segment))
    });
    remembered.map_or_else(|| look_up(name, mode), Ok)
}

#[cold]
fn look_up(name: Text, mode: u32) -> Result<(Sequence, u32)> {
    const QUERY: &str = "SELECT sequence_oid, segment FROM snowflake_internal.live_counters
                         WHERE name OPERATOR(pg_catalog.=) $1";
    forget(name);
    let found = Spi::connect(|client| -> spi::Result<_> {
        let rows = client.select(QUERY, None, &[name.argument()])?;
        if rows.is_empty() { Ok((None, None)) } else { rows.first().get_two::<Oid, i32>() }
    })?;
    let (Some(oid), Some(segment)) = found else { return Err(Error::unknown_counter(name)) };
    let sequence = Sequence::open(oid, mode).ok_or_else(|| Error::unknown_counter(name))?;
    let (relname, segment) = (sequence.class().relname.data, segment as u32);
    KNOWN.with_borrow_mut(|all| all.insert(name.bytes().into(), Known { oid, relname, segment }));
    Ok((sequence, segment))
}

fn forget(name: Text) {
    KNOWN.with_borrow_mut(|known| known.remove(name.bytes()));
}
