//! What the catalogs say of a table that is partitioned by gene.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};
use snowflake_arith::gene;
use snowflake_arith::layout::Field;

use super::nodes::{Column, Expr, Shape, cells};

pub struct GeneTable {
    /// The partition key.
    pub key: Expr,
    /// The columns that a constraint gives the same gene. Never empty.
    pub partners: Vec<Column>,
    /// Where those keep their gene.
    pub partner_gene: Field,
    /// The operator "has the gene", from the key's type to `oid`, in its family.
    pub has_gene: Oid,
}

impl GeneTable {
    /// `None` unless inference applies. Most tables are turned away by the first
    /// test, without a look at the catalogs.
    ///
    /// # Safety
    /// `rel` is the planner's relation for the locked table `oid`, and `scheme`
    /// is its partitioning scheme.
    pub unsafe fn read(
        rel: &pg_sys::RelOptInfo,
        scheme: &pg_sys::PartitionSchemeData,
        oid: Oid,
    ) -> Option<Self> {
        // SAFETY: a scheme has a family and a type, and `rel` a list of
        // expressions, for each key column, of which there is one at least.
        let (family, key_type, key) =
            unsafe { (*scheme.partopfamily, *scheme.partopcintype, cells(*rel.partexprs).next()?) };
        if family.to_u32() < pg_sys::FirstNormalObjectId || scheme.partnatts != 1 {
            return None;
        }
        let (by_id, schema, has_gene) = gene_family(family, key_type)?;
        // SAFETY: the key is an expression of `rel`.
        let key = unsafe { Expr::new::<pg_sys::Node>(key) }?;
        let key_number = key.column()?.number;

        // SAFETY: the caller's promise.
        let (checks, not_null) = unsafe { constraints(oid) };
        // A NULL passes any CHECK, and sits in the first partition.
        let is_not_null = |number| not_null.contains(&number);
        let partners: Vec<_> = checks
            .into_iter()
            .flat_map(|check| matched_pairs(check, schema))
            .map(|(id, key)| if by_id { (id, key) } else { (key, id) })
            .filter(|&(ours, other)| ours == key_number && is_not_null(ours) && is_not_null(other))
            .map(|(_, number)| Column { relation: rel.relid as i32, number })
            .collect();
        let partner_gene = if by_id { gene::IN_KEY } else { gene::IN_ID };
        (!partners.is_empty()).then_some(GeneTable { key, partners, partner_gene, has_gene })
    }
}

/// If `family` is one of ours: whether it is the one for IDs, the extension's
/// schema, and its operator for `key_type`. Only a superuser could make a lookalike.
fn gene_family(family: Oid, key_type: Oid) -> Option<(bool, Oid, Oid)> {
    // SAFETY: catalog lookups. The tuple is read before it is released.
    unsafe {
        let cache = SysCacheIdentifier::OPFAMILYOID as i32;
        let tuple = pg_sys::SearchSysCache1(cache, family.into()).as_mut()?;
        let form = *pg_sys::GETSTRUCT(tuple).cast::<pg_sys::FormData_pg_opfamily>();
        pg_sys::ReleaseSysCache(tuple);
        let by_id = match CStr::from_ptr(form.opfname.data.as_ptr()).to_bytes() {
            b"gene_id_ops" => true,
            b"gene_key_ops" => false,
            _ => return None,
        };
        let operator = pg_sys::get_opfamily_member(family, key_type, pg_sys::OIDOID, 1);
        (operator != pg_sys::InvalidOid).then_some((by_id, form.opfnamespace, operator))
    }
}

/// The table's validated CHECK expressions, and its columns that can't be null.
/// Changing either invalidates the table's cached plans.
///
/// # Safety
/// The caller holds a lock on the table.
unsafe fn constraints(oid: Oid) -> (Vec<Expr>, Vec<i16>) {
    // SAFETY: the caller's promise. Nothing between opening and closing reads a
    // catalog, so no invalidation can replace the descriptor under us.
    unsafe {
        let table = pg_sys::table_open(oid, pg_sys::NoLock as i32);
        let row_type = (*table).rd_att;
        let checks = (*row_type).constr.as_ref().map_or(Vec::new(), |all| {
            let checks = (0..all.num_check as usize).map(|i| &*all.check.add(i));
            let valid = checks.filter(|check| check.ccvalid);
            valid.filter_map(|check| Expr::new(pg_sys::stringToNode(check.ccbin))).collect()
        });
        let numbers = 1..=(*row_type).natts as i16;
        let not_null = numbers.filter(|&n| is_not_null(row_type, n as usize - 1)).collect();
        pg_sys::table_close(table, pg_sys::NoLock as i32);
        (checks, not_null)
    }
}

/// # Safety
/// `row_type` is a table's descriptor, with more than `index` columns.
unsafe fn is_not_null(row_type: pg_sys::TupleDesc, index: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        // From 18 on, NOT NULL may be NOT VALID.
        #[cfg(feature = "pg18")]
        return (*(*row_type).compact_attrs.as_ptr().add(index)).attnullability as u8
            == pg_sys::ATTNULLABLE_VALID;
        #[cfg(not(feature = "pg18"))]
        return (*(*row_type).attrs.as_ptr().add(index)).attnotnull;
    }
}

/// The column numbers in each `gene_matches(id, key)` that `check` requires.
fn matched_pairs(check: Expr, schema: Oid) -> Vec<(i16, i16)> {
    super::nodes::check_stack_depth();
    match check.shape() {
        Shape::And(arms) => arms.into_iter().flat_map(|arm| matched_pairs(arm, schema)).collect(),
        Shape::Call(function, args) if is_gene_matches(function, schema) => {
            let number = |arg: usize| Some(args.get(arg)?.column()?.number);
            number(0).zip(number(1)).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

/// By schema, name and signature, so that nobody's overload can pass for it.
fn is_gene_matches(function: Oid, schema: Oid) -> bool {
    let (mut types, mut count) = (std::ptr::null_mut(), 0);
    // SAFETY: a constraint keeps its function in the catalogs, so the lookups
    // succeed; `types` gets `count` entries.
    unsafe {
        pg_sys::get_func_signature(function, &mut types, &mut count);
        std::slice::from_raw_parts(types, count as usize) == [pg_sys::INT8OID; 2]
            && pg_sys::get_func_namespace(function) == schema
            && CStr::from_ptr(pg_sys::get_func_name(function)) == c"gene_matches"
    }
}
