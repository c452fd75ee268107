//! Finds the rows that an exclusion constraint forbids beside a given one.
//!
//! The constraint's index is a B-tree, so only the leading columns that are compared with `=` narrow the search. Their
//! values are locked until the commit: of two transactions whose rows could conflict, the later sees the other's.

use std::ops::Bound;

use tarn_format::{Direction, RowId, key};
use tarn_sql::catalog::{Index, Relation};
use tarn_types::{Result, Value, encode_key};

use super::{IndexCursor, about, describe_key, each_row, entries, fetch_latest, key_values};
use crate::Context;
use crate::eval::evaluate;

/// A row that conflicts with this one, which has the id `own` if it has been written.
pub fn find_excluding(
    cx: &Context,
    table: &Relation,
    index: &Index,
    own: RowId,
    row: &[Value],
) -> Result<Option<RowId>> {
    let values = key_values(cx, index, row)?;
    let Some(entry) = entries(cx, index, own, row)?.pop().filter(|_| !values.iter().any(Value::is_null)) else {
        return Ok(None);
    };
    let equal = index.exclusions.iter().take_while(|test| test.operator_name() == Some("=")).count();
    let mut prefix = key::prefix(index.storage).to_vec();
    for (value, part) in values.iter().zip(&index.keys).take(equal) {
        encode_key(value, part.descending, part.nulls_first, &mut prefix);
    }
    cx.transaction.lock_key(Some(table.oid), &prefix)?;

    // Ranges that may not overlap lie in order along a line, so a new one can meet only its neighbours first.
    let is_line = matches!(values[equal..], [Value::Range(_)]) && index.exclusions[equal].operator_name() == Some("&&");
    let (view, start) = (cx.transaction.latest()?, Bound::Excluded(&entry.key[..]));
    for (from, to, direction) in
        [(Bound::Unbounded, start, Direction::Backward), (start, Bound::Unbounded, Direction::Forward)]
    {
        let mut others = view.scan(index.storage, from, to, direction);
        while let Some((_, value)) = others.next()?.filter(|(key, _)| key.starts_with(&prefix)) {
            let id = IndexCursor::row_id(value)?;
            let Some(other) = fetch_latest(cx, table, id)? else { continue };
            if conflicts(cx, index, &values, key_values(cx, index, &other)?)? {
                return Ok(Some(id));
            }
            if is_line {
                break;
            }
        }
    }
    Ok(None)
}

fn conflicts(cx: &Context, index: &Index, values: &[Value], others: Vec<Value>) -> Result<bool> {
    for ((test, value), other) in index.exclusions.iter().zip(values).zip(others) {
        if !evaluate(cx, test, &[], &[value.clone(), other])?.is_true() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Checks a row that has been written.
pub fn check_exclusion(cx: &Context, table: &Relation, index: &Index, id: RowId, row: &[Value]) -> Result<()> {
    let Some(other) = find_excluding(cx, table, index, id, row)? else { return Ok(()) };
    let other = fetch_latest(cx, table, other)?.unwrap_or_default();
    let error = err!(EXCLUSION_VIOLATION, "conflicting key value violates exclusion constraint \"{}\"", index.name);
    Err(about(cx, table, &super::key_columns(index), error.constraint(&index.name), || {
        let [new, existing] = [row, &other].map(|row| describe_key(cx, table, index, row));
        format!("Key {new} conflicts with existing key {existing}.")
    }))
}

/// Checks every row, once the index is filled.
pub(super) fn check_all(cx: &Context, table: &Relation, index: &Index) -> Result<()> {
    each_row(cx, &cx.transaction.latest()?, table, &mut |id, row| check_exclusion(cx, table, index, id, row))
}
