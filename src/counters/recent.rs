//! The counters that this backend has lately taken values from.
//!
//! Finding a counter by its name and checking a role's privilege cost more than taking a value.
//! What they found holds for as long as the page's bookmark does, since any change to a relation
//! or a role voids that.

use std::cell::RefCell;

use pgrx::pg_sys::{Oid, XLogRecPtr};
use snowflake_arith::counters::counter::Rules;

use crate::pg::backend::lock::SequenceLock;
use crate::pg::backend::{self, Statement};
use crate::pg::storage::page::Bookmark;

/// This is also how many counters a transaction may keep locked.
const MAX_RECENT: usize = 16;

#[derive(Clone, Copy)]
pub struct Shortcut {
    pub sequence: Oid,
    pub bookmark: Bookmark,
    /// The page's record that we have seen to be on disk.
    pub durable: XLogRecPtr,
    pub rules: Rules,
    pub file: u32,
}

struct Recent {
    name: Vec<u8>,
    /// Whose privilege was checked.
    role: Oid,
    shortcut: Shortcut,
    /// Whether a later statement may use the shortcut.
    is_lasting: bool,
    /// The last that used it.
    statement: Statement,
    /// Whether that one has kept the sequence locked, as it does from its second call on.
    is_locked: bool,
}

thread_local! {
    static RECENT: RefCell<Vec<Recent>> = const { RefCell::new(Vec::new()) };
}

/// The current role's shortcut to a counter, whose sequence is locked while the result lives.
#[inline]
pub fn recall(name: &[u8]) -> Option<(Shortcut, Option<SequenceLock>)> {
    let (role, statement) = (backend::current_role(), Statement::current());
    RECENT.with_borrow_mut(|all| {
        let recent = all.iter_mut().find(|it| it.name == name).filter(|it| it.role == role)?;
        let is_again = recent.statement == statement;
        if is_again && recent.is_locked {
            return Some((recent.shortcut, None));
        }
        let lock = (is_again || recent.is_lasting)
            .then(|| SequenceLock::take(recent.shortcut.sequence))?;
        if is_again {
            lock.keep();
        }
        (recent.statement, recent.is_locked) = (statement, is_again);
        Some((recent.shortcut, Some(lock)))
    })
}

/// A counter gives its place to another only once its transaction is over.
pub fn remember(name: &[u8], shortcut: Shortcut, is_lasting: bool) {
    let (role, statement) = (backend::current_role(), Statement::current());
    RECENT.with_borrow_mut(|all| {
        let is_over = |it: &Recent| it.statement.transaction != statement.transaction;
        let own = all.iter().position(|it| it.name == name);
        if let Some(at) =
            own.or_else(|| all.iter().position(is_over).filter(|_| all.len() == MAX_RECENT))
        {
            all.remove(at);
        }
        if all.len() < MAX_RECENT {
            all.push(Recent {
                name: name.into(),
                role,
                shortcut,
                is_lasting,
                statement,
                is_locked: false,
            });
        }
    });
}
