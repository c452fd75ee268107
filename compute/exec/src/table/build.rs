//! Fills a new index from its table.

use tarn_format::RowId;
use tarn_sql::catalog::{Index, Relation};
use tarn_txn::View;
use tarn_types::{Error, Result, Value};

use super::{about, describe_key, each_row, entries, fetch, row_id};
use crate::context::{Context, check};
use crate::search;
use crate::spill::{Direction, Sorter};

const SORT_BYTES: usize = 64 << 20;

pub fn build_index(cx: &Context, table: &Relation, index: &Index) -> Result<()> {
    build_index_from(cx, &cx.transaction.latest()?, table, index)
}

/// Entries are written in order, so that duplicates meet and the spilled runs do not overlap.
pub fn build_index_from(cx: &Context, view: &View, table: &Relation, index: &Index) -> Result<()> {
    super::require_index_routines(cx, index)?;
    if index.is_for_search(cx) {
        return search::build(cx, view, table, index);
    }
    let mut sorter = Sorter::new(cx.session, vec![Direction::default()], None).with_budget(SORT_BYTES);
    each_row(cx, view, table, &mut |id, row| {
        let mut found = entries(cx, index, id, row)?.into_iter();
        found.try_for_each(|entry| {
            sorter.push(vec![entry.key.into(), Value::Int(id.0 as i64), entry.unique_bytes.into()])
        })
    })?;
    sorter.finish()?;
    let mut previous = Vec::new();
    while let Some(entry) = sorter.pop()? {
        check()?;
        let (key, id) = (entry[0].as_bytes(), RowId(entry[1].as_int() as u64));
        if let Some(unique) = entry[2].non_null().map(|length| &key[..length.as_int() as usize]) {
            if previous == unique {
                return Err(duplicate(cx, table, index, &fetch(cx, view, table, id)?.unwrap_or_default()));
            }
            unique.clone_into(&mut previous);
        }
        cx.session.count_write(table, key.len() + size_of::<RowId>())?;
        cx.transaction.put(key, &id.0.to_be_bytes())?;
    }
    if index.exclusions.is_empty() { Ok(()) } else { super::exclusion::check_all(cx, table, index) }
}

/// Brings an index from the rows of one view to those of a later one. False if too much has changed in between.
pub fn catch_up_index(cx: &Context, then: &View, now: &View, table: &Relation, index: &Index) -> Result<bool> {
    let Some(changed) = then.keys_written_since(table.storage)? else { return Ok(false) };
    if index.is_for_search(cx) {
        for id in changed.iter().map(|key| row_id(key)) {
            let id = check().and(id)?;
            let (old, new) = (fetch(cx, then, table, id)?, fetch(cx, now, table, id)?);
            search::mark(cx, table, index, id, [old.as_deref(), new.as_deref()])?;
        }
        return Ok(true);
    }
    // All the old entries go first, because a unique key may have passed from one row to another.
    for (view, is_new) in [(then, false), (now, true)] {
        for key in &changed {
            check()?;
            let id = row_id(key)?;
            let Some(row) = fetch(cx, view, table, id)? else { continue };
            for entry in entries(cx, index, id, &row)? {
                if !is_new {
                    cx.transaction.delete(&entry.key)?;
                } else if entry.is_exclusive() && cx.transaction.get_latest(&entry.key)?.is_some() {
                    return Err(duplicate(cx, table, index, &row));
                } else {
                    cx.transaction.put(&entry.key, &id.0.to_be_bytes())?;
                }
            }
        }
    }
    Ok(true)
}

fn duplicate(cx: &Context, table: &Relation, index: &Index, row: &[Value]) -> Error {
    let error = err!(UNIQUE_VIOLATION, "could not create unique index \"{}\"", index.name).constraint(&index.name);
    about(cx, table, &super::key_columns(index), error, || {
        format!("Key {} is duplicated.", describe_key(cx, table, index, row))
    })
}
