//! Cells to Arrow and back. A cell *fits* its kind only if the way back gives the same value.

use std::sync::{Arc, LazyLock};

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewBuilder, BooleanBuilder, Date32Builder, Decimal128Builder,
    FixedSizeBinaryBuilder, Float32Builder, Float64Builder, Int32Builder, Int64Builder, PrimitiveBuilder,
    StringViewBuilder, Time64MicrosecondBuilder, TimestampMicrosecondBuilder,
};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type,
    Time64MicrosecondType, TimestampMicrosecondType,
};
use tarn_format::{CellKind, FormatError};
use tarn_types::datetime::DAY;
use tarn_types::{MAX_VALUE_BYTES, PlainEnv, Type, decode_cell, decode_integer, encode_cell, input, output};

use crate::arrow_type;

/// Cells count from 2000, and Arrow from 1970.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_US: i64 = EPOCH_DAYS as i64 * DAY;
const DAMAGED: FormatError = FormatError::Damaged { what: "a cell" };

static DEFAULT_SETTINGS: LazyLock<PlainEnv> = LazyLock::new(PlainEnv::default);

/// Turns the cells of one column into an Arrow array.
pub struct ColumnBuilder(Builder);

enum Builder {
    Bool(BooleanBuilder),
    Int32(Int32Builder),
    Int64(Int64Builder),
    Float32(Float32Builder),
    Float64(Float64Builder),
    Decimal {
        values: Decimal128Builder,
        scale: u8,
        limit: u128,
    },
    Date(Date32Builder),
    Time(Time64MicrosecondBuilder),
    Timestamp(TimestampMicrosecondBuilder),
    Uuid(FixedSizeBinaryBuilder),
    Text(StringViewBuilder),
    Bytes(BinaryViewBuilder),
    Printed {
        values: StringViewBuilder,
        oid: u32,
        text: String,
        cell: Vec<u8>,
    },
    /// The labels are in order of id.
    Label {
        values: StringViewBuilder,
        labels: Vec<(u32, String)>,
    },
}

impl ColumnBuilder {
    pub fn new(kind: &CellKind) -> Self {
        fn primitive<T: ArrowPrimitiveType>(kind: &CellKind) -> PrimitiveBuilder<T> {
            PrimitiveBuilder::with_capacity(0).with_data_type(arrow_type(kind))
        }
        let strings = || StringViewBuilder::with_capacity(0);
        Self(match kind {
            CellKind::Bool => Builder::Bool(BooleanBuilder::with_capacity(0)),
            CellKind::Int32 => Builder::Int32(primitive(kind)),
            CellKind::Int64 => Builder::Int64(primitive(kind)),
            CellKind::Float32 => Builder::Float32(primitive(kind)),
            CellKind::Float64 => Builder::Float64(primitive(kind)),
            &CellKind::Decimal { precision, scale } => {
                Builder::Decimal { values: primitive(kind), scale, limit: 10_u128.pow(precision.into()) }
            }
            CellKind::Date => Builder::Date(primitive(kind)),
            CellKind::Time => Builder::Time(primitive(kind)),
            CellKind::Timestamp | CellKind::Timestamptz => Builder::Timestamp(primitive(kind)),
            CellKind::Uuid => Builder::Uuid(FixedSizeBinaryBuilder::with_capacity(0, 16)),
            CellKind::Text => Builder::Text(strings()),
            CellKind::Bytes | CellKind::Opaque => Builder::Bytes(BinaryViewBuilder::with_capacity(0)),
            &CellKind::Printed(oid) => {
                Builder::Printed { values: strings(), oid, text: String::new(), cell: Vec::new() }
            }
            CellKind::Label(labels) => {
                let mut labels = labels.clone();
                labels.sort();
                Builder::Label { values: strings(), labels }
            }
        })
    }

    /// `None` is NULL. NULL is also appended for a cell that does not fit the kind, which gives `Ok(false)`, and for
    /// one that is not of this kind at all, which gives an error.
    #[inline]
    pub fn push(&mut self, cell: Option<&[u8]>) -> Result<bool, FormatError> {
        let Some(cell) = cell else {
            self.push_null();
            return Ok(true);
        };
        let outcome = self.push_if_fits(cell);
        if outcome != Some(true) {
            self.push_null();
        }
        outcome.ok_or(DAMAGED)
    }

    /// Leaves the builder empty, and ready for more.
    pub fn finish(&mut self) -> ArrayRef {
        match &mut self.0 {
            Builder::Bool(values) => Arc::new(values.finish()),
            Builder::Int32(values) => Arc::new(values.finish()),
            Builder::Int64(values) => Arc::new(values.finish()),
            Builder::Float32(values) => Arc::new(values.finish()),
            Builder::Float64(values) => Arc::new(values.finish()),
            Builder::Decimal { values, .. } => Arc::new(values.finish()),
            Builder::Date(values) => Arc::new(values.finish()),
            Builder::Time(values) => Arc::new(values.finish()),
            Builder::Timestamp(values) => Arc::new(values.finish()),
            Builder::Uuid(values) => Arc::new(values.finish()),
            Builder::Bytes(values) => Arc::new(values.finish()),
            Builder::Text(values) | Builder::Printed { values, .. } | Builder::Label { values, .. } => {
                Arc::new(values.finish())
            }
        }
    }

    #[inline]
    fn push_if_fits(&mut self, cell: &[u8]) -> Option<bool> {
        fn append<T: ArrowPrimitiveType>(values: &mut PrimitiveBuilder<T>, value: Option<T::Native>) -> Option<bool> {
            Some(value.map(|value| values.append_value(value)).is_some())
        }
        match &mut self.0 {
            Builder::Bool(values) => values.append_value(matches!(cell, [0 | 1]).then(|| cell == [1])?),
            Builder::Int32(values) => return append(values, decode_integer(cell)?.try_into().ok()),
            Builder::Int64(values) => values.append_value(decode_integer(cell)?),
            Builder::Float32(values) => values.append_value(f32::from_le_bytes(cell.try_into().ok()?)),
            Builder::Float64(values) => values.append_value(f64::from_le_bytes(cell.try_into().ok()?)),
            Builder::Decimal { values, scale, limit } => {
                // NaN and the infinities have a tag in place of the scale.
                let (stored_scale, coefficient) = cell.split_first()?;
                let fits = |value: &i128| stored_scale == scale && value.unsigned_abs() < *limit;
                return append(values, wide_integer(coefficient).filter(fits));
            }
            Builder::Date(values) => {
                let days = match decode_integer(cell)?.try_into().ok()? {
                    infinity @ (i32::MIN | i32::MAX) => Some(infinity),
                    days => days.checked_add(EPOCH_DAYS).filter(|days| *days != i32::MAX),
                };
                return append(values, days);
            }
            Builder::Time(values) => values.append_value(decode_integer(cell)?),
            Builder::Timestamp(values) => {
                let micros = match decode_integer(cell)? {
                    infinity @ (i64::MIN | i64::MAX) => Some(infinity),
                    micros => micros.checked_add(EPOCH_US).filter(|micros| *micros != i64::MAX),
                };
                return append(values, micros);
            }
            Builder::Uuid(values) => values.append_value(cell).ok()?,
            Builder::Text(values) => values.append_value(str::from_utf8(cell).ok()?),
            Builder::Bytes(values) => values.append_value(cell),
            Builder::Printed { values, oid, text, cell: parsed } => {
                text.clear();
                parsed.clear();
                output(&decode_cell(cell, *oid, &*DEFAULT_SETTINGS).ok()?, *oid, &*DEFAULT_SETTINGS, text);
                // The text may become the only copy, so the way back is tried and not assumed.
                if text.len() > MAX_VALUE_BYTES || parse(text, *oid, parsed).is_none() || parsed != cell {
                    return Some(false);
                }
                values.append_value(text);
            }
            Builder::Label { values, labels } => {
                let id = decode_integer(cell)?;
                let Ok(found) = labels.binary_search_by_key(&id, |(id, _)| (*id).into()) else { return Some(false) };
                values.append_value(&labels[found].1);
            }
        }
        Some(true)
    }

    fn push_null(&mut self) {
        match &mut self.0 {
            Builder::Bool(values) => values.append_null(),
            Builder::Int32(values) => values.append_null(),
            Builder::Int64(values) => values.append_null(),
            Builder::Float32(values) => values.append_null(),
            Builder::Float64(values) => values.append_null(),
            Builder::Decimal { values, .. } => values.append_null(),
            Builder::Date(values) => values.append_null(),
            Builder::Time(values) => values.append_null(),
            Builder::Timestamp(values) => values.append_null(),
            Builder::Uuid(values) => values.append_null(),
            Builder::Bytes(values) => values.append_null(),
            Builder::Text(values) | Builder::Printed { values, .. } | Builder::Label { values, .. } => {
                values.append_null()
            }
        }
    }
}

/// Appends the cell at a position that is not NULL.
#[inline]
pub fn write_cell(kind: &CellKind, array: &dyn Array, position: usize, out: &mut Vec<u8>) -> Result<(), FormatError> {
    try_write_cell(kind, array, position, out).ok_or(DAMAGED)
}

#[inline]
fn try_write_cell(kind: &CellKind, array: &dyn Array, position: usize, out: &mut Vec<u8>) -> Option<()> {
    fn value<T: ArrowPrimitiveType>(array: &dyn Array, position: usize) -> Option<T::Native> {
        Some(array.as_primitive_opt::<T>()?.value(position))
    }
    let text = || Some(array.as_string_view_opt()?.value(position));
    match kind {
        CellKind::Bool => out.push(array.as_boolean_opt()?.value(position).into()),
        CellKind::Int32 => put_integer(value::<Int32Type>(array, position)?, out),
        CellKind::Int64 => put_integer(value::<Int64Type>(array, position)?, out),
        CellKind::Float32 => out.extend(value::<Float32Type>(array, position)?.to_le_bytes()),
        CellKind::Float64 => out.extend(value::<Float64Type>(array, position)?.to_le_bytes()),
        CellKind::Decimal { scale, .. } => {
            out.push(*scale);
            put_integer(value::<Decimal128Type>(array, position)?, out);
        }
        CellKind::Date => match value::<Date32Type>(array, position)? {
            infinity @ (i32::MIN | i32::MAX) => put_integer(infinity, out),
            days => put_integer(days.checked_sub(EPOCH_DAYS)?, out),
        },
        CellKind::Time => put_integer(value::<Time64MicrosecondType>(array, position)?, out),
        CellKind::Timestamp | CellKind::Timestamptz => match value::<TimestampMicrosecondType>(array, position)? {
            infinity @ (i64::MIN | i64::MAX) => put_integer(infinity, out),
            micros => put_integer(micros.checked_sub(EPOCH_US)?, out),
        },
        CellKind::Uuid => out.extend_from_slice(array.as_fixed_size_binary_opt()?.value(position)),
        CellKind::Text => out.extend_from_slice(text()?.as_bytes()),
        CellKind::Bytes | CellKind::Opaque => out.extend_from_slice(array.as_binary_view_opt()?.value(position)),
        CellKind::Printed(oid) => parse(text()?, *oid, out)?,
        CellKind::Label(labels) => {
            let text = text()?;
            put_integer(labels.iter().find(|(_, label)| label == text)?.0, out);
        }
    }
    Some(())
}

fn parse(text: &str, oid: u32, out: &mut Vec<u8>) -> Option<()> {
    let value = input(text, Type::of(oid), &*DEFAULT_SETTINGS).ok()?;
    value.non_null().map(|value| encode_cell(value, out))
}

/// Little-endian two's complement, without the bytes that only repeat the sign.
#[inline]
fn put_integer(value: impl Into<i128>, out: &mut Vec<u8>) {
    let value = value.into();
    let end = out.len() + 16 - ((value ^ value >> 127).leading_zeros() as usize - 1) / 8;
    // A copy of fixed length needs no call.
    out.extend_from_slice(&value.to_le_bytes());
    out.truncate(end);
}

#[inline]
fn wide_integer(cell: &[u8]) -> Option<i128> {
    let (&highest, rest) = cell.split_last().filter(|_| cell.len() <= 16)?;
    Some(rest.iter().rev().fold(i128::from(highest as i8), |sum, &byte| sum << 8 | i128::from(byte)))
}
