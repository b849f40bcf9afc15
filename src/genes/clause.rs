//! Building the clause "the partition key has one of these genes".
//!
//! A gene goes into it as an `oid`. Pruning hashes a value with the family's
//! function for its type, and for a bigint that would look for the gene in the
//! wrong bits. Genes that share a partition are named once, by their remainder.
//!
//! Some values turn out to say nothing: one that fails, or an old ID that the CHECK exempts. Pruning
//! has no way to be told "any partition" at run time, except by a gene for each. So the first
//! element notes whether there is such a value, and the next ones are those genes or else nulls,
//! which choose none. Pruning works the elements out in their order, with nothing in between.

use std::cell::Cell;

use pgrx::pg_sys::{self, BOOLOID, INT8OID, OIDOID, Oid};
use snowflake_arith::genes::gene::{self, GENES};

use super::infer::{Genes, MAX_STABLE, Meaning};
use crate::pg::catalog;
use crate::pg::catalog::expr::Expr;
use crate::pg::planner::Query;
use crate::pg::planner::build::{self, NewExpr, call, constant};

thread_local! {
    /// The note of the clause that pruning is working out.
    pub static IS_IN_DOUBT: Cell<bool> = const { Cell::new(true) };
}

/// `key has_gene ANY (ARRAY[...])`, which is right for partitions whose moduli divide
/// `modulus`. `None` if working it out would cost more than it saves, or might fail.
pub fn has_gene(
    query: Query,
    key: NewExpr,
    operator: Oid,
    genes: &Genes,
    modulus: i64,
) -> Option<NewExpr> {
    let modulus = modulus.min(GENES);
    let (mut allowed, mut doubts) = (Vec::new(), Vec::new());
    for &(value, meaning) in &genes.stable {
        let early = query.early(value)?;
        let value = early.value.expr();
        // A plan follows the changes of only those parameters that its scans have too.
        (!(early.has_left_subquery && value.has_outer_parameter())).then_some(())?;
        allowed.extend(allowed_by(value, meaning, modulus));
        (allowed.len() <= MAX_STABLE).then_some(())?;
        doubts.extend(early.is_attempt.then(|| build::is_null(build::copy(value))));
        doubts.extend(meaning.from.map(|bound| {
            call(pg_sys::F_INT8LT, BOOLOID, [build::bigint(value), constant(INT8OID, bound)])
        }));
    }
    let stable = all_if_any(doubts, modulus)?.into_iter().chain(allowed);
    let known = genes.known.remainders(modulus);
    let known = known.iter().map(|gene| constant(OIDOID, gene));
    let array = build::array(OIDOID, stable.chain(known));
    // Pruning at plan time looks at nothing but a Const.
    let array = if genes.stable.is_empty() { build::folded(array) } else { array };
    Some(build::any(key, operator, array))
}

/// A gene for each partition that the genes of the value's shard are in.
fn allowed_by(value: Expr, meaning: Meaning, modulus: i64) -> impl Iterator<Item = NewExpr> {
    let apply = |function, left, right| call(function, INT8OID, [left, constant(INT8OID, right)]);
    gene::shard_offsets(meaning.shards, modulus).map(move |offset| {
        let mut gene = apply(pg_sys::F_INT8AND, meaning.form.as_key(value), gene::IN_KEY.max());
        if meaning.shards < GENES {
            gene = apply(pg_sys::F_INT8PL, apply(pg_sys::F_INT8MOD, gene, meaning.shards), offset);
        }
        call(pg_sys::F_OID.to_u32(), OIDOID, [gene])
    })
}

/// Elements that are a gene for every partition if one of `doubts` holds, and else nulls.
fn all_if_any(doubts: Vec<NewExpr>, modulus: i64) -> Option<Vec<NewExpr>> {
    if doubts.is_empty() {
        return Some(Vec::new());
    }
    let note = catalog::internal_function(c"note_doubt", &[BOOLOID])?;
    let if_noted = catalog::internal_function(c"gene_if_in_doubt", &[OIDOID])?;
    let genes = (0..modulus).map(|gene| call(if_noted, OIDOID, [constant(OIDOID, gene)]));
    Some([call(note, OIDOID, [build::or(doubts)])].into_iter().chain(genes).collect())
}
