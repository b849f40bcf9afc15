//! New expressions, in the planner's memory.

use std::ptr::null_mut;

use pgrx::PgBox;
use pgrx::pg_sys::{self, CoercionForm, Datum, InvalidOid, Node, NodeTag, Oid};

use super::expr::{Column, Expr};

/// An expression that no other tree has a share in.
pub struct NewExpr(pub(super) *mut Node);

pub fn copy(expr: Expr) -> NewExpr {
    // SAFETY: an `Expr` is a live node.
    NewExpr(unsafe { pg_sys::copyObjectImpl(expr.as_ptr().cast()) }.cast())
}

/// A copy of an expression over one column, with `column` in its place. They have one type.
pub fn over_column(expr: Expr, column: Column) -> NewExpr {
    let new = copy(expr);
    // SAFETY: the copy is ours to change, and the cast follows a test of the tag.
    unsafe {
        Expr::new(new.0).inspect(|new| {
            new.has_part(|part| {
                if part.tag() == NodeTag::T_Var {
                    let var = part.as_ptr().cast::<pg_sys::Var>();
                    ((*var).varno, (*var).varattno) = (column.relation, column.number);
                }
                false
            });
        });
    }
    new
}

/// An `integer`, an `oid` or a `bigint`.
pub fn constant(sql_type: Oid, value: i64) -> NewExpr {
    let (len, value) = (if sql_type == pg_sys::INT8OID { 8 } else { 4 }, Datum::from(value));
    // SAFETY: only allocates a node and fills it in; the types are by value.
    NewExpr(unsafe { pg_sys::makeConst(sql_type, -1, InvalidOid, len, value, false, true) }.cast())
}

/// A call of a function that needs no collation.
pub fn call<const N: usize>(function: impl Into<Oid>, result: Oid, args: [NewExpr; N]) -> NewExpr {
    let form = CoercionForm::COERCE_EXPLICIT_CALL;
    // SAFETY: only allocates a node and fills it in.
    let call = unsafe {
        pg_sys::makeFuncExpr(function.into(), result, list(args), InvalidOid, InvalidOid, form)
    };
    NewExpr(call.cast())
}

/// A copy of `value`, cast to `bigint` if it is a smaller integer.
pub fn bigint(value: Expr) -> NewExpr {
    match value.sql_type() {
        pg_sys::INT2OID => call(pg_sys::F_INT8_INT2, pg_sys::INT8OID, [copy(value)]),
        pg_sys::INT4OID => call(pg_sys::F_INT8_INT4, pg_sys::INT8OID, [copy(value)]),
        _ => copy(value),
    }
}

/// `CASE WHEN condition THEN result END`, of a type without collations.
pub fn only_if(condition: NewExpr, result: NewExpr) -> NewExpr {
    // SAFETY: the nodes start out zeroed, and get each field that must not be 0.
    unsafe {
        let mut case = PgBox::<pg_sys::CaseExpr>::alloc_node(NodeTag::T_CaseExpr);
        (case.casetype, case.location) = (pg_sys::exprType(result.0), -1);
        case.defresult = pg_sys::makeNullConst(case.casetype, -1, InvalidOid).cast();
        let mut when = PgBox::<pg_sys::CaseWhen>::alloc_node(NodeTag::T_CaseWhen);
        (when.expr, when.result, when.location) = (condition.0.cast(), result.0.cast(), -1);
        case.args = list([NewExpr(when.into_pg().cast())]);
        NewExpr(case.into_pg().cast())
    }
}

/// `COALESCE(...)`, of a type without collations.
pub fn coalesce(sql_type: Oid, args: impl IntoIterator<Item = NewExpr>) -> NewExpr {
    // SAFETY: the node starts out zeroed, and gets each field that must not be 0.
    let mut node = unsafe { PgBox::<pg_sys::CoalesceExpr>::alloc_node(NodeTag::T_CoalesceExpr) };
    (node.coalescetype, node.args, node.location) = (sql_type, list(args), -1);
    NewExpr(node.into_pg().cast())
}

/// `ARRAY[...]` of the type `oid[]`.
pub fn oid_array(elements: impl IntoIterator<Item = NewExpr>) -> NewExpr {
    // SAFETY: the node starts out zeroed, and gets each field that must not be 0.
    let mut array = unsafe { PgBox::<pg_sys::ArrayExpr>::alloc_node(NodeTag::T_ArrayExpr) };
    (array.array_typeid, array.element_typeid) = (pg_sys::OIDARRAYOID, pg_sys::OIDOID);
    (array.elements, array.location) = (list(elements), -1);
    NewExpr(array.into_pg().cast())
}

/// The same expression, as one constant if it is made of constants.
pub fn folded(expr: NewExpr) -> NewExpr {
    // SAFETY: takes any expression, and needs no planner for one without parameters.
    NewExpr(unsafe { pg_sys::eval_const_expressions(null_mut(), expr.0) })
}

/// `left operator ANY (array)`
pub fn any(left: NewExpr, operator: Oid, array: NewExpr) -> NewExpr {
    // SAFETY: the node starts out zeroed, and gets each field that must not be 0.
    unsafe {
        let mut any = PgBox::<pg_sys::ScalarArrayOpExpr>::alloc_node(NodeTag::T_ScalarArrayOpExpr);
        (any.opno, any.opfuncid) = (operator, pg_sys::get_opcode(operator));
        (any.useOr, any.location) = (true, -1);
        any.args = list([left, array]);
        NewExpr(any.into_pg().cast())
    }
}

pub(super) fn list(nodes: impl IntoIterator<Item = NewExpr>) -> *mut pg_sys::List {
    // SAFETY: appends to NIL, or to the list that the last append returned.
    nodes.into_iter().fold(null_mut(), |list, node| unsafe { pg_sys::lappend(list, node.0.cast()) })
}
