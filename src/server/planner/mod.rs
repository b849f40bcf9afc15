//! Finding a row's partition from the column that it is not partitioned by.
//!
//! A table is partitioned by the gene of one column, and a constraint says that
//! another column has the same gene. A condition `other = x` then implies
//! "the partition key has the gene of x". That is an operator in the key's
//! family, so PostgreSQL's own pruning understands it.
//!
//! Such a clause is only ever shown to the pruning code, which reads the
//! parent's `baserestrictinfo` at two moments:
//!
//! 1. Before the partitions are opened, for constants. We add those clauses when
//!    the parent is set up, and take them out when its first partition is, just
//!    before the partition would inherit them.
//! 2. When the Append node is built, for values known only at run time. We add
//!    those once all partitions have their paths.
//!
//! So no scan evaluates our clause, no estimate counts it twice, and foreign
//! servers are sent the query as the user wrote it.

mod clause;
mod infer;
mod nodes;
mod quals;
mod table;

use std::cell::Cell;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, Index, Oid, PlannerInfo, RangeTblEntry, RelOptInfo, RelOptKind};

use self::nodes::{Expr, Value, cells};
use self::table::GeneTable;
use super::guc::GENE_ROUTING;

/// The security level of our clauses, by which we know them again. Real levels
/// count the layers of row security, and come nowhere near.
const OURS: Index = Index::MAX;

thread_local! {
    static NEXT_RELATION_INFO: Cell<pg_sys::get_relation_info_hook_type> = const { Cell::new(None) };
    static NEXT_PATHLIST: Cell<pg_sys::set_rel_pathlist_hook_type> = const { Cell::new(None) };
}

/// Without preloading, this runs when the planner loads the support function of
/// a partition key, which it does before it calls the first hook for that table.
pub fn init() {
    // SAFETY: reads and writes globals, as every extension with a hook does.
    unsafe {
        NEXT_RELATION_INFO.set(pg_sys::get_relation_info_hook);
        NEXT_PATHLIST.set(pg_sys::set_rel_pathlist_hook);
        pg_sys::get_relation_info_hook = Some(on_relation_info);
        pg_sys::set_rel_pathlist_hook = Some(on_pathlist);
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn on_relation_info(
    root: *mut PlannerInfo,
    oid: Oid,
    inherits: bool,
    rel: *mut RelOptInfo,
) {
    // SAFETY: the planner passes a `rel` that it is building under `root`. A
    // member of an append relation has its entry in `append_rel_array`, and its
    // parent is built.
    unsafe {
        if let Some(next) = NEXT_RELATION_INFO.get() {
            pg_sys::ffi::pg_guard_ffi_boundary(|| next(root, oid, inherits, rel));
        }
        if (*rel).reloptkind == RelOptKind::RELOPT_OTHER_MEMBER_REL {
            let link = *(*root).append_rel_array.add((*rel).relid as usize);
            withdraw(*(*root).simple_rel_array.add((*link).parent_relid as usize));
        } else if let Some(table) = gene_table(root, rel, oid) {
            let quals = quals::in_join_tree(root, (*rel).relid);
            offer(root, rel, &table, &quals, |values| values.iter().all(Value::is_constant));
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn on_pathlist(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    index: Index,
    entry: *mut RangeTblEntry,
) {
    // SAFETY: the planner passes a `rel` of `root`, and its range table entry.
    unsafe {
        if let Some(next) = NEXT_PATHLIST.get() {
            pg_sys::ffi::pg_guard_ffi_boundary(|| next(root, rel, index, entry));
        }
        if let Some(table) = gene_table(root, rel, (*entry).relid) {
            let quals = quals::of_relation(rel);
            offer(root, rel, &table, &quals, |values| !values.iter().all(Value::is_constant));
        }
    }
}

/// # Safety
/// `rel` is a live relation of `root`; if it is a table, `oid` is its OID.
unsafe fn gene_table(root: *mut PlannerInfo, rel: *mut RelOptInfo, oid: Oid) -> Option<GeneTable> {
    // SAFETY: the caller's promise. A partitioning scheme lives as long as `rel`,
    // and the planner holds a lock on the table.
    unsafe {
        let scheme = (*rel).part_scheme.as_ref()?;
        let wanted = (*rel).reloptkind == RelOptKind::RELOPT_BASEREL
            && GENE_ROUTING.get()
            && !is_locking_cursor(root);
        if wanted { GeneTable::read(&*rel, scheme, oid) } else { None }
    }
}

/// Whether this may be a cursor FOR UPDATE, which is planned for a fraction of
/// its rows. `WHERE CURRENT OF` fails unless such a cursor opens every partition
/// that the statement using it does.
///
/// # Safety
/// `root` is planning a query's scans.
unsafe fn is_locking_cursor(root: *mut PlannerInfo) -> bool {
    // SAFETY: the caller's promise.
    let (root, query) = unsafe { (&*root, &*(*root).parse) };
    query.hasForUpdate && root.tuple_fraction > 0.0 && query.limitCount.is_null()
}

/// Adds a clause to `rel` for each `wanted` inference from `quals`.
///
/// # Safety
/// `rel` is the relation of `root` that `table` was read from.
unsafe fn offer(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    table: &GeneTable,
    quals: &[Expr],
    wanted: impl Fn(&[Value]) -> bool,
) {
    for values in infer::value_lists(quals, &table.partners).iter().filter(|v| wanted(v)) {
        let clause = clause::has_gene(table, values);
        let none = std::ptr::null_mut();
        // SAFETY: the clause is a new boolean expression over `rel` alone.
        unsafe {
            #[cfg(feature = "pg15")]
            let info =
                pg_sys::make_restrictinfo(root, clause, true, false, false, OURS, none, none, none);
            #[cfg(not(feature = "pg15"))]
            let info = pg_sys::make_restrictinfo(
                root, clause, true, false, false, false, OURS, none, none, none,
            );
            (*rel).baserestrictinfo = pg_sys::lappend((*rel).baserestrictinfo, info.cast());
        }
    }
}

/// Takes our clauses out of `parent`.
///
/// # Safety
/// `parent` is a live relation, and nobody is walking its `baserestrictinfo`.
unsafe fn withdraw(parent: *mut RelOptInfo) {
    // SAFETY: the caller's promise; that list holds only RestrictInfos.
    unsafe {
        let list = &mut (*parent).baserestrictinfo;
        let is_ours = |info: &*mut pg_sys::RestrictInfo| (**info).security_level == OURS;
        loop {
            let Some(info) = cells(*list).find(is_ours) else { break };
            *list = pg_sys::list_delete_ptr(*list, info.cast());
        }
    }
}
