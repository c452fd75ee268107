//! What makes a Parquet file one of Tarn's: the table's columns by field id, then row ids, then escapes, and checksums.

use std::collections::HashMap;
use std::ops::Range;

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use tarn_format::CellKind;

pub(crate) const VERSION: u8 = 1;
/// Keys of the footer's metadata.
pub(crate) const VERSION_KEY: &str = "tarn.version";
/// For each column of each row group, the CRC-32C of its pages and that of its bloom filter, in hexadecimal.
pub(crate) const CHECKSUMS_KEY: &str = "tarn.checksums";

/// Their field ids are past every column id.
pub(crate) const ROW_ID_NAME: &str = "_tarn_row_id";
const ROW_ID_FIELD: u32 = 100_000;
/// A stored row, of only the cells that do not fit their columns.
const ESCAPES_NAME: &str = "_tarn_escapes";
const ESCAPES_FIELD: u32 = 100_001;

/// The form of a kind, both from a `ColumnBuilder` and from a file.
pub fn arrow_type(kind: &CellKind) -> DataType {
    match *kind {
        CellKind::Bool => DataType::Boolean,
        CellKind::Int32 => DataType::Int32,
        CellKind::Int64 => DataType::Int64,
        CellKind::Float32 => DataType::Float32,
        CellKind::Float64 => DataType::Float64,
        CellKind::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
        CellKind::Date => DataType::Date32,
        CellKind::Time => DataType::Time64(TimeUnit::Microsecond),
        CellKind::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        CellKind::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        CellKind::Uuid => DataType::FixedSizeBinary(16),
        CellKind::Text | CellKind::Printed(_) | CellKind::Label(_) => DataType::Utf8View,
        CellKind::Bytes | CellKind::Opaque => DataType::BinaryView,
    }
}

pub(crate) fn file_schema<'a>(columns: impl Iterator<Item = (u16, String, &'a CellKind)>) -> Schema {
    let columns = columns.map(|(id, name, kind)| field(id.into(), &name, arrow_type(kind), true));
    let own = [
        field(ROW_ID_FIELD, ROW_ID_NAME, DataType::Int64, false),
        field(ESCAPES_FIELD, ESCAPES_NAME, DataType::BinaryView, true),
    ];
    Schema::new(columns.chain(own).collect::<Vec<_>>())
}

pub(crate) fn field(id: u32, name: &str, data_type: DataType, is_nullable: bool) -> Field {
    let metadata = HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())]);
    Field::new(name, data_type, is_nullable).with_metadata(metadata)
}

/// Escapes what readers would take for a path, as Iceberg does. No two names give the same, nor one of Tarn's own.
pub(crate) fn name_in_file(name: &str) -> String {
    let mut escaped = String::new();
    for (at, letter) in name.char_indices() {
        let is_reserved = name[at..].starts_with("_x") || at == 0 && name.starts_with("_tarn_");
        if !is_reserved && (letter.is_alphanumeric() || letter == '_') {
            escaped.push(letter);
        } else {
            escaped.push_str(&format!("_x{:X}_", u32::from(letter)));
        }
    }
    escaped
}

pub(crate) fn pages_extent(chunk: &ColumnChunkMetaData) -> Range<u64> {
    let (start, length) = chunk.byte_range();
    start..start + length
}

pub(crate) fn bloom_filter_extent(chunk: &ColumnChunkMetaData) -> Option<Range<u64>> {
    let start = chunk.bloom_filter_offset()? as u64;
    Some(start..start + chunk.bloom_filter_length()? as u64)
}

pub(crate) fn value_range(kind: &CellKind, chunk: &ColumnChunkMetaData) -> Option<(i128, i128)> {
    let big_endian = |bytes: &[u8]| {
        let (&highest, rest) = bytes.split_first()?;
        Some(rest.iter().fold(i128::from(highest as i8), |sum, &byte| sum << 8 | i128::from(byte)))
    };
    match chunk.statistics()? {
        Statistics::Int32(bounds) => Some(((*bounds.min_opt()?).into(), (*bounds.max_opt()?).into())),
        Statistics::Int64(bounds) => Some(((*bounds.min_opt()?).into(), (*bounds.max_opt()?).into())),
        Statistics::FixedLenByteArray(bounds) if matches!(kind, CellKind::Decimal { .. }) => {
            Some((big_endian(bounds.min_bytes_opt()?)?, big_endian(bounds.max_bytes_opt()?)?))
        }
        _ => None,
    }
}
