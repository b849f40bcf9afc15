//! Sorting by the ID in place of its time.
//!
//! That only breaks ties, so it will do if the time is the last key, or if the ID comes next.
//! PostgreSQL plans `min` and `max` as such a sort, so this serves them too, if they have a
//! layout: it plans no STABLE function that way.
//!
//! Without a layout, the time of a serial ID is null. Those IDs are the lowest, but nulls sort as
//! the highest unless the query says otherwise. So where no condition keeps them out, the order
//! is that of two ranges of the index, one after the other.

use pgrx::pg_sys::{self, INT8OID};

use super::decoder::{Decoded, Decoders, SeenDecoders};
use super::range;
use crate::pg::planner::Rel;
use crate::pg::planner::build::{self, call, constant};
use crate::pg::planner::order::{Order, SortKey};

/// Replaces each key that sorts as the ID does. The conditions must still be as they were written.
pub fn sort_by_id(rel: Rel, has_children: bool, seen: SeenDecoders) {
    let keys = if rel.parent().is_none() { sort_keys(rel, has_children) } else { Vec::new() };
    for (i, key) in keys.iter().enumerate() {
        let Some((time, order)) = last_but_for_id(&keys[i..], rel, seen) else { continue };
        let has_no_serials = time.given.is_some()
            || rel.conditions_in_query().any(|condition| condition.fails_for_null(key.expr));
        if order.nulls_are_highest() {
            if has_no_serials {
                key.replace(build::copy(time.id), order);
            }
        } else if (!has_children || rel.is_partitioned())
            && rel.query().never_nulled().contains(&rel.number())
            && is_not_null(rel, time.column.number)
        {
            // No ID is null, so this is the same order, and it is the one that an index has.
            key.replace(build::copy(time.id), Order { nulls_first: order.is_descending, ..order });
        } else if has_no_serials || keys.get(i + 1).is_none_or(|id| id.order() == Some(order)) {
            // The next key may have to tell serial IDs from null ones.
            key.replace(build::copy(time.id), order);
        }
    }
}

/// Offers the two ranges for a sort that had to stay, on a table or on one of its partitions.
pub fn offer_two_ranges(rel: Rel, seen: SeenDecoders) -> Option<()> {
    let keys = sort_keys(rel, rel.parent().is_some());
    let top = rel.lineage().last()?;
    let (time, order) = last_but_for_id(&keys, top, seen)?;
    let is_ours = time.given.is_none()
        && order.nulls_are_highest()
        && time.layout.opens_ms() < time.layout.expires_ms()
        && rel.lineage().all(|each| !each.is_union())
        && time.id.bare_column().is_some()
        && keys[0].expr.bare_column().is_none()
        && rel.query().never_nulled().contains(&top.number());
    is_ours.then_some(())?;

    let index = rel.ordered_indexes().find(|index| {
        rel.column_at_top(index.column) == Some(time.column.number)
            && is_not_null(rel, index.column)
    })?;
    let id = || build::over_column(time.id, rel.column(index.column));
    let last_serial = call(pg_sys::F_INT8MI, INT8OID, [range::first_id()?, constant(INT8OID, 1)]);
    let dated = build::compare(id(), true, range::first_id()?);
    let serial = build::compare(id(), false, last_serial);
    let ranges = if order.is_descending { [serial, dated] } else { [dated, serial] };
    index.offer_in_turn(ranges, order.is_descending, keys.len().min(2));
    Some(())
}

/// A sort can be read backward, which the merging of partitions can't. So a cursor keeps it.
fn sort_keys(rel: Rel, is_merged: bool) -> Vec<SortKey> {
    if is_merged && rel.query().may_scroll() { Vec::new() } else { rel.query().sort_keys() }
}

/// The first of `keys`, if it is the time of an ID, and any next key is that ID in its direction.
fn last_but_for_id<'p>(
    keys: &[SortKey<'p>],
    rel: Rel<'p>,
    seen: SeenDecoders,
) -> Option<(Decoded<'p>, Order)> {
    let (key, decoders) = (keys.first()?, Decoders::new(rel, seen));
    let (time, order) = (decoders.read(key.expr, &rel.query().never_nulled())?, key.order()?);
    let is_id = |next: &SortKey| {
        next.expr.column() == Some(time.column)
            && next.order().is_some_and(|next| next.is_descending == order.is_descending)
    };
    (time.layout.bits() < 64 && keys.get(1).is_none_or(is_id)).then_some((time, order))
}

fn is_not_null(table: Rel, column: i16) -> bool {
    table.constraints().1.contains(&column)
}
