//! Keeping cursors as they would be without routing.
//!
//! `WHERE CURRENT OF` asks the cursor about each partition of its table, and fails at one that
//! the cursor's plan has pruned. While a query is planned, we can't tell whether it will be a
//! cursor's. So we prune as ever, and have the statement that uses a cursor skip all partitions
//! but the one that it is on. If it is on none, nothing is skipped, and PostgreSQL says why.

use std::iter::successors;
use std::ptr::null_mut;

use pgrx::PgBox;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, BOOLOID, CmdType, CurrentOfExpr, List, NodeTag, OIDOID, Oid, TEXTOID};

use super::build::{self, NewExpr, call, constant};
use super::plan::{Query, Rel};
use crate::errors::Result;
use crate::pg::backend::user_code;
use crate::pg::catalog;
use crate::pg::catalog::expr::cells;
use crate::pg::datum::Text;

// pgrx has no bindings for catalog/pg_inherits.h.
unsafe extern "C-unwind" {
    fn has_subclass(table: Oid) -> bool;
    fn has_superclass(table: Oid) -> bool;
    fn find_all_inheritors(table: Oid, lock: i32, parents: *mut *mut List) -> *mut List;
}

// Declared here to be free of pgrx's guard.
unsafe extern "C" {
    fn execCurrentOf(
        cursor: *mut CurrentOfExpr,
        context: *mut pg_sys::ExprContext,
        table: Oid,
        row: pg_sys::ItemPointer,
    ) -> bool;
}

impl Query<'_> {
    /// For an UPDATE or a DELETE `WHERE CURRENT OF`, once its paths have been made.
    pub fn skip_tables_off_cursor(self) -> Option<()> {
        // SAFETY: the planner's state and its query are live. The tables that it changes have
        // been set up, and the planner has yet to read their conditions for the plan.
        unsafe {
            let (root, query) = (self.0, &*(*self.0).parse);
            matches!(query.commandType, CmdType::CMD_UPDATE | CmdType::CMD_DELETE).then_some(())?;
            let target = self.relations().find(|it| it.number() as i32 == query.resultRelation)?;
            let cursor = target.restrictions().exprs().find_map(|condition| {
                condition.cast::<CurrentOfExpr>(NodeTag::T_CurrentOfExpr).copied()
            })?;
            let table = target.table();
            pg_guard_ffi_boundary(|| has_subclass(table) || has_superclass(table)).then_some(())?;
            let function = catalog::internal_function(c"cursor_table", &[TEXTOID, OIDOID])?;
            let oid = |rel: Rel| constant(OIDOID, rel.table().to_u32().into());
            let current = self.parameter(call(function, OIDOID, [name_of(cursor), oid(target)]))?;

            let mut number = -1;
            while let next @ 0.. = pg_sys::bms_next_member((*root).leaf_result_relids, number) {
                number = next;
                let leaf = Rel::new(root, pg_sys::find_base_rel(root, number));
                if (*leaf.rel).fdwroutine.is_null() {
                    let is_it =
                        call(pg_sys::F_OIDEQ, BOOLOID, [build::copy(current.expr()), oid(leaf)]);
                    leaf.restrictions()
                        .add_gate(build::coalesce(BOOLOID, [is_it, constant(BOOLOID, 1)]));
                }
            }
        }
        Some(())
    }

    /// Whether it looks like a cursor that may be moved backward. PostgreSQL allows that even
    /// without SCROLL, but only if the plan happens to be able to.
    pub fn may_scroll(self) -> bool {
        // SAFETY: a query outlives its subqueries. The global is null, or the portal that is running.
        unsafe {
            let top = successors(self.0.as_ref(), |root| root.parent_root.as_ref()).last();
            let is_declared = pg_sys::ActivePortal.as_ref().is_some_and(|portal| {
                portal.commandTag == pg_sys::CommandTag::CMDTAG_DECLARE_CURSOR
            });
            // Any other cursor shows only in being planned for a part of its rows.
            top.is_some_and(|top| {
                let query = &*top.parse;
                !query.hasForUpdate
                    && (is_declared || top.tuple_fraction > 0.0 && query.limitCount.is_null())
            })
        }
    }
}

impl Rel<'_> {
    /// Rules out bitmap scans, which can't go backward, of the indexes that such a column leads.
    pub fn keep_scrollable(self, is_chosen: impl Fn(i16) -> bool) {
        // SAFETY: the list holds the planner's own IndexOptInfos, each with a first column.
        unsafe {
            for index in cells::<pg_sys::IndexOptInfo>((*self.rel).indexlist) {
                (*index).amhasgetbitmap &= !is_chosen(*(*index).indexkeys as i16);
            }
        }
    }
}

/// PL/pgSQL passes the name as a parameter.
///
/// # Safety
/// `cursor` is a live node.
unsafe fn name_of(cursor: CurrentOfExpr) -> NewExpr {
    // SAFETY: the caller's promise. The node starts out zeroed, which makes it a statement's parameter.
    unsafe {
        if !cursor.cursor_name.is_null() {
            return build::text(std::ffi::CStr::from_ptr(cursor.cursor_name).to_bytes());
        }
        let mut param = PgBox::<pg_sys::Param>::alloc_node(NodeTag::T_Param);
        (param.paramid, param.paramtype) = (cursor.cursor_param, pg_sys::REFCURSOROID);
        (param.paramtypmod, param.location) = (-1, -1);
        NewExpr(param.into_pg().cast())
    }
}

/// The table whose row a cursor is on, among the partitions or children of one that the cursor
/// reads, if `target` is among them too.
pub fn table_of(name: Text, target: Oid) -> Result<Option<Oid>> {
    // SAFETY: a portal's query is null, or live with its plan. `execCurrentOf` only reads, so its
    // error leaves nothing behind. It needs no context for a cursor that is given by name.
    unsafe {
        let cursor_name = pg_sys::pnstrdup(name.bytes().as_ptr().cast(), name.bytes().len());
        let portal = pg_sys::GetPortalByName(cursor_name).as_ref();
        let entries =
            portal.and_then(|portal| portal.queryDesc.as_ref()).map(|it| (*it.plannedstmt).rtable);
        let family = cells::<pg_sys::RangeTblEntry>(entries.unwrap_or_default())
            .filter(|&entry| (*entry).rtekind == pg_sys::RTEKind::RTE_RELATION && (*entry).inh)
            .map(|entry| {
                pg_guard_ffi_boundary(|| {
                    find_all_inheritors((*entry).relid, pg_sys::NoLock as i32, null_mut())
                })
            })
            .find(|&family| pg_sys::list_member_oid(family, target));
        let (mut cursor, mut row) =
            (CurrentOfExpr { cursor_name, ..Default::default() }, Default::default());
        let members = family.map_or(&[][..], |it| {
            std::slice::from_raw_parts((*it).elements, (*it).length as usize)
        });
        for table in members.iter().map(|member| member.oid_value) {
            let mut is_on = false;
            match user_code::catching(|| {
                is_on = execCurrentOf(&mut cursor, null_mut(), table, &mut row)
            }) {
                Err(error) if !error.is_in_class(&["24"]) => return Err(error),
                _ if is_on => return Ok(Some(table)),
                _ => {}
            }
        }
    }
    Ok(None)
}
