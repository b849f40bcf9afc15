//! A query's ORDER BY, and the indexes that can serve it.

use std::ptr::null_mut;

use pgrx::PgBox;
use pgrx::pg_sys::{
    self, IndexOptInfo, LimitOption, NodeTag, Oid, PathKey, ScanDirection, SortGroupClause,
    TargetEntry,
};

use super::build::NewExpr;
use super::plan::{Query, Rel};
use crate::pg::catalog::expr::{Expr, cells};

// `<` and `>` of each type. PostgreSQL's headers have no names for most of them.
const TIMESTAMPTZ_ORDER: [u32; 2] = [1322, 1324];
const BIGINT_ORDER: [u32; 2] = [412, 413];
const BIGINT_EQUAL: u32 = 410;

const MAX_TARGETS: usize = pg_sys::MaxTupleAttributeNumber as usize;

/// One expression of an ORDER BY.
#[derive(Clone, Copy)]
pub struct SortKey<'p> {
    query: Query<'p>,
    clause: *mut SortGroupClause,
    pub expr: Expr<'p>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Order {
    pub is_descending: bool,
    pub nulls_first: bool,
}

impl Order {
    /// As they are by default.
    pub fn nulls_are_highest(self) -> bool {
        self.nulls_first == self.is_descending
    }
}

impl<'p> Query<'p> {
    /// Its ORDER BY, if that sorts the scanned rows as they are, and nothing else in the query
    /// depends on which of them tie. Otherwise no keys.
    pub fn sort_keys(self) -> Vec<SortKey<'p>> {
        // SAFETY: the planner's state and its query are live. Each sort clause has its entry
        // in the target list.
        unsafe {
            let (root, query) = (&*self.0, &*(*self.0).parse);
            let lists = [query.groupClause, query.groupingSets, query.distinctClause];
            let is_plain = lists.iter().all(|list| list.is_null())
                && !(query.hasAggs || query.hasWindowFuncs || query.hasTargetSRFs)
                && query.limitOption != LimitOption::LIMIT_OPTION_WITH_TIES
                && root.processed_tlist == query.targetList
                && cells::<TargetEntry>(query.targetList).count() < MAX_TARGETS;
            let keys = cells::<SortGroupClause>(query.sortClause).filter(|_| is_plain);
            let key = |clause| {
                let expr = Expr::new(pg_sys::get_sortgroupclause_expr(clause, query.targetList))?;
                Some(SortKey { query: self, clause, expr })
            };
            keys.filter_map(key).collect()
        }
    }
}

impl SortKey<'_> {
    /// `None` unless it sorts a `timestamptz` or a `bigint` as usual.
    pub fn order(self) -> Option<Order> {
        // SAFETY: the clause is live.
        let SortGroupClause { sortop, nulls_first, .. } = unsafe { *self.clause };
        let place = |order: [u32; 2]| order.iter().position(|&each| each == sortop.to_u32());
        let is_descending = place(TIMESTAMPTZ_ORDER).or(place(BIGINT_ORDER))? == 1;
        Some(Order { is_descending, nulls_first })
    }

    /// Sorts by a `bigint` instead, which is added to the target list as a junk column. The
    /// planner must not have worked out the order that it wants.
    pub fn replace(self, by: NewExpr, Order { is_descending, nulls_first }: Order) {
        // SAFETY: the planner owns its query. The target list is not empty, so it stays at its
        // address as it grows, and `processed_tlist` is still the same list.
        unsafe {
            let targets = (*(*self.query.0).parse).targetList;
            let last_used = cells::<TargetEntry>(targets).map(|each| (*each).ressortgroupref).max();
            let number = (*targets).length as i16 + 1;
            let target = pg_sys::makeTargetEntry(by.0.cast(), number, null_mut(), true);
            (*target).ressortgroupref = last_used.unwrap_or(0) + 1;
            pg_sys::lappend(targets, target.cast());

            let clause = &mut *self.clause;
            clause.tleSortGroupRef = (*target).ressortgroupref;
            clause.sortop = Oid::from_u32(BIGINT_ORDER[usize::from(is_descending)]);
            clause.eqop = Oid::from_u32(BIGINT_EQUAL);
            clause.nulls_first = nulls_first;
        }
    }
}

/// A B-tree that has all rows of a table, in the rising order of an integer column.
#[derive(Clone, Copy)]
pub struct OrderedIndex<'p> {
    table: Rel<'p>,
    index: *mut IndexOptInfo,
    pub column: i16,
}

impl<'p> Rel<'p> {
    /// Those of its indexes that a plan may read twice, once its paths have been made.
    pub fn ordered_indexes(self) -> impl Iterator<Item = OrderedIndex<'p>> {
        // SAFETY: the relation is live. Its list holds IndexOptInfos, each with a first column,
        // whose order is filled in if the index has one.
        unsafe {
            let is_ordered = |index: &IndexOptInfo| {
                index.relam == pg_sys::BTREE_AM_OID
                    && index.amhasgettuple
                    && index.indpred.is_null()
                    && !index.sortopfamily.is_null()
                    && *index.sortopfamily == pg_sys::INTEGER_BTREE_FAM_OID
                    && !*index.reverse_sort
            };
            let all = if self.may_be_scanned_twice() { (*self.rel).indexlist } else { null_mut() };
            cells::<IndexOptInfo>(all).filter(move |&index| is_ordered(&*index)).map(move |index| {
                OrderedIndex { table: self, index, column: *(*index).indexkeys as i16 }
            })
        }
    }

    /// PostgreSQL expects one scan of a table where it checks a locked or changed row again, and
    /// one of a partition wherever a condition or a join might prune it while the plan runs.
    fn may_be_scanned_twice(self) -> bool {
        let is_never_pruned = self.parent().is_none()
            || self.query().relations().count() == 1
                && self.lineage().all(|each| each.restrictions().exprs().next().is_none());
        // SAFETY: the planner's state and the relation are live, and it has its range table entry.
        unsafe {
            let root = &*self.query().0;
            let entry = &**root.simple_rte_array.add(self.number() as usize);
            is_never_pruned
                && (*root.parse).commandType == pg_sys::CmdType::CMD_SELECT
                && root.rowMarks.is_null()
                && !entry.inh
                && entry.tablesample.is_null()
                && (*self.rel).lateral_relids.is_null()
                && !pg_sys::is_dummy_rel(self.rel)
        }
    }
}

impl OrderedIndex<'_> {
    /// Offers a path that reads two ranges of the index in turn. Each is a comparison of the
    /// column with a value, and every row must be in just one. The caller vouches that the rows
    /// then come in the order of the first `keys` keys of the ORDER BY.
    pub fn offer_in_turn(self, ranges: [NewExpr; 2], is_descending: bool, keys: usize) {
        let (query, rel, none) = (self.table.query(), self.table.rel, null_mut());
        let direction = match is_descending {
            true => ScanDirection::BackwardScanDirection,
            false => ScanDirection::ForwardScanDirection,
        };
        // SAFETY: the planner's state, the relation and its index are live. An IndexClause starts
        // out zeroed, which stands for an exact condition on the first column.
        unsafe {
            let (root, wanted) = (query.0, (*query.0).sort_pathkeys);
            // The planner leaves out a key that it knows to be constant, or to repeat another.
            if cells::<PathKey>(wanted).count() != query.sort_keys().len() {
                return;
            }
            let order = pg_sys::list_truncate(pg_sys::list_copy(wanted), keys as i32);
            let scans = ranges.into_iter().fold(none, |scans, range| {
                let mut clause = PgBox::<pg_sys::IndexClause>::alloc_node(NodeTag::T_IndexClause);
                clause.rinfo = query.condition(range, 0);
                clause.indexquals = pg_sys::lappend(none, clause.rinfo.cast());
                let (index, clauses) = (self.index, pg_sys::lappend(none, clause.into_pg().cast()));
                let outer = null_mut();
                let scan = pg_sys::create_index_path(
                    root, index, clauses, none, none, order, direction, false, outer, 1.0, false,
                );
                pg_sys::lappend(scans, scan.cast())
            });
            let rows = (*rel).rows;
            let both = pg_sys::create_append_path(
                root,
                rel,
                scans,
                none,
                order,
                null_mut(),
                0,
                false,
                rows,
            );
            pg_sys::add_path(rel, both.cast());
        }
    }
}
