//! Where the planner calls us.
//!
//! The hook that was there before ours is called outside pgrx's guard, from a
//! frame that has nothing to clean up. Its errors then pass through unchanged.

use std::cell::Cell;
use std::ffi::c_void;

use pgrx::pg_sys::panic::pgrx_extern_c_guard;
use pgrx::pg_sys::{self, Index, Oid, PlannerInfo, RangeTblEntry, RelOptInfo, UpperRelationKind};

use super::decoder::Met;
use super::{coordinator, default, poll, prune, time, time_order};
use crate::errors::OrRaise;
use crate::pg::backend;
use crate::pg::plan::{Query, Rel};
use crate::pg::remote;

thread_local! {
    static NEXT_RELATION_INFO: Cell<pg_sys::get_relation_info_hook_type> = const { Cell::new(None) };
    static NEXT_PATHLIST: Cell<pg_sys::set_rel_pathlist_hook_type> = const { Cell::new(None) };
    static NEXT_UPPER_PATHS: Cell<pg_sys::create_upper_paths_hook_type> = const { Cell::new(None) };
}

/// Without preloading, this runs when the planner loads the support function of
/// a partition key, of `gene_default()`, of a decoder or of a horizon. Each comes before the
/// hooks that we need.
pub fn init() {
    remote::listen(coordinator::when_asked_remotely);
    // A poll that has the horizon from a function may have been planned without us.
    backend::forget_plans();
    // SAFETY: reads and writes globals, as every extension with a hook does.
    unsafe {
        NEXT_RELATION_INFO.set(pg_sys::get_relation_info_hook);
        NEXT_PATHLIST.set(pg_sys::set_rel_pathlist_hook);
        NEXT_UPPER_PATHS.set(pg_sys::create_upper_paths_hook);
        pg_sys::get_relation_info_hook = Some(on_relation_info);
        pg_sys::set_rel_pathlist_hook = Some(on_pathlist);
        pg_sys::create_upper_paths_hook = Some(on_upper_paths);
    }
}

unsafe extern "C-unwind" fn on_relation_info(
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
        pgrx_extern_c_guard(|| {
            let rel = Rel::new(root, rel);
            if let Some(met) = Met::so_far() {
                time_order::sort_by_id(rel, inherits, met);
                time::when_set_up(rel, inherits, met);
                rel.intercept_sizing(Some(on_foreign_size));
            }
            prune::when_set_up(rel);
        });
    }
}

unsafe extern "C-unwind" fn on_foreign_size(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    oid: Oid,
) {
    // SAFETY: the planner passes a foreign table of `root`, as its wrapper expects.
    unsafe {
        let wrappers = pgrx_extern_c_guard(|| {
            let rel = Rel::new(root, rel);
            Met::so_far().inspect(|&met| time::send_bounds(rel, met));
            rel.wrappers_sizer()
        });
        if let Some(wrappers) = wrappers {
            wrappers(root, rel, oid);
        }
    }
}

unsafe extern "C-unwind" fn on_pathlist(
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
        pgrx_extern_c_guard(|| {
            let rel = Rel::new(root, rel);
            if rel.parent().is_none() {
                default::fill(rel.query()).or_raise();
                Met::so_far().inspect(|_| time::when_paths_are_made(rel));
            }
            if let Some(met) = Met::so_far() {
                time_order::offer_two_ranges(rel, met);
            }
            prune::when_paths_are_made(rel);
        });
    }
}

unsafe extern "C-unwind" fn on_upper_paths(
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
            pgrx_extern_c_guard(|| {
                // An INSERT of one row scans nothing, so this is its only hook.
                default::fill(Query::new(root)).or_raise();
                poll::check(Query::new(root)).or_raise();
                prune::when_joins_are_chosen(Query::new(root));
            });
        }
    }
}
