//! A query and its relations while they are planned, as a hook sees them.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Index, List, Oid, PlannerInfo, RelOptInfo, RelOptKind, RestrictInfo};

use super::build::NewExpr;
use super::join_tree;
use crate::pg::catalog::expr::{Column, Expr, Exprs, cells};
use crate::pg::catalog::partition::PartitionKey;
use crate::pg::{backend, catalog};

/// One level of a query.
#[derive(Clone, Copy)]
pub struct Query<'p>(pub(in crate::pg) *mut PlannerInfo, PhantomData<&'p PlannerInfo>);

impl<'p> Query<'p> {
    /// # Safety
    /// `root` is planning a query, for all of `'p`.
    pub unsafe fn new(root: *mut PlannerInfo) -> Self {
        Query(root, PhantomData)
    }

    /// Whether it has a table that is partitioned by an operator class from an extension.
    pub fn has_unusual_partitioning(self) -> bool {
        // SAFETY: that list holds schemes, each with a family for at least one column.
        unsafe {
            cells::<pg_sys::PartitionSchemeData>((*self.0).part_schemes)
                .any(|scheme| !catalog::is_built_in(*(*scheme).partopfamily))
        }
    }

    /// The relations that it names, once they have been set up.
    pub fn relations(self) -> impl Iterator<Item = Rel<'p>> {
        // SAFETY: the array has that many places, each null or a relation.
        unsafe {
            (1..(*self.0).simple_rel_array_size as usize)
                .map(move |i| *(*self.0).simple_rel_array.add(i))
                .filter(|&rel| !rel.is_null() && (*rel).reloptkind == RelOptKind::RELOPT_BASEREL)
                .map(move |rel| Rel { query: self, rel })
        }
    }

    /// Whether the plan may call a function. The plan then ends with a change to the function's
    /// privileges, and with a change of role if that matters.
    pub fn may_call(self, function: Oid) -> bool {
        // SAFETY: the planner's state is live.
        unsafe { pg_sys::record_plan_function_dependency(self.0, function) };
        catalog::may_execute(Oid::INVALID, function) || {
            // SAFETY: the planner's state is live.
            unsafe { (*(*self.0).glob).dependsOnRole = true };
            catalog::may_execute(backend::current_role(), function)
        }
    }

    /// The call that a column stands for, if it is the first of a lone function in FROM.
    pub fn function_in_from(self, column: Column) -> Option<Expr<'p>> {
        // SAFETY: a column's relation has its entry in the range table, whose `functions`
        // are NIL or RangeTblFunctions.
        unsafe {
            let entry = *(*self.0).simple_rte_array.add(column.relation as usize);
            let mut functions = cells::<pg_sys::RangeTblFunction>((*entry).functions);
            let only = functions.next().filter(|_| column.number == 1)?;
            functions.next().is_none().then(|| Expr::new((*only).funcexpr))?
        }
    }

    /// The relations that no outer join can put nulls in place of.
    pub fn never_nulled(self) -> Vec<Index> {
        // SAFETY: a hook runs after preprocessing.
        unsafe { join_tree::never_nulled((*(*self.0).parse).jointree.cast()) }
    }

    /// A boolean expression, in the form in which the planner keeps a condition.
    pub(in crate::pg) fn condition(self, clause: NewExpr, level: Index) -> *mut RestrictInfo {
        let (root, clause, none) = (self.0, clause.0.cast(), null_mut());
        // SAFETY: the clause is ours to give away.
        unsafe {
            #[cfg(feature = "before_16")]
            return pg_sys::make_restrictinfo(
                root, clause, true, false, false, level, none, none, none,
            );
            #[cfg(not(feature = "before_16"))]
            return pg_sys::make_restrictinfo(
                root, clause, true, false, false, false, level, none, none, none,
            );
        }
    }
}

/// A table, or something else that a query scans.
#[derive(Clone, Copy)]
pub struct Rel<'p> {
    query: Query<'p>,
    pub(in crate::pg) rel: *mut RelOptInfo,
}

impl<'p> Rel<'p> {
    /// # Safety
    /// `rel` is a scan relation of `root`, which has preprocessed its expressions, if it has any.
    /// The planner is not walking its restrictions, nor those of its ancestors.
    pub unsafe fn new(root: *mut PlannerInfo, rel: *mut RelOptInfo) -> Self {
        Rel { query: Query(root, PhantomData), rel }
    }

    pub fn query(self) -> Query<'p> {
        self.query
    }

    /// Its place in the range table.
    pub fn number(self) -> Index {
        // SAFETY: the relation is live.
        unsafe { (*self.rel).relid }
    }

    pub fn column(self, number: i16) -> Column {
        Column { relation: self.number() as i32, number }
    }

    /// The invalid OID unless it is a table.
    pub fn table(self) -> Oid {
        // SAFETY: each relation has its entry in the range table.
        unsafe { (**(*self.query.0).simple_rte_array.add(self.number() as usize)).relid }
    }

    /// Of a relation that is a table or has members, whether it is a UNION ALL.
    pub fn is_union(self) -> bool {
        // SAFETY: the relation is live.
        unsafe { (*self.rel).rtekind == pg_sys::RTEKind::RTE_SUBQUERY }
    }

    /// The tables that it reads: its own, or those that are branches of its UNION ALL.
    pub fn tables(self) -> Vec<Oid> {
        if !self.is_union() {
            return vec![self.table()];
        }
        // SAFETY: that list holds AppendRelInfos, and each child has its entry in the range table.
        unsafe {
            let links = cells::<pg_sys::AppendRelInfo>((*self.query.0).append_rel_list);
            let ours = links.filter(|&link| (*link).parent_relid == self.number());
            let entry = |number| *(*self.query.0).simple_rte_array.add(number as usize);
            ours.map(|link| (*entry((*link).child_relid)).relid).collect()
        }
    }

    fn link_to_parent(&self) -> Option<&pg_sys::AppendRelInfo> {
        // SAFETY: a member of an append relation has its entry in `append_rel_array`.
        unsafe {
            ((*self.rel).reloptkind == RelOptKind::RELOPT_OTHER_MEMBER_REL)
                .then(|| &**(*self.query.0).append_rel_array.add(self.number() as usize))
        }
    }

    /// The relation that it is a partition, a child or a branch of.
    pub fn parent(self) -> Option<Rel<'p>> {
        let number = self.link_to_parent()?.parent_relid as usize;
        // SAFETY: a parent is built before its members.
        Some(Rel { rel: unsafe { *(*self.query.0).simple_rel_array.add(number) }, ..self })
    }

    /// Itself, its parent, and so on.
    pub fn lineage(self) -> impl Iterator<Item = Rel<'p>> {
        std::iter::successors(Some(self), |each| each.parent())
    }

    /// The number that one of its columns has in the last of its lineage.
    pub fn column_at_top(self, number: i16) -> Option<i16> {
        let mut members = self.lineage().take_while(|each| each.parent().is_some());
        members.try_fold(number, |number, member| member.column_in_parent(number))
    }

    /// The number that one of a partition's columns has in its parent.
    pub fn column_in_parent(self, number: i16) -> Option<i16> {
        let link = self.link_to_parent()?;
        let index =
            usize::try_from(number - 1).ok().filter(|&i| i < link.num_child_cols as usize)?;
        // SAFETY: the array has that many places.
        Some(unsafe { *link.parent_colnos.add(index) }).filter(|&number| number > 0)
    }

    pub fn is_partitioned(self) -> bool {
        // SAFETY: the relation is live.
        unsafe { !(*self.rel).part_scheme.is_null() }
    }

    /// `None` unless it is partitioned by one column or expression.
    pub fn partition_key(self) -> Option<PartitionKey<'p>> {
        // SAFETY: a scheme lives as long as the relation. It has a family and a
        // type, and the relation a list of expressions, for each key column.
        unsafe {
            let scheme = (*self.rel).part_scheme.as_ref().filter(|scheme| scheme.partnatts == 1)?;
            let expr = Expr::new::<pg_sys::Node>(cells(*(*self.rel).partexprs).next()?)?;
            Some(PartitionKey {
                expr,
                family: *scheme.partopfamily,
                sql_type: *scheme.partopcintype,
            })
        }
    }

    /// If it is partitioned by hash, the greatest modulus of a partition, which the
    /// others divide. `None` if it has no partitions.
    pub fn modulus(self) -> Option<i64> {
        // SAFETY: the bounds are null, or live as long as the relation.
        unsafe { (*self.rel).boundinfo.as_ref() }.map(|bounds| bounds.nindexes.into())
    }

    /// The partitions that were opened.
    pub fn partitions(self) -> impl Iterator<Item = Rel<'p>> {
        // SAFETY: the set is empty, or names the places in `part_rels` that are filled.
        unsafe {
            let next = move |&last: &i32| {
                Some(pg_sys::bms_next_member((*self.rel).live_parts, last)).filter(|&i| i >= 0)
            };
            std::iter::successors(next(&-1), next)
                .map(move |i| Rel { rel: *(*self.rel).part_rels.add(i as usize), ..self })
        }
    }

    /// A table's validated CHECK expressions, and its columns that can't be null.
    pub fn constraints(self) -> (Vec<catalog::Check<'p>>, Vec<i16>) {
        // SAFETY: the planner holds a lock on each table of its range table.
        unsafe { catalog::constraints(self.table()) }
    }

    /// The conditions that its rows must pass, before the planner has handed them out.
    pub fn conditions_in_query(self) -> Exprs<'p> {
        // SAFETY: what `new` was promised.
        unsafe { join_tree::conditions(self.query.0, self.number()) }
    }

    /// Lets `rewrite` replace each list of conditions on it by one that means the same, before
    /// the planner has handed them out.
    pub fn rewrite_in_query(self, rewrite: join_tree::Rewrite<'_, 'p>) {
        // SAFETY: what `new` was promised.
        unsafe { join_tree::rewrite(self.query.0, self.number(), rewrite) }
    }

    /// The conditions on it alone, once the planner has handed them out.
    pub fn restrictions(self) -> Conditions<'p> {
        // SAFETY: the relation is live.
        Conditions { query: self.query, list: unsafe { &raw mut (*self.rel).baserestrictinfo } }
    }

    /// Its conditions that involve other relations too, but for equalities between columns.
    pub fn join_conditions(self) -> Conditions<'p> {
        // SAFETY: the relation is live.
        Conditions { query: self.query, list: unsafe { &raw mut (*self.rel).joininfo } }
    }

    /// For each way of scanning it inside a nested loop, the conditions that it then
    /// tests against the outer row.
    pub fn loop_conditions(self) -> impl Iterator<Item = Conditions<'p>> {
        // SAFETY: that list holds only ParamPathInfos.
        unsafe {
            cells::<pg_sys::ParamPathInfo>((*self.rel).ppilist).map(move |info| Conditions {
                query: self.query,
                list: &raw mut (*info).ppi_clauses,
            })
        }
    }
}

/// A list of RestrictInfos, which nobody is walking.
#[derive(Clone, Copy)]
pub struct Conditions<'p> {
    query: Query<'p>,
    list: *mut *mut List,
}

impl<'p> Conditions<'p> {
    /// Their expressions as they are now.
    pub fn exprs(self) -> Exprs<'p> {
        // SAFETY: the list holds only RestrictInfos.
        unsafe {
            cells::<RestrictInfo>(*self.list).filter_map(|i| Expr::new((*i).clause)).collect()
        }
    }

    /// Adds a boolean expression.
    pub fn add(self, clause: NewExpr, security_level: Index) {
        let info = self.query.condition(clause, security_level);
        // SAFETY: the list holds RestrictInfos, and is the planner's to grow.
        unsafe { *self.list = pg_sys::lappend(*self.list, info.cast()) };
    }

    /// Adds one that has no column. It is tested once, and the scan is not started unless it holds.
    pub(super) fn add_gate(self, clause: NewExpr) {
        let info = self.query.condition(clause, 0);
        // SAFETY: as for `add`.
        unsafe {
            ((*info).pseudoconstant, (*self.query.0).hasPseudoConstantQuals) = (true, true);
            *self.list = pg_sys::lappend(*self.list, info.cast());
        }
    }

    /// Adds one that the others imply, and so leaves it out of the estimates.
    pub fn add_implied(self, clause: NewExpr) {
        let info = self.query.condition(clause, 0);
        // SAFETY: as for `add`. The fields are its cached estimates.
        unsafe {
            ((*info).norm_selec, (*info).outer_selec) = (1.0, 1.0);
            *self.list = pg_sys::lappend(*self.list, info.cast());
        }
    }

    /// Lets `rewrite` replace the conditions of each security level by others that mean the same.
    pub fn rewrite(self, mut rewrite: impl FnMut(Exprs<'p>) -> Option<Vec<NewExpr>>) {
        // SAFETY: the list holds only RestrictInfos, and doesn't change while it is walked.
        let infos: Vec<&RestrictInfo> = unsafe { cells(*self.list).map(|info| &*info).collect() };
        let levels: BTreeSet<Index> = infos.iter().map(|info| info.security_level).collect();
        for level in levels {
            let of_level = infos.iter().filter(|info| info.security_level == level);
            // SAFETY: each has an expression.
            let exprs = of_level.filter_map(|info| unsafe { Expr::new(info.clause) });
            if let Some(clauses) = rewrite(exprs.collect()) {
                self.remove(level);
                clauses.into_iter().for_each(|clause| self.add(clause, level));
            }
        }
    }

    /// Leaves some of them out of the estimates for joins, as PostgreSQL does with redundant ones.
    pub fn discount(self, is_implied: impl Fn(Expr) -> bool) {
        // SAFETY: the list holds only RestrictInfos. These fields are their cached estimates.
        unsafe {
            for info in cells::<RestrictInfo>(*self.list) {
                if Expr::new((*info).clause).is_some_and(&is_implied) {
                    ((*info).norm_selec, (*info).outer_selec) = (1.0, 1.0);
                }
            }
        }
    }

    /// Takes out those that have `security_level`.
    pub fn remove(self, security_level: Index) {
        // SAFETY: the list holds only RestrictInfos.
        unsafe {
            let has_level = |info: &*mut RestrictInfo| (**info).security_level == security_level;
            loop {
                let Some(info) = cells(*self.list).find(has_level) else { break };
                *self.list = pg_sys::list_delete_ptr(*self.list, info.cast());
            }
        }
    }
}
