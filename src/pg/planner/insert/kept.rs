//! `keep(slot, value)` and `kept(slot, NULL)`: one value for two columns of a new row.
//!
//! PostgreSQL and Citus both work a row out from left to right, and one row after another. So the
//! first to need the value keeps it, and the others find it. In between, a function may insert
//! rows of its own, even by the same plan. It does so under another error context, whose address
//! therefore tells its values from ours.
//!
//! Any role may call these. It finds only what it has kept itself, in the same statement.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::CStr;

use pgrx::pg_sys::{self, ANYELEMENTOID, Datum, INT4OID, Oid};

use crate::errors::{Error, OrRaise, Result};
use crate::pg::backend::{self, Statement};
use crate::pg::catalog;
use crate::pg::catalog::expr::Expr;
use crate::pg::datum::call::Call;
use crate::pg::planner::build::{self, NewExpr};

/// The address of an error context, a role, a slot and a type.
type Key = (usize, u32, i32, u32);

thread_local! {
    /// Slots come round again, so that a long routine can't gather values without end.
    static LAST_SLOT: Cell<u16> = const { Cell::new(0) };
    static KEPT: RefCell<BTreeMap<Key, Vec<u8>>> = RefCell::default();
    static KEPT_IN: Cell<Option<Statement>> = const { Cell::new(None) };
}

// pgrx has no bindings for utils/datum.h.
unsafe extern "C-unwind" {
    fn datumEstimateSpace(value: Datum, is_null: bool, by_value: bool, len: i32) -> usize;
    fn datumSerialize(value: Datum, is_null: bool, by_value: bool, len: i32, to: *mut *mut u8);
    fn datumRestore(from: *mut *const u8, is_null: *mut bool) -> Datum;
}

fn own_function(name: &CStr) -> Oid {
    let found = catalog::internal_function(name, &[INT4OID, ANYELEMENTOID]);
    found.ok_or_else(Error::mismatched_script).or_raise()
}

/// The place for one value of a row.
#[derive(Clone, Copy)]
pub(super) struct Slot(i64);

impl Slot {
    pub fn new() -> Self {
        LAST_SLOT.set(LAST_SLOT.get().wrapping_add(1));
        Slot(LAST_SLOT.get().into())
    }

    /// That of a call of either function.
    pub fn of(expr: Expr) -> Option<Self> {
        let function = expr.function().filter(|&it| !catalog::is_built_in(it))?;
        [c"keep", c"kept"].map(own_function).contains(&function).then_some(())?;
        expr.arguments()?.next()?.integer().map(Slot)
    }

    /// It takes `value` itself, which must then leave its old place.
    pub fn keep(self, value: Expr) -> NewExpr {
        self.call(c"keep", NewExpr(value.as_ptr()), value)
    }

    pub fn recall(self, like: Expr) -> NewExpr {
        // SAFETY: it is an expression.
        self.call(c"kept", build::null(unsafe { pg_sys::exprType(like.as_ptr()) }), like)
    }

    /// A call that has the type and the collation of `like`.
    fn call(self, name: &CStr, argument: NewExpr, like: Expr) -> NewExpr {
        let arguments = [build::constant(INT4OID, self.0), argument];
        // SAFETY: both are expressions.
        unsafe {
            let call = build::call(own_function(name), pg_sys::exprType(like.as_ptr()), arguments);
            pg_sys::exprSetCollation(call.0, pg_sys::exprCollation(like.as_ptr()));
            call
        }
    }
}

/// Lets `work` see the place for a call's value, and that call's own.
fn with_place<T>(
    call: &Call,
    work: impl FnOnce(&mut Vec<u8>, pg_sys::NullableDatum, Oid) -> T,
) -> Result<T> {
    let &[slot, value] = call.arguments() else { return Err(Error::mismatched_script()) };
    // SAFETY: reads a global, and the type from a call that has an `flinfo`.
    let (context, sql_type) = unsafe {
        (pg_sys::error_context_stack.addr(), pg_sys::get_fn_expr_argtype((*call.0).flinfo, 1))
    };
    let key =
        (context, backend::current_role().to_u32(), slot.value.value() as i32, sql_type.to_u32());
    KEPT.with_borrow_mut(|values| {
        if KEPT_IN.replace(Some(Statement::current())) != KEPT_IN.get() {
            values.clear();
        }
        Ok(work(values.entry(key).or_default(), value, sql_type))
    })
}

pub fn run_keep(call: &Call) -> Result<Option<Datum>> {
    with_place(call, |bytes, value, sql_type| {
        let (mut len, mut by_value, is_null) = (0, false, value.isnull);
        // SAFETY: the datum has that type. It is detoasted, so that the bytes point nowhere, and
        // they have the room that it needs.
        unsafe {
            pg_sys::get_typlenbyval(sql_type, &mut len, &mut by_value);
            let datum = match len == -1 && !is_null {
                true => pg_sys::pg_detoast_datum_packed(value.value.cast_mut_ptr()).into(),
                false => value.value,
            };
            pg_sys::ffi::pg_guard_ffi_boundary(|| {
                bytes.resize(datumEstimateSpace(datum, is_null, by_value, len.into()), 0);
                datumSerialize(datum, is_null, by_value, len.into(), &mut bytes.as_mut_ptr());
            });
            (!is_null).then_some(datum)
        }
    })
}

/// Null if nothing has been kept.
pub fn run_kept(call: &Call) -> Result<Option<Datum>> {
    with_place(call, |bytes, _, _| {
        let mut is_null = bytes.is_empty();
        // SAFETY: the bytes are those of a datum of the call's type, which is copied.
        let datum = (!is_null).then(|| unsafe {
            pg_sys::ffi::pg_guard_ffi_boundary(|| datumRestore(&mut bytes.as_ptr(), &mut is_null))
        });
        datum.filter(|_| !is_null)
    })
}
