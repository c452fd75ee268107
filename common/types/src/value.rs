//! One SQL value.
//!
//! Values of one type order as that type's B-tree does, with NULL last and equal to itself, and equal values hash
//! alike. Sorting, grouping and hash joins therefore need no type information.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::mem::{discriminant, size_of};
use std::sync::Arc;

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};
use tarn_geometry::Shape;

use crate::search::{TsQuery, TsVector};
use crate::{Array, Bits, EnumLabel, Field, Inet, Interval, Json, Numeric, Oid, Range, TimeTz, oid};

/// Stored definitions hold serialised values, so variants keep their names and new ones go last.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    /// Every integer, `oid`, `xid`, `cid`, `xid8`, the `reg*` types, `"char"` (its byte), `money` (cents), `tid`
    /// (block << 16 | offset) and `pg_lsn`.
    Int(i64),
    Float4(#[serde(with = "float_bits")] f32),
    Float8(#[serde(with = "float_bits")] f64),
    Numeric(Numeric),
    /// `text`, `varchar`, `name`, `unknown`, `json`, `jsonpath`, `aclitem`, `pg_node_tree`, `refcursor`, and `void`
    /// (the empty string).
    Text(ArcStr),
    /// `character(n)`, whose trailing spaces do not count.
    Bpchar(ArcStr),
    Citext(ArcStr),
    /// `bytea`, `macaddr` and `macaddr8`.
    Bytea(Arc<[u8]>),
    /// Days since 2000-01-01. The extremes are the infinities.
    Date(i32),
    /// Microseconds since midnight.
    Time(i64),
    TimeTz(TimeTz),
    /// `timestamp` and `timestamptz`: microseconds since 2000-01-01. The extremes are the infinities.
    Timestamp(i64),
    Interval(Interval),
    Uuid([u8; 16]),
    Jsonb(Json),
    /// `inet` and `cidr`.
    Inet(Inet),
    /// `bit` and `varbit`.
    Bits(Arc<Bits>),
    /// Arrays, `int2vector`, `oidvector`, and multiranges, whose elements are their ranges.
    Array(Arc<Array>),
    Record(Arc<Record>),
    Enum(Arc<EnumLabel>),
    Range(Arc<Range>),
    TsVector(Arc<TsVector>),
    TsQuery(Arc<TsQuery>),
    Vector(Arc<[f32]>),
    HalfVector(Arc<[f32]>),
    /// `geometry` and `geography`.
    Geometry(Arc<Shape>),
}

const _: () = assert!(size_of::<Value>() <= 24);

/// A row value. It carries its fields, so it can be printed and stored whatever became of its type since.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// A composite type, or `RECORD`.
    pub type_oid: Oid,
    pub fields: Arc<[Field]>,
    pub values: Vec<Value>,
}

/// Accessors for a value whose type the binder has fixed. Any other variant is a bug, and panics.
macro_rules! accessors {
    ($($name:ident -> $ty:ty { $pattern:pat => $result:expr })*) => {$(
        #[inline]
        #[track_caller]
        pub fn $name(&self) -> $ty {
            match self {
                $pattern => $result,
                other => other.mismatch(stringify!($name)),
            }
        }
    )*};
}

impl Value {
    pub const VOID: Value = Value::Text(arcstr::literal!(""));

    pub fn record(type_oid: Oid, fields: Arc<[Field]>, values: Vec<Value>) -> Value {
        debug_assert_eq!(fields.len(), values.len());
        Value::Record(Arc::new(Record { type_oid, fields, values }))
    }

    /// An array of one dimension, counted from 1.
    pub fn array<T: Into<Value>>(elements: impl IntoIterator<Item = T>) -> Value {
        Array::from_vec(elements.into_iter().map(Into::into).collect()).into()
    }

    /// A string as a value of the given string type.
    pub fn string(type_oid: Oid, text: impl Into<ArcStr>) -> Value {
        match type_oid {
            oid::BPCHAR => Value::Bpchar(text.into()),
            oid::CITEXT => Value::Citext(text.into()),
            _ => Value::Text(text.into()),
        }
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    #[inline]
    pub fn is_true(&self) -> bool {
        matches!(self, Value::Bool(true))
    }

    #[inline]
    pub fn non_null(&self) -> Option<&Value> {
        (!self.is_null()).then_some(self)
    }

    accessors! {
        as_bool -> bool { Value::Bool(value) => *value }
        as_int -> i64 { Value::Int(value) => *value }
        as_oid -> Oid { Value::Int(value) => *value as Oid }
        as_numeric -> &Numeric { Value::Numeric(value) => value }
        as_text -> &ArcStr { Value::Text(text) | Value::Bpchar(text) | Value::Citext(text) => text }
        as_str -> &str { Value::Text(text) | Value::Bpchar(text) | Value::Citext(text) => text }
        as_date -> i32 { Value::Date(days) => *days }
        as_micros -> i64 { Value::Time(micros) | Value::Timestamp(micros) => *micros }
        as_timetz -> TimeTz { Value::TimeTz(value) => *value }
        as_interval -> Interval { Value::Interval(value) => *value }
        as_uuid -> [u8; 16] { Value::Uuid(value) => *value }
        as_jsonb -> &Json { Value::Jsonb(value) => value }
        as_inet -> Inet { Value::Inet(value) => *value }
        as_bits -> &Bits { Value::Bits(value) => value }
        as_array -> &Array { Value::Array(value) => value }
        as_record -> &Record { Value::Record(value) => value }
        as_enum -> &EnumLabel { Value::Enum(value) => value }
        as_range -> &Range { Value::Range(value) => value }
        as_tsvector -> &TsVector { Value::TsVector(value) => value }
        as_tsquery -> &TsQuery { Value::TsQuery(value) => value }
        as_vector -> &[f32] { Value::Vector(elements) | Value::HalfVector(elements) => elements }
        as_shape -> &Shape { Value::Geometry(value) => value }
    }

    /// A float of either width.
    #[inline]
    #[track_caller]
    pub fn as_float(&self) -> f64 {
        match self {
            Value::Float4(value) => f64::from(*value),
            Value::Float8(value) => *value,
            other => other.mismatch("as_float"),
        }
    }

    /// The bytes of a `bytea` or of a string.
    #[track_caller]
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Value::Bytea(bytes) => bytes,
            other => other.as_str().as_bytes(),
        }
    }

    #[cold]
    #[track_caller]
    fn mismatch(&self, accessor: &str) -> ! {
        panic!("{accessor} on a value of kind {}", self.rank())
    }

    /// Whether nothing can tell the two apart: 1.0 equals 1.00 but is not identical to it.
    pub fn identical(&self, other: &Value) -> bool {
        use Value::*;
        let all = |a: &[Value], b: &[Value]| a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.identical(b));
        match (self, other) {
            (Float4(a), Float4(b)) => a.to_bits() == b.to_bits(),
            (Float8(a), Float8(b)) => a.to_bits() == b.to_bits(),
            (Numeric(a), Numeric(b)) => a == b && a.scale() == b.scale(),
            (Bpchar(a), Bpchar(b)) | (Citext(a), Citext(b)) => a == b,
            (Interval(a), Interval(b)) => (a.months, a.days, a.micros) == (b.months, b.days, b.micros),
            (Jsonb(a), Jsonb(b)) => a == b && a.to_string() == b.to_string(),
            (Array(a), Array(b)) => a.dimensions == b.dimensions && all(&a.elements, &b.elements),
            (Record(a), Record(b)) => all(&a.values, &b.values),
            (Range(a), Range(b)) => a == b && a.bound_values().zip(b.bound_values()).all(|(a, b)| a.identical(b)),
            (TsVector(a), TsVector(b)) => a == b,
            (TsQuery(a), TsQuery(b)) => a == b,
            (Vector(a), Vector(b)) | (HalfVector(a), HalfVector(b)) => {
                a.iter().copied().map(f32::to_bits).eq(b.iter().copied().map(f32::to_bits))
            }
            _ => discriminant(self) == discriminant(other) && self == other,
        }
    }

    /// About how much memory the value holds beyond its own 24 bytes.
    pub fn heap_bytes(&self) -> usize {
        const HEADER: usize = 16;
        let all = |values: &[Value]| values.iter().map(|value| size_of::<Value>() + value.heap_bytes()).sum::<usize>();
        match self {
            Value::Text(text) | Value::Bpchar(text) | Value::Citext(text) => HEADER + text.len(),
            Value::Bytea(bytes) => HEADER + bytes.len(),
            Value::Numeric(number) => number.heap_bytes(),
            Value::Jsonb(json) => json.heap_bytes(),
            Value::Bits(bits) => HEADER + size_of::<Bits>() + bits.bytes().len(),
            Value::Array(array) => HEADER + size_of::<Array>() + all(&array.elements),
            Value::Record(record) => HEADER + size_of::<Record>() + all(&record.values),
            Value::Range(range) => {
                HEADER + size_of::<Range>() + range.bound_values().map(Value::heap_bytes).sum::<usize>()
            }
            Value::TsVector(vector) => HEADER + vector.heap_bytes(),
            Value::TsQuery(query) => HEADER + query.heap_bytes(),
            Value::Vector(elements) | Value::HalfVector(elements) => HEADER + size_of_val(&**elements),
            Value::Geometry(shape) => HEADER + shape.figure.heap_bytes(),
            _ => 0,
        }
    }

    /// Orders values that share no type, so that the order is total.
    fn rank(&self) -> u8 {
        match self {
            Value::Bool(_) => 0,
            Value::Int(_) => 1,
            Value::Float4(_) | Value::Float8(_) => 2,
            Value::Numeric(_) => 3,
            Value::Text(_) => 4,
            Value::Bpchar(_) => 5,
            Value::Citext(_) => 6,
            Value::Bytea(_) => 7,
            Value::Date(_) => 8,
            Value::Time(_) => 9,
            Value::TimeTz(_) => 10,
            Value::Timestamp(_) => 11,
            Value::Interval(_) => 12,
            Value::Uuid(_) => 13,
            Value::Jsonb(_) => 14,
            Value::Inet(_) => 15,
            Value::Bits(_) => 16,
            Value::Array(_) => 18,
            Value::Record(_) => 19,
            Value::Enum(_) => 20,
            Value::Range(_) => 21,
            Value::TsVector(_) => 22,
            Value::TsQuery(_) => 23,
            Value::Vector(_) | Value::HalfVector(_) => 24,
            Value::Geometry(_) => 25,
            Value::Null => u8::MAX,
        }
    }

    fn compare(&self, other: &Value) -> Ordering {
        use Value::*;
        match (self, other) {
            (Bool(a), Bool(b)) => a.cmp(b),
            (Int(a), Int(b)) | (Time(a), Time(b)) | (Timestamp(a), Timestamp(b)) => a.cmp(b),
            (Float4(_) | Float8(_), Float4(_) | Float8(_)) => {
                float_order(self.as_float()).cmp(&float_order(other.as_float()))
            }
            (Numeric(a), Numeric(b)) => a.cmp(b),
            (Text(a), Text(b)) => a.as_str().cmp(b.as_str()),
            (Bpchar(a), Bpchar(b)) => a.trim_end_matches(' ').cmp(b.trim_end_matches(' ')),
            (Citext(a), Citext(b)) => a.chars().map(lower_char).cmp(b.chars().map(lower_char)),
            (Bytea(a), Bytea(b)) => a.cmp(b),
            (Date(a), Date(b)) => a.cmp(b),
            (TimeTz(a), TimeTz(b)) => a.cmp(b),
            (Interval(a), Interval(b)) => a.cmp(b),
            (Uuid(a), Uuid(b)) => a.cmp(b),
            (Jsonb(a), Jsonb(b)) => a.cmp_documents(b),
            (Inet(a), Inet(b)) => a.cmp(b),
            (Bits(a), Bits(b)) => a.cmp(b),
            (Array(a), Array(b)) => a.cmp(b),
            (Record(a), Record(b)) => a.values.cmp(&b.values),
            (Enum(a), Enum(b)) => float_order(a.position).cmp(&float_order(b.position)),
            (Range(a), Range(b)) => a.cmp(b),
            (TsVector(a), TsVector(b)) => a.sort_key().cmp(&b.sort_key()),
            (TsQuery(a), TsQuery(b)) => a.sort_key().cmp(&b.sort_key()),
            (Vector(a) | HalfVector(a), Vector(b) | HalfVector(b)) => element_orders(a).cmp(element_orders(b)),
            (Geometry(a), Geometry(b)) => a.to_ewkb().cmp(&b.to_ewkb()),
            _ => self.rank().cmp(&other.rank()),
        }
    }
}

/// An integer that orders as SQL orders floats: the zeros are equal, and NaN equals itself and is above all.
pub(crate) fn float_order(value: f64) -> u64 {
    if value.is_nan() {
        return u64::MAX;
    }
    let bits = (value + 0.0).to_bits();
    if bits >> 63 == 1 { !bits } else { bits | 1 << 63 }
}

pub(crate) fn element_orders(elements: &[f32]) -> impl Iterator<Item = u64> {
    elements.iter().map(|element| float_order((*element).into()))
}

/// Lower case as `C.UTF-8` has it: one character for one.
pub(crate) fn lower_char(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

pub(crate) fn upper_char(c: char) -> char {
    let mut upper = c.to_uppercase();
    if upper.len() == 1 { upper.next().unwrap_or(c) } else { c }
}

impl Ord for Value {
    #[inline]
    fn cmp(&self, other: &Value) -> Ordering {
        match (self, other) {
            (Value::Int(a), Value::Int(b)) => a.cmp(b),
            _ => self.compare(other),
        }
    }
}

ordered_by_cmp!(Value);

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Value::Null => state.write_u8(u8::MAX),
            Value::Bool(value) => value.hash(state),
            Value::Int(value) | Value::Time(value) | Value::Timestamp(value) => value.hash(state),
            Value::Float4(_) | Value::Float8(_) => float_order(self.as_float()).hash(state),
            Value::Numeric(value) => value.hash(state),
            Value::Text(text) => text.as_str().hash(state),
            Value::Bpchar(text) => text.trim_end_matches(' ').hash(state),
            Value::Citext(text) => text.chars().for_each(|c| lower_char(c).hash(state)),
            Value::Bytea(bytes) => bytes.hash(state),
            Value::Date(days) => days.hash(state),
            Value::TimeTz(value) => value.hash(state),
            Value::Interval(value) => value.span_micros().hash(state),
            Value::Uuid(value) => value.hash(state),
            Value::Jsonb(value) => value.hash(state),
            Value::Inet(value) => value.hash(state),
            Value::Bits(value) => value.hash(state),
            Value::Array(array) => array.elements.hash(state),
            Value::Record(record) => record.values.hash(state),
            Value::Enum(label) => float_order(label.position).hash(state),
            Value::Range(range) => range.bound_values().for_each(|value| value.hash(state)),
            Value::TsVector(vector) => vector.hash(state),
            Value::TsQuery(query) => query.sort_key().hash(state),
            Value::Vector(elements) | Value::HalfVector(elements) => {
                element_orders(elements).for_each(|order| order.hash(state));
            }
            Value::Geometry(shape) => shape.to_ewkb().hash(state),
        }
    }
}

macro_rules! conversions {
    ($($ty:ty => $variant:ident),*) => {$(
        impl From<$ty> for Value {
            #[inline]
            fn from(value: $ty) -> Value {
                Value::$variant(value.into())
            }
        }
    )*};
}

conversions!(
    bool => Bool, i16 => Int, i32 => Int, i64 => Int, u16 => Int, u32 => Int, f32 => Float4, f64 => Float8,
    Numeric => Numeric, &str => Text, String => Text, &String => Text, ArcStr => Text, &ArcStr => Text,
    Vec<u8> => Bytea, &[u8] => Bytea, TimeTz => TimeTz, Interval => Interval, Json => Jsonb, Inet => Inet,
    Bits => Bits, Array => Array, Record => Record, Range => Range, TsVector => TsVector, TsQuery => TsQuery,
    Shape => Geometry
);

impl From<usize> for Value {
    fn from(count: usize) -> Value {
        Value::Int(count as i64)
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Value {
        value.map_or(Value::Null, Into::into)
    }
}

/// JSON has no NaN or infinity, so floats are serialised as the bits of a double.
mod float_bits {
    use num_traits::AsPrimitive;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer, F: AsPrimitive<f64>>(value: &F, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(value.as_().to_bits())
    }

    pub fn deserialize<'de, D: Deserializer<'de>, F: Copy + 'static>(deserializer: D) -> Result<F, D::Error>
    where
        f64: AsPrimitive<F>,
    {
        Ok(f64::from_bits(u64::deserialize(deserializer)?).as_())
    }
}
