//! The world's transactions, and its readers by cursor. A commit takes three steps and a
//! poll takes three, and anything may happen between them.
//!
//! The checks know nothing of the ledger. No row may come to light below a horizon, and
//! no ID be made there. A horizon that is asked for in one step must be as high as can be.

use std::collections::BTreeSet;

use rand::RngExt;
use snowflake_arith::horizon::ledger::{Holder, Ledger, Lengths};
use snowflake_arith::horizon::snapshot::Snapshot;
use snowflake_arith::horizon::{self, DurableMark, Reader};
use snowflake_arith::ids::{Clock, Kind};

use crate::common::{DECADE_MS, empty_ledger};
use crate::{BACKENDS, DATABASES, Phase, SERIES, Without, World};

const MAX_PREPARED: usize = 3;
const READERS: usize = 4;

/// For each kind, the lowest of some IDs.
type Lowest = [i64; 2];

#[derive(Clone, Copy)]
struct Transaction {
    database: usize,
    xid: Option<u64>,
    made: Lowest,
    /// Of the IDs that reached its client, all of which it stores.
    stored: Lowest,
    highest: [i64; 2],
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Open,
    /// It has committed, and the ledger has yet to hear.
    Visible,
    Reporting {
        next_xid: u64,
    },
    Preparing,
}

impl Transaction {
    fn new(backend: usize) -> Self {
        let (database, none) = (backend % DATABASES, [i64::MAX; 2]);
        Transaction {
            database,
            xid: None,
            made: none,
            stored: none,
            highest: [0; 2],
            stage: Stage::Open,
        }
    }

    fn is_entered(&self) -> bool {
        self.made != [i64::MAX; 2]
    }
}

struct Poll {
    database: usize,
    kind: Kind,
    snapshot: Snapshot,
    marks: Option<Vec<DurableMark>>,
    /// The lowest row that has committed since the snapshot was taken.
    missed: i64,
}

#[derive(Default)]
pub struct Tally {
    pub horizons: u64,
    pub unknown: u64,
    /// Those that a transaction held back which had committed by then.
    pub held_by_a_commit: u64,
    pub recovered: u64,
}

pub struct Transactions {
    ledger: Ledger<'static>,
    next_xid: u64,
    last_ended: u64,
    running: BTreeSet<u64>,
    open: [Transaction; BACKENDS],
    prepared: Vec<Transaction>,
    /// A transaction that makes no IDs, and may last long.
    bystander: Option<u64>,
    polls: [Option<Poll>; READERS],
    /// The highest horizon that was ever returned, and the highest row that has committed.
    promised: [[i64; 2]; DATABASES],
    committed: [[i64; 2]; DATABASES],
    pub tally: Tally,
}

impl Transactions {
    pub fn new() -> Self {
        Transactions {
            ledger: empty_ledger(Lengths::new(BACKENDS + 1, MAX_PREPARED, 0)),
            next_xid: 3,
            last_ended: 2,
            running: BTreeSet::new(),
            open: std::array::from_fn(Transaction::new),
            prepared: Vec::new(),
            bystander: None,
            polls: Default::default(),
            promised: Default::default(),
            committed: Default::default(),
            tally: Tally::default(),
        }
    }

    pub fn may_make_ids(&self, backend: usize) -> bool {
        self.open[backend].stage == Stage::Open
    }

    pub fn store(&mut self, backend: usize, kind: Kind, id: i64) {
        let Transaction { stored, highest, .. } = &mut self.open[backend];
        stored[kind as usize] = id.min(stored[kind as usize]);
        highest[kind as usize] = id.max(highest[kind as usize]);
    }

    /// Only the prepared transactions survive.
    pub fn crash(&mut self) {
        let Transactions { ledger, open, bystander, polls, .. } = Transactions::new();
        (self.ledger, self.open, self.bystander, self.polls) = (ledger, open, bystander, polls);
        self.running = self.prepared.iter().filter_map(|prepared| prepared.xid).collect();
        self.last_ended = self.next_xid - 1;
    }

    /// Loses the rows that were logged after the marks that survive, at `bounds`.
    pub fn lose_wal(&mut self, bounds: [[i64; 2]; DATABASES]) {
        let committed = self.committed.as_flattened_mut().iter_mut();
        committed.zip(bounds.as_flattened()).for_each(|(id, bound)| *id = (*id).min(*bound));
        self.prepared.retain(|t| (0..2).all(|kind| t.highest[kind] <= bounds[t.database][kind]));
    }

    fn snapshot(&self) -> Snapshot {
        // After a crash, `last_ended` may itself be a prepared transaction's.
        let xmax = self.last_ended + 1;
        Snapshot::new(xmax, self.running.range(..xmax).copied())
    }

    fn assign_xid(&mut self) -> u64 {
        self.running.insert(self.next_xid);
        self.next_xid += 1;
        self.next_xid - 1
    }

    fn end(&mut self, xid: u64) {
        self.running.remove(&xid);
        self.last_ended = self.last_ended.max(xid);
    }

    fn commit(&mut self, transaction: Transaction) -> Result<(), String> {
        let Transaction { database, xid, stored, highest, .. } = transaction;
        self.end(xid.unwrap());
        for poll in self.polls.iter_mut().flatten().filter(|poll| poll.database == database) {
            poll.missed = poll.missed.min(stored[poll.kind as usize]);
        }
        for kind in 0..2 {
            self.committed[database][kind] = self.committed[database][kind].max(highest[kind]);
            if stored[kind] < self.promised[database][kind] {
                return Err(format!("skip: {} committed below a horizon", stored[kind]));
            }
        }
        Ok(())
    }
}

impl World {
    /// Takes one step of some transaction or poll.
    pub fn transact(&mut self) -> Result<(), String> {
        let (backend, all) = (self.rng.random_range(0..BACKENDS), &mut self.transactions);
        match self.rng.random_range(0..1000) {
            0 => match all.bystander.take() {
                Some(xid) => all.end(xid),
                None => all.bystander = Some(all.assign_xid()),
            },
            1..20 if !all.prepared.is_empty() => {
                let prepared = all.prepared.swap_remove(backend % all.prepared.len());
                match self.rng.random_bool(0.8) {
                    true => all.commit(prepared)?,
                    false => all.end(prepared.xid.unwrap()),
                }
            }
            20..60 => self.poll_at_once()?,
            // The first reader is slow enough to outlast the history.
            60..62 => self.advance_poll(0)?,
            62..300 => self.advance_poll(1 + backend % (READERS - 1))?,
            _ => self.advance_transaction(backend)?,
        }
        Ok(())
    }

    fn advance_transaction(&mut self, backend: usize) -> Result<(), String> {
        let all = &mut self.transactions;
        let mut transaction = all.open[backend];
        let (is_entered, choice) = (transaction.is_entered(), self.rng.random_range(0..10));
        // The statement ends, and the next may ask for another gene or the other kind.
        self.backends[backend].phase = Phase::Idle;
        self.backends[backend].series = self.rng.random_range(0..SERIES);

        match (transaction.stage, transaction.xid) {
            (Stage::Open, xid) if choice == 0 => {
                xid.into_iter().for_each(|xid| all.end(xid));
                is_entered.then(|| all.ledger.strike_out(backend));
                transaction = Transaction::new(backend);
            }
            (Stage::Open, None) => transaction.xid = Some(all.assign_xid()),
            (Stage::Open, Some(_)) if choice == 1 => {
                let (latest, next_xid) = (all.snapshot(), all.next_xid);
                is_entered.then(|| all.ledger.retire_prepared(&latest, next_xid));
                transaction.stage = Stage::Preparing;
            }
            (Stage::Open, Some(_)) if choice < 7 => {
                all.commit(transaction)?;
                transaction.stage = Stage::Visible;
            }
            (Stage::Open, Some(_)) => {}
            (Stage::Visible, _) => transaction.stage = Stage::Reporting { next_xid: all.next_xid },
            (Stage::Reporting { next_xid }, xid) => {
                is_entered.then(|| all.ledger.commit(backend, xid.unwrap(), next_xid));
                transaction = Transaction::new(backend);
            }
            (Stage::Preparing, xid) => {
                if all.prepared.len() < MAX_PREPARED {
                    is_entered.then(|| all.ledger.prepare(backend, xid.unwrap()));
                    all.prepared.push(transaction);
                } else {
                    all.end(xid.unwrap());
                    is_entered.then(|| all.ledger.strike_out(backend));
                }
                transaction = Transaction::new(backend);
            }
        }
        all.open[backend] = transaction;
        Ok(())
    }

    /// Returns the ledger's `first_xid`.
    fn open_ledger(&mut self) -> u64 {
        let all = &mut self.transactions;
        if all.ledger.head.first_xid == 0 {
            let recover = |prepared: &Transaction| {
                let mut holder = Holder::new(prepared.database as u32, 0);
                holder.xid = prepared.xid.unwrap();
                for kind in Kind::ALL {
                    holder.add(kind, prepared.made[kind as usize], 0);
                }
                holder
            };
            let noted =
                all.prepared.iter().filter(|t| t.is_entered() && self.without != Without::Notes);
            let recovered = Vec::from_iter(noted.map(recover));
            all.tally.recovered += recovered.len() as u64;
            all.ledger.begin(&recovered, all.next_xid);
        }
        all.ledger.head.first_xid
    }

    /// Part of the step that made `id`.
    pub fn enter(&mut self, backend: usize, kind: Kind, id: i64) -> Result<(), String> {
        self.open_ledger();
        let all = &mut self.transactions;
        let Transaction { database, made, .. } = &mut all.open[backend];
        if made[kind as usize] == i64::MAX || self.without != Without::LaterIds {
            all.ledger.enter(backend, &Holder::new(*database as u32, 1)).add(kind, id, 1);
        }
        made[kind as usize] = id.min(made[kind as usize]);
        match id < all.promised[*database][kind as usize] {
            true => Err(format!("skip: {id} was made below a horizon")),
            false => Ok(()),
        }
    }

    fn begin_poll(&mut self) -> Poll {
        let (database, kind) = (self.rng.random_range(0..DATABASES), self.pick(&Kind::ALL));
        let snapshot = self.transactions.snapshot();
        Poll { database, kind, snapshot, marks: None, missed: i64::MAX }
    }

    fn advance_poll(&mut self, reader: usize) -> Result<(), String> {
        self.transactions.polls[reader] = match self.transactions.polls[reader].take() {
            None => Some(self.begin_poll()),
            Some(poll @ Poll { marks: None, .. }) => Some(self.read_marks(poll)),
            Some(poll) => self.finish_poll(poll).map(|_| None)?,
        };
        Ok(())
    }

    fn read_marks(&self, poll: Poll) -> Poll {
        let page = &self.pages[poll.database][poll.kind as usize];
        let is_durable = |lsn| {
            self.without == Without::DurableMarks || page.unflushed.iter().all(|r| r.0 != lsn)
        };
        let mark = if self.without == Without::Marks {
            Some(DurableMark::Own(i64::MAX))
        } else if page.buffer.is_own(self.stamp) {
            let cover = self.history.up_to(page.cover()).latest_durable(is_durable);
            cover.map(|cover| DurableMark::Own(cover.bound))
        } else {
            Some(DurableMark::Inherited(page.buffer.bound))
        };
        Poll { marks: Some(Vec::from_iter(mark)), ..poll }
    }

    fn finish_poll(&mut self, poll: Poll) -> Result<i64, String> {
        let Poll { database, kind, mut snapshot, marks, missed } = poll;
        let (first_xid, all) = (self.open_ledger(), &mut self.transactions);
        if self.without == Without::CallersSnapshot {
            snapshot = all.snapshot();
        }
        let reader = Reader {
            database: database as u32,
            kind,
            snapshot: &snapshot,
            marks: &marks.unwrap(),
            max_drift_ms: self.policy.max_drift_ms,
        };
        let mut scrap = (self.without == Without::Closing).then(|| self.generator.clone());
        let generator = scrap.as_mut().unwrap_or(&mut self.generator);
        let is_too_old = self.without != Without::AgeCheck
            && horizon::predates_ledger(&snapshot, first_xid, |xid| all.running.contains(&xid));
        let found = match is_too_old {
            true => horizon::UNKNOWN,
            false => reader.horizon(generator, &all.ledger, &self.clock),
        };

        all.tally.horizons += 1;
        all.tally.unknown += u64::from(found == horizon::UNKNOWN);
        all.tally.held_by_a_commit += u64::from(found == missed);
        let promised = &mut all.promised[database][kind as usize];
        *promised = found.max(*promised);
        match missed < found {
            true => Err(format!("skip: {missed} committed between a snapshot and its horizon")),
            false => Ok(found),
        }
    }

    /// The horizon must then be above every row, or at an ID of an unfinished transaction.
    fn poll_at_once(&mut self) -> Result<(), String> {
        let poll = self.begin_poll();
        let poll = self.read_marks(poll);
        let (database, kind) = (poll.database, poll.kind);
        let has_mark = poll.marks.as_ref().is_some_and(|marks| !marks.is_empty());
        let found = self.finish_poll(poll)?;

        let all = &self.transactions;
        let unfinished = all.open.iter().chain(&all.prepared).filter(|t| t.database == database);
        let above_rows = all.committed[database][kind as usize] + 1;
        let mut due = unfinished.map(|t| t.made[kind as usize]).fold(above_rows, i64::min);
        if kind == Kind::Gene {
            let is_wild = self.clock.error_ms == DECADE_MS;
            let now = self.layouts[kind as usize].floor(self.clock.wall_ms()).unwrap();
            due = if is_wild { 0 } else { due.min(now) };
        }
        match has_mark && found < due && self.without == Without::Nothing {
            true => Err(format!("lag: the horizon is {found}, and could be {due}")),
            false => Ok(()),
        }
    }
}
