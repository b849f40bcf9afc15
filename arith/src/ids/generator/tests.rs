//! The shortcuts against the full decision. The other tests are in `tests/`, as
//! they need nothing private.

#[path = "../../../tests/common/mod.rs"]
mod common;

use common::{TestClock, layout, new_generator, pick, rng};
use rand::RngExt;
use rand::rngs::StdRng;

use super::{Request, Step};
use crate::genes::gene;
use crate::ids::clock::{COARSE_MS, Clock};
use crate::ids::kind::Kind;
use crate::ids::mark::{Mark, Stamp};
use crate::ids::minter::Minter;
use crate::ids::pace::OnClockBehind::{Continue, Error, Wait};
use crate::ids::pace::Policy;
use crate::ids::workers::{Lineage, Workers};
use crate::layouts::Layout;

/// Few sequence bits, so that ticks overflow. The last reads as the first does,
/// but has expired.
const LAYOUTS: [&str; 4] = [
    "time=41 worker=19 sequence=3",
    "time=41 sequence=4 worker=18",
    "time=39 worker=19 sequence=5 tick=4ms",
    "time=38 worker=19 sequence=3",
];

fn any_settings(rng: &mut StdRng, layouts: &[Layout]) -> ([Minter; 2], Policy) {
    let layouts = [pick(rng, layouts), gene::layout(rng.random_range(6..=8))];
    let workers = Workers { first: rng.random_range(0..3), count: rng.random_range(1..3) };
    let lineage = if rng.random() { Lineage::FIRST } else { Lineage::FIRST.promoted(0) };
    let policy = Policy {
        max_lead_ms: pick(rng, &[0, 1, 5, 1000]),
        on_clock_behind: pick(rng, &[Continue, Wait, Error]),
        max_wait_ms: 5000,
        max_drift_ms: 60_000,
        failover_margin_ms: 20,
    };
    let minter = |kind| Minter::new(kind, layouts[kind as usize], workers, &lineage).unwrap();
    (Kind::ALL.map(minter), policy)
}

#[test]
fn the_shortcuts_give_what_the_full_decision_would() {
    let layouts = &LAYOUTS.map(layout);
    let (mut shortcuts, mut extended, mut coarse) = (0, 0, 0);
    for seed in 0..200 {
        let (mut rng, mut clock) = (rng(seed), TestClock::default());
        let (mut minters, mut policy) = any_settings(&mut rng, layouts);
        let mut quick = new_generator(&clock);
        let mut full = quick.clone();

        for step in 0..20_000 {
            let kind = rng.random_range(0..2);
            match rng.random_range(0..1000) {
                0..150 => clock.elapsed_ms += 1,
                150..160 => clock.error_ms = rng.random_range(-3..=3),
                160 => clock.error_ms = pick(&mut rng, &[-2500, 100_000]),
                161..165 => (minters, policy) = any_settings(&mut rng, layouts),
                165 => {
                    let bound = minters[kind].layout.ceiling(clock.wall_ms() + 3);
                    let found =
                        (Mark { bound, ..Mark::default() }, Stamp::new(1, rng.random_range(1..3)));
                    for generator in [&mut quick, &mut full] {
                        _ = generator.resume(&minters[kind], found, None, &policy, &clock);
                    }
                }
                _ => {}
            }
            let (key, waited_ms) = (rng.random_range(0..2), rng.random_bool(0.1).then_some(1));
            let request = Request { minter: &minters[kind], policy: &policy, key, waited_ms };
            let random = rng.random();
            shortcuts += i32::from(quick.fast_path(&request, clock.wall_ms()).is_some());
            let found = quick.step(&request, &clock, || random);
            // It may go by an earlier reading, but only where the ID is ahead of both.
            if let Ok(Step::Id { id, now_ms, .. }) = found
                && now_ms != clock.wall_ms()
                && now_ms.abs_diff(clock.wall_ms()) <= COARSE_MS.unsigned_abs()
            {
                assert!(request.minter.layout.time_of(id) > clock.wall_ms());
                assert_eq!(Some(id), full.fast_path(&request, now_ms), "seed {seed}, step {step}");
                full.issue(&request, id);
                coarse += 1;
                continue;
            }
            let expected = full.decide(&request, clock.wall_ms(), &clock, || random);
            assert_eq!(found, expected, "seed {seed}, step {step}");

            if let Ok(Step::Id { id, now_ms, .. }) = expected
                && rng.random_bool(0.05)
            {
                let wanted = rng.random_range(0..40);
                let more = quick.extend(&request, now_ms, wanted);
                assert!(more <= wanted, "seed {seed}, step {step}");
                extended += more;
                for n in 1..=more {
                    let id = id + request.minter.layout.sequence.put(n);
                    let single = full.decide(&request, clock.wall_ms(), &clock, || random);
                    let expected = Step::Id { id, now_ms, behind_ms: 0 };
                    assert_eq!(single, Ok(expected), "seed {seed}, step {step}");
                }
                assert_eq!(quick.ids_issued, full.ids_issued);
            }
        }
    }
    assert!(shortcuts > 500_000, "only {shortcuts} shortcuts");
    assert!(coarse > 10_000, "only {coarse} IDs by the coarse clock");
    assert!(extended > 100_000, "only {extended} IDs in runs");
}
