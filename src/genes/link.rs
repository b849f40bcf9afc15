//! What a table's CHECK constraints declare about genes.

use std::cell::RefCell;
use std::collections::BTreeMap;

use pgrx::pg_sys::Oid;
use snowflake_arith::genes::gene::GENES;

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
    static REMEMBERED: RefCell<BTreeMap<Vec<u8>, Links>> = RefCell::default();
}

/// `gene = gene_key_shard(key)` in a CHECK, or the same with `gene_shard` or `gene_hash`.
#[derive(Clone, Copy)]
pub struct Declaration {
    pub gene: i16,
    pub key: GeneColumn,
}

/// A column that has the gene of another.
#[derive(Clone, Copy, PartialEq)]
pub struct Partner {
    pub column: GeneColumn,
    /// If set, it has that gene only where its value is at least this.
    pub from: Option<i64>,
}

#[derive(Clone, Default)]
pub struct Links {
    pub(super) ids: Vec<Link>,
    pub(super) genes: Vec<Declaration>,
}

impl Links {
    /// `schema` is the extension's.
    pub fn read(checks: &[Check], schema: Oid) -> Self {
        let mut all = Links::default();
        for Links { ids, genes } in checks.iter().map(|&check| Self::in_check(check, schema)) {
            all.ids.extend(ids);
            all.genes.extend(genes);
        }
        all
    }

    fn in_check(check: Check, schema: Oid) -> Self {
        if let Some(links) = REMEMBERED.with_borrow(|all| all.get(check.stored()).cloned()) {
            return links;
        }
        let mut links = Links::default();
        if let Some(expr) = check.parse() {
            links.collect(expr, Exempt::None, schema);
        }
        if check.stored().len() <= MAX_REMEMBERED_BYTES {
            REMEMBERED.with_borrow_mut(|all| {
                if all.len() == MAX_REMEMBERED {
                    all.clear();
                }
                all.insert(check.stored().to_vec(), links.clone());
            });
        }
        links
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
            Shape::Equal(left, right) if exempt == Exempt::None => {
                let declared = |gene: Expr, key| {
                    let key = Reading::of(key, schema).filter(|key| key.shards == GENES)?;
                    let (gene, key) = (gene.column()?.number, GeneColumn::of(key)?);
                    (gene > 0 && gene != key.number).then_some(Declaration { gene, key })
                };
                self.genes.extend(declared(left, right).or_else(|| declared(right, left)));
            }
            _ => {
                if let Some(Called::Matches { id, key }) = called(check, schema)
                    && let Some(id) = GeneColumn::of(Reading::whole(id, Form::Id))
                {
                    let key = GeneColumn::of(Reading::of_key(key, schema));
                    let key = key.filter(|key| key.number != id.number);
                    self.ids.push(Link { id, key, exempt });
                }
            }
        }
    }

    pub fn has_id(&self, column: i16) -> bool {
        self.ids.iter().any(|link| link.id.number == column)
    }

    /// `starts`, and then all the columns that `gene_matches` ties to them, directly or not.
    /// `lowest` gives the lowest value that a column can have, if it has a range.
    pub fn partners(
        &self,
        starts: impl IntoIterator<Item = GeneColumn>,
        is_not_null: impl Fn(i16) -> bool,
        lowest: impl Fn(i16) -> Option<i64>,
    ) -> Vec<Partner> {
        let mut partners =
            Vec::from_iter(starts.into_iter().map(|column| Partner { column, from: None }));
        let mut next = 0;
        while let Some(&Partner { column: near, from }) = partners.get(next) {
            next += 1;
            for link in self.ids.iter().filter(|_| from.is_none()) {
                let far = match link.key {
                    Some(key) if key == near => link.id,
                    Some(key) if link.id == near => key,
                    _ => continue,
                };
                // A NULL passes any CHECK, and sits in the first partition.
                if !is_not_null(near.number) || !is_not_null(far.number) {
                    continue;
                }
                let from = match link.exempt {
                    Exempt::None => None,
                    // A range partition has no nulls.
                    Exempt::Below { column, bound } if lowest(column) >= Some(bound) => None,
                    Exempt::Below { column, bound } if column == far.number => Some(bound),
                    _ => continue,
                };
                let is_known = |p: &Partner| p.column == far && p.from <= from;
                if !partners.iter().any(is_known) {
                    partners.push(Partner { column: far, from });
                }
            }
        }
        partners
    }

    /// The keys that a new ID for a column of `table` can take its gene from. There is at
    /// least one. Those that are not null in a row agree, unless it `has_choice`.
    pub fn keys_for(&self, table: Oid, id: i16) -> Result<Vec<GeneColumn>> {
        let name = |number| catalog::column_name(table, number);
        let links = || self.ids.iter().filter(|link| link.id.number == id);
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

    /// The key from which a new row gets its value in a column of `table`, if that is a gene column.
    pub fn key_of_gene(&self, table: Oid, column: i16) -> Result<Option<GeneColumn>> {
        let mut keys = self.genes.iter().filter(|it| it.gene == column).map(|it| it.key).peekable();
        let Some(&first) = keys.peek() else { return Ok(None) };
        let stored = keys.find(|key| !catalog::is_generated(table, key.number));
        stored
            .map(Some)
            .ok_or_else(|| Error::generated_key(&catalog::column_name(table, first.number)))
    }

    /// Whether it depends on the row which of several keys an ID must match.
    pub fn has_choice(&self, id: i16, keys: &[GeneColumn]) -> bool {
        keys.iter().any(|key| *key != keys[0])
            && self.ids.iter().any(|link| link.id.number == id && link.exempt == Exempt::Unknown)
    }

    /// The one column that holds IDs and is not the key of another, as the ID of an item's
    /// order is.
    pub fn own_id(&self) -> Result<i16> {
        let is_key = |id| self.ids.iter().any(|link| link.key == Some(id));
        let mut ids = self.ids.iter().map(|link| link.id).filter(|&id| !is_key(id));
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
