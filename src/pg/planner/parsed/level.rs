//! One level of a statement that has yet to be planned.

use std::ffi::CStr;
use std::marker::PhantomData;

use pgrx::pg_sys::{self, CmdType, NodeTag, Oid, RTEKind, RangeTblEntry};

use crate::pg::catalog::expr::{Column, Expr, Shape, cells};
use crate::pg::planner::build;
use crate::pg::storage::relation::TABLES;

#[derive(Clone, Copy)]
pub struct Level<'p>(pub(in crate::pg::planner) *mut pg_sys::Query, PhantomData<&'p pg_sys::Query>);

/// Where one level stands in another.
#[derive(Clone, Copy, PartialEq)]
pub enum Place<'p> {
    /// As the relation with this number.
    From(i32),
    /// As the WITH query of this name.
    With(&'p CStr),
    /// In an expression, by its address.
    Expression(usize),
}

impl<'p> Level<'p> {
    /// # Safety
    /// `query` has been rewritten but not planned, and is ours to change for `'p`.
    pub(super) unsafe fn new(query: *mut pg_sys::Query) -> Self {
        Level(query, PhantomData)
    }

    pub(super) fn query(&self) -> &pg_sys::Query {
        // SAFETY: what `new` was promised.
        unsafe { &*self.0 }
    }

    pub(super) fn entries(self) -> impl Iterator<Item = (i32, &'p RangeTblEntry)> {
        // SAFETY: the range table holds only entries.
        (1..).zip(unsafe { cells::<RangeTblEntry>((*self.0).rtable).map(|entry| &*entry) })
    }

    pub(super) fn entry(self, relation: i32) -> Option<&'p RangeTblEntry> {
        // SAFETY: the range table holds only entries, and the cell is within it.
        unsafe {
            let table =
                (*self.0).rtable.as_ref().filter(|it| (1..=it.length).contains(&relation))?;
            (*table.elements.add(relation as usize - 1)).ptr_value.cast::<RangeTblEntry>().as_ref()
        }
    }

    /// Its subqueries, but for those in expressions that don't see the rows of its FROM as they
    /// are: after grouping, after a change, or in a policy.
    pub(super) fn for_each_child(self, mut visit: impl FnMut(Place<'p>, Level<'p>)) {
        // SAFETY: each list holds what its name says, and each cast pairs a tag with its struct.
        unsafe {
            let query = &*self.0;
            for (number, entry) in self.entries().filter(|it| it.1.rtekind == RTEKind::RTE_SUBQUERY)
            {
                visit(Place::From(number), Level::new(entry.subquery));
            }
            for with in cells::<pg_sys::CommonTableExpr>(query.cteList) {
                let name = CStr::from_ptr((*with).ctename);
                visit(Place::With(name), Level::new((*with).ctequery.cast()));
            }
            if !query.hasSubLinks {
                return;
            }
            let is_grouped =
                query.hasAggs || !query.groupClause.is_null() || !query.groupingSets.is_null();
            let targets = Expr::new(query.targetList).filter(|_| !is_grouped);
            for tree in Expr::new(query.jointree).into_iter().chain(targets) {
                tree.has_part(|part| {
                    if let Some(link) = part.cast::<pg_sys::SubLink>(NodeTag::T_SubLink) {
                        visit(
                            Place::Expression(link.subselect.addr()),
                            Level::new(link.subselect.cast()),
                        );
                    }
                    false
                });
            }
        }
    }

    /// The place of the subquery that a relation is, and how many levels further out that is.
    pub(super) fn place_of(self, relation: i32) -> Option<(Place<'p>, u32)> {
        let entry = self.entry(relation)?;
        match entry.rtekind {
            RTEKind::RTE_SUBQUERY => Some((Place::From(relation), 0)),
            RTEKind::RTE_CTE => {
                // SAFETY: such an entry has a name.
                Some((Place::With(unsafe { CStr::from_ptr(entry.ctename) }), entry.ctelevelsup))
            }
            _ => None,
        }
    }

    /// Visits each function that its WHERE calls by name, outside subqueries.
    pub fn for_each_call_in_where(self, mut visit: impl FnMut(Oid)) {
        // SAFETY: the join tree is null or live, and has a condition or none.
        let condition =
            unsafe { self.query().jointree.as_ref().and_then(|it| Expr::new(it.quals)) };
        condition.inspect(|condition| {
            condition.has_part(|part| {
                part.function().map(&mut visit);
                false
            });
        });
    }

    /// The numbers of the relations that are subqueries or WITH queries.
    pub fn subqueries(self) -> impl Iterator<Item = i32> {
        self.entries().map(|(number, _)| number).filter(move |&it| self.place_of(it).is_some())
    }

    /// Whether a relation is a view with `security_barrier`.
    pub fn is_barrier(self, relation: i32) -> bool {
        self.entry(relation).is_some_and(|entry| entry.security_barrier)
    }

    /// The numbers of the relations that are tables, with their OIDs.
    pub fn tables(self) -> impl Iterator<Item = (i32, Oid)> {
        let is_table = |entry: &RangeTblEntry| {
            entry.rtekind == RTEKind::RTE_RELATION && TABLES.contains(&(entry.relkind as u8))
        };
        self.entries().filter(move |it| is_table(it.1)).map(|(number, entry)| (number, entry.relid))
    }

    /// The columns of its result that are columns of its relations, each with its number. One is
    /// left out if grouping could merge values that differ.
    pub fn passed_columns(self) -> Vec<(i16, Column)> {
        let query = self.query();
        if query.commandType != CmdType::CMD_SELECT
            || !query.setOperations.is_null()
            || !query.groupingSets.is_null()
        {
            return Vec::new();
        }
        let passed = |target: *mut pg_sys::TargetEntry| {
            // SAFETY: a target has an expression.
            let (target, expr) = unsafe { (&*target, Expr::new((*target).expr)?) };
            Some((target.resno, self.ungrouped(expr.column()?)?))
                .filter(|_| !target.resjunk && expr.is_compared_bytewise())
        };
        // SAFETY: the list holds only targets.
        unsafe { cells(query.targetList) }.filter_map(passed).collect()
    }

    /// The type of a column of its result.
    pub fn result_type(self, number: i16) -> Option<Oid> {
        // SAFETY: returns null, or a target with an expression.
        unsafe {
            let target = pg_sys::get_tle_by_resno((*self.0).targetList, number).as_ref()?;
            Some(pg_sys::exprType(target.expr.cast()))
        }
    }

    /// From 18 on, the expressions of GROUP BY are the columns of a relation of their own.
    fn ungrouped(self, column: Column) -> Option<Column> {
        #[cfg(not(feature = "before_18"))]
        if let entry = self.entry(column.relation)?
            && entry.rtekind == RTEKind::RTE_GROUP
        {
            // SAFETY: that list holds expressions.
            let mut keys = unsafe { crate::pg::catalog::expr::Exprs::new(entry.groupexprs) };
            return keys.nth(column.number as usize - 1)?.column();
        }
        Some(column)
    }

    /// Whether leaving out the rows that have some value in a passed column changes its result
    /// by no more than the rows with that value.
    pub fn may_be_filtered(self) -> bool {
        let query = self.query();
        query.limitCount.is_null()
            && query.limitOffset.is_null()
            && !query.hasWindowFuncs
            && !query.hasDistinctOn
            // SAFETY: the list holds targets.
            && !unsafe { Expr::new(query.targetList) }.is_some_and(Expr::will_be_volatile)
    }

    /// The table of an INSERT, and the columns that its ON CONFLICT names, with their numbers.
    pub fn conflict_target(self) -> Option<(Oid, Vec<(i16, Expr<'p>)>)> {
        let query = self.query();
        // SAFETY: the clause is null or live, and its list holds elements with expressions.
        let columns = unsafe {
            let elements = cells::<pg_sys::InferenceElem>(query.onConflict.as_ref()?.arbiterElems);
            let exprs = elements.filter_map(|element| Expr::new((*element).expr));
            exprs.filter_map(|expr| Some((expr.column()?.number, expr))).collect()
        };
        Some((self.entry(query.resultRelation)?.relid, columns))
    }

    /// Adds a column of a plain type to those.
    pub fn extend_conflict_target(self, number: i16, sql_type: Oid) {
        let query = self.query();
        // SAFETY: the clause is null or live. The node starts out zeroed, which names no
        // collation and no operator class.
        unsafe {
            let Some(clause) = query.onConflict.as_mut() else { return };
            let mut element =
                pgrx::PgBox::<pg_sys::InferenceElem>::alloc_node(NodeTag::T_InferenceElem);
            element.expr =
                build::column(Column { relation: query.resultRelation, number }, sql_type).0;
            clause.arbiterElems = pg_sys::lappend(clause.arbiterElems, element.into_pg().cast());
        }
    }
}

impl<'p> Expr<'p> {
    /// For `value IN (subquery)`, the value and the subquery's place.
    pub fn tested_against_subquery(self) -> Option<(Expr<'p>, Place<'p>)> {
        // SAFETY: the cast pairs a tag with its struct, whose test is null or an expression.
        let (link, test) = unsafe {
            let link = *self.cast::<pg_sys::SubLink>(NodeTag::T_SubLink)?;
            (link, Expr::new(link.testexpr)?)
        };
        let Shape::Equal(value, result) = test.shape() else { return None };
        let is_in = link.subLinkType == pg_sys::SubLinkType::ANY_SUBLINK
            && result.unwrapped().tag() == NodeTag::T_Param;
        is_in.then_some((value, Place::Expression(link.subselect.addr())))
    }
}
