//! Keeping counters whole through the plain SQL that a restore or a user runs on them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CStr, CString};

use pgrx::pg_sys::{self, Oid};
use snowflake_arith::counters::counter_label::{Label, MAX_LABELLED_LEN};

use super::label;
use super::lookup::{SCHEMA, require_admission};
use super::stored::{self, Stored};
use crate::errors::{Error, Result};
use crate::pg::backend::{self, role};
use crate::pg::commands::ddl::Target;
use crate::pg::commands::event::{Command, Event, Moment};
use crate::pg::storage::{Name, Sequence, relation};

thread_local! {
    /// The floor of each counter that this session has removed with DROP SEQUENCE.
    /// `pg_restore --clean` does that, and then creates it again with the dump's value.
    static DROPPED: RefCell<HashMap<CString, i64>> = RefCell::default();

    /// The label of each counter whose comment is being replaced.
    static DISPLACED: RefCell<HashMap<Oid, Label>> = RefCell::default();
}

/// Lets the next counter with this sequence's name start afresh.
pub fn forget(sequence: &CStr) {
    DROPPED.with_borrow_mut(|dropped| dropped.remove(sequence));
}

/// Does our part of a command on counters' sequences. It runs with the caller's rights, and
/// touches only what the caller owns or may drop. For the rest, the command itself is going to fail.
pub fn observe(event: &Event) -> Result<()> {
    event.for_each_sequence(|moment, command, oid| {
        // No lock here is stronger than the one that the command itself takes.
        let is_allowed =
            is_our_counter(oid) || matches!(command, Command::Drop) && is_in_our_schema(oid);
        let open = |mode| is_allowed.then(|| Sequence::open(oid, mode)).flatten();
        match (moment, command) {
            (Moment::Before, Command::Drop) => {
                open(pg_sys::AccessExclusiveLock).inspect(keep_floor);
            }
            (Moment::After, Command::Create) => {
                open(pg_sys::RowExclusiveLock).as_ref().map_or(Ok(()), put_floor_back)?;
            }
            (Moment::After, Command::Alter | Command::Restart) => {
                if let Some(sequence) =
                    open(pg_sys::RowExclusiveLock).filter(Sequence::is_provisional)
                {
                    stored::settle_floor(&sequence, matches!(command, Command::Alter))?;
                }
            }
            (Moment::Before, Command::Comment) => {
                open(pg_sys::ShareUpdateExclusiveLock).inspect(keep_label);
            }
            (Moment::After, Command::Comment) => {
                open(pg_sys::ShareUpdateExclusiveLock).as_ref().map_or(Ok(()), settle_label)?;
            }
            _ => {}
        }
        Ok(())
    })
}

/// Takes no lock, so that a stranger can't make others queue.
fn is_our_counter(oid: Oid) -> bool {
    relation::schema(SCHEMA).is_some_and(|schema| relation::is_ours_in(schema, oid))
}

/// Whether a relation is among the counters, and the caller owns their schema. Takes no lock either.
fn is_in_our_schema(oid: Oid) -> bool {
    relation::schema(SCHEMA)
        .is_some_and(|schema| relation::is_in(schema, oid) && role::owns_schema(schema))
}

/// What lies below a counter's start counts as given. A damaged page must not stop a drop.
fn keep_floor(sequence: &Sequence) {
    sequence.hold_lock();
    let (name, counter) = (sequence.name(), Stored::read(sequence).ok());
    match counter.and_then(|counter| counter.value.checked_sub((!counter.started).into())) {
        Some(floor) => _ = DROPPED.with_borrow_mut(|all| all.insert((*name).into(), floor)),
        None => forget(&name),
    }
}

/// The entry stays, in case this transaction rolls back and the restore is tried again.
fn put_floor_back(sequence: &Sequence) -> Result<()> {
    match DROPPED.with_borrow(|dropped| dropped.get(&*sequence.name()).copied()) {
        Some(floor) => stored::set_floor(sequence, floor),
        None => Ok(()),
    }
}

fn keep_label(sequence: &Sequence) {
    sequence.hold_lock();
    let label = label::read(sequence.oid());
    DISPLACED.with_borrow_mut(|displaced| match label {
        Some(label) => displaced.insert(sequence.oid(), label),
        None => displaced.remove(&sequence.oid()),
    });
}

/// Puts the label back if the new comment has none. A new label may give the counter another
/// name, which takes the same privilege as renaming its sequence.
fn settle_label(sequence: &Sequence) -> Result<()> {
    let (old, own) =
        (DISPLACED.with_borrow_mut(|all| all.remove(&sequence.oid())), sequence.name());
    let name_in = |label: &Label| label.name_for(own.to_bytes()).map(Vec::from);
    match (old, label::read(sequence.oid())) {
        (Some(old), None) => label::write(sequence, &old),
        (old, Some(new))
            if name_in(&new).is_some_and(|name| old.as_ref().and_then(name_in) != Some(name)) =>
        {
            require_admission("name a counter")?;
        }
        _ => {}
    }
    Ok(())
}

/// Makes a row of 0.1.0's registry into a label. The row is of no use if its sequence is
/// gone, has a label already, or is not the caller's.
pub fn convert(name: &[u8], sequence_name: &[u8], segment: u32) -> Result<()> {
    backend::check_transactional("label a counter")?;
    if name.len() > MAX_LABELLED_LEN {
        return Err(Error::long_counter_name(MAX_LABELLED_LEN));
    }
    let target = Target { schema: SCHEMA, name: &Name::new(sequence_name) };
    let Some(sequence) = relation::schema(SCHEMA)
        .and_then(|schema| relation::find(schema, target.name))
        .filter(|&oid| is_our_counter(oid) && label::read(oid).is_none())
        .and_then(|oid| Sequence::open(oid, pg_sys::ShareUpdateExclusiveLock))
    else {
        return Ok(());
    };
    require_admission("name a counter")?;
    sequence.hold_lock();
    label::write(&sequence, &Label::new(name, segment));
    match Stored::highest_taken(&sequence) {
        Ok(Some(highest)) => {
            stored::set_floor(&sequence, highest)?;
            if highest > sequence.options().max {
                Error::counter_past_maximum(name, highest).warn();
            }
        }
        Ok(None) => stored::settle_floor(&sequence, false)?,
        // One damaged page must not stop the update.
        Err(_) => {}
    }
    drop(sequence);
    target.show_to_database_owner()
}
