//! Finds the row that stands in the way of an INSERT … ON CONFLICT.

use tarn_format::RowId;
use tarn_sql::catalog::{Index, Relation};
use tarn_types::{Oid, Result, Value};

use crate::Context;
use crate::table::{self, IndexCursor};

/// The index of a table that is this index, or a partition's part of it.
pub fn index_in<'t>(cx: &Context, table: &'t Relation, original: Oid) -> Option<&'t Index> {
    let parent = |index: &Oid| cx.catalog.find_index(*index)?.1.parent;
    table
        .indexes
        .iter()
        .find(|index| std::iter::successors(Some(index.oid), parent).any(|ancestor| ancestor == original))
}

/// Waits for any transaction that is writing one of the row's keys. If there is no conflict, those keys stay locked,
/// so none can arise. If there is one, they do not, so that others who only want to skip the row need not wait.
pub fn find_conflict(cx: &Context, table: &Relation, arbiters: &[&Index], row: &[Value]) -> Result<Option<RowId>> {
    let before = cx.transaction.savepoint()?;
    for index in arbiters {
        if !index.exclusions.is_empty()
            && let Some(other) = table::find_excluding(cx, table, index, RowId(0), row)?
        {
            cx.transaction.rollback_to(before);
            return Ok(Some(other));
        }
        for entry in table::entries(cx, index, RowId(0), row)?.into_iter().filter(table::Entry::is_exclusive) {
            cx.transaction.lock_key(Some(table.oid), &entry.key)?;
            if let Some(value) = cx.transaction.get_latest(&entry.key)? {
                cx.transaction.rollback_to(before);
                return IndexCursor::row_id(&value).map(Some);
            }
        }
    }
    Ok(None)
}
