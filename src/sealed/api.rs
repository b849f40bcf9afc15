//! IDs for the public. No key is kept from one call to the next.

use pgrx::pg_extern;
use snowflake_arith::sealed::Seal;

use crate::errors::OrRaise;
use crate::pg::datum::Text;

#[pg_extern(sql = false)]
fn snowflake_seal(id: i64, key: &[u8], prefix: Text) -> String {
    Seal::new(key, prefix.bytes()).or_raise().seal(id)
}

#[pg_extern(sql = false)]
fn snowflake_unseal(sealed: Text, key: &[u8], prefix: Text) -> Option<i64> {
    Seal::new(key, prefix.bytes()).or_raise().unseal(sealed.try_utf8()?)
}
