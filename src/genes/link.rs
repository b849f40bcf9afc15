//! What a table's CHECK constraints declare about genes.

use std::cell::RefCell;
use std::collections::BTreeMap;

use pgrx::pg_sys::Oid;

use super::functions::{Called, called};
use super::reading::{Form, Reading};
use crate::errors::{Error, Result};
use crate::pg::backend;
use crate::pg::catalog::expr::{Expr, Shape};
use crate::pg::catalog::{self, Check};

/// A column, and the way in which it holds a gene.
#[derive(Clone, Copy, PartialEq)]
pub struct GeneColumn {
    pub number: i16,
    pub form: Form,
}

impl GeneColumn {
    /// `None` unless it is an ordinary column that is read.
    pub fn of(reading: Reading) -> Option<Self> {
        let number = reading.subject.column()?.number;
        (number > 0).then_some(GeneColumn { number, form: reading.form })
    }
}

/// The rows for which a CHECK doesn't insist on its `gene_matches`.
#[derive(Clone, Copy, PartialEq)]
pub enum Exempt {
    None,
    /// Those in which a column is below a bound, or null.
    Below {
        column: i16,
        bound: i64,
    },
    /// Some that we can't tell from the others.
    Unknown,
}

/// A `gene_matches(id, key)` in a CHECK.
#[derive(Clone, Copy)]
pub struct Link {
    pub id: GeneColumn,
    /// `None` if the key is an expression of another form than those that we know.
    pub key: Option<GeneColumn>,
    pub exempt: Exempt,
}

/// The most CHECKs that a backend remembers, and the longest.
const MAX_REMEMBERED: usize = 256;
const MAX_REMEMBERED_BYTES: usize = 8192;

thread_local! {
    /// The links of recent CHECKs, since parsing one costs a tenth of an INSERT. They are
    /// found by the stored expression, from which alone they follow, so none goes stale.
    /// That text is long, and is compared sooner than it is hashed.
    static REMEMBERED: RefCell<BTreeMap<Vec<u8>, Vec<Link>>> = RefCell::default();
}

pub struct Links(pub(super) Vec<Link>);

impl Links {
    /// `schema` is the extension's.
    pub fn read(checks: &[Check], schema: Oid) -> Self {
        Links(checks.iter().flat_map(|&check| Self::in_check(check, schema)).collect())
    }

    fn in_check(check: Check, schema: Oid) -> Vec<Link> {
        if let Some(links) = REMEMBERED.with_borrow(|all| all.get(check.stored()).cloned()) {
            return links;
        }
        let mut links = Links(Vec::new());
        if let Some(expr) = check.parse() {
            links.collect(expr, Exempt::None, schema);
        }
        if check.stored().len() <= MAX_REMEMBERED_BYTES {
            REMEMBERED.with_borrow_mut(|all| {
                if all.len() == MAX_REMEMBERED {
                    all.clear();
                }
                all.insert(check.stored().to_vec(), links.0.clone());
            });
        }
        links.0
    }

    fn collect(&mut self, check: Expr, exempt: Exempt, schema: Oid) {
        backend::check_stack_depth();
        match check.shape() {
            Shape::And(arms) => arms.for_each(|arm| self.collect(arm, exempt, schema)),
            Shape::Or(arms) => {
                let bound = arms.clone().exactly().and_then(|[a, b]| below(a).or(below(b)));
                let exempt = bound.filter(|_| exempt == Exempt::None).unwrap_or(Exempt::Unknown);
                arms.for_each(|arm| self.collect(arm, exempt, schema));
            }
            _ => {
                if let Some(Called::Matches { id, key }) = called(check, schema)
                    && let Some(id) = GeneColumn::of(Reading::whole(id, Form::Id))
                {
                    let key = GeneColumn::of(Reading::of_key(key, schema));
                    let key = key.filter(|key| key.number != id.number);
                    self.0.push(Link { id, key, exempt });
                }
            }
        }
    }

    pub fn has_id(&self, column: i16) -> bool {
        self.0.iter().any(|link| link.id.number == column)
    }

    /// The keys that a new ID for a column of `table` can take its gene from. There is at
    /// least one. Those that are not null in a row agree, unless it `has_choice`.
    pub fn keys_for(&self, table: Oid, id: i16) -> Result<Vec<GeneColumn>> {
        let name = |number| catalog::column_name(table, number);
        let links = || self.0.iter().filter(|link| link.id.number == id);
        let mut keys: Vec<GeneColumn> = links().filter_map(|link| link.key).collect();
        let may_need_other =
            links().any(|link| link.key.is_none() && link.exempt == Exempt::Unknown);
        let first = match keys.first().filter(|_| !may_need_other) {
            Some(key) => key.number,
            None if links().next().is_some() => return Err(Error::unusable_key(&name(id))),
            None => return Err(Error::no_gene_check(&name(id))),
        };
        keys.retain(|key| !catalog::is_generated(table, key.number));
        if keys.is_empty() { Err(Error::generated_key(&name(first))) } else { Ok(keys) }
    }

    /// Whether it depends on the row which of several keys an ID must match.
    pub fn has_choice(&self, id: i16, keys: &[GeneColumn]) -> bool {
        keys.iter().any(|key| *key != keys[0])
            && self.0.iter().any(|link| link.id.number == id && link.exempt == Exempt::Unknown)
    }

    /// The one column that holds IDs and is not the key of another, as the ID of an item's
    /// order is.
    pub fn own_id(&self) -> Result<i16> {
        let is_key = |id| self.0.iter().any(|link| link.key == Some(id));
        let mut ids = self.0.iter().map(|link| link.id).filter(|&id| !is_key(id));
        let first = ids.next().ok_or_else(Error::no_id_to_assign)?;
        if ids.all(|id| id == first) { Ok(first.number) } else { Err(Error::many_ids_to_assign()) }
    }
}

/// What `column < constant` or `column <= constant` exempts.
fn below(condition: Expr) -> Option<Exempt> {
    let (column, bound) = match condition.shape() {
        Shape::Less(column, bound) => (column, bound.integer()?),
        Shape::AtMost(column, last) => (column, last.integer()?.checked_add(1)?),
        _ => return None,
    };
    Some(Exempt::Below { column: column.column()?.number, bound })
}
