//! The current role's rights, and running a statement as another role, as REFRESH MATERIALIZED
//! VIEW does for a view's owner.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Oid};

use super::user_code;
use crate::errors::{Error, Result};
use crate::pg::datum::{OwnedText, Text};

/// Whether the current role has CREATE on a schema.
pub fn may_create_in(schema: &CStr) -> bool {
    has_on_schema(existing(schema), pg_sys::ACL_CREATE)
}

/// Whether the current role has USAGE on a schema.
pub fn may_use(schema: &CStr) -> bool {
    has_on_schema(existing(schema), pg_sys::ACL_USAGE)
}

fn existing(schema: &CStr) -> Oid {
    // SAFETY: a catalog lookup, which raises an error if there is no such schema.
    unsafe { pg_sys::get_namespace_oid(schema.as_ptr(), false) }
}

pub(in crate::pg) fn has_on_schema(schema: Oid, privilege: u32) -> bool {
    // SAFETY: a catalog lookup, which raises an error if there is no such schema.
    unsafe {
        let (role, privilege) = (pg_sys::GetUserId(), privilege as pg_sys::AclMode);
        #[cfg(feature = "before_16")]
        let result = pg_sys::pg_namespace_aclcheck(schema, role, privilege);
        #[cfg(not(feature = "before_16"))]
        let result = pg_sys::object_aclcheck(pg_sys::NamespaceRelationId, schema, role, privilege);
        result == pg_sys::AclResult::ACLCHECK_OK
    }
}

/// Whether the current role has the privileges of a schema's owner, who may drop all that is in it.
pub fn owns_schema(schema: Oid) -> bool {
    // SAFETY: a catalog lookup, which raises an error if there is no such schema.
    unsafe {
        #[cfg(feature = "before_16")]
        return pg_sys::pg_namespace_ownercheck(schema, pg_sys::GetUserId());
        #[cfg(not(feature = "before_16"))]
        return pg_sys::object_ownercheck(pg_sys::NamespaceRelationId, schema, pg_sys::GetUserId());
    }
}

/// Refuses unless the current user both has the role's rights and may become it.
fn check_may_act_as(role: Oid) -> Result<()> {
    // SAFETY: catalog lookups. The first raises an error if there is no such role.
    unsafe {
        let name = CStr::from_ptr(pg_sys::GetUserNameFromId(role, false));
        let caller = pg_sys::GetUserId();
        #[cfg(feature = "before_16")]
        let may_become = pg_sys::is_member_of_role(caller, role);
        #[cfg(not(feature = "before_16"))]
        let may_become = pg_sys::member_can_set_role(caller, role);
        match may_become && pg_sys::has_privs_of_role(caller, role) {
            true => Ok(()),
            false => Err(Error::may_not_act_as(name)),
        }
    }
}

/// Runs a statement with the rights of `role`, and returns its first value, if it has one.
///
/// Whatever code the statement calls can't return to the caller's role, nor leave a setting,
/// a temporary object or a deferred trigger behind for it.
pub fn run_as(role: Oid, statement: Text) -> Result<Option<OwnedText>> {
    check_may_act_as(role)?;
    let restricted = pg_sys::SECURITY_LOCAL_USERID_CHANGE | pg_sys::SECURITY_RESTRICTED_OPERATION;
    let (mut caller, mut context) = (Oid::INVALID, 0);
    // SAFETY: both changes are undone below or, after an error, by the abort.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&mut caller, &mut context);
        pg_sys::SetUserIdAndSecContext(role, context | restricted as i32);
        let settings = pg_sys::NewGUCNestLevel();
        let value = user_code::first_value(statement.bytes())?;
        pg_sys::AtEOXact_GUC(false, settings);
        pg_sys::SetUserIdAndSecContext(caller, context);
        Ok(value.map(OwnedText))
    }
}

/// Lifts FORCE ROW LEVEL SECURITY for tables' owners, as the actions of foreign keys do. It lasts
/// until the role changes back, at the end of `run_as` or of a SECURITY DEFINER function. Outside
/// those it does nothing.
pub fn see_own_rows() {
    let (mut role, mut context) = (Oid::INVALID, 0);
    // SAFETY: whatever has changed the role restores the context with it.
    unsafe {
        if pg_sys::InLocalUserIdChange() {
            pg_sys::GetUserIdAndSecContext(&mut role, &mut context);
            pg_sys::SetUserIdAndSecContext(role, context | pg_sys::SECURITY_NOFORCE_RLS as i32);
        }
    }
}
