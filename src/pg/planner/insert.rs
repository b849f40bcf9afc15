//! The rows that an INSERT or a MERGE will store, as the planner has them.
//!
//! By then the rewriter has resolved views and put in each column's default. One
//! expression for each column gives all rows of an INSERT, or of an action of a MERGE. If
//! the rows come from a VALUES list, those expressions refer to the list's cells.

use std::iter::successors;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, CmdType, List, Node, NodeTag, Oid, RTEKind, RangeTblEntry, TargetEntry};

use super::build::{self, NewExpr};
use super::plan::{Query, Rel};
use crate::pg::catalog;
use crate::pg::catalog::expr::{Column, Expr, Exprs, cells};

#[derive(Clone, Copy)]
pub struct Insert<'p>(Query<'p>);

/// The expressions for a row, or for all that come from one query.
#[derive(Clone, Copy)]
pub struct Row<'p> {
    insert: Insert<'p>,
    targets: *mut List,
    /// A line of the VALUES list, if the row is that one alone.
    line: Option<*mut List>,
}

/// A call whose function and arguments can be replaced.
pub struct CallSite<'p>(Expr<'p>);

impl CallSite<'_> {
    /// The new function has the old one's result type.
    pub fn replace(self, function: Oid, argument: NewExpr) {
        let call = self.0.as_ptr().cast::<pg_sys::FuncExpr>();
        // SAFETY: the call is part of the planner's own copy of the query.
        unsafe { ((*call).funcid, (*call).args) = (function, build::list([argument])) };
    }
}

impl<'p> Insert<'p> {
    /// `None` unless the query is an INSERT or a MERGE.
    pub fn of(query: Query<'p>) -> Option<Self> {
        let insert = Insert(query);
        matches!(insert.parse().commandType, CmdType::CMD_INSERT | CmdType::CMD_MERGE)
            .then_some(insert)
    }

    fn root(self) -> *mut pg_sys::PlannerInfo {
        self.0.0
    }

    fn parse(&self) -> &pg_sys::Query {
        // SAFETY: what `Query::new` was promised.
        unsafe { &*(*self.root()).parse }
    }

    fn entry(self, number: i32) -> *mut RangeTblEntry {
        // SAFETY: the number is one that the query gave.
        unsafe { (*(*self.parse().rtable).elements.add(number as usize - 1)).ptr_value.cast() }
    }

    pub fn table(self) -> Oid {
        // SAFETY: these commands have a result relation.
        unsafe { (*self.entry(self.parse().resultRelation)).relid }
    }

    /// The table's CHECK expressions, validated or not.
    pub fn checks(self) -> Vec<catalog::Check<'p>> {
        // SAFETY: the planner holds a lock on each table of its range table.
        unsafe {
            let table = pg_sys::table_open(self.table(), pg_sys::NoLock as i32);
            let checks = catalog::checks(table, |_| true);
            pg_sys::table_close(table, pg_sys::NoLock as i32);
            checks
        }
    }

    /// The place in the range table and the entry of what an INSERT reads, if that is one
    /// item of this kind, with no condition.
    fn source(self, kind: RTEKind::Type) -> Option<(i32, *mut RangeTblEntry)> {
        // SAFETY: the query has a join tree, and the cast follows a test of the tag.
        unsafe {
            let from = &*self.parse().jointree;
            let item = cells::<Node>(from.fromlist).next()?;
            let is_alone = self.parse().commandType == CmdType::CMD_INSERT
                && from.quals.is_null()
                && (*from.fromlist).length == 1
                && pgrx::is_a(item, NodeTag::T_RangeTblRef);
            let number = is_alone.then(|| (*item.cast::<pg_sys::RangeTblRef>()).rtindex)?;
            Some((number, self.entry(number))).filter(|&(_, entry)| (*entry).rtekind == kind)
        }
    }

    /// Gives an INSERT of one row a VALUES list of one unused cell to read, if it has a
    /// volatile or set-returning expression other than a call of `function`. The planner
    /// then takes its long way, and `Row::evaluate_once` has a place for a value.
    ///
    /// Nothing happens once the planner has set up the query's relations.
    pub fn add_spare_cell(self, function: Oid) {
        let Some((_, entry)) = self.source(RTEKind::RTE_RESULT) else { return };
        let row = Row { insert: self, targets: self.parse().targetList, line: None };
        let is_volatile = |(_, expr): (_, Expr)| {
            // SAFETY: only reads the expression.
            !calls(expr, function) && unsafe { pg_sys::contain_volatile_functions(expr.as_ptr()) }
        };
        // SAFETY: the entry gets every field that one for VALUES has, and nothing has been
        // derived from it yet.
        unsafe {
            if (*self.root()).simple_rel_array.is_null()
                && (self.parse().hasTargetSRFs || row.columns().any(is_volatile))
            {
                let name = pg_sys::makeString(pg_sys::pstrdup(c"column1".as_ptr()));
                let names = pg_sys::lappend(null_mut(), name.cast());
                (*entry).eref = pg_sys::makeAlias(c"*VALUES*".as_ptr(), names);
                (*entry).rtekind = RTEKind::RTE_VALUES;
                set_only_cell(entry, build::constant(pg_sys::INT4OID, 0).0);
            }
        }
    }

    /// The one row of an INSERT, or one for each action of a MERGE that inserts. The planner
    /// must have preprocessed the target list.
    pub fn rows(self) -> impl Iterator<Item = Row<'p>> {
        // SAFETY: that list holds only MergeActions.
        let lists = unsafe {
            let actions = cells::<pg_sys::MergeAction>(self.parse().mergeActionList);
            let inserting = actions.filter(|&action| (*action).commandType == CmdType::CMD_INSERT);
            let is_insert = self.parse().commandType == CmdType::CMD_INSERT;
            let own = is_insert.then(|| (*self.root()).processed_tlist);
            inserting.map(|action| (*action).targetList).chain(own)
        };
        lists.map(move |targets| Row { insert: self, targets, line: None })
    }
}

impl<'p> Row<'p> {
    fn targets(self) -> impl Iterator<Item = *mut TargetEntry> {
        // SAFETY: the list holds only TargetEntries.
        unsafe { cells::<TargetEntry>(self.targets).filter(|&target| !(*target).resjunk) }
    }

    fn target(self, column: i16) -> Option<*mut TargetEntry> {
        // SAFETY: the entries are live.
        self.targets().find(|&target| unsafe { (*target).resno } == column)
    }

    /// The index of the cell that a target is, in each line of the VALUES list.
    fn cell_index(self, target: *mut TargetEntry) -> Option<usize> {
        let (source, _) = self.insert.source(RTEKind::RTE_VALUES)?;
        // SAFETY: a target has an expression.
        let column = unsafe { Expr::new((*target).expr) }?.bare_column()?;
        usize::try_from(column.number - 1).ok().filter(|_| column.relation == source)
    }

    /// `None` if the row is a line, and the target is computed from its cells.
    fn expr(self, target: *mut TargetEntry) -> Option<Expr<'p>> {
        // SAFETY: a target has an expression, and each line has one for every cell.
        unsafe {
            match (self.line, self.line.and_then(|_| self.cell_index(target))) {
                (Some(line), Some(index)) => Expr::new((*(*line).elements.add(index)).ptr_value),
                (Some(_), None) if pg_sys::contain_var_clause((*target).expr.cast()) => None,
                _ => Expr::new((*target).expr),
            }
        }
    }

    /// Each column's number and expression.
    fn columns(self) -> impl Iterator<Item = (i16, Expr<'p>)> {
        // SAFETY: the entries are live.
        self.targets().filter_map(move |t| Some((unsafe { (*t).resno }, self.expr(t)?)))
    }

    pub fn value(self, column: i16) -> Option<Expr<'p>> {
        self.expr(self.target(column)?)
    }

    /// The first call of `function`, and the number of the column that it is for.
    pub fn find_call(self, function: Oid) -> Option<(i16, CallSite<'p>)> {
        self.columns().find_map(|(column, expr)| {
            let mut found = None;
            expr.has_part(|part| {
                found = (part.function() == Some(function)).then_some(part);
                found.is_some()
            });
            Some((column, CallSite(found?)))
        })
    }

    /// The rows of the VALUES list, one by one, if that list calls `function`.
    pub fn lines_that_call(self, function: Oid) -> impl Iterator<Item = Row<'p>> {
        // SAFETY: the entry has a list of lists of expressions.
        unsafe {
            let source = self.insert.source(RTEKind::RTE_VALUES);
            cells::<List>(source.map_or(null_mut(), |(_, entry)| (*entry).values_lists))
                .filter(move |&line| Expr::new(line).is_some_and(|line| calls(line, function)))
                .map(move |line| Row { line: Some(line), ..self })
        }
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

    /// An expression for a column's value that can be evaluated a second time. A volatile
    /// one is moved to the spare cell, and without that there is none.
    pub fn evaluate_once(self, column: i16) -> Option<Expr<'p>> {
        let expr = self.value(column)?;
        if !self.is_volatile(expr) {
            return Some(expr);
        }
        let (source, entry) = self.insert.source(RTEKind::RTE_VALUES)?;
        let target = self.target(column)?;
        // SAFETY: a VALUES list has a line. Since no target reads it, the expression has no
        // column in it, and the constant in its one cell can make way. The scan is told
        // that its column is now needed.
        unsafe {
            let line = cells::<List>((*entry).values_lists).next()?;
            let needed = (**(*self.insert.root()).simple_rel_array.add(source as usize)).reltarget;
            let is_spare = self.line.is_none()
                && !self.insert.parse().hasTargetSRFs
                && ((*(*entry).values_lists).length, (*line).length) == (1, 1)
                && (*needed).exprs.is_null()
                && cells::<Node>(line).all(|cell| pgrx::is_a(cell, NodeTag::T_Const));
            if !is_spare {
                return None;
            }
            let node = expr.as_ptr();
            set_only_cell(entry, node);
            let (typmod, collation) = (pg_sys::exprTypmod(node), pg_sys::exprCollation(node));
            let var = pg_sys::makeVar(source, 1, pg_sys::exprType(node), typmod, collation, 0);
            (*target).expr = var.cast();
            (*needed).exprs = pg_sys::lappend(null_mut(), pg_sys::copyObjectImpl(var.cast()));
            Expr::new(var)
        }
    }

    /// PostgreSQL's own test doesn't look into a subquery that has been planned, nor from there
    /// into the next.
    fn is_volatile(self, expr: Expr) -> bool {
        // SAFETY: these only read. The cast pairs a tag with its struct, and a subplan's
        // number is that of its planner's state.
        unsafe {
            let roots = || cells::<pg_sys::PlannerInfo>((*(*self.insert.root()).glob).subroots);
            let is_within = |inner: *mut pg_sys::PlannerInfo, outer| {
                let mut chain = successors(inner.as_ref(), |root| root.parent_root.as_ref());
                chain.any(|root| std::ptr::eq(root, outer))
            };
            let has_volatile = |outer: *mut pg_sys::PlannerInfo| {
                let mut within = roots().filter(|&root| is_within(root, outer));
                within.any(|root| pg_sys::contain_volatile_functions((*root).parse.cast()))
            };
            pg_sys::contain_volatile_functions(expr.as_ptr())
                || expr.has_part(|part| {
                    let plan = part.cast::<pg_sys::SubPlan>(NodeTag::T_SubPlan);
                    plan.is_some_and(|p| {
                        roots().nth(p.plan_id as usize - 1).is_none_or(has_volatile)
                    })
                })
        }
    }
}

impl Rel<'_> {
    /// If it is a VALUES list, puts null in each cell that calls `function` and that nothing reads.
    /// The planner must have handed out the query's conditions.
    pub fn blank_unread_calls(self, function: Oid) {
        // SAFETY: the relation has its entry, which has NIL or a list of lists of expressions.
        unsafe {
            let entry = *(*self.query().0).simple_rte_array.add(self.number() as usize);
            let is_read = |index: usize| {
                // A rule reads the whole row only to be able to test a changed row again.
                let is_it = |column: Column| {
                    column.number == index as i16 + 1
                        || column.number == 0 && !self.query().is_from_rule()
                };
                let mut readers =
                    self.restrictions().exprs().chain(Expr::new((*(*self.rel).reltarget).exprs));
                readers.any(|reader| reader.has_part(|part| part.bare_column().is_some_and(is_it)))
            };
            for line in cells::<List>((*entry).values_lists) {
                for (index, cell) in Exprs::new(line).enumerate() {
                    if calls(cell, function) && !is_read(index) {
                        let null = build::null(pg_sys::exprType(cell.as_ptr()));
                        (*(*line).elements.add(index)).ptr_value = null.0.cast();
                    }
                }
            }
        }
    }
}

fn calls(expr: Expr, function: Oid) -> bool {
    expr.has_part(|part| part.function() == Some(function))
}

/// Makes a VALUES list one line of one cell.
///
/// # Safety
/// `entry` has one column name, and `cell` is an expression.
unsafe fn set_only_cell(entry: *mut RangeTblEntry, cell: *mut Node) {
    // SAFETY: the caller's promise.
    unsafe {
        let line = pg_sys::lappend(null_mut(), cell.cast());
        (*entry).values_lists = pg_sys::lappend(null_mut(), line.cast());
        (*entry).coltypes = pg_sys::lappend_oid(null_mut(), pg_sys::exprType(cell));
        (*entry).coltypmods = pg_sys::lappend_int(null_mut(), pg_sys::exprTypmod(cell));
        (*entry).colcollations = pg_sys::lappend_oid(null_mut(), pg_sys::exprCollation(cell));
    }
}
