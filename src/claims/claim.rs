//! Deciding one claim.

use pgrx::datum::{Interval, clock_timestamp};

use super::sweep;
use super::table::{self, BY_KEY, EXPIRES_AT, ID, SCOPE};
use crate::errors::{Error, Result};
use crate::ids::credible_now;
use crate::pg::backend;
use crate::pg::backend::lock::Writer;
use crate::pg::datum::Timestamp;
use crate::pg::storage::table::{Is, Place, Row, Value, View};

const MAX_SCOPE_LEN: usize = 200;
const MAX_YEARS: i32 = 100;

/// The claim that an ID has already.
enum Earlier {
    /// This transaction has yet to commit or roll back.
    Undecided(Writer),
    Expired(Place),
    InForce,
}

/// Whether the caller is the first to claim `id`.
///
/// Claims expire by `credible_now`, so that a clock that jumps ahead ends none early. A new one
/// is dated by the wall clock, which is all that a restart or another server has to go by.
pub fn claim(scope: &[u8], id: i64, ttl: Interval) -> Result<bool> {
    if scope.len() > MAX_SCOPE_LEN {
        return Err(Error::long_scope(MAX_SCOPE_LEN));
    }
    if ttl <= Interval::from_years(0) || ttl > Interval::from_years(MAX_YEARS) {
        return Err(Error::bad_ttl(&ttl.to_string(), MAX_YEARS));
    }
    backend::check_transactional("claim an ID")?;

    let claims = table::open()?;
    let (scope_value, id_value) = (Value::Text(scope), Value::Bigint(id));
    let key = [(SCOPE, Is::Equal, scope_value), (ID, Is::Equal, id_value)];
    loop {
        let (now, expiry) = (credible_now(), Timestamp((clock_timestamp() + ttl).into()));
        match claims.find_map(BY_KEY, View::Dirty, key, |row| judge(row, id, now).map(Some))? {
            Some(Earlier::Undecided(rival)) => rival.wait(),
            Some(Earlier::Expired(place)) => claims.delete(place, true),
            Some(Earlier::InForce) => return Ok(false),
            // The primary key decides a race, and the loser looks again.
            None if claims.insert([scope_value, id_value, Value::Time(expiry)])? => {
                sweep::count_new_row(claims.oid());
                return Ok(true);
            }
            None => {}
        }
        backend::check_for_interrupts();
    }
}

fn judge(row: Row, id: i64, now: Timestamp) -> Result<Earlier> {
    if let Some(rival) = row.writer {
        Ok(Earlier::Undecided(rival))
    } else if row.time(EXPIRES_AT)? <= now {
        Ok(Earlier::Expired(row.place()))
    } else if row.is_hidden_by_isolation() {
        // As for ON CONFLICT DO NOTHING: the caller would not find the winner's other rows.
        Err(Error::claimed_since_snapshot(id))
    } else {
        Ok(Earlier::InForce)
    }
}
