//! The entries that a row has in an ordered index.
//!
//! An entry's key is the index's storage id and the key columns, and its value is the row id. Unless the key alone must
//! be unique, the row id is also appended to it.

use smallvec::SmallVec;
use tarn_format::{RowId, key};
use tarn_sql::catalog::{Index, Relation};
use tarn_sql::expr::{Callee, Expr};
use tarn_types::{Error, Result, Value, encode_key, quote_identifier};

use super::{about, show_values};
use crate::Context;
use crate::eval::evaluate_permitted;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub key: Vec<u8>,
    /// How much of the key no other row may share, if the index forbids that for this row.
    pub unique_bytes: Option<usize>,
}

impl Entry {
    /// Whether the key is the same for any row with these values, so that writing it needs its lock.
    pub fn is_exclusive(&self) -> bool {
        self.unique_bytes == Some(self.key.len())
    }
}

/// Whether the index keeps these key values without a row id after them.
pub(super) fn is_exclusive(index: &Index, has_null: bool) -> bool {
    index.unique && !index.deferrable && (!has_null || index.nulls_not_distinct)
}

pub fn key_values(cx: &Context, index: &Index, row: &[Value]) -> Result<Vec<Value>> {
    index.keys.iter().map(|key| evaluate_permitted(cx, &key.expr, row, &[])).collect()
}

pub fn entries(cx: &Context, index: &Index, id: RowId, row: &[Value]) -> Result<SmallVec<[Entry; 1]>> {
    let mut entries = SmallVec::new();
    if let Some(predicate) = &index.predicate
        && !evaluate_permitted(cx, predicate, row, &[])?.is_true()
    {
        return Ok(entries);
    }
    let (mut key, mut has_null) = (Vec::with_capacity(48), false);
    key.extend(key::prefix(index.storage));
    for part in &index.keys {
        let computed;
        let value = match part.attribute() {
            Some(attribute) => &row[usize::from(attribute) - 1],
            None => {
                computed = evaluate_permitted(cx, &part.expr, row, &[])?;
                &computed
            }
        };
        has_null |= value.is_null();
        encode_key(value, part.descending, part.nulls_first, &mut key);
    }
    let unique_bytes = (index.unique && (!has_null || index.nulls_not_distinct)).then_some(key.len());
    if !is_exclusive(index, has_null) {
        key.extend(id.0.to_be_bytes());
    }
    entries.push(Entry { key, unique_bytes });
    Ok(entries)
}

/// Whoever adds entries must be allowed to call the index's routines. Removing entries needs no such privilege.
pub fn require_index_routines(cx: &Context, index: &Index) -> Result<()> {
    let mut routines = Vec::new();
    for expr in index.keys.iter().filter(|key| key.attribute().is_none()).map(|key| &key.expr).chain(&index.predicate) {
        expr.each(&mut |part| {
            if let Expr::Call(call) = part
                && let Callee::Routine(routine) = call.callee
            {
                routines.push(routine);
            }
        });
    }
    routines.into_iter().try_for_each(|routine| crate::access::require_execute(cx, routine))
}

/// Whether an update changes a column that a foreign key could refer to.
pub fn changes_keys(table: &Relation, old: &[Value], new: &[Value]) -> bool {
    let indexes = table.indexes.iter().filter(|index| index.unique && index.predicate.is_none());
    let mut positions = indexes.flat_map(|index| &index.keys).filter_map(|key| Some(usize::from(key.attribute()?) - 1));
    positions.any(|position| !old[position].identical(&new[position]))
}

/// `(a, b)=(1, 2)`.
pub fn describe_key(cx: &Context, table: &Relation, index: &Index, row: &[Value]) -> String {
    let name = |key: &tarn_sql::catalog::IndexKey| match key.attribute() {
        Some(attribute) => quote_identifier(&table.column(attribute).name).to_string(),
        None => tarn_sql::deparse::expression(cx, &key.expr, Some(table), &|_| String::new()),
    };
    let values =
        key_values(cx, index, row).unwrap_or_default().into_iter().zip(index.keys.iter().map(|key| key.expr.ty().oid));
    format!("({})=({})", index.keys.iter().map(name).collect::<Vec<_>>().join(", "), show_values(cx, values))
}

pub fn unique_violation(cx: &Context, table: &Relation, index: &Index, row: &[Value]) -> Error {
    let error = err!(UNIQUE_VIOLATION, "duplicate key value violates unique constraint \"{}\"", index.name)
        .constraint(&index.name);
    about(cx, table, &super::key_columns(index), error, || {
        format!("Key {} already exists.", describe_key(cx, table, index, row))
    })
}
