//! Tables as keys and values: rows, their index entries, and the partitions that they belong in.
//!
//! A *row* in memory has one value for every attribute of its table, NULL for the dropped ones.

mod build;
mod exclusion;
mod fetch;
mod index;
mod partition;
mod search;

pub use build::{build_index, build_index_from, catch_up_index};
pub use exclusion::{check_exclusion, find_excluding};
pub use fetch::{Fetcher, each_stored};
pub use index::{Entry, changes_keys, describe_key, entries, key_values, require_index_routines, unique_violation};
pub use partition::{fits_partition, route};
pub use search::{IndexCursor, Search, search_without_index};
use tarn_format::row::{RowError, RowReader, RowWriter};
use tarn_format::{RowId, key};
use tarn_platform::control::Limit;
use tarn_sql::catalog::{Attribute, Index, Privileges, Relation};
use tarn_sql::plan::Access;
use tarn_txn::View;
use tarn_types::{Error, Record, Result, TypeCatalog, TypeKind, Value, decode_cell, encode_cell};

use crate::{Context, access};

pub fn encode(table: &Relation, row: &[Value], out: &mut Vec<u8>) {
    out.clear();
    let mut writer = RowWriter::new(out);
    for column in table.live_columns() {
        match &row[column.position()] {
            Value::Null => writer.push(column.attribute, None),
            value => writer.push_with(column.attribute, |out| encode_cell(value, out)),
        }
    }
}

/// Decodes some columns, given by ascending attribute, and hands each to `put` with its tag.
#[inline]
pub fn decode_columns<T>(
    cx: &Context,
    table: &Relation,
    bytes: &[u8],
    wanted: impl Iterator<Item = (Attribute, T)>,
    mut put: impl FnMut(T, Value),
) -> Result<()> {
    let damaged = |cause: RowError| err!(DATA_CORRUPTED, "could not read a row of \"{}\": {cause}", table.name);
    let (mut reader, mut cell) = (RowReader::new(bytes).map_err(damaged)?, (0, None));
    for (attribute, tag) in wanted {
        while cell.0 < attribute {
            cell = reader.next().transpose().map_err(damaged)?.unwrap_or((Attribute::MAX, None));
        }
        let column = table.column(attribute);
        let value = match cell {
            (found, _) if found != attribute => column.missing.clone(),
            (_, Some(cell)) => decode_cell(cell, column.ty.oid, cx)?,
            (_, None) => Value::Null,
        };
        put(tag, value);
    }
    Ok(())
}

fn decode_into(cx: &Context, table: &Relation, bytes: &[u8], row: &mut Vec<Value>) -> Result<()> {
    row.resize(table.columns.len(), Value::Null);
    let wanted = table.live_columns().map(|column| (column.attribute, column.position()));
    decode_columns(cx, table, bytes, wanted, |position, value| row[position] = value)
}

pub fn decode(cx: &Context, table: &Relation, bytes: &[u8]) -> Result<Vec<Value>> {
    let mut row = Vec::new();
    decode_into(cx, table, bytes, &mut row).map(|()| row)
}

#[inline]
pub fn row_id(key: &[u8]) -> Result<RowId> {
    key::row_id(key).ok_or_else(|| err!(DATA_CORRUPTED, "a table holds a key that is not a row id"))
}

pub fn fetch(cx: &Context, view: &View, table: &Relation, id: RowId) -> Result<Option<Vec<Value>>> {
    view.get(&key::row(table.storage, id))?.map(|bytes| decode(cx, table, &bytes)).transpose()
}

/// The newest version, whether committed or this transaction's own.
pub fn fetch_latest(cx: &Context, table: &Relation, id: RowId) -> Result<Option<Vec<Value>>> {
    cx.transaction.get_latest(&key::row(table.storage, id))?.map(|bytes| decode(cx, table, &bytes)).transpose()
}

pub fn each_row(
    cx: &Context,
    view: &View,
    table: &Relation,
    visit: &mut dyn FnMut(RowId, &mut Vec<Value>) -> Result<()>,
) -> Result<()> {
    each_decoded(cx, view, table, None, visit)
}

/// Those of some rows that exist. The ids ascend.
pub fn each_of(
    cx: &Context,
    view: &View,
    table: &Relation,
    ids: &mut dyn Iterator<Item = u64>,
    visit: &mut dyn FnMut(RowId, &mut Vec<Value>) -> Result<()>,
) -> Result<()> {
    each_decoded(cx, view, table, Some(ids), visit)
}

fn each_decoded(
    cx: &Context,
    view: &View,
    table: &Relation,
    ids: Option<&mut dyn Iterator<Item = u64>>,
    visit: &mut dyn FnMut(RowId, &mut Vec<Value>) -> Result<()>,
) -> Result<()> {
    let mut row = Vec::new();
    each_stored(view, table, ids, &mut |id, bytes| {
        row.clear();
        decode_into(cx, table, bytes, &mut row)?;
        visit(id, &mut row)
    })
}

/// Holds a row's vectors to the quota on their dimensions.
#[inline]
pub fn require_dimensions(cx: &Context, row: &[Value]) -> Result<()> {
    fn most(values: &[Value]) -> usize {
        let of = |value: &Value| match value {
            Value::Vector(elements) | Value::HalfVector(elements) => elements.len(),
            Value::Array(array) => most(&array.elements),
            Value::Record(record) => most(&record.values),
            _ => 0,
        };
        values.iter().map(of).max().unwrap_or(0)
    }
    cx.session.require_within(Limit::VectorDimensions, || most(row) as u64)
}

/// Writes the row alone, with no index entries or checks.
pub fn put_row(cx: &Context, table: &Relation, id: RowId, row: &[Value]) -> Result<()> {
    require_dimensions(cx, row)?;
    let mut bytes = Vec::with_capacity(128);
    encode(table, row, &mut bytes);
    cx.session.count_write(table, size_of::<RowId>() + bytes.len())?;
    Ok(cx.transaction.put(&key::row(table.storage, id), &bytes)?)
}

/// A row of one member of a partitioned table's family as a row of another, whose columns have the same names.
pub fn convert_row(from: &Relation, to: &Relation, row: &[Value]) -> Vec<Value> {
    if from.oid == to.oid {
        return row.to_vec();
    }
    let value = |column: &tarn_sql::catalog::Column| {
        let same_place =
            from.columns.get(column.position()).filter(|other| other.name == column.name && !other.dropped);
        let source = same_place.or_else(|| from.column_named(&column.name)).filter(|_| !column.dropped);
        source.map_or(Value::Null, |source| row[source.position()].clone())
    };
    to.columns.iter().map(value).collect()
}

pub fn to_record(table: &Relation, row: &[Value]) -> Value {
    Value::record(
        table.row_type,
        table.fields(),
        table.live_columns().map(|column| row[column.position()].clone()).collect(),
    )
}

pub fn from_record(table: &Relation, record: &Record) -> Vec<Value> {
    let mut values = record.values.iter();
    table
        .columns
        .iter()
        .map(|column| if column.dropped { Value::Null } else { values.next().cloned().into() })
        .collect()
}

/// Values as messages list them.
pub fn show_values(
    cx: &Context,
    values: impl Iterator<Item = (impl std::borrow::Borrow<Value>, tarn_types::Oid)>,
) -> String {
    const MAX_SHOWN_BYTES: usize = 64;
    let shown = values.map(|(value, ty)| match value.borrow() {
        Value::Null => "null".to_owned(),
        value => {
            let text = tarn_types::output_string(value, ty, cx);
            let is_long = text.len() > MAX_SHOWN_BYTES
                && !matches!(cx.type_info(ty).map(|info| &info.kind), Ok(TypeKind::Enum { .. }));
            if is_long { format!("{}...", &text[..text.floor_char_boundary(MAX_SHOWN_BYTES)]) } else { text }
        }
    });
    shown.collect::<Vec<_>>().join(", ")
}

/// Whether an error may show the current role what a row holds in these columns.
pub fn may_show(cx: &Context, table: &Relation, columns: &[Attribute]) -> bool {
    let reading = Access { relation: table.oid, role: None, privilege: Privileges::SELECT, columns: columns.to_vec() };
    !access::is_under_policies(cx, table) && access::check(cx, &reading).is_ok()
}

/// Names the table in an error, and adds a detail that shows these of its columns if the role may read them.
pub fn about(
    cx: &Context,
    table: &Relation,
    columns: &[Attribute],
    error: Error,
    detail: impl FnOnce() -> String,
) -> Error {
    let error = error.schema(cx.catalog.schema_name(table.schema)).table(&table.name);
    if may_show(cx, table, columns) { error.detail(detail()) } else { error }
}

fn key_columns(index: &Index) -> Vec<Attribute> {
    index.keys.iter().flat_map(|key| key.expr.attributes()).collect()
}
