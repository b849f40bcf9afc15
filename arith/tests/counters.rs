//! Counters, their segments and their labels.

mod common;

use rand::RngExt;
use snowflake_arith::counters::counter::{Counter, Rules};
use snowflake_arith::counters::counter_label::{Label, sequence_name};

const PLAIN: Rules = Rules { increment: 1, max: i64::MAX };

fn unused(value: i64) -> Counter {
    Counter { value, started: false, credit: 0 }
}

#[test]
fn every_value_is_reserved_first_and_a_crash_skips_less_than_a_segment() {
    let mut rng = common::rng(9);
    for increment in [1, 7] {
        let rules = Rules { increment, max: 1_000_000 * increment };
        let mut counter = unused(-500);
        let (mut durable, mut highest) = (counter, -500 - increment);
        while counter.next(rules) <= rules.max.into() {
            let crashed = rng.random_bool(0.05);
            if crashed {
                counter = durable;
            }
            let count = rng.random_range(1..300) >> rng.random_range(0..8) | 1;
            let Some(taken) = counter.take(count, rules, 100) else { continue };
            if let Some(value) = taken.reserve {
                durable = Counter { value, started: true, credit: 0 };
            }
            counter = taken.counter;
            let gap = counter.value - count * increment - highest;
            assert!(gap == 0 || crashed && (0..100 * increment).contains(&gap));
            assert_eq!(gap % increment, 0);
            assert!(counter.value <= durable.value && durable.value <= rules.max);
            highest = counter.value;
        }
    }
}

#[test]
fn a_counter_reaches_the_end_of_bigint_and_stops() {
    let near_end = unused(i64::MAX - 2);
    assert_eq!(near_end.take(4, PLAIN, 1000), None);
    let taken = near_end.take(3, PLAIN, 1000).unwrap();
    assert_eq!((taken.counter.value, taken.reserve), (i64::MAX, Some(i64::MAX)));
    assert_eq!(taken.counter.take(1, PLAIN, 1000), None);

    assert_eq!(unused(i64::MIN).take(i64::MAX, PLAIN, 1).unwrap().counter.value, -2);
    let giant = Rules { increment: i64::MAX, ..PLAIN };
    assert_eq!(unused(i64::MIN).take(1, giant, 1000).unwrap().reserve, Some(i64::MAX - 1));
    assert_eq!(unused(i64::MAX).take(i64::MAX, giant, 1000), None);
}

#[test]
fn raising_a_counter_skips_values_and_invents_none() {
    let rules = Rules { increment: 10, max: 100 };
    for counter in [unused(13), Counter { value: 3, started: true, credit: 5 }] {
        let next = |start| counter.raised_to(start, rules).map(|raised| raised.next(rules));
        assert_eq!([i64::MIN, 13, 14, 23, 93].map(next), [13, 13, 23, 23, 93].map(Some));
        assert_eq!([94, i64::MAX].map(next), [None, None]);
        assert_eq!(counter.raised_to(13, rules), Some(counter));
        assert_eq!(counter.raised_to(14, rules).unwrap().credit, 0);
    }
    assert_eq!(unused(i64::MIN).raised_to(i64::MAX, PLAIN), Some(unused(i64::MAX)));
}

#[test]
fn a_counter_that_was_set_back_goes_on_above_its_highest() {
    for (value, started, next) in [(1, false, 6), (4, true, 6), (5, false, 6), (7, false, 7)] {
        assert_eq!(Counter { value, started, credit: 0 }.above(5).next(PLAIN), next);
    }
}

fn comment(before: &[u8], label: &Label) -> Vec<u8> {
    let mut text = Vec::new();
    label.write_into(before, |piece| text.extend(piece));
    text
}

#[test]
fn labels_and_the_names_of_sequences_keep_their_stored_form() {
    assert_eq!(comment(b"", &Label::new(b"invoice", 5)), b"snowflake_ext: segment 5");
    assert_eq!(
        comment(b"mine\nsnowflake_ext: segment 5\ntoo", &Label::new("é\\\n\"".as_bytes(), 7)),
        "mine\ntoo\nsnowflake_ext: segment 7, name \"é\\\\\\n\"\"".as_bytes()
    );
    assert_eq!(sequence_name(&[b'n'; 62]), [b'n'; 62]);
    assert_eq!(
        sequence_name(b""),
        b"#e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b8"
    );
}

#[test]
fn any_name_comes_back_from_its_label() {
    let (mut rng, alphabet) = (common::rng(10), b"\\\n\r\"n, 1\xe9");
    for _ in 0..5000 {
        let name: Vec<u8> = (0..rng.random_range(0..=200) >> rng.random_range(0..4))
            .map(|_| common::pick(&mut rng, alphabet))
            .collect();
        let (label, sequence) = (Label::new(&name, 3), sequence_name(&name));
        let found = Label::find(&comment(&name, &label)).unwrap();
        assert_eq!((found.segment, found.name_for(&sequence).unwrap_or(&sequence)), (3, &name[..]));
        assert_eq!(found.name_for(b"renamed"), None);
    }
}

#[test]
fn a_line_that_is_nearly_a_label_is_not_one() {
    for end in ["", "0", "-1", "2147483648", "5 ", "5, name x", "5, name \"\\x\"", "5, name \""] {
        assert_eq!(Label::find(format!("snowflake_ext: segment {end}").as_bytes()), None);
    }
}
