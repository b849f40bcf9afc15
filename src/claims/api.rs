//! Claims on IDs from outside generators.

use pgrx::pg_extern;

use super::claim::claim;
use crate::errors::OrRaise;
use crate::pg::datum::{Interval, Text};
use crate::{counters, ids};

#[pg_extern(sql = false)]
fn snowflake_claim(scope: Text, id: i64, ttl: Interval) -> bool {
    counters::require_admission("claim an ID").or_raise();
    claim(scope.bytes(), id, ttl, ids::credible_now).or_raise()
}
