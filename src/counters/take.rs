//! Taking values.

use std::cell::RefCell;

use pgrx::pg_sys::{Oid, XLogRecPtr};
use snowflake_arith::counters::counter::{Counter, Rules};

use super::stored::{self, Stored};
use super::{label, lookup};
use crate::errors::{Error, Result};
use crate::pg::backend::{self, Statement};
use crate::pg::storage::page::Bookmark;
use crate::pg::storage::wal;

/// How many counters a transaction may keep locked.
const MAX_RECENT: usize = 16;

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

/// A statement, and the role whose privilege it has checked.
type User = (Statement, Oid);

/// A counter that this transaction has taken values from.
struct Recent {
    name: Vec<u8>,
    /// The last to do so.
    user: User,
    /// Set from a statement's second call on, with the sequence kept locked.
    shortcut: Option<Shortcut>,
}

#[derive(Clone, Copy)]
struct Shortcut {
    bookmark: Bookmark,
    /// The page's record that we have seen to be durable.
    durable: XLogRecPtr,
    rules: Rules,
    file: u32,
}

thread_local! {
    static RECENT: RefCell<Vec<Recent>> = const { RefCell::new(Vec::new()) };
}

/// Takes the values, and returns the last.
pub fn take(name: &[u8], values: Values) -> Result<i64> {
    backend::check_writable("take counter values")?;
    let user = (Statement::current(), backend::current_role());
    take_reserved(name, user, values).map_or_else(|| open_and_take(name, user, values), Ok)
}

/// The quick way, for a statement that keeps coming back to a counter, while the
/// values lie in the segment that it last saw reserved.
fn take_reserved(name: &[u8], user: User, values: Values) -> Option<i64> {
    let Shortcut { bookmark, durable, rules, file } = RECENT.with_borrow(|recent| {
        recent.iter().find(|recent| recent.user == user && recent.name == name)?.shortcut
    })?;
    let (count, rules) = values.under(rules)?;
    let mut page = bookmark.amend().filter(|page| page.lsn() == durable)?;
    let taken = Stored::load(&mut page, file).counter.take(count, rules, 1)?;
    taken.reserve.is_none().then(|| {
        stored::store(&mut page, taken.counter, file);
        taken.counter.value
    })
}

fn open_and_take(name: &[u8], user: User, values: Values) -> Result<i64> {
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

    let recent = remember(name, user);
    if recent.is_some() {
        sequence.stay_locked();
    }
    drop(sequence);
    wal::make_durable(durable, drop);
    if let Some(at) = recent {
        let shortcut = Shortcut { bookmark, durable, rules, file };
        RECENT.with_borrow_mut(|recent| recent[at].shortcut = Some(shortcut));
    }
    if before.was_set_back {
        Error::counter_set_back(name, before.counter.value).warn();
    }
    Ok(taken.counter.value)
}

/// Notes a use, and returns its place in `RECENT` if it repeats the last one.
fn remember(name: &[u8], user: User) -> Option<usize> {
    RECENT.with_borrow_mut(|recent| {
        recent.retain(|recent| recent.user.0.transaction == user.0.transaction);
        match recent.iter().position(|recent| recent.name == name) {
            Some(at) if recent[at].user == user => return Some(at),
            Some(at) => (recent[at].user, recent[at].shortcut) = (user, None),
            None if recent.len() == MAX_RECENT => {}
            None => recent.push(Recent { name: name.into(), user, shortcut: None }),
        }
        None
    })
}
