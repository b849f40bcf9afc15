//! Text forms and serial numbers, and a fuzz run of every parser.

use crate::common::{START_MS, layout, rng};
use crate::mutate;
use rand::RngExt;
use snowflake_arith::error::{Invalid, Slip};
use snowflake_arith::layouts::Layout;
use snowflake_arith::layouts::layout_text::PRESETS;
use snowflake_arith::text::codec::Format;
use snowflake_arith::text::serial::{self, Serials};

const HOUR_US: i64 = 3_600_000_000;

#[test]
fn codes_sort_as_their_ids_and_read_back() {
    let mut rng = rng(4);
    let mut ids: Vec<i64> =
        (0..5000).map(|_| rng.random_range(0..=i64::MAX) >> rng.random_range(0..63)).collect();
    ids.extend([0, i64::MAX]);
    ids.sort_unstable();
    for (format, width) in [(Format::Base32, 13), (Format::Base62, 11)] {
        let codes: Vec<String> = ids.iter().map(|&id| format.encode(id).unwrap()).collect();
        assert!(codes.is_sorted() && codes.iter().all(|code| code.len() == width));
        assert!(codes.iter().zip(&ids).all(|(code, &id)| format.decode(code) == Ok(id)));
    }
}

#[test]
fn pasted_codes_give_the_same_id() {
    for text in ["000000000011Z", " 0000-0000-00ILz\r\n", "\u{feff}oooo\u{2013}OOOO-00ilZ\u{a0}"] {
        assert_eq!(Format::Base32.decode(text), Ok(1024 + 32 + 31));
    }
    assert_eq!(Format::Base62.decode("\t000000000Aa "), Ok(10 * 62 + 36));
    assert_eq!(Format::Base32.decode("8000000000000"), Err(Invalid::Overflow));
    assert_eq!(Format::Base62.decode("AzL8n0Y58m8"), Err(Invalid::Overflow));
    for text in ["", "0000000000011Z", "000000000011U", "000000000011é"] {
        assert!(matches!(Format::Base32.decode(text), Err(Invalid::Text { .. })), "{text}");
    }
    assert!(Format::Base62.decode("00000-000000").is_err());
    assert_eq!(Format::Base32.decode("1ASD 13XH 1F800"), Ok(1_541_815_603_606_036_480));
    assert_eq!(Format::Base62.decode("1ptW yK4W gZU"), Ok(1_541_815_603_606_036_480));
}

#[test]
fn a_short_code_is_refused_and_reads_once_it_is_padded() {
    let short = |form, width, found| Err(Invalid::ShortCode { form, width, found });
    assert_eq!(Format::Base32.decode("00000000011Z"), short("base32", 13, 12));
    assert_eq!(Format::Base62.decode("2pee3ocUrQ"), short("base62", 11, 10));
    assert_eq!(Format::Base62.decode("02pee3ocUrQ"), Ok(38_352_658_567_418_872));
}

#[test]
fn a_serial_number_may_be_grouped() {
    let serials = Serials::new(layout("twitter"), 8 * HOUR_US).unwrap();
    for text in ["SO-20220629-000740105-17A000", "ABC 2022-06-29 000740 105\u{2013}17a000"] {
        assert_eq!(serials.id(text), Ok(1_541_815_603_606_036_480));
    }
    assert!(serials.id("SO-20220629-00074105-17A000").is_err());
}

#[test]
fn an_offset_of_a_few_minutes_is_pointed_out() {
    let meant = |seconds: i64| match serial::slip(seconds * 1_000_000)? {
        Slip::UtcOffset { meant_minutes, .. } => Some(meant_minutes),
        other => panic!("{other:?}"),
    };
    assert_eq!([9, 800, -930, 545].map(meant), [540, 480, -570, 345].map(Some));
    assert_eq!([900, -300, 1200, 480].map(meant), [540, -180, 720, 480].map(Some));
    assert_eq!([0, 1800, -3600, 32_400].map(meant), [None; 4]);
}

#[test]
fn serial_numbers_keep_worker_and_sequence_apart() {
    let layout = layout("twitter");
    let serials = Serials::new(layout, 8 * HOUR_US).unwrap();
    let serial = |worker, n| serials.digits(layout.make(START_MS + 7, worker, n).unwrap()).unwrap();
    assert_eq!(serial(1, 23), "20260101080000007001017");
    assert_eq!(serial(12, 3), "2026010108000000700C003");
}

#[test]
fn serial_numbers_read_back() {
    let mut rng = rng(5);
    for layout in PRESETS.map(|preset| layout(preset.0)) {
        let Ok(serials) = Serials::new(layout, rng.random_range(-72..=72) * HOUR_US / 4) else {
            assert!(layout.time.shift > 24);
            continue;
        };
        for prefix in ["", "SO-", "123", "订单"] {
            let id = rng.random_range(0..layout.ceiling(START_MS));
            let serial = format!(" {prefix}{} ", serials.digits(id).unwrap());
            assert_eq!(serials.id(&serial), Ok(id));
            assert_eq!(serials.id(&serial.to_lowercase()), Ok(id));
        }
    }
}

const ALPHABET: &str = " =,-+:.09zTé订\u{2013}\0[";
const WORDS: &[&str] = &[
    "",
    "62",
    "99999999999999999999",
    " time=",
    " worker=31",
    " machine=1",
    " gene=",
    " tick=1min",
];

#[test]
fn the_layout_parser_survives_fuzzing() {
    let mut seeds = PRESETS.map(|preset| preset.1).to_vec();
    seeds.extend(["twitter epoch=2021-01-01 08:00:00.5+08:00", "time=62 sequence=2", "js"]);
    let (mut rng, mut accepted) = (rng(6), 0);
    for _ in 0..200_000 {
        let Ok(layout) = mutate(&mut rng, &seeds, ALPHABET, WORDS).parse::<Layout>() else {
            continue;
        };
        accepted += 1;
        let fields = [layout.time, layout.worker, layout.gene, layout.sequence];
        assert_eq!(fields.iter().map(|field| field.bits).sum::<u32>(), layout.bits());
        assert!(layout.parse(layout.ceiling(rng.random())).is_ok());
        assert!(layout.floor(rng.random()).unwrap_or(0) >= 0);
    }
    assert!(accepted > 1000);
}

#[test]
fn the_text_parsers_survive_fuzzing() {
    let serials = Serials::new(layout("twitter"), 0).unwrap();
    let seeds = ["1ASD13XH1F800", "1ptWyK4WgZU", "SO-2022062816074010517A000"];
    let (mut rng, mut accepted) = (rng(7), 0);
    for _ in 0..200_000 {
        let text = mutate(&mut rng, &seeds, ALPHABET, WORDS);
        for format in [Format::Base32, Format::Base62] {
            if let Ok(id) = format.decode(&text) {
                assert_eq!(format.decode(&format.encode(id).unwrap()), Ok(id));
            }
        }
        if let Ok(id) = serials.id(&text) {
            accepted += 1;
            assert!(
                text.replace([' ', '-', '\u{2013}'], "")
                    .to_uppercase()
                    .ends_with(&serials.digits(id).unwrap()),
                "{text}"
            );
        }
    }
    assert!(accepted > 1000);
}
