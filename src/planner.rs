//! What each feature does at each moment of planning.

use crate::errors::OrRaise;
use crate::genes::column::{self, Routing};
use crate::genes::{coordinator, default, prune};
use crate::horizon::poll;
use crate::pg::backend;
use crate::pg::catalog::citus;
use crate::pg::executor::remote;
use crate::pg::planner::hooks::{self, Hooks};
use crate::pg::planner::parsed::Statement;
use crate::pg::planner::{Query, Rel};
use crate::pg::storage::changes;
use crate::time::decoder::SeenDecoders;
use crate::time::{conditions, foreign, order};

/// Without preloading, this runs when the planner loads the support function of
/// a partition key, of `gene_default()`, of a decoder or of a horizon. Each comes before the
/// hooks that we need.
pub fn init() {
    remote::listen(coordinator::when_asked_remotely);
    // A poll that has the horizon from a function may have been planned without us.
    backend::forget_plans();
    hooks::install::<Features>();
}

struct Features;

impl Hooks for Features {
    fn before_planning(statement: &Statement) {
        poll::check_early(statement).or_raise();
        column::before_planning(statement).or_raise();
        for (_, table) in statement.levels[0].level.tables() {
            changes::note_if_dull(table, || Routing::of(table).is_none() && !citus::manages(table));
        }
    }

    fn when_set_up(rel: Rel, inherits: bool) {
        // Citus may send its workers the query as the planner has left it. They route it themselves.
        if let Some(seen) = SeenDecoders::so_far().filter(|_| !citus::manages(rel.table())) {
            order::sort_by_id(rel, inherits, seen);
            conditions::when_set_up(rel, inherits, seen);
            hooks::watch_foreign::<Self>(rel);
        }
        prune::when_set_up(rel);
    }

    fn before_wrapper(rel: Rel) {
        SeenDecoders::so_far().inspect(|&seen| foreign::send_bounds(rel, seen));
    }

    fn when_paths_are_made(rel: Rel) {
        if rel.parent().is_none() {
            default::fill(rel.query()).or_raise();
            default::drop_unread(rel);
            SeenDecoders::so_far().inspect(|_| conditions::when_paths_are_made(rel));
        }
        if let Some(seen) = SeenDecoders::so_far() {
            order::offer_two_ranges(rel, seen);
        }
        prune::when_paths_are_made(rel);
    }

    fn when_joins_are_chosen(query: Query) {
        // An INSERT of one row scans nothing, so this is its only hook.
        default::fill(query).or_raise();
        poll::check(query).or_raise();
        prune::when_joins_are_chosen(query);
        query.skip_tables_off_cursor();
    }
}
