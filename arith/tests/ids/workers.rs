//! Worker IDs and lanes under one configuration.

use std::collections::HashSet;

use crate::common::{Bench, layout, pick, rng};
use rand::RngExt;
use snowflake_arith::genes::gene;
use snowflake_arith::ids::{Kind, Lane, Lineage, Minter, Refusal, Workers};
use snowflake_arith::layouts::Field;
use snowflake_arith::layouts::layout_text::PRESETS;

fn after(promotions: usize) -> Lineage {
    (0..promotions).fold(Lineage::FIRST, |lineage, _| lineage.promoted(0))
}

#[test]
fn each_promotion_takes_the_next_worker_id_of_the_range() {
    let range = Workers { first: 8, count: 3 };
    assert_eq!([0, 1, 2, 3].map(|n| range.on(&after(n))), [8, 9, 10, 8].map(Some));
    assert_eq!(range.on(&Lineage::parse("", u32::MAX)), Some(10));
    assert_eq!([0, 1, 98].map(|n| Workers::only(5).on(&after(n))), [Some(5); 3]);
    assert_eq!(Workers { first: -1, count: 3 }.on(&after(1)), None);
}

#[test]
fn a_promotion_never_keeps_its_parents_place_whatever_timelines_it_skips() {
    let mut rng = rng(3);
    for _ in 0..5000 {
        let range = Workers { first: 0, count: rng.random_range(2..6) };
        let (mut parent, mut has_collided) = (Lineage::FIRST, false);
        for _ in 0..20 {
            let child = parent.clone().promoted(pick(&mut rng, &[0, 0, 0, 1, 2, 5]));
            assert_ne!(child.lane(), parent.lane());
            assert_ne!(range.on(&child), range.on(&parent));
            // 0.2.0 went by the timeline alone, and its worker IDs stay unless they collided.
            let by_timeline = |it: &Lineage| i64::from(it.timeline - 1) % range.count;
            has_collided |= by_timeline(&child) == by_timeline(&parent);
            assert!(has_collided || range.on(&child) == Some(by_timeline(&child)));
            parent = child;
        }
    }
}

#[test]
fn a_history_file_is_read_as_postgresql_writes_it() {
    let history =
        "1\t0/3000000\tno recovery target specified\n\n# 7\n  3\t0/5000000\tat restore point\n";
    assert_eq!(Lineage::parse(history, 4), Lineage::FIRST.promoted(1).promoted(0));
}

#[test]
fn the_lanes_of_every_layout_share_no_id_and_leave_none_unused() {
    let presets = PRESETS.into_iter().filter(|preset| preset.0 != "baidu").map(|it| it.0);
    let plain =
        presets.chain(["time=41 worker=21 sequence=1"]).map(|it| (Kind::Plain, layout(it), 1));
    // Without worker bits, a range of worker IDs doesn't keep gene IDs apart.
    let genes =
        [(4, 1), (8, 1), (0, 1), (0, 3)].map(|(bits, n)| (Kind::Gene, gene::layout(bits), n));
    for (kind, layout, count) in plain.chain(genes) {
        let per_tick = layout.sequence.max() as usize + 1;
        let [first, second] = [0, 1].map(|promotions| {
            let mut bench = Bench::new(kind, layout, 0);
            let workers = Workers { first: 0, count };
            bench.minter = Minter::new(kind, layout, workers, &after(promotions)).unwrap();
            // The first tick starts at a random point. The next three are used up.
            let ids = Vec::from_iter((0..2 * per_tick).map(|_| bench.id()));
            let ticks = layout.tick_of(ids[0]) + 1..=layout.tick_of(ids[0]) + 3;
            HashSet::<i64>::from_iter(
                ids.into_iter().filter(|&id| ticks.contains(&layout.tick_of(id))),
            )
        });
        assert!(first.is_disjoint(&second), "{layout:?}");
        assert_eq!([first.len(), second.len()], [3 * per_tick / 2; 2], "{layout:?}");
    }
}

#[test]
fn a_range_has_the_whole_sequence() {
    let minter = Minter::new(Kind::Plain, layout("js"), Workers { first: 0, count: 2 }, &after(1));
    assert_eq!(minter.unwrap().lane.sequences(layout("js").sequence, 5), 0..=255);
}

#[test]
fn every_release_gives_a_lane_the_same_halves() {
    let sequence = Field { shift: 0, bits: 12 };
    let starts =
        |lane: Lane| [0, 1, 2, 3, 4, 1 << 40].map(|tick| *lane.sequences(sequence, tick).start());
    assert_eq!(starts(Lineage::FIRST.lane()), [0, 2048, 0, 2048, 0, 0]);
    assert_eq!(starts(after(1).lane()), [2048, 0, 2048, 0, 2048, 2048]);
}

#[test]
fn the_whole_range_must_fit_from_the_first_timeline_on() {
    // The last column has the highest worker ID that fits, if the range goes past it.
    for (kind, layout, first, count, max) in [
        (Kind::Plain, layout("twitter"), 1023, 1, None),
        (Kind::Plain, layout("twitter"), 1020, 4, None),
        (Kind::Plain, layout("twitter"), 1024, 1, Some(1023)),
        (Kind::Plain, layout("twitter"), 1020, 5, Some(1023)),
        (Kind::Plain, layout("mastodon"), 1, 1, Some(0)),
        (Kind::Plain, layout("mastodon"), 0, 2, Some(0)),
        (Kind::Gene, gene::layout(4), 16, 1, Some(15)),
        (Kind::Gene, gene::layout(4), 14, 3, Some(15)),
        (Kind::Gene, gene::layout(0), 16, 1, None),
        (Kind::Gene, gene::layout(0), 14, 3, None),
    ] {
        let refusal = |workers| Minter::new(kind, layout, workers, &Lineage::FIRST).err();
        let (workers, gene) = (Workers { first, count }, kind == Kind::Gene);
        let too_large = max.map(|max| Refusal::WorkerTooLarge { workers, max, gene });
        assert_eq!(refusal(workers), too_large, "{kind:?} {workers:?}");
        assert_eq!(refusal(Workers { first: -1, count }), Some(Refusal::WorkerUnset));
    }
}
