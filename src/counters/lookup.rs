//! From a counter's name to its sequence, and to its value.
//!
//! As for any relation, the answer is that of the catalogs now, not of the caller's snapshot.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Oid};
use snowflake_arith::counters::counter::Rules;
use snowflake_arith::counters::counter_label::{MAX_NAME_LEN, cut_names, sequence_name};

use super::stored::Stored;
use super::{label, registry};
use crate::errors::{Error, Result};
use crate::pg::backend::{self, role};
use crate::pg::catalog::{citus, classes};
use crate::pg::storage::{Name, Relation, Sequence, relation};

pub const SCHEMA: &CStr = c"snowflake_counter";

const TO_TAKE: u32 = pg_sys::ACL_USAGE | pg_sys::ACL_UPDATE;
const TO_READ: u32 = pg_sys::ACL_USAGE | pg_sys::ACL_SELECT;

/// Names and IDs go to whoever comes first, so not every role may come. As for a table in
/// `public`, it takes CREATE on the schema.
pub fn require_admission(action: &str) -> Result<()> {
    require_coordinator(action)?;
    role::may_create_in(SCHEMA).then_some(()).ok_or_else(|| Error::not_admitted(action))
}

/// Each node of a Citus cluster would have counters and claims of its own, and so repeat the others'.
fn require_coordinator(action: &str) -> Result<()> {
    if citus::is_worker() { Err(Error::not_the_coordinator(action)) } else { Ok(()) }
}

pub fn find(name: &[u8], mode: u32) -> Result<Option<Sequence>> {
    if name.len() > MAX_NAME_LEN {
        return Err(Error::long_counter_name(MAX_NAME_LEN));
    }
    let open = |relname: Name| Relation::open_named(SCHEMA, &relname, mode);
    let found = match open(Name::new(&sequence_name(name))) {
        None => unusual_sequence_name(name)?.and_then(open),
        found => found,
    };
    found.map(|it| Sequence::new(it).ok_or_else(|| Error::not_a_counter(name))).transpose()
}

/// A sequence may have been renamed to the full length, which `counter_create` would hash.
/// And a restore into another encoding changes the length and the hash of a name that is not
/// ASCII, so that its sequence has the hash of the old bytes, or a name that was cut short.
#[cold]
fn unusual_sequence_name(name: &[u8]) -> Result<Option<Name>> {
    let Some(schema) = relation::schema(SCHEMA) else { return Ok(None) };
    let if_listed = |oid: Oid, relname: Name| {
        let (label, own) = (label::read(oid), relname.to_bytes());
        (label.as_ref().and_then(|it| it.name_for(own)).unwrap_or(own) == name).then_some(relname)
    };
    let mut cuts = cut_names(name).map(Name::new);
    match cuts.find_map(|cut| if_listed(relation::find(schema, &cut)?, cut)) {
        None if !name.is_ascii() => match registry::sequence(name)? {
            None => classes::find_by_initial(schema, b'#', if_listed),
            registered => Ok(registered),
        },
        found => Ok(found),
    }
}

pub fn open(name: &[u8], mode: u32) -> Result<Sequence> {
    find(name, mode)?.ok_or_else(|| Error::unknown_counter(name))
}

fn open_logged(name: &[u8], mode: u32, privileges: u32) -> Result<Sequence> {
    require_coordinator("use a counter")?;
    let sequence = open(name, mode)?;
    if !sequence.allows(backend::current_role(), privileges) {
        return Err(Error::counter_not_allowed(name));
    }
    if !sequence.is_logged() {
        return Err(Error::counter_unlogged(name));
    }
    Ok(sequence)
}

/// The sequence, if the caller may move it forward and we can do so safely.
pub fn open_to_take(name: &[u8]) -> Result<(Sequence, Rules)> {
    let sequence = open_logged(name, pg_sys::RowExclusiveLock, TO_TAKE)?;
    let options = sequence.options();
    if sequence.is_provisional() {
        return Err(Error::counter_altered(name));
    }
    if options.increment < 0 {
        return Err(Error::counter_descends(name));
    }
    Ok((sequence, Rules { increment: options.increment, max: options.max }))
}

/// The highest value taken.
pub fn current(name: &[u8]) -> Result<Option<i64>> {
    Stored::highest_taken(&open_logged(name, pg_sys::AccessShareLock, TO_READ)?)
}

/// The same for a listing, where a counter that is gone or can't be read is no error.
pub fn current_of(oid: Oid) -> Result<Option<i64>> {
    Sequence::open(oid, pg_sys::AccessShareLock)
        .filter(|it| it.is_logged() && it.allows(backend::current_role(), TO_READ))
        .map_or(Ok(None), |sequence| Stored::highest_taken(&sequence))
}
