//! Scalar subqueries that don't depend on the row. The planner has turned each into a parameter,
//! which a plan of its own works out when it is first read.

use std::iter::successors;
use std::ptr::null_mut;

use pgrx::PgBox;
use pgrx::pg_sys::{self, Node, NodeTag, PlannerInfo, RestrictInfo, SubPlan};

use super::build::NewExpr;
use super::plan::Query;
use crate::pg::catalog;
use crate::pg::catalog::expr::{Expr, cells};
use crate::pg::catalog::stored::Action;

// pgrx has no bindings for optimizer/subselect.h.
unsafe extern "C-unwind" {
    fn SS_process_sublinks(root: *mut PlannerInfo, expr: *mut Node, is_qual: bool) -> *mut Node;
}

/// The most subqueries that we give one query. PostgreSQL's work grows with their square.
const MAX_SUBQUERIES: usize = 64;

#[derive(Clone, Copy)]
pub struct Subquery<'p> {
    link: &'p SubPlan,
    /// It has been planned.
    query: Query<'p>,
}

impl<'p> Query<'p> {
    fn subqueries(self) -> impl Iterator<Item = Subquery<'p>> {
        // SAFETY: that list holds SubPlans, each with the number of its planner's state.
        unsafe {
            cells::<SubPlan>((*self.0).init_plans).map(move |link| {
                let root = numbered((*(*self.0).glob).subroots, &*link);
                Subquery { link: &*link, query: Query::new(root.cast()) }
            })
        }
    }

    /// The subquery that `part` stands for. Any other parameter has its value before it is read.
    pub(super) fn subquery(self, part: Expr) -> Option<Subquery<'p>> {
        // SAFETY: the cast pairs a tag with its struct. A query outlives its subqueries.
        unsafe {
            let param = part.cast::<pg_sys::Param>(NodeTag::T_Param)?;
            (param.paramkind == pg_sys::ParamKind::PARAM_EXEC).then_some(())?;
            let lineage = successors(self.0.as_mut(), |root| root.parent_root.as_mut());
            let mut all = lineage.flat_map(|root| Query::new(root).subqueries());
            all.find(|each| pg_sys::list_member_int(each.link.setParam, param.paramid))
        }
    }

    /// Whether working this out can neither fail nor change anything.
    pub(super) fn is_harmless(self, expr: Expr) -> bool {
        !expr.has_part(|part| !self.is_harmless_part(part))
    }

    /// The same for one part, given its operands.
    pub(super) fn is_harmless_part(self, part: Expr) -> bool {
        use NodeTag::*;
        match (part.tag(), part.action()) {
            (T_Param, _) => self.subquery(part).is_none_or(Subquery::is_harmless),
            (T_PlaceHolderVar | T_TargetEntry | T_FromExpr | T_JoinExpr | T_RangeTblRef, _) => true,
            (T_Aggref, _) => {
                // SAFETY: the tag goes with that struct.
                let function = unsafe { (*part.as_ptr().cast::<pg_sys::Aggref>()).aggfnoid };
                catalog::is_built_in_as(function, &[c"min", c"max"])
            }
            (T_CoerceViaIO, _) | (_, Action::Unknown) => false,
            (_, Action::Inert) => true,
            // SAFETY: a catalog lookup. A function is leakproof only if no argument makes it fail.
            (_, Action::Call(function)) => unsafe {
                pg_sys::get_func_leakproof(function)
                    || catalog::is_clock(function)
                    || is_own_setting(part)
            },
        }
    }

    /// `(SELECT value)`, for a value that has no column. Equal values share one subquery, as
    /// those of a table's partitions are. `None` if there are too many already.
    pub fn parameter(self, value: NewExpr) -> Option<NewExpr> {
        let owner = self.owner_of_subqueries();
        let is_same = |each: &Subquery| {
            // SAFETY: only reads the expressions.
            each.lone_value()
                .is_some_and(|it| unsafe { pg_sys::equal(it.as_ptr().cast(), value.0.cast()) })
        };
        if owner.subqueries().nth(MAX_SUBQUERIES).is_some() {
            return None;
        }
        let known = owner.subqueries().find(is_same);
        Some(known.map_or_else(|| owner.new_subquery(value), Subquery::result))
    }

    fn new_subquery(self, value: NewExpr) -> NewExpr {
        // SAFETY: the nodes start out zeroed, and get each field that must not be 0.
        unsafe {
            let mut query = PgBox::<pg_sys::Query>::alloc_node(NodeTag::T_Query);
            (query.commandType, query.canSetTag) = (pg_sys::CmdType::CMD_SELECT, true);
            query.jointree = pg_sys::makeFromExpr(null_mut(), null_mut());
            let target = pg_sys::makeTargetEntry(value.0.cast(), 1, null_mut(), false);
            query.targetList = pg_sys::lappend(null_mut(), target.cast());

            let mut link = PgBox::<pg_sys::SubLink>::alloc_node(NodeTag::T_SubLink);
            (link.subLinkType, link.location) = (pg_sys::SubLinkType::EXPR_SUBLINK, -1);
            link.subselect = query.into_pg().cast();
            let link = link.into_pg().cast();
            NewExpr(pg_sys::ffi::pg_guard_ffi_boundary(|| SS_process_sublinks(self.0, link, false)))
        }
    }

    /// PostgreSQL tries `min` and `max` as a query of their own, whose plan can have no InitPlan.
    /// So one goes to the query that has the aggregate. Only then has a query's parent listed its
    /// aggregates without having set up its relations.
    fn owner_of_subqueries(self) -> Self {
        // SAFETY: a query outlives its subqueries.
        unsafe {
            let parent = (*self.0).parent_root.as_mut();
            let owner = parent.filter(|it| !it.agginfos.is_null() && it.simple_rel_array.is_null());
            owner.map_or(self, |root| Query::new(root))
        }
    }
}

impl<'p> Subquery<'p> {
    fn parse(self) -> &'p pg_sys::Query {
        // SAFETY: the planner's state keeps its query.
        unsafe { &*(*self.query.0).parse }
    }

    fn result(self) -> NewExpr {
        // SAFETY: the node starts out zeroed, and gets each field that must not be 0. A scalar
        // subquery sets one parameter.
        unsafe {
            let mut param = PgBox::<pg_sys::Param>::alloc_node(NodeTag::T_Param);
            param.paramkind = pg_sys::ParamKind::PARAM_EXEC;
            param.paramid = (*(*self.link.setParam).elements).int_value;
            (param.paramtype, param.paramtypmod) =
                (self.link.firstColType, self.link.firstColTypmod);
            (param.paramcollid, param.location) = (self.link.firstColCollation, -1);
            NewExpr(param.into_pg().cast())
        }
    }

    /// The value of `(SELECT value)`, which could as well have been written without the subquery.
    pub fn lone_value(self) -> Option<Expr<'p>> {
        // SAFETY: the number is that of a plan, and the cast follows a test of the tag. A scalar
        // subquery has a target.
        unsafe {
            let root = &*self.query.0;
            let plan = numbered((*root.glob).subplans, self.link);
            let result = pgrx::is_a(plan.cast(), NodeTag::T_Result)
                .then(|| &*plan.cast::<pg_sys::Result>())?;
            let is_lone = self.link.subLinkType == pg_sys::SubLinkType::EXPR_SUBLINK
                && !self.parse().hasAggs
                && root.init_plans.is_null()
                && result.plan.lefttree.is_null()
                && result.resconstantqual.is_null();
            let target = cells::<pg_sys::TargetEntry>(result.plan.targetlist).next()?;
            is_lone.then(|| Expr::new((*target).expr))?
        }
    }

    /// Whether it reads only local tables, gives one row at most, and has only harmless parts.
    pub fn is_harmless(self) -> bool {
        let (root, query) = (self.query.0, self.parse());
        // SAFETY: the planner's state is live, and its array has that many places. Each node is
        // null, or one that the walker of expressions takes.
        unsafe {
            let all = (1..(*root).simple_rel_array_size as usize)
                .map(|i| *(*root).simple_rel_array.add(i));
            let rels: Vec<_> = all.filter_map(|rel| rel.as_mut()).collect();
            let is_local = |rel: &pg_sys::RelOptInfo| {
                let entry = &**(*root).simple_rte_array.add(rel.relid as usize);
                matches!(entry.rtekind, pg_sys::RTEKind::RTE_RELATION | pg_sys::RTEKind::RTE_RESULT)
                    && rel.fdwroutine.is_null()
                    && entry.tablesample.is_null()
            };
            let others = [query.groupClause, query.groupingSets, query.rowMarks, query.cteList];
            let policies = rels.iter().flat_map(|rel| cells::<RestrictInfo>(rel.baserestrictinfo));
            let parts: [*mut Node; 4] = [
                query.targetList.cast(),
                query.jointree.cast(),
                query.havingQual,
                query.limitCount,
            ];
            let parts = parts.into_iter().chain(policies.map(|info| (*info).clause.cast()));
            self.link.subLinkType == pg_sys::SubLinkType::EXPR_SUBLINK
                && others.iter().all(|list| list.is_null())
                && query.setOperations.is_null()
                && query.limitOffset.is_null()
                && rels.iter().all(|rel| is_local(rel))
                && self.gives_one_row()
                && parts.filter_map(|part| Expr::new(part)).all(|part| self.query.is_harmless(part))
        }
    }

    fn gives_one_row(self) -> bool {
        let (query, none) = (self.parse(), null_mut());
        // SAFETY: a limit is null or an expression, and the relation is that planner's.
        unsafe {
            if let Some(limit) = Expr::new(query.limitCount) {
                let is_exact = query.limitOption != pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES;
                return is_exact && limit.integer() == Some(1);
            }
            let mut rels = self.query.relations();
            query.hasAggs
                || match (rels.next(), rels.next()) {
                    (Some(only), None) => {
                        (*only.rel).rtekind == pg_sys::RTEKind::RTE_RESULT
                            || pg_sys::relation_has_unique_index_for(
                                self.query.0,
                                only.rel,
                                none,
                                none,
                                none,
                            )
                    }
                    _ => false,
                }
        }
    }
}

/// # Safety
/// `list` has an entry for each of the statement's subqueries.
unsafe fn numbered(list: *mut pg_sys::List, link: &SubPlan) -> *mut Node {
    // SAFETY: the caller's promise.
    unsafe { (*(*list).elements.add(link.plan_id as usize - 1)).ptr_value.cast() }
}

/// Whether it is `current_setting('application.name', true)`, which is null if there is none.
fn is_own_setting(call: Expr) -> bool {
    let arguments = call.arguments().and_then(|all| all.exactly());
    call.function() == Some(pg_sys::F_CURRENT_SETTING_TEXT_BOOL.into())
        && arguments.is_some_and(|[name, may_lack]| {
            name.text().is_some_and(|name| name.bytes().contains(&b'.'))
                && may_lack.as_const().is_some_and(|it| it.constvalue.value() != 0)
        })
}
