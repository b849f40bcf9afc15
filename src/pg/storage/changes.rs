//! Hearing that a relation or a role has changed, and forgetting what was known of it.
//!
//! A process has room for ten such listeners. PostgreSQL's logical replication and Citus take nine
//! between them, so the library must make do with this one.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use pgrx::pg_sys::SysCacheIdentifier::{AUTHMEMROLEMEM, AUTHOID, DATABASEOID};
use pgrx::pg_sys::{self, Datum, Oid};

thread_local! {
    static COUNT: Cell<u64> = const { Cell::new(0) };
    /// For each relation, at most one fact of each type.
    static FACTS: RefCell<BTreeMap<u32, Vec<Rc<dyn Any>>>> = RefCell::default();
    /// Each is 0, or a relation that has been found `dull`. Every query looks here, so it is kept small.
    static DULL: [Cell<u32>; PLACES] = const { [const { Cell::new(0) }; PLACES] };
}

const PLACES: usize = 251;

fn place(relation: Oid) -> usize {
    relation.to_u32() as usize % PLACES
}

pub fn init() {
    extern "C-unwind" fn on_relation(_: Datum, relation: Oid) {
        forget(relation);
    }
    extern "C-unwind" fn on_role(_: Datum, _: i32, _: u32) {
        COUNT.set(COUNT.get() + 1);
    }
    // SAFETY: the callbacks can't fail, and the library is never unloaded.
    unsafe {
        pg_sys::CacheRegisterRelcacheCallback(Some(on_relation), Datum::null());
        // A database's owner is a member of pg_database_owner.
        for cache in [AUTHOID, AUTHMEMROLEMEM, DATABASEOID] {
            pg_sys::CacheRegisterSyscacheCallback(cache as i32, Some(on_role), Datum::null());
        }
    }
}

/// How many changes we have heard of.
#[inline]
pub fn count() -> u64 {
    COUNT.get()
}

/// The invalid OID stands for all relations.
pub fn forget(relation: Oid) {
    COUNT.set(COUNT.get() + 1);
    FACTS.with_borrow_mut(|facts| match relation {
        Oid::INVALID => facts.clear(),
        _ => _ = facts.remove(&relation.to_u32()),
    });
    DULL.with(|all| match relation {
        Oid::INVALID => all.iter().for_each(|each| each.set(0)),
        _ => all[place(relation)].set(0),
    });
}

pub fn recall<T: Any>(relation: Oid) -> Option<Rc<T>> {
    FACTS.with_borrow(|facts| {
        facts.get(&relation.to_u32())?.iter().find_map(|fact| Rc::clone(fact).downcast().ok())
    })
}

/// Keeps a fact until its relation changes. `since` is the `count` from before it was looked up,
/// as it may be out of date already.
pub fn remember<T: Any>(relation: Oid, since: u64, fact: Rc<T>) {
    if since == count() {
        FACTS.with_borrow_mut(|facts| facts.entry(relation.to_u32()).or_default().push(fact));
    }
}

/// What `find` says of a relation, or said since its last change.
pub fn remembered<T: Any>(relation: Oid, find: impl FnOnce() -> T) -> Rc<T> {
    recall(relation).unwrap_or_else(|| {
        let (since, fact) = (count(), Rc::new(find()));
        remember(relation, since, Rc::clone(&fact));
        fact
    })
}

/// Remembers it if `is_dull` says that a query of the relation needs no look before it is planned.
pub fn note_if_dull(relation: Oid, is_dull: impl FnOnce() -> bool) {
    let since = count();
    if is_dull() && since == count() {
        DULL.with(|all| all[place(relation)].set(relation.to_u32()));
    }
}

#[inline]
pub fn is_known_dull(relation: Oid) -> bool {
    DULL.with(|all| all[place(relation)].get() == relation.to_u32())
}
