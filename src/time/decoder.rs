//! Knowing the time of an ID in an expression.

use std::cell::Cell;

use once_cell::unsync::OnceCell;
use pgrx::pg_sys::{Index, Oid};
use snowflake_arith::layouts::{Layout, layout_text};

use crate::config::TIME_ROUTING;
use crate::errors::OrRaise;
use crate::pg::backend::Statement;
use crate::pg::catalog::expr::{Column, Expr};
use crate::pg::catalog::{self, dependents};
use crate::pg::datum::Text;
use crate::pg::planner::{Rel, Simplify};

/// The functions that the planner has met in this statement, each without a layout and with one.
#[derive(Clone, Copy, Default)]
pub struct SeenDecoders {
    time: [Option<Oid>; 2],
    parse: [Option<Oid>; 2],
    floor: [Option<Oid>; 2],
    /// The layout in force, if one of them reads it and it is known.
    in_force: Option<Layout>,
}

thread_local! {
    static SEEN: Cell<Option<(Statement, SeenDecoders)>> = const { Cell::new(None) };
}

/// The planner has met `snowflake_time`, `snowflake_parse` or `snowflake_floor`.
pub fn expect_time(request: &Simplify, in_force: impl FnOnce() -> Option<Layout>) {
    let function = request.call.function();
    let Some(signature) = function.and_then(catalog::signature) else { return };
    let (mut seen, has_layout) =
        (SeenDecoders::so_far().unwrap_or_default(), signature.arguments.len() > 1);
    let places = match signature.name.to_bytes() {
        b"snowflake_time" => &mut seen.time,
        b"snowflake_parse" => &mut seen.parse,
        b"snowflake_floor" => &mut seen.floor,
        _ => return,
    };
    places[usize::from(has_layout)] = function;
    if !has_layout {
        seen.in_force = in_force();
    }
    SEEN.set(Some((Statement::current(), seen)));
}

impl SeenDecoders {
    /// `None` if there is nothing to route, which spares most statements any further look.
    pub fn so_far() -> Option<Self> {
        let (statement, seen) = SEEN.get()?;
        (statement == Statement::current() && TIME_ROUTING.get()).then_some(seen)
    }

    pub fn is_floor(&self, function: Oid) -> bool {
        self.floor.contains(&Some(function))
    }
}

/// The time of the ID in a column.
#[derive(Clone, Copy)]
pub struct Decoded<'p> {
    /// The column, as a `bigint`.
    pub id: Expr<'p>,
    pub column: Column,
    pub layout: Layout,
    /// The layout as it was written. `None` stands for the one in force.
    pub given: Option<Text<'p>>,
}

impl Decoded<'_> {
    pub fn is_like(&self, other: &Self) -> bool {
        let text = |decoded: &Self| decoded.given.map(Text::bytes);
        self.column == other.column && text(self) == text(other)
    }
}

/// Finds the times of one relation's IDs, where we may plan them as IDs.
pub struct Decoders<'p> {
    pub rel: Rel<'p>,
    seen: SeenDecoders,
    /// For `snowflake_time` and `snowflake_parse` with a layout, whether the catalogs use it.
    is_indexed: [OnceCell<bool>; 2],
}

impl<'p> Decoders<'p> {
    pub fn new(rel: Rel<'p>, seen: SeenDecoders) -> Self {
        Decoders { rel, seen, is_indexed: Default::default() }
    }

    /// `never_nulled` are the relations that `expr` sees as they were scanned.
    pub fn read(&self, expr: Expr<'p>, never_nulled: &[Index]) -> Option<Decoded<'p>> {
        let (call, is_parse) = match (expr.bare_column(), expr.first_field_of()) {
            (Some(column), _) => (self.call_in_from(column, never_nulled)?, true),
            (_, Some(row)) => (row, true),
            _ => (expr, false),
        };
        let known = if is_parse { self.seen.parse } else { self.seen.time };
        let function = call.function().filter(|&function| known.contains(&Some(function)))?;
        let mut arguments = call.arguments()?;
        let id = arguments.next()?;
        let column = id.column().filter(|column| column.relation as Index == self.rel.number())?;
        // Without the privilege the call stays, for the executor to refuse.
        if !self.rel.query().may_call(function) {
            return None;
        }
        let Some(layout) = arguments.next() else {
            return Some(Decoded { id, column, layout: self.seen.in_force?, given: None });
        };
        // So does one whose layout is wrong, or looks it, for the function to report.
        let given = layout.text()?;
        let Ok((layout, None)) = layout_text::parse(str::from_utf8(given.bytes()).ok()?) else {
            return None;
        };
        let is_indexed = self.is_indexed[usize::from(is_parse)]
            .get_or_init(|| dependents::guides_planner(function, &self.rel.tables()).or_raise());
        (!is_indexed).then_some(Decoded { id, column, layout, given: Some(given) })
    }

    /// `FROM t, snowflake_parse(t.id)` has one row for each of `t`. So its `created_at` is the
    /// time of `t.id`, unless an outer join has put a null in place of either.
    fn call_in_from(&self, column: Column, never_nulled: &[Index]) -> Option<Expr<'p>> {
        let both = [column.relation as Index, self.rel.number()];
        let is_intact = both.iter().all(|relation| never_nulled.contains(relation));
        is_intact.then(|| self.rel.query().function_in_from(column))?
    }
}
