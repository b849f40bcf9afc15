//! New expressions, in the planner's memory.

use std::ptr::null_mut;

use pgrx::PgBox;
use pgrx::pg_sys::{self, CoercionForm, Datum, InvalidOid, Node, NodeTag, Oid};

use crate::pg::catalog::expr::{Column, Expr, cells};

/// An expression that no other tree has a share in.
pub struct NewExpr(pub(in crate::pg) *mut Node);

impl NewExpr {
    pub fn expr(&self) -> Expr<'_> {
        // SAFETY: it is a live node.
        unsafe { Expr::new(self.0).unwrap_unchecked() }
    }
}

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

/// A `boolean`, an `integer`, an `oid`, a `bigint` or a `timestamptz`.
pub fn constant(sql_type: Oid, value: i64) -> NewExpr {
    let len = match sql_type {
        pg_sys::BOOLOID => 1,
        pg_sys::INT8OID | pg_sys::TIMESTAMPTZOID => 8,
        _ => 4,
    };
    let value = Datum::from(value);
    // SAFETY: only allocates a node and fills it in; the types are by value.
    NewExpr(unsafe { pg_sys::makeConst(sql_type, -1, InvalidOid, len, value, false, true) }.cast())
}

pub fn text(value: &[u8]) -> NewExpr {
    let (sql_type, collation) = (pg_sys::TEXTOID, pg_sys::DEFAULT_COLLATION_OID);
    // SAFETY: copies the bytes into the planner's memory, and fills in a node.
    unsafe {
        let text = pg_sys::cstring_to_text_with_len(value.as_ptr().cast(), value.len() as i32);
        NewExpr(pg_sys::makeConst(sql_type, -1, collation, -1, text.into(), false, false).cast())
    }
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

/// The value of a `bigint` expression that has no column and no parameter, as a constant.
pub fn evaluated(expr: NewExpr) -> NewExpr {
    // SAFETY: such an expression needs nothing but itself.
    NewExpr(unsafe { pg_sys::evaluate_expr(expr.0.cast(), pg_sys::INT8OID, -1, InvalidOid) }.cast())
}

/// `left >= right`, or `left <= right`, between bigints.
pub fn compare(left: NewExpr, is_at_least: bool, right: NewExpr) -> NewExpr {
    // PostgreSQL's headers have no names for these operators.
    let operator = Oid::from_u32(if is_at_least { 415 } else { 414 });
    let (left, right, none) = (left.0.cast(), right.0.cast(), InvalidOid);
    // SAFETY: allocates a node and fills it in.
    unsafe {
        let node = pg_sys::make_opclause(operator, pg_sys::BOOLOID, false, left, right, none, none);
        pg_sys::set_opfuncid(node.cast());
        NewExpr(node.cast())
    }
}

/// A condition that holds when this one does, and that the planner expects nearly all rows
/// to pass: `CASE WHEN condition THEN true END IS NOT NULL`.
pub fn unestimated(condition: NewExpr) -> NewExpr {
    is_not_null(only_if(condition, constant(pg_sys::BOOLOID, 1)))
}

pub fn is_not_null(value: NewExpr) -> NewExpr {
    // SAFETY: the node starts out zeroed, and gets each field that must not be 0.
    let mut test = unsafe { PgBox::<pg_sys::NullTest>::alloc_node(NodeTag::T_NullTest) };
    (test.arg, test.nulltesttype) = (value.0.cast(), pg_sys::NullTestType::IS_NOT_NULL);
    test.location = -1;
    NewExpr(test.into_pg().cast())
}

/// The conditions, all of which must hold, that say that all of one of the `arms` hold. They
/// are flat, and rid of constants, as the planner expects. Null may have become false.
pub fn either(arms: impl IntoIterator<Item = Vec<NewExpr>>) -> Vec<NewExpr> {
    // SAFETY: these take and return boolean expressions, and need no planner.
    unsafe {
        let arms = arms.into_iter().map(|arm| NewExpr(pg_sys::make_andclause(list(arm)).cast()));
        let whole = folded(NewExpr(pg_sys::make_orclause(list(arms)).cast()));
        let tidy = pg_sys::canonicalize_qual(whole.0.cast(), false);
        cells(pg_sys::make_ands_implicit(tidy)).map(NewExpr).collect()
    }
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

pub(in crate::pg) fn list(nodes: impl IntoIterator<Item = NewExpr>) -> *mut pg_sys::List {
    // SAFETY: appends to NIL, or to the list that the last append returned.
    nodes.into_iter().fold(null_mut(), |list, node| unsafe { pg_sys::lappend(list, node.0.cast()) })
}
