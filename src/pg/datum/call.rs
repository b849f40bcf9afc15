//! The call site of a function: what is worth keeping from one row to the next.

use std::any::Any;
use std::cell::Cell;
use std::ptr::null_mut;

use once_cell::unsync::OnceCell;
use pgrx::callconv::{Arg, ArgAbi};
use pgrx::pg_sys::{self, Datum, NullableDatum};
use pgrx::{PgMemoryContexts, impl_sql_translatable};

use super::RowDatum;
use crate::errors::{Error, Result};

/// A value, and the argument that it was worked out from.
pub struct Memo<T>(Cell<Option<(Vec<u8>, T)>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Memo(Cell::new(None))
    }
}

impl<T: Copy> Memo<T> {
    /// The value for `key`, from `make` unless `key` is the same as last time.
    /// `make` must refuse a long key, since it is copied.
    ///
    /// Comparing is the only sure test: PL/pgSQL passes a changing variable in
    /// a way that `get_fn_expr_arg_stable` calls stable.
    pub fn get(&self, key: &[u8], make: impl FnOnce() -> Result<T>) -> Result<T> {
        let (key, value) = match self.0.take() {
            Some(entry) if entry.0 == key => entry,
            _ => make().map(|value| (key.to_vec(), value))?,
        };
        self.0.set(Some((key, value)));
        Ok(value)
    }
}

/// Lives in `fn_extra`, as long as the query does.
#[derive(Default)]
struct Site {
    kept: OnceCell<Box<dyn Any>>,
    row_type: OnceCell<pg_sys::TupleDesc>,
}

/// A hidden argument. Not for set-returning functions, which need `fn_extra`
/// for themselves.
pub struct Call(pub(in crate::pg) pg_sys::FunctionCallInfo);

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

    fn site(&self) -> &Site {
        // SAFETY: only this function sets `fn_extra`, always to a `Site`, which
        // is dropped along with the `flinfo`'s memory context.
        unsafe {
            let extra = &mut (*(*self.0).flinfo).fn_extra;
            if extra.is_null() {
                *extra = self.context().leak_and_drop_on_delete(Site::default()).cast();
            }
            &*extra.cast()
        }
    }

    /// The function that was called.
    pub fn function(&self) -> pg_sys::Oid {
        // SAFETY: a call from SQL always has an `flinfo`.
        unsafe { (*(*self.0).flinfo).fn_oid }
    }

    pub(in crate::pg) fn arguments(&self) -> &[NullableDatum] {
        // SAFETY: the call has that many.
        unsafe { (*self.0).args.as_slice((*self.0).nargs as usize) }
    }

    /// The frame of a call of another function, under this call's collation.
    pub(in crate::pg) fn frame_for(
        &self,
        info: *mut pg_sys::FmgrInfo,
        arguments: &[NullableDatum],
    ) -> pg_sys::FunctionCallInfo {
        type Frame = pg_sys::FunctionCallInfoBaseData;
        // SAFETY: the frame is zeroed, and has room for the arguments.
        unsafe {
            let frame =
                pg_sys::palloc0(size_of::<Frame>() + size_of_val(arguments)).cast::<Frame>();
            ((*frame).flinfo, (*frame).fncollation) = (info, (*self.0).fncollation);
            (*frame).nargs = arguments.len() as i16;
            (*frame).args.as_mut_slice(arguments.len()).copy_from_slice(arguments);
            frame
        }
    }

    /// What the function keeps at this call site. It must always ask for one type.
    pub fn kept<T: Default + 'static>(&self) -> &T {
        let kept = self.site().kept.get_or_init(|| Box::new(T::default()));
        kept.downcast_ref().unwrap_or_else(|| Error::mismatched_script().raise())
    }

    /// The result of a function with OUT parameters, given in their order.
    ///
    /// New columns are only ever added at the end. A database that has not been
    /// updated yet declares fewer, and gets those.
    pub fn row<const N: usize>(&self, columns: [Option<Datum>; N]) -> Result<RowDatum> {
        let row_type = *self.site().row_type.get_or_init(|| self.row_type());
        let mut nulls = columns.map(|column| column.is_none());
        let mut values = columns.map(|column| column.unwrap_or(Datum::null()));
        // SAFETY: there is a value for each column, of the type that the install
        // script declares for it.
        unsafe {
            if row_type.is_null() || (*row_type).natts as usize > N {
                return Err(Error::mismatched_script());
            }
            let tuple = pg_sys::heap_form_tuple(row_type, values.as_mut_ptr(), nulls.as_mut_ptr());
            Ok(RowDatum(pg_sys::HeapTupleHeaderGetDatum((*tuple).t_data)))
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
