//! Knowing our own functions in an expression.

use pgrx::pg_sys::{INT4OID, INT8OID, Oid, TEXTOID, UUIDOID};

use crate::pg::catalog;
use crate::pg::catalog::expr::Expr;

/// A call of one of our functions, with its arguments.
pub enum Called<'p> {
    Matches { id: Expr<'p>, key: Expr<'p> },
    Shard { id: Expr<'p>, shards: Expr<'p> },
    KeyShard { key: Expr<'p>, shards: Expr<'p> },
    Hash { function: Oid, value: Expr<'p> },
}

/// `schema` is the extension's. We go by schema, name and signature, so that nobody's
/// overload can pass for one of ours.
pub fn called(expr: Expr, schema: Oid) -> Option<Called> {
    let function = expr.function().filter(|f| !catalog::is_built_in(*f))?;
    let signature = catalog::signature(function).filter(|s| s.schema == schema)?;
    let two = || expr.arguments()?.exactly();
    match (signature.name.to_bytes(), &signature.arguments[..]) {
        (b"gene_matches", [INT8OID, INT8OID]) => two().map(|[id, key]| Called::Matches { id, key }),
        (b"gene_shard", [INT8OID, INT4OID]) => {
            two().map(|[id, shards]| Called::Shard { id, shards })
        }
        (b"gene_key_shard", [INT8OID, INT4OID]) => {
            two().map(|[key, shards]| Called::KeyShard { key, shards })
        }
        (b"gene_hash", [INT8OID | TEXTOID | UUIDOID]) => {
            expr.arguments()?.exactly().map(|[value]| Called::Hash { function, value })
        }
        _ => None,
    }
}
