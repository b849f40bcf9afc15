//! The event trigger by which partitions follow their parent's row security and privileges.
//!
//! It only reads the command, which SQL can't, so most commands cost no query.

use pgrx::pg_extern;
use pgrx::pg_sys::Oid;

use crate::errors::Error;
use crate::pg::backend::role;
use crate::pg::commands::access::{self, Change};
use crate::pg::commands::event::Event;
use crate::pg::datum::call::Call;
use crate::pg::datum::outcome::Outcome;

#[pg_extern(sql = false)]
fn guard_partitions(call: Call) -> Outcome {
    let changes = Event::of(&call).map(|event| access::changes(&event));
    changes
        .ok_or_else(Error::not_an_event_trigger)
        .and_then(|changes| {
            changes.into_iter().filter(needs_a_look).map(statement).try_for_each(access::run)
        })
        .map_err(Error::without_our_calls)
        .into()
}

/// A role that may not use our schema would get an error from the statement. That is right if
/// it could otherwise leave a shard open, but must not stop its work on other tables.
fn needs_a_look(&(table, _): &(Option<Oid>, Change)) -> bool {
    role::may_use(c"snowflake_internal") || access::is_about_guarded_tree(table)
}

fn statement((table, change): (Option<Oid>, Change)) -> String {
    let table = table.map_or(String::new(), |table| format!("'{}',", table.to_u32()));
    let (function, arguments) = match change {
        Change::Created => ("after_create", table),
        Change::Attached => ("after_attach", table),
        Change::RowSecurity { is_disabled, is_unforced } => {
            ("after_row_security", format!("{table} {is_disabled}, {is_unforced},"))
        }
        Change::NewOwner => ("after_new_owner", table),
        Change::Detaching { child, is_concurrent } => {
            ("before_detach", format!("{table} '{}', {is_concurrent},", child.to_u32()))
        }
        Change::Validating(name) => {
            let hex: String = name.to_bytes().iter().map(|byte| format!("{byte:02x}")).collect();
            ("before_key_check", format!("{table} '{hex}',"))
        }
        Change::Granted => ("after_grant", table),
        Change::Revoked { roles, privileges } => {
            let roles: Vec<String> = roles.iter().map(|role| role.to_u32().to_string()).collect();
            let (roles, privileges) = (roles.join(","), privileges.join(","));
            ("after_revoke", format!("{table} '{{{roles}}}', '{{{privileges}}}',"))
        }
    };
    // Beside its other jobs, pg_restore would deadlock on our locks. A dump has the row
    // security and the privileges of each partition anyway.
    format!(
        "SELECT snowflake_internal.{function}({arguments} pg_catalog.current_setting('search_path'))
         WHERE pg_catalog.current_setting('application_name') OPERATOR(pg_catalog.<>) 'pg_restore'"
    )
}
