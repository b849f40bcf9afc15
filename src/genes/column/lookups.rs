//! Finding the tables of which only the rows with certain genes matter.
//!
//! A row doesn't **matter** if the result would be the same without it. That is so if it fails a
//! condition of a clause that binds its relation. Under an outer join, nulls may take its place,
//! but we go only by conditions that those fail too.
//!
//! What is known of a column then spreads: along an equality to a column whose relation the clause
//! binds, out of a subquery, into one that may be filtered, and by a table's constraints to all its
//! partners. Each step is right whatever rows the tables have, and so stays right once the earlier
//! steps have taken some away.
//!
//! The executor may still look at a row that doesn't matter. If its partners under an outer join or
//! in a subquery were gone, it would find false values there, and might fail on them. So a fact goes
//! that way only from a column whose other rows are dropped as they are read.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::genes::{Comparison, Genes};
use super::routed::{Relation, Routed};
use super::table::Routing;
use crate::genes::link::Partner;
use crate::genes::reading::Form;
use crate::pg::backend;
use crate::pg::catalog::expr::{Column, Expr, Shape};
use crate::pg::planner::parsed::{Clause, Place};

/// A column of one of the statement's relations, with the index of its level.
type Node = (usize, Column);

/// What a column has in each row that matters, unless it is null.
#[derive(Clone)]
enum Fact<'p> {
    Values(Comparison<'p>),
    Genes(Form, Rc<Genes<'p>>),
}

/// A fact on its way to a column.
struct Step<'p> {
    to: Node,
    fact: Fact<'p>,
    /// Whether the rows that it rules out are dropped as they are read.
    is_enforced: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Edge {
    /// From a subquery to its result.
    Out,
    /// To a column whose rows are needed for those at this end to go on.
    Inner,
    /// To the other side of an outer join, or into a correlated subquery.
    Optional,
}

struct Search<'r, 's, 'p> {
    routed: &'r Routed<'s, 'p>,
    /// From each column, those that what is known of it spreads to.
    edges: BTreeMap<Node, Vec<(Node, Edge)>>,
    /// The facts that each column has been given: its values, or its genes in a form,
    /// enforced or not.
    seen: BTreeMap<Node, Vec<(Option<Form>, bool)>>,
    found: BTreeMap<Relation, Rc<Genes<'p>>>,
    /// Whether some condition reads no row, and so may keep the planner from looking at others.
    has_guard: bool,
}

pub fn add_conditions(routed: &Routed) {
    let (edges, seen, found) = Default::default();
    let mut search = Search { routed, edges, seen, found, has_guard: false };
    let (mut comparisons, mut choices) = (Vec::new(), Vec::new());
    for (level, clauses) in routed.clauses.iter().enumerate() {
        search.link_to_subqueries(level);
        for (clause, condition) in
            clauses.iter().flat_map(|it| it.conditions().into_iter().map(move |c| (it, c)))
        {
            backend::check_for_interrupts();
            search.has_guard |= condition.reads_no_row() && !condition.is_true();
            search.link_by(level, clause, condition);
            match Comparison::of(condition) {
                Some(it) if clause.binds.contains(&it.column.relation) => {
                    comparisons.push((level, it))
                }
                _ if matches!(condition.shape(), Shape::Or(_)) => {
                    choices.push((level, clause, condition))
                }
                _ => {}
            }
        }
    }

    // The first fact to reach a table is the one that counts, so single values go first.
    comparisons.sort_by_key(|(_, comparison)| comparison.is_list);
    for &(level, comparison) in &comparisons {
        let (to, fact) = ((level, comparison.column), Fact::Values(comparison));
        search.spread(vec![Step { to, fact, is_enforced: true }]);
    }
    for (level, clause, choice) in choices {
        for relation in clause.binds.iter().map(|&number| (level, number)) {
            if let Some(genes) = search.genes_where(relation, choice) {
                let steps = search.settle(relation, genes.into());
                search.spread(steps);
            }
        }
    }

    // Citus takes its fastest way only if the column is named once.
    let named: BTreeSet<Node> = comparisons.iter().map(|&(level, it)| (level, it.column)).collect();
    for (&(level, relation), genes) in &search.found {
        let Routing { gene, sql_type, .. } = routed.tables[&(level, relation)];
        let column = Column { relation, number: gene };
        if !named.contains(&(level, column))
            && let Some(clause) = routed.clause_for((level, relation))
            && let Some(condition) = genes.condition(column, sql_type)
        {
            clause.add(condition);
        }
    }
}

impl<'p> Search<'_, '_, 'p> {
    fn link(&mut self, from: Node, to: Node, edge: Edge) {
        self.edges.entry(from).or_default().push((to, edge));
    }

    /// Nothing goes into a security barrier, whose conditions must hold for the rows that don't
    /// matter too: the query's own functions may be shown those.
    fn link_to_subqueries(&mut self, level: usize) {
        let statement = self.routed.statement;
        let own = statement.levels[level].level;
        for relation in own.subqueries() {
            let Some(inner) = statement.behind(level, relation) else { continue };
            let nested = statement.levels[inner];
            let may_enter = nested.within == Some((level, Place::From(relation)))
                && !own.is_barrier(relation)
                && nested.level.may_be_filtered();
            for (number, column) in nested.level.passed_columns() {
                let (inside, outside) = ((inner, column), (level, Column { relation, number }));
                self.link(inside, outside, Edge::Out);
                may_enter.then(|| self.link(outside, inside, Edge::Inner));
            }
        }
    }

    fn link_by(&mut self, level: usize, clause: &Clause, condition: Expr<'p>) -> Option<()> {
        let statement = self.routed.statement;
        let node = |expr: Expr| {
            let (column, depth) = expr.column_and_depth()?;
            Some((statement.outer(level, depth)?, column))
        };
        let is_bound = |(at, column): Node| at == level && clause.binds.contains(&column.relation);
        if let Shape::Equal(left, right) = condition.shape() {
            let (left, right) = (node(left)?, node(right)?);
            for (from, to) in [(left, right), (right, left)].into_iter().filter(|it| is_bound(it.1))
            {
                self.link(from, to, if is_bound(from) { Edge::Inner } else { Edge::Optional });
            }
            return Some(());
        }
        let (tested, place) = condition.tested_against_subquery()?;
        let inner = statement.index_at(level, place)?;
        let query = statement.levels[inner].level;
        let (tested, result) = (node(tested)?, (inner, query.passed_columns().first()?.1));
        if query.may_be_filtered() {
            self.link(tested, result, if is_bound(tested) { Edge::Inner } else { Edge::Optional });
        }
        is_bound(tested).then(|| self.link(result, tested, Edge::Inner))
    }

    fn spread(&mut self, mut steps: Vec<Step<'p>>) {
        while let Some(Step { to: node @ (level, column), fact, is_enforced }) = steps.pop() {
            backend::check_for_interrupts();
            // PostgreSQL itself passes one value along an equality.
            let (form, is_one_value) = match fact {
                Fact::Values(values) => (None, !values.is_list),
                Fact::Genes(form, _) => (Some(form), false),
            };
            let seen = self.seen.entry(node).or_default();
            if seen.contains(&(form, is_enforced)) {
                continue;
            }
            seen.push((form, is_enforced));
            for &(to, edge) in self.edges.get(&node).into_iter().flatten() {
                if is_enforced || edge != Edge::Optional {
                    let is_enforced = is_enforced && (is_one_value || edge == Edge::Out);
                    steps.push(Step { to, fact: fact.clone(), is_enforced });
                }
            }
            let relation = (level, column.relation);
            let genes = self.unsettled(relation).and_then(|table| match fact {
                Fact::Values(values) => {
                    self.genes_of(table, column, values, self.has_guard).map(Rc::new)
                }
                Fact::Genes(form, genes) => {
                    table.forms(column.number).any(|it| it == form).then_some(genes)
                }
            });
            steps.extend(genes.into_iter().flat_map(|genes| self.settle(relation, genes)));
        }
    }

    /// A table with a gene column, unless its genes have been found.
    fn unsettled(&self, relation: Relation) -> Option<&Routing> {
        self.routed.tables.get(&relation).filter(|_| !self.found.contains_key(&relation))
    }

    /// Records a table's genes, and returns what follows for its columns.
    fn settle(&mut self, at @ (level, relation): Relation, genes: Rc<Genes<'p>>) -> Vec<Step<'p>> {
        self.found.insert(at, Rc::clone(&genes));
        let step = |partner: &Partner| Step {
            to: (level, Column { relation, number: partner.column.number }),
            fact: Fact::Genes(partner.column.form, Rc::clone(&genes)),
            is_enforced: self.routed.clause_for(at).is_some(),
        };
        self.routed.tables[&at].partners.iter().filter(|it| it.from.is_none()).map(step).collect()
    }

    fn genes_of(
        &self,
        table: &Routing,
        column: Column,
        values: Comparison<'p>,
        may_be_guarded: bool,
    ) -> Option<Genes<'p>> {
        let mut partners = table.partners.iter().filter(|it| it.column.number == column.number);
        partners
            .find_map(|&partner| Genes::of(self.routed.statement, values, partner, may_be_guarded))
    }

    /// The genes that a table's rows have where a condition with OR holds, if each arm says.
    fn genes_where(&self, relation: Relation, condition: Expr<'p>) -> Option<Genes<'p>> {
        backend::check_stack_depth();
        let table = self.unsettled(relation)?;
        match condition.shape() {
            Shape::And(mut arms) => arms.find_map(|arm| self.genes_where(relation, arm)),
            Shape::Or(mut arms) => {
                arms.try_fold(Genes::default(), |all, arm| all.or(self.genes_where(relation, arm)?))
            }
            _ => {
                let values =
                    Comparison::of(condition).filter(|it| it.column.relation == relation.1)?;
                self.genes_of(table, values.column, values, true)
            }
        }
    }
}
