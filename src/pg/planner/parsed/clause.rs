//! Each WHERE and ON of a level that has yet to be planned, and the rows that it decides on.

use std::marker::PhantomData;

use pgrx::is_a;
use pgrx::pg_sys::{self, CmdType, JoinType, Node, NodeTag};

use super::level::Level;
use crate::pg::backend::check_stack_depth;
use crate::pg::catalog::expr::{Expr, Exprs, Shape, cells};
use crate::pg::planner::build::{self, NewExpr};

pub struct Clause<'p> {
    quals: *mut *mut Node,
    /// The relations whose rows must pass it to have a part in the result.
    pub binds: Vec<i32>,
    /// Those of them for which it is the first such clause, and which it sees as they were
    /// scanned and under their own names. A condition on one can be added here.
    pub filters: Vec<i32>,
    level: PhantomData<Level<'p>>,
}

impl<'p> Clause<'p> {
    fn new(quals: *mut *mut Node, bound: Below) -> Self {
        Clause { quals, binds: bound.all, filters: bound.unfiltered, level: PhantomData }
    }

    /// The conditions that must all hold.
    pub fn conditions(&self) -> Vec<Expr<'p>> {
        // SAFETY: the clause is null, an expression or a list of them.
        let mut left: Vec<Expr> = unsafe {
            match is_a(*self.quals, NodeTag::T_List) {
                true => Exprs::new((*self.quals).cast()).collect(),
                false => Expr::new(*self.quals).into_iter().collect(),
            }
        };
        let mut found = Vec::new();
        while let Some(condition) = left.pop() {
            match condition.shape() {
                Shape::And(arms) => left.extend(arms),
                _ => found.push(condition),
            }
        }
        found.reverse();
        found
    }

    /// Adds one after the others, which stay where they are.
    pub fn add(&self, condition: NewExpr) {
        // SAFETY: the clause is null or a node, and is ours to change.
        unsafe {
            let old = *self.quals;
            *self.quals = match Expr::new(old).map(Expr::shape) {
                _ if is_a(old, NodeTag::T_List) => {
                    pg_sys::lappend(old.cast(), condition.0.cast()).cast()
                }
                Some(Shape::And(arms)) => {
                    build::and(arms.map(|arm| NewExpr(arm.as_ptr())).chain([condition])).0
                }
                _ => pg_sys::make_and_qual(old, condition.0),
            };
        }
    }
}

impl<'p> Level<'p> {
    pub fn clauses(self) -> Vec<Clause<'p>> {
        let (query, mut clauses) = (*self.query(), Vec::new());
        // SAFETY: the join tree is null or the query's.
        unsafe { visit(query.jointree.cast(), &mut clauses) };
        // Before 17, the last is the condition of a MERGE, whose source also counts where it fails.
        if query.commandType == CmdType::CMD_MERGE {
            clauses.pop();
            // SAFETY: only takes the address of a field.
            let condition = unsafe {
                #[cfg(feature = "before_17")]
                let condition = &raw mut (*query.jointree).quals;
                #[cfg(not(feature = "before_17"))]
                let condition = &raw mut (*self.0).mergeJoinCondition;
                condition
            };
            clauses.push(Clause::new(condition, Below::default()));
        }
        clauses
    }
}

/// The relations under a node of the join tree.
#[derive(Clone, Default)]
struct Below {
    all: Vec<i32>,
    unfiltered: Vec<i32>,
}

impl Below {
    fn and(mut self, other: Below) -> Self {
        self.all.extend(other.all);
        self.unfiltered.extend(other.unfiltered);
        self
    }
}

/// # Safety
/// `node` is null, or a node of a join tree that has yet to be planned.
unsafe fn visit(node: *mut Node, clauses: &mut Vec<Clause>) -> Below {
    check_stack_depth();
    // SAFETY: the caller's promise; each cast follows a test of the tag.
    unsafe {
        if is_a(node, NodeTag::T_RangeTblRef) {
            let number = (*node.cast::<pg_sys::RangeTblRef>()).rtindex;
            Below { all: vec![number], unfiltered: vec![number] }
        } else if is_a(node, NodeTag::T_FromExpr) {
            let from = node.cast::<pg_sys::FromExpr>();
            let items = cells((*from).fromlist).map(|item| visit(item, clauses));
            let below = items.fold(Below::default(), Below::and);
            clauses.push(Clause::new(&raw mut (*from).quals, below.clone()));
            Below { unfiltered: Vec::new(), ..below }
        } else if is_a(node, NodeTag::T_JoinExpr) {
            let join = node.cast::<pg_sys::JoinExpr>();
            let (left, right) = (visit((*join).larg, clauses), visit((*join).rarg, clauses));
            let all = [&left.all[..], &right.all[..]].concat();
            // An outer join keeps the rows of one side, or of both, that fail its condition.
            let (bound, unfiltered) = match (*join).jointype {
                JoinType::JOIN_INNER => (left.and(right), Vec::new()),
                JoinType::JOIN_LEFT => (right, left.unfiltered),
                JoinType::JOIN_RIGHT => (left, right.unfiltered),
                _ => (Below::default(), Vec::new()),
            };
            clauses.push(Clause::new(&raw mut (*join).quals, bound));
            Below { all, unfiltered: if (*join).alias.is_null() { unfiltered } else { Vec::new() } }
        } else {
            Below::default()
        }
    }
}
