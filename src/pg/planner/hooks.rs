//! Where the planner calls us.
//!
//! The hook that was there before ours is called outside pgrx's guard, from a
//! frame that has nothing to clean up. Its errors then pass through unchanged.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};

use pgrx::pg_sys::panic::pgrx_extern_c_guard;
use pgrx::pg_sys::{self, Index, Oid, PlannerInfo, RangeTblEntry, RelOptInfo, UpperRelationKind};

use super::parsed::Statement;
use super::plan::{Query, Rel};

/// The moments in the planning of one level of a query, in their order.
pub trait Hooks {
    /// Once for the whole statement, and only if the library was loaded before planning began.
    /// Not for one that `Statement::is_dull`.
    fn before_planning(statement: &Statement);
    /// A table has been opened. `inherits` tells whether its partitions or children will be.
    fn when_set_up(rel: Rel, inherits: bool);
    /// A foreign table has its conditions, which its wrapper has yet to see. Only for those that
    /// were passed to `watch_foreign`.
    fn before_wrapper(rel: Rel);
    fn when_paths_are_made(rel: Rel);
    fn when_joins_are_chosen(query: Query);
}

thread_local! {
    static NEXT_PLANNER: Cell<pg_sys::planner_hook_type> = const { Cell::new(None) };
    static NEXT_RELATION_INFO: Cell<pg_sys::get_relation_info_hook_type> = const { Cell::new(None) };
    static NEXT_PATHLIST: Cell<pg_sys::set_rel_pathlist_hook_type> = const { Cell::new(None) };
    static NEXT_UPPER_PATHS: Cell<pg_sys::create_upper_paths_hook_type> = const { Cell::new(None) };
}

/// For one caller only.
pub fn install<H: Hooks>() {
    // SAFETY: reads and writes globals, as every extension with a hook does.
    unsafe {
        NEXT_PLANNER.set(pg_sys::planner_hook);
        NEXT_RELATION_INFO.set(pg_sys::get_relation_info_hook);
        NEXT_PATHLIST.set(pg_sys::set_rel_pathlist_hook);
        NEXT_UPPER_PATHS.set(pg_sys::create_upper_paths_hook);
        pg_sys::planner_hook = Some(on_planner::<H>);
        pg_sys::get_relation_info_hook = Some(on_relation_info::<H>);
        pg_sys::set_rel_pathlist_hook = Some(on_pathlist::<H>);
        pg_sys::create_upper_paths_hook = Some(on_upper_paths::<H>);
    }
}

/// Asks for `before_wrapper`, if a table that is being set up is foreign.
pub fn watch_foreign<H: Hooks>(rel: Rel) {
    rel.intercept_sizing(Some(on_foreign_size::<H>));
}

// pgrx's own binding would pass the planner's errors through its guard.
unsafe extern "C-unwind" {
    fn standard_planner(
        query: *mut pg_sys::Query,
        text: *const c_char,
        options: c_int,
        parameters: pg_sys::ParamListInfo,
    ) -> *mut pg_sys::PlannedStmt;
}

unsafe extern "C-unwind" fn on_planner<H: Hooks>(
    query: *mut pg_sys::Query,
    text: *const c_char,
    options: c_int,
    parameters: pg_sys::ParamListInfo,
) -> *mut pg_sys::PlannedStmt {
    // SAFETY: a planner may change its query, and returns a plan.
    unsafe {
        let next = NEXT_PLANNER.get().unwrap_or(standard_planner);
        if Statement::is_dull(query) {
            return next(query, text, options, parameters);
        }
        let terms = pgrx_extern_c_guard(|| {
            let statement = Statement::new(query, parameters);
            H::before_planning(&statement);
            statement.terms()
        });
        let plan = next(query, text, options, parameters);
        (*plan).transientPlan |= terms.is_transient;
        (*plan).dependsOnRole |= terms.depends_on_role;
        if let Some(order) = terms.order {
            pgrx_extern_c_guard(|| (*plan).planTree = order.sort((*plan).planTree));
        }
        plan
    }
}

unsafe extern "C-unwind" fn on_relation_info<H: Hooks>(
    root: *mut PlannerInfo,
    oid: Oid,
    inherits: bool,
    rel: *mut RelOptInfo,
) {
    // SAFETY: the planner passes a `rel` that it is building under `root`.
    unsafe {
        if let Some(next) = NEXT_RELATION_INFO.get() {
            next(root, oid, inherits, rel);
        }
        pgrx_extern_c_guard(|| H::when_set_up(Rel::new(root, rel), inherits));
    }
}

unsafe extern "C-unwind" fn on_foreign_size<H: Hooks>(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    oid: Oid,
) {
    // SAFETY: the planner passes a foreign table of `root`, as its wrapper expects.
    unsafe {
        let wrappers = pgrx_extern_c_guard(|| {
            let rel = Rel::new(root, rel);
            H::before_wrapper(rel);
            rel.wrappers_sizer()
        });
        if let Some(wrappers) = wrappers {
            wrappers(root, rel, oid);
        }
    }
}

unsafe extern "C-unwind" fn on_pathlist<H: Hooks>(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    index: Index,
    entry: *mut RangeTblEntry,
) {
    // SAFETY: the planner passes a scan relation of `root`.
    unsafe {
        if let Some(next) = NEXT_PATHLIST.get() {
            next(root, rel, index, entry);
        }
        pgrx_extern_c_guard(|| H::when_paths_are_made(Rel::new(root, rel)));
    }
}

unsafe extern "C-unwind" fn on_upper_paths<H: Hooks>(
    root: *mut PlannerInfo,
    stage: UpperRelationKind::Type,
    input: *mut RelOptInfo,
    output: *mut RelOptInfo,
    extra: *mut c_void,
) {
    // SAFETY: `root` is planning a query.
    unsafe {
        if let Some(next) = NEXT_UPPER_PATHS.get() {
            next(root, stage, input, output, extra);
        }
        if stage == UpperRelationKind::UPPERREL_FINAL {
            pgrx_extern_c_guard(|| H::when_joins_are_chosen(Query::new(root)));
        }
    }
}
