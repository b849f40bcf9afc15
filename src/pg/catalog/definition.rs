//! What fills a column, and what a function's body says.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Oid};

use super::expr::{Expr, oids};
use crate::pg::storage::Relation;

impl Relation {
    pub fn is_foreign(&self) -> bool {
        self.class().relkind as u8 == pg_sys::RELKIND_FOREIGN_TABLE
    }

    /// Whether it is a table whose constraints bind all the rows that a query of it reads. A child
    /// by inheritance may lack those of its parent, but a partition may not.
    pub fn binds_its_rows(&self) -> bool {
        let class = self.class();
        match class.relkind as u8 {
            pg_sys::RELKIND_RELATION => !class.relhassubclass,
            kind => kind == pg_sys::RELKIND_PARTITIONED_TABLE,
        }
    }

    /// Whether a column is among the keys of each of its unique indexes.
    pub fn is_in_each_unique_index(&self, column: i16) -> bool {
        // SAFETY: the relation is open, and the list is a copy that holds OIDs. An index's row has
        // `indnkeyatts` keys, and is read before it is released.
        unsafe {
            oids(pg_sys::RelationGetIndexList(self.raw)).into_iter().all(|index| {
                let cache = pg_sys::SysCacheIdentifier::INDEXRELID as i32;
                pg_sys::SearchSysCache1(cache, index.into()).as_mut().is_none_or(|tuple| {
                    let form = pg_sys::GETSTRUCT(tuple).cast::<pg_sys::FormData_pg_index>();
                    let keys = (&raw const (*form).indkey.values).cast::<i16>();
                    let keys = std::slice::from_raw_parts(keys, (*form).indnkeyatts as usize);
                    let has_it = !(*form).indisunique || keys.contains(&column);
                    pg_sys::ReleaseSysCache(tuple);
                    has_it
                })
            })
        }
    }

    /// The default of a column that exists, or else that of its domain.
    pub fn column_default(&self, column: i16) -> Option<Expr<'_>> {
        // SAFETY: the relation is open, and the expression is a copy.
        unsafe { Expr::new(pg_sys::build_column_default(self.raw, column.into())) }
    }

    /// Whether one of its triggers calls `function`, with `argument` as the first.
    pub fn has_trigger(&self, function: Oid, argument: &CStr) -> bool {
        // SAFETY: the relation is open, and nothing here reads a catalog. It has that many
        // triggers, each with `tgnargs` C strings.
        unsafe {
            (*self.raw).trigdesc.as_ref().is_some_and(|all| {
                (0..all.numtriggers as usize).map(|i| &*all.triggers.add(i)).any(|trigger| {
                    trigger.tgfoid == function
                        && trigger.tgnargs > 0
                        && CStr::from_ptr(*trigger.tgargs) == argument
                })
            })
        }
    }
}

/// The source of a function that returns one bigint. For one in C, that is only its symbol.
pub fn bigint_function_body(function: Oid) -> Option<Vec<u8>> {
    // SAFETY: a catalog lookup. The row is read before it is released, and both sources are text.
    unsafe {
        let cache = pg_sys::SysCacheIdentifier::PROCOID as i32;
        let tuple = pg_sys::SearchSysCache1(cache, function.into()).as_mut()? as *mut _;
        let form = pg_sys::GETSTRUCT(tuple).cast::<pg_sys::FormData_pg_proc>();
        let is_wanted = (*form).prorettype == pg_sys::INT8OID && !(*form).proretset;
        let field = |number: u32| {
            let mut is_null = false;
            let value = pg_sys::SysCacheGetAttr(cache, tuple, number as i16, &mut is_null);
            (!is_null).then_some(value)
        };
        let text = || match field(pg_sys::Anum_pg_proc_prosqlbody) {
            Some(_) => {
                let deparse = pg_sys::F_PG_GET_FUNCTION_SQLBODY.into();
                Some(pg_sys::OidFunctionCall1Coll(deparse, Oid::INVALID, function.into()))
            }
            None => field(pg_sys::Anum_pg_proc_prosrc),
        };
        let body = is_wanted.then(text).flatten().map(|text| {
            CStr::from_ptr(pg_sys::text_to_cstring(text.cast_mut_ptr())).to_bytes().to_vec()
        });
        pg_sys::ReleaseSysCache(tuple);
        body
    }
}

/// The schema of the extension's public functions, if it is installed in this database.
pub fn home() -> Option<Oid> {
    // SAFETY: a scan of a catalog by its index of OIDs. The row is read before the scan ends.
    unsafe {
        let extension = pg_sys::get_extension_oid(c"snowflake_ext".as_ptr(), true);
        let catalog = Relation::open(pg_sys::ExtensionRelationId, pg_sys::AccessShareLock)?;
        let (mut key, equal) = (Default::default(), pg_sys::BTEqualStrategyNumber as u16);
        pg_sys::ScanKeyInit(&mut key, 1, equal, pg_sys::F_OIDEQ.into(), extension.into());
        let (index, latest) = (pg_sys::ExtensionOidIndexId.into(), std::ptr::null_mut());
        let scan = pg_sys::systable_beginscan(catalog.raw, index, true, latest, 1, &mut key);
        let schema = pg_sys::systable_getnext(scan).as_mut().map(|row| {
            (*pg_sys::GETSTRUCT(row).cast::<pg_sys::FormData_pg_extension>()).extnamespace
        });
        pg_sys::systable_endscan(scan);
        schema
    }
}
