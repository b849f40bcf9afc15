//! New expressions, in the planner's memory.

use std::ffi::c_void;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, CoercionForm, Datum, InvalidOid, Node, NodeTag, Oid};
use pgrx::{PgBox, pg_guard};

use crate::errors::Result;
use crate::pg::backend::user_code;
use crate::pg::catalog::expr::{Column, Expr, cells};

/// An expression that no other tree has a share in.
pub struct NewExpr(pub(in crate::pg) *mut Node);

impl NewExpr {
    pub fn expr(&self) -> Expr<'_> {
        // SAFETY: it is a live node.
        unsafe { Expr::new(self.0).unwrap_unchecked() }
    }

    /// # Safety
    /// The memory context that it was made in lasts for `'p`.
    pub(super) unsafe fn into_expr<'p>(self) -> Expr<'p> {
        // SAFETY: it is a live node, and the caller's promise.
        unsafe { Expr::new(self.0).unwrap_unchecked() }
    }
}

pub fn copy(expr: Expr) -> NewExpr {
    // SAFETY: an `Expr` is a live node.
    NewExpr(unsafe { pg_sys::copyObjectImpl(expr.as_ptr().cast()) }.cast())
}

type Replace<'a> = &'a mut dyn FnMut(Expr) -> Option<NewExpr>;

/// A copy in which `replace` may put something in the place of each part, the innermost first.
/// It is shown the copy's parts. As with `has_part`, one may have no type.
pub fn mapped(expr: Expr, mut replace: impl FnMut(Expr) -> Option<NewExpr>) -> NewExpr {
    let mut replace: Replace = &mut replace;
    // SAFETY: the context is what `mutate` expects.
    NewExpr(unsafe { mutate(expr.as_ptr(), (&raw mut replace).cast()) })
}

/// A tree mutator, whose context points to a `Replace`.
#[pg_guard]
unsafe extern "C-unwind" fn mutate(node: *mut Node, context: *mut c_void) -> *mut Node {
    let mutator: unsafe extern "C-unwind" fn(_, _) -> _ = mutate;
    // SAFETY: `node` is null or part of an expression, which is what the mutator takes. Before 16,
    // its callback is declared without its parameters.
    unsafe {
        #[cfg(feature = "before_16")]
        let new = {
            type Bare = unsafe extern "C-unwind" fn() -> *mut Node;
            let mutator = std::mem::transmute::<*const (), Bare>(mutator as *const ());
            pg_sys::expression_tree_mutator(node, Some(mutator), context)
        };
        #[cfg(not(feature = "before_16"))]
        let new = pg_sys::expression_tree_mutator_impl(node, Some(mutator), context);
        Expr::new(new).and_then(&mut *context.cast::<Replace>()).map_or(new, |other| other.0)
    }
}

/// A copy of an expression over one column, with `column` in its place. They have one type.
pub fn over_column(expr: Expr, column: Column) -> NewExpr {
    mapped(expr, |part| {
        let var = part.bare_column().map(|_| part.as_ptr().cast::<pg_sys::Var>())?;
        // SAFETY: the part is a column, and is the copy's.
        unsafe { ((*var).varno, (*var).varattno) = (column.relation, column.number) };
        None
    })
}

pub fn null(sql_type: Oid) -> NewExpr {
    // SAFETY: looks the type up, and fills in a node.
    NewExpr(unsafe { pg_sys::makeNullConst(sql_type, -1, InvalidOid) }.cast())
}

/// A `boolean`, an integer of any size, an `oid` or its like, or a `timestamptz`.
pub fn constant(sql_type: Oid, value: i64) -> NewExpr {
    let len = match sql_type {
        pg_sys::BOOLOID => 1,
        pg_sys::INT2OID => 2,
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
pub fn call(
    function: impl Into<Oid>,
    result: Oid,
    args: impl IntoIterator<Item = NewExpr>,
) -> NewExpr {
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

/// A `bigint`, cast to any type of integer.
pub fn narrowed(value: NewExpr, sql_type: Oid) -> NewExpr {
    match sql_type {
        pg_sys::INT2OID => call(pg_sys::F_INT2_INT8, sql_type, [value]),
        pg_sys::INT4OID => call(pg_sys::F_INT4_INT8, sql_type, [value]),
        _ => value,
    }
}

/// A column of a type without modifiers or collations, which no outer join has made null.
pub fn column(column: Column, sql_type: Oid) -> NewExpr {
    let Column { relation, number } = column;
    // SAFETY: only allocates a node and fills it in.
    NewExpr(unsafe { pg_sys::makeVar(relation, number, sql_type, -1, InvalidOid, 0) }.cast())
}

/// Another column of the row that `value` is a column of, likewise of a plain type. `None` if the
/// query knows that row by the alias of a join, under which the other could not be written.
pub fn column_beside(value: Expr, number: i16, sql_type: Oid) -> Option<NewExpr> {
    let new = value.column_and_depth().map(|_| copy(value.unwrapped()))?;
    // SAFETY: it is a column, and is the copy's.
    let var = unsafe { &mut *new.0.cast::<pg_sys::Var>() };
    (var.varattno, var.varattnosyn) = (number, number);
    (var.vartype, var.vartypmod, var.varcollid) = (sql_type, -1, InvalidOid);
    (var.varnosyn == var.varno as pg_sys::Index).then_some(new)
}

/// `CASE WHEN condition THEN result END`, of a type without collations.
pub fn only_if(condition: NewExpr, result: NewExpr) -> NewExpr {
    // SAFETY: the nodes start out zeroed, and get each field that must not be 0.
    unsafe {
        let mut case = PgBox::<pg_sys::CaseExpr>::alloc_node(NodeTag::T_CaseExpr);
        (case.casetype, case.location) = (pg_sys::exprType(result.0), -1);
        case.defresult = null(case.casetype).0.cast();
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

/// `ARRAY[...]`, of a type without collations.
pub fn array(sql_type: Oid, elements: impl IntoIterator<Item = NewExpr>) -> NewExpr {
    // SAFETY: the node starts out zeroed, and gets each field that must not be 0.
    unsafe {
        let mut array = PgBox::<pg_sys::ArrayExpr>::alloc_node(NodeTag::T_ArrayExpr);
        (array.array_typeid, array.element_typeid) = (pg_sys::get_array_type(sql_type), sql_type);
        (array.elements, array.location) = (list(elements), -1);
        NewExpr(array.into_pg().cast())
    }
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

/// The same for one that may run a user's code.
pub fn value_of(expr: NewExpr) -> Result<Option<i64>> {
    // Declared here to be free of pgrx's guard.
    unsafe extern "C" {
        fn evaluate_expr(expr: *mut Node, result: Oid, typmod: i32, collation: Oid) -> *mut Node;
    }
    let mut value = null_mut();
    // SAFETY: as for `evaluated`.
    unsafe {
        user_code::catching(|| value = evaluate_expr(expr.0, pg_sys::INT8OID, -1, InvalidOid))
    }?;
    Ok(NewExpr(value).expr().integer())
}

/// `left >= right`, or `left <= right`, between bigints.
pub fn compare(left: NewExpr, is_at_least: bool, right: NewExpr) -> NewExpr {
    // PostgreSQL's headers have no names for these operators.
    operation(left, Oid::from_u32(if is_at_least { 415 } else { 414 }), right)
}

/// The operator `=` between two types of integer.
pub fn equality(left: Oid, right: Oid) -> Oid {
    let equal = pg_sys::BTEqualStrategyNumber as i16;
    // SAFETY: a catalog lookup.
    unsafe { pg_sys::get_opfamily_member(pg_sys::INTEGER_BTREE_FAM_OID, left, right, equal) }
}

/// `left = right`, between integers.
pub fn equal(left: NewExpr, right: NewExpr) -> NewExpr {
    let operator = equality(left.expr().sql_type(), right.expr().sql_type());
    operation(left, operator, right)
}

fn operation(left: NewExpr, operator: Oid, right: NewExpr) -> NewExpr {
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

pub fn is_null(value: NewExpr) -> NewExpr {
    null_test(value, pg_sys::NullTestType::IS_NULL)
}

pub fn is_not_null(value: NewExpr) -> NewExpr {
    null_test(value, pg_sys::NullTestType::IS_NOT_NULL)
}

fn null_test(value: NewExpr, kind: pg_sys::NullTestType::Type) -> NewExpr {
    // SAFETY: the node starts out zeroed, and gets each field that must not be 0.
    let mut test = unsafe { PgBox::<pg_sys::NullTest>::alloc_node(NodeTag::T_NullTest) };
    (test.arg, test.nulltesttype, test.location) = (value.0.cast(), kind, -1);
    NewExpr(test.into_pg().cast())
}

pub fn and(conditions: impl IntoIterator<Item = NewExpr>) -> NewExpr {
    // SAFETY: takes any list of conditions.
    NewExpr(unsafe { pg_sys::make_ands_explicit(list(conditions)) }.cast())
}

/// There must be at least one.
pub fn or(conditions: impl IntoIterator<Item = NewExpr>) -> NewExpr {
    match <[NewExpr; 1]>::try_from(Vec::from_iter(conditions)) {
        // The executor takes no OR of just one.
        Ok([only]) => only,
        // SAFETY: only allocates a node and fills it in.
        Err(several) => NewExpr(unsafe { pg_sys::make_orclause(list(several)) }.cast()),
    }
}

/// The same as conditions that must all hold. They are flat, and rid of constants, as the planner
/// expects. Null may have become false.
pub fn tidied(condition: NewExpr) -> Vec<NewExpr> {
    // SAFETY: these take and return boolean expressions, and need no planner.
    unsafe {
        let tidy = pg_sys::canonicalize_qual(folded(condition).0.cast(), false);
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
