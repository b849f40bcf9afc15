//! Building the clause "the partition key has the gene of one of these values".
//!
//! A gene goes into it as an `oid`. Pruning hashes a value with the family's
//! function for its type, and for a bigint that would look for the gene in the
//! wrong bits.

use std::ptr::null_mut;

use pgrx::PgBox;
use pgrx::pg_sys::{self, CoercionForm, Datum, INT4OID, INT8OID, InvalidOid, Node, NodeTag, Oid};
use snowflake_arith::layout::Field;

use super::nodes::{Expr, Value};
use super::table::GeneTable;

/// `key has_gene ANY (ARRAY[...])`, in the planner's memory.
pub fn has_gene(table: &GeneTable, values: &[Value]) -> *mut pg_sys::Expr {
    let field = table.partner_gene;
    let (mut known, mut genes) = (Vec::new(), Vec::new());
    for &value in values {
        match value {
            Value::Constant(value) => known.extend(value.map(|value| field.get(value))),
            Value::Stable(expr) => genes.push(gene_of(expr, field)),
        }
    }
    known.sort_unstable();
    known.dedup();
    genes.extend(known.into_iter().map(|gene| constant(pg_sys::OIDOID, gene)));

    // SAFETY: the nodes start out zeroed, and get each field that must not be 0.
    unsafe {
        let mut array = PgBox::<pg_sys::ArrayExpr>::alloc_node(NodeTag::T_ArrayExpr);
        (array.array_typeid, array.element_typeid) = (pg_sys::OIDARRAYOID, pg_sys::OIDOID);
        (array.elements, array.location) = (list(genes), -1);
        let mut array: *mut Node = array.into_pg().cast();
        // Pruning at plan time looks at nothing but a Const.
        if values.iter().all(Value::is_constant) {
            array = pg_sys::eval_const_expressions(null_mut(), array);
        }

        let mut any = PgBox::<pg_sys::ScalarArrayOpExpr>::alloc_node(NodeTag::T_ScalarArrayOpExpr);
        (any.opno, any.opfuncid) = (table.has_gene, pg_sys::get_opcode(table.has_gene));
        (any.useOr, any.location) = (true, -1);
        any.args = list([copy(table.key), array]);
        any.into_pg().cast()
    }
}

/// `((value::bigint >> shift) & mask)::oid`. It calls only built-in functions,
/// so it needs no privilege that the user's own condition didn't.
fn gene_of(value: Expr, field: Field) -> *mut Node {
    let wide = match value.sql_type() {
        pg_sys::INT2OID => call(pg_sys::F_INT8_INT2, INT8OID, [copy(value)]),
        INT4OID => call(pg_sys::F_INT8_INT4, INT8OID, [copy(value)]),
        _ => copy(value),
    };
    let shifted = call(pg_sys::F_INT8SHR, INT8OID, [wide, constant(INT4OID, field.shift.into())]);
    let gene = call(pg_sys::F_INT8AND, INT8OID, [shifted, constant(INT8OID, field.max())]);
    call(pg_sys::F_OID.to_u32(), pg_sys::OIDOID, [gene])
}

fn call<const N: usize>(function: u32, result: Oid, args: [*mut Node; N]) -> *mut Node {
    let form = CoercionForm::COERCE_EXPLICIT_CALL;
    // SAFETY: only allocates a node and fills it in.
    unsafe {
        pg_sys::makeFuncExpr(function.into(), result, list(args), InvalidOid, InvalidOid, form)
    }
    .cast()
}

fn constant(sql_type: Oid, value: i64) -> *mut Node {
    let len = if sql_type == INT8OID { 8 } else { 4 };
    // SAFETY: only allocates a node and fills it in; the types are by value.
    unsafe { pg_sys::makeConst(sql_type, -1, InvalidOid, len, Datum::from(value), false, true) }
        .cast()
}

fn copy(expr: Expr) -> *mut Node {
    // SAFETY: an `Expr` is a live node.
    unsafe { pg_sys::copyObjectImpl(expr.as_ptr().cast()) }.cast()
}

fn list(nodes: impl IntoIterator<Item = *mut Node>) -> *mut pg_sys::List {
    // SAFETY: appends to NIL, or to the list that the last append returned.
    nodes.into_iter().fold(null_mut(), |list, node| unsafe { pg_sys::lappend(list, node.cast()) })
}
