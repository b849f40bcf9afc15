//! Layouts: reading their text, and building and decoding IDs.

mod common;

use common::{START_MS, layout, rng};
use rand::RngExt;
use snowflake_arith::error::{Invalid, Slip};
use snowflake_arith::genes::gene;
use snowflake_arith::layouts::Layout;
use snowflake_arith::layouts::layout_text::{self, PRESETS};

#[test]
fn one_layout_has_many_spellings() {
    let spellings: [&[&str]; 9] = [
        &["twitter", " Twitter,", "time=41, DATACENTER = 5 machine=5\tsequence=12"],
        &["sonyflake", "time=39 sequence=8 worker=16 tick=10 ms epoch=2014-09-01"],
        &["pgedge", "twitter worker=10 epoch=2023-01-01", "tsid time=41 epoch=1672531200000"],
        &["twitter", "pgedge machine=5 datacenter=5 epoch=2010-11-04T01:42:54.657Z"],
        &[
            "twitter",
            "Hutool",
            "MyBatis-Plus",
            "time=41 datacenter=5 worker=5 sequence=12",
            "timestamp=41 datacenter_id=5 workerId=5 seq=12",
        ],
        &["twitter datacenter=4 machine=6", "twitter datacenter=4 worker=6"],
        &[
            "time=41 worker=10 sequence=12",
            "time=41 machine=10 sequence=12",
            "time=41 node=10 step=12",
            "time=41 worker_id=10 sequence=12",
            "clickhouse machine_id=10 epoch=1288834974657",
        ],
        &["baidu", "baidu tick=1sec", "baidu tick=1 second", "baidu tick=1000 msec"],
        &[
            "js epoch=1609459200000",
            "js epoch=1609459200000L",
            "js epoch=1_609_459_200_000",
            "js epoch=2021-01-01Z",
            "js epoch=2021/01/01",
            "js epoch=2021-1-1",
            "js epoch=2021/1/1z",
            "js epoch=2021.1.01 8:00:00.0 +8",
            "js epoch=2020-12-31T19:0:0-5:00",
            "js epoch=2021.01.01 00:00:00.000 GMT",
            "js epoch=2021-01-01T00:00:00",
            "js epoch=2021-01-01 00:00 UTC",
            "js epoch=2021-01-01T08:00:00+08:00",
            "js epoch=2021-01-01 08:00:00+08",
            "js epoch = 2020-12-31 19:00 -0500, tick=1",
        ],
    ];
    for same in spellings {
        for text in same {
            assert_eq!(layout(text), layout(same[0]), "{text}");
        }
    }
    assert_eq!(layout("gene"), gene::layout(4));
    assert_eq!(layout("gene worker=8 sequence=2"), gene::layout(8));
}

#[test]
fn an_epoch_that_looks_like_a_date_is_read_as_milliseconds_and_pointed_out() {
    let slip = |epoch: &str| layout_text::parse(&format!("js epoch={epoch}")).unwrap().1;
    for number in [202_101, 210_101, 20211, 202_101_010_800, 20_210_101_080_000] {
        assert_eq!(slip(&number.to_string()), Some(Slip::Epoch(number)));
        assert_eq!(layout(&format!("js epoch={number}")).epoch_ms, number);
    }
    for epoch in ["0", "28800000", "-28800000", "205286400000", "1970-01-01T00:03:22.101"] {
        assert_eq!(slip(epoch), None, "{epoch}");
    }
    assert!(PRESETS.iter().all(|preset| layout_text::parse(preset.0).unwrap().1.is_none()));
}

#[test]
fn a_malformed_layout_is_refused_with_its_cause() {
    for (text, cause) in [
        ("", "starts with"),
        ("twiter", "no preset"),
        ("twitter discord", "key=value"),
        ("=", "no preset"),
        ("twitter = =", "not one of"),
        ("worker=10 time=41 sequence=12", "starts with"),
        ("time=41 worker=10", "needs a sequence"),
        ("time=43 worker=10 sequence=12", "65 bits"),
        ("time=41 time=41 sequence=1", "twice"),
        ("time=41 rack=10 sequence=12", "not one of"),
        ("time=41 node=5 worker=5 sequence=12", "twice"),
        ("time=41 worker=0 sequence=12", "1 to 31"),
        ("time=20 sequence=32", "1 to 31"),
        ("time=41 sequence=", "1 to 31"),
        ("time=41 datacenter=5 sequence=12", "side by side"),
        ("time=41 datacenter=5 sequence=12 machine=5", "side by side"),
        ("pgedge datacenter=5", "side by side"),
        ("time=20 datacenter=20 machine=20 sequence=1", "together"),
        ("twitter worker=5 machine=5", "either"),
        ("mastodon worker=4", "no worker field"),
        ("twitter tick=0", "tick"),
        ("twitter tick=2min", "tick"),
        ("twitter tick=1us", "tick"),
        ("time=41;worker=10;sequence=12", "\"41;worker\" is not one of"),
        ("twitter epoch=2021", "looks like a year"),
        ("twitter epoch=20210101", "looks like a year"),
        ("twitter epoch=1609459200", "looks like a year"),
        ("twitter epoch=1609459200L", "looks like a year"),
        ("twitter epoch=2021-01-01T00:00+08:00Z", "epoch"),
        ("twitter epoch=2021-01-01T00:00-08:00Z", "epoch"),
        ("twitter epoch=01/02/2024", "epoch"),
        ("twitter epoch=2021-02-30", "epoch"),
        ("twitter epoch=2021-01-01T00:00[Asia/Tokyo]", "epoch"),
        ("twitter epoch=2021-01-01T00:00:00.0001", "epoch"),
        ("twitter epoch=9223372036854775807", "epoch"),
        (&" ".repeat(257), "256 bytes"),
    ] {
        match text.parse::<Layout>() {
            Err(Invalid::Layout(reason)) => assert!(reason.contains(cause), "{text}: {reason}"),
            other => panic!("{text}: {other:?}"),
        }
    }
}

#[test]
fn what_is_made_is_parsed_and_lies_between_floor_and_ceiling() {
    let mut rng = rng(3);
    for (name, _) in PRESETS {
        let layout = layout(name);
        for _ in 0..2000 {
            let ms = rng.random_range(layout.epoch_ms..layout.expires_ms());
            let worker = rng.random_range(0..=layout.worker.max());
            let sequence = rng.random_range(0..=layout.sequence.max());
            let id = layout.make(ms, worker, sequence).unwrap();
            let parts = layout.parse(id).unwrap();
            assert!((0..layout.tick_ms).contains(&(ms - parts.time_ms)));
            assert_eq!(
                (parts.worker.unwrap_or(0), parts.sequence),
                (worker as i32, sequence as i32)
            );
            assert!((layout.floor(ms).unwrap()..=layout.ceiling(ms)).contains(&id));
        }
        assert_eq!(layout.floor(layout.epoch_ms - 1), Ok(0));
        assert!(layout.make(layout.epoch_ms - 1, 0, 0).is_err());
        assert!(layout.floor(layout.expires_ms()).is_err());
        assert!(layout.ceiling(i64::MAX) > 0);
    }
}

#[test]
fn only_a_64_bit_layout_reads_a_negative_id() {
    assert_eq!(layout("tsid").parse(-1).unwrap().time_ms, 1_577_836_800_000 + (1 << 42) - 1);
    assert_eq!(layout("twitter").parse(-1), Err(Invalid::NegativeId(-1)));
    assert_eq!(layout("js").parse(1 << 53), Err(Invalid::WideId { id: 1 << 53, bits: 53 }));
    assert_eq!(layout("js").ceiling(i64::MAX), (1 << 53) - 1);
}

#[test]
fn a_guess_rules_out_serial_keys_and_the_future() {
    let plausible = |name, id| layout(name).is_plausible(id, START_MS);
    assert!(plausible("twitter", 1_541_815_603_606_036_480));
    assert!(!plausible("tsid", 1_541_815_603_606_036_480));
    assert!(PRESETS.iter().all(|preset| !plausible(preset.0, 2_000_000_000)));
}
