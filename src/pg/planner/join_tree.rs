//! The conditions that a relation's rows must pass to matter to the query.

use pgrx::is_a;
use pgrx::pg_sys::{self, Index, JoinType, Node, NodeTag, PlannerInfo};

use super::build::{self, NewExpr};
use crate::pg::backend::check_stack_depth;
use crate::pg::catalog::expr::{Exprs, cells};

/// The conditions over relation number `relation`, before the planner has handed
/// them out: its row security, and those on the way down the join tree to it.
///
/// Inference uses only conditions that are strict. So dropping a row early on
/// the nullable side of an outer join is safe: the null-extended row that takes
/// its place fails the same conditions further up.
///
/// # Safety
/// `root` has preprocessed its expressions, and has such a relation.
pub unsafe fn conditions<'p>(root: *mut PlannerInfo, relation: Index) -> Exprs<'p> {
    // SAFETY: the caller's promise. Preprocessing leaves each set of conditions
    // as a list of expressions.
    unsafe {
        let entry = *(*root).simple_rte_array.add(relation as usize);
        let found = under((*(*root).parse).jointree.cast(), relation).unwrap_or_default();
        let levels = cells::<pg_sys::List>((*entry).securityQuals);
        Exprs::new(levels.fold(found.quals, |quals, level| pg_sys::list_concat(quals, level)))
    }
}

#[derive(Default)]
struct Found {
    /// A list of our own.
    quals: *mut pg_sys::List,
    /// A full join lies in between, and we draw nothing from above it.
    sealed: bool,
}

/// `None` if the relation is not under `node`.
///
/// # Safety
/// `node` is a node of a preprocessed join tree.
unsafe fn under(node: *mut Node, relation: Index) -> Option<Found> {
    check_stack_depth();
    // SAFETY: the caller's promise; each cast follows a test of the tag.
    let (mut found, quals) = unsafe {
        if is_a(node, NodeTag::T_FromExpr) {
            let from = &*node.cast::<pg_sys::FromExpr>();
            (cells(from.fromlist).find_map(|item| under(item, relation))?, from.quals)
        } else if is_a(node, NodeTag::T_JoinExpr) {
            let join = &*node.cast::<pg_sys::JoinExpr>();
            let left = under(join.larg, relation).map(|found| (found, true));
            let (mut found, is_left) =
                left.or_else(|| Some((under(join.rarg, relation)?, false)))?;
            // An outer join keeps rows of its left side that fail its condition.
            // The planner has turned right joins round by now.
            match join.jointype {
                JoinType::JOIN_INNER | JoinType::JOIN_SEMI => {}
                JoinType::JOIN_LEFT | JoinType::JOIN_ANTI if is_left => return Some(found),
                JoinType::JOIN_LEFT | JoinType::JOIN_ANTI => {}
                _ => found.sealed = true,
            }
            (found, join.quals)
        } else {
            let is_it = is_a(node, NodeTag::T_RangeTblRef)
                && (*node.cast::<pg_sys::RangeTblRef>()).rtindex as Index == relation;
            return is_it.then(Found::default);
        }
    };
    // SAFETY: `quals` is null or a node, and a list of them holds expressions.
    unsafe {
        if !found.sealed && is_a(quals, NodeTag::T_List) {
            found.quals = pg_sys::list_concat(found.quals, quals.cast());
        }
    }
    Some(found)
}

/// Is given a list of conditions that must all hold, and the relations that they see as they
/// were scanned: those below them that no outer join in between can put nulls in place of.
pub type Rewrite<'a, 'p> = &'a mut dyn FnMut(Exprs<'p>, &[Index]) -> Option<Vec<NewExpr>>;

/// Lets `rewrite` replace each list of conditions above relation number `relation`.
///
/// # Safety
/// `root` has preprocessed its expressions, and has not handed out its conditions.
pub unsafe fn rewrite(root: *mut PlannerInfo, relation: Index, rewrite: Rewrite) {
    // SAFETY: the caller's promise.
    unsafe { visit((*(*root).parse).jointree.cast(), Some(relation), rewrite) };
}

/// # Safety
/// `node` is null, or a node of a preprocessed join tree.
pub unsafe fn never_nulled(node: *mut Node) -> Vec<Index> {
    // SAFETY: the caller's promise.
    unsafe { visit(node, None, &mut |_, _| None) }.never_nulled
}

#[derive(Default)]
struct Below {
    has_relation: bool,
    never_nulled: Vec<Index>,
}

/// # Safety
/// `node` is null, or a node of a preprocessed join tree whose conditions may be replaced.
unsafe fn visit(node: *mut Node, relation: Option<Index>, rewrite: Rewrite) -> Below {
    check_stack_depth();
    // SAFETY: the caller's promise; each cast follows a test of the tag.
    unsafe {
        let (sides, quals, kind) = if is_a(node, NodeTag::T_FromExpr) {
            let from = &mut *node.cast::<pg_sys::FromExpr>();
            (cells(from.fromlist).collect(), &mut from.quals, JoinType::JOIN_INNER)
        } else if is_a(node, NodeTag::T_JoinExpr) {
            let join = &mut *node.cast::<pg_sys::JoinExpr>();
            (vec![join.larg, join.rarg], &mut join.quals, join.jointype)
        } else if is_a(node, NodeTag::T_RangeTblRef) {
            let number = (*node.cast::<pg_sys::RangeTblRef>()).rtindex as Index;
            return Below { has_relation: Some(number) == relation, never_nulled: vec![number] };
        } else {
            // CREATE INDEX and CLUSTER set up their table in a query that has no join tree.
            return Below::default();
        };
        let (mut all, mut from_left) = (Below::default(), None);
        for side in sides {
            let below = visit(side, relation, rewrite);
            all.has_relation |= below.has_relation;
            all.never_nulled.extend(below.never_nulled);
            from_left.get_or_insert(all.never_nulled.len());
        }
        // A full join can be made only if its conditions keep their form.
        if all.has_relation
            && kind != JoinType::JOIN_FULL
            && is_a(*quals, NodeTag::T_List)
            && let Some(new) = rewrite(Exprs::new(quals.cast()), &all.never_nulled)
        {
            *quals = build::list(new).cast();
        }
        match kind {
            JoinType::JOIN_INNER => {}
            JoinType::JOIN_FULL => all.never_nulled.clear(),
            _ => all.never_nulled.truncate(from_left.unwrap_or(0)),
        }
        all
    }
}
