//! The generator's step, against a scripted clock.

use crate::common::{Bench, DECADE_MS, HOUR_MS, START_MS, assert_even, layout, rng};
use rand::RngExt;
use snowflake_arith::genes::gene;
use snowflake_arith::ids::{Kind, Mark, OnClockBehind, Refusal, Stamp, Step};
use snowflake_arith::layouts::layout_text::PRESETS;

fn both_kinds() -> [Bench; 2] {
    [Bench::plain("twitter"), Bench::gene()]
}

#[test]
fn an_error_changes_no_state() {
    for mut bench in both_kinds() {
        (bench.policy.max_lead_ms, bench.policy.on_clock_behind) = (0, OnClockBehind::Error);
        bench.clock.elapsed_ms = 100;
        let (first, second) = (bench.id(), bench.id());
        bench.clock.error_ms = -1;
        assert_eq!(bench.try_id(), Err(Refusal::ClockBehind { by_ms: 1 }));
        bench.clock.error_ms = 0;
        assert!(first < second && second < bench.id());
        assert_eq!(bench.generator.ids_issued, 3);
    }
}

#[test]
fn jitter_neither_reorders_ids_nor_lets_them_run_away() {
    for max_lead_ms in [0, 20] {
        let (mut bench, mut rng, mut last) = (Bench::plain("js"), rng(2), 0);
        bench.policy.max_lead_ms = max_lead_ms;
        for _ in 0..300_000 {
            bench.clock.error_ms = rng.random_range(-3..=3);
            let id = bench.id();
            assert!(id > last);
            assert!(bench.lead_ms(id) <= max_lead_ms + 20, "lead {}", bench.lead_ms(id));
            last = id;
        }
    }
}

#[test]
fn a_full_tick_spills_into_the_next_and_never_into_the_worker() {
    for (name, _) in PRESETS.into_iter().filter(|preset| preset.0 != "baidu") {
        let layout = layout(name);
        let worker = layout.worker.max() * 2 / 3;
        let mut bench = Bench::new(Kind::Plain, layout, worker);
        let ids: Vec<i64> =
            (0..3 * (layout.sequence.max() + 1) / 2 + 1).map(|_| bench.id()).collect();
        assert!(ids.is_sorted_by(|a, b| a < b), "{name}");
        assert!(ids.iter().all(|&id| layout.worker.get(id) == worker && layout.gene.get(id) == 0));
        assert_eq!(bench.lead_ms(ids[ids.len() - 1]), 3 * layout.tick_ms, "{name}");
    }
}

#[test]
fn a_burst_runs_at_the_ceiling_within_max_lead() {
    for max_lead_ms in [0, 1, 50] {
        let mut bench = Bench::plain("js");
        bench.policy.max_lead_ms = max_lead_ms;
        for _ in 0..128 * 1000 {
            let id = bench.id();
            assert!(bench.lead_ms(id) <= max_lead_ms);
        }
        let ticks = bench.clock.elapsed_ms + max_lead_ms;
        assert!((1000..1008).contains(&ticks), "took {ticks} ticks");
    }
}

#[test]
fn a_bulk_load_cannot_starve_a_caller_who_waited() {
    let mut bench = Bench::plain("js");
    for _ in 0..100 {
        while matches!(bench.step(None), Ok(Step::Id { .. })) {}
        assert!(matches!(bench.step(Some(1)), Ok(Step::Id { .. })));
        bench.clock.elapsed_ms += 1;
    }
}

#[test]
fn continuing_after_a_step_back_never_waits_and_rejoins_the_clock() {
    for mut bench in both_kinds() {
        let mut last = bench.id();
        bench.clock.error_ms = -HOUR_MS;
        for n in 0..40_000 {
            bench.clock.elapsed_ms += if n < 20_000 { 0 } else { 200 };
            let id = bench.id();
            assert!(id > last);
            last = id;
        }
        assert_eq!((bench.waited_ms, bench.lead_ms(last)), (0, 0));
        assert_eq!(bench.generator.watch.steps_back, 1);
    }
}

#[test]
fn a_burst_cannot_add_more_than_max_lead_to_a_step_back() {
    for max_lead_ms in [0, 100] {
        let mut bench = Bench::plain("js");
        bench.policy.max_lead_ms = max_lead_ms;
        bench.id();
        bench.clock.error_ms = -HOUR_MS;
        let last = (0..128 * 2000).map(|_| bench.id()).last().unwrap();
        assert!(bench.lead_ms(last) <= HOUR_MS + max_lead_ms + 1);
        assert!(bench.waited_ms < 2020);
    }
}

#[test]
fn the_wait_policy_waits_only_if_that_would_help() {
    for mut bench in both_kinds() {
        bench.policy.on_clock_behind = OnClockBehind::Wait;
        let first = bench.id();
        bench.clock.error_ms = -3000;
        assert!(bench.id() > first);
        assert!((2000..=2001).contains(&bench.waited_ms));
        bench.clock.error_ms -= HOUR_MS;
        assert!(matches!(bench.step(None), Err(Refusal::ClockBehind { .. })));
    }
}

#[test]
fn a_wild_jump_is_not_followed_even_at_the_first_call() {
    for mut bench in both_kinds() {
        for error_ms in [DECADE_MS, 0, DECADE_MS, DECADE_MS, 0] {
            bench.clock.elapsed_ms += 1000;
            bench.clock.error_ms = error_ms;
            let id = bench.id();
            assert_eq!(bench.minter.layout.time_of(id), START_MS + bench.clock.elapsed_ms);
            assert_eq!(bench.generator.watch.ignored_jump_ms, error_ms);
        }
    }
}

#[test]
fn a_wild_step_back_is_refused_and_its_return_is_followed() {
    let mut bench = Bench::plain("twitter");
    let first = bench.id();
    bench.clock.error_ms = -DECADE_MS;
    assert_eq!(bench.try_id(), Err(Refusal::TooFarBehind { last_id: first, last_ms: START_MS }));
    (bench.clock.error_ms, bench.clock.elapsed_ms) = (0, 50 * 24 * HOUR_MS);
    let id = bench.id();
    assert_eq!(bench.lead_ms(id), 0);
}

#[test]
fn a_layout_that_is_behind_counts_as_a_clock_that_is() {
    let mut bench = Bench::plain("twitter");
    let first = bench.id();
    bench.minter.layout.epoch_ms += HOUR_MS;
    bench.policy.on_clock_behind = OnClockBehind::Error;
    assert!(matches!(bench.try_id(), Err(Refusal::ClockBehind { .. })));
    bench.policy.on_clock_behind = OnClockBehind::Continue;
    assert!(bench.id() > first);
    assert_eq!(bench.waited_ms, 0);

    bench.minter.layout = layout("js");
    assert!(matches!(bench.try_id(), Err(Refusal::TooFarBehind { .. })));
    (bench.minter.layout, bench.policy.on_clock_behind) = (layout("twitter"), OnClockBehind::Error);
    assert!(bench.id() > first);
}

#[test]
fn a_layout_ends_in_an_error_and_not_a_negative_id() {
    for text in ["time=41 worker=10 sequence=12", "time=42 worker=10 sequence=12", "js"] {
        let mut bench = Bench::plain(text);
        let layout = &mut bench.minter.layout;
        layout.epoch_ms = START_MS - layout.last_tick();
        let refusal = std::iter::repeat_with(|| bench.try_id())
            .find_map(|id| id.inspect(|&id| assert!(id > 0)).err());
        assert_eq!(refusal, Some(Refusal::Expired { at_ms: START_MS + 1 }));
    }
    let future = Bench::plain("twitter epoch=2100-01-01").try_id();
    assert_eq!(future, Err(Refusal::BeforeEpoch { epoch_ms: 4_102_444_800_000 }));
}

#[test]
fn no_id_is_made_in_a_layouts_first_hour() {
    for text in ["twitter", "sonyflake", "time=28 worker=22 sequence=13 tick=7s"] {
        let mut bench = Bench::plain(text);
        let opens_after_ms = bench.minter.layout.opens_ms() - bench.minter.layout.epoch_ms;
        let epoch_ms = START_MS + 1 - opens_after_ms;
        bench.minter.layout.epoch_ms = epoch_ms;
        assert_eq!(bench.try_id(), Err(Refusal::BeforeEpoch { epoch_ms }), "{text}");
        bench.clock.elapsed_ms += 1;
        let id = bench.id();
        assert!(bench.minter.layout.time_of(id) >= epoch_ms + HOUR_MS);
    }
}

#[test]
fn levelling_puts_each_kind_above_the_other_at_any_lead() {
    for (lead_ms, error_ms) in [(0, 0), (900, 0), (0, -HOUR_MS)] {
        for [first, second] in [[0, 1], [1, 0]] {
            let minters = both_kinds().map(|bench| bench.minter);
            let mut bench = Bench::plain("twitter");
            bench.minter = minters[first];
            let mut last = bench.id();
            bench.clock.error_ms = error_ms;
            while bench.lead_ms(last) < lead_ms {
                last = bench.id();
            }
            bench.generator.level(&layout("twitter"), &bench.policy, &bench.clock);
            bench.minter = minters[second];
            let id = bench.id();
            assert!(id > last && bench.lead_ms(id) <= bench.lead_ms(last) + 1);
            assert_eq!(bench.waited_ms, 0);
        }
    }
}

#[test]
fn levelling_leaves_gene_ids_at_the_clock_beside_plain_ids_of_another_scale() {
    for layout_now in ["clickhouse", "twitter"] {
        let mut bench = Bench::plain("clickhouse");
        bench.id();
        bench.generator.level(&layout(layout_now), &bench.policy, &bench.clock);
        bench.minter = Bench::gene().minter;
        let id = bench.id();
        assert_eq!(bench.lead_ms(id), 0);
    }
}

#[test]
fn low_bits_are_even_at_any_rate_and_when_tables_take_turns() {
    for (gap_ms, error_ms) in [(1000, 0), (100, 0), (1, 0), (100, -HOUR_MS), (1, -HOUR_MS)] {
        let mut bench = Bench::plain("twitter");
        bench.id();
        bench.clock.error_ms = error_ms;
        let (orders, items): (Vec<i64>, Vec<i64>) = (0..20_000)
            .map(|_| {
                bench.clock.elapsed_ms += gap_ms;
                (bench.id(), bench.id())
            })
            .unzip();
        for modulus in [2, 4, 16, 1000, gene::GENES] {
            assert_even(orders.iter().copied(), modulus);
            assert_even(items.iter().copied(), modulus);
        }
    }
}

#[test]
fn low_bits_are_even_over_many_milliseconds_but_not_within_one() {
    for error_ms in [0, -HOUR_MS] {
        let mut bench = Bench::plain("twitter");
        bench.id();
        bench.clock.error_ms = error_ms;
        // One table's IDs in each millisecond, in which it takes 100 turns with another.
        let bursts: Vec<Vec<i64>> = (0..5000)
            .map(|_| {
                bench.clock.elapsed_ms += 1;
                (0..100).map(|_| (bench.id(), bench.id()).0).collect()
            })
            .collect();
        assert!(bursts.iter().all(|ids| ids.iter().all(|id| id % 2 == ids[0] % 2)));
        for modulus in [2, 4, 16] {
            for turn in [0, 50, 99] {
                assert_even(bursts.iter().map(|ids| ids[turn]), modulus);
            }
        }
    }
}

#[test]
fn tables_taking_turns_at_the_ceiling_both_get_odd_ids() {
    let mut bench = Bench::plain("js");
    bench.policy.max_lead_ms = 10;
    let odd = (0..500_000).filter(|_| (bench.id(), bench.id()).0 % 2 == 1).count();
    assert!((225_000..275_000).contains(&odd), "{odd}");
}

#[test]
fn each_gene_has_its_own_sequence() {
    let mut bench = Bench::gene();
    (0..32 * 500).for_each(|_| _ = bench.id());
    for key in [1, -1, 4103, i64::MAX - 1, i64::MIN + 2] {
        bench.key = key;
        let id = bench.id();
        assert_eq!((gene::of_id(id), bench.lead_ms(id)), (key.rem_euclid(4096), 0));
    }
}

#[test]
fn resuming_goes_past_the_mark_and_past_the_margin_after_a_promotion() {
    for (timeline, replayed_ms, lead_ms) in
        [(1, None, 1000), (2, None, 12_001), (2, Some(START_MS + 5000), 16_001)]
    {
        for mut bench in both_kinds() {
            bench.policy.on_clock_behind = OnClockBehind::Error;
            let bound = bench.minter.layout.ceiling(START_MS + 1000);
            let mark = Mark { bound, stamp: Some(Stamp::new(7, 1)), reached_ms: None };
            bench.resume((mark, Stamp::new(8, timeline)), replayed_ms).unwrap();
            let id = bench.id();
            assert!(id > bound);
            assert!((lead_ms - 1..=lead_ms).contains(&bench.lead_ms(id)));
            assert!(bench.waited_ms <= 2);
        }
    }
}

#[test]
fn a_mark_that_led_its_writers_clock_is_no_sign_of_a_clock_that_is_behind() {
    // The mark is 12 s ahead. What its writer's clock showed tells why.
    for (reached_ms, is_behind) in [(Some(-300), false), (Some(5000), true), (None, true)] {
        for mut bench in both_kinds() {
            bench.policy.on_clock_behind = OnClockBehind::Error;
            let bound = bench.minter.layout.ceiling(START_MS + 12_000);
            let reached_ms = reached_ms.map(|ms| START_MS + ms);
            let mark = Mark { bound, stamp: Some(Stamp::new(7, 2)), reached_ms };
            bench.resume((mark, Stamp::new(8, 2)), None).unwrap();
            match bench.try_id() {
                Ok(id) => assert!(!is_behind && id > bound && bench.waited_ms == 0),
                Err(refusal) => {
                    assert!(is_behind && matches!(refusal, Refusal::ClockBehind { .. }))
                }
            }
        }
    }
}

#[test]
fn a_mark_from_the_far_future_is_not_taken_in() {
    let mut bench = Bench::plain("twitter");
    let mark = Mark { bound: bench.minter.layout.ceiling(START_MS + DECADE_MS), ..Mark::default() };
    let resumed = bench.resume((mark, Stamp::new(1, 1)), None);
    assert!(matches!(resumed, Err(Refusal::TooFarBehind { .. })));
    let id = bench.id();
    assert_eq!(bench.lead_ms(id), 0);
}
