//! Building the clause "the partition key has one of these genes".
//!
//! A gene goes into it as an `oid`. Pruning hashes a value with the family's
//! function for its type, and for a bigint that would look for the gene in the
//! wrong bits. Genes that share a partition are named once, by their remainder.

use pgrx::pg_sys::{self, BOOLOID, INT8OID, OIDOID, Oid};
use snowflake_arith::genes::gene::{self, GENES};

use super::infer::{Genes, MAX_STABLE, Meaning};
use crate::pg::catalog::expr::Expr;
use crate::pg::planner::build::{self, NewExpr, call, constant};

/// `key has_gene ANY (ARRAY[...])`, which is right for partitions whose moduli divide
/// `modulus`. `None` if working it out would cost more than it saves.
pub fn has_gene(key: NewExpr, operator: Oid, genes: &Genes, modulus: i64) -> Option<NewExpr> {
    let modulus = modulus.min(GENES);
    if genes.stable.iter().filter(|(_, meaning)| meaning.from.is_some()).count() > 1 {
        return None;
    }
    let stable = genes.stable.iter().flat_map(|&(value, meaning)| {
        allowed_by(value, meaning, modulus).chain(all_if_exempt(value, meaning, modulus))
    });
    let stable: Vec<_> = stable.take(2 * MAX_STABLE).collect();
    if stable.len() == 2 * MAX_STABLE {
        return None;
    }
    let known = genes.known.remainders(modulus);
    let known = known.iter().map(|gene| constant(OIDOID, gene));
    let array = build::oid_array(stable.into_iter().chain(known));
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

/// A gene for every partition if the value is one that the CHECK exempts, and else nulls,
/// which choose none. Pruning has no shorter way to say "any partition" at run time.
fn all_if_exempt(value: Expr, meaning: Meaning, modulus: i64) -> impl Iterator<Item = NewExpr> {
    meaning.from.into_iter().flat_map(move |bound| {
        (0..modulus).map(move |gene| {
            let operands = [build::bigint(value), constant(INT8OID, bound)];
            build::only_if(call(pg_sys::F_INT8LT, BOOLOID, operands), constant(OIDOID, gene))
        })
    })
}
