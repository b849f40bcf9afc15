//! The queries that this backend has started, and whether they read any table.
//!
//! PostgreSQL keeps no list of them, and a hook of ours would have missed those that began before
//! the library was loaded. But each has a memory context, which starts with its executor's state.
//! A query that is not found there is taken to read a table.

use std::ffi::CStr;

use pgrx::pg_sys::{
    self, EState, FunctionScan, Limit, MemoryContext, ModifyTable, Node, NodeTag, Plan, Snapshot,
    ValuesScan,
};

use crate::pg::backend::portal;
use crate::pg::catalog;
use crate::pg::catalog::expr::{Expr, cells};
use crate::pg::catalog::stored::Action;

/// Whether all that have registered `snapshot` are known to read no row with it, as is so of
/// `SELECT f()`, `PERFORM f()` and `INSERT ... VALUES`.
///
/// # Safety
/// `snapshot` is live.
pub(in crate::pg) unsafe fn reads_nothing_with(snapshot: Snapshot) -> bool {
    // A query registers it twice: in its descriptor, and in its state.
    let by_queries = 2 * of_queries_that_only_call().iter().filter(|&&it| it == snapshot).count();
    // SAFETY: the caller's promise.
    let by_all = unsafe { (*snapshot).regd_count } as usize;
    by_all == by_queries + usize::from(portal::holds_for_result(snapshot))
}

/// Their snapshots. We look only where an error leaves no state behind, since that could have
/// outlived its plan: in a running portal, in SPI, and in the SQL functions of a query found there.
fn of_queries_that_only_call() -> Vec<Snapshot> {
    // SAFETY: the contexts are live, and each has a name. Those of executors are all made alike,
    // so the first allocation is at the same place in the block that each begins with.
    unsafe {
        let sample = pg_sys::CreateExecutorState();
        let offset = sample.addr().wrapping_sub((*sample).es_query_cxt.addr());
        pg_sys::FreeExecutorState(sample);
        if offset > pg_sys::ALLOCSET_DEFAULT_INITSIZE as usize - size_of::<EState>() {
            return Vec::new();
        }
        let snapshot_in = |memory: MemoryContext| {
            let state = memory.byte_add(offset).cast::<EState>();
            let whole =
                ((*state).es_query_cxt == memory).then(|| (*state).es_plannedstmt)?.as_ref()?;
            let mut plans = cells(whole.subplans).chain([whole.planTree]);
            plans.all(|plan| only_calls(plan)).then_some((*state).es_snapshot)
        };
        let name = |memory: MemoryContext| CStr::from_ptr((*memory).name).to_bytes();
        let (mut found, mut parents) = (Vec::new(), vec![pg_sys::TopMemoryContext]);
        while let Some(parent) = parents.pop() {
            let mut child = (*parent).firstchild;
            while !child.is_null() {
                let leads_on = match (name(parent), name(child)) {
                    (_, b"TopPortalContext" | b"TopTransactionContext") => true,
                    (_, b"SPI Proc" | b"SPI Exec") => true,
                    (_, b"PortalContext") => portal::is_running_in(child),
                    (b"TopMemoryContext" | b"TopTransactionContext" | b"SPI Proc", _) => false,
                    (_, b"ExecutorState") => snapshot_in(child).map(|it| found.push(it)).is_some(),
                    (b"ExecutorState", b"ExprContext") => true,
                    (_, other) => other.starts_with(b"SQL function"),
                };
                parents.extend(leads_on.then_some(child));
                child = (*child).nextchild;
            }
        }
        found
    }
}

/// Whether a plan scans no table, and has no function that could do so with its snapshot.
///
/// # Safety
/// `plan` is null or a plan.
unsafe fn only_calls(plan: *mut Plan) -> bool {
    // SAFETY: the caller's promise. Each cast follows a test of the tag, and each list is
    // one that the walker of expressions takes.
    unsafe {
        let Some(node) = plan.as_ref() else { return true };
        let mut parts: Vec<*mut Node> = match node.type_ {
            NodeTag::T_FunctionScan => vec![(*plan.cast::<FunctionScan>()).functions.cast()],
            NodeTag::T_ValuesScan => vec![(*plan.cast::<ValuesScan>()).values_lists.cast()],
            NodeTag::T_Result => vec![(*plan.cast::<pg_sys::Result>()).resconstantqual],
            NodeTag::T_ModifyTable => {
                let insert = &*plan.cast::<ModifyTable>();
                vec![insert.onConflictSet.cast(), insert.onConflictWhere]
            }
            NodeTag::T_Limit => {
                let limit = &*plan.cast::<Limit>();
                vec![limit.limitOffset, limit.limitCount]
            }
            NodeTag::T_ProjectSet | NodeTag::T_Agg => Vec::new(),
            _ => return false,
        };
        parts.extend([node.targetlist.cast::<Node>(), node.qual.cast()]);
        // A condition may hold the rows of one function against the later horizon of another.
        let is_users = |e: Expr| matches!(e.action(), Action::Call(f) if !catalog::is_built_in(f));
        !parts.into_iter().filter_map(|it| Expr::new(it)).any(|it| it.has_part(may_read))
            && !Expr::new(node.qual).is_some_and(|it| it.has_part(is_users))
            && only_calls(node.lefttree)
    }
}

/// PostgreSQL's own functions that read tables with their caller's snapshot.
const BUILT_IN_READERS: [&CStr; 10] = [
    c"query_to_xml",
    c"query_to_xml_and_xmlschema",
    c"table_to_xml",
    c"table_to_xml_and_xmlschema",
    c"schema_to_xml",
    c"schema_to_xml_and_xmlschema",
    c"database_to_xml",
    c"database_to_xml_and_xmlschema",
    c"ts_stat",
    c"ts_rewrite",
];

/// Whether this part of an expression may read a table with the query's snapshot. A VOLATILE
/// function of a user's takes its own.
fn may_read(part: Expr) -> bool {
    // SAFETY: a catalog lookup, and a cast that pairs a tag with its struct.
    unsafe {
        match part.action() {
            Action::Call(it) if catalog::is_built_in(it) => {
                catalog::is_built_in_as(it, &BUILT_IN_READERS)
            }
            Action::Call(it) => pg_sys::func_volatile(it) as u8 == pg_sys::PROVOLATILE_STABLE,
            _ => (part.cast::<pg_sys::Aggref>(NodeTag::T_Aggref))
                .is_some_and(|aggregate| !catalog::is_built_in(aggregate.aggfnoid)),
        }
    }
}
