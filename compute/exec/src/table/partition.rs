//! Finds the partition that a row belongs in.

use std::sync::Arc;

use tarn_sql::catalog::{PartitionBound, Relation};
use tarn_types::{Result, Value};

use super::{about, convert_row, show_values};
use crate::Context;
use crate::eval::evaluate;

fn key_of(cx: &Context, parent: &Relation, row: &[Value]) -> Result<Vec<Value>> {
    parent.partition_key.iter().flat_map(|key| &key.keys).map(|key| evaluate(cx, key, row, &[])).collect()
}

/// The direct partition for a row of `parent`.
pub fn partition_for<'c>(cx: &'c Context, parent: &Relation, row: &[Value]) -> Result<Option<&'c Arc<Relation>>> {
    Ok(cx.catalog.partition_for_key(parent.oid, &key_of(cx, parent, row)?))
}

/// Whether a row of a partition satisfies its bound, and those of its ancestors.
pub fn fits_partition(cx: &Context, partition: &Relation, row: &[Value]) -> Result<bool> {
    let Some(of) = &partition.partition_of else { return Ok(true) };
    let parent = cx.catalog.relation(of.parent)?;
    let row = convert_row(partition, parent, row);
    let fits = match &of.bound {
        PartitionBound::Default => partition_for(cx, parent, &row)?.is_none_or(|chosen| chosen.oid == partition.oid),
        bound => bound.holds(&key_of(cx, parent, &row)?),
    };
    Ok(fits && fits_partition(cx, parent, &row)?)
}

/// The table that stores a row of `table`, and the row in that table's layout.
pub fn route<'c>(
    cx: &'c Context,
    mut table: &'c Arc<Relation>,
    mut row: Vec<Value>,
) -> Result<(&'c Arc<Relation>, Vec<Value>)> {
    while let Some(key) = &table.partition_key {
        let Some(partition) = partition_for(cx, table, &row)? else {
            let error = err!(CHECK_VIOLATION, "no partition of relation \"{}\" found for row", table.name);
            let names =
                key.keys.iter().map(|key| tarn_sql::deparse::expression(cx, key, Some(table), &|_| String::new()));
            let values =
                show_values(cx, key_of(cx, table, &row)?.into_iter().zip(key.keys.iter().map(|key| key.ty().oid)));
            let names = names.collect::<Vec<_>>().join(", ");
            let columns: Vec<_> = key.keys.iter().flat_map(|key| key.attributes()).collect();
            return Err(about(cx, table, &columns, error, || {
                format!("Partition key of the failing row contains ({names}) = ({values}).")
            }));
        };
        (row, table) = (convert_row(table, partition, &row), partition);
    }
    Ok((table, row))
}
