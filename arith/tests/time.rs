//! The IDs that pass a comparison with a time.

mod common;

use common::{layout, pick, rng};
use rand::RngExt;
use snowflake_arith::layouts::Layout;
use snowflake_arith::layouts::layout_text::PRESETS;
use snowflake_arith::time::span::{Span, Test};

type Compare = fn(&i64, &i64) -> bool;

const TESTS: [(Test, Compare); 5] = [
    (Test::Before, i64::lt),
    (Test::Until, i64::le),
    (Test::At, i64::eq),
    (Test::From, i64::ge),
    (Test::After, i64::gt),
];

fn passes(span: Span, layout: &Layout, id: i64) -> bool {
    span.ids(layout, id < 0).is_some_and(|ids| ids.contains(&id))
}

#[test]
fn an_id_is_in_the_range_just_if_its_time_passes() {
    let mut rng = rng(1);
    for layout in PRESETS.map(|(name, _)| layout(name)) {
        let last = layout.time.max();
        for _ in 0..2000 {
            let ticks = [0, last / 2, last / 2 + 1, last, rng.random_range(0..=last)];
            let tick = pick(&mut rng, &ticks);
            let id = layout.time.put(tick) | (rng.random_range(-1..=0) & layout.below_time().max());
            // In halves of a millisecond, so that some values lie between two.
            let time = 2 * layout.parse(id).unwrap().time_ms;
            let value =
                time + 2 * layout.tick_ms * rng.random_range(-1..=1) + rng.random_range(-2..=2);
            let equal = Span { first: (value + 1).div_euclid(2), last: value.div_euclid(2) };
            for (test, compare) in TESTS {
                let expected = compare(&time, &value);
                assert_eq!(passes(equal.passing(test), &layout, id), expected, "{id} {test:?}");
            }
        }
    }
}

#[test]
fn what_is_no_id_is_in_no_range() {
    assert_eq!(Span::ALL.ids(&layout("js"), false), Some(0..=(1 << 53) - 1));
    assert_eq!(Span::ALL.ids(&layout("twitter"), true), None);
    assert_eq!(Span::ALL.ids(&layout("discord"), true), Some(i64::MIN..=-1));
    assert_eq!(Span::NONE.ids(&layout("discord"), false), None);
}
