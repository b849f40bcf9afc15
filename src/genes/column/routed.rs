//! The tables of a statement that have gene columns.

use std::collections::BTreeMap;

use super::table::Routing;
use crate::errors::Result;
use crate::pg::planner::parsed::{Clause, Statement};

/// One of a statement's relations: the index of its level, and its number there.
pub type Relation = (usize, i32);

pub struct Routed<'s, 'p> {
    pub statement: &'s Statement<'p>,
    pub tables: BTreeMap<Relation, Routing>,
    /// Those of each level.
    pub clauses: Vec<Vec<Clause<'p>>>,
}

impl<'s, 'p> Routed<'s, 'p> {
    /// `None` if there is no table whose gene column the plan may rely on.
    pub fn of(statement: &'s Statement<'p>) -> Result<Option<Self>> {
        let mut tables = BTreeMap::new();
        for (index, nested) in statement.levels.iter().enumerate() {
            for (number, table) in nested.level.tables() {
                if let Some(routing) = Routing::of(table)
                    && statement.may_rely_on_constraints(table)?
                    && nested.level.name_columns(number, routing.gene)
                {
                    tables.insert((index, number), routing);
                }
            }
        }
        let clauses = || statement.levels.iter().map(|nested| nested.level.clauses()).collect();
        Ok((!tables.is_empty()).then(|| Routed { statement, tables, clauses: clauses() }))
    }

    /// Where a condition on one relation can be added. There is none under a full join.
    pub fn clause_for(&self, (level, number): Relation) -> Option<&Clause<'p>> {
        self.clauses[level].iter().find(|clause| clause.filters.contains(&number))
    }
}
