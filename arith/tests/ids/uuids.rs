//! Version 7 UUIDs.

use crate::common::START_MS;
use rand::RngExt;
use snowflake_arith::ids::comb::{Ticket, floor, time_us};

#[test]
fn uuids_rise_through_counter_overflow_and_a_clock_that_steps_back() {
    let (mut rng, mut ticket, mut last) = (crate::common::rng(10), Ticket::default(), [0; 16]);
    for n in 0..600_000 {
        ticket = ticket.next(START_MS - n % 3, || rng.random());
        let uuid = ticket.uuid(rng.random());
        assert!(uuid > last);
        assert_eq!((uuid[6] >> 4, uuid[8] >> 6), (7, 0b10));
        last = uuid;
    }
    // A millisecond has room for 2^17 to 2^18 of them.
    assert!((2..=4).contains(&(time_us(last).unwrap() / 1000 - START_MS)));
}

#[test]
fn fifty_six_bits_are_random() {
    let ticket = Ticket::default().next(START_MS, || 0);
    let [none, all] = [0, u64::MAX].map(|random| u128::from_be_bytes(ticket.uuid(random)));
    assert_eq!((none ^ all).count_ones(), 56);
}

#[test]
fn a_counter_starts_at_random_in_its_lower_half() {
    let first = |random| u128::from_be_bytes(Ticket::default().next(START_MS, || random).uuid(0));
    let varying = first(0) ^ first(u32::MAX);
    assert_eq!((varying.count_ones(), varying.leading_zeros()), (17, 48 + 4 + 1));
}

#[test]
fn a_floor_parts_one_millisecond_from_the_one_before() {
    let mut rng = crate::common::rng(11);
    for _ in 0..10_000 {
        let ms = rng.random_range(1..1 << 48);
        let bound = floor(ms).unwrap();
        assert!(Ticket::at(ms - 1, u32::MAX).unwrap().uuid(u64::MAX) < bound);
        assert!(bound <= Ticket::at(ms, rng.random()).unwrap().uuid(rng.random()));
        assert_eq!(time_us(bound), Some(ms * 1000));
    }
}

#[test]
fn a_floor_stops_at_both_ends_of_the_range() {
    assert_eq!(floor(i64::MIN).map(u128::from_be_bytes).unwrap(), 0x7000_8000_0000_0000_0000);
    assert!(floor((1 << 48) - 1).is_ok() && floor(1 << 48).is_err());
}
