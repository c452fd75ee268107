//! How a column of SQL values is held in an Arrow array.
//!
//! Every value has a form, so any column can pass through the engine. DataFusion sees only integers, floats and bytes,
//! and so applies none of its own ideas of decimals, dates or collations.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewBuilder, BooleanArray, Decimal128Array, Float64Array, Int64Array,
    StringViewArray,
};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use serde::{Deserialize, Serialize};
use tarn_types::{Numeric, Oid, PlainEnv, Result, Value, decode_cell, encode_cell, encode_key, oid};

use crate::error::failed;

const WIDE: DataType = DataType::Decimal128(38, 0);
/// An encoded value starts with the position here of a type that decodes its cell, or else is serialised whole.
const TAGGED_TYPES: [Oid; 7] =
    [oid::NUMERIC, oid::UUID, oid::BYTEA, oid::JSONB, oid::INTERVAL, oid::BPCHAR, oid::CITEXT];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Form {
    Bool,
    /// In 64 bits if the bounds allow, and otherwise in 128.
    Count(Unit, Bounds),
    /// In 64 bits, even if each value is a `float4`.
    Float {
        is_single: bool,
    },
    Text,
    /// `character(n)`, by its type modifier.
    Padded(i32),
    /// Anything. `is_exact` says that equal values have equal bytes.
    Encoded {
        is_exact: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    Integer,
    /// Numerics that all show this many decimals.
    Decimal(u16),
    Date,
    Time,
    Timestamp,
}

/// No value lies outside them. They come from the data, and prove which arithmetic cannot overflow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    pub least: i128,
    pub most: i128,
}

impl Bounds {
    pub const NARROW: Self = Self::new(i64::MIN as i128, i64::MAX as i128);

    pub const fn new(least: i128, most: i128) -> Self {
        Self { least, most }
    }

    pub fn of_integer(ty: Oid) -> Option<Self> {
        match ty {
            oid::INT2 => Some(Self::new(i16::MIN.into(), i16::MAX.into())),
            oid::INT4 => Some(Self::new(i32::MIN.into(), i32::MAX.into())),
            oid::INT8 => Some(Self::NARROW),
            _ => None,
        }
    }

    #[must_use]
    pub fn hull(self, other: Self) -> Self {
        Self::new(self.least.min(other.least), self.most.max(other.most))
    }

    #[must_use]
    pub fn intersection(self, other: Self) -> Self {
        Self::new(self.least.max(other.least), self.most.min(other.most))
    }

    pub fn is_empty(self) -> bool {
        self.least > self.most
    }

    pub fn is_within(self, other: Self) -> bool {
        other.least <= self.least && self.most <= other.most
    }

    pub fn is_narrow(self) -> bool {
        self.is_within(Self::NARROW)
    }

    pub fn magnitude(self) -> u128 {
        self.least.unsigned_abs().max(self.most.unsigned_abs())
    }

    /// One less than how many integers they hold.
    pub fn span(self) -> u128 {
        self.most.abs_diff(self.least)
    }
}

impl Unit {
    #[inline]
    pub fn of(value: &Value) -> Option<(Self, i128)> {
        Some(match *value {
            Value::Int(count) => (Self::Integer, count.into()),
            Value::Numeric(ref number) => number.as_wide().map(|(count, scale)| (Self::Decimal(scale), count))?,
            Value::Date(days) => (Self::Date, days.into()),
            Value::Time(micros) => (Self::Time, micros.into()),
            Value::Timestamp(micros) => (Self::Timestamp, micros.into()),
            _ => return None,
        })
    }

    #[inline]
    pub fn value(self, count: i128) -> Value {
        match self {
            Self::Integer => Value::Int(count as i64),
            Self::Decimal(scale) => Numeric::scaled_wide(count, scale).into(),
            Self::Date => Value::Date(count as i32),
            Self::Time => Value::Time(count as i64),
            Self::Timestamp => Value::Timestamp(count as i64),
        }
    }
}

impl Form {
    /// For any value of a type that is not a domain.
    pub fn of_type(ty: Oid) -> Self {
        match ty {
            _ if let Some(bounds) = Bounds::of_integer(ty) => Self::Count(Unit::Integer, bounds),
            oid::BOOL => Self::Bool,
            oid::DATE => Self::Count(Unit::Date, Bounds::new(i32::MIN.into(), i32::MAX.into())),
            oid::TIME => Self::Count(Unit::Time, Bounds::NARROW),
            oid::TIMESTAMP | oid::TIMESTAMPTZ => Self::Count(Unit::Timestamp, Bounds::NARROW),
            oid::FLOAT4 | oid::FLOAT8 => Self::Float { is_single: ty == oid::FLOAT4 },
            oid::TEXT | oid::VARCHAR | oid::NAME | oid::JSON => Self::Text,
            _ => Self::Encoded { is_exact: matches!(ty, oid::UUID | oid::BYTEA) },
        }
    }

    /// For just these values. `None` if all are NULL.
    pub fn of_values<'v>(values: impl IntoIterator<Item = &'v Value>) -> Option<Self> {
        let of = |value: &Value| match value {
            _ if let Some((unit, count)) = Unit::of(value) => Self::Count(unit, Bounds::new(count, count)),
            Value::Bool(_) => Self::Bool,
            Value::Float4(_) => Self::Float { is_single: true },
            Value::Float8(_) => Self::Float { is_single: false },
            Value::Text(_) => Self::Text,
            _ => Self::Encoded { is_exact: matches!(value, Value::Uuid(_) | Value::Bytea(_) | Value::Enum(_)) },
        };
        values.into_iter().filter_map(Value::non_null).map(of).reduce(Self::union)
    }

    /// A form that holds the values of both.
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        match (self, other) {
            (Self::Count(unit, ours), Self::Count(same, theirs)) if unit == same => {
                Self::Count(unit, ours.hull(theirs))
            }
            _ if self == other => self,
            _ => Self::Encoded { is_exact: false },
        }
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Count(_, bounds) if bounds.is_narrow() => DataType::Int64,
            Self::Count(..) => WIDE,
            Self::Float { .. } => DataType::Float64,
            Self::Text | Self::Padded(_) => DataType::Utf8View,
            Self::Encoded { .. } => DataType::BinaryView,
        }
    }

    /// Whether Arrow's equality on the array is SQL's.
    pub fn is_exact(self) -> bool {
        !matches!(self, Self::Float { .. } | Self::Encoded { is_exact: false })
    }

    /// Whether Arrow's order is, too.
    pub fn is_ordered(self) -> bool {
        matches!(self, Self::Bool | Self::Count(..) | Self::Text)
    }

    pub fn values(self, array: &dyn Array) -> Result<Vec<Value>> {
        fn each<T>(items: impl Iterator<Item = Option<T>>, value: impl Fn(T) -> Value) -> Vec<Value> {
            items.map(|item| item.map_or(Value::Null, &value)).collect()
        }
        Ok(match self {
            Self::Bool => each(array.as_boolean().iter(), Value::Bool),
            Self::Count(unit, bounds) if bounds.is_narrow() => {
                each(array.as_primitive::<Int64Type>().iter(), |count| unit.value(count.into()))
            }
            Self::Count(unit, _) => each(array.as_primitive::<Decimal128Type>().iter(), |count| unit.value(count)),
            Self::Float { is_single: true } => {
                each(array.as_primitive::<Float64Type>().iter(), |x| Value::Float4(x as f32))
            }
            Self::Float { is_single: false } => each(array.as_primitive::<Float64Type>().iter(), Value::Float8),
            Self::Text => each(array.as_string_view().iter(), Value::from),
            Self::Padded(_) => each(array.as_string_view().iter(), |text| Value::Bpchar(text.into())),
            Self::Encoded { .. } => {
                let (plain, mut values) = (PlainEnv::default(), Vec::with_capacity(array.len()));
                for bytes in array.as_binary_view() {
                    values.push(bytes.map_or(Ok(Value::Null), |bytes| decode(bytes, &plain))?);
                }
                values
            }
        })
    }

    /// The values must be of this form.
    pub fn array<'v>(self, values: impl IntoIterator<Item = &'v Value>) -> Result<ArrayRef> {
        let values = values.into_iter().map(Value::non_null);
        Ok(match self {
            Self::Bool => Arc::new(values.map(|value| value.map(Value::as_bool)).collect::<BooleanArray>()),
            Self::Count(_, bounds) => {
                let count = |value| Unit::of(value).expect("the value is of its form").1;
                let counts = values.map(|value| value.map(count));
                match bounds.is_narrow() {
                    true => Arc::new(counts.map(|count| count.map(|count| count as i64)).collect::<Int64Array>()),
                    false => wide(counts.collect()),
                }
            }
            Self::Float { .. } => Arc::new(values.map(|value| value.map(Value::as_float)).collect::<Float64Array>()),
            Self::Text | Self::Padded(_) => {
                Arc::new(values.map(|value| value.map(Value::as_str)).collect::<StringViewArray>())
            }
            Self::Encoded { .. } => {
                let (mut builder, mut bytes) = (BinaryViewBuilder::with_capacity(values.size_hint().0), Vec::new());
                for value in values {
                    bytes.clear();
                    value.map(|value| encode(value, &mut bytes)).transpose()?;
                    builder.append_option(value.map(|_| &bytes));
                }
                Arc::new(builder.finish())
            }
        })
    }

    /// Into a form that holds all of this one's values.
    pub fn convert(self, array: ArrayRef, to: Self) -> Result<ArrayRef> {
        match (self, to) {
            _ if *array.data_type() == to.data_type() => Ok(array),
            (Self::Count(..), Self::Count(..)) => Ok(widen(array.as_primitive())),
            _ => to.array(&self.values(&array)?),
        }
    }

    /// Index keys: bytes that are ordered and equal as the values are.
    pub fn keys(self, array: &dyn Array) -> Result<ArrayRef> {
        let (mut builder, mut bytes) = (BinaryViewBuilder::with_capacity(array.len()), Vec::new());
        for value in self.values(array)? {
            bytes.clear();
            encode_key(&value, false, false, &mut bytes);
            builder.append_option(value.non_null().map(|_| &bytes));
        }
        Ok(Arc::new(builder.finish()))
    }
}

pub fn widen(counts: &Int64Array) -> ArrayRef {
    wide(counts.unary(i128::from))
}

pub fn wide(counts: Decimal128Array) -> ArrayRef {
    Arc::new(counts.with_data_type(WIDE))
}

fn encode(value: &Value, out: &mut Vec<u8>) -> Result<()> {
    let tag = match value {
        Value::Numeric(_) => 0,
        Value::Uuid(_) => 1,
        Value::Bytea(_) => 2,
        Value::Jsonb(_) => 3,
        Value::Interval(_) => 4,
        Value::Bpchar(_) => 5,
        Value::Citext(_) => 6,
        _ => {
            out.push(TAGGED_TYPES.len() as u8);
            return postcard::to_io(value, out).map(drop).map_err(failed);
        }
    };
    out.push(tag);
    encode_cell(value, out);
    Ok(())
}

fn decode(bytes: &[u8], plain: &PlainEnv) -> Result<Value> {
    match TAGGED_TYPES.get(usize::from(bytes[0])) {
        Some(ty) => decode_cell(&bytes[1..], *ty, plain),
        None => postcard::from_bytes(&bytes[1..]).map_err(failed),
    }
}
