//! A brief look at one of a user's tables, of which there may be thousands.
//!
//! Nothing here waits for a lock or keeps one, and none of a user's code runs.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, AclResult, Oid, ScanDirection};

use super::partition;
use crate::pg::backend::{self, role};
use crate::pg::catalog;
use crate::pg::storage::{Locked, Relation, Sequence, relation};

/// Why a look was given up.
#[derive(Clone, Copy)]
pub enum Skipped {
    /// Another transaction has an ACCESS EXCLUSIVE lock, or is waiting for one.
    Locked,
    /// The index ends in more dead or uncommitted rows than are worth passing.
    DeadRows,
}

/// How many of a table's pages we read in search of a live row. The planner gives up
/// on the end of an index after as many.
const MAX_PAGES: usize = 100;

/// Opens a relation for reading. `None` if there is no such relation.
pub fn open(oid: Oid) -> Result<Option<Relation>, Skipped> {
    Relation::open_if_free(oid, pg_sys::AccessShareLock).map_err(|Locked| Skipped::Locked)
}

/// A table's validated CHECK expressions, and its columns that can't be null.
pub fn constraints(table: &Relation) -> (Vec<catalog::Check<'_>>, Vec<i16>) {
    // SAFETY: an open relation is locked.
    unsafe { catalog::constraints(table.oid()) }
}

/// A table's CHECK expressions, validated or not.
pub fn all_checks(table: &Relation) -> Vec<catalog::Check<'_>> {
    // SAFETY: the relation is open.
    unsafe { catalog::checks(table.raw, |_| true) }
}

/// The highest committed value of the bigint column that leads a B-tree, if that is above
/// `bound`. `None` too for any other index, and for rows that the current role may not read.
pub fn highest_above(index: Oid, bound: i64) -> Result<Option<i64>, Skipped> {
    let Some(table) = relation::indexed_table(index) else { return Ok(None) };
    // As everywhere, the table is locked before its index.
    let Some(table) = open(table)?.filter(|it| it.is_heap_table() && is_at_hand(it)) else {
        return Ok(None);
    };
    let Some(index) = open(index)? else { return Ok(None) };
    match leading_bigint(&index, &table) {
        Some(column) if may_read(&table, column) => scan_down_to(bound, &table, &index, column),
        _ => Ok(None),
    }
}

/// `None` unless it is a sequence whose value the current role may know. Monitoring may know all.
pub fn readable_sequence(relation: Relation) -> Option<Sequence> {
    let (role, monitors) = (backend::current_role(), Oid::from_u32(pg_sys::ROLE_PG_READ_ALL_STATS));
    // SAFETY: a catalog lookup.
    let is_monitoring = unsafe { pg_sys::has_privs_of_role(role, monitors) };
    let may_know = is_monitoring || relation.allows(role, pg_sys::ACL_SELECT | pg_sys::ACL_USAGE);
    Sequence::new(relation).filter(|it| may_know && is_at_hand(it))
}

/// Whether this backend can read a relation's pages.
fn is_at_hand(relation: &Relation) -> bool {
    match relation.class().relpersistence as u8 {
        // SAFETY: the relation is open.
        pg_sys::RELPERSISTENCE_TEMP => unsafe { (*relation.raw).rd_islocaltemp },
        pg_sys::RELPERSISTENCE_UNLOGGED => !backend::is_standby(),
        _ => true,
    }
}

/// The column that leads a valid B-tree of `table`, if it is a bigint in the usual order.
fn leading_bigint(index: &Relation, table: &Relation) -> Option<i16> {
    // SAFETY: the relation is open. An index has a column, with a family and a type.
    unsafe {
        let (raw, form) = (&*index.raw, (*index.raw).rd_index.as_ref()?);
        let column = *(*raw.rd_index).indkey.values.as_ptr();
        let is_usable = form.indrelid == table.oid()
            && form.indisvalid
            && *raw.rd_opfamily == pg_sys::INTEGER_BTREE_FAM_OID
            && *raw.rd_opcintype == pg_sys::INT8OID;
        (is_usable && column > 0).then_some(column)
    }
}

/// Whether the current role could select a column from all rows of a table, either
/// directly or through a table that it is a partition of.
fn may_read(table: &Relation, column: i16) -> bool {
    // Our lock on a partition keeps its ancestors, and their columns of the same name,
    // from being dropped.
    may_select(table.oid(), column)
        || table.class().relispartition && {
            let name = catalog::column_name(table.oid(), column);
            partition::ancestors(table.oid()).into_iter().any(|ancestor| {
                // SAFETY: a catalog lookup.
                may_select(ancestor, unsafe { pg_sys::get_attnum(ancestor, name.as_ptr()) })
            })
        }
}

fn may_select(table: Oid, column: i16) -> bool {
    let (role, select) = (backend::current_role(), pg_sys::ACL_SELECT as _);
    // SAFETY: catalog lookups, which raise an error if there is no such object.
    unsafe {
        let may_use = role::has_on_schema(pg_sys::get_rel_namespace(table), pg_sys::ACL_USAGE);
        let row_security = pg_sys::check_enable_rls(table, Oid::INVALID, true);
        may_use
            && row_security != pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32
            && (pg_sys::pg_class_aclcheck(table, role, select) == AclResult::ACLCHECK_OK
                || pg_sys::pg_attribute_aclcheck(table, column, role, select)
                    == AclResult::ACLCHECK_OK)
    }
}

/// Scans an index from its highest value to the first live row, but not as far as `bound`.
/// If no entry is above that, this reads one path down the tree and nothing of the table.
///
/// The scan sees what is committed by now. The caller's snapshot would do as well, but
/// in a serializable transaction it would leave a predicate lock on every index.
fn scan_down_to(
    bound: i64,
    table: &Relation,
    index: &Relation,
    column: i16,
) -> Result<Option<i64>, Skipped> {
    let snapshot_type = pg_sys::SnapshotType::SNAPSHOT_SELF;
    let mut snapshot = pg_sys::SnapshotData { snapshot_type, ..Default::default() };
    let mut key = pg_sys::ScanKeyData::default();
    // SAFETY: the index is a B-tree of this table that leads with this bigint column. The
    // snapshot and the key outlive the scan, and the slot is read only when it has a row.
    unsafe {
        let greater = pg_sys::BTGreaterStrategyNumber as u16;
        pg_sys::ScanKeyInit(&mut key, 1, greater, pg_sys::F_INT8GT.into(), bound.into());
        let direction = match *(*index.raw).rd_indoption & pg_sys::INDOPTION_DESC as i16 {
            0 => ScanDirection::BackwardScanDirection,
            _ => ScanDirection::ForwardScanDirection,
        };
        #[cfg(feature = "before_18")]
        let scan = pg_sys::index_beginscan(table.raw, index.raw, &mut snapshot, 1, 0);
        #[cfg(not(feature = "before_18"))]
        let scan = pg_sys::index_beginscan(table.raw, index.raw, &mut snapshot, null_mut(), 1, 0);
        pg_sys::index_rescan(scan, &mut key, 1, null_mut(), 0);
        let slot = pg_sys::table_slot_create(table.raw, null_mut());

        let (mut pages, mut last_page) = (0, None);
        let highest = loop {
            backend::check_for_interrupts();
            let Some(place) = pg_sys::index_getnext_tid(scan, direction).as_ref() else {
                break Ok(None);
            };
            let page = Some(pgrx::itemptr::item_pointer_get_block_number(place));
            if pg_sys::index_fetch_heap(scan, slot) {
                pg_sys::slot_getsomeattrs_int(slot, column.into());
                break Ok(Some((*(*slot).tts_values.add(column as usize - 1)).value() as i64));
            }
            (pages, last_page) = (pages + usize::from(page != last_page), page);
            if pages > MAX_PAGES {
                break Err(Skipped::DeadRows);
            }
        };
        pg_sys::ExecDropSingleTupleTableSlot(slot);
        pg_sys::index_endscan(scan);
        highest
    }
}
