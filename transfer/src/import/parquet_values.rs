//! Spells the values read from Parquet: scalars as SQL does, and lists, maps and structs as JSON.

use std::fmt::Write;

use anyhow::{Context, Result};
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use parquet::basic::{ConvertedType, LogicalType};
use parquet::schema::types::ColumnDescPtr;

use super::source::Kind;
use crate::calendar::{self, NANOS_PER_SECOND};

pub const UNREADABLE: &str = "it is damaged, or is not Parquet";

/// A file's scalar columns, in the order that a walk of its schema meets them.
pub type Leaves<'a> = std::slice::Iter<'a, ColumnDescPtr>;

pub fn is_json(leaf: &ColumnDescPtr) -> bool {
    leaf.converted_type() == ConvertedType::JSON
}

pub fn is_uuid(leaf: &ColumnDescPtr) -> bool {
    leaf.logical_type_ref() == Some(&LogicalType::Uuid)
}

pub fn is_interval(leaf: &ColumnDescPtr) -> bool {
    leaf.converted_type() == ConvertedType::INTERVAL
}

type WriteValue<'a> = Box<dyn Fn(usize, &mut String) + 'a>;

/// Spells the values of one array.
pub struct Writer<'a> {
    array: &'a ArrayRef,
    pub kind: Kind,
    pub write: WriteValue<'a>,
}

impl<'a> Writer<'a> {
    pub fn new(array: &'a ArrayRef, leaves: &mut Leaves) -> Result<Self> {
        let (kind, write): (_, WriteValue) = match array.data_type() {
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                let items = Self::new(list.values(), leaves)?;
                let write = move |at, out: &mut String| {
                    write_each(span(list.offsets(), at), "[]", out, |item, out| items.write_json(item, out));
                };
                (Kind::Json, Box::new(write))
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let (keys, values) = (Self::new(map.keys(), leaves)?, Self::new(map.values(), leaves)?);
                let write = move |at, out: &mut String| {
                    write_each(span(map.offsets(), at), "{}", out, |entry, out| {
                        keys.write_string(entry, out);
                        out.push(':');
                        values.write_json(entry, out);
                    });
                };
                (Kind::Json, Box::new(write))
            }
            DataType::Struct(fields) => {
                let members = array.as_struct().columns().iter().map(|member| Self::new(member, leaves));
                let members = members.collect::<Result<Vec<_>>>()?;
                let keys: Vec<_> = fields.iter().map(|field| format!("{}:", serde_json::json!(field.name()))).collect();
                let write = move |at, out: &mut String| {
                    write_each(0..keys.len(), "{}", out, |member, out| {
                        out.push_str(&keys[member]);
                        members[member].write_json(at, out);
                    });
                };
                (Kind::Json, Box::new(write))
            }
            _ => scalar(array, leaves.next().context(UNREADABLE)?)?,
        };
        Ok(Self { array, kind, write })
    }

    pub fn is_null(&self, at: usize) -> bool {
        self.array.is_null(at) || self.array.data_type().is_null()
    }

    fn write_json(&self, at: usize, out: &mut String) {
        let start = out.len();
        match self.kind {
            _ if self.is_null(at) => out.push_str("null"),
            Kind::Untyped | Kind::String => self.write_string(at, out),
            Kind::Number | Kind::Boolean | Kind::Json => {
                (self.write)(at, out);
                if let Some(word) = super::number::non_finite(&out[start..]) {
                    out.replace_range(start.., &format!("\"{word}\""));
                }
            }
        }
    }

    fn write_string(&self, at: usize, out: &mut String) {
        let mut text = String::new();
        (self.write)(at, &mut text);
        write!(out, "{}", serde_json::Value::String(text)).ok();
    }
}

fn span(offsets: &[i32], at: usize) -> std::ops::Range<usize> {
    offsets[at] as usize..offsets[at + 1] as usize
}

fn write_each(items: std::ops::Range<usize>, brackets: &str, out: &mut String, write: impl Fn(usize, &mut String)) {
    out.push_str(&brackets[..1]);
    for item in items.clone() {
        out.push_str(if item > items.start { "," } else { "" });
        write(item, out);
    }
    out.push_str(&brackets[1..]);
}

fn scalar<'a>(array: &'a ArrayRef, leaf: &ColumnDescPtr) -> Result<(Kind, WriteValue<'a>)> {
    use DataType::*;
    let counts = || -> Result<_> {
        let narrow = matches!(array.data_type(), Date32 | Time32(_)).then(|| cast(array, &Int32)).transpose()?;
        Ok(cast(narrow.as_ref().unwrap_or(array), &Int64)?.as_primitive::<Int64Type>().values().clone())
    };
    let nanos_each = |unit: &TimeUnit| match unit {
        TimeUnit::Second => NANOS_PER_SECOND,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1000,
        TimeUnit::Nanosecond => 1,
    };
    let bytes =
        |at| array.as_binary_opt::<i32>().map_or_else(|| array.as_fixed_size_binary().value(at), |all| all.value(at));
    let write: WriteValue = match array.data_type() {
        Utf8 => {
            let (strings, kind) = (array.as_string::<i32>(), if is_json(leaf) { Kind::Json } else { Kind::Untyped });
            return Ok((kind, Box::new(|at, out| out.push_str(strings.value(at)))));
        }
        Date32 | Date64 => {
            let (counts, per_day) = (counts()?, if *array.data_type() == Date64 { 86_400_000 } else { 1 });
            let days = move |at: usize| counts[at].div_euclid(per_day).clamp(i32::MIN.into(), i32::MAX.into()) as i32;
            Box::new(move |at, out| calendar::write_date(days(at), out))
        }
        Timestamp(unit, zone) => {
            let (counts, each) = (counts()?, nanos_each(unit));
            Box::new(move |at, out| calendar::write_timestamp(counts[at], each, zone.is_some(), out))
        }
        Time32(unit) | Time64(unit) | Duration(unit) => {
            let (counts, each) = (counts()?, nanos_each(unit));
            Box::new(move |at, out| calendar::write_time(i128::from(counts[at]) * each, out))
        }
        FixedSizeBinary(12) if is_interval(leaf) => Box::new(move |at, out| {
            let [months, days, millis] = [0, 1, 2].map(|part| u32::from_le_bytes(bytes(at).as_chunks().0[part]));
            write!(out, "{months} months {days} days ").ok();
            calendar::write_time(i128::from(millis) * 1_000_000, out);
        }),
        FixedSizeBinary(16) if is_uuid(leaf) => Box::new(move |at, out| {
            write!(out, "{}", uuid::Uuid::from_bytes(bytes(at).as_chunks().0[0])).ok();
        }),
        Binary | FixedSizeBinary(_) => Box::new(move |at, out| out.extend(["\\x", &hex::encode(bytes(at))])),
        data_type => {
            const PLAIN: FormatOptions = FormatOptions::new();
            let formatter = ArrayFormatter::try_new(array, &PLAIN)?;
            let write = move |at, out: &mut String| {
                write!(out, "{}", formatter.value(at)).ok();
            };
            return Ok((if *data_type == Boolean { Kind::Boolean } else { Kind::Number }, Box::new(write)));
        }
    };
    Ok((Kind::Untyped, write))
}
