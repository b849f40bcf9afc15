//! Where the parts of the ledger lie in shared memory.

use std::ptr::NonNull;

use once_cell::unsync::OnceCell;
use snowflake_arith::horizon::ledger::{Commit, HISTORY, Head, Holder, Ledger, Lengths};

use super::segment::{self, Area};
use crate::errors::Result;
use crate::pg::backend::{self, prepared};

pub const AREA: Area = Area { number: 1, name: c"snowflake_ext ledger", size };

/// The head has the first cache line, whose end is unused.
const HEAD_SIZE: usize = 64;

const _: () = assert!(size_of::<Head>() <= HEAD_SIZE);

/// The parts, which follow each other in this order. Each needs an alignment of 8, and
/// has a size that is a multiple of that.
#[derive(Clone, Copy)]
pub struct LedgerArea {
    head: NonNull<Head>,
    is_open: NonNull<[u64]>,
    open: NonNull<[Holder]>,
    prepared: NonNull<[Holder]>,
    history: NonNull<[Commit]>,
}

fn lengths() -> Lengths {
    Lengths::new(backend::max_backends(), prepared::max_count(), HISTORY)
}

fn size() -> usize {
    let Lengths { is_open, open, prepared, history } = lengths();
    HEAD_SIZE
        + is_open * size_of::<u64>()
        + (open + prepared) * size_of::<Holder>()
        + history * size_of::<Commit>()
}

/// Takes `len` values from the memory at `rest`.
///
/// # Safety
/// There is room for them.
unsafe fn take<T>(rest: &mut NonNull<u8>, len: usize) -> NonNull<[T]> {
    let part = NonNull::slice_from_raw_parts(rest.cast(), len);
    // SAFETY: the caller's promise.
    *rest = unsafe { rest.add(len * size_of::<T>()) };
    part
}

thread_local! {
    static START: OnceCell<NonNull<u8>> = const { OnceCell::new() };
}

impl LedgerArea {
    pub fn attach() -> Result<Self> {
        let attach = || segment::attach(&AREA, drop);
        let (mut rest, lengths) =
            (START.with(|at| at.get_or_try_init(attach).copied())?, lengths());
        // SAFETY: `size` has counted each of these.
        unsafe {
            Ok(LedgerArea {
                head: take::<u8>(&mut rest, HEAD_SIZE).cast(),
                is_open: take(&mut rest, lengths.is_open),
                open: take(&mut rest, lengths.open),
                prepared: take(&mut rest, lengths.prepared),
                history: take(&mut rest, lengths.history),
            })
        }
    }

    /// # Safety
    /// For all of `'a`, the caller holds the generator's lock and has no other `Ledger`.
    #[inline]
    pub unsafe fn ledger<'a>(mut self) -> Ledger<'a> {
        // SAFETY: the caller's promise. The parts are all integers, so any bytes are valid.
        unsafe {
            Ledger {
                head: self.head.as_mut(),
                is_open: self.is_open.as_mut(),
                open: self.open.as_mut(),
                prepared: self.prepared.as_mut(),
                history: self.history.as_mut(),
            }
        }
    }
}
