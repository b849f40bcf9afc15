//! Creating, granting and dropping sequences on the caller's behalf.
//!
//! Event triggers see these as the caller's own commands. Their errors are those of
//! `user_code`, so the caller of these functions must hold nothing but memory.

use std::ffi::CStr;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

use crate::errors::Result;
use crate::pg::backend::lock::KeyLock;
use crate::pg::backend::user_code;
use crate::pg::catalog::classes;
use crate::pg::storage::{Name, Relation};

/// A sequence's name, with its schema's.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub schema: &'a CStr,
    pub name: &'a Name,
}

impl Target<'_> {
    /// A statement with the name, quoted, between two pieces of SQL.
    fn statement(self, before: &str, after: &[u8]) -> Vec<u8> {
        let (schema, name) = (self.schema.as_ptr(), self.name.as_ptr());
        // SAFETY: takes two C strings and returns one.
        let quoted = unsafe { CStr::from_ptr(pg_sys::quote_qualified_identifier(schema, name)) };
        [before.as_bytes(), b" ", quoted.to_bytes(), b" ", after].concat()
    }

    /// Creates the sequence. If another transaction has taken the name, this waits for it to
    /// end, and returns false.
    pub fn create(self, options: &str) -> Result<bool> {
        // SAFETY: a catalog lookup, which raises an error if there is no such schema.
        let schema = unsafe { pg_sys::get_namespace_oid(self.schema.as_ptr(), false) };
        let lock = KeyLock::take(schema, self.name.to_bytes());
        if let Some(rival) = classes::holder_of(schema, self.name)? {
            drop(lock);
            Relation::open(rival, pg_sys::AccessShareLock);
            return Ok(false);
        }
        // After an error, the lock is left to the abort.
        let lock = ManuallyDrop::new(lock);
        user_code::execute(&self.statement("CREATE SEQUENCE", options.as_bytes()))?;
        drop(ManuallyDrop::into_inner(lock));
        Ok(true)
    }

    /// Takes back whatever ALTER DEFAULT PRIVILEGES did to a sequence that we have just made.
    pub fn make_private(self, oid: Oid) -> Result<()> {
        let Some(roles) = roles_in_acl(oid) else { return Ok(()) };
        user_code::execute(&self.statement("REVOKE ALL ON SEQUENCE", &roles))?;
        user_code::execute(&self.statement("GRANT ALL ON SEQUENCE", b"TO CURRENT_USER"))
    }

    /// Lets whoever owns the database read the sequence, as pg_dump must.
    pub fn show_to_database_owner(self) -> Result<()> {
        run_outside_script(&self.statement("GRANT SELECT ON SEQUENCE", b"TO pg_database_owner"))
    }

    pub fn remove(self) -> Result<()> {
        user_code::execute(&self.statement("DROP SEQUENCE", b""))
    }
}

/// Runs a statement as if no extension's script were running. A grant in such a script counts
/// as one that the extension came with, and pg_dump leaves it out.
pub fn run_outside_script(statement: &[u8]) -> Result<()> {
    // SAFETY: writes a global, which the script's end resets even after an error.
    unsafe {
        let was_in_script = (&raw mut pg_sys::creating_extension).replace(false);
        let result = user_code::execute(statement);
        pg_sys::creating_extension = was_in_script;
        result
    }
}

/// The FROM clause of a REVOKE from everyone. `None` if the privileges are the built-in ones.
fn roles_in_acl(relation: Oid) -> Option<Vec<u8>> {
    const CACHE: i32 = SysCacheIdentifier::RELOID as i32;
    let (mut null, mut roles, mut clause) = (true, null_mut(), b"FROM PUBLIC".to_vec());
    // SAFETY: catalog lookups. The list is copied before the tuple is released.
    unsafe {
        let tuple = pg_sys::SearchSysCache1(CACHE, relation.into()).as_mut()?;
        let acl =
            pg_sys::SysCacheGetAttr(CACHE, tuple, pg_sys::Anum_pg_class_relacl as i16, &mut null);
        let acl = (!null).then(|| pg_sys::pg_detoast_datum_copy(acl.cast_mut_ptr()));
        pg_sys::ReleaseSysCache(tuple);
        for i in 0..pg_sys::aclmembers(acl?.cast(), &mut roles) as usize {
            let name = pg_sys::quote_identifier(pg_sys::GetUserNameFromId(*roles.add(i), false));
            clause.extend([b", ", CStr::from_ptr(name).to_bytes()].concat());
        }
    }
    Some(clause)
}
