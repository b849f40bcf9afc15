//! Reading and writing rows directly, much as PostgreSQL does with its catalogs.
//!
//! Unlike a query, this checks no privilege, fires no trigger and takes no predicate
//! lock. So it needs no raised rights, runs no caller's code, and makes no transaction fail
//! for having looked at a neighbouring row.

use std::ffi::CStr;
use std::ops::Deref;
use std::ptr::null_mut;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, EState, Oid, SnapshotType, TransactionId, TupleTableSlot};
use pgrx::{IntoDatum, PgMemoryContexts};

use super::relation::{self, Name, Relation};
use crate::errors::{Error, Result};
use crate::pg::backend;
use crate::pg::backend::lock::Writer;
use crate::pg::datum::Timestamp;

pub struct Table(Relation);

/// A column's number, from 1.
pub type Column = i16;

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Text(&'a [u8]),
    Name(&'a Name),
    Oid(Oid),
    Regclass(Oid),
    Bigint(i64),
    Time(Timestamp),
}

/// B-tree strategy numbers.
#[derive(Clone, Copy)]
pub enum Is {
    Below = 1,
    AtMost = 2,
    Equal = 3,
    AtLeast = 4,
}

/// Which rows a scan sees. Neither depends on the caller's snapshot.
#[derive(Clone, Copy)]
pub enum View {
    /// What has been committed so far, with this transaction's own changes.
    Latest,
    /// Those, and the rows that other transactions are adding.
    Dirty,
}

/// A row that a scan has come to.
pub struct Row<'a> {
    table: &'a Table,
    tuple: pg_sys::HeapTuple,
    /// In the dirty view, another transaction that is adding or deleting the row.
    pub writer: Option<Writer>,
}

/// Where a row is. It stays valid while the statement's snapshot keeps vacuum away.
#[derive(Clone, Copy)]
pub struct Place(pg_sys::ItemPointerData);

impl Table {
    /// Opens a catalog, or one of the extension's tables, whose absence is a fault.
    pub fn open(schema: &CStr, name: &CStr, mode: u32) -> Result<Self> {
        Relation::open_named(schema, name, mode)
            .and_then(Self::new)
            .ok_or_else(Error::mismatched_script)
    }

    /// `None` if it would mean waiting for a lock.
    pub fn open_if_free(oid: Oid, mode: u32) -> Option<Self> {
        Relation::open_if_free(oid, mode).ok()?.and_then(Self::new)
    }

    fn new(relation: Relation) -> Option<Self> {
        relation.is_heap_table().then(|| Table(relation))
    }

    /// The first thing that `visit` makes of a row for which all `conditions` hold. They
    /// must be on the columns of the index, if there is one, and in its order. A row that is
    /// being updated just then can be missed.
    pub fn find_map<'a, T, const N: usize>(
        &self,
        index: impl Into<Option<&'a CStr>>,
        view: View,
        conditions: [(Column, Is, Value); N],
        mut visit: impl FnMut(Row) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let own_index = |name| {
            relation::find(self.schema(), name)
                .filter(|&index| relation::indexed_table(index) == Some(self.oid()))
                .ok_or_else(Error::mismatched_script)
        };
        let index = index.into().map(own_index).transpose()?;
        let (index, has_index) = (index.unwrap_or_default(), index.is_some());
        let mut keys = [pg_sys::ScanKeyData::default(); N];
        for (key, (column, is, value)) in keys.iter_mut().zip(conditions) {
            *key = self.key(column, is, value)?;
        }
        let snapshot_type = match view {
            View::Latest => SnapshotType::SNAPSHOT_SELF,
            View::Dirty => SnapshotType::SNAPSHOT_DIRTY,
        };
        let mut snapshot = pg_sys::SnapshotData { snapshot_type, ..Default::default() };
        let snapshot = &raw mut snapshot;
        // SAFETY: the index is this table's, and the snapshot outlives the scan. A tuple is
        // valid until the next is fetched, and `visit` can't keep it.
        unsafe {
            let keys = keys.as_mut_ptr();
            let scan =
                pg_sys::systable_beginscan(self.raw, index, has_index, snapshot, N as i32, keys);
            let mut found = Ok(None);
            while let Ok(None) = found
                && let Some(tuple) = pg_sys::systable_getnext(scan).as_mut()
            {
                backend::check_for_interrupts();
                let writers = [(*snapshot).xmin, (*snapshot).xmax];
                let writer = writers.into_iter().find(|&id| id != TransactionId::INVALID);
                let token = (*snapshot).speculativeToken;
                let writer = writer.map(|transaction| Writer { transaction, token });
                found = visit(Row { table: self, tuple, writer });
            }
            pg_sys::systable_endscan(scan);
            found
        }
    }

    /// Adds a row as ON CONFLICT DO NOTHING does: unless a unique index has its key, even
    /// uncommitted. The table must be open with RowExclusiveLock, which is then kept.
    pub fn insert<const N: usize>(&self, values: [Value; N]) -> Result<bool> {
        let mut datums = [Datum::null(); N];
        for (column, value) in (1..).zip(values) {
            datums[column as usize - 1] = self.datum(column, value)?;
        }
        if self.class().relnatts as usize != N {
            return Err(Error::mismatched_script());
        }
        self.hold_lock();
        // SAFETY: the slot gets a datum of the right type for each column, and the executor's
        // state is set up as COPY sets it up.
        unsafe {
            let (state, slot) =
                (pg_sys::CreateExecutorState(), pg_sys::table_slot_create(self.raw, null_mut()));
            (*slot).tts_values.copy_from_nonoverlapping(datums.as_ptr(), N);
            (*slot).tts_isnull.write_bytes(0, N);
            pg_sys::ExecStoreVirtualTuple(slot);
            let is_added = PgMemoryContexts::For((*state).es_query_cxt)
                .switch_to(|_| self.insert_speculatively(slot, state));
            pg_sys::ExecDropSingleTupleTableSlot(slot);
            pg_sys::FreeExecutorState(state);
            pg_sys::CommandCounterIncrement();
            Ok(is_added)
        }
    }

    /// These are the steps of ExecInsert.
    ///
    /// # Safety
    /// `slot` holds a row of this table, and `state` is a new executor's.
    unsafe fn insert_speculatively(&self, slot: *mut TupleTableSlot, state: *mut EState) -> bool {
        let (mut target, mut conflicts) = (pg_sys::ResultRelInfo::default(), false);
        // SAFETY: the caller's promise. The heap has both methods.
        unsafe {
            let methods = &*(*self.raw).rd_tableam;
            let insert = methods.tuple_insert_speculative.unwrap_unchecked();
            let complete = methods.tuple_complete_speculative.unwrap_unchecked();
            let (us, command) =
                (pg_sys::GetCurrentTransactionId(), pg_sys::GetCurrentCommandId(true));
            pg_sys::InitResultRelInfo(&mut target, self.raw, 0, null_mut(), 0);
            pg_sys::ExecOpenIndices(&mut target, false);

            let token = pg_sys::SpeculativeInsertionLockAcquire(us);
            pg_guard_ffi_boundary(|| insert(self.raw, slot, command, 0, null_mut(), token));
            let (is_update, tolerates_duplicates, all_indexes) = (false, true, null_mut());
            pg_sys::ExecInsertIndexTuples(
                &mut target,
                slot,
                state,
                is_update,
                tolerates_duplicates,
                &mut conflicts,
                all_indexes,
                #[cfg(not(feature = "before_16"))]
                false,
            );
            pg_guard_ffi_boundary(|| complete(self.raw, slot, token, !conflicts));
            pg_sys::SpeculativeInsertionLockRelease(us);
            pg_sys::ExecCloseIndices(&mut target);
        }
        !conflicts
    }

    /// Deletes a row, unless another transaction gets there first. Without `wait`, one
    /// that is still trying counts too. The table's lock is kept, as for `insert`.
    pub fn delete(&self, Place(mut place): Place, wait: bool) {
        self.hold_lock();
        // SAFETY: a scan of this table found the row, in an earlier command than this.
        unsafe {
            let (command, no_snapshot) = (pg_sys::GetCurrentCommandId(true), null_mut());
            let mut why = Default::default();
            pg_sys::heap_delete(self.raw, &mut place, command, no_snapshot, wait, &mut why, false);
            pg_sys::CommandCounterIncrement();
        }
    }

    fn column_type(&self, column: Column) -> Oid {
        // SAFETY: returns the invalid OID if there is no such column.
        unsafe { pg_sys::SPI_gettypeid((*self.raw).rd_att, column.into()) }
    }

    /// The datum, if the column has that type. It lasts as long as `value` does.
    fn datum(&self, column: Column, value: Value) -> Result<Datum> {
        let (sql_type, datum) = match value {
            Value::Text(text) => (pg_sys::TEXTOID, text.into_datum()),
            Value::Name(name) => (pg_sys::NAMEOID, Some((&raw const name.0).into())),
            Value::Oid(oid) => (pg_sys::OIDOID, Some(oid.into())),
            Value::Regclass(oid) => (pg_sys::REGCLASSOID, Some(oid.into())),
            Value::Bigint(number) => (pg_sys::INT8OID, Some(number.into())),
            Value::Time(time) => (pg_sys::TIMESTAMPTZOID, Some(time.0.into())),
        };
        datum.filter(|_| self.column_type(column) == sql_type).ok_or_else(Error::mismatched_script)
    }

    /// Text is compared under the collation "C".
    fn key(&self, column: Column, is: Is, value: Value) -> Result<pg_sys::ScanKeyData> {
        let (datum, of) = (self.datum(column, value)?, self.column_type(column));
        let mut key = pg_sys::ScanKeyData::default();
        // SAFETY: every type of `Value` has a B-tree family with all its operators.
        unsafe {
            let about = pg_sys::lookup_type_cache(of, pg_sys::TYPECACHE_BTREE_OPFAMILY as i32);
            let (family, of) = ((*about).btree_opf, (*about).btree_opintype);
            let operator = pg_sys::get_opfamily_member(family, of, of, is as i16);
            pg_sys::ScanKeyInit(&mut key, column, is as u16, pg_sys::get_opcode(operator), datum);
        }
        Ok(key)
    }
}

impl Deref for Table {
    type Target = Relation;

    fn deref(&self) -> &Relation {
        &self.0
    }
}

impl Row<'_> {
    fn datum(&self, column: Column, sql_type: Oid) -> Result<Datum> {
        let mut null = true;
        // SAFETY: the tuple is this table's. The function checks the column's number.
        let datum = unsafe {
            pg_sys::SPI_getbinval(self.tuple, (*self.table.raw).rd_att, column.into(), &mut null)
        };
        let is_right = !null && self.table.column_type(column) == sql_type;
        is_right.then_some(datum).ok_or_else(Error::mismatched_script)
    }

    pub fn name(&self, column: Column) -> Result<Name> {
        // SAFETY: the datum of a name points to all its bytes.
        self.datum(column, pg_sys::NAMEOID).map(|datum| Name(unsafe { *datum.cast_mut_ptr() }))
    }

    pub fn oid(&self, column: Column) -> Result<Oid> {
        self.datum(column, pg_sys::OIDOID).map(|datum| Oid::from(datum.value() as u32))
    }

    /// A value of the type "char".
    pub fn letter(&self, column: Column) -> Result<u8> {
        self.datum(column, pg_sys::CHAROID).map(|datum| datum.value() as u8)
    }

    pub fn integer(&self, column: Column) -> Result<i32> {
        self.datum(column, pg_sys::INT4OID).map(|datum| datum.value() as i32)
    }

    pub fn time(&self, column: Column) -> Result<Timestamp> {
        self.datum(column, pg_sys::TIMESTAMPTZOID).map(|datum| Timestamp(datum.value() as i64))
    }

    /// Changes one column of a catalog's row.
    pub(in crate::pg) fn update(&self, column: Column, value: Value) -> Result<()> {
        let (mut datum, mut number) = (self.table.datum(column, value)?, i32::from(column));
        // SAFETY: the tuple is this table's, and the datum has the column's type.
        unsafe {
            let table = self.table.raw;
            let row_type = (*table).rd_att;
            let changed = pg_sys::heap_modify_tuple_by_cols(
                self.tuple,
                row_type,
                1,
                &raw mut number,
                &raw mut datum,
                [false].as_mut_ptr(),
            );
            pg_sys::CatalogTupleUpdate(table, &raw mut (*self.tuple).t_self, changed);
        }
        Ok(())
    }

    pub fn place(&self) -> Place {
        // SAFETY: the tuple is valid.
        Place(unsafe { (*self.tuple).t_self })
    }

    /// The transaction that wrote this version of the row.
    pub(in crate::pg) fn author(&self) -> TransactionId {
        // SAFETY: the tuple is valid.
        unsafe { pg_sys::HeapTupleHeaderGetXmin((*self.tuple).t_data) }
    }

    /// The command that did, if that transaction is ours.
    pub(in crate::pg) fn own_command(&self) -> Option<pg_sys::CommandId> {
        // SAFETY: the tuple is valid, and is asked only if it is ours.
        unsafe {
            let is_ours = pg_sys::TransactionIdIsCurrentTransactionId(self.author());
            is_ours.then(|| pg_sys::HeapTupleHeaderGetCmin((*self.tuple).t_data))
        }
    }

    /// Whether the transaction keeps one snapshot throughout, and that is older than the row.
    pub fn is_hidden_by_isolation(&self) -> bool {
        let author = self.author();
        // SAFETY: such a transaction has taken its snapshot.
        unsafe {
            pg_sys::XactIsoLevel >= pg_sys::XACT_REPEATABLE_READ as i32
                && !pg_sys::TransactionIdIsCurrentTransactionId(author)
                && pg_sys::XidInMVCCSnapshot(author, pg_sys::GetTransactionSnapshot())
        }
    }
}
