//! IDs as text.

mod codes;
#[path = "../common/mod.rs"]
mod common;
mod inspection;
mod pasted;

use common::pick;
use rand::RngExt;
use rand::rngs::StdRng;

/// One of `seeds`, with a few characters or words put in, changed or taken out.
fn mutate(rng: &mut StdRng, seeds: &[&str], alphabet: &str, words: &[&str]) -> String {
    let letters: Vec<&str> = alphabet.matches(|_| true).collect();
    let mut text: Vec<char> = pick(rng, seeds).chars().collect();
    for _ in 0..rng.random_range(1..4) {
        let start = rng.random_range(0..=text.len());
        let end = text.len().min(start + rng.random_range(0..3));
        let pieces = pick(rng, &[&letters[..], words]);
        text.splice(start..end, pick(rng, pieces).chars());
    }
    text.into_iter().collect()
}
