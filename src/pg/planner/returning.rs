//! Returning the rows of an INSERT on Citus in the order in which they were given.
//!
//! Clients pair the rows of RETURNING with their objects by position. Citus returns each shard's
//! rows as they arrive, so each object would get another's ID. Rows with one value in the
//! distribution column do stay in order, since one shard has them all. So we note that value for
//! each new row, have it returned too, and sort: the nth row to come back with a value is the nth
//! that was noted with it.
//!
//! Any role may call the two functions. A statement finds no notes but its own.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ptr::null_mut;

use once_cell::unsync::OnceCell;
use pgrx::PgBox;
use pgrx::pg_sys::{self, BOOLOID, INT8OID, List, NodeTag, Oid, Plan, TargetEntry};

use super::build::{self, NewExpr, call, constant};
use crate::errors::{Error, Result};
use crate::pg::backend::Statement;
use crate::pg::catalog;
use crate::pg::catalog::expr::{Expr, cells};
use crate::pg::datum::call::Call;

/// Those of one run of a plan.
#[derive(Default)]
struct Notes {
    plan: i64,
    count: i64,
    /// For each value, the positions of the rows that have it.
    positions: BTreeMap<i64, VecDeque<i64>>,
}

/// A run that returns no row leaves its notes behind, and the oldest make way.
const MAX_NOTES: usize = 1024;

thread_local! {
    static LAST_PLAN: Cell<i64> = const { Cell::new(0) };
    /// The latest first, since a function in one run may start another.
    static NOTES: RefCell<VecDeque<Notes>> = RefCell::default();
    static NOTED_IN: Cell<Option<Statement>> = const { Cell::new(None) };
}

/// The sort that a plan is still to get.
#[derive(Clone, Copy)]
pub struct Order {
    plan: i64,
    note: Oid,
    position_of: Oid,
}

impl Order {
    pub(super) fn new() -> Result<Self> {
        let own = |name, types: &[Oid]| {
            catalog::internal_function(name, types).ok_or_else(Error::mismatched_script)
        };
        LAST_PLAN.set(LAST_PLAN.get() + 1);
        Ok(Order {
            plan: LAST_PLAN.get(),
            note: own(c"note_row", &[INT8OID, BOOLOID, INT8OID])?,
            position_of: own(c"noted_position", &[INT8OID, INT8OID])?,
        })
    }

    /// An integer of the same type and value, which is noted when it is worked out.
    pub(super) fn noted(self, value: Expr, is_first: bool) -> NewExpr {
        let arguments = [
            constant(INT8OID, self.plan),
            constant(BOOLOID, is_first.into()),
            build::bigint(value),
        ];
        build::narrowed(call(self.note, INT8OID, arguments), value.sql_type())
    }

    /// Puts the sort on top of a finished plan, and takes the last column away.
    ///
    /// # Safety
    /// `rows` is the plan of the INSERT that this was made for.
    pub(super) unsafe fn sort(self, rows: *mut Plan) -> *mut Plan {
        // SAFETY: the caller's promise. The nodes start out zeroed, and get each field that must not
        // be 0. Each reads the columns of the one below, as setrefs.c would have left them.
        unsafe {
            let columns = |below: *mut Plan| {
                let column = |target| {
                    NewExpr(pg_sys::makeVarFromTargetEntry(pg_sys::OUTER_VAR, target).cast())
                };
                Vec::from_iter(cells::<TargetEntry>((*below).targetlist).map(column))
            };
            let above = |node: *mut Plan, below: *mut Plan, columns: Vec<NewExpr>| {
                *node = Plan { type_: (*node).type_, lefttree: below, ..Default::default() };
                ((*node).startup_cost, (*node).total_cost) =
                    ((*below).total_cost, (*below).total_cost);
                (*node).targetlist =
                    columns.into_iter().fold(null_mut(), |list, it| with_target(list, it));
                node
            };
            let result = || PgBox::<pg_sys::Result>::alloc_node(NodeTag::T_Result).into_pg().cast();

            let mut placed = columns(rows);
            let Some(value) = placed.pop() else { return rows };
            placed.push(call(
                self.position_of,
                INT8OID,
                [constant(INT8OID, self.plan), build::bigint(value.expr())],
            ));
            let (last, placed) = (placed.len() as i16, above(result(), rows, placed));

            let mut sort = PgBox::<pg_sys::Sort>::alloc_node(NodeTag::T_Sort);
            (sort.numCols, sort.sortColIdx) = (1, array_of(last));
            sort.sortOperators = array_of(Oid::from_u32(pg_sys::Int8LessOperator));
            (sort.collations, sort.nullsFirst) = (array_of(Oid::INVALID), array_of(false));
            let sort = above(sort.into_pg().cast(), placed, columns(placed));

            let top =
                above(result(), sort, columns(sort).into_iter().take(last as usize - 1).collect());
            // The client is told each column's name and origin from these.
            for (new, old) in cells::<TargetEntry>((*top).targetlist)
                .zip(cells::<TargetEntry>((*rows).targetlist))
            {
                *new = TargetEntry { expr: (*new).expr, ..*old };
            }
            top
        }
    }
}

/// # Safety
/// The list is NIL or holds targets.
pub(super) unsafe fn with_target(list: *mut List, expr: NewExpr) -> *mut List {
    // SAFETY: the caller's promise.
    unsafe {
        let number = cells::<TargetEntry>(list).count() as i16 + 1;
        let name = pg_sys::pstrdup(c"?column?".as_ptr());
        pg_sys::lappend(list, pg_sys::makeTargetEntry(expr.0.cast(), number, name, false).cast())
    }
}

fn array_of<T: Copy>(only: T) -> *mut T {
    // SAFETY: the memory is new, and is aligned for any type.
    unsafe {
        let array = pg_sys::palloc(size_of::<T>()).cast::<T>();
        array.write(only);
        array
    }
}

fn with_notes<T>(work: impl FnOnce(&mut VecDeque<Notes>) -> T) -> T {
    NOTES.with_borrow_mut(|all| {
        if NOTED_IN.replace(Some(Statement::current())) != NOTED_IN.get() {
            all.clear();
        }
        work(all)
    })
}

/// `is_first` holds for the first line of a VALUES list, and for each row of a query.
pub fn note_row(call: &Call, plan: i64, is_first: bool, value: i64) {
    let starts_anew = is_first && !call.kept::<Cell<bool>>().replace(true);
    with_notes(|all| {
        if starts_anew {
            all.truncate(MAX_NOTES - 1);
            all.push_front(Notes { plan, ..Notes::default() });
        }
        if let Some(notes) = all.iter_mut().find(|notes| notes.plan == plan) {
            notes.count += 1;
            notes.positions.entry(value).or_default().push_back(notes.count);
        }
    });
}

/// `None` for a row that a query has made on another node, and that so had no position.
pub fn noted_position(call: &Call, plan: i64, value: i64) -> Option<i64> {
    let take = || with_notes(|all| all.remove(all.iter().position(|notes| notes.plan == plan)?));
    let notes = call.kept::<OnceCell<_>>().get_or_init(|| RefCell::new(take()));
    notes.borrow_mut().as_mut()?.positions.get_mut(&value)?.pop_front()
}
