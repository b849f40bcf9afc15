//! What the catalogs say of tables, functions and operator families.

pub mod citus;
pub mod classes;
pub mod definition;
pub mod dependents;
pub mod expr;
pub mod inspect;
pub mod partition;
pub mod stored;

use std::ffi::{CStr, CString};

use pgrx::FromDatum;
use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

use self::expr::Expr;
use crate::pg::storage::relation::{self, Name, valid};

/// Whether an object came with PostgreSQL.
pub fn is_built_in(object: Oid) -> bool {
    object.to_u32() < pg_sys::FirstNormalObjectId
}

/// Whether a function came with PostgreSQL, and has one of these names.
pub fn is_built_in_as(function: Oid, names: &[&CStr]) -> bool {
    is_built_in(function) && signature(function).is_some_and(|it| names.contains(&&*it.name))
}

pub fn is_clock(function: Oid) -> bool {
    use pg_sys::{F_CLOCK_TIMESTAMP, F_NOW, F_STATEMENT_TIMESTAMP, F_TRANSACTION_TIMESTAMP};
    [F_NOW, F_TRANSACTION_TIMESTAMP, F_STATEMENT_TIMESTAMP, F_CLOCK_TIMESTAMP]
        .contains(&function.to_u32())
}

/// `pg_type.typcategory`, of a type that exists.
pub fn type_category(sql_type: Oid) -> u8 {
    let mut category = 0;
    // SAFETY: a catalog lookup, which raises an error if there is no such type.
    unsafe { pg_sys::get_type_category_preferred(sql_type, &mut category, &mut false) };
    category as u8
}

/// The name of an operator, if it came with PostgreSQL.
pub fn built_in_operator(operator: Oid) -> Option<CString> {
    // SAFETY: a catalog lookup, which returns null or a C string.
    unsafe {
        let name = is_built_in(operator).then(|| pg_sys::get_opname(operator))?;
        (!name.is_null()).then(|| CStr::from_ptr(name).into())
    }
}

/// The schema and name of an operator family.
pub fn operator_family(family: Oid) -> Option<(Oid, CString)> {
    // SAFETY: a catalog lookup. The tuple is read before it is released.
    unsafe {
        let cache = SysCacheIdentifier::OPFAMILYOID as i32;
        let tuple = pg_sys::SearchSysCache1(cache, family.into()).as_mut()?;
        let form = *pg_sys::GETSTRUCT(tuple).cast::<pg_sys::FormData_pg_opfamily>();
        pg_sys::ReleaseSysCache(tuple);
        Some((form.opfnamespace, CStr::from_ptr(form.opfname.data.as_ptr()).into()))
    }
}

/// The operator of a hash family for two types.
pub fn hash_operator(family: Oid, left: Oid, right: Oid) -> Option<Oid> {
    // SAFETY: a catalog lookup, which returns the invalid OID if there is none.
    valid(unsafe { pg_sys::get_opfamily_member(family, left, right, 1) })
}

const INTERNAL_LANGUAGE: u32 = 12;

/// What tells one function from another.
pub struct Signature {
    pub schema: Oid,
    pub name: Name,
    pub arguments: Vec<Oid>,
    /// Whether it is C code of the server's own.
    pub is_internal: bool,
}

pub fn signature(function: Oid) -> Option<Signature> {
    // SAFETY: a catalog lookup. The row has `pronargs` types, and is read before it
    // is released.
    unsafe {
        let cache = SysCacheIdentifier::PROCOID as i32;
        let tuple = pg_sys::SearchSysCache1(cache, function.into()).as_mut()?;
        let form = pg_sys::GETSTRUCT(tuple).cast::<pg_sys::FormData_pg_proc>();
        let types = (&raw const (*form).proargtypes.values).cast::<Oid>();
        let arguments = std::slice::from_raw_parts(types, (*form).pronargs as usize).to_vec();
        let (schema, name) = ((*form).pronamespace, Name((*form).proname));
        let is_internal = (*form).prolang.to_u32() == INTERNAL_LANGUAGE;
        pg_sys::ReleaseSysCache(tuple);
        Some(Signature { schema, name, arguments, is_internal })
    }
}

/// Whether it is a function of this library's.
pub fn is_our_c_function(function: Oid) -> bool {
    // SAFETY: catalog lookups. `probin` is null or text, and is read before the row is released.
    unsafe {
        let (cache, mut is_null) = (SysCacheIdentifier::PROCOID as i32, true);
        let Some(tuple) = pg_sys::SearchSysCache1(cache, function.into()).as_mut() else {
            return false;
        };
        let column = pg_sys::Anum_pg_proc_probin as i16;
        let library = pg_sys::SysCacheGetAttr(cache, tuple, column, &mut is_null);
        let is_ours = <&[u8]>::from_datum(library, is_null) == Some(b"snowflake_ext");
        pg_sys::ReleaseSysCache(tuple);
        is_ours
    }
}

/// The function with this signature, whatever the caller's privileges.
pub fn function(schema: Oid, name: &CStr, arguments: &[Oid]) -> Option<Oid> {
    /// The column `pg_proc.oid`.
    const OID: i16 = 1;
    // SAFETY: a catalog lookup, with the three keys that this cache has.
    valid(unsafe {
        let arguments = pg_sys::buildoidvector(arguments.as_ptr(), arguments.len() as i32);
        let (cache, name) = (SysCacheIdentifier::PROCNAMEARGSNSP as i32, name.as_ptr().into());
        pg_sys::GetSysCacheOid(cache, OID, name, arguments.into(), schema.into(), 0.into())
    })
}

/// One of the extension's internal functions.
pub fn internal_function(name: &CStr, arguments: &[Oid]) -> Option<Oid> {
    function(relation::schema(c"snowflake_internal")?, name, arguments)
}

/// Calls a function of two bigints that returns one.
pub fn call_bigint(function: Oid, first: i64, second: i64) -> i64 {
    // SAFETY: the arguments and the result are by value. A null result raises an error.
    unsafe { pg_sys::OidFunctionCall2Coll(function, Oid::INVALID, first.into(), second.into()) }
        .value() as i64
}

/// Whether `role` may call a function. The invalid OID stands for PUBLIC.
pub(super) fn may_execute(role: Oid, function: Oid) -> bool {
    let execute = pg_sys::ACL_EXECUTE as _;
    // SAFETY: a catalog lookup, which raises an error if there is no such function.
    let result = unsafe {
        #[cfg(feature = "before_16")]
        let result = pg_sys::pg_proc_aclcheck(function, role, execute);
        #[cfg(not(feature = "before_16"))]
        let result = pg_sys::object_aclcheck(pg_sys::ProcedureRelationId, function, role, execute);
        result
    };
    result == pg_sys::AclResult::ACLCHECK_OK
}

/// A column's name, which is empty if there is no such column.
pub fn column_name(table: Oid, number: i16) -> Name {
    // SAFETY: a catalog lookup, which returns null or a C string.
    unsafe {
        let name = pg_sys::get_attname(table, number, true);
        Name::new(if name.is_null() { b"" } else { CStr::from_ptr(name).to_bytes() })
    }
}

/// A column's type, or the invalid OID if there is no such column.
pub fn column_type(table: Oid, number: i16) -> Oid {
    // SAFETY: a catalog lookup.
    unsafe { pg_sys::get_atttype(table, number) }
}

/// Whether a column, which must exist, is computed from the others.
pub fn is_generated(table: Oid, number: i16) -> bool {
    // SAFETY: a catalog lookup, which raises an error if there is no such column.
    unsafe { pg_sys::get_attgenerated(table, number) != 0 }
}

/// A CHECK's expression as it is stored. The text is a copy, in the current memory context.
#[derive(Clone, Copy)]
pub struct Check<'p>(&'p CStr);

impl<'p> Check<'p> {
    /// The same for equal expressions.
    pub fn stored(self) -> &'p [u8] {
        self.0.to_bytes()
    }

    pub fn parse(self) -> Option<Expr<'p>> {
        // SAFETY: the text is that of an expression.
        unsafe { Expr::new(pg_sys::stringToNode(self.0.as_ptr())) }
    }
}

/// The table's validated CHECK expressions, and its columns that can't be null.
/// Changing either invalidates the table's cached plans.
///
/// # Safety
/// The caller holds a lock on the table. The current memory context lasts for `'p`.
pub(super) unsafe fn constraints<'p>(oid: Oid) -> (Vec<Check<'p>>, Vec<i16>) {
    // SAFETY: the caller's promise. Nothing between opening and closing reads a
    // catalog, so no invalidation can replace the descriptor under us.
    unsafe {
        let table = pg_sys::table_open(oid, pg_sys::NoLock as i32);
        let row_type = (*table).rd_att;
        let checks = checks(table, |is_validated| is_validated);
        let numbers = 1..=(*row_type).natts as i16;
        let not_null = numbers.filter(|&n| is_not_null(row_type, n as usize - 1)).collect();
        pg_sys::table_close(table, pg_sys::NoLock as i32);
        (checks, not_null)
    }
}

/// The table's CHECK expressions, chosen by whether they are validated.
///
/// # Safety
/// The table is open. The current memory context lasts for `'p`.
pub(super) unsafe fn checks<'p>(
    table: pg_sys::Relation,
    is_wanted: fn(bool) -> bool,
) -> Vec<Check<'p>> {
    // SAFETY: the caller's promise. Nothing here reads a catalog.
    unsafe {
        (*(*table).rd_att).constr.as_ref().map_or(Vec::new(), |all| {
            let checks = (0..all.num_check as usize).map(|i| &*all.check.add(i));
            let wanted = checks.filter(|check| is_wanted(check.ccvalid));
            wanted.map(|check| Check(CStr::from_ptr(pg_sys::pstrdup(check.ccbin)))).collect()
        })
    }
}

/// # Safety
/// `row_type` is a table's descriptor, with more than `index` columns.
unsafe fn is_not_null(row_type: pg_sys::TupleDesc, index: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        // From 18 on, NOT NULL may be NOT VALID.
        #[cfg(not(feature = "before_18"))]
        return (*(*row_type).compact_attrs.as_ptr().add(index)).attnullability as u8
            == pg_sys::ATTNULLABLE_VALID;
        #[cfg(feature = "before_18")]
        return (*(*row_type).attrs.as_ptr().add(index)).attnotnull;
    }
}
