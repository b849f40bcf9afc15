//! Choosing a new row's key, where the CHECKs name one or another depending on the row.
//!
//! A CHECK can have any form, such as `kind = 'user' AND gene_matches(id, user_id) OR ...`. So
//! we don't read it, but try it: the right key is the first for whose gene it would let an ID in.

use pgrx::pg_sys::{self, BOOLOID, INT4OID, INT8OID, Oid};
use snowflake_arith::genes::gene;

use super::link::{GeneColumn, Links};
use crate::errors::{Error, Result};
use crate::pg::catalog::{self, Check};
use crate::pg::planner::build::{self, NewExpr, call, constant};

pub struct Choice<'a> {
    pub table: Oid,
    /// The extension's.
    pub schema: Oid,
    pub checks: &'a [Check<'a>],
    pub id: i16,
    pub keys: &'a [GeneColumn],
}

impl Choice<'_> {
    /// An expression for the right key, which is null if none is. `value_of` gives the row's
    /// value in a column, if that is known before the row is stored.
    pub fn right_key(&self, mut value_of: impl FnMut(i16) -> Option<NewExpr>) -> Result<NewExpr> {
        let is_stored = |column| column > 0 && !catalog::is_generated(self.table, column);
        let mut value_of = |column| is_stored(column).then(|| value_of(column))?;
        let tried = self.keys.iter().map(|key| {
            let key = key.form.as_key(value_of(key.number)?.expr());
            Some(build::only_if(self.admits(&key, &mut value_of)?, key))
        });
        let name = |column| catalog::column_name(self.table, column);
        let ambiguous =
            || Error::ambiguous_key(&name(self.keys[0].number), &name(self.keys[1].number));
        Ok(build::coalesce(INT8OID, tried.collect::<Option<Vec<_>>>().ok_or_else(ambiguous)?))
    }

    /// The condition that the CHECKs let in a late ID with the gene of `key`.
    fn admits(
        &self,
        key: &NewExpr,
        mut value_of: impl FnMut(i16) -> Option<NewExpr>,
    ) -> Option<NewExpr> {
        let id = || {
            let gene = [build::copy(key.expr()), constant(INT8OID, gene::IN_KEY.max())];
            let shift = constant(INT4OID, gene::IN_ID.shift.into());
            let placed =
                call(pg_sys::F_INT8SHL, INT8OID, [call(pg_sys::F_INT8AND, INT8OID, gene), shift]);
            call(pg_sys::F_INT8OR, INT8OID, [placed, constant(INT8OID, 1 << 62)])
        };
        let (mut all, mut is_known) = (Vec::new(), true);
        for check in
            self.checks.iter().filter(|&&it| Links::read(&[it], self.schema).has_id(self.id))
        {
            let for_row =
                build::mapped(build::folded(build::copy(check.parse()?)).expr(), |part| {
                    let column = part.bare_column()?.number;
                    let value = if column == self.id { Some(id()) } else { value_of(column) };
                    is_known &= value.is_some();
                    value
                });
            // Null passes a CHECK.
            all.push(build::coalesce(BOOLOID, [for_row, constant(BOOLOID, 1)]));
        }
        is_known.then(|| build::and(all))
    }
}
