//! The command that an event trigger has fired for, where it changes who may use a partition.

use std::ffi::{CStr, CString};

use pgrx::pg_sys::{self, AlterTableType, ConstrType, NodeTag, Oid};

use super::event::{Event, Moment, resolve};
use crate::errors::Result;
use crate::pg::backend::user_code;
use crate::pg::catalog;
use crate::pg::catalog::expr::cells;

/// What happens to the table that a command names. `Created` and `Granted` come without one.
pub enum Change {
    /// Tables have been created, which may be partitions.
    Created,
    /// It has become a partition.
    Attached,
    /// A partitioned table's row security has been set.
    RowSecurity {
        is_disabled: bool,
        is_unforced: bool,
    },
    NewOwner,
    /// This and the next are yet to happen, and the caller may lack the right to them.
    Detaching {
        child: Oid,
        is_concurrent: bool,
    },
    /// A constraint is to be checked against the rows of a partitioned table or a partition.
    /// No name stands for a new foreign key.
    Validating(CString),
    Granted,
    /// On a partitioned table as a whole. The invalid OID stands for PUBLIC, and no privilege
    /// for all. The names of privileges are PostgreSQL's, since the command has succeeded.
    Revoked {
        roles: Vec<Oid>,
        privileges: Vec<String>,
    },
}

type Changes = Vec<(Option<Oid>, Change)>;

/// What a command has changed, or at `ddl_command_start` is about to.
pub fn changes(event: &Event) -> Changes {
    let tree = event.0.parsetree;
    // SAFETY: each node is read as what its tag says. A CreateForeignTableStmt starts with
    // a CreateStmt.
    unsafe {
        match (*tree).type_ {
            NodeTag::T_AlterTableStmt if matches!(event.moment(), Some(Moment::Before)) => {
                about_to_alter(&*tree.cast())
            }
            NodeTag::T_CreateStmt | NodeTag::T_CreateForeignTableStmt
                if !(*tree.cast::<pg_sys::CreateStmt>()).partbound.is_null() =>
            {
                vec![(None, Change::Created)]
            }
            NodeTag::T_CreateSchemaStmt
                if !(*tree.cast::<pg_sys::CreateSchemaStmt>()).schemaElts.is_null() =>
            {
                vec![(None, Change::Created)]
            }
            NodeTag::T_AlterTableStmt => altered(&*tree.cast()),
            NodeTag::T_GrantStmt => granted_or_revoked(&*tree.cast()),
            _ => Vec::new(),
        }
    }
}

fn is_partitioned(table: Oid) -> bool {
    // SAFETY: a catalog lookup that takes any OID.
    unsafe { pg_sys::get_rel_relkind(table) as u8 == pg_sys::RELKIND_PARTITIONED_TABLE }
}

/// # Safety
/// `name` comes from the parser.
unsafe fn partitioned_table(name: *mut pg_sys::RangeVar) -> Option<Oid> {
    // SAFETY: the caller's promise.
    unsafe { resolve(&*name) }.filter(|&table| is_partitioned(table))
}

/// # Safety
/// `statement` comes from the parser.
unsafe fn about_to_alter(statement: &pg_sys::AlterTableStmt) -> Changes {
    // SAFETY: its list holds AlterTableCmds, whose subtype says what their other fields are. The
    // lookups take any OID.
    unsafe {
        // A move runs restricted, and checks only keys that have held all along.
        let Some(table) = resolve(&*statement.relation).filter(|&table| {
            (is_partitioned(table) || pg_sys::get_rel_relispartition(table))
                && !pg_sys::InSecurityRestrictedOperation()
        }) else {
            return Vec::new();
        };
        let is_checked_key = |constraint: *mut pg_sys::Constraint| {
            (*constraint).contype == ConstrType::CONSTR_FOREIGN && !(*constraint).skip_validation
        };
        let new_key = || Change::Validating(CString::default());
        cells::<pg_sys::AlterTableCmd>(statement.cmds)
            .filter_map(|command| match (*command).subtype {
                AlterTableType::AT_DetachPartition => {
                    let detach = &*(*command).def.cast::<pg_sys::PartitionCmd>();
                    let (child, is_concurrent) = (resolve(&*detach.name)?, detach.concurrent);
                    Some(Change::Detaching { child, is_concurrent })
                }
                AlterTableType::AT_ValidateConstraint => {
                    Some(Change::Validating(CStr::from_ptr((*command).name).into()))
                }
                AlterTableType::AT_AddConstraint => {
                    is_checked_key((*command).def.cast()).then(new_key)
                }
                // Without a default, a new column is null, and needs no check.
                AlterTableType::AT_AddColumn => {
                    let column = &*(*command).def.cast::<pg_sys::ColumnDef>();
                    let constraints = || cells::<pg_sys::Constraint>(column.constraints);
                    let is_filled = constraints().any(|it| !(*it).raw_expr.is_null());
                    (is_filled && constraints().any(is_checked_key)).then(new_key)
                }
                _ => None,
            })
            .map(|change| (Some(table), change))
            .collect()
    }
}

/// # Safety
/// `statement` comes from the parser.
unsafe fn altered(statement: &pg_sys::AlterTableStmt) -> Changes {
    // SAFETY: its list holds AlterTableCmds, and that of an ATTACH has a PartitionCmd.
    unsafe {
        let Some(table) = partitioned_table(statement.relation) else { return Vec::new() };
        let find =
            |kind| cells::<pg_sys::AlterTableCmd>(statement.cmds).find(|&c| (*c).subtype == kind);
        if let Some(attach) = find(AlterTableType::AT_AttachPartition) {
            let name = (*(*attach).def.cast::<pg_sys::PartitionCmd>()).name;
            return Vec::from_iter(resolve(&*name).map(|child| (Some(child), Change::Attached)));
        }
        let is_disabled = find(AlterTableType::AT_DisableRowSecurity).is_some();
        let is_unforced = find(AlterTableType::AT_NoForceRowSecurity).is_some();
        let is_tightened = find(AlterTableType::AT_EnableRowSecurity).is_some()
            || find(AlterTableType::AT_ForceRowSecurity).is_some();
        let owner = find(AlterTableType::AT_ChangeOwner).map(|_| Change::NewOwner);
        let row_security = (is_disabled || is_unforced || is_tightened)
            .then_some(Change::RowSecurity { is_disabled, is_unforced });
        owner.into_iter().chain(row_security).map(|change| (Some(table), change)).collect()
    }
}

/// # Safety
/// `statement` comes from the parser, and has been carried out.
unsafe fn granted_or_revoked(statement: &pg_sys::GrantStmt) -> Changes {
    if statement.objtype != pg_sys::ObjectType::OBJECT_TABLE {
        return Vec::new();
    }
    if statement.is_grant {
        return vec![(None, Change::Granted)];
    }
    // SAFETY: its lists hold AccessPrivs, which have a name unless they have columns, RoleSpecs
    // and, unless it is about whole schemas, RangeVars.
    unsafe {
        let privileges: Vec<String> = cells::<pg_sys::AccessPriv>(statement.privileges)
            .filter(|&privilege| (*privilege).cols.is_null())
            .map(|privilege| {
                CStr::from_ptr((*privilege).priv_name).to_string_lossy().to_uppercase()
            })
            .collect();
        let is_about_columns = privileges.is_empty() && !statement.privileges.is_null();
        if is_about_columns || statement.targtype != pg_sys::GrantTargetType::ACL_TARGET_OBJECT {
            return Vec::new();
        }
        let roles: Vec<Oid> = cells::<pg_sys::RoleSpec>(statement.grantees)
            .map(|role| match (*role).roletype {
                pg_sys::RoleSpecType::ROLESPEC_PUBLIC => Oid::INVALID,
                _ => pg_sys::get_rolespec_oid(role, true),
            })
            .collect();
        let revoked = || Change::Revoked { roles: roles.clone(), privileges: privileges.clone() };
        let tables = cells(statement.objects).filter_map(|name| partitioned_table(name));
        tables.map(|table| (Some(table), revoked())).collect()
    }
}

/// Asks the SQL function of this name, whatever the caller's privileges on its schema.
pub fn is_about_guarded_tree(table: Option<Oid>) -> bool {
    let named = table.unwrap_or(Oid::INVALID);
    // SAFETY: the function takes an OID, and returns a boolean that is never null.
    let ask = |function| unsafe {
        pg_sys::OidFunctionCall1Coll(function, Oid::INVALID, named.to_u32().into()).value() != 0
    };
    catalog::internal_function(c"is_about_guarded_tree", &[pg_sys::OIDOID]).is_none_or(ask)
}

/// Runs a statement of ours just as if the caller had sent it. Its errors are those of `user_code`.
pub fn run(statement: String) -> Result<()> {
    user_code::execute(statement.as_bytes())
}
