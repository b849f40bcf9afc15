//! Clearing expired claims away, faster than new ones are made.

use std::cell::Cell;

use pgrx::pg_sys::{LocalTransactionId, Oid};

use super::table::{BY_EXPIRY, EXPIRES_AT, LOCK};
use crate::errors::{OrRaise, Result};
use crate::ids::credible_now;
use crate::pg::backend::{self, Statement};
use crate::pg::datum::Timestamp;
use crate::pg::storage::table::{Is, Table, Value, View};

/// A transaction clears up to this many rows, and two more for each that it has added.
const BASE_ALLOWANCE: u64 = 1000;

thread_local! {
    /// The last transaction to add rows, and how many.
    static ADDED: Cell<Option<(LocalTransactionId, u64)>> = const { Cell::new(None) };
}

pub fn count_new_row(claims: Oid) {
    let transaction = Statement::current().transaction;
    let before = ADDED.get().filter(|added| added.0 == transaction).map_or(0, |added| added.1);
    ADDED.set(Some((transaction, before + 1)));
    if before == 0 {
        backend::before_commit(move || sweep(claims, credible_now()).or_raise());
    }
}

/// Waits for nobody. The table may be gone by now, or our lock lost with a savepoint.
fn sweep(claims: Oid, now: Timestamp) -> Result<()> {
    let (Some((_, added)), Some(claims)) = (ADDED.take(), Table::open_if_free(claims, LOCK)) else {
        return Ok(());
    };
    let mut allowance = BASE_ALLOWANCE + 2 * added;
    let expired = [(EXPIRES_AT, Is::AtMost, Value::Time(now))];
    claims.find_map(BY_EXPIRY, View::Latest, expired, |row| {
        claims.delete(row.place(), false);
        allowance -= 1;
        Ok((allowance == 0).then_some(()))
    })?;
    Ok(())
}
