//! The row that a BEFORE INSERT trigger is about to let in.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Datum};

use crate::errors::Result;
use crate::pg::backend::user_code;
use crate::pg::catalog::expr::{Exprs, Shape};
use crate::pg::catalog::{self, partition};
use crate::pg::datum::RowDatum;
use crate::pg::datum::call::Call;
use crate::pg::planner::build::{self, NewExpr};
use crate::pg::planner::value::Scalar;

pub struct NewRow<'a>(&'a pg_sys::TriggerData);

/// The part of a hash-partitioned table that a row is being inserted into.
#[derive(Clone, Copy)]
pub struct HashBound {
    /// The operator family that the table hashes with.
    pub family: pg_sys::Oid,
    pub modulus: i64,
    pub remainder: i64,
}

// pgrx has no bindings for utils/partcache.h.
unsafe extern "C-unwind" {
    fn RelationGetPartitionQual(relation: pg_sys::Relation) -> *mut pg_sys::List;
}

impl<'a> NewRow<'a> {
    /// `None` unless the call is from a BEFORE INSERT trigger FOR EACH ROW.
    pub fn of(call: &'a Call) -> Option<Self> {
        // SAFETY: a call's context is null or a node, and the tag says which.
        let data = unsafe {
            let context = (*call.0).context;
            pgrx::is_a(context, pg_sys::NodeTag::T_TriggerData).then(|| &*context.cast())
        };
        data.map(NewRow).filter(|row| {
            let event = row.0.tg_event;
            pgrx::trigger_fired_before(event)
                && pgrx::trigger_fired_by_insert(event)
                && pgrx::trigger_fired_for_row(event)
        })
    }

    /// The arguments given in CREATE TRIGGER, if there are exactly `N`.
    pub fn arguments<const N: usize>(&self) -> Option<[&'a CStr; N]> {
        // SAFETY: the trigger has `tgnargs` C strings, which outlive the call.
        unsafe {
            let trigger = &*self.0.tg_trigger;
            (trigger.tgnargs as usize == N)
                .then(|| std::array::from_fn(|i| CStr::from_ptr(*trigger.tgargs.add(i))))
        }
    }

    fn row_type(&self) -> pg_sys::TupleDesc {
        // SAFETY: the relation is open while its trigger runs.
        unsafe { (*self.0.tg_relation).rd_att }
    }

    pub fn table(&self) -> pg_sys::Oid {
        // SAFETY: the relation is open while its trigger runs.
        unsafe { (*self.0.tg_relation).rd_id }
    }

    /// The table's CHECK expressions, validated or not.
    pub fn checks(&self) -> Vec<catalog::Check<'a>> {
        // SAFETY: the relation is open while its trigger runs.
        unsafe { catalog::checks(self.0.tg_relation, |_| true) }
    }

    /// The number of an ordinary column.
    pub fn column(&self, name: &CStr) -> Option<i16> {
        // SAFETY: returns a number below 1 unless `name` is an ordinary column.
        let number = unsafe { pg_sys::SPI_fnumber(self.row_type(), name.as_ptr()) };
        (number >= 1).then_some(number as i16)
    }

    /// The invalid OID if there is no such column.
    fn declared_type(&self, column: i16) -> pg_sys::Oid {
        // SAFETY: takes any number.
        unsafe { pg_sys::SPI_gettypeid(self.row_type(), column.into()) }
    }

    /// A column's type, or the one under it if it is a domain.
    pub fn sql_type(&self, column: i16) -> pg_sys::Oid {
        // SAFETY: a catalog lookup, which raises an error if there is no such type.
        unsafe { pg_sys::getBaseType(self.declared_type(column)) }
    }

    /// `None` if it is null, or of a type that `Scalar` lacks.
    pub fn value(&self, column: i16) -> Option<Scalar<'a>> {
        let (sql_type, mut null) = (self.sql_type(column), false);
        // SAFETY: the column has that type. An INSERT trigger has a tuple, which outlives
        // the call.
        unsafe {
            let tuple = self.0.tg_trigtuple;
            let datum = pg_sys::SPI_getbinval(tuple, self.row_type(), column.into(), &mut null);
            if null { None } else { Scalar::new(datum, sql_type) }
        }
    }

    /// The value of an ordinary column, for an expression that the call outlives.
    pub fn constant(&self, column: i16) -> NewExpr {
        let new = build::null(self.declared_type(column));
        // SAFETY: the node is a constant of the column's type.
        unsafe {
            let (node, tuple) = (&mut *new.0.cast::<pg_sys::Const>(), self.0.tg_trigtuple);
            node.constvalue =
                pg_sys::SPI_getbinval(tuple, self.row_type(), column.into(), &mut node.constisnull);
        }
        new
    }

    pub fn unchanged(&self) -> RowDatum {
        RowDatum(self.0.tg_trigtuple.into())
    }

    /// The row with `value` in a bigint column, if the column's domain allows it.
    pub fn with(&self, column: i16, value: i64) -> Result<RowDatum> {
        let sql_type = self.declared_type(column);
        if sql_type != pg_sys::INT8OID {
            assert_eq!(self.sql_type(column), pg_sys::INT8OID);
            user_code::check_domain(value, sql_type)?;
        }
        let (mut number, mut value, mut null) = (i32::from(column), Datum::from(value), false);
        let (number, value, null) = (&raw mut number, &raw mut value, &raw mut null);
        // SAFETY: one replacement, for a column of this row that has its type.
        let tuple = unsafe {
            let (tuple, row_type) = (self.0.tg_trigtuple, self.row_type());
            pg_sys::heap_modify_tuple_by_cols(tuple, row_type, 1, number, value, null)
        };
        Ok(RowDatum(tuple.into()))
    }

    /// The bound of the table, or of an ancestor, under a hash of `column` alone.
    pub fn hash_bound(&self, column: i16) -> Option<HashBound> {
        // SAFETY: the relation is open. Its partition constraint is a new list of
        // expressions, which has those of its ancestors too.
        let mut constraints = unsafe {
            Exprs::new(pg_sys::ffi::pg_guard_ffi_boundary(|| {
                RelationGetPartitionQual(self.0.tg_relation)
            }))
        };
        constraints.find_map(|constraint| {
            let Shape::Call(function, args) = constraint.shape() else { return None };
            let [parent, modulus, remainder, key] = args.exactly()?;
            let is_it = function.to_u32() == pg_sys::F_SATISFIES_HASH_PARTITION
                && key.column()?.number == column;
            Some(HashBound {
                family: partition::with_key(parent.oid().filter(|_| is_it)?, |key| {
                    Some(key.family)
                })?,
                modulus: modulus.integer()?,
                remainder: remainder.integer()?,
            })
        })
    }
}
