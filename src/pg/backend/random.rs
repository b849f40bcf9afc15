//! A cryptographic random generator for each backend.
//!
//! It is seeded at first use, never in the postmaster, whose children would all
//! inherit one stream.

use std::cell::RefCell;

use pgrx::pg_sys;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::errors::Error;

thread_local! {
    static GENERATOR: RefCell<Option<StdRng>> = const { RefCell::new(None) };
}

#[cold]
fn seeded() -> StdRng {
    let mut seed = [0; 32];
    // SAFETY: the pointer and length are those of a local.
    if !unsafe { pg_sys::pg_strong_random(seed.as_mut_ptr().cast(), seed.len()) } {
        Error::no_randomness().raise();
    }
    StdRng::from_seed(seed)
}

#[inline]
pub fn next() -> u64 {
    GENERATOR.with_borrow_mut(|generator| generator.get_or_insert_with(seeded).next_u64())
}
