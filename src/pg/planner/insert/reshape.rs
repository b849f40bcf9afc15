//! Changes to the form of an INSERT, which leave its rows as they are.
//!
//! Citus takes a target to be a constant expression, or else one column of the source: it reduces
//! `f(column)` to `column`. So a target that is to read other columns must move into the source.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, AsPgCStr, List, Node, Oid, RTEKind, RangeTblEntry, TargetEntry};

use super::{Insert, calls};
use crate::errors::Result;
use crate::pg::backend;
use crate::pg::catalog::expr::{Column, Expr, Exprs, cells};
use crate::pg::planner::build::{self, NewExpr};
use crate::pg::planner::returning::{Order, with_target};

impl Insert<'_> {
    /// Gives an INSERT of one row a VALUES list of one unused cell to read, if it has a
    /// volatile or set-returning expression other than a call of `function`. The planner
    /// then takes its long way, on which a hook can still replace a target.
    ///
    /// Nothing happens once the planner has set up the query's relations.
    pub fn add_spare_cell(self, function: Oid) {
        let Some(((_, entry), query)) = self.source(RTEKind::RTE_RESULT).zip(self.planning) else {
            return;
        };
        let is_volatile = |(_, expr): (_, Expr)| {
            // SAFETY: only reads the expression.
            !calls(expr, function) && unsafe { pg_sys::contain_volatile_functions(expr.as_ptr()) }
        };
        // SAFETY: the entry gets every field that one for VALUES has, and nothing has been
        // derived from it yet.
        unsafe {
            if (*query.0).simple_rel_array.is_null()
                && (self.parse().hasTargetSRFs || self.own_row().columns().any(is_volatile))
            {
                (*entry).rtekind = RTEKind::RTE_VALUES;
                set_lines(entry, vec![build::list([build::constant(pg_sys::INT4OID, 0)])]);
            }
        }
    }

    /// Makes each line of a VALUES list a whole row, in the order of the targets.
    /// There must be a target, and planning must not have begun.
    pub fn move_targets_into_lines(self) {
        let Some((source, entry)) = self.source(RTEKind::RTE_VALUES) else { return };
        let row = self.own_row();
        // SAFETY: each line has an expression for every cell that a target reads.
        unsafe {
            let whole = |line: *mut List| {
                backend::check_for_interrupts();
                let cell = |part: Expr| {
                    let index = part.bare_column()?.number as usize - 1;
                    Some(NewExpr((*(*line).elements.add(index)).ptr_value.cast()))
                };
                build::list(row.columns().map(|(_, expr)| build::mapped(expr, cell)))
            };
            set_lines(entry, cells((*entry).values_lists).map(whole).collect());
            for (number, target) in (1..).zip(row.targets()) {
                read_from(source, number, target);
            }
        }
    }

    /// Whether it has RETURNING, and may have several rows that can note their value in a column.
    /// What Citus lifts out of a query under WITH leaves a null behind, so it can't read its own place.
    pub fn can_note_rows(self, number: i16) -> bool {
        let has = |kind| self.source(kind).is_some();
        let is_read = |(column, expr): (i16, Expr)| column == number && !expr.reads_no_row();
        let is_lost = !self.parse().cteList.is_null() && self.own_row().columns().any(is_read);
        !self.parse().returningList.is_null()
            && !self.parse().targetList.is_null()
            && (has(RTEKind::RTE_VALUES) || has(RTEKind::RTE_SUBQUERY) && !is_lost)
    }

    /// Has each row note its value in an integer column, and return it last. If there is a VALUES
    /// list, each line must be a whole row. Planning must not have begun.
    pub fn note_rows(self, number: i16, sql_type: Oid) -> Result<Order> {
        let (order, whole) = (Order::new()?, self.own_row());
        let has_lines = self.source(RTEKind::RTE_VALUES).is_some();
        for (index, row) in whole.lines().chain((!has_lines).then_some(whole)).enumerate() {
            row.change(number, |value| order.noted(value, index == 0));
        }
        let column =
            build::column(Column { relation: self.parse().resultRelation, number }, sql_type);
        // SAFETY: the query is ours to change, and its list holds targets.
        unsafe { (*self.parse).returningList = with_target((*self.parse).returningList, column) };
        Ok(order)
    }
}

/// Has a target read a column of the source that has its type.
///
/// # Safety
/// `target` is live.
pub(super) unsafe fn read_from(source: i32, number: i16, target: *mut TargetEntry) {
    // SAFETY: the caller's promise.
    unsafe {
        let var = pg_sys::makeVarFromTargetEntry(source, target);
        ((*var).varattno, (*var).varattnosyn) = (number, number);
        (*target).expr = var.cast();
    }
}

pub(super) fn column_name(number: i16) -> *mut std::ffi::c_char {
    format!("column{number}").as_pg_cstr()
}

/// # Safety
/// `entry` is live.
pub(super) unsafe fn name_columns(entry: *mut RangeTblEntry, name: &std::ffi::CStr, count: i16) {
    // SAFETY: the caller's promise.
    unsafe {
        let names =
            (1..=count).map(|number| NewExpr(pg_sys::makeString(column_name(number)).cast()));
        (*entry).eref = pg_sys::makeAlias(name.as_ptr(), build::list(names));
    }
}

/// Replaces the lines of a VALUES list.
///
/// # Safety
/// `entry` is live. There is a line, and all are lists of one or more expressions of the same types.
unsafe fn set_lines(entry: *mut RangeTblEntry, lines: Vec<*mut List>) {
    // SAFETY: the caller's promise.
    unsafe {
        let entry = &mut *entry;
        (entry.coltypes, entry.coltypmods, entry.colcollations) =
            (null_mut(), null_mut(), null_mut());
        for cell in Exprs::new(lines[0]).map(Expr::as_ptr) {
            entry.coltypes = pg_sys::lappend_oid(entry.coltypes, pg_sys::exprType(cell));
            entry.coltypmods = pg_sys::lappend_int(entry.coltypmods, -1);
            entry.colcollations =
                pg_sys::lappend_oid(entry.colcollations, pg_sys::exprCollation(cell));
        }
        name_columns(entry, c"*VALUES*", (*lines[0]).length as i16);
        entry.values_lists =
            build::list(lines.into_iter().map(|line| NewExpr(line.cast::<Node>())));
    }
}
