//! A statement as the rewriter has left it, before any planner has seen it.
//!
//! Citus works from this form, and writes it out as SQL for other servers. So whatever is added
//! here must be something that the parser could have made.

mod clause;
mod level;
mod names;

use std::cell::Cell;

use pgrx::pg_sys::{self, NodeTag, Oid};

pub use self::clause::Clause;
pub use self::level::{Level, Place};
use super::{build, returning::Order, validation};
use crate::errors::Result;
use crate::pg::catalog::expr::Expr;
use crate::pg::storage::changes;
use crate::pg::{backend, catalog};

pub struct Statement<'p> {
    /// In the order of the levels that they are in.
    pub levels: Vec<Nested<'p>>,
    parameters: pg_sys::ParamListInfo,
    terms: Cell<Terms>,
}

#[derive(Clone, Copy)]
pub struct Nested<'p> {
    pub level: Level<'p>,
    /// The index of the level that it is in, and its place there.
    pub within: Option<(usize, Place<'p>)>,
}

/// What the plan depends on or needs, beyond what its planner will see.
#[derive(Clone, Copy, Default)]
pub(super) struct Terms {
    pub is_transient: bool,
    pub depends_on_role: bool,
    pub order: Option<Order>,
}

impl<'p> Statement<'p> {
    /// # Safety
    /// The arguments are those of the planner, which has yet to start. They last for `'p`.
    pub(super) unsafe fn new(query: *mut pg_sys::Query, parameters: pg_sys::ParamListInfo) -> Self {
        // SAFETY: the caller's promise.
        let mut levels = vec![Nested { level: unsafe { Level::new(query) }, within: None }];
        let mut next = 0;
        while let Some(&Nested { level, .. }) = levels.get(next) {
            level.for_each_child(|place, level| {
                levels.push(Nested { level, within: Some((next, place)) });
            });
            next += 1;
        }
        Statement { levels, parameters, terms: Cell::default() }
    }

    /// Whether it has one level, inserts nothing, and has only tables that are known to be dull.
    /// Most statements do, and this is all that they pay.
    ///
    /// # Safety
    /// As for `new`.
    #[inline]
    pub(super) unsafe fn is_dull(query: *mut pg_sys::Query) -> bool {
        // SAFETY: the caller's promise.
        let level = unsafe { Level::new(query) };
        let is_dull = |(_, entry): (_, &pg_sys::RangeTblEntry)| match entry.rtekind {
            pg_sys::RTEKind::RTE_RELATION => changes::is_known_dull(entry.relid),
            kind => kind != pg_sys::RTEKind::RTE_SUBQUERY,
        };
        let query = level.query();
        query.commandType != pg_sys::CmdType::CMD_INSERT
            && !query.hasSubLinks
            && query.cteList.is_null()
            && level.entries().all(is_dull)
    }

    pub(super) fn terms(&self) -> Terms {
        self.terms.get()
    }

    /// The index of the level that is `depth` further out than another.
    pub fn outer(&self, level: usize, depth: u32) -> Option<usize> {
        (0..depth).try_fold(level, |level, _| Some(self.levels[level].within?.0))
    }

    /// The index of the level whose rows one of a level's relations is: a subquery or a WITH query.
    pub fn behind(&self, level: usize, relation: i32) -> Option<usize> {
        let (place, depth) = self.levels[level].level.place_of(relation)?;
        self.index_at(self.outer(level, depth)?, place)
    }

    /// The index of the level that has a place in another.
    pub fn index_at(&self, level: usize, place: Place<'p>) -> Option<usize> {
        let first = self.levels.partition_point(|each| each.within.map(|it| it.0) < Some(level));
        let offset =
            self.levels[first..].iter().position(|each| each.within == Some((level, place)));
        Some(first + offset?)
    }

    /// As for a query that is being planned.
    pub fn may_rely_on_constraints(&self, table: Oid) -> Result<bool> {
        let may_rely = validation::constraints_hold(table)?;
        self.terms.update(|terms| Terms { is_transient: terms.is_transient || !may_rely, ..terms });
        Ok(may_rely)
    }

    /// `order` is that of the outermost level.
    pub fn sort_result(&self, order: Order) {
        self.terms.update(|terms| Terms { order: Some(order), ..terms });
    }

    /// Whether the plan may call a function. It ends with a change of role if that matters.
    pub fn may_call(&self, function: Oid) -> bool {
        catalog::may_execute(Oid::INVALID, function) || {
            self.terms.update(|terms| Terms { depends_on_role: true, ..terms });
            catalog::may_execute(backend::current_role(), function)
        }
    }

    /// A copy of an expression that has one value throughout the statement, with the values of
    /// the parameters that this plan is made for. If it is `plain`, it is also simplified.
    /// Otherwise it must be left with no parameter: the executor would work it out as it starts,
    /// even in a subquery that never runs.
    pub fn fixed(&self, expr: Expr<'p>) -> Option<Fixed<'p>> {
        if expr.has_part(varies) || expr.will_be_volatile() {
            return None;
        }
        let mut global =
            pg_sys::PlannerGlobal { boundParams: self.parameters, ..Default::default() };
        let mut root = pg_sys::PlannerInfo { glob: &mut global, ..Default::default() };
        // SAFETY: constants, parameters and casts between built-in types need no more of a planner
        // than this. The copy is in the planner's memory.
        unsafe {
            let mut simplify = |part: Expr| {
                build::NewExpr(pg_sys::eval_const_expressions(&mut root, part.as_ptr()))
            };
            let is_plain = !expr.has_part(|part| !is_plain(part));
            let copy = match is_plain {
                true => simplify(expr),
                false => build::mapped(expr, |part| {
                    (part.tag() == NodeTag::T_Param).then(|| simplify(part))
                }),
            };
            let expr = copy.into_expr();
            (is_plain || !expr.has_part(|part| part.tag() == NodeTag::T_Param))
                .then_some(Fixed { expr, is_plain })
        }
    }
}

pub struct Fixed<'p> {
    pub expr: Expr<'p>,
    /// Whether it has only constants, parameters, arrays and casts that can't fail.
    pub is_plain: bool,
}

fn varies(part: Expr) -> bool {
    use NodeTag::*;
    // SAFETY: the cast pairs a tag with its struct.
    let parameter = unsafe { part.cast::<pg_sys::Param>(T_Param) };
    matches!(part.tag(), T_Var | T_SubLink | T_Aggref | T_GroupingFunc | T_WindowFunc)
        || parameter.is_some_and(|it| it.paramkind != pg_sys::ParamKind::PARAM_EXTERN)
}

fn is_plain(part: Expr) -> bool {
    use NodeTag::*;
    use pg_sys::{F_INT4_INT2, F_INT8_INT2, F_INT8_INT4};
    // SAFETY: the cast pairs a tag with its struct. Arrays of several dimensions must fit together.
    let array = unsafe { part.cast::<pg_sys::ArrayExpr>(T_ArrayExpr) };
    matches!(part.tag(), T_Const | T_Param | T_RelabelType | T_List)
        || matches!(part.tag(), T_ArrayCoerceExpr | T_CaseTestExpr)
        || array.is_some_and(|array| !array.multidims)
        || part
            .function()
            .is_some_and(|f| [F_INT4_INT2, F_INT8_INT2, F_INT8_INT4].contains(&f.to_u32()))
}

impl Expr<'_> {
    /// Whether it has no column and no subquery, so that the planner may find its value.
    pub fn reads_no_row(self) -> bool {
        !self.has_part(varies)
    }
}
