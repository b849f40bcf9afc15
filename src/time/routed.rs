//! The columns whose conditions have been routed in this statement, for the hooks that come later.
//!
//! They are known by their table, so one may be taken for another use of the same table. That
//! only rules out some plans.

use std::cell::RefCell;
use std::collections::BTreeSet;

use crate::pg::backend::Statement;
use crate::pg::planner::Rel;

type Columns = BTreeSet<(u32, i16)>;

thread_local! {
    static ROUTED: RefCell<(Option<Statement>, Columns)> = RefCell::default();
}

fn with<T>(rel: Rel, work: impl FnOnce(&mut Columns, u32) -> T) -> T {
    let table = rel.lineage().last().unwrap_or(rel).table().to_u32();
    ROUTED.with_borrow_mut(|(statement, columns)| {
        if statement.replace(Statement::current()) != Some(Statement::current()) {
            columns.clear();
        }
        work(columns, table)
    })
}

pub fn add(rel: Rel, column: i16) {
    rel.column_at_top(column).map(|column| with(rel, |all, table| all.insert((table, column))));
}

pub fn has_column(rel: Rel, column: i16) -> bool {
    rel.column_at_top(column)
        .is_some_and(|column| with(rel, |all, table| all.contains(&(table, column))))
}

pub fn has_any(rel: Rel) -> bool {
    with(rel, |all, table| all.iter().any(|column| column.0 == table))
}
