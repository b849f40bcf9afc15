//! The call site of a function: what is worth keeping from one row to the next.

use std::ptr::null_mut;
use std::rc::Rc;

use pgrx::callconv::{Arg, ArgAbi};
use pgrx::pg_sys::{self, Datum};
use pgrx::{PgMemoryContexts, impl_sql_translatable};
use snowflake_arith::layout::Layout;
use snowflake_arith::ring::Ring;

use super::datum::{Built, OwnedText};
use super::errors::{Error, Result};

/// A value, and the arguments that it was worked out from.
pub struct Memo<T>(Option<([Vec<u8>; 2], T)>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Memo(None)
    }
}

impl<T> Memo<T> {
    /// The value for `key`, from `make` unless `key` is the same as last time.
    /// Comparing is the only sure test: PL/pgSQL passes a changing variable in
    /// a way that `get_fn_expr_arg_stable` calls stable.
    pub fn get(&mut self, key: [&[u8]; 2], make: impl FnOnce() -> Result<T>) -> Result<&T> {
        let entry = match self.0.take() {
            Some(entry) if entry.0[0] == key[0] && entry.0[1] == key[1] => entry,
            _ => {
                let value = make()?;
                (key.map(Vec::from), value)
            }
        };
        Ok(&self.0.insert(entry).1)
    }
}

/// Lives in `fn_extra`, as long as the query does.
#[derive(Default)]
pub struct Cache {
    pub layout: Memo<Layout>,
    pub ring: Memo<Rc<Ring<OwnedText>>>,
    row_type: pg_sys::TupleDesc,
}

/// A hidden argument. Not for set-returning functions, which need `fn_extra`
/// for themselves.
pub struct Call(pub(super) pg_sys::FunctionCallInfo);

impl_sql_translatable!(Call, "internal");

// SAFETY: takes no SQL argument, and says so.
unsafe impl<'a> ArgAbi<'a> for Call {
    unsafe fn unbox_arg_unchecked(arg: Arg<'_, 'a>) -> Self {
        // SAFETY: the caller's promise, passed on.
        Call(unsafe { pg_sys::FunctionCallInfo::unbox_arg_unchecked(arg) })
    }

    fn is_virtual_arg() -> bool {
        true
    }
}

impl Call {
    fn context(&self) -> PgMemoryContexts {
        // SAFETY: a call from SQL always has an `flinfo`.
        PgMemoryContexts::For(unsafe { (*(*self.0).flinfo).fn_mcxt })
    }

    pub fn cache(&mut self) -> &mut Cache {
        // SAFETY: only this function sets `fn_extra`, always to a `Cache`, which
        // is dropped along with the `flinfo`'s memory context.
        unsafe {
            let extra = &mut (*(*self.0).flinfo).fn_extra;
            if extra.is_null() {
                *extra = self.context().leak_and_drop_on_delete(Cache::default()).cast();
            }
            &mut *extra.cast()
        }
    }

    /// The result of a function with OUT parameters, given in their order.
    pub fn row<const N: usize>(&mut self, columns: [Option<Datum>; N]) -> Result<Built> {
        if self.cache().row_type.is_null() {
            self.cache().row_type = self.row_type();
        }
        let row_type = self.cache().row_type;
        let mut nulls = columns.map(|column| column.is_none());
        let mut values = columns.map(|column| column.unwrap_or(Datum::null()));
        // SAFETY: there is a value for each column, of the type that the install
        // script declares for it.
        unsafe {
            if row_type.is_null() || (*row_type).natts as usize != N {
                return Err(Error::mismatched_script());
            }
            let tuple = pg_sys::heap_form_tuple(row_type, values.as_mut_ptr(), nulls.as_mut_ptr());
            Ok(Built(pg_sys::HeapTupleHeaderGetDatum((*tuple).t_data)))
        }
    }

    /// Null if the function is not declared to return a row.
    fn row_type(&self) -> pg_sys::TupleDesc {
        let mut row_type = null_mut();
        // SAFETY: the descriptor is built in the context that holds the cache.
        unsafe {
            self.context().switch_to(|_| {
                pg_sys::get_call_result_type(self.0, null_mut(), &mut row_type);
                if row_type.is_null() { row_type } else { pg_sys::BlessTupleDesc(row_type) }
            })
        }
    }
}
