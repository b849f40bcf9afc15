//! Taking values.

use snowflake_arith::counters::counter::{Counter, Rules};
use snowflake_arith::counters::counter_label::sequence_name;

use super::recent::{self, Shortcut};
use super::stored::{self, Stored};
use super::{label, lookup};
use crate::errors::{Error, Result};
use crate::pg::backend;
use crate::pg::storage::{changes, wal};

/// How many values are wanted, and in what form.
#[derive(Clone, Copy)]
pub enum Values {
    Any(i64),
    /// They must be consecutive, and the number after the last must be a bigint too.
    Range(i64),
}

impl Values {
    /// The count, and the rules to take it under. `None` if the counter can't give such values.
    fn under(self, rules: Rules) -> Option<(i64, Rules)> {
        match self {
            Values::Any(count) => Some((count, rules)),
            Values::Range(count) => (rules.increment == 1 || count == 1)
                .then_some((count, Rules { max: rules.max.min(i64::MAX - 1), ..rules })),
        }
    }
}

/// Takes the values, and returns the last.
pub fn take(name: &[u8], values: Values) -> Result<i64> {
    backend::check_writable("take counter values")?;
    take_reserved(name, values).map_or_else(|| open_and_take(name, values), Ok)
}

/// The quick way, while the values lie in the segment that we last saw reserved.
fn take_reserved(name: &[u8], values: Values) -> Option<i64> {
    let (Shortcut { bookmark, durable, rules, file, .. }, _lock) = recent::recall(name)?;
    let (count, rules) = values.under(rules)?;
    let mut page =
        bookmark.amend().filter(|it| it.lsn() == durable && wal::is_confirmed(durable))?;
    let taken = Stored::load(&mut page, file).counter.take(count, rules, 1)?;
    taken.reserve.is_none().then(|| {
        stored::store(&mut page, taken.counter, file);
        taken.counter.value
    })
}

fn open_and_take(name: &[u8], values: Values) -> Result<i64> {
    let since = changes::count();
    let (sequence, rules) = lookup::open_to_take(name)?;
    let (count, limits) = values.under(rules).ok_or_else(|| Error::counter_has_gaps(name))?;
    let file = sequence.file();

    // The segment is looked up only when one is to be reserved, and not under the page's lock.
    let mut segment = None;
    let (mut page, before, taken) = loop {
        let mut page = sequence.write()?;
        let before = Stored::load(&mut page, file);
        match before.counter.take(count, limits, segment.unwrap_or(1)) {
            Some(taken) if taken.reserve.is_none() || segment.is_some() => {
                break (page, before, taken);
            }
            Some(_) => drop(page),
            None => {
                drop(page);
                return Err(Error::counter_exhausted(name, rules.max, sequence.options().cycles));
            }
        }
        segment = Some(label::segment(&sequence, name)?);
    };
    if let Some(value) = taken.reserve {
        stored::log(&mut page, Counter { value, ..taken.counter }, file);
    }
    stored::store(&mut page, taken.counter, file);
    let (durable, bookmark) = (page.lsn(), sequence.bookmark(&page));
    drop(page);
    // The name, the privilege and the options may have changed since they were looked up. A name
    // that a comment gives can do so without our hearing of it.
    let is_lasting =
        changes::count() == since && *sequence.name().to_bytes() == *sequence_name(name);
    let shortcut = Shortcut { sequence: sequence.oid(), bookmark, durable, rules, file };
    drop(sequence);

    wal::make_durable(durable, drop);
    recent::remember(name, shortcut, is_lasting);
    if before.was_set_back {
        Error::counter_set_back(name, before.counter.value).warn();
    }
    Ok(taken.counter.value)
}
