//! Expressions as the catalogs store them, for SQL that asks what one uses.

use std::ffi::c_void;

use pgrx::callconv::{Arg, ArgAbi};
use pgrx::nullable::Nullable;
use pgrx::pg_sys::{self, Node, NodeTag, Oid};
use pgrx::{impl_sql_translatable, pg_guard};

use super::expr::Expr;
use crate::pg::catalog;
use crate::pg::datum::argument;

/// A `pg_node_tree` argument. Only PostgreSQL itself can make a value of that type.
#[derive(Clone, Copy)]
pub struct Stored<'a>(&'a [u8]);

impl_sql_translatable!(Stored<'_>, "pg_node_tree");
argument!(Stored<'a>, &'a [u8], Stored);

impl<'a> Stored<'a> {
    pub fn parse(self) -> Option<Expr<'a>> {
        // SAFETY: the bytes are the text of a node. The call's memory context outlasts its arguments.
        unsafe {
            let text = pg_sys::pnstrdup(self.0.as_ptr().cast(), self.0.len());
            Expr::new(pg_sys::stringToNode(text))
        }
    }

    /// The function of each call and each operator, also in subqueries. The tree may be a query.
    pub fn calls(self) -> Vec<Oid> {
        let mut calls = Vec::new();
        // SAFETY: the context is what `collect_calls` expects.
        self.parse().map(|tree| unsafe { collect_calls(tree.as_ptr(), (&raw mut calls).cast()) });
        calls
    }
}

/// A tree walker, whose context points to a `Vec<Oid>`.
#[pg_guard]
unsafe extern "C-unwind" fn collect_calls(node: *mut Node, context: *mut c_void) -> bool {
    // SAFETY: `node` is null, a query or part of an expression. Each cast follows a test of the tag.
    unsafe {
        let Some(part) = Expr::new(node) else { return false };
        let calls = context.cast::<Vec<Oid>>();
        if part.tag() == NodeTag::T_Query {
            let flags = pg_sys::QTW_IGNORE_JOINALIASES as i32;
            return pg_sys::query_tree_walker(node.cast(), Some(collect_calls), context, flags);
        } else if let Some(rows) = part.cast::<pg_sys::RowCompareExpr>(NodeTag::T_RowCompareExpr) {
            let operators = &*rows.opnos;
            let cells = std::slice::from_raw_parts(operators.elements, operators.length as usize);
            (*calls).extend(cells.iter().map(|cell| pg_sys::get_opcode(cell.oid_value)));
        } else if let Action::Call(function) = part.action() {
            (*calls).push(function);
        }
        pg_sys::expression_tree_walker(node, Some(collect_calls), context)
    }
}

/// What one part of an expression does when it is evaluated.
pub enum Action {
    /// It calls this function, by name or as an operator.
    Call(Oid),
    /// It runs no code but PostgreSQL's own, and changes nothing.
    Inert,
    Unknown,
}

impl Expr<'_> {
    pub fn action(self) -> Action {
        use NodeTag::*;
        let node = self.as_ptr();
        // SAFETY: each cast follows a test of the tag; the three kinds of operator share a struct.
        // The rest are catalog lookups.
        unsafe {
            match self.tag() {
                T_FuncExpr => Action::Call((*node.cast::<pg_sys::FuncExpr>()).funcid),
                T_OpExpr | T_DistinctExpr | T_NullIfExpr => {
                    Action::Call(pg_sys::get_opcode((*node.cast::<pg_sys::OpExpr>()).opno))
                }
                T_ScalarArrayOpExpr => {
                    let operator = (*node.cast::<pg_sys::ScalarArrayOpExpr>()).opno;
                    Action::Call(pg_sys::get_opcode(operator))
                }
                // These use functions of their type.
                T_CoerceViaIO | T_MinMaxExpr if catalog::is_built_in(pg_sys::exprType(node)) => {
                    Action::Inert
                }
                T_ArrayCoerceExpr
                | T_ArrayExpr
                | T_BooleanTest
                | T_BoolExpr
                | T_CaseExpr
                | T_CaseTestExpr
                | T_CaseWhen
                | T_CoalesceExpr
                | T_CoerceToDomainValue
                | T_CollateExpr
                | T_Const
                | T_FieldSelect
                | T_List
                | T_NamedArgExpr
                | T_NullTest
                | T_RelabelType
                | T_RowExpr
                | T_SQLValueFunction
                | T_Var => Action::Inert,
                _ => Action::Unknown,
            }
        }
    }
}
