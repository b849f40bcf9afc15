//! A GRANT or REVOKE that names a function of ours as it was before it gained an argument.

use std::ffi::CStr;

use pgrx::pg_sys::{self, NodeTag, ObjectType, ObjectWithArgs, Oid};
use pgrx::{PgMemoryContexts, is_a};

use super::event::Event;
use crate::pg::catalog::{self, expr::cells};

/// Adds `last` to the argument types of `function` in a command that is yet to run, wherever they
/// name nothing without it, and our function with it. PostgreSQL checks the caller's rights later.
pub fn complete(event: &Event, function: &CStr, last: Oid) {
    // SAFETY: the node is read as what its tag says, and these kinds of object are each an
    // ObjectWithArgs, whose name is a list of strings. A command may change its tree, since
    // PostgreSQL runs a copy of one that is cached. What we add is in the tree's own memory.
    unsafe {
        let tree = event.0.parsetree;
        if !is_a(tree, NodeTag::T_GrantStmt) {
            return;
        }
        let grant = &*tree.cast::<pg_sys::GrantStmt>();
        if grant.targtype != pg_sys::GrantTargetType::ACL_TARGET_OBJECT
            || !matches!(grant.objtype, ObjectType::OBJECT_FUNCTION | ObjectType::OBJECT_ROUTINE)
        {
            return;
        }
        let find = |named: &mut _| pg_sys::LookupFuncWithArgs(grant.objtype, named, true);
        for named in cells::<ObjectWithArgs>(grant.objects).map(|named| &mut *named) {
            let name = cells::<pg_sys::String>(named.objname).last();
            if name.is_some_and(|name| CStr::from_ptr((*name).sval) == function)
                && find(named) == Oid::INVALID
            {
                let mut memory = PgMemoryContexts::For(pg_sys::GetMemoryChunkContext(tree.cast()));
                let objargs = memory.switch_to(|_| {
                    let added = pg_sys::makeTypeNameFromOid(last, -1);
                    pg_sys::lappend(pg_sys::list_copy(named.objargs), added.cast())
                });
                // The arguments' modes only help to find a procedure.
                let objfuncargs = std::ptr::null_mut();
                let mut longer = ObjectWithArgs { objargs, objfuncargs, ..*named };
                if catalog::is_our_c_function(find(&mut longer)) {
                    *named = longer;
                }
            }
        }
    }
}
