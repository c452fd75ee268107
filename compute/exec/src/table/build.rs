//! Fills a new index from its table.

use tarn_format::RowId;
use tarn_sql::catalog::{Index, Relation};
use tarn_types::{Result, Value};

use super::{about, describe_key, each_row, entries, fetch_latest};
use crate::context::{Context, check};
use crate::spill::{Direction, Sorter};

const SORT_BYTES: usize = 64 << 20;

/// Entries are written in order, so that duplicates meet and the spilled runs do not overlap.
pub fn build_index(cx: &Context, table: &Relation, index: &Index) -> Result<()> {
    let mut sorter = Sorter::new(cx.session, vec![Direction::default()], None).with_budget(SORT_BYTES);
    each_row(cx, &cx.transaction.latest()?, table, &mut |id, row| {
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
                let row = fetch_latest(cx, table, id)?.unwrap_or_default();
                let error =
                    err!(UNIQUE_VIOLATION, "could not create unique index \"{}\"", index.name).constraint(&index.name);
                return Err(about(cx, table, error, || {
                    format!("Key {} is duplicated.", describe_key(cx, table, index, &row))
                }));
            }
            unique.clone_into(&mut previous);
        }
        cx.transaction.put(key, &id.0.to_be_bytes())?;
    }
    if index.exclusions.is_empty() { Ok(()) } else { super::exclusion::check_all(cx, table, index) }
}
