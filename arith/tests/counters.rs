//! Counters and their segments.

mod common;

use rand::RngExt;
use snowflake_arith::counter::Counter;

#[test]
fn every_value_is_reserved_first_and_a_crash_skips_less_than_a_segment() {
    let mut rng = common::rng(9);
    let mut counter = Counter { value: -500, started: false, credit: 0 };
    let (mut durable, mut highest) = (counter, -501);
    for _ in 0..100_000 {
        let crashed = rng.random_bool(0.05);
        if crashed {
            counter = durable;
        }
        let count = rng.random_range(1..300) >> rng.random_range(0..8) | 1;
        let taken = counter.take(count, i64::MAX, 100).unwrap();
        if let Some(value) = taken.reserve {
            durable = Counter { value, started: true, credit: 0 };
        }
        counter = taken.counter;
        let gap = counter.value - count - highest;
        assert!(gap == 0 || crashed && (0..100).contains(&gap));
        assert!(counter.value <= durable.value);
        highest = counter.value;
    }
}

#[test]
fn a_counter_reaches_the_end_of_bigint_and_stops() {
    let near_end = Counter { value: i64::MAX - 2, started: false, credit: 0 };
    assert_eq!(near_end.take(4, i64::MAX, 1000), None);
    let taken = near_end.take(3, i64::MAX, 1000).unwrap();
    assert_eq!((taken.counter.value, taken.reserve), (i64::MAX, Some(i64::MAX)));
    assert_eq!(taken.counter.take(1, i64::MAX, 1000), None);

    let lowest = Counter { value: i64::MIN, started: false, credit: 0 };
    assert_eq!(lowest.take(i64::MAX, i64::MAX, 1).unwrap().counter.value, -2);
}
