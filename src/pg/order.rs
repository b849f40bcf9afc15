//! A query's ORDER BY, before the planner has worked out the order that it wants.

use pgrx::pg_sys::{self, LimitOption, Oid, SortGroupClause, TargetEntry};

use super::build::NewExpr;
use super::expr::{Expr, cells};
use super::plan::Query;

// `<` and `>` of each type. PostgreSQL's headers have no names for most of them.
const TIMESTAMPTZ_ORDER: [u32; 2] = [1322, 1324];
const BIGINT_ORDER: [u32; 2] = [412, 413];
const BIGINT_EQUAL: u32 = 410;

const MAX_TARGETS: usize = pg_sys::MaxTupleAttributeNumber as usize;

/// One expression of an ORDER BY. None outlives the hook that made it.
#[derive(Clone, Copy)]
pub struct SortKey {
    query: Query,
    clause: *mut SortGroupClause,
    pub expr: Expr,
}

impl Query {
    /// Its ORDER BY, if that sorts the scanned rows as they are, and nothing else in the query
    /// depends on which of them tie. Otherwise no keys.
    pub fn sort_keys(self) -> Vec<SortKey> {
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

impl SortKey {
    /// Whether it is descending. `None` unless it sorts a `timestamptz` or a `bigint` as usual.
    pub fn is_descending(self) -> Option<bool> {
        // SAFETY: the clause is live.
        let operator = unsafe { (*self.clause).sortop }.to_u32();
        let place = |order: [u32; 2]| order.iter().position(|&each| each == operator);
        place(TIMESTAMPTZ_ORDER).or(place(BIGINT_ORDER)).map(|place| place == 1)
    }

    /// Sorts by a `bigint` instead, which is added to the target list as a junk column.
    pub fn replace(self, by: NewExpr, is_descending: bool) {
        // SAFETY: the planner owns its query. The target list is not empty, so it stays at its
        // address as it grows, and `processed_tlist` is still the same list.
        unsafe {
            let targets = (*(*self.query.0).parse).targetList;
            let last_used = cells::<TargetEntry>(targets).map(|each| (*each).ressortgroupref).max();
            let number = (*targets).length as i16 + 1;
            let target = pg_sys::makeTargetEntry(by.0.cast(), number, std::ptr::null_mut(), true);
            (*target).ressortgroupref = last_used.unwrap_or(0) + 1;
            pg_sys::lappend(targets, target.cast());

            let clause = &mut *self.clause;
            clause.tleSortGroupRef = (*target).ressortgroupref;
            clause.sortop = Oid::from_u32(BIGINT_ORDER[usize::from(is_descending)]);
            clause.eqop = Oid::from_u32(BIGINT_EQUAL);
        }
    }
}
