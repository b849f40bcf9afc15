//! What a query compares, followed through its subqueries to columns and function calls.
//!
//! This is for a query whose paths have been made. Its views are then expanded, its simple
//! functions inlined and its partitions opened, and each subquery has a planner's state of its own.

use std::ffi::{CStr, c_void};
use std::iter::repeat_n;

use pgrx::pg_sys::{self, List, Node, NodeTag, Oid, PlannerInfo, RTEKind};
use pgrx::{is_a, pg_guard};

use super::plan::{Query, Rel};
use crate::pg::catalog::expr::{Expr, Exprs, cells};
use crate::pg::{backend, catalog};

/// Something that a value is worked out from.
#[derive(Clone, Copy)]
pub enum Source<'p> {
    /// A column of a table that the query names.
    Column(Rel<'p>, i16),
    /// A call of a function that didn't come with PostgreSQL.
    Call(Oid),
}

impl<'p> Query<'p> {
    /// Visits each `low < high` and `low <= high` in its conditions where `high` is a bigint,
    /// whichever way round it was written. Every query comes here, so this mostly just tests tags.
    pub fn for_each_inequality(self, mut visit: impl FnMut(Expr, Expr)) {
        // SAFETY: the query has been preprocessed.
        unsafe {
            let query = &*(*self.0).parse;
            inequalities(query.jointree.cast(), &mut visit);
            inequalities(query.havingQual, &mut visit);
        }
    }

    /// What one of its expressions is worked out from, as far as the planner can see.
    pub fn sources(self, expr: Expr) -> Vec<Source<'p>> {
        let mut found = Vec::new();
        // SAFETY: the expression is this query's.
        unsafe { Search { root: self.0, found: &mut found }.expression(expr.as_ptr()) };
        found
    }
}

impl<'p> Rel<'p> {
    pub fn is(self, other: Rel) -> bool {
        self.rel == other.rel
    }

    /// Whether the planner has proved that no row of it can pass.
    pub fn is_excluded(self) -> bool {
        // SAFETY: the relation is live.
        unsafe { pg_sys::is_dummy_rel(self.rel) }
    }

    /// One of a table's columns in each partition or child that the query reads, at any depth.
    pub fn column_in_members(self, number: i16) -> Vec<(Rel<'p>, i16)> {
        let (root, mut members) = (self.query().0, Vec::new());
        // SAFETY: the relation is one of that planner's, and each expression is a member's.
        unsafe {
            for column in in_members(root, self.number(), number).filter_map(Expr::bare_column) {
                if let Some(member) = rel(root, column.relation) {
                    members.push((member, column.number));
                    members.extend(member.column_in_members(column.number));
                }
            }
        }
        members
    }

    /// Whether the query reads it with SKIP LOCKED.
    pub fn skips_locked_rows(self) -> bool {
        // SAFETY: that list holds only RowMarkClauses.
        unsafe {
            cells::<pg_sys::RowMarkClause>((*(*self.query().0).parse).rowMarks).any(|mark| {
                (*mark).rti == self.number()
                    && (*mark).waitPolicy == pg_sys::LockWaitPolicy::LockWaitSkip
            })
        }
    }
}

/// # Safety
/// `node` is null, or part of a preprocessed join tree or condition.
unsafe fn inequalities(node: *mut Node, visit: &mut impl FnMut(Expr, Expr)) {
    let mut compare = |function: Oid, left, right| match function.to_u32() {
        pg_sys::F_INT8LT | pg_sys::F_INT8LE | pg_sys::F_INT48LT | pg_sys::F_INT48LE => {
            visit(left, right)
        }
        pg_sys::F_INT8GT | pg_sys::F_INT8GE | pg_sys::F_INT84GT | pg_sys::F_INT84GE => {
            visit(right, left)
        }
        _ => {}
    };
    // SAFETY: the caller's promise; each cast follows a test of the tag. The planner has been
    // as deep into the tree, with larger frames.
    unsafe {
        let Some(tag) = node.as_ref().map(|node| node.type_) else { return };
        match tag {
            NodeTag::T_List => cells(node.cast()).for_each(|item| inequalities(item, visit)),
            NodeTag::T_BoolExpr => {
                inequalities((*node.cast::<pg_sys::BoolExpr>()).args.cast(), visit)
            }
            NodeTag::T_FromExpr => {
                let from = &*node.cast::<pg_sys::FromExpr>();
                inequalities(from.fromlist.cast(), visit);
                inequalities(from.quals, visit);
            }
            NodeTag::T_JoinExpr => {
                let join = &*node.cast::<pg_sys::JoinExpr>();
                for part in [join.larg, join.rarg, join.quals] {
                    inequalities(part, visit);
                }
            }
            NodeTag::T_OpExpr => {
                let operator = &*node.cast::<pg_sys::OpExpr>();
                if let Some([left, right]) = Exprs::new(operator.args).exactly() {
                    compare(operator.opfuncid, left, right);
                }
            }
            NodeTag::T_ScalarArrayOpExpr => {
                let operator = &*node.cast::<pg_sys::ScalarArrayOpExpr>();
                if let Some([left, array]) = Exprs::new(operator.args).exactly() {
                    compare(operator.opfuncid, left, array);
                }
            }
            // Under ALL or ANY, the subquery stands for its one column.
            NodeTag::T_SubPlan => {
                if let Some(test) = Expr::new((*node.cast::<pg_sys::SubPlan>()).testexpr)
                    && let Some(operator) = test.cast::<pg_sys::OpExpr>(NodeTag::T_OpExpr)
                    && let Some((left, right)) =
                        Exprs::new(operator.args).next().zip(Expr::new(node))
                {
                    compare(operator.opfuncid, left, right);
                }
            }
            NodeTag::T_RowCompareExpr => {
                let rows = &*node.cast::<pg_sys::RowCompareExpr>();
                for (i, (left, right)) in
                    Exprs::new(rows.largs).zip(Exprs::new(rows.rargs)).enumerate()
                {
                    let operator = (*(*rows.opnos).elements.add(i)).oid_value;
                    compare(pg_sys::get_opcode(operator), left, right);
                }
            }
            _ => {}
        }
    }
}

/// A search within one level of a query. Its methods need `root` to be live, and what they are
/// given to be that level's.
struct Search<'a, 'p> {
    root: *mut PlannerInfo,
    found: &'a mut Vec<Source<'p>>,
}

impl<'p> Search<'_, 'p> {
    /// The same search at another level.
    fn at(&mut self, root: *mut PlannerInfo) -> Search<'_, 'p> {
        Search { root, found: self.found }
    }

    unsafe fn expression(&mut self, node: *mut Node) {
        #[pg_guard]
        unsafe extern "C-unwind" fn walk(node: *mut Node, search: *mut c_void) -> bool {
            // SAFETY: the context is the search, which is not otherwise in use meanwhile.
            unsafe { (*search.cast::<Search>()).expression(node) };
            false
        }

        // SAFETY: the node is null or part of an expression; each cast follows a test of the tag.
        unsafe {
            let Some(expr) = Expr::new(node) else { return };
            if let Some(column) = expr.bare_column() {
                self.column(column.relation, column.number);
            } else if let Some(parameter) = expr.cast::<pg_sys::Param>(NodeTag::T_Param) {
                if parameter.paramkind == pg_sys::ParamKind::PARAM_EXEC {
                    self.parameter(parameter.paramid);
                }
            } else if let Some(plan) = expr.cast::<pg_sys::SubPlan>(NodeTag::T_SubPlan) {
                self.subplan(plan.plan_id, 1);
            } else if !is_a(node, NodeTag::T_Const) {
                let call = expr.function().filter(|&function| !catalog::is_built_in(function));
                self.found.extend(call.map(Source::Call));
                pg_sys::expression_tree_walker(node, Some(walk), (&raw mut *self).cast());
            }
        }
    }

    unsafe fn column(&mut self, relation: i32, number: i16) {
        // SAFETY: a relation that has been set up has its entry in the range table.
        unsafe {
            let Some(rel) = rel(self.root, relation).filter(|_| number > 0) else { return };
            let entry = &**(*self.root).simple_rte_array.add(relation as usize);
            let at = number as usize - 1;
            match entry.rtekind {
                RTEKind::RTE_RELATION => self.found.push(Source::Column(rel, number)),
                RTEKind::RTE_SUBQUERY if entry.inh => in_members(self.root, rel.number(), number)
                    .for_each(|branch| self.expression(branch.as_ptr())),
                RTEKind::RTE_SUBQUERY => self.at((*rel.rel).subroot).output(number),
                RTEKind::RTE_CTE if !entry.self_reference => self.with_query(entry, number),
                RTEKind::RTE_FUNCTION => {
                    let mut calls = cells::<pg_sys::RangeTblFunction>(entry.functions)
                        .flat_map(|call| repeat_n((*call).funcexpr, (*call).funccolcount as usize));
                    calls.nth(at).inspect(|&call| self.expression(call));
                }
                RTEKind::RTE_VALUES => cells::<List>(entry.values_lists)
                    .filter_map(|row| cells(row).nth(at))
                    .for_each(|value| self.expression(value)),
                _ => {}
            }
        }
    }

    /// A column of this level's result. Here `root` may be null, for one that was not planned.
    unsafe fn output(&mut self, number: i16) {
        backend::check_stack_depth();
        backend::check_for_interrupts();
        // SAFETY: both lists hold TargetEntries. The relations of a set operation are its branches.
        unsafe {
            let Some(root) = self.root.as_ref() else { return };
            let query = &*root.parse;
            if !query.setOperations.is_null() {
                return (1..root.simple_rel_array_size).for_each(|at| self.column(at, number));
            }
            let list = match query.commandType {
                pg_sys::CmdType::CMD_SELECT => query.targetList,
                _ => query.returningList,
            };
            if let Some(entry) = pg_sys::get_tle_by_resno(list, number).as_ref() {
                self.expression(entry.expr.cast());
            }
        }
    }

    /// Plans count from 1. A WITH query that has none has -1.
    unsafe fn subplan(&mut self, plan: i32, number: i16) {
        // SAFETY: that list has the planner's state of each plan.
        unsafe {
            let mut all = cells((*(*self.root).glob).subroots);
            if let Some(root) = usize::try_from(plan - 1).ok().and_then(|at| all.nth(at)) {
                self.at(root).output(number);
            }
        }
    }

    unsafe fn with_query(&mut self, entry: &pg_sys::RangeTblEntry, number: i16) {
        // SAFETY: the two lists are in one order, and the second has those planned so far.
        unsafe {
            let Some(owner) = levels(self.root).nth(entry.ctelevelsup as usize) else { return };
            let names = cells::<pg_sys::CommonTableExpr>((*(*owner).parse).cteList)
                .map(|query| CStr::from_ptr((*query).ctename));
            let mut plans = names.zip(integers((*owner).cte_plan_ids));
            if let Some((_, plan)) = plans.find(|(name, _)| *name == CStr::from_ptr(entry.ctename))
            {
                self.subplan(plan, number);
            }
        }
    }

    /// The result of an InitPlan, or a column of an outer level.
    unsafe fn parameter(&mut self, id: i32) {
        // SAFETY: the lists hold SubPlans, and PlannerParamItems with expressions of their level.
        unsafe {
            for level in levels(self.root) {
                for plan in cells::<pg_sys::SubPlan>((*level).init_plans) {
                    if let Some(at) = integers((*plan).setParam).position(|set| set == id) {
                        return self.subplan((*plan).plan_id, at as i16 + 1);
                    }
                }
                let mut items = cells::<pg_sys::PlannerParamItem>((*level).plan_params);
                if let Some(item) = items.find(|&item| (*item).paramId == id) {
                    return self.at(level).expression((*item).item);
                }
            }
        }
    }
}

/// A level of a query, and those that it is a subquery of.
///
/// # Safety
/// `root` is live.
unsafe fn levels(root: *mut PlannerInfo) -> impl Iterator<Item = *mut PlannerInfo> {
    // SAFETY: a parent outlives its subqueries.
    let parent = |&level: &*mut PlannerInfo| unsafe { (*level).parent_root };
    std::iter::successors(Some(root), move |level| Some(parent(level)).filter(|p| !p.is_null()))
}

/// `None` if the relation has been planned away, or is not set up yet.
///
/// # Safety
/// `root` is live.
unsafe fn rel<'p>(root: *mut PlannerInfo, number: i32) -> Option<Rel<'p>> {
    // SAFETY: the array has that many places, each null or a relation.
    unsafe {
        let is_listed = (1..(*root).simple_rel_array_size).contains(&number);
        let rel = is_listed.then(|| *(*root).simple_rel_array.add(number as usize))?;
        (!rel.is_null()).then(|| Rel::new(root, rel))
    }
}

/// What stands for a column of `parent` in each of its partitions, children or branches.
///
/// # Safety
/// `root` is live, and has such a relation.
unsafe fn in_members<'p>(
    root: *mut PlannerInfo,
    parent: pg_sys::Index,
    number: i16,
) -> impl Iterator<Item = Expr<'p>> {
    // SAFETY: that list holds AppendRelInfos, each with an expression or null for each column.
    unsafe {
        let has_members = (**(*root).simple_rte_array.add(parent as usize)).inh;
        let links = if has_members { (*root).append_rel_list } else { std::ptr::null_mut() };
        cells::<pg_sys::AppendRelInfo>(links)
            .filter(move |&link| (*link).parent_relid == parent)
            .filter_map(move |link| cells::<Node>((*link).translated_vars).nth(number as usize - 1))
            .filter_map(|column| Expr::new(column))
    }
}

/// # Safety
/// The list is NIL, or holds integers.
unsafe fn integers(list: *mut List) -> impl Iterator<Item = i32> {
    // SAFETY: the caller's promise, and `i` is within the list.
    unsafe {
        let len = list.as_ref().map_or(0, |list| list.length as usize);
        (0..len).map(move |i| (*(*list).elements.add(i)).int_value)
    }
}
