//! The edges of the ledger that the simulation doesn't reach.

mod common;

use common::{Bench, empty_ledger};
use snowflake_arith::genes::gene;
use snowflake_arith::horizon::ledger::{Holder, Ledger, Lengths};
use snowflake_arith::horizon::snapshot::{Snapshot, widen};
use snowflake_arith::ids::Kind;

fn enter(ledger: &mut Ledger, backend: usize, id: i64) {
    ledger.enter(backend, &Holder::new(1, backend as i32)).add(Kind::Plain, id, 1);
}

fn lowest(ledger: &Ledger, xmax: u64) -> Option<i64> {
    ledger.lowest_unseen(1, Kind::Plain, &Snapshot::new(xmax, []))
}

#[test]
fn xids_are_widened_across_a_wraparound() {
    const WRAP: u64 = 1 << 32;
    assert_eq!([3, 700, 701].map(|xid| widen(xid, 701)), [3, 700, 701]);
    assert_eq!([u32::MAX, 3, 9].map(|xid| widen(xid, WRAP + 9)), [WRAP - 1, WRAP + 3, WRAP + 9]);
    assert_eq!(widen(5, 8 * WRAP - 1), 7 * WRAP + 5);
}

#[test]
fn each_of_thousands_of_backends_has_its_place() {
    let mut ledger = empty_ledger(Lengths::new(5000, 0, 0));
    (0..5000).for_each(|backend| enter(&mut ledger, backend, 100 + backend as i64));
    for backend in 0..5000 {
        assert_eq!(lowest(&ledger, 3), Some(100 + backend as i64));
        ledger.strike_out(backend);
    }
    assert_eq!(lowest(&ledger, 3), Some(i64::MAX));
}

#[test]
fn a_snapshot_is_served_until_a_commit_that_it_may_miss_is_forgotten() {
    let lengths = Lengths::new(1, 0, 10);
    let mut ledger = empty_ledger(lengths);
    for xid in 100..200 {
        enter(&mut ledger, 0, 1000 + xid as i64);
        ledger.commit(0, xid, xid + 1);
        let is_served = xid - 100 < lengths.history as u64;
        assert_eq!(lowest(&ledger, 100), is_served.then_some(1100));
        assert_eq!(lowest(&ledger, xid), Some(1000 + xid as i64));
    }
}

#[test]
fn a_commit_is_found_behind_one_that_was_slow_to_report() {
    let mut ledger = empty_ledger(Lengths::new(2, 0, 10));
    (0..2).for_each(|backend| enter(&mut ledger, backend, 500 + backend as i64));
    ledger.commit(1, 20, 21);
    ledger.commit(0, 10, 11);
    assert_eq!(lowest(&ledger, 20), Some(501));
}

#[test]
fn a_prepared_transaction_that_found_no_room_stops_all_readers() {
    let mut ledger = empty_ledger(Lengths::new(1, 0, 10));
    for (xid, expected) in [(10, Some(510)), (11, None)] {
        enter(&mut ledger, 0, 500 + xid as i64);
        ledger.prepare(0, xid);
        assert_eq!(lowest(&ledger, 10), expected);
    }
}

#[test]
fn closing_over_and_over_pushes_no_gene_ahead_of_the_clock() {
    let mut bench = Bench::gene();
    for call in 0..4000 {
        // Halfway, the clock leaps to where IDs don't follow it.
        bench.clock.error_ms = if call < 2000 { 0 } else { common::DECADE_MS };
        bench.clock.elapsed_ms += i64::from(call % 100 == 0);
        bench.key = (call * 1237) % gene::GENES;
        let closed = bench.generator.close(Kind::Gene, &bench.clock, bench.policy.max_drift_ms);
        let id = bench.id();
        assert!(id > closed);
        assert_eq!(bench.lead_ms(id), -bench.clock.error_ms);
    }
}
