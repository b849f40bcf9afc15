//! The command that an event trigger has fired for, where it is about sequences.

use std::ffi::CStr;

use pgrx::is_a;
use pgrx::pg_sys::{self, NodeTag, ObjectType, Oid};

use crate::pg::catalog::expr::cells;
use crate::pg::datum::call::Call;
use crate::pg::storage::relation;

#[derive(Clone, Copy)]
pub enum Command {
    Create,
    /// ALTER SEQUENCE with RESTART.
    Restart,
    /// Any other form of it, except those that rename or move.
    Alter,
    Comment,
    Drop,
}

/// The event `ddl_command_start` or `ddl_command_end`.
#[derive(Clone, Copy)]
pub enum Moment {
    Before,
    After,
}

pub struct Event<'a>(pub(in crate::pg) &'a pg_sys::EventTriggerData);

impl<'a> Event<'a> {
    /// `None` unless the call is from an event trigger.
    pub fn of(call: &'a Call) -> Option<Self> {
        // SAFETY: a call's context is null or a node, and the tag says which.
        unsafe {
            let context = (*call.0).context;
            is_a(context, NodeTag::T_EventTriggerData).then(|| Event(&*context.cast()))
        }
    }

    pub(in crate::pg) fn moment(&self) -> Option<Moment> {
        // SAFETY: an event's name is a C string.
        match unsafe { CStr::from_ptr(self.0.event) }.to_bytes() {
            b"ddl_command_start" => Some(Moment::Before),
            b"ddl_command_end" => Some(Moment::After),
            _ => None,
        }
    }

    /// Calls `visit` for each relation that the command names as a sequence, and that exists.
    /// Nothing is locked, and before the command nothing is known of the caller's rights.
    pub fn for_each_sequence<E>(
        &self,
        mut visit: impl FnMut(Moment, Command, Oid) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some(moment) = self.moment() else { return Ok(()) };
        // SAFETY: each node is read as what its tag says, and a sequence is named by a list
        // of strings.
        unsafe {
            let mut named = |command, name: *mut pg_sys::RangeVar| {
                resolve(&*name).map_or(Ok(()), |oid| visit(moment, command, oid))
            };
            let tree = self.0.parsetree;
            if is_a(tree, NodeTag::T_CreateSeqStmt) {
                named(Command::Create, (*tree.cast::<pg_sys::CreateSeqStmt>()).sequence)?;
            } else if is_a(tree, NodeTag::T_AlterSeqStmt) {
                let alter = &*tree.cast::<pg_sys::AlterSeqStmt>();
                let restarts = cells::<pg_sys::DefElem>(alter.options)
                    .any(|option| CStr::from_ptr((*option).defname) == c"restart");
                named(if restarts { Command::Restart } else { Command::Alter }, alter.sequence)?;
            } else if is_a(tree, NodeTag::T_AlterTableStmt) {
                named(Command::Alter, (*tree.cast::<pg_sys::AlterTableStmt>()).relation)?;
            } else if is_a(tree, NodeTag::T_CommentStmt)
                && let comment = &*tree.cast::<pg_sys::CommentStmt>()
                && comment.objtype == ObjectType::OBJECT_SEQUENCE
            {
                named(Command::Comment, pg_sys::makeRangeVarFromNameList(comment.object.cast()))?;
            } else if is_a(tree, NodeTag::T_DropStmt)
                && let drop = &*tree.cast::<pg_sys::DropStmt>()
                && drop.removeType == ObjectType::OBJECT_SEQUENCE
            {
                for name in cells(drop.objects) {
                    named(Command::Drop, pg_sys::makeRangeVarFromNameList(name))?;
                }
            }
        }
        Ok(())
    }
}

/// Unlike RangeVarGetRelid, this needs no privilege on the schema, as some commands don't.
///
/// # Safety
/// `name` comes from the parser.
pub(in crate::pg) unsafe fn resolve(name: &pg_sys::RangeVar) -> Option<Oid> {
    // SAFETY: the caller's promise. The lookup returns the invalid OID if there is none.
    unsafe {
        if name.schemaname.is_null() {
            return relation::valid(pg_sys::RelnameGetRelid(name.relname));
        }
        let schema = relation::schema(CStr::from_ptr(name.schemaname))?;
        relation::find(schema, CStr::from_ptr(name.relname))
    }
}
