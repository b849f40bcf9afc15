//! An ID's digits as people paste them, and a fuzz run of all that reads pasted text.

use crate::common::{START_MS, layout, pick, rng};
use crate::mutate;
use rand::RngExt;
use snowflake_arith::ids::Workers;
use snowflake_arith::text::guess::{OwnLayout, Server};
use snowflake_arith::text::inspection::{Finding, Form, inspect};
use snowflake_arith::text::pasted::{Doubt, Flaw, Number, Unreadable, from_numeric, from_text};

const ID: i64 = 1_541_815_603_606_036_481;

fn outcome(read: Result<Number, Unreadable>) -> Result<i64, Flaw> {
    read.map(|number| number.id).map_err(|unreadable| match unreadable {
        Unreadable::Text(_, flaw) => flaw,
        other => panic!("{other:?}"),
    })
}

fn read(text: &str) -> Result<i64, Flaw> {
    outcome(from_text(text))
}

fn grouped(digits: &str, separator: &str) -> String {
    let groups = digits.as_bytes().rchunks(3).rev().map(|group| str::from_utf8(group).unwrap());
    groups.collect::<Vec<_>>().join(separator)
}

const SEPARATORS: [&str; 9] = [",", ".", " ", "_", "'", "’", "\u{a0}", "\u{2009}", "\u{202f}"];

#[rustfmt::skip]
const WRAPPINGS: [&str; 30] = [
    "@", " @\r\n", "\t@\t", "\u{feff}@", "\u{a0}@\u{2009}", "\u{202a}@\u{202c}", "\u{200e}@\u{200b}",
    "'@'", "\"@\"", "`@`", "“@”", "‘@’", "„@“", "«\u{202f}@\u{202f}»", "「@」", "'@", "=\"@\"",
    "\"=\"\"@\"\"\"", "\"@\",", "@;", "#@", "+@", "@L", "@n", "@ULL", "@u64", "@_i64", "'@'::bigint",
    "@::BIGINT", " \" @l \" ",
];

#[test]
fn any_id_reads_back_however_it_is_grouped_and_wrapped() {
    let mut rng = rng(1);
    for _ in 0..20_000 {
        let number = (rng.random::<u64>() >> rng.random_range(0..44)).max(1_000_000);
        let separator = if rng.random() { "" } else { pick(&mut rng, &SEPARATORS) };
        let digits = grouped(&number.to_string(), separator);
        let text = pick(&mut rng, &WRAPPINGS).replace('@', &digits);
        assert_eq!(read(&text), Ok(number.cast_signed()), "{text}");
    }
}

#[test]
fn other_spellings_give_the_same_id() {
    for text in [
        "１５４１８１５６０３６０６０３６４８１",
        "01541815603606036481",
        "15,41,81,56,03,60,60,36,481",
        "1541815603606036481.",
        "1541815603606036481,",
        "1541815603606036481.0",
        "1,541,815,603,606,036,481.00",
        "1.541.815.603.606.036.481,00",
        "\"1,541,815,603,606,036,481\",",
    ] {
        assert_eq!(from_text(text), Ok(Number { id: ID, doubt: None }), "{text}");
    }
    assert_eq!(["0", "7", "1,234", "1 234"].map(read), [0, 7, 1234, 1234].map(Ok));
}

#[test]
fn sixty_four_bits_are_read_signed_or_unsigned() {
    for (text, expected) in [
        ("9223372036854775807", Ok(i64::MAX)),
        ("9223372036854775808", Ok(i64::MIN)),
        ("18446744073709551615", Ok(-1)),
        ("-1", Ok(-1)),
        ("-9223372036854775808", Ok(i64::MIN)),
        ("18446744073709551616", Err(Flaw::OutOfRange)),
        ("-9223372036854775809", Err(Flaw::OutOfRange)),
    ] {
        assert_eq!((read(text), outcome(from_numeric(text))), (expected, expected), "{text}");
    }
    assert_eq!(read("\u{2212}1"), Ok(-1));
}

#[test]
fn whatever_could_be_another_id_is_refused() {
    #[rustfmt::skip]
    let cases: [(Flaw, &[&str]); 7] = [
        (Flaw::Empty, &["", " \u{feff}", "\"\"", "=\"\""]),
        (Flaw::Rounded, &["2.13641E+18", "2,13641E+18", "'2.14e18'", "2E+18", "1.541815603606036480e+18"]),
        (Flaw::Fraction, &["12.5", "12,5", ".5", "1541815603606036.481", "1,541,815.60"]),
        (Flaw::FractionOrGroup, &["1.234", "1.000", "1541815603606036.000"]),
        (Flaw::Several, &["123456 123457", "123456,123457", "123456\n123457", "\"123456\", \"123457\"",
                          "[123456;123457]", "123456-123457", "1541815603606036480_1541815603606036481"]),
        (Flaw::Grouping, &["1,54,815,603", "1,541,81", "1,541 815", "1,,541", ",541", "1,541,", "0,541",
                           "- 1", "12 34", "1001,1002,1003", "1541815603606036,481", "1541815603606..."]),
        (Flaw::NotANumber, &["abc", "NULL", "-", "L", "--1", "(1)", "1\t234", "1\n234", "12LLL",
                             "0x1F", "017L", "id=1", "1541815603606…", "########", "1ASD13XH1F800"]),
    ];
    for (flaw, texts) in cases {
        for text in texts {
            assert_eq!(read(text), Err(flaw), "{text}");
        }
    }
    assert_eq!(from_text(&"0".repeat(257)), Err(Unreadable::TooLong(256)));
}

#[test]
fn a_digit_lost_from_a_later_group_is_noticed() {
    for separator in SEPARATORS {
        let text = grouped(&ID.to_string(), separator);
        for (at, _) in text.match_indices(|c: char| c.is_ascii_digit()).skip(1) {
            let damaged = format!("{}{}", &text[..at], &text[at + 1..]);
            assert_eq!(read(&damaged), Err(Flaw::Grouping), "{damaged}");
        }
    }
}

#[test]
fn a_numeric_may_have_a_scale_but_no_fraction() {
    let read = |text: &str| outcome(from_numeric(text));
    assert_eq!(["1.000", "1541815603606036481.0000"].map(read), [Ok(1), Ok(ID)]);
    assert_eq!(["1.234", "0.0000001"].map(read), [Err(Flaw::Fraction); 2]);
    assert_eq!(["NaN", "-Infinity"].map(read), [Err(Flaw::NotANumber); 2]);
    assert_eq!(read(&"9".repeat(100_000)), Err(Flaw::OutOfRange));
}

#[test]
fn rounding_that_left_all_the_digits_is_doubted_and_real_ids_seldom_are() {
    let doubt = |text: String| from_text(&text).unwrap().doubt;
    let (mut rng, mut doubted) = (rng(2), 0);
    for _ in 0..20_000 {
        let id = rng.random_range(ID..2 * ID);
        assert_eq!(doubt((id - id % 10_000).to_string()), Some(Doubt::Zeros));
        assert!(doubt(format!("{:.1}", id as f64)).is_some());
        assert_eq!(doubt((id >> 11).to_string()), None);
        doubted += i32::from(doubt(id.to_string()).is_some());
    }
    assert!(doubted < 10, "{doubted}");
}

/// Nothing panics. Decimal text gives no ID but that of its own digits, and
/// `inspect` agrees with `from_text` about it.
#[test]
fn pasted_text_survives_fuzzing() {
    const SEEDS: [&str; 8] = [
        "1541815603606036481",
        "=\"1,541,815,603,606,036,481.00\"",
        "-12 345L",
        "2.13641E+18",
        "1ASD-13XH-1F800",
        "2pee3ocUrQ",
        "订单2022062816074010517A000",
        "{017f22e2-79b0-7000-8000-000000000000}",
    ];
    let alphabet = "0019.,, '\"_-+=#eELnzé订’！\u{a0}\u{feff}\n\0";
    let own = |name: &str| OwnLayout { name: name.into(), layout: layout(name), mark: 0 };
    let (plain, gene) = (own("twitter"), own("gene"));
    let server = Server { now_ms: START_MS, plain, gene, workers: Workers::only(1) };

    let (mut rng, mut accepted) = (rng(3), 0);
    for _ in 0..100_000 {
        let text = mutate(&mut rng, &SEEDS, alphabet, &[""]);
        let inspection = inspect(&text, &server, rng.random_range(-1500..1500));
        let Ok(Number { id, .. }) = from_text(&text) else { continue };
        accepted += 1;

        let digits = text.replace(|c: char| !c.is_ascii_digit(), "");
        let magnitude = if text.contains('-') { id.unsigned_abs() } else { id.cast_unsigned() };
        let rest = digits.trim_start_matches('0').strip_prefix(&magnitude.to_string());
        assert!(rest.unwrap_or(&digits).bytes().all(|digit| digit == b'0'), "{text}");
        for finding in inspection.unwrap().findings {
            assert!(matches!(finding, Finding::Id { form: Form::Digits, id: it, .. } if it == id));
        }
    }
    assert!(accepted > 5000, "{accepted}");
}
