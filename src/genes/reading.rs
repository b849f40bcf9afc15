//! The three ways in which a value can hold a gene, and the expressions that read it out.

use pgrx::pg_sys::{self, INT4OID, INT8OID, Oid};
use snowflake_arith::genes::gene::{self, GENES};

use super::functions::{Called, called};
use crate::pg::backend;
use crate::pg::catalog::expr::Expr;
use crate::pg::planner::build::{self, NewExpr, call, constant};
use crate::pg::planner::value::Scalar;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// In its low bits.
    Key,
    /// In the bits where a gene ID has it.
    Id,
    /// As the result of this one of the `gene_hash` functions.
    Hashed(Oid),
}

impl Form {
    pub fn gene(self, value: Scalar) -> Option<i64> {
        match (self, value) {
            (Form::Key, Scalar::Integer(key)) => Some(gene::of_key(key)),
            (Form::Id, Scalar::Integer(id)) => Some(gene::of_id(id)),
            (Form::Hashed(_), Scalar::Integer(value)) => Some(gene::of_digits(value).into()),
            (Form::Hashed(_), Scalar::Text(text)) => Some(gene::of_text(text.utf8()).into()),
            (Form::Hashed(_), Scalar::Uuid(uuid)) => Some(gene::of_uuid(uuid).into()),
            (Form::Key | Form::Id, _) => None,
        }
    }

    /// A bigint that has the gene of `value` in its low bits. Unlike `gene_shard`, a shift
    /// can't fail, and needs no privilege.
    pub fn as_key(self, value: Expr) -> NewExpr {
        let value = build::bigint(value);
        match self {
            Form::Key => value,
            Form::Id => call(
                pg_sys::F_INT8SHR,
                INT8OID,
                [value, constant(INT4OID, gene::IN_ID.shift.into())],
            ),
            Form::Hashed(hash) => {
                call(pg_sys::F_INT8_INT4, INT8OID, [call(hash, INT4OID, [value])])
            }
        }
    }
}

/// An expression that gives the gene of `subject`, modulo `shards`.
#[derive(Clone, Copy)]
pub struct Reading<'p> {
    pub subject: Expr<'p>,
    pub form: Form,
    pub shards: i64,
}

impl<'p> Reading<'p> {
    pub fn whole(subject: Expr<'p>, form: Form) -> Self {
        Reading { subject, form, shards: GENES }
    }

    /// `None` unless `expr` calls `gene_shard`, `gene_key_shard` or `gene_hash`.
    pub fn of(expr: Expr<'p>, schema: Oid) -> Option<Self> {
        backend::check_stack_depth();
        let (reading, shards) = match called(expr.unwrapped(), schema)? {
            Called::Hash { function, value } => {
                return Some(Reading::whole(value, Form::Hashed(function)));
            }
            Called::Shard { id, shards } => (Reading::whole(id, Form::Id), shards),
            Called::KeyShard { key, shards } => (Reading::of_key(key, schema), shards),
            Called::Matches { .. } => return None,
        };
        let shards = shards.integer().filter(|shards| (1..=GENES).contains(shards))?;
        Some(Reading { shards, ..reading })
    }

    /// Where the gene of a key comes from.
    pub fn of_key(key: Expr<'p>, schema: Oid) -> Self {
        let reading = Reading::of(key, schema).filter(|reading| reading.shards == GENES);
        reading.unwrap_or(Reading::whole(key, Form::Key))
    }
}
