//! Telling what a pasted thing is, and how often the first answer is right.
//!
//! With `--nocapture`, this prints the rates that docs/reference/benchmarks.md gives.

use crate::common::{Bench, HOUR_MS, START_MS, layout, rng};
use rand::RngExt;
use snowflake_arith::error::Invalid;
use snowflake_arith::genes::gene::{self, MAX_WORKER_BITS};
use snowflake_arith::ids::{Kind, Workers};
use snowflake_arith::layouts::layout_text::PRESETS;
use snowflake_arith::text::codec::Format;
use snowflake_arith::text::guess::{self, OwnLayout, Server};
use snowflake_arith::text::inspection::{Finding, Form, inspect};
use snowflake_arith::text::pasted::{Flaw, Unreadable};
use snowflake_arith::text::serial::Serials;

const ID: i64 = 1_541_815_603_606_036_480;
const DAY_MS: i64 = 24 * HOUR_MS;
const WORKER: i64 = 1;

/// A server a week after `START_MS`, whose database has made IDs of the kinds `in_use`.
fn server(plain: &str, gene_worker_bits: u32, worker_count: i64, in_use: &[Kind]) -> Server {
    let now_ms = START_MS + 7 * DAY_MS;
    let own = |kind, name: &str| {
        let mark = if in_use.contains(&kind) { layout(name).ceiling(now_ms) } else { 0 };
        OwnLayout { name: name.into(), layout: layout(name), mark }
    };
    let gene = own(Kind::Gene, &gene::layout_text(gene_worker_bits));
    let workers = Workers { first: WORKER, count: worker_count };
    Server { now_ms, plain: own(Kind::Plain, plain), gene, workers }
}

fn usual() -> Server {
    server("twitter", 4, 1, &Kind::ALL)
}

/// Each finding in a few words.
fn found(text: &str, server: &Server, local_minutes: i64) -> Vec<String> {
    let findings = inspect(text, server, local_minutes).unwrap().findings;
    let describe = |finding| match finding {
        Finding::Id { form, id, reading } => format!("{form} {} {id}", reading.name),
        Finding::Uuid { form: Form::Uuid, version, time_us } => {
            format!("version {version} {time_us:?}")
        }
        Finding::Uuid { form, version, time_us } => format!("{form} {version} {time_us:?}"),
        Finding::Ulid { time_ms } => format!("ulid {time_ms}"),
        Finding::Comb { style, time_us } => format!("{style} {time_us}"),
    };
    findings.into_iter().map(describe).collect()
}

/// The percentage of the server's IDs of `kind` whose first reading is right. They are
/// made `burst` at a time, for random keys, and the right reading is always among the first two.
fn right_first(server: &Server, kind: Kind, burst: usize) -> f64 {
    const SAMPLE: usize = 40_000;
    let own = if kind == Kind::Plain { &server.plain } else { &server.gene };
    let (mut bench, mut rng) = (Bench::new(kind, own.layout, server.workers.last()), rng(1));
    let is_right = |n: &usize| {
        if n.is_multiple_of(burst) {
            bench.clock.elapsed_ms += rng.random_range(1..10_000);
        }
        bench.key = rng.random();
        let readings = server.readings(bench.id());
        assert!(readings.iter().take(2).any(|reading| reading.name == own.name));
        readings[0].name == own.name
    };
    (0..SAMPLE).filter(is_right).count() as f64 * 100.0 / SAMPLE as f64
}

#[test]
fn the_first_reading_is_right_as_often_as_the_bits_allow() {
    for (plain, bits, count) in [("twitter", 4, 1), ("twitter", 4, 3), ("twitter", 0, 1)] {
        for burst in [1, 10_000] {
            let rate = |kind, in_use| right_first(&server(plain, bits, count, in_use), kind, burst);
            let [plain_rate, gene_rate] = Kind::ALL.map(|kind| rate(kind, &Kind::ALL));
            println!("{bits} bits, {count} workers, by {burst}: {plain_rate}% and {gene_rate}%");
            // Four genes spell each of our workers where a plain ID has it.
            let limit = 100.0 - 100.0 * count as f64 / 1024.0;
            assert!(plain_rate == 100.0 && gene_rate > limit - 0.1);
            assert_eq!(
                [rate(Kind::Plain, &[Kind::Plain]), rate(Kind::Gene, &[Kind::Gene])],
                [100.0; 2]
            );
        }
    }
}

#[test]
fn under_a_layout_of_another_epoch_the_time_tells_the_kinds_apart() {
    for plain in [
        "js",
        "discord",
        "sonyflake",
        "clickhouse",
        "time=41 worker=2 sequence=20 epoch=2020-01-01",
    ] {
        let server = server(plain, 4, 1, &Kind::ALL);
        assert_eq!(Kind::ALL.map(|kind| right_first(&server, kind, 1)), [100.0; 2], "{plain}");
    }
}

#[test]
fn only_the_marks_tell_a_gene_that_spells_our_worker() {
    let gene_layout = gene::layout(4);
    let id = gene_layout.make(START_MS, WORKER, 0).unwrap() | gene_layout.gene.put(7);
    let mut server = usual();
    assert_eq!(server.readings(id)[0].name, "twitter");
    server.plain.mark = server.plain.layout.ceiling(START_MS - 1);
    assert_eq!(server.readings(id)[0].name, "gene");
}

#[test]
fn without_a_worker_id_the_layout_in_use_goes_first() {
    for (in_use, first) in [(&[][..], "twitter"), (&[Kind::Gene], "gene"), (&Kind::ALL, "twitter")]
    {
        let server =
            Server { workers: Workers { first: -1, count: 3 }, ..server("twitter", 4, 1, in_use) };
        assert_eq!(server.readings(ID)[0].name, first);
    }
}

#[test]
fn the_readings_are_the_guesses_in_another_order() {
    let (server, mut rng) = (usual(), rng(2));
    assert_eq!(guess::presets(1 << 52, i64::MAX / 2).count(), PRESETS.len() - 2);
    for _ in 0..5000 {
        let id = rng.random::<i64>() >> rng.random_range(0..30);
        let mut names: Vec<&str> = server.readings(id).iter().map(|reading| reading.name).collect();
        names.sort_by_key(|name| PRESETS.iter().position(|preset| preset.0 == *name));
        assert!(guess::presets(id, server.now_ms).map(|(name, _)| name).eq(names), "{id}");
    }
}

#[test]
fn of_other_layouts_the_one_that_makes_it_recent_goes_first() {
    let server = usual();
    for name in ["discord", "instagram", "mastodon", "sonyflake", "pgedge", "tsid", "js"] {
        let readings = server.readings(layout(name).floor(server.now_ms - HOUR_MS).unwrap());
        assert_eq!(readings.iter().find(|reading| !reading.is_own()).unwrap().name, name);
    }
}

#[test]
fn our_own_ids_are_known_on_the_day_of_the_epoch_and_ahead_of_the_clock() {
    let young = server("twitter epoch=2026-01-01", 4, 1, &[]);
    let id = young.plain.layout.make(START_MS + HOUR_MS, WORKER, 0).unwrap();
    assert_eq!(young.readings(id)[0].name, young.plain.name);
    assert!(young.readings(i32::MAX.into()).is_empty());

    let mut server = usual();
    let id = server.plain.layout.make(server.now_ms + 7 * DAY_MS, WORKER, 0).unwrap();
    assert!(!server.readings(id).iter().any(|reading| reading.is_own()));
    server.plain.mark = id;
    assert_eq!(server.readings(id)[0].name, "twitter");
}

#[test]
fn each_gene_layout_has_a_text() {
    for bits in 0..=MAX_WORKER_BITS {
        assert_eq!(
            layout(&gene::layout_text(bits)).parse(ID - 1),
            gene::layout(bits).parse(ID - 1)
        );
    }
    assert_eq!(gene::layout_text(4), "gene");
}

#[test]
fn an_old_serial_id_has_no_reading_in_any_form() {
    let (server, mut rng) = (usual(), rng(3));
    let serials = Serials::new(server.plain.layout, 0).unwrap();
    for _ in 0..2000 {
        let id = rng.random_range(0..350_000_000_000) >> rng.random_range(0..38);
        for text in
            [id.to_string(), serials.digits(id).unwrap(), Format::Base32.encode(id).unwrap()]
        {
            // A code that has no letter is read as a number.
            if text.len() != 13 || text.contains(char::is_alphabetic) {
                assert_eq!(found(&text, &server, 0), [""; 0], "{text}");
            }
        }
    }
}

#[test]
fn each_form_of_an_id_leads_back_to_it() {
    let (server, mut rng, mut missed) = (usual(), rng(4), 0);
    let serials = Serials::new(server.plain.layout, 0).unwrap();
    for _ in 0..5000 {
        let id = rng.random_range(1 << 54..server.plain.mark);
        let base62 = Format::Base62.encode(id).unwrap();
        let prefix = ["", "SO-", "123", "订单"][rng.random_range(0..4)];
        let name = server.readings(id)[0].name;
        for (form, text) in [
            ("digits", format!("'{id}'")),
            ("base32", Format::Base32.encode(id).unwrap().to_lowercase()),
            ("base62", format!("“{base62}”,")),
            ("serial +00:00", format!("{prefix}{}", serials.digits(id).unwrap())),
        ] {
            assert_eq!(found(&text, &server, 0)[0], format!("{form} {name} {id}"), "{text}");
        }
        let unpadded = base62.trim_start_matches('0');
        match inspect(unpadded, &server, 0) {
            Ok(_) => assert_eq!(found(unpadded, &server, 0)[0], format!("base62 {name} {id}")),
            Err(_) => missed += 1,
        }
    }
    // A few codes without their padding look like words.
    println!("{missed} of 5000 codes without padding were refused");
    assert!(missed < 15, "{missed}");
    assert_eq!(found("2pee3ocUrQ", &server, 0)[0], "base62 twitter 38352658567418872");
}

#[test]
fn a_serial_number_is_read_at_utc_and_at_the_local_offset() {
    let server = server("twitter", 2, 1, &[Kind::Plain]);
    let plain = |text: &str, local_minutes| {
        let mut found = found(text, &server, local_minutes);
        found.retain(|finding| finding.contains("twitter"));
        found
    };
    let at_utc = format!("serial +00:00 twitter {}", ID + ((8 * HOUR_MS) << 22));
    assert_eq!(plain("SO-20220629-000740105-17A000", 0), [&*at_utc]);
    assert_eq!(
        plain("SO2022062900074010517A000", 480),
        [at_utc, format!("serial +08:00 twitter {ID}")]
    );
    assert!(plain("2022062900074010517A000", -210)[1].starts_with("serial -03:30"));

    // At UTC, a new one from the east is still to come.
    let id = server.plain.layout.make(server.now_ms, WORKER, 0xE17).unwrap();
    let text = Serials::new(server.plain.layout, 8 * HOUR_MS * 1000).unwrap().digits(id).unwrap();
    assert!(text.ends_with("001E17"));
    assert_eq!(plain(&text, 480)[0], format!("serial +08:00 twitter {id}"));
}

#[test]
fn only_an_id_that_reads_back_has_a_serial_number() {
    let digits = |name, id| Serials::new(layout(name), 0).unwrap().digits(id);
    assert_eq!(digits("twitter", -1), Err(Invalid::NegativeId(-1)));
    assert_eq!(digits("js", ID), Err(Invalid::WideId { id: ID, bits: 53 }));
    assert!(matches!(digits("tsid", -1), Err(Invalid::Time { .. })));
}

#[test]
fn a_uuid_gives_its_version_and_any_time() {
    let server = usual();
    for text in [
        "017F22E2-79B0-7CC3-98C4-DC0C0C07398F",
        "{017f22e2-79b0-7cc3-98c4-dc0c0c07398f}",
        "\"017f22e279b07cc398c4dc0c0c07398f\"",
        "urn:uuid:017f22e2-79b0-7cc3-98c4-dc0c0c07398f",
    ] {
        assert_eq!(found(text, &server, 0), ["version 7 Some(1645557742000000)"]);
    }
    let found = |text| found(text, &server, 0);
    assert_eq!(found("C232AB00-9414-11EC-B3C8-9F6BDECED846"), ["version 1 Some(1645557742000000)"]);
    assert_eq!(found("919108f7-52d1-4320-9bac-f847db4148a8"), ["version 4 None"]);
    let comb = ["sqlserver 1710994751304000", "version 4 None"];
    assert_eq!(found("d01c25cc-63a7-47cc-b5ba-018e5f3bff48"), comb);
}

#[test]
fn a_ulid_or_a_typeid_gives_its_time() {
    for (text, expected) in [
        ("01ARZ3NDEKTSV4RRFFQ69G5FAV", "ulid 1469922850259"),
        ("“01arz3ndektsv4rrffq69g5fav”,", "ulid 1469922850259"),
        ("user_01ARZ3NDEKTSV4RRFFQ69G5FAV", "ulid 1469922850259"),
        ("line_item_01h455vb4pex5vsknk084sn02q", "typeid 7 Some(1688096058518000)"),
        ("key_4hj44ffmph8cg9qb7r8zdm2j58", "typeid 4 None"),
        ("see /users/user_01h455vb4pex5vsknk084sn02q.", "typeid 7 Some(1688096058518000)"),
        ("event 01ARZ3NDEKTSV4RRFFQ69G5FAV failed", "ulid 1469922850259"),
    ] {
        assert_eq!(found(text, &usual(), 0), [expected], "{text}");
    }
}

#[test]
fn an_id_is_found_in_a_label_a_sentence_or_a_link() {
    let (server, long) = (usual(), "word ".repeat(300));
    for id in [
        "1541815603606036480",
        "1,541,815,603,606,036,480",
        "1 541 815 603 606 036 480",
        "1asd-13xh-1f800",
        "1ptWyK4WgZU",
        "SO2022062816074010517A000",
        "017f22e2-79b0-7cc3-98c4-dc0c0c07398f",
    ] {
        for around in [
            "Order #{}",
            "ID {}",
            "order_id={};",
            "WHERE ref LIKE '%{}%'",
            "**{}** at ts=1656432460105",
            "ORD-{}",
            "订单{}已取消",
            "Hi, my order ({}) of 2022-06-28 16:07 cost 1,299.00 and hasn't come!",
            r#"{"id": "{}", "status": 404}"#,
            "https://shop.example/orders/{}",
            "https://shop.example/a-title-{}?page=2&sum=5d41402abc4b2a76b9719d911017c592#top",
            "https://shop.example/login?next=%2Forders%2F{}%2Fitems",
            "[{}](https://shop.example/{}.html)",
            &format!("{long}{{}}."),
        ] {
            let text = around.replace("{}", id);
            assert_eq!(found(&text, &server, 0), found(id, &server, 0), "{text}");
        }
    }
    assert_eq!(found("order1541815603606036480", &server, 0)[0], format!("digits twitter {ID}"));
    assert!(found("LIKE '%2041815603606036480%'", &server, 0)[0].ends_with(" 2041815603606036480"));
    assert!(inspect("Order 1541815603606030000", &server, 0).unwrap().doubt.is_some());
}

#[test]
fn two_candidates_are_both_shown() {
    let other = "1541815603606036481";
    for first in ["1541815603606036480", "1ASD13XH1F800", "01ARZ3NDEKTSV4RRFFQ69G5FAV"] {
        for text in [format!("{first}, {other}"), format!("https://chat.example/{first}/{other}")] {
            let both = Unreadable::Candidates(format!("\"{first}\""), format!("\"{other}\""), 2);
            assert_eq!(inspect(&text, &usual(), 0).err(), Some(both));
        }
    }
}

#[test]
fn no_part_of_a_damaged_id_is_taken_for_one() {
    for text in [
        "Order 1,541,81,603,606,036,480",
        "Order 1 541 815 603 606 036 48",
        "Order 0.1541815603606036480",
        "Order 1541815603606036480.5",
        "Order 15418156036060364801541815603606036480",
        "Order 1.54182E+18 is late",
        "Order 1541815603606036480x",
        "154181560360603648\r\n0",
        "Order 15418156036060364 80 is late",
        "Order 15-41815603606036480",
        "Order 15418156036060364_80",
        "Order 15418156036060364…",
        "Order 15418156036060364**",
        "id=-1541815603606036480",
        "https://shop.example/?q=%2041815603606036480",
        "Call 8613812345678 about order 48213",
        r#"{"id":48213,"ts":1656432460105,"us":1656432460105000}"#,
        "commit a94a8fe5ccb19ba61c4c0873d391e987982fbbd3",
    ] {
        assert!(inspect(text, &usual(), 0).is_err(), "{text}");
    }
}

#[test]
fn text_that_is_no_id_is_refused() {
    let server = usual();
    #[rustfmt::skip]
    let cases: [(Flaw, &[&str]); 5] = [
        (Flaw::UnknownForm, &["hello", "undefined", "Helloworld", "not an id", "international", "order12345",
                              "INV-2024000123", "Order 12345678", "2022-06-28", "2022-06-28 16:07", "a@b.example",
                              "1ASD13XH1F80", "2pee 3ocUrQ", "1ptWyK\n4WgZU", "017f22e2-79b0-7cc3-98c4"]),
        (Flaw::Rounded, &["2.13641E+18", "2e18"]),
        (Flaw::Several, &["123456 1234567", "123456789012 123456789012"]),
        (Flaw::OutOfRange, &["99999999999999999999"]),
        (Flaw::Empty, &["''"]),
    ];
    for (flaw, texts) in cases {
        for text in texts {
            let refusal = inspect(text, &server, 0).err();
            assert!(matches!(refusal, Some(Unreadable::Text(_, it)) if it == flaw), "{text}");
        }
    }
    let no_date = inspect("SO20220230000740105001017", &server, 0);
    assert!(matches!(no_date, Err(Unreadable::Form(Invalid::Text { .. }))));
}
