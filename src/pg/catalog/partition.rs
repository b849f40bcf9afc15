//! What the catalogs say of a table's place in a tree of partitions.
//!
//! The relation cache knows the same, but would lock the table's ancestors, and may run
//! a user's function to simplify their keys.

use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

use super::expr::{Expr, Exprs, cells, oids};
use crate::pg::catalog;

// pgrx has no bindings for catalog/partition.h.
unsafe extern "C-unwind" {
    fn get_partition_ancestors(partition: Oid) -> *mut pg_sys::List;
}

/// A partition key of one column or expression.
pub struct PartitionKey<'p> {
    pub expr: Expr<'p>,
    pub family: Oid,
    pub sql_type: Oid,
}

/// The tables that a partition belongs to, from its parent up.
pub fn ancestors(table: Oid) -> Vec<Oid> {
    // SAFETY: takes any OID, and returns a list of OIDs.
    unsafe { oids(pg_sys::ffi::pg_guard_ffi_boundary(|| get_partition_ancestors(table))) }
}

/// What `read` makes of a table's key. `None` unless that is one column or expression.
pub fn with_key<T>(table: Oid, read: impl FnOnce(PartitionKey) -> Option<T>) -> Option<T> {
    // Columns of `pg_partitioned_table`.
    const PARTATTRS: i16 = 5;
    const PARTCLASS: i16 = 6;
    const PARTEXPRS: i16 = 8;
    // SAFETY: a catalog lookup. Both vectors have an element for each column of the key,
    // and `partexprs` a list with an expression for each whose number is 0. All are read
    // before the tuple is released.
    unsafe {
        let cache = SysCacheIdentifier::PARTRELID as i32;
        let tuple = pg_sys::SearchSysCache1(cache, table.into()).as_mut()? as *mut _;
        let field = |number| pg_sys::SysCacheGetAttr(cache, tuple, number, &mut false);
        let numbers = field(PARTATTRS).cast_mut_ptr::<pg_sys::int2vector>();
        let class = *(*field(PARTCLASS).cast_mut_ptr::<pg_sys::oidvector>()).values.as_ptr();
        let sql_type = pg_sys::get_opclass_input_type(class);
        let expr = match ((*numbers).dim1, *(*numbers).values.as_ptr()) {
            (1, 0) => {
                let text = pg_sys::text_to_cstring(field(PARTEXPRS).cast_mut_ptr());
                Exprs::new(pg_sys::stringToNode(text).cast()).next()
            }
            (1, number) => Expr::new(pg_sys::makeVar(1, number, sql_type, -1, Oid::INVALID, 0)),
            _ => None,
        };
        pg_sys::ReleaseSysCache(tuple);
        read(PartitionKey { expr: expr?, family: pg_sys::get_opclass_family(class), sql_type })
    }
}

/// The lowest value that an integer column can have in a table, by the ranges of that table
/// and of its ancestors. Attaching or detaching any of them invalidates its cached plans.
pub fn lowest_value(table: Oid, column: i16) -> Option<i64> {
    let name = catalog::column_name(table, column);
    let ancestors = ancestors(table);
    let children = std::iter::once(&table).chain(&ancestors);
    let is_by_column = |parent| {
        with_key(parent, |key| {
            key.expr.bare_column().filter(|_| key.family == pg_sys::INTEGER_BTREE_FAM_OID)
        })
        .is_some_and(|column| *catalog::column_name(parent, column.number) == *name)
    };
    let levels = children.zip(&ancestors).filter(|&(_, &parent)| is_by_column(parent));
    levels.filter_map(|(&child, _)| range_start(child)).max()
}

/// The lower bound of a range partition, if that is an integer.
fn range_start(partition: Oid) -> Option<i64> {
    // SAFETY: a catalog lookup; the bound is copied before the tuple is released. It is a
    // PartitionBoundSpec, whose `lowerdatums` are empty unless it has a range, and have
    // no value for MINVALUE.
    unsafe {
        let cache = SysCacheIdentifier::RELOID as i32;
        let tuple = pg_sys::SearchSysCache1(cache, partition.into()).as_mut()?;
        let (field, mut is_null) = (pg_sys::Anum_pg_class_relpartbound as i16, false);
        let bound = pg_sys::SysCacheGetAttr(cache, tuple, field, &mut is_null);
        let text = (!is_null).then(|| pg_sys::text_to_cstring(bound.cast_mut_ptr()));
        pg_sys::ReleaseSysCache(tuple);
        let bound = pg_sys::stringToNode(text?).cast::<pg_sys::PartitionBoundSpec>();
        let start = cells::<pg_sys::PartitionRangeDatum>((*bound).lowerdatums).next()?;
        Expr::new((*start).value)?.integer()
    }
}
