//! What holds in every run, and fails in some run without any one protection.

use crate::{Without, World};

#[test]
fn no_id_is_at_or_below_an_earlier_one() {
    let (mut delivered, mut overlapped) = (0, 0);
    for seed in 0..40 {
        let mut world = World::new(seed, Without::Nothing);
        assert_eq!(world.run(500_000), Ok(()), "seed {seed}");
        delivered += world.delivered;
        overlapped += world.overlapped;
    }
    assert!(delivered > 3_000_000, "only {delivered} IDs");
    assert!(overlapped > 10_000, "only {overlapped} IDs left beside an early mark");
}

#[test]
fn each_protection_is_needed() {
    use Without::{FarBound, Flush, Margin, Resume, ServerMark, WaitForEarlyMark};
    for without in [Flush, Resume, Margin, WaitForEarlyMark, ServerMark, FarBound] {
        let failure = (0..40).find_map(|seed| World::new(seed, without).run(500_000).err());
        assert!(failure.is_some_and(|failure| failure.starts_with("repeat")), "{without:?}");
    }
}

/// How many IDs an old primary and its promoted standby both make, and how many each makes.
fn split_brain(seed: u64, without: Without) -> (usize, usize) {
    // The same seed gives both the same past.
    let [old, new] = [false, true].map(|is_promoted| {
        let mut world = World::with_readers(seed, without);
        assert_eq!(world.run(30_000), Ok(()), "seed {seed}");
        world.split(is_promoted);
        assert_eq!(world.run(100_000), Ok(()), "seed {seed}");
        world.since_split.unwrap()
    });
    (old.intersection(&new).count(), old.len().min(new.len()))
}

#[test]
fn a_split_brain_repeats_no_id_and_skips_no_row() {
    let (repeats, made): (Vec<_>, Vec<_>) =
        (0..60).map(|seed| split_brain(seed, Without::Nothing)).unzip();
    assert_eq!(repeats, [0; 60]);
    assert!(made.iter().sum::<usize>() > 500_000, "only {made:?} IDs");
    assert!((0..60).any(|seed| split_brain(seed, Without::Lanes).0 > 0));
}

#[test]
fn no_row_comes_to_light_below_a_horizon() {
    for seed in 0..20 {
        let mut world = World::with_readers(seed, Without::Nothing);
        assert_eq!(world.run(500_000), Ok(()), "seed {seed}");
        let tally = world.transactions.tally;
        assert!(tally.horizons > 5000 && tally.held_by_a_commit > 50 && tally.recovered > 10);
        assert!((1..tally.horizons / 10).contains(&tally.unknown), "{} unknown", tally.unknown);
    }
}

#[test]
fn each_protection_of_the_horizon_is_needed() {
    use Without::{AgeCheck, CallersSnapshot, Closing, DurableMarks, LaterIds, Marks, Notes};
    for without in [CallersSnapshot, Marks, DurableMarks, Closing, LaterIds, Notes, AgeCheck] {
        // The lack of durable marks shows in only about one run of forty.
        let failure =
            (0..400).find_map(|seed| World::with_readers(seed, without).run(500_000).err());
        assert!(failure.is_some_and(|failure| failure.starts_with("skip")), "{without:?}");
    }
}
