//! A safe view of the few kinds of expression that the planner's hooks read.
//!
//! Here and in `pg::planner`, the lifetime `'p` is that of the hook or the call that was given the
//! pointer. So none can be kept until its memory has been freed.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::NonNull;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, BoolExprType, Node, NodeTag, Oid};

/// The pointers in a `List`, which may be NIL.
///
/// # Safety
/// The list holds pointers to `T`, and doesn't change while it is walked.
pub(in crate::pg) unsafe fn cells<T>(list: *mut pg_sys::List) -> impl Iterator<Item = *mut T> {
    // SAFETY: the caller's promise.
    let len = unsafe { list.as_ref() }.map_or(0, |list| list.length as usize);
    // SAFETY: the caller's promise, and `i` is within the list.
    (0..len).map(move |i| unsafe { (*(*list).elements.add(i)).ptr_value.cast() })
}

/// # Safety
/// The list is NIL, or holds OIDs.
pub(super) unsafe fn oids(list: *mut pg_sys::List) -> Vec<Oid> {
    // SAFETY: the caller's promise, and `i` is within the list.
    unsafe {
        let len = list.as_ref().map_or(0, |list| list.length as usize);
        (0..len).map(|i| (*(*list).elements.add(i)).oid_value).collect()
    }
}

/// The expressions in a `List`, read where they are.
#[derive(Clone)]
pub struct Exprs<'p> {
    list: *mut pg_sys::List,
    next: usize,
    exprs: PhantomData<Expr<'p>>,
}

impl<'p> Exprs<'p> {
    /// # Safety
    /// `list` is NIL, or holds expressions and stays as it is for `'p`.
    pub(in crate::pg) unsafe fn new(list: *mut pg_sys::List) -> Self {
        Exprs { list, next: 0, exprs: PhantomData }
    }

    /// `None` unless there are exactly `N`.
    pub fn exactly<const N: usize>(mut self) -> Option<[Expr<'p>; N]> {
        let mut all = [self.clone().next()?; N];
        for expr in &mut all {
            *expr = self.next()?;
        }
        self.next().is_none().then_some(all)
    }
}

impl<'p> Iterator for Exprs<'p> {
    type Item = Expr<'p>;

    fn next(&mut self) -> Option<Expr<'p>> {
        // SAFETY: what `new` was promised, and the cell is within the list.
        unsafe {
            let list = self.list.as_ref().filter(|list| self.next < list.length as usize)?;
            self.next += 1;
            Expr::new((*list.elements.add(self.next - 1)).ptr_value)
        }
    }
}

impl<'p> FromIterator<Expr<'p>> for Exprs<'p> {
    fn from_iter<T: IntoIterator<Item = Expr<'p>>>(exprs: T) -> Self {
        // SAFETY: appends to NIL, or to the list that the last append returned.
        let append = |list, expr: Expr| unsafe { pg_sys::lappend(list, expr.as_ptr().cast()) };
        Exprs {
            list: exprs.into_iter().fold(std::ptr::null_mut(), append),
            next: 0,
            exprs: PhantomData,
        }
    }
}

/// A column of one of the query's relations.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Column {
    pub relation: i32,
    pub number: i16,
}

pub enum Shape<'p> {
    And(Exprs<'p>),
    Or(Exprs<'p>),
    /// `a = b`, where that holds only for identical values: between integers, UUIDs, or
    /// text under a deterministic collation.
    Equal(Expr<'p>, Expr<'p>),
    /// `a = ANY (array)`, likewise.
    In(Expr<'p>, Expr<'p>),
    /// `a < b` or `b > a`, between integers.
    Less(Expr<'p>, Expr<'p>),
    /// `a <= b` or `b >= a`, between integers.
    AtMost(Expr<'p>, Expr<'p>),
    Call(Oid, Exprs<'p>),
    Other,
}

/// An expression in the planner's memory.
#[derive(Clone, Copy)]
pub struct Expr<'p>(NonNull<Node>, PhantomData<&'p Node>);

impl<'p> Expr<'p> {
    /// # Safety
    /// `node` is null, or an expression that stays as it is for `'p`.
    pub unsafe fn new<T>(node: *mut T) -> Option<Self> {
        NonNull::new(node.cast()).map(|node| Expr(node, PhantomData))
    }

    pub fn as_ptr(self) -> *mut Node {
        self.0.as_ptr()
    }

    /// # Safety
    /// `T` is the struct that goes with `tag`.
    pub(in crate::pg) unsafe fn cast<T>(&self, tag: NodeTag) -> Option<&T> {
        // SAFETY: the node is live, and the caller's promise.
        unsafe { (self.0.as_ref().type_ == tag).then(|| self.0.cast().as_ref()) }
    }

    pub fn shape(self) -> Shape<'p> {
        // SAFETY: each cast pairs a tag with its struct, and `args` are lists of
        // expressions.
        unsafe {
            if let Some(node) = self.cast::<pg_sys::BoolExpr>(NodeTag::T_BoolExpr) {
                return match node.boolop {
                    BoolExprType::AND_EXPR => Shape::And(Exprs::new(node.args)),
                    BoolExprType::OR_EXPR => Shape::Or(Exprs::new(node.args)),
                    _ => Shape::Other,
                };
            }
            if let Some(node) = self.cast::<pg_sys::OpExpr>(NodeTag::T_OpExpr)
                && let Some([left, right]) = Exprs::new(node.args).exactly()
            {
                return match strategy(node.opno, node.inputcollid) {
                    pg_sys::BTLessStrategyNumber => Shape::Less(left, right),
                    pg_sys::BTLessEqualStrategyNumber => Shape::AtMost(left, right),
                    pg_sys::BTEqualStrategyNumber => Shape::Equal(left, right),
                    pg_sys::BTGreaterEqualStrategyNumber => Shape::AtMost(right, left),
                    pg_sys::BTGreaterStrategyNumber => Shape::Less(right, left),
                    _ => Shape::Other,
                };
            }
            if let Some(node) = self.cast::<pg_sys::ScalarArrayOpExpr>(NodeTag::T_ScalarArrayOpExpr)
                && node.useOr
                && strategy(node.opno, node.inputcollid) == pg_sys::BTEqualStrategyNumber
                && let Some([left, array]) = Exprs::new(node.args).exactly()
            {
                return Shape::In(left, array);
            }
            match self.cast::<pg_sys::FuncExpr>(NodeTag::T_FuncExpr) {
                Some(node) => Shape::Call(node.funcid, Exprs::new(node.args)),
                None => Shape::Other,
            }
        }
    }

    /// The arguments of a call by position, with the defaults of those that were left out.
    pub fn arguments(self) -> Option<Exprs<'p>> {
        // SAFETY: the cast pairs a tag with its struct. The function's row is released
        // after use, and the call's own list is left as it is.
        unsafe {
            let call = self.cast::<pg_sys::FuncExpr>(NodeTag::T_FuncExpr)?;
            let cache = pg_sys::SysCacheIdentifier::PROCOID as i32;
            let function = pg_sys::SearchSysCache1(cache, call.funcid.into()).as_mut()?;
            let all =
                pg_sys::expand_function_arguments(call.args, false, call.funcresulttype, function);
            pg_sys::ReleaseSysCache(function);
            Some(Exprs::new(all))
        }
    }

    /// The function, if this is a call.
    pub fn function(self) -> Option<Oid> {
        // SAFETY: the cast pairs a tag with its struct.
        unsafe { self.cast::<pg_sys::FuncExpr>(NodeTag::T_FuncExpr) }.map(|call| call.funcid)
    }

    /// The row that this is the first field of.
    pub fn first_field_of(self) -> Option<Expr<'p>> {
        // SAFETY: the cast pairs a tag with its struct, whose argument is an expression.
        unsafe {
            let field = self.cast::<pg_sys::FieldSelect>(NodeTag::T_FieldSelect)?;
            (field.fieldnum == 1).then(|| Expr::new(field.arg))?
        }
    }

    /// What is under any relabelling, as of a domain or a varchar, and any cast up to bigint.
    pub fn unwrapped(self) -> Expr<'p> {
        // SAFETY: each cast pairs a tag with its struct, whose arguments are expressions.
        let inner = unsafe {
            match self.function().map(Oid::to_u32) {
                Some(pg_sys::F_INT8_INT2 | pg_sys::F_INT8_INT4) => self
                    .cast::<pg_sys::FuncExpr>(NodeTag::T_FuncExpr)
                    .and_then(|cast| Exprs::new(cast.args).next()),
                _ => self
                    .cast::<pg_sys::RelabelType>(NodeTag::T_RelabelType)
                    .and_then(|relabel| Expr::new(relabel.arg)),
            }
        };
        inner.map_or(self, Expr::unwrapped)
    }

    pub(in crate::pg) fn tag(self) -> NodeTag {
        // SAFETY: the node is live.
        unsafe { self.0.as_ref().type_ }
    }

    /// The column whose value this is, perhaps under another type.
    pub fn column(self) -> Option<Column> {
        self.unwrapped().bare_column()
    }

    /// The column that this is, with no cast at all.
    pub fn bare_column(self) -> Option<Column> {
        // SAFETY: the cast pairs a tag with its struct.
        let var = unsafe { self.cast::<pg_sys::Var>(NodeTag::T_Var) }?;
        (var.varlevelsup == 0).then_some(Column { relation: var.varno, number: var.varattno })
    }

    /// The same as `column`, for one that may belong to a query so many levels further out.
    pub fn column_and_depth(self) -> Option<(Column, u32)> {
        // SAFETY: the cast pairs a tag with its struct.
        let var = unsafe { self.unwrapped().cast::<pg_sys::Var>(NodeTag::T_Var).copied() }?;
        Some((Column { relation: var.varno, number: var.varattno }, var.varlevelsup))
    }

    /// What is under the casts that the parser adds in order to store a value.
    pub fn uncoerced(self) -> Expr<'p> {
        // SAFETY: returns a part of the expression.
        unsafe { Expr::new(pg_sys::strip_implicit_coercions(self.as_ptr())) }.unwrap_or(self)
    }

    /// The type, or the one under it if it is a domain.
    pub fn sql_type(self) -> Oid {
        // SAFETY: the node is an expression.
        unsafe { pg_sys::getBaseType(pg_sys::exprType(self.as_ptr())) }
    }

    /// Whether `test` holds for this or any part of it, outside subqueries. A part may
    /// also be a list or a branch of a CASE, which has no type.
    pub fn has_part(self, mut test: impl FnMut(Expr<'p>) -> bool) -> bool {
        let mut test: Test = &mut test;
        // SAFETY: the context is what `walk` expects.
        unsafe { walk(self.as_ptr(), (&raw mut test).cast()) }
    }
}

type Test<'a, 'p> = &'a mut dyn FnMut(Expr<'p>) -> bool;

/// A tree walker, whose context points to a `Test`.
#[pg_guard]
unsafe extern "C-unwind" fn walk(node: *mut Node, context: *mut c_void) -> bool {
    // SAFETY: `node` is null or part of an expression, which is what the walker takes.
    unsafe {
        let Some(part) = Expr::new(node) else { return false };
        let is_leaf = matches!(part.tag(), NodeTag::T_Const | NodeTag::T_Param | NodeTag::T_Var);
        (*context.cast::<Test>())(part)
            || !is_leaf && pg_sys::expression_tree_walker(node, Some(walk), context)
    }
}

/// The B-tree strategy of an operator that `Shape` knows, or else 0.
fn strategy(operator: Oid, collation: Oid) -> u32 {
    /// `=` between UUIDs, for which PostgreSQL's headers have no name.
    const UUID_EQUAL: u32 = 2972;
    // SAFETY: catalog lookups. The last returns 0 for any other family's operator.
    unsafe {
        let is_bytewise =
            || collation != Oid::INVALID && pg_sys::get_collation_isdeterministic(collation);
        match operator.to_u32() {
            UUID_EQUAL => pg_sys::BTEqualStrategyNumber,
            pg_sys::TextEqualOperator if is_bytewise() => pg_sys::BTEqualStrategyNumber,
            _ => pg_sys::get_op_opfamily_strategy(operator, pg_sys::INTEGER_BTREE_FAM_OID) as u32,
        }
    }
}
