//! One column of some rows, decoded and kept small.
//!
//! Counts are offsets from their least in as few bytes as they need, and repetitive strings are codes into a
//! dictionary. Conditions run on these, and only the rows that pass are made into Arrow arrays.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, Int64Array, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{max, min, take};
use arrow::datatypes::*;
use foldhash::HashMap;
use tarn_columnar::{ColumnBuilder, write_cell};
use tarn_format::CellKind;
use tarn_sql::catalog::Catalog;
use tarn_types::{Result, Value, decode_cell};

use super::{Column, Weight};
use crate::error::{from_arrow, from_bucket};
use crate::flow::compact;
use crate::form::{Bounds, Form, Unit, wide, widen};

const MAX_DICTIONARY_ENTRIES: usize = 2048;
const DAYS_FROM_1970_TO_2000: i128 = 10_957;

pub struct Chunk {
    /// For counts that are not all NULL.
    pub bounds: Option<Bounds>,
    data: Data,
}

enum Data {
    Counts { least: i64, offsets: Offsets, nulls: Option<NullBuffer> },
    Coded { codes: Offsets, dictionary: ArrayRef },
    Plain(ArrayRef),
}

enum Offsets {
    One(Vec<u8>),
    Two(Vec<u16>),
    Four(Vec<u32>),
    Eight(Vec<u64>),
}

/// Runs the same code for each width.
macro_rules! with_offsets {
    ($offsets:expr, |$values:ident| $body:expr) => {
        match $offsets {
            Offsets::One($values) => $body,
            Offsets::Two($values) => $body,
            Offsets::Four($values) => $body,
            Offsets::Eight($values) => $body,
        }
    };
}

#[inline]
fn at<T: Copy + Into<u64>>(offsets: &[T], row: u32) -> u64 {
    offsets[row as usize].into()
}

impl Offsets {
    fn new(offsets: impl Iterator<Item = u64>, most: u64) -> Self {
        match most {
            ..=0xff => Self::One(offsets.map(|offset| offset as u8).collect()),
            0x100..=0xffff => Self::Two(offsets.map(|offset| offset as u16).collect()),
            0x1_0000..=0xffff_ffff => Self::Four(offsets.map(|offset| offset as u32).collect()),
            _ => Self::Eight(offsets.collect()),
        }
    }

    fn bytes(&self) -> usize {
        with_offsets!(self, |values| size_of_val(&values[..]))
    }
}

/// Keeps the rows that pass, without a branch that depends on the data.
#[inline]
pub fn retain(rows: &mut Vec<u32>, passes: impl Fn(u32) -> bool) {
    let (mut kept, all) = (0, rows.as_mut_slice());
    for place in 0..all.len() {
        let row = all[place];
        all[kept] = row;
        kept += usize::from(passes(row));
    }
    rows.truncate(kept);
}

/// Parquet counts from 1970, and values from 2000. The infinities are the extremes in both.
#[inline]
pub fn from_stored(unit: Unit, count: i128) -> i128 {
    match unit {
        Unit::Date if count > i32::MIN.into() && count < i32::MAX.into() => count - DAYS_FROM_1970_TO_2000,
        Unit::Timestamp if count > i64::MIN.into() && count < i64::MAX.into() => {
            (count - DAYS_FROM_1970_TO_2000 * 86_400_000_000).max(i64::MIN.into())
        }
        _ => count,
    }
}

impl Weight for Chunk {
    fn bytes(&self) -> usize {
        match &self.data {
            Data::Counts { offsets, nulls, .. } => offsets.bytes() + nulls.as_ref().map_or(0, |nulls| nulls.len() / 8),
            Data::Coded { codes, dictionary } => codes.bytes() + dictionary.get_array_memory_size(),
            Data::Plain(array) => array.get_array_memory_size(),
        }
    }
}

impl Chunk {
    pub fn of_ids(ids: impl Iterator<Item = u64>) -> Self {
        Self::of_counts(&Int64Array::from_iter_values(ids.map(|id| id as i64).collect::<Vec<_>>()))
    }

    /// `None` if one does not fit the column's form.
    pub(super) fn of_cells<'c>(
        cells: impl Iterator<Item = Result<Option<&'c [u8]>>>,
        column: &Column,
        catalog: &Catalog,
    ) -> Result<Option<Self>> {
        if let Form::Encoded { .. } = column.form {
            let value = |cell: Result<Option<&[u8]>>| {
                cell?.map_or(Ok(Value::Null), |cell| decode_cell(cell, column.ty.oid, catalog))
            };
            return Self::of_strings(column.form.array(&cells.map(value).collect::<Result<Vec<_>>>()?)?).map(Some);
        }
        let mut builder = ColumnBuilder::new(&column.layout.kind);
        for cell in cells {
            if !builder.push(cell?).map_err(from_bucket)? {
                return Ok(None);
            }
        }
        Self::of_array(builder.finish(), &column.layout.kind, column, catalog).map(Some)
    }

    /// For an array as Parquet has it, of cells of this kind.
    pub(super) fn of_array(array: ArrayRef, kind: &CellKind, column: &Column, catalog: &Catalog) -> Result<Self> {
        fn counts<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &dyn Array, unit: Unit) -> Chunk {
            Chunk::of_counts(&array.as_primitive::<T>().unary(|count| from_stored(unit, count.into()) as i64))
        }
        let plain = |array| Self { bounds: None, data: Data::Plain(array) };
        Ok(match (column.form, kind) {
            (Form::Encoded { .. }, _) => {
                let (mut values, mut cell) = (vec![Value::Null; array.len()], Vec::new());
                for (position, value) in values.iter_mut().enumerate().filter(|(position, _)| array.is_valid(*position))
                {
                    cell.clear();
                    write_cell(kind, &array, position, &mut cell).map_err(from_bucket)?;
                    *value = decode_cell(&cell, column.ty.oid, catalog)?;
                }
                Self::of_strings(column.form.array(&values)?)?
            }
            (Form::Count(unit, _), CellKind::Int32) => counts::<Int32Type>(&array, unit),
            (Form::Count(unit, _), CellKind::Int64) => counts::<Int64Type>(&array, unit),
            (Form::Count(unit, _), CellKind::Date) => counts::<Date32Type>(&array, unit),
            (Form::Count(unit, _), CellKind::Time) => counts::<Time64MicrosecondType>(&array, unit),
            (Form::Count(unit, _), CellKind::Timestamp | CellKind::Timestamptz) => {
                counts::<TimestampMicrosecondType>(&array, unit)
            }
            (Form::Count(unit, _), _) => {
                let decimals = array.as_primitive::<Decimal128Type>();
                match min(decimals).zip(max(decimals)).map(|(least, most)| Bounds::new(least, most)) {
                    Some(bounds) if !bounds.is_narrow() => {
                        Self { bounds: Some(bounds), data: Data::Plain(wide(decimals.clone())) }
                    }
                    _ => counts::<Decimal128Type>(&array, unit),
                }
            }
            (Form::Float { is_single: true }, _) => {
                plain(Arc::new(array.as_primitive::<Float32Type>().unary::<_, Float64Type>(f64::from)))
            }
            (Form::Text | Form::Padded(_), _) => Self::of_strings(array)?,
            (Form::Bool | Form::Float { .. }, _) => plain(array),
        })
    }

    fn of_counts(counts: &Int64Array) -> Self {
        let ends = min(counts).zip(max(counts));
        let (least, most) = ends.unwrap_or_default();
        let offsets =
            Offsets::new(counts.values().iter().map(|count| count.wrapping_sub(least) as u64), most.abs_diff(least));
        let nulls = counts.nulls().filter(|nulls| nulls.null_count() > 0).cloned();
        Self {
            bounds: ends.map(|_| Bounds::new(least.into(), most.into())),
            data: Data::Counts { least, offsets, nulls },
        }
    }

    fn of_strings(array: ArrayRef) -> Result<Self> {
        let bytes: BinaryViewArray = match array.as_string_view_opt() {
            Some(text) => text.clone().to_binary_view(),
            None => array.as_binary_view().clone(),
        };
        let (mut known, mut firsts, mut codes) = (HashMap::default(), Vec::new(), Vec::with_capacity(array.len()));
        for (value, row) in bytes.iter().zip(0_u32..) {
            codes.push(*known.entry(value).or_insert_with(|| {
                firsts.push(row);
                firsts.len() as u64 - 1
            }));
            if firsts.len() > MAX_DICTIONARY_ENTRIES.min(array.len() / 4) {
                return Ok(Self { bounds: None, data: Data::Plain(array) });
            }
        }
        let codes = Offsets::new(codes.into_iter(), firsts.len() as u64);
        let dictionary = compact(&take(&array, &UInt32Array::from(firsts), None).map_err(from_arrow)?);
        Ok(Self { bounds: None, data: Data::Coded { codes, dictionary } })
    }

    /// These rows, which ascend, as an array of the column's form.
    pub fn gather(&self, rows: &[u32], form: Form) -> Result<ArrayRef> {
        match &self.data {
            Data::Counts { least, offsets, nulls } => {
                let counts: Vec<i64> = with_offsets!(offsets, |values| rows
                    .iter()
                    .map(|row| least.wrapping_add(at(values, *row) as i64))
                    .collect());
                let picked = |nulls: &NullBuffer| {
                    BooleanBuffer::collect_bool(rows.len(), |place| nulls.is_valid(rows[place] as usize))
                };
                let counts = Int64Array::new(counts.into(), nulls.as_ref().map(|nulls| picked(nulls).into()));
                Ok(if form.data_type() == DataType::Int64 { Arc::new(counts) } else { widen(&counts) })
            }
            Data::Coded { codes, dictionary } => {
                let codes: Vec<u32> =
                    with_offsets!(codes, |values| rows.iter().map(|row| at(values, *row) as u32).collect());
                take(dictionary, &UInt32Array::from(codes), None).map_err(from_arrow)
            }
            Data::Plain(array) => match *rows {
                [first, .., last] if (last - first) as usize + 1 == rows.len() => {
                    Ok(array.slice(first as usize, rows.len()))
                }
                _ => take(array, &UInt32Array::from(rows.to_vec()), None).map_err(from_arrow),
            },
        }
    }

    /// For a column of counts in 64 bits: keeps the rows whose count is not NULL and passes.
    #[inline]
    pub fn retain_counts(&self, rows: &mut Vec<u32>, passes: impl Fn(i64) -> bool) {
        let Data::Counts { least, offsets, nulls } = &self.data else { unreachable!("the column holds counts") };
        let least = *least;
        with_offsets!(offsets, |values| retain(rows, |row| passes(least.wrapping_add(at(values, row) as i64))));
        nulls.iter().for_each(|nulls| retain(rows, |row| nulls.is_valid(row as usize)));
    }

    /// Whether every row has a count within these bounds.
    pub fn is_all_within(&self, wanted: Bounds) -> bool {
        matches!(self.data, Data::Counts { nulls: None, .. })
            && self.bounds.is_some_and(|bounds| bounds.is_within(wanted))
    }

    pub fn dictionary(&self) -> Option<&ArrayRef> {
        if let Data::Coded { dictionary, .. } = &self.data { Some(dictionary) } else { None }
    }

    /// Keeps the rows whose entry in the dictionary passes.
    pub fn retain_entries(&self, rows: &mut Vec<u32>, passes: &BooleanBuffer) {
        let Data::Coded { codes, .. } = &self.data else { unreachable!("the chunk has a dictionary") };
        let passes: Vec<bool> = passes.iter().collect();
        with_offsets!(codes, |values| retain(rows, |row| passes[at(values, row) as usize]));
    }
}
