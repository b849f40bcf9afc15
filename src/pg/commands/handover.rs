//! What no command can take from one relation to another: an identity's sequence, a subscription's
//! state, and a materialized view's query. Each function needs the rights that the nearest command
//! would need, and takes its locks.

use std::ffi::{CStr, CString, c_char};
use std::ptr::{null, null_mut};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, DependencyType, NodeTag, ObjectAddress, Oid, XLogRecPtr};

use crate::errors::{Error, Result};
use crate::pg::catalog::expr::cells;
use crate::pg::datum::Text;
use crate::pg::storage::relation::{Relation, TABLES};

// pgrx has no bindings for catalog/pg_subscription_rel.h and commands/view.h.
unsafe extern "C-unwind" {
    fn GetSubscriptionRelState(subscription: Oid, table: Oid, lsn: *mut XLogRecPtr) -> c_char;
    fn RemoveSubscriptionRel(subscription: Oid, table: Oid);
    #[cfg(feature = "before_17")]
    fn AddSubscriptionRelState(subscription: Oid, table: Oid, state: c_char, lsn: XLogRecPtr);
    #[cfg(not(feature = "before_17"))]
    fn AddSubscriptionRelState(to: Oid, table: Oid, state: c_char, lsn: XLogRecPtr, hold: bool);
    fn StoreViewQuery(view: Oid, query: *mut pg_sys::Query, replace: bool);
}

/// `SUBREL_STATE_READY`
const READY: c_char = b'r' as c_char;

fn take(relation: Oid, kinds: &[u8]) -> Result<Relation> {
    Relation::open_own(relation, kinds, pg_sys::AccessExclusiveLock)
}

/// The table and the column that a sequence belongs to in that way.
fn column_of(sequence: Oid, how: DependencyType::Type) -> Option<(Oid, i32)> {
    let (mut table, mut column) = (Oid::INVALID, 0);
    // SAFETY: a catalog lookup.
    unsafe { pg_sys::sequenceIsOwned(sequence, how as c_char, &mut table, &mut column) }
        .then_some((table, column))
}

/// Gives the identity that has the sequence `old` the sequence `new`, which has no column yet.
/// `old` is left without one. Nothing but a dependency ties an identity to its sequence.
pub fn replace_identity_sequence(old: Oid, new: Oid) -> Result<()> {
    let internal = DependencyType::DEPENDENCY_INTERNAL;
    let refusal = || Error::cannot_hand_over("identity");
    let (table, column) = column_of(old, internal).ok_or_else(refusal)?;
    let home = |relation: Relation| (relation.schema(), relation.class().relowner);
    let tables_home = home(take(table, TABLES)?);
    take(old, &[pg_sys::RELKIND_SEQUENCE])?;
    if home(take(new, &[pg_sys::RELKIND_SEQUENCE])?) != tables_home
        || column_of(old, internal) != Some((table, column))
        || column_of(new, internal).or(column_of(new, DependencyType::DEPENDENCY_AUTO)).is_some()
    {
        return Err(refusal());
    }
    let class = pg_sys::RelationRelationId;
    let address = |id, part| ObjectAddress { classId: class, objectId: id, objectSubId: part };
    // SAFETY: our locks keep all three as they are.
    unsafe {
        pg_sys::deleteDependencyRecordsForClass(class, old, class, internal as c_char);
        pg_sys::recordDependencyOn(&address(new, 0), &address(table, column), internal);
        pg_sys::CacheInvalidateRelcacheByRelid(table);
        pg_sys::CommandCounterIncrement();
    }
    Ok(())
}

/// Has a subscription fill the table `new` in place of `old`. The apply worker finds a table by
/// its name, but passes over the changes for one that the subscription doesn't list.
pub fn replace_subscribed_table(subscription: Oid, old: Oid, new: Oid) -> Result<()> {
    take(old, TABLES)?;
    take(new, TABLES)?;
    // SAFETY: a lookup, which gives 0 if the subscription doesn't list the table.
    let state_of = |table| unsafe {
        let mut lsn = 0;
        (pg_guard_ffi_boundary(|| GetSubscriptionRelState(subscription, table, &mut lsn)), lsn)
    };
    let ((READY, lsn), (0, _)) = (state_of(old), state_of(new)) else {
        return Err(Error::cannot_hand_over("subscription"));
    };
    // SAFETY: the first call locks the subscription, so that it can't be dropped meanwhile.
    unsafe {
        #[cfg(feature = "before_17")]
        pg_guard_ffi_boundary(|| AddSubscriptionRelState(subscription, new, READY, lsn));
        #[cfg(not(feature = "before_17"))]
        pg_guard_ffi_boundary(|| AddSubscriptionRelState(subscription, new, READY, lsn, true));
        if state_of(old).0 != READY {
            return Err(Error::cannot_hand_over("subscription"));
        }
        pg_guard_ffi_boundary(|| RemoveSubscriptionRel(subscription, old));
        pg_sys::CommandCounterIncrement();
    }
    Ok(())
}

/// `CREATE OR REPLACE MATERIALIZED VIEW`, which keeps the rows. PostgreSQL checks that the query
/// has the view's types.
pub fn redefine_materialized_view(view: Oid, query: Text) -> Result<()> {
    let relation = take(view, &[pg_sys::RELKIND_MATVIEW])?;
    // SAFETY: the relation is open. This raises an error if one of our own queries is reading it.
    unsafe { pg_sys::CheckTableNotInUse(relation.raw, c"redefine".as_ptr()) };
    drop(relation);

    // A text holds no zero byte.
    let text = CString::new(query.bytes()).unwrap_or_default();
    let query = analyzed_select(&text).ok_or_else(|| Error::cannot_hand_over("query"))?;
    // SAFETY: the query is as CREATE MATERIALIZED VIEW would pass it, and our lock is still held.
    unsafe {
        pg_guard_ffi_boundary(|| StoreViewQuery(view, query, true));
        pg_sys::CommandCounterIncrement();
    }
    Ok(())
}

/// `None` unless the text is one query that a materialized view may have.
fn analyzed_select(text: &CStr) -> Option<*mut pg_sys::Query> {
    // SAFETY: the parser gives a list of raw statements, and the analysis a query.
    unsafe {
        let statements: Vec<*mut pg_sys::RawStmt> =
            cells(pg_sys::pg_parse_query(text.as_ptr())).collect();
        let [statement] = statements[..] else { return None };
        if (*(*statement).stmt).type_ != NodeTag::T_SelectStmt {
            return None;
        }
        let query =
            pg_sys::parse_analyze_fixedparams(statement, text.as_ptr(), null(), 0, null_mut());
        let is_fit = (*query).commandType == pg_sys::CmdType::CMD_SELECT
            && !pg_sys::isQueryUsingTempRelation(query);
        is_fit.then_some(query)
    }
}
