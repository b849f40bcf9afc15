//! The settings exchange, case by case.

use snowflake_arith::ids::settings::Process::{self, Background, Client, ParallelWorker};
use snowflake_arith::ids::settings::Reload::{self, Done, Pending, ReadEarly};
use snowflake_arith::ids::{NamedLayout, Offer, Reading, Values, exchange};

/// In the table, a value that is not known.
const NONE: i32 = -9;

/// When the shared values were read, and the times before and after that.
const SAME: i64 = 20;
const OLDER: i64 = 10;
const NEWER: i64 = 30;

/// A number, and a layout that goes with it, so that each case tries both.
fn values(number: i32) -> Values {
    let mut values = Values::default();
    if number != NONE {
        values.set_number(0, number);
        values.set_layout(NamedLayout::parse(&format!("twitter epoch={number}")).unwrap());
    }
    values
}

/// The offer: process, reload, time of reading, own value and published value.
/// Then the shared value before. Then the outcome: the shared value, the one in
/// force for the process, and whether it has published.
type Case = (&'static str, (Process, Reload, i64, i32, i32), i32, (i32, i32, bool));

#[rustfmt::skip]
const CASES: &[Case] = &[
    ("the first caller",              (Client, Done, SAME, 1, NONE),          NONE, (1, 1, true)),
    ("nobody knows",                  (Client, Done, SAME, NONE, NONE),       NONE, (NONE, NONE, true)),
    ("a new session after a reload",  (Client, Done, NEWER, 2, NONE),         1,    (2, 2, true)),
    ("an old session after a reload", (Client, Done, NEWER, 2, 1),            1,    (2, 2, true)),
    ("a session that lost the value", (Client, Done, NEWER, NONE, NONE),      1,    (1, 1, true)),
    ("one that slept through 2",      (Client, Done, NEWER, 1, 1),            2,    (2, 2, true)),
    ("the clock has stepped back",    (Client, Done, OLDER, 2, 1),            1,    (2, 2, true)),
    ("a reload is pending",           (Client, Pending, OLDER, 1, NONE),      2,    (2, 2, false)),
    ("pending, however new",          (Client, Pending, NEWER, 3, 1),         2,    (2, 2, false)),
    ("pending, and nobody knows",     (Client, Pending, NEWER, 1, NONE),      NONE, (1, 1, false)),
    ("read early",                    (Client, ReadEarly, NEWER, 2, 1),       1,    (2, 2, true)),
    ("read early, and overtaken",     (Client, ReadEarly, OLDER, 2, 1),       3,    (3, 3, false)),
    ("a worker that is up to date",   (Background, Done, SAME, 2, NONE),      1,    (2, 2, true)),
    ("a worker that ignores reloads", (Background, Done, OLDER, 1, NONE),     2,    (2, 2, false)),
    ("a stale worker fills a gap",    (Background, Done, OLDER, 1, NONE),     NONE, (1, 1, false)),
    ("a worker with a reload due",    (Background, Pending, NEWER, 1, NONE),  2,    (2, 2, false)),
    ("a worker that read early",      (Background, ReadEarly, NEWER, 2, 1),   1,    (2, 2, true)),
    ("a parallel worker",             (ParallelWorker, Done, NEWER, 2, NONE), 1,    (1, 1, false)),
    ("a parallel worker comes first", (ParallelWorker, Done, NEWER, 2, NONE), NONE, (NONE, 2, false)),
];

#[test]
fn each_case_has_its_outcome() {
    for &(name, (process, reload, read_at, own, published), before, expected) in CASES {
        let (own, published) = (&Reading { values: values(own), read_at }, &values(published));
        let shared = Reading { values: values(before), read_at: SAME };
        let outcome = exchange(&shared, &Offer { process, reload, own, published });

        let (shared, in_force, is_published) = expected;
        assert_eq!(outcome.shared.values, values(shared), "{name}");
        assert_eq!(outcome.in_force, values(in_force), "{name}");
        assert_eq!(outcome.is_published, is_published, "{name}");
        let read_at = if is_published { read_at.max(SAME) } else { SAME };
        assert_eq!(outcome.shared.read_at, read_at, "{name}");
    }
}
