//! A value as one cell of a row. The row knows the cell's length and whether it is NULL, so the cell holds neither.
//!
//! A value with parts is itself a row. Enums are stored by label id and composites by field id, so renaming a
//! label, or adding or dropping a field, rewrites nothing.

use num_bigint::BigInt;
use tarn_format::row::{RowReader, RowWriter};

use crate::oid::*;
use crate::search::{TsQuery, TsVector};
use crate::{
    Array, Bits, Bound, Dimension, Inet, Interval, Json, Numeric, Oid, Range, Result, TimeTz, TypeCatalog, TypeKind,
    Value,
};

/// A numeric begins with its scale if that is below these, or else with one of them.
const WIDE_SCALE: u8 = 252;
const NEGATIVE_INFINITY: u8 = 253;
const INFINITY: u8 = 254;
const NAN: u8 = 255;

/// Appends a value that is not NULL.
pub fn encode_cell(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => panic!("NULL is the row's to record"),
        Value::Bool(value) => out.push((*value).into()),
        Value::Int(value) | Value::Time(value) | Value::Timestamp(value) => put_integer(*value, out),
        Value::Date(days) => put_integer((*days).into(), out),
        Value::Enum(label) => put_integer(label.oid.into(), out),
        Value::Float4(value) => out.extend(value.to_le_bytes()),
        Value::Float8(value) => out.extend(value.to_le_bytes()),
        Value::Numeric(number) => put_numeric(number, out),
        Value::Text(_) | Value::Bpchar(_) | Value::Citext(_) | Value::Bytea(_) => {
            out.extend_from_slice(value.as_bytes())
        }
        Value::Uuid(bytes) => out.extend(bytes),
        Value::TimeTz(time) => put_fields(&[time.offset_seconds], time.micros, out),
        Value::Interval(interval) => put_fields(&[interval.months, interval.days], interval.micros, out),
        Value::Inet(inet) => out.extend([inet.prefix_bits].iter().chain(inet.octets())),
        Value::Bits(bits) => out.extend([(bits.bytes().len() * 8 - bits.length()) as u8].iter().chain(bits.bytes())),
        Value::Jsonb(json) => put_json(json, out),
        Value::TsVector(vector) => vector.write_binary(out),
        Value::TsQuery(query) => query.write_binary(out),
        Value::Vector(_) | Value::HalfVector(_) => crate::vector::encode(value, out),
        Value::Geometry(shape) => out.extend(shape.to_ewkb()),
        Value::Array(array) => {
            out.push(array.dimensions.len() as u8);
            out.extend(
                array
                    .dimensions
                    .iter()
                    .flat_map(|dimension| [dimension.lower, dimension.length])
                    .flat_map(i32::to_le_bytes),
            );
            put_parts(array.elements.iter().map(|element| (0, element)), out);
        }
        Value::Record(record) => put_parts(record.fields.iter().map(|field| field.id).zip(&record.values), out),
        Value::Range(range) => {
            let bounds = range.bounds.iter().flat_map(|(lower, upper)| [lower, upper]);
            put_parts(bounds.map(|bound| (bound.inclusive.into(), &bound.value)), out);
        }
    }
}

/// Little-endian two's complement, without the bytes that only repeat the sign.
#[inline]
fn put_integer(value: i64, out: &mut Vec<u8>) {
    let length = 8 - ((value ^ value >> 63).leading_zeros() as usize - 1) / 8;
    out.extend_from_slice(&value.to_le_bytes()[..length]);
}

fn put_fields(narrow: &[i32], wide: i64, out: &mut Vec<u8>) {
    out.extend(narrow.iter().flat_map(|field| field.to_le_bytes()));
    put_integer(wide, out);
}

fn put_numeric(number: &Numeric, out: &mut Vec<u8>) {
    match number.scale() {
        _ if number.is_nan() => return out.push(NAN),
        _ if number.is_infinite() => return out.push(if number.is_negative() { NEGATIVE_INFINITY } else { INFINITY }),
        scale if scale < WIDE_SCALE.into() => out.push(scale as u8),
        scale => out.extend([WIDE_SCALE, scale as u8, (scale >> 8) as u8]),
    }
    match number.as_small() {
        Some((coefficient, _)) => put_integer(coefficient, out),
        None => out.extend(number.coefficient().to_signed_bytes_le()),
    }
}

fn put_parts<'a>(parts: impl Iterator<Item = (u16, &'a Value)>, out: &mut Vec<u8>) {
    let mut row = RowWriter::new(out);
    for (id, value) in parts {
        match value {
            Value::Null => row.push(id, None),
            _ => row.push_with(id, |out| encode_cell(value, out)),
        }
    }
}

/// The kind of value, then its contents. An object's keys and values alternate.
fn put_json(json: &Json, out: &mut Vec<u8>) {
    out.push(json.rank());
    match json {
        Json::Null => {}
        Json::String(text) => out.extend(text.as_bytes()),
        Json::Number(number) => put_numeric(number, out),
        Json::Bool(value) => out.push((*value).into()),
        Json::Array(elements) => {
            let mut row = RowWriter::new(out);
            elements.iter().for_each(|element| row.push_with(0, |out| put_json(element, out)));
        }
        Json::Object(members) => {
            let mut row = RowWriter::new(out);
            for (key, value) in members.iter() {
                row.push(0, Some(key.as_bytes()));
                row.push_with(0, |out| put_json(value, out));
            }
        }
    }
}

#[inline]
pub fn decode_cell(cell: &[u8], oid: Oid, catalog: &dyn TypeCatalog) -> Result<Value> {
    decode(cell, oid, catalog).ok_or_else(|| err!(DATA_CORRUPTED, "a stored value of type {oid} is damaged"))
}

fn decode(mut cell: &[u8], oid: Oid, catalog: &dyn TypeCatalog) -> Option<Value> {
    Some(match oid {
        INT2 | INT4 | INT8 | OID | CHAR | XID | CID | XID8 | TID | PG_LSN | MONEY => Value::Int(decode_integer(cell)?),
        TEXT | VARCHAR | BPCHAR | CITEXT | NAME | JSON | JSONPATH | ACLITEM | PG_NODE_TREE | REFCURSOR | UNKNOWN
        | CSTRING | VOID => Value::string(oid, std::str::from_utf8(cell).ok()?),
        BOOL => Value::Bool(*cell.first()? != 0),
        FLOAT4 => f32::from_le_bytes(cell.try_into().ok()?).into(),
        FLOAT8 => f64::from_le_bytes(cell.try_into().ok()?).into(),
        NUMERIC => numeric(cell)?.into(),
        BYTEA | MACADDR | MACADDR8 => cell.into(),
        UUID => Value::Uuid(cell.try_into().ok()?),
        DATE => Value::Date(decode_integer(cell)?.try_into().ok()?),
        TIME => Value::Time(decode_integer(cell)?),
        TIMESTAMP | TIMESTAMPTZ => Value::Timestamp(decode_integer(cell)?),
        TIMETZ => TimeTz { offset_seconds: field(&mut cell)?, micros: decode_integer(cell)? }.into(),
        INTERVAL => {
            Interval { months: field(&mut cell)?, days: field(&mut cell)?, micros: decode_integer(cell)? }.into()
        }
        INET | CIDR => Inet::new(cell.get(1..)?, cell[0])?.into(),
        BIT | VARBIT => {
            let (&unused, bytes) = cell.split_first()?;
            Bits::new(bytes.to_vec(), (bytes.len() * 8).checked_sub(unused.into())?).into()
        }
        JSONB => json(cell, 0)?.into(),
        TSVECTOR => TsVector::from_binary(cell)?.into(),
        TSQUERY => TsQuery::from_binary(cell)?.into(),
        VECTOR | HALFVEC => crate::vector::decode(cell, oid)?,
        GEOMETRY | GEOGRAPHY => tarn_geometry::Shape::from_ewkb(cell).ok()?.into(),
        _ if crate::io::is_reg_type(oid) => Value::Int(decode_integer(cell)?),
        _ => return decode_derived(cell, oid, catalog),
    })
}

fn decode_derived(mut cell: &[u8], oid: Oid, catalog: &dyn TypeCatalog) -> Option<Value> {
    let info = catalog.type_info(oid).ok()?;
    let part = |cell: Option<&[u8]>, oid| cell.map_or(Some(Value::Null), |cell| decode(cell, oid, catalog));
    Some(match &info.kind {
        TypeKind::Domain { base } => decode(cell, base.oid, catalog)?,
        TypeKind::Enum { labels } => {
            let id = decode_integer(cell)?;
            Value::Enum(labels.iter().find(|label| i64::from(label.oid) == id)?.clone())
        }
        TypeKind::Array | TypeKind::Base => {
            let element = if info.kind == TypeKind::Array { info.element } else { crate::range_of_multirange(oid)? };
            let count = *cell.split_off_first()?;
            let dimensions = (0..count)
                .map(|_| Some(Dimension { lower: field(&mut cell)?, length: field(&mut cell)? }))
                .collect::<Option<Vec<_>>>()?;
            let elements = parts(cell)?.into_iter().map(|(_, cell)| part(cell, element)).collect::<Option<Vec<_>>>()?;
            (Array::count(&dimensions).ok()? == elements.len()).then_some(Array { dimensions, elements })?.into()
        }
        TypeKind::Composite { fields } => {
            let stored = parts(cell)?;
            let cell_of = |id| stored.iter().find(|&&(stored_id, _)| stored_id == id).and_then(|&(_, cell)| cell);
            let values = fields.iter().map(|field| part(cell_of(field.id), field.ty.oid)).collect::<Option<_>>()?;
            Value::record(oid, fields.clone(), values)
        }
        &TypeKind::Range { subtype } => match parts(cell)?[..] {
            [] => Range::EMPTY.into(),
            [lower, upper] => Range::between(
                Bound::lower(part(lower.1, subtype)?, lower.0 != 0),
                Bound::upper(part(upper.1, subtype)?, upper.0 != 0),
            )
            .into(),
            _ => return None,
        },
        TypeKind::Pseudo => return None,
    })
}

/// A cell that holds one integer: little-endian, without the bytes that only repeat the sign.
#[inline]
pub fn decode_integer(cell: &[u8]) -> Option<i64> {
    let (&highest, rest) = cell.split_last().filter(|_| cell.len() <= 8)?;
    Some(rest.iter().rev().fold(i64::from(highest as i8), |sum, &byte| sum << 8 | i64::from(byte)))
}

fn field(cell: &mut &[u8]) -> Option<i32> {
    cell.split_off(..4)?.try_into().ok().map(i32::from_le_bytes)
}

fn numeric(cell: &[u8]) -> Option<Numeric> {
    let (scale, coefficient) = match *cell {
        [NAN] => return Some(Numeric::NAN),
        [sign @ (INFINITY | NEGATIVE_INFINITY)] => return Some(Numeric::infinity(sign == NEGATIVE_INFINITY)),
        [WIDE_SCALE, low, high, ref rest @ ..] => (u16::from_le_bytes([low, high]), rest),
        [scale, ref rest @ ..] if scale < WIDE_SCALE => (scale.into(), rest),
        _ => return None,
    };
    match decode_integer(coefficient) {
        Some(small) => Some(Numeric::scaled(small, scale)),
        None => Numeric::from_parts(BigInt::from_signed_bytes_le(coefficient), scale.into()).ok(),
    }
}

/// An id, and a cell unless the part is NULL.
type Part<'a> = (u16, Option<&'a [u8]>);

fn parts(cell: &[u8]) -> Option<Vec<Part<'_>>> {
    RowReader::new(cell).ok()?.collect::<Result<_, _>>().ok()
}

fn json(cell: &[u8], depth: usize) -> Option<Json> {
    let text = |bytes| std::str::from_utf8(bytes).ok().map(Into::into);
    let (kind, contents) = cell.split_first().filter(|_| depth <= crate::json::MAX_DEPTH)?;
    match kind {
        0 => Some(Json::Null),
        1 => text(contents).map(Json::String),
        2 => numeric(contents).map(Json::Number),
        3 => Some(Json::Bool(*contents.first()? != 0)),
        4 => {
            let mut elements = Vec::new();
            for (_, element) in parts(contents)? {
                elements.push(json(element?, depth + 1)?);
            }
            Json::array(elements).ok()
        }
        5 => {
            let mut members = Vec::new();
            for pair in parts(contents)?.chunks(2) {
                members.push((text(pair[0].1?)?, json(pair.get(1)?.1?, depth + 1)?));
            }
            Json::object(members).ok()
        }
        _ => None,
    }
}
