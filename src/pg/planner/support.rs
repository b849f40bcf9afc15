//! What the planner asks of a function's support function.

use pgrx::Internal;
use pgrx::pg_sys::{self, NodeTag};

use super::plan::Query;
use crate::pg::catalog::expr::Expr;
use crate::pg::datum::call::Call;

/// A call that the planner offers for simplifying, while it preprocesses a query.
pub struct Simplify<'p> {
    pub query: Query<'p>,
    pub call: Expr<'p>,
}

impl<'p> Simplify<'p> {
    /// `None` for any other request, and for an expression that is not part of a query.
    pub fn of(support: &'p Call) -> Option<Self> {
        // SAFETY: the one argument of a support function is a node, whose tag says which.
        unsafe {
            let node = pgrx::pg_getarg_datum_raw(support.0, 0).cast_mut_ptr::<pg_sys::Node>();
            let request = pgrx::is_a(node, NodeTag::T_SupportRequestSimplify)
                .then(|| &*node.cast::<pg_sys::SupportRequestSimplify>())?;
            request.root.as_ref().filter(|root| !root.parse.is_null())?;
            Some(Simplify { query: Query::new(request.root), call: Expr::new(request.fcall)? })
        }
    }
}

/// The result of a support function that has nothing to say: a null pointer, but not NULL.
pub fn no_answer() -> Internal {
    Internal::from(Some(pg_sys::Datum::null()))
}
