//! Claims on IDs from outside generators.

use pgrx::datum::Interval;
use pgrx::pg_extern;

use super::claim::claim;
use crate::counters;
use crate::errors::OrRaise;
use crate::pg::datum::Text;

#[pg_extern(sql = false)]
fn snowflake_claim(scope: Text, id: i64, ttl: Interval) -> bool {
    counters::require_admission("claim an ID").or_raise();
    claim(scope.bytes(), id, ttl).or_raise()
}
