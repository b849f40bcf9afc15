//! The expressions of one new row, and how one column can use the value of another.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, List, Node, Oid, RTEKind, TargetEntry};

use super::{Insert, calls, kept};
use crate::pg::catalog::expr::{Expr, cells};
use crate::pg::planner::build::{self, NewExpr};

/// The expressions for a row, or for all that come from one query.
#[derive(Clone, Copy)]
pub struct Row<'p> {
    insert: Insert<'p>,
    targets: *mut List,
    /// A line of the VALUES list, if the row is that one alone.
    line: Option<*mut List>,
}

/// When a column's value is worked out: a line's cells come first, and then the targets.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Cell(usize),
    Target(usize),
}

/// Where a column's expression is.
#[derive(Clone, Copy)]
struct Spot {
    column: i16,
    turn: Turn,
    place: *mut *mut Node,
}

/// A call that is to be replaced by one that uses other columns of its row.
pub struct CallSite<'p> {
    row: Row<'p>,
    spot: Spot,
    call: Expr<'p>,
    /// What the call has to work out for later columns, before it can use their values.
    ahead: Vec<NewExpr>,
}

impl<'p> Row<'p> {
    pub(super) fn new(insert: Insert<'p>, targets: *mut List) -> Self {
        Row { insert, targets, line: None }
    }

    pub(super) fn targets(self) -> impl Iterator<Item = *mut TargetEntry> {
        // SAFETY: the list holds only TargetEntries.
        unsafe { cells::<TargetEntry>(self.targets).filter(|&target| !(*target).resjunk) }
    }

    /// The index of the cell that a target is, in each line of the VALUES list.
    fn cell_index(self, target: *mut TargetEntry) -> Option<usize> {
        let (source, _) = self.insert.source(RTEKind::RTE_VALUES)?;
        // SAFETY: a target has an expression.
        let column = unsafe { Expr::new((*target).expr) }?.bare_column()?;
        usize::try_from(column.number - 1).ok().filter(|_| column.relation == source)
    }

    /// In a line, a target that is computed from its cells has none.
    fn spots(self) -> impl Iterator<Item = Spot> {
        // SAFETY: a target has an expression, and each line has one for every cell.
        self.targets().enumerate().filter_map(move |(number, target)| unsafe {
            let (turn, place) = match (self.line, self.line.and_then(|_| self.cell_index(target))) {
                (Some(line), Some(index)) => {
                    (Turn::Cell(index), (*line).elements.add(index).cast())
                }
                (Some(_), None) if pg_sys::contain_var_clause((*target).expr.cast()) => {
                    return None;
                }
                _ => (Turn::Target(number), (&raw mut (*target).expr).cast()),
            };
            Some(Spot { column: (*target).resno, turn, place })
        })
    }

    /// Each column's number and expression.
    pub(super) fn columns(self) -> impl Iterator<Item = (i16, Expr<'p>)> {
        // SAFETY: a spot holds an expression.
        self.spots().filter_map(|spot| Some((spot.column, unsafe { Expr::new(*spot.place) }?)))
    }

    /// The columns whose value is nothing but a call of `function`.
    pub fn columns_made_by(self, function: Oid) -> Vec<i16> {
        let made = self.columns().filter(|(_, expr)| expr.uncoerced().function() == Some(function));
        made.map(|(column, _)| column).collect()
    }

    /// The call of `function` that would be worked out first.
    pub fn find_call(self, function: Oid) -> Option<CallSite<'p>> {
        let site = |spot: Spot| {
            let mut found = None;
            // SAFETY: a spot holds an expression.
            unsafe { Expr::new(*spot.place) }?.has_part(|part| {
                found = (part.function() == Some(function)).then_some(part);
                found.is_some()
            });
            Some(CallSite { row: self, spot, call: found?, ahead: Vec::new() })
        };
        self.spots().filter_map(site).min_by_key(|site| site.spot.turn)
    }

    /// Puts what `change` makes of a column's expression in its place.
    pub(super) fn change(self, column: i16, change: impl FnOnce(Expr) -> NewExpr) {
        let Some(spot) = self.spots().find(|spot| spot.column == column) else { return };
        // SAFETY: a spot holds an expression, and is part of the planner's own copy of the query.
        unsafe { *spot.place = Expr::new(*spot.place).map_or(null_mut(), |old| change(old).0) };
    }

    /// The rows of the VALUES list, one by one.
    pub(super) fn lines(self) -> impl Iterator<Item = Row<'p>> {
        let source = self.insert.source(RTEKind::RTE_VALUES);
        // SAFETY: the entry has a list of lists of expressions.
        unsafe { cells::<List>(source.map_or(null_mut(), |(_, entry)| (*entry).values_lists)) }
            .map(move |line| Row { line: Some(line), ..self })
    }

    /// Those of them whose cells call `function`.
    pub fn lines_that_call(self, function: Oid) -> impl Iterator<Item = Row<'p>> {
        // SAFETY: a line is a list of expressions.
        let cells = |row: &Row| unsafe { Expr::new(row.line?) };
        self.lines().filter(move |row| cells(row).is_some_and(|line| calls(line, function)))
    }

    /// Where every line of the VALUES list has the same call of `function` for a column,
    /// moves it out of the list. That is as if the INSERT had left the column to its default.
    pub fn share_calls(self, function: Oid) {
        let Some((_, entry)) = self.insert.source(RTEKind::RTE_VALUES) else { return };
        for target in self.targets() {
            let Some(index) = self.cell_index(target) else { continue };
            // SAFETY: each line has an expression for every cell. The cells get a null of
            // their type, which no target reads any more.
            unsafe {
                let places =
                    || cells::<List>((*entry).values_lists).map(|l| (*l).elements.add(index));
                let Some(first) = places().next().and_then(|p| Expr::new((*p).ptr_value)) else {
                    continue;
                };
                if calls(first, function)
                    && self.readers((*target).expr.cast()) == 1
                    && places()
                        .all(|place| pg_sys::equal((*place).ptr_value, first.as_ptr().cast()))
                {
                    let sql_type = pg_sys::exprType(first.as_ptr());
                    for place in places() {
                        (*place).ptr_value = build::null(sql_type).0.cast();
                    }
                    (*target).expr = first.as_ptr().cast();
                }
            }
        }
    }

    /// How many targets read the column `var`, or the whole row that it is in.
    fn readers(self, var: *mut Node) -> usize {
        // SAFETY: the callers pass an expression.
        let wanted = unsafe { Expr::new(var) }.and_then(Expr::bare_column).map(|c| c.number);
        let reads = |part: Expr| {
            part.bare_column().is_some_and(|c| c.number == 0 || Some(c.number) == wanted)
        };
        self.columns().filter(|(_, expr)| expr.has_part(reads)).count()
    }
}

impl<'p> CallSite<'p> {
    /// The number of the column that it is for.
    pub fn column(&self) -> i16 {
        self.spot.column
    }

    /// Whether another column has no target.
    pub fn is_left_out(&self, column: i16) -> bool {
        // SAFETY: the entries are live.
        self.row.targets().all(|target| unsafe { (*target).resno } != column)
    }

    /// An expression for another column's value. A volatile one is worked out once, by whichever
    /// of the two comes first, and kept for the other. `None` if that can't be arranged.
    pub fn value_of(&mut self, column: i16) -> Option<NewExpr> {
        let other = self.row.spots().find(|spot| spot.column == column)?;
        // SAFETY: a spot holds an expression.
        let (own, expr) = unsafe { (Expr::new(*self.spot.place)?, Expr::new(*other.place)?) };
        if !self.row.insert.is_volatile(expr) {
            return Some(build::copy(expr));
        }
        if let Some(slot) = kept::Slot::of(expr) {
            return Some(slot.recall(expr));
        }
        let is_earlier = other.turn < self.spot.turn;
        // The other lines have the same targets, and a call under a condition may not be made.
        let is_shared = self.row.line.is_some() && matches!(other.turn, Turn::Target(_));
        let is_sure = own.uncoerced().as_ptr() == self.call.as_ptr();
        let slot = kept::Slot::new();
        let (keep, kept) = (slot.keep(expr), slot.recall(expr));
        let new = match is_earlier {
            true => keep,
            false if is_shared || !is_sure || calls(expr, self.call.function()?) => return None,
            false => {
                self.ahead.push(keep);
                build::copy(kept.expr())
            }
        };
        // SAFETY: the spot is part of the planner's own copy of the query.
        unsafe { *other.place = new.0 };
        Some(kept)
    }

    /// The new function has the old one's result type. Its first argument is a bigint.
    pub fn replace(self, function: impl Into<Oid>, first: NewExpr, second: Option<NewExpr>) {
        let null = || build::null(pg_sys::INT8OID);
        let first = match self.ahead.is_empty() {
            true => first,
            false => {
                let ahead =
                    self.ahead.into_iter().map(|it| build::only_if(build::is_null(it), null()));
                build::coalesce(pg_sys::INT8OID, ahead.chain([first]))
            }
        };
        let (call, arguments) =
            (self.call.as_ptr().cast::<pg_sys::FuncExpr>(), [first].into_iter().chain(second));
        // SAFETY: the call is part of the planner's own copy of the query.
        unsafe { ((*call).funcid, (*call).args) = (function.into(), build::list(arguments)) };
    }
}
