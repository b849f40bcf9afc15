//! `attempt(NULL::result, function, arguments...)`: a call that gives null in place of an error.

use std::cell::UnsafeCell;
use std::ptr::null_mut;

use once_cell::unsync::OnceCell;
use pgrx::PgMemoryContexts;
use pgrx::pg_sys::{self, ANYELEMENTOID, ANYOID, CSTRINGOID, Datum, FmgrInfo, Oid, REGPROCOID};

use super::build::{self, NewExpr, constant};
use crate::errors::{Error, Result};
use crate::pg::backend::{self, role, user_code};
use crate::pg::catalog;
use crate::pg::catalog::expr::Expr;
use crate::pg::datum::call::Call;

/// Whether a parallel query may start a subtransaction.
pub const WORKS_IN_PARALLEL: bool = cfg!(not(feature = "before_17"));

/// An attempt at a call, under the collations of `original`. `None` if there can be none.
pub(super) fn call(
    function: Oid,
    result: Oid,
    arguments: Vec<NewExpr>,
    original: Expr,
) -> Option<NewExpr> {
    // SAFETY: the arguments are expressions.
    let types: Vec<_> = arguments.iter().map(|it| unsafe { pg_sys::exprType(it.0) }).collect();
    (accepts(function, result, &types) && types.len() + 2 <= pg_sys::FUNC_MAX_ARGS as usize)
        .then_some(())?;
    let head = [build::null(result), constant(REGPROCOID, function.to_u32().into())];
    let new = build::call(own_function()?, result, head.into_iter().chain(arguments));
    // SAFETY: both are expressions.
    unsafe {
        pg_sys::exprSetInputCollation(new.0, pg_sys::exprInputCollation(original.as_ptr()));
        pg_sys::exprSetCollation(new.0, pg_sys::exprCollation(original.as_ptr()));
    }
    Some(new)
}

fn own_function() -> Option<Oid> {
    catalog::internal_function(c"attempt", &[ANYELEMENTOID, ANYOID])
}

pub(super) fn is_attempt(part: Expr) -> bool {
    part.function().is_some_and(|it| !catalog::is_built_in(it) && Some(it) == own_function())
}

/// The planner takes any attempt for parallel safe, since it doesn't see what that calls.
pub(super) fn is_parallel_safe(value: Expr) -> bool {
    let callee = |part: Expr| match is_attempt(part) {
        true => {
            Some(Oid::from_u32(part.arguments()?.nth(1)?.as_const()?.constvalue.value() as u32))
        }
        false => part.function(),
    };
    // SAFETY: a catalog lookup, of a function that exists.
    let is_safe =
        |function| unsafe { pg_sys::func_parallel(function) } as u8 == pg_sys::PROPARALLEL_SAFE;
    !value.has_part(|part| callee(part).is_some_and(|function| !is_safe(function)))
}

/// Whether SQL could call a function with these types, and it changes nothing.
fn accepts(function: Oid, result: Oid, arguments: &[Oid]) -> bool {
    let Some(declared) = catalog::signature(function).map(|it| it.arguments) else { return false };
    // SAFETY: catalog lookups, of a function and of types that exist.
    unsafe {
        let is_real =
            |it: Oid| it == CSTRINGOID || pg_sys::get_typtype(it) as u8 != pg_sys::TYPTYPE_PSEUDO;
        let fits = |(&given, &wanted)| is_real(wanted) && pg_sys::IsBinaryCoercible(given, wanted);
        pg_sys::get_func_prokind(function) as u8 == pg_sys::PROKIND_FUNCTION
            && pg_sys::func_volatile(function) as u8 != pg_sys::PROVOLATILE_VOLATILE
            && !pg_sys::get_func_retset(function)
            && pg_sys::get_func_rettype(function) == result
            && is_real(result)
            && declared.len() == arguments.len()
            && arguments.iter().zip(&declared).all(fits)
    }
}

/// Whether it only computes, so that its error leaves nothing for a rollback to clean up.
pub(super) fn is_pure(function: Oid) -> bool {
    // SAFETY: catalog lookups, of a function that exists.
    let (volatility, result) =
        unsafe { (pg_sys::func_volatile(function) as u8, pg_sys::get_func_rettype(function)) };
    let times = [pg_sys::TYPCATEGORY_DATETIME, pg_sys::TYPCATEGORY_TIMESPAN];
    let is_immutable = volatility == pg_sys::PROVOLATILE_IMMUTABLE;
    if !catalog::is_built_in(function) {
        return is_immutable && catalog::is_our_c_function(function);
    }
    catalog::signature(function).is_some_and(|it| it.is_internal)
        && (is_immutable
            || times.contains(&catalog::type_category(result))
            || catalog::is_built_in_as(function, &[c"current_setting"]))
}

struct Callee {
    function: Oid,
    info: UnsafeCell<FmgrInfo>,
    is_allowed: bool,
    is_pure: bool,
}

impl Callee {
    /// Any role may call `attempt`, with any arguments.
    fn new(call: &Call, function: Oid) -> Result<Self> {
        // SAFETY: a call from SQL has an `flinfo`, whose context lasts as long as we do.
        unsafe {
            let (site, mut info) = ((*call.0).flinfo, FmgrInfo::default());
            let types = (0..(*call.0).nargs).map(|i| pg_sys::get_fn_expr_argtype(site, i.into()));
            let [result, REGPROCOID, ref arguments @ ..] = types.collect::<Vec<_>>()[..] else {
                return Err(Error::not_an_attempt());
            };
            accepts(function, result, arguments).then_some(()).ok_or_else(Error::not_an_attempt)?;
            pg_sys::fmgr_info_cxt(function, &mut info, (*site).fn_mcxt);
            // Some functions ask their call for its types.
            info.fn_expr = PgMemoryContexts::For((*site).fn_mcxt).switch_to(|_| {
                build::call(function, result, arguments.iter().map(|&it| build::null(it))).0
            });
            let is_allowed = catalog::may_execute(backend::current_role(), function)
                && role::has_on_schema(pg_sys::get_func_namespace(function), pg_sys::ACL_USAGE);
            Ok(Callee { function, info: info.into(), is_allowed, is_pure: is_pure(function) })
        }
    }
}

/// Makes the attempt that `call` is. The errors that still get through, such as a cancellation,
/// are not about the arguments.
pub fn run(call: &Call) -> Result<Option<Datum>> {
    let [_, function, arguments @ ..] = call.arguments() else {
        return Err(Error::not_an_attempt());
    };
    let function =
        if function.isnull { Oid::INVALID } else { Oid::from_u32(function.value.value() as u32) };
    let callee = call.kept::<OnceCell<_>>().get_or_try_init(|| Callee::new(call, function))?;
    if callee.function != function {
        return Err(Error::not_an_attempt());
    }
    // SAFETY: the callee takes those arguments.
    let outcome = unsafe {
        if !callee.is_allowed
            || (*callee.info.get()).fn_strict && arguments.iter().any(|argument| argument.isnull)
            || !callee.is_pure && !WORKS_IN_PARALLEL && pg_sys::IsInParallelMode()
        {
            return Ok(None);
        }
        let frame = call.frame_for(callee.info.get(), arguments);
        if callee.is_pure { user_code::invoke(frame) } else { invoke_undoably(frame) }
    };
    outcome.or_else(|error| {
        // Many functions in C refuse an argument with a bare `elog`, whose code is XX000.
        let is_serious = error.is_in_class(&["40", "53", "57", "58", "XX"])
            && (callee.is_pure || !error.is_in_class(&["XX000"]));
        if is_serious { Err(error) } else { Ok(None) }
    })
}

/// In a subtransaction, as a block of PL/pgSQL with a handler would.
///
/// # Safety
/// As for `invoke`.
unsafe fn invoke_undoably(frame: pg_sys::FunctionCallInfo) -> Result<Option<Datum>> {
    // SAFETY: the subtransaction ends either way. The result and the error are in our own context.
    unsafe {
        let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(null_mut());
        pg_sys::CurrentMemoryContext = memory;
        let outcome = user_code::invoke(frame);
        match outcome {
            Ok(_) => pg_sys::ReleaseCurrentSubTransaction(),
            Err(_) => pg_sys::RollbackAndReleaseCurrentSubTransaction(),
        }
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (memory, owner);
        outcome
    }
}
