//! What can be known of an expression's value before a scan.

use pgrx::FromDatum;
use pgrx::pg_sys::{self, Datum, NodeTag, Oid};

use crate::pg::catalog::expr::{Expr, Exprs, Shape};
use crate::pg::datum::{Text, array_elements, integer};
use crate::pg::{backend, catalog};

/// A value of one of the types that `Shape::Equal` compares.
#[derive(Clone, Copy)]
pub enum Scalar<'a> {
    Integer(i64),
    Text(Text<'a>),
    Uuid([u8; 16]),
}

impl Scalar<'_> {
    /// `None` for any other type.
    ///
    /// # Safety
    /// The datum is not null, has this type, and outlives the result. So does the
    /// current memory context.
    pub(in crate::pg) unsafe fn new(datum: Datum, sql_type: Oid) -> Option<Self> {
        // SAFETY: the caller's promise. Text is detoasted.
        unsafe {
            match sql_type {
                pg_sys::TEXTOID | pg_sys::VARCHAROID => {
                    Some(Scalar::Text(Text(<&[u8]>::from_datum(datum, false)?)))
                }
                pg_sys::UUIDOID => Some(Scalar::Uuid(*datum.cast_mut_ptr())),
                _ => integer(datum, sql_type).map(Scalar::Integer),
            }
        }
    }

    /// `None` for text that may have no form in UTF-8.
    fn if_convertible(self) -> Option<Self> {
        match self {
            Scalar::Text(text) if !text.bytes().is_ascii() && !is_utf8() => None,
            _ => Some(self),
        }
    }
}

fn is_utf8() -> bool {
    // SAFETY: callable at any time.
    unsafe { pg_sys::GetDatabaseEncoding() == pg_sys::pg_enc::PG_UTF8 as i32 }
}

/// What a value compared with a column is known to be. If it is text, then converting it to
/// UTF-8 can't fail.
#[derive(Clone, Copy)]
pub enum Value<'p> {
    /// `None` is NULL.
    Constant(Option<Scalar<'p>>),
    /// An expression that keeps one value through a scan.
    Stable(Expr<'p>),
}

impl<'p> Expr<'p> {
    pub(in crate::pg) fn as_const(&self) -> Option<&pg_sys::Const> {
        // SAFETY: the cast pairs a tag with its struct.
        unsafe { self.cast(NodeTag::T_Const) }
    }

    pub fn is_constant(self) -> bool {
        self.as_const().is_some()
    }

    /// Of a condition, whether it is the constant `true`.
    pub fn is_true(self) -> bool {
        self.as_const()
            .is_some_and(|constant| !constant.constisnull && !constant.constvalue.is_null())
    }

    pub fn is_null_test(self) -> bool {
        self.tag() == NodeTag::T_NullTest
    }

    /// Whether it is a constant other than NULL.
    pub fn is_never_null(self) -> bool {
        self.as_const().is_some_and(|constant| !constant.constisnull)
    }

    /// The value of a constant of the type `oid`.
    pub fn oid(self) -> Option<Oid> {
        let constant =
            self.as_const().filter(|c| c.consttype == pg_sys::OIDOID && !c.constisnull)?;
        Some(Oid::from_u32(constant.constvalue.value() as u32))
    }

    /// The value of a constant of the type `text`.
    pub fn text(self) -> Option<Text<'p>> {
        let constant =
            self.as_const().filter(|c| c.consttype == pg_sys::TEXTOID && !c.constisnull)?;
        // SAFETY: the datum is text, in the planner's memory, and is detoasted.
        unsafe { <&[u8]>::from_datum(constant.constvalue, false) }.map(Text)
    }

    /// The value of an integer constant.
    pub fn integer(self) -> Option<i64> {
        let inner = self.unwrapped();
        integer(inner.as_const().filter(|c| !c.constisnull)?.constvalue, inner.sql_type())
    }

    /// `None` unless it is a form that gene routing takes: a constant, a bare parameter, or an
    /// expression whose only parameters are the statement's own.
    pub fn value(self) -> Option<Value<'p>> {
        match self.as_const() {
            Some(constant) if constant.constisnull => Some(Value::Constant(None)),
            // SAFETY: a constant has a datum of its type, in the planner's memory.
            Some(constant) => unsafe { constant_value(constant.constvalue, self.sql_type()) },
            None if self.unwrapped().tag() == NodeTag::T_Param => self.stable_value(),
            None if self.has_outer_parameter() => None,
            None => self.is_fixed_in_scan().then(|| self.stable_value())?,
        }
    }

    /// Whether it has a parameter that another part of the plan sets.
    pub fn has_outer_parameter(self) -> bool {
        self.has_part(|part| {
            // SAFETY: the cast pairs a tag with its struct.
            let parameter = unsafe { part.cast::<pg_sys::Param>(NodeTag::T_Param) };
            parameter.is_some_and(|it| it.paramkind != pg_sys::ParamKind::PARAM_EXTERN)
        })
    }

    /// Whether it has one value for all rows of a scan.
    pub fn is_fixed_in_scan(self) -> bool {
        // SAFETY: only reads the expression.
        !unsafe { pg_sys::contain_var_clause(self.as_ptr()) } && self.is_repeatable()
    }

    /// Whether a copy of it would have the same value, and cost no run of a subquery.
    pub fn is_repeatable(self) -> bool {
        let node = self.as_ptr();
        // SAFETY: these only read the expression.
        unsafe { !pg_sys::contain_volatile_functions(node) && !pg_sys::contain_subplans(node) }
    }

    /// Whether it is volatile, or will be once the planner has put in the defaults of arguments.
    pub fn will_be_volatile(self) -> bool {
        let has_volatile_default = |part: Expr| {
            let Shape::Call(function, given) = part.shape() else { return false };
            let is_default = |it: &Expr| given.clone().all(|each| each.as_ptr() != it.as_ptr());
            !catalog::is_built_in(function)
                && part
                    .arguments()
                    .is_some_and(|all| all.filter(is_default).any(Expr::will_be_volatile))
        };
        backend::check_stack_depth();
        // SAFETY: only reads the expression.
        unsafe {
            pg_sys::contain_volatile_functions(self.as_ptr()) || self.has_part(has_volatile_default)
        }
    }

    /// Whether the equality of its type and collation holds only for identical values, and likewise
    /// for what it is a cast of.
    pub fn is_compared_bytewise(self) -> bool {
        [self, self.unwrapped()].into_iter().all(|expr| match expr.sql_type() {
            // SAFETY: reads the expression, and looks up a collation that exists.
            pg_sys::TEXTOID | pg_sys::VARCHAROID => unsafe {
                let collation = pg_sys::exprCollation(expr.as_ptr());
                collation != Oid::INVALID && pg_sys::get_collation_isdeterministic(collation)
            },
            pg_sys::UUIDOID | pg_sys::INT2OID | pg_sys::INT4OID | pg_sys::INT8OID => true,
            _ => false,
        })
    }

    /// This as a value, given that it doesn't change during a scan.
    pub fn stable_value(self) -> Option<Value<'p>> {
        let is_usable = match self.sql_type() {
            pg_sys::TEXTOID | pg_sys::VARCHAROID => is_utf8(),
            pg_sys::UUIDOID | pg_sys::INT2OID | pg_sys::INT4OID | pg_sys::INT8OID => true,
            _ => false,
        };
        is_usable.then_some(Value::Stable(self))
    }

    /// Gives `visit` the value of each element of an array. `None` if an element
    /// has none, or `visit` says so.
    pub fn try_each_element(self, mut visit: impl FnMut(Value<'p>) -> Option<()>) -> Option<()> {
        // SAFETY: each cast pairs a tag with its struct. The constant is the
        // right side of `= ANY`, so it is an array, and it is detoasted first.
        unsafe {
            // A list of varchars is relabelled as text, element by element.
            if let Some(cast) = self.cast::<pg_sys::ArrayCoerceExpr>(NodeTag::T_ArrayCoerceExpr) {
                let keeps_values =
                    Expr::new(cast.elemexpr)?.unwrapped().tag() == NodeTag::T_CaseTestExpr;
                return Expr::new(cast.arg).filter(|_| keeps_values)?.try_each_element(visit);
            }
            if let Some(array) = self.cast::<pg_sys::ArrayExpr>(NodeTag::T_ArrayExpr) {
                let mut elements = (!array.multidims).then(|| Exprs::new(array.elements))?;
                return elements.try_for_each(|element| visit(element.value()?));
            }
            let constant = self.as_const().filter(|constant| !constant.constisnull)?;
            let array: *mut pg_sys::ArrayType =
                pg_sys::pg_detoast_datum(constant.constvalue.cast_mut_ptr()).cast();
            let sql_type = pg_sys::getBaseType((*array).elemtype);
            let mut elements = array_elements(array).flatten();
            elements.try_for_each(|datum| visit(constant_value(datum, sql_type)?))
        }
    }
}

/// # Safety
/// The datum is not null, has this type, and is in the planner's memory.
unsafe fn constant_value<'p>(datum: Datum, sql_type: Oid) -> Option<Value<'p>> {
    // SAFETY: the caller's promise.
    let scalar = unsafe { Scalar::new(datum, sql_type) }?;
    Some(Value::Constant(Some(scalar.if_convertible()?)))
}
