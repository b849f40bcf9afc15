//! A writer's side of the ledger: entering a transaction's IDs, and reporting its end.
//!
//! An entry belongs to the whole transaction. A savepoint that is rolled back leaves it
//! as it is, since the client may still store an ID that was made there.
//!
//! A cursor can carry IDs past a commit, as that of a loop in a procedure does. The entry then
//! passes from each transaction to the next, until one ends without such a cursor. So whoever makes
//! IDs calls `portal::follow_lasting_cursor`.
//!
//! A crash forgets the ledger along with every transaction but the prepared ones. So each
//! of those keeps its lowest IDs in notes, which the ledger's first user collects.

use once_cell::unsync::OnceCell;
use snowflake_arith::horizon::ledger::{Holder, Ledger};
use snowflake_arith::ids::Kind;

use super::ledger_area::LedgerArea;
use super::shared::{self, Guard};
use crate::errors::Result;
use crate::pg::backend::prepared::{self, Note};
use crate::pg::backend::transaction::{self, Ending};
use crate::pg::backend::{self, portal};
use crate::pg::executor::snapshot;

/// This backend's way to the ledger, whose records have begun.
#[derive(Clone, Copy)]
pub struct LedgerAccess {
    pub area: LedgerArea,
    /// The next xid when they began.
    pub first_xid: u64,
    backend: usize,
    blank: Holder,
}

thread_local! {
    static ACCESS: OnceCell<LedgerAccess> = const { OnceCell::new() };
}

impl LedgerAccess {
    /// Not on a standby, whose prepared transactions have no locks until it is promoted.
    pub fn open() -> Result<Self> {
        ACCESS.with(|access| access.get_or_try_init(LedgerAccess::new).copied())
    }

    #[cold]
    fn new() -> Result<Self> {
        shared::check()?;
        let area = LedgerArea::attach()?;
        let first_xid = || shared::lock().ledger(&area).head.first_xid;
        if first_xid() == 0 {
            let (recovered, next_xid) = (recovered(), transaction::next_xid());
            shared::lock().ledger(&area).begin(&recovered, next_xid);
        }
        transaction::listen(|ending| {
            ACCESS.with(|access| access.get().into_iter().for_each(|access| access.report(ending)));
        });
        let blank = Holder::new(backend::database(), backend::pid());
        Ok(LedgerAccess { area, first_xid: first_xid(), backend: backend::number(), blank })
    }

    /// Enters an ID of this transaction's, under the same `shared` that it was made under.
    #[inline(never)]
    pub fn enter(&self, shared: &mut Guard, kind: Kind, id: i64, now_ms: i64) {
        shared.ledger(&self.area).enter(self.backend, &self.blank).add(kind, id, now_ms);
        transaction::watch();
    }

    fn report(&self, ending: Ending) {
        match ending {
            Ending::Void => self.end(|ledger| _ = ledger.strike_out(self.backend)),
            Ending::Committed { xid } => {
                let next_xid = transaction::next_xid();
                self.end(|ledger| ledger.commit(self.backend, xid, next_xid));
            }
            Ending::Preparing => self.get_ready_to_prepare(),
            Ending::Prepared { xid, is_sudden } => {
                // It is too late for notes, but a list that overflows would stop all readers.
                if is_sudden {
                    self.retire_prepared();
                }
                self.end(|ledger| ledger.prepare(self.backend, xid));
            }
        }
    }

    /// Has `record` take the entry out, and enters it anew if a cursor still has its IDs.
    fn end(&self, record: impl FnOnce(&mut Ledger)) {
        let mut shared = shared::lock();
        let mut ledger = shared.ledger(&self.area);
        let holder = ledger.open[self.backend];
        record(&mut ledger);
        if portal::is_following() {
            ledger.enter(self.backend, &holder);
            transaction::watch();
        }
    }

    /// Makes room among the prepared transactions, and leaves the notes.
    #[cold]
    fn get_ready_to_prepare(&self) {
        self.retire_prepared();
        let holder = shared::lock().ledger(&self.area).open[self.backend];
        holder.ids().for_each(|(kind, id, _)| prepared::leave_note(kind as u8, id));
    }

    #[cold]
    fn retire_prepared(&self) {
        let (latest, next_xid) = (snapshot::latest(), transaction::next_xid());
        shared::lock().ledger(&self.area).retire_prepared(&latest, next_xid);
    }
}

/// The prepared transactions that have left notes.
fn recovered() -> Vec<Holder> {
    let mut notes = if prepared::max_count() > 0 { prepared::notes() } else { Vec::new() };
    notes.sort_unstable_by_key(|note| note.xid);
    let holder = |notes: &[Note]| {
        let mut holder = Holder::new(notes[0].database, 0);
        holder.xid = notes[0].xid;
        for note in notes {
            if let Some(&kind) = Kind::ALL.get(usize::from(note.label)) {
                holder.add(kind, note.value, 0);
            }
        }
        holder
    };
    notes.chunk_by(|a, b| a.xid == b.xid).map(holder).collect()
}
