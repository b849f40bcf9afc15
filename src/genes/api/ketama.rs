//! Picking a node from a ring.

use std::cell::RefCell;
use std::ops::Range;

use pgrx::pg_extern;
use snowflake_arith::genes::ring::{self, Ring, Style};

use crate::errors::{Error, OrRaise, Result};
use crate::pg::backend;
use crate::pg::datum::{Array, Text};

#[pg_extern(sql = false)]
fn ketama_node<'a>(key: Text<'a>, nodes: Array<'a>) -> Text<'a> {
    pick(key, Recipe { nodes, weights: None, style: Style::Exact }).or_raise()
}

#[pg_extern(sql = false)]
fn ketama_node_weighted<'a>(key: Text<'a>, nodes: Array<'a>, weights: Array<'a>) -> Text<'a> {
    pick(key, Recipe { nodes, weights: Some(weights), style: Style::Exact }).or_raise()
}

#[pg_extern(sql = false)]
fn ketama_node_styled<'a>(
    key: Option<Text<'a>>,
    nodes: Option<Array<'a>>,
    weights: Option<Array<'a>>,
    style: Option<Text<'a>>,
) -> Option<Text<'a>> {
    let (key, nodes, style) = (key?, nodes?, style?.utf8().parse().or_raise());
    Some(pick(key, Recipe { nodes, weights, style }).or_raise())
}

/// The arguments that make a ring.
#[derive(Clone, Copy)]
struct Recipe<'a> {
    nodes: Array<'a>,
    weights: Option<Array<'a>>,
    style: Style,
}

/// A ring with a copy of its recipe. Its nodes are places in the array of names.
struct Kept {
    nodes: Vec<u8>,
    weights: Vec<u8>,
    style: Style,
    ring: Ring<Range<usize>>,
}

/// The limits on what a backend keeps, however many calls its queries have.
const MAX_KEPT: usize = 256;
const MAX_KEPT_BYTES: usize = 64 << 20;

thread_local! {
    /// Building a ring takes far longer than routing a key, so a backend keeps
    /// those that it has used, the latest first.
    static KEPT: RefCell<Vec<Kept>> = const { RefCell::new(Vec::new()) };
}

fn pick<'a>(key: Text, recipe: Recipe<'a>) -> Result<Text<'a>> {
    // Converting text can run a function from pg_conversion, so none is done
    // while the rings are borrowed.
    let key = key.utf8();
    let known = KEPT.with_borrow_mut(|all| {
        let at = all.iter().position(|kept| kept.is_from(recipe))?;
        all[..=at].rotate_right(1);
        Some(recipe.nodes.text(all[0].ring.node(key)))
    });
    if let Some(node) = known {
        return Ok(node);
    }
    let ring = recipe.build()?;
    let node = recipe.nodes.text(ring.node(key));
    keep(recipe, ring);
    Ok(node)
}

/// A ring that is too large, or that there is no memory for, is just not kept.
fn keep(recipe: Recipe, ring: Ring<Range<usize>>) {
    let copy = |bytes: &[u8]| {
        let mut copy = Vec::new();
        (bytes.len() <= MAX_KEPT_BYTES / 2 && copy.try_reserve_exact(bytes.len()).is_ok()).then(
            || {
                copy.extend_from_slice(bytes);
                copy
            },
        )
    };
    let (Some(nodes), Some(weights)) = (copy(recipe.nodes.bytes()), copy(recipe.weight_bytes()))
    else {
        return;
    };
    KEPT.with_borrow_mut(|all| {
        all.truncate(MAX_KEPT - 1);
        all.insert(0, Kept { nodes, weights, style: recipe.style, ring });
        let mut bytes = 0;
        all.retain(|kept| {
            bytes += kept.nodes.len() + size_of_val(kept.ring.points());
            bytes <= MAX_KEPT_BYTES
        });
    });
}

impl Kept {
    fn is_from(&self, recipe: Recipe) -> bool {
        self.style == recipe.style
            && self.nodes == recipe.nodes.bytes()
            && self.weights == recipe.weight_bytes()
    }
}

impl<'a> Recipe<'a> {
    fn weight_bytes(self) -> &'a [u8] {
        self.weights.map_or(&[], Array::bytes)
    }

    fn build(self) -> Result<Ring<Range<usize>>> {
        backend::check_for_interrupts();
        let Recipe { nodes, weights, style } = self;
        let len = |array: Array, list| array.len().ok_or_else(|| Error::nested_list(list));
        ring::check_lengths(len(nodes, "nodes")?, weights.map(|w| len(w, "weights")).transpose()?)?;

        let spans = nodes.text_spans().ok_or_else(|| Error::null_in_list("nodes"))?;
        let weights = weights.map(|w| w.integers().ok_or_else(|| Error::null_in_list("weights")));
        let named = spans.into_iter().map(|span| (nodes.text(&span).utf8(), span)).collect();
        Ok(Ring::new(named, weights.transpose()?.as_deref(), style)?)
    }
}
