//! Reading and writing the label in a sequence's comment.

use pgrx::pg_sys::Oid;
use snowflake_arith::counters::counter_label::{self, Label};

use super::registry;
use crate::errors::{Error, Result};
use crate::pg::storage::{Relation, Sequence, relation};

pub fn read(sequence: Oid) -> Option<Label> {
    relation::comment(sequence, Label::find)
}

/// The rest of the comment stays. The caller holds ShareUpdateExclusiveLock or more.
pub fn write(sequence: &Relation, label: &Label) {
    relation::comment(sequence.oid(), |old| sequence.set_comment(|put| label.write_into(old, put)));
}

/// The segment that `counter_create` last set, unless a restore has lost it.
pub fn recorded_segment(sequence: &Sequence, name: &[u8]) -> Result<Option<u32>> {
    // Opening the registry also brings us up to date with others' comments.
    let registered = registry::segment(name)?;
    Ok(read(sequence.oid()).map(|label| label.segment).or(registered))
}

/// How many values to reserve at a time.
pub fn segment(sequence: &Sequence, name: &[u8]) -> Result<u32> {
    Ok(counter_label::segment(recorded_segment(sequence, name)?, sequence.options().cache))
}

pub fn record(sequence: &Relation, name: &[u8], segment: u32) -> Result<()> {
    if registry::is_in_use() {
        return Err(Error::update_needed());
    }
    write(sequence, &Label::new(name, segment));
    Ok(())
}
