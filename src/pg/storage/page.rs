//! Durable state outside any transaction: the page of a sequence.
//!
//! Marks and counters are ordinary sequences, so PostgreSQL backs them up,
//! replicates them, dumps them and upgrades them. We write the page ourselves,
//! because `setval` can't say "only upwards", needs a privilege that would let
//! its holder lower the value, and doesn't flush.
//!
//! A writer logs the page under its buffer lock, releases the lock, and passes
//! the page's LSN to `wal::make_durable` before a value leaves. So does a reader
//! who relies on what another backend wrote, as that flush may be under way.

use std::mem::offset_of;
use std::thread::panicking;

use pgrx::pg_sys::{self, XLogRecPtr};

use super::changes;
use super::sequence::Sequence;
use crate::errors::{Error, Result};

// Declared here because the `pg_sys` versions each pay for a sigsetjmp, which costs as much as
// they do. They raise an error only for a buffer that the caller has not pinned.
unsafe extern "C" {
    fn ReleaseBuffer(buffer: pg_sys::Buffer);
    fn UnlockReleaseBuffer(buffer: pg_sys::Buffer);
    fn MarkBufferDirty(buffer: pg_sys::Buffer);
    fn GetRedoRecPtr() -> XLogRecPtr;
}

/// The page's one row.
#[derive(Clone, Copy)]
pub struct Row {
    pub last_value: i64,
    /// How many values `nextval` has logged ahead. It takes a negative number to
    /// mean none, `setval` zeroes it, and a dump omits it. That makes it the place
    /// for something of ours that must not outlive our own writing.
    pub log_cnt: i64,
    pub is_called: bool,
    /// Bytes after the last column, which is the place for something that must.
    /// SQL can't see them and a dump omits them. But `nextval`, `setval`, ALTER
    /// SEQUENCE and their WAL records treat the tuple as a whole, and keep them.
    pub tail: Option<[i64; 2]>,
}

/// That row as it is stored. Its columns are `FormData_pg_sequence_data`.
#[repr(C)]
struct Tuple {
    /// The columns are never null, so there is no bitmap after it.
    header: [u8; size_of::<pg_sys::HeapTupleHeaderData>()],
    last_value: i64,
    log_cnt: i64,
    /// A boolean and its padding. PostgreSQL's tuple ends after the first byte.
    is_called: [u8; 8],
    tail: [i64; 2],
}

const PLAIN_LEN: usize = offset_of!(Tuple, is_called) + 1;
const TAILED_LEN: usize = size_of::<Tuple>();
const MAX_TAIL_LEN: usize = 400;

impl Sequence {
    pub fn read(&self) -> Result<Page<Reading>> {
        Page::lock(self.pin(), pg_sys::BUFFER_LOCK_SHARE, Reading).ok_or_else(|| self.damaged())
    }

    /// Not for use on a standby.
    pub fn write(&self) -> Result<Page<Writing<'_>>> {
        Page::lock(self.pin(), pg_sys::BUFFER_LOCK_EXCLUSIVE, Writing(self))
            .ok_or_else(|| self.damaged())
    }

    #[cold]
    fn damaged(&self) -> Error {
        Error::damaged_sequence(self.name().to_bytes())
    }

    fn pin(&self) -> Pin {
        // SAFETY: the relation is open, and a sequence always has block 0.
        Pin(unsafe { pg_sys::ReadBuffer(self.raw, 0) })
    }

    /// A way back to `page`, which must be this sequence's.
    pub fn bookmark<Access>(&self, page: &Page<Access>) -> Bookmark {
        // SAFETY: the relation is open.
        let relation = unsafe { &*self.raw };
        #[cfg(feature = "before_16")]
        let file = relation.rd_node;
        #[cfg(not(feature = "before_16"))]
        let file = relation.rd_locator;
        Bookmark { file, buffer: page.buffer, invalidations: changes::count() }
    }
}

/// Where a page was last found. Going straight there costs a fraction of opening
/// its sequence, and works until the buffer is reused or a relation or role changes.
#[derive(Clone, Copy)]
pub struct Bookmark {
    #[cfg(feature = "before_16")]
    file: pg_sys::RelFileNode,
    #[cfg(not(feature = "before_16"))]
    file: pg_sys::RelFileLocator,
    buffer: pg_sys::Buffer,
    invalidations: u64,
}

impl Bookmark {
    pub fn read(&self) -> Option<Page<Reading>> {
        Page::lock(self.pin()?, pg_sys::BUFFER_LOCK_SHARE, Reading)
    }

    /// The page's LSN, for half the price of `read`. That of a page which is being written may be
    /// the old one, the new one or neither.
    pub fn lsn(&self) -> Option<XLogRecPtr> {
        let Pin(buffer) = self.pin()?;
        // SAFETY: we hold the pin until we have read.
        unsafe {
            let lsn = lsn_of(buffer);
            ReleaseBuffer(buffer);
            Some(lsn)
        }
    }

    /// Only while the sequence is locked, or ALTER SEQUENCE could copy the
    /// page and lose our change.
    pub fn amend(&self) -> Option<Page<Amending>> {
        Page::lock(self.pin()?, pg_sys::BUFFER_LOCK_EXCLUSIVE, Amending)
    }

    fn pin(&self) -> Option<Pin> {
        const FORK: pg_sys::ForkNumber::Type = pg_sys::ForkNumber::MAIN_FORKNUM;
        // SAFETY: pins the buffer only if it still holds that very page. Whoever
        // drops the file then waits for our pin.
        let pinned = self.invalidations == changes::count()
            && unsafe { pg_sys::ReadRecentBuffer(self.file, FORK, 0, self.buffer) };
        pinned.then_some(Pin(self.buffer))
    }
}

/// A buffer that holds a sequence's page, and that we have pinned.
struct Pin(pg_sys::Buffer);

/// A sequence's page, pinned and locked until dropped.
pub struct Page<Access> {
    buffer: pg_sys::Buffer,
    access: Access,
}

pub struct Reading;
/// May change the page, but not log it.
pub struct Amending;
pub struct Writing<'a>(&'a Sequence);

/// The kinds of access that hold the buffer's exclusive lock.
pub trait Exclusive {}
impl Exclusive for Amending {}
impl Exclusive for Writing<'_> {}

/// Whether a page has a sequence's magic number, and a row where we expect one.
///
/// # Safety
/// `page` is a whole page, which nobody is changing.
unsafe fn is_sequence_page(page: pg_sys::Page) -> bool {
    /// `SEQ_MAGIC`, which is private to sequence.c, and the offset at which it is kept.
    const MAGIC: u32 = 0x1717;
    const SPECIAL: usize = pg_sys::BLCKSZ as usize - 8;

    // SAFETY: the caller's promise. The tuple is read only if it lies within the page.
    unsafe {
        let header = page.cast::<pg_sys::PageHeaderData>();
        let item = *(*header).pd_linp.as_ptr();
        let (offset, len) = (item.lp_off() as usize, item.lp_len() as usize);
        usize::from((*header).pd_special) == SPECIAL
            && *page.add(SPECIAL).cast::<u32>() == MAGIC
            && item.lp_flags() == pg_sys::LP_NORMAL
            && (PLAIN_LEN..=SPECIAL / 2).contains(&len)
            && offset == SPECIAL - len.next_multiple_of(8)
            && usize::from((*page.add(offset).cast::<pg_sys::HeapTupleHeaderData>()).t_hoff)
                == offset_of!(Tuple, last_value)
    }
}

/// # Safety
/// The buffer is pinned.
unsafe fn lsn_of(buffer: pg_sys::Buffer) -> XLogRecPtr {
    // SAFETY: the caller's promise.
    let lsn = unsafe {
        let header = pg_sys::BufferGetPage(buffer).cast::<pg_sys::PageHeaderData>();
        (&raw const (*header).pd_lsn).read_volatile()
    };
    u64::from(lsn.xlogid) << 32 | u64::from(lsn.xrecoff)
}

impl<Access> Page<Access> {
    /// `None` unless the page looks like a sequence's.
    fn lock(Pin(buffer): Pin, mode: u32, access: Access) -> Option<Self> {
        // SAFETY: the buffer is pinned, and is read only once it is locked.
        let is_sound = unsafe {
            pg_sys::LockBuffer(buffer, mode as i32);
            is_sequence_page(pg_sys::BufferGetPage(buffer))
        };
        Some(Page { buffer, access }).filter(|_| is_sound)
    }

    /// The tuple, and its length.
    fn tuple(&self) -> (*mut Tuple, usize) {
        // SAFETY: the buffer is pinned and locked, and its page has passed `is_sequence_page`.
        unsafe {
            let page = pg_sys::BufferGetPage(self.buffer);
            let item = *(*page.cast::<pg_sys::PageHeaderData>()).pd_linp.as_ptr();
            (page.add(item.lp_off() as usize).cast(), item.lp_len() as usize)
        }
    }

    pub fn row(&self) -> Row {
        // SAFETY: the buffer is pinned and locked. Only fields that are there are read.
        unsafe {
            let (tuple, len) = self.tuple();
            Row {
                last_value: (*tuple).last_value,
                log_cnt: (*tuple).log_cnt,
                is_called: (*tuple).is_called[0] != 0,
                tail: (len >= TAILED_LEN).then(|| (*tuple).tail),
            }
        }
    }

    /// What `log_note` stored, or nothing.
    pub fn note(&self) -> &[u8] {
        let (tuple, len) = self.tuple();
        // SAFETY: the buffer is pinned and locked, and the tuple lies within it.
        let tuple = unsafe { std::slice::from_raw_parts(tuple.cast::<u8>(), len) };
        tuple.get(offset_of!(Tuple, tail)..).unwrap_or_default()
    }

    /// The end of the WAL record that last logged the page.
    pub fn lsn(&self) -> XLogRecPtr {
        // SAFETY: the buffer is pinned and locked. Nobody sets hint bits on a
        // sequence's frozen tuple, so a share lock keeps the LSN still too.
        unsafe { lsn_of(self.buffer) }
    }
}

impl Page<Writing<'_>> {
    /// Stores `row` and logs it. The whole page goes into the record (about 200
    /// bytes, as the empty middle is left out), so replay yields exactly `row`
    /// whatever `set_unlogged` had left on disk.
    pub fn log(&mut self, row: Row) {
        let tail = row.tail.map(|tail| tail.map(i64::to_ne_bytes));
        self.log_with_tail(row, tail.as_ref().map_or(&[], |tail| tail.as_flattened()));
    }

    /// The same for a page that serves only to keep a short text, in place of a tail.
    pub fn log_note(&mut self, note: &str) {
        self.log_with_tail(self.row(), note.as_bytes());
    }

    fn log_with_tail(&mut self, row: Row, tail: &[u8]) {
        const WHOLE: i32 = pg_sys::GENERIC_XLOG_FULL_IMAGE as i32;
        assert!(tail.len() <= MAX_TAIL_LEN);
        // SAFETY: the buffer is pinned and locked.
        let header = unsafe { (*self.tuple().0).header };
        let columns = [row.last_value.to_ne_bytes(), row.log_cnt.to_ne_bytes()];
        let is_called = [row.is_called.into(), 0, 0, 0, 0, 0, 0, 0];
        let mut tuple = [&header, columns.as_flattened(), &is_called, tail].concat();
        let len = if tail.is_empty() { PLAIN_LEN } else { tuple.len() };
        // SAFETY: we hold the exclusive lock. We change a private copy, which
        // GenericXLogFinish applies and logs in a critical section. The page is all
        // but empty, so a tuple of another length fits.
        unsafe {
            let state = pg_sys::GenericXLogStart(self.access.0.raw);
            let copy = pg_sys::GenericXLogRegisterBuffer(state, self.buffer, WHOLE);
            let replaced = pg_sys::PageIndexTupleOverwrite(copy, 1, tuple.as_mut_ptr().cast(), len);
            assert!(replaced);
            pg_sys::GenericXLogFinish(state);
        }
    }
}

impl<Access: Exclusive> Page<Access> {
    /// Whether crash recovery would replay the page's last record, and so undo
    /// a `set_unlogged` made under this lock.
    ///
    /// The buffer is dirtied first. A checkpoint that starts after our look at
    /// the redo pointer must then write the page, and waits for our lock to.
    pub fn would_be_replayed(&mut self) -> bool {
        // SAFETY: we hold the exclusive lock.
        let redo = unsafe {
            MarkBufferDirty(self.buffer);
            GetRedoRecPtr()
        };
        self.lsn() > redo
    }

    /// Stores `row` without logging it, as `nextval` does between records. Only
    /// after `log`, or after `would_be_replayed` said yes. A tail is stored only
    /// if the page has one.
    pub fn set_unlogged(&mut self, row: Row) {
        // SAFETY: we hold the exclusive lock, and the buffer is dirty already.
        unsafe {
            let (tuple, len) = self.tuple();
            (*tuple).last_value = row.last_value;
            (*tuple).log_cnt = row.log_cnt;
            (*tuple).is_called[0] = row.is_called.into();
            if let Some(tail) = row.tail.filter(|_| len >= TAILED_LEN) {
                (*tuple).tail = tail;
            }
        }
    }
}

impl<Access> Drop for Page<Access> {
    fn drop(&mut self) {
        // An error has reset the count of held-off interrupts that unlocking
        // would decrement; the abort releases the lock properly.
        if !panicking() {
            // SAFETY: we hold the pin and the lock.
            unsafe { UnlockReleaseBuffer(self.buffer) };
        }
    }
}
