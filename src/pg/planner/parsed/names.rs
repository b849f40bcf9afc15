//! Telling a stored query, such as a view's, of the columns that a table has gained since.
//!
//! PostgreSQL needs no name for a column in order to plan it. But when Citus puts a subquery in a
//! table's place, it can write out only the columns that the range table names. The joins above the
//! table must then list the new ones too, each in its place: merged columns, left side, right side.

use pgrx::is_a;
use pgrx::pg_sys::{self, List, Node, NodeTag, RTEKind};

use super::level::Level;
use crate::pg::backend::check_stack_depth;
use crate::pg::catalog::expr::cells;

impl Level<'_> {
    /// Names a table's columns up to one that exists. False if that can't be done, because a join
    /// has an alias: the query then refers to that join's columns by their numbers.
    pub fn name_columns(self, relation: i32, last: i16) -> bool {
        let Some(entry) = self.entry(relation) else { return false };
        // SAFETY: a table's entry has names, and the table has each column up to `last`.
        unsafe {
            let (table, names) = (entry.relid, entry.eref);
            let known = length((*names).colnames) as i16;
            let has_alias = || {
                self.entries().any(|(_, it)| it.rtekind == RTEKind::RTE_JOIN && !it.alias.is_null())
            };
            if known < last && has_alias() {
                return false;
            }
            for number in known + 1..=last {
                let (mut sql_type, mut typmod, mut collation) = Default::default();
                pg_sys::get_atttypetypmodcoll(
                    table,
                    number,
                    &mut sql_type,
                    &mut typmod,
                    &mut collation,
                );
                let is_dropped = sql_type == pg_sys::InvalidOid;
                let name = match is_dropped {
                    true => pg_sys::pstrdup(c"".as_ptr()),
                    false => pg_sys::get_attname(table, number, false),
                };
                (*names).colnames =
                    pg_sys::lappend((*names).colnames, pg_sys::makeString(name).cast());
                if !is_dropped {
                    let var = pg_sys::makeVar(relation, number, sql_type, typmod, collation, 0);
                    for item in cells((*self.query().jointree).fromlist) {
                        self.list_in_joins(item, var, name);
                    }
                }
            }
        }
        true
    }

    /// The new column's number among those of `node`, if its table is under that.
    ///
    /// # Safety
    /// `node` is an item of this level's FROM, or a side of one of its joins.
    unsafe fn list_in_joins(
        self,
        node: *mut Node,
        var: *mut pg_sys::Var,
        name: *mut std::ffi::c_char,
    ) -> Option<i32> {
        check_stack_depth();
        // SAFETY: the caller's promise; each cast follows a test of the tag. A join's entry has a name
        // and an expression for each column, and for each side the numbers of those that it takes.
        unsafe {
            if is_a(node, NodeTag::T_RangeTblRef) {
                let is_it = (*node.cast::<pg_sys::RangeTblRef>()).rtindex == (*var).varno;
                return is_it.then_some((*var).varattno.into());
            }
            let join = is_a(node, NodeTag::T_JoinExpr).then(|| *node.cast::<pg_sys::JoinExpr>())?;
            let entry = cells::<pg_sys::RangeTblEntry>(self.query().rtable)
                .nth(join.rtindex as usize - 1)?;
            let merged = (*entry).joinmergedcols;
            let (number, side, skipped) = match self.list_in_joins(join.larg, var, name) {
                Some(number) => (number, &raw mut (*entry).joinleftcols, 0),
                None => {
                    let number = self.list_in_joins(join.rarg, var, name)?;
                    (
                        number,
                        &raw mut (*entry).joinrightcols,
                        length((*entry).joinleftcols) - merged,
                    )
                }
            };
            let mut index = merged;
            for each in 0..length(*side) {
                let taken = &mut (*(**side).elements.add(each as usize)).int_value;
                index += i32::from(each >= merged && *taken < number);
                *taken += i32::from(*taken >= number);
            }
            *side = pg_sys::list_insert_nth_int(*side, index, number);
            let (place, names) = (skipped + index, (*entry).eref);
            let (name, var) = (pg_sys::makeString(name), pg_sys::copyObjectImpl(var.cast()));
            (*names).colnames = pg_sys::list_insert_nth((*names).colnames, place, name.cast());
            (*entry).joinaliasvars = pg_sys::list_insert_nth((*entry).joinaliasvars, place, var);
            Some(place + 1)
        }
    }
}

/// # Safety
/// The list is NIL or live.
unsafe fn length(list: *mut List) -> i32 {
    // SAFETY: the caller's promise.
    unsafe { list.as_ref() }.map_or(0, |list| list.length)
}
