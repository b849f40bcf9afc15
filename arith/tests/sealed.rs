//! Sealed IDs come back as they were, and nothing else unseals.

mod common;

use rand::RngExt;
use snowflake_arith::sealed::Seal;

const DIGITS: &str = "0123456789abcdefghjkmnpqrstvwxyz";

fn for_random_seals(count: usize, test: impl Fn(&Seal, i64)) {
    let mut random = common::rng(26);
    for n in 0..count {
        let key: [u8; 32] = random.random();
        let prefix = ["", "ord", "_", "line_item", &"z".repeat(63)][n % 5].to_string();
        let seal = Seal::new(&key[..[16, 32][n % 2]], prefix.as_bytes()).unwrap();
        test(&seal, *[0, -1, i64::MIN, i64::MAX].get(n % 9).unwrap_or(&random.random()));
    }
}

#[test]
fn an_id_comes_back_however_it_is_typed() {
    for_random_seals(2000, |seal, id| {
        let text = seal.seal(id);
        let (prefix, digits) = text.split_at(text.len() - 26);
        let typed = [
            text.clone(),
            format!("\u{feff} {}\u{a0}\r\n", text.to_uppercase()),
            format!("{prefix}{}", digits.replace('0', "O").replace('1', "l")),
            format!("{prefix}{}-{}", digits[..13].replace('1', "I"), &digits[13..]),
        ];
        assert_eq!(typed.map(|text| seal.unseal(&text)), [Some(id); 4], "{text}");
    });
}

#[test]
fn no_change_of_one_character_unseals() {
    for_random_seals(20, |seal, id| {
        let text = seal.seal(id);
        for at in 0..text.len() {
            let (before, after) = (&text[..at], &text[at + 1..]);
            assert_eq!(seal.unseal(&format!("{before}{after}")), None);
            for other in DIGITS.chars().chain("u_é%".chars()) {
                let changed = format!("{before}{other}{after}");
                assert_eq!(seal.unseal(&changed), (changed == text).then_some(id), "{changed}");
                assert_eq!(seal.unseal(&format!("{before}{other}{}", &text[at..])), None);
            }
        }
    });
}
