//! New IDs.

use pgrx::iter::SetOfIterator;
use pgrx::pg_extern;
use snowflake_arith::error::within;
use snowflake_arith::ids::Kind;

use crate::errors::OrRaise;
use crate::ids;

const MAX_MANY: i64 = 100_000_000;

#[pg_extern(sql = false)]
fn snowflake_next() -> i64 {
    ids::next(Kind::Plain, 0).or_raise()
}

#[pg_extern(sql = false)]
fn snowflake_next_many(n: i32) -> SetOfIterator<'static, i64> {
    let n = within("n", n.into(), 0..=MAX_MANY).or_raise();
    SetOfIterator::new(ids::Many::new(n).map(OrRaise::or_raise))
}

#[pg_extern(sql = false)]
fn snowflake_last() -> i64 {
    ids::last().or_raise()
}

#[pg_extern(sql = false)]
fn gene_next(key: i64) -> i64 {
    ids::next(Kind::Gene, key).or_raise()
}

#[pg_extern(sql = false)]
fn seed_marks() {
    ids::seed_marks().or_raise();
}

/// An event trigger.
#[pg_extern(sql = false)]
fn level_kinds() {
    ids::level_kinds();
}
