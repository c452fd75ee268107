//! The protocol's binary forms. Nothing a client sends is trusted: every length and range is checked.

use super::{cannot_accept, enum_value, in_domain, input, is_reg_type, null, range_subtype, utf8};
use crate::datetime::{self, DAY};
use crate::oid::*;
use crate::search::{TsQuery, TsVector};
use crate::{
    Array, Bits, Bound, Dimension, Env, Error, Field, Inet, Interval, Numeric, Oid, Range, Result, TimeTz, Type,
    TypeKind, Value, apply_typmod, builtin_type, format_type, range_of_multirange,
};

const FAMILY_V4: u8 = 2;
const FAMILY_V6: u8 = 3;
/// `jsonb` and `jsonpath` are text after this byte.
const TEXT_VERSION: u8 = 1;

const RANGE_EMPTY: u8 = 1;
const RANGE_INCLUSIVE: [u8; 2] = [2, 4];
const RANGE_UNBOUNDED: [u8; 2] = [8, 16];

/// Reads a value, fits it to the modifier as an assignment does, and checks any domain.
pub fn receive(bytes: &[u8], ty: Type, env: &dyn Env) -> Result<Value> {
    let mut reader = Reader(bytes);
    let value = reader.value(ty, env)?;
    if reader.0.is_empty() { Ok(value) } else { Err(invalid("incorrect binary data format")) }
}

fn invalid(message: &str) -> Error {
    err!(INVALID_BINARY_REPRESENTATION, "{message}")
}

pub(crate) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(|| err!(PROTOCOL_VIOLATION, "insufficient data left in message"))
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into().expect("N bytes were taken"))
    }

    fn byte(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    fn int4(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    fn int8(&mut self) -> Result<i64> {
        self.array().map(i64::from_be_bytes)
    }

    fn text(&mut self) -> Result<&'a str> {
        utf8(std::mem::take(&mut self.0))
    }

    fn time(&mut self) -> Result<i64> {
        Some(self.int8()?)
            .filter(|micros| (0..=DAY).contains(micros))
            .ok_or_else(|| err!(DATETIME_FIELD_OVERFLOW, "time out of range"))
    }

    fn value(&mut self, ty: Type, env: &dyn Env) -> Result<Value> {
        let value = match ty.oid {
            BOOL => Value::Bool(self.byte()? != 0),
            CHAR => Value::Int(self.byte()?.into()),
            INT2 => i16::from_be_bytes(self.array()?).into(),
            INT4 => self.int4()?.into(),
            INT8 | MONEY | XID8 | PG_LSN => self.int8()?.into(),
            oid if matches!(oid, OID | XID | CID) || is_reg_type(oid) => (self.int4()? as u32).into(),
            TID => Value::Int(self.take(6)?.iter().fold(0, |sum, &byte| sum << 8 | i64::from(byte))),
            FLOAT4 => f32::from_be_bytes(self.array()?).into(),
            FLOAT8 => f64::from_be_bytes(self.array()?).into(),
            NUMERIC => Numeric::receive(self)?.into(),
            BYTEA => std::mem::take(&mut self.0).into(),
            MACADDR => self.take(6)?.into(),
            MACADDR8 => super::scalar::widen_mac(self.take(if self.0.len() == 6 { 6 } else { 8 })?).into(),
            UUID => Value::Uuid(self.array()?),
            TEXT | VARCHAR | BPCHAR | CITEXT | NAME | UNKNOWN | CSTRING | REFCURSOR | JSON | VOID => {
                return input(self.text()?, ty, env);
            }
            JSONB | JSONPATH if self.byte()? == TEXT_VERSION => input(self.text()?, ty, env)?,
            JSONB | JSONPATH => return Err(invalid("unsupported version number")),
            TSVECTOR => {
                TsVector::from_binary(std::mem::take(&mut self.0)).ok_or_else(|| invalid("invalid tsvector"))?.into()
            }
            TSQUERY => {
                TsQuery::from_binary(std::mem::take(&mut self.0)).ok_or_else(|| invalid("invalid tsquery"))?.into()
            }
            VECTOR | HALFVEC => crate::vector::receive(std::mem::take(&mut self.0), ty.oid)?,
            GEOMETRY | GEOGRAPHY => {
                crate::geometry::typed(tarn_geometry::Shape::from_ewkb(std::mem::take(&mut self.0))?, ty.oid, env)?
            }
            DATE => Value::Date(match self.int4()? {
                days if datetime::is_finite_date(days) => datetime::checked_date(days.into())?,
                infinite => infinite,
            }),
            TIMESTAMP | TIMESTAMPTZ => Value::Timestamp(match self.int8()? {
                micros if datetime::is_finite(micros) => datetime::checked_timestamp(micros.into())?,
                infinite => infinite,
            }),
            TIME => Value::Time(self.time()?),
            TIMETZ => match (self.time()?, self.int4()?) {
                (micros, west @ -57_599..=57_599) => TimeTz { micros, offset_seconds: -west }.into(),
                _ => bail!(INVALID_TIME_ZONE_DISPLACEMENT_VALUE, "time zone displacement out of range"),
            },
            INTERVAL => Interval { micros: self.int8()?, days: self.int4()?, months: self.int4()? }.into(),
            INET | CIDR => {
                let [family, prefix_bits, _, length] = self.array()?;
                let is_valid = |inet: &Inet| family == family_of(*inet) && (ty.oid == INET || *inet == inet.network());
                Inet::new(self.take(length.into())?, prefix_bits)
                    .filter(is_valid)
                    .ok_or_else(|| invalid("invalid external \"inet\" value"))?
                    .into()
            }
            BIT | VARBIT => {
                let length =
                    usize::try_from(self.int4()?).map_err(|_| invalid("invalid length in external bit string"))?;
                Bits::new(self.take(length.div_ceil(8))?.to_vec(), length).into()
            }
            _ => return self.derived(ty, env),
        };
        apply_typmod(value, ty, false)
    }

    fn derived(&mut self, ty: Type, env: &dyn Env) -> Result<Value> {
        env.check_interrupts()?;
        let info = env.type_info(ty.oid)?;
        match &info.kind {
            TypeKind::Array => self.elements(Type { oid: info.element, ..ty }, env).map(Value::from),
            TypeKind::Enum { .. } => enum_value(self.text()?, info, env),
            TypeKind::Domain { base } => in_domain(self.value(*base, env)?, ty.oid, env),
            TypeKind::Composite { fields } => Ok(Value::record(ty.oid, fields.clone(), self.fields(fields, env)?)),
            TypeKind::Range { subtype } => {
                let flags = self.byte()?;
                if flags & RANGE_EMPTY != 0 {
                    return Ok(Range::EMPTY.into());
                }
                let mut bound = |side: usize, make: fn(Value, bool) -> Bound| {
                    let value = if flags & RANGE_UNBOUNDED[side] == 0 {
                        self.framed(Type::of(*subtype), env)?
                    } else {
                        Value::Null
                    };
                    Ok::<_, Error>(make(value, flags & RANGE_INCLUSIVE[side] != 0))
                };
                Range::new(bound(0, Bound::lower)?, bound(1, Bound::upper)?, ty.oid).map(Value::from)
            }
            TypeKind::Base if let Some(range) = range_of_multirange(ty.oid) => {
                let mut spans = Vec::new();
                for _ in 0..self.int4()? {
                    let Value::Range(range) = self.framed(Type::of(range), env)? else {
                        return Err(invalid("null range"));
                    };
                    spans.extend(range.bounds.clone());
                }
                Ok(crate::range::multirange_of(spans))
            }
            TypeKind::Base | TypeKind::Pseudo => Err(cannot_accept(ty, env)),
        }
    }

    /// A length, which is -1 for NULL, and that many bytes.
    fn framed(&mut self, ty: Type, env: &dyn Env) -> Result<Value> {
        match self.int4()? {
            -1 => null(ty, env),
            length => receive(
                self.take(length as u32 as usize).map_err(|_| invalid("insufficient data left in message"))?,
                ty,
                env,
            ),
        }
    }

    /// Only built-in types have ids that a client can know, so only theirs are compared.
    fn expect_type(&mut self, expected: Oid, env: &dyn Env) -> Result<()> {
        let found = self.int4()? as Oid;
        if found != expected && builtin_type(found).is_some() && builtin_type(expected).is_some() {
            let [found, expected] = [found, expected].map(|oid| format_type(Type::of(oid), env));
            bail!(DATATYPE_MISMATCH, "binary data has type {found} instead of expected {expected}");
        }
        Ok(())
    }

    fn elements(&mut self, element: Type, env: &dyn Env) -> Result<Array> {
        let (count @ 0.., 0 | 1) = (self.int4()?, self.int4()?) else { return Err(invalid("invalid array header")) };
        Array::check_dimension_count(count as usize)?;
        self.expect_type(element.oid, env)?;
        let dimensions = (0..count)
            .map(|_| Ok(Dimension { length: self.int4()?, lower: self.int4()? }))
            .collect::<Result<Vec<_>>>()?;
        let elements = (0..Array::count(&dimensions)?).map(|_| self.framed(element, env)).collect::<Result<_>>()?;
        Array::new(dimensions, elements)
    }

    fn fields(&mut self, fields: &[Field], env: &dyn Env) -> Result<Vec<Value>> {
        let count = self.int4()?;
        if count as usize != fields.len() {
            bail!(DATATYPE_MISMATCH, "wrong number of columns: {count}, expected {}", fields.len());
        }
        fields
            .iter()
            .map(|field| self.expect_type(field.ty.oid, env).and_then(|()| self.framed(field.ty, env)))
            .collect()
    }
}

fn family_of(inet: Inet) -> u8 {
    if inet.is_v6 { FAMILY_V6 } else { FAMILY_V4 }
}

/// Appends a value in binary form. NULL appends nothing.
pub fn send(value: &Value, oid: Oid, env: &dyn Env, out: &mut Vec<u8>) -> Result<()> {
    let oid = env.base_oid(oid);
    let put = |number: i32, out: &mut Vec<u8>| out.extend(number.to_be_bytes());
    match value {
        Value::Null => {}
        Value::Bool(value) => out.push((*value).into()),
        Value::Int(number) => {
            let width = env.type_info(oid)?.length.clamp(1, 8) as usize;
            out.extend(&number.to_be_bytes()[8 - width..]);
        }
        Value::Float4(value) => out.extend(value.to_be_bytes()),
        Value::Float8(value) => out.extend(value.to_be_bytes()),
        Value::Numeric(number) => number.send(out),
        Value::Text(_) if oid == ACLITEM => {
            bail!(UNDEFINED_FUNCTION, "no binary output function available for type aclitem")
        }
        Value::Text(text) if oid == JSONPATH => out.extend([TEXT_VERSION].iter().chain(text.as_bytes())),
        Value::Text(_) | Value::Bpchar(_) | Value::Citext(_) | Value::Bytea(_) => out.extend(value.as_bytes()),
        Value::Jsonb(json) => out.extend([TEXT_VERSION].iter().chain(json.to_string().as_bytes())),
        Value::TsVector(vector) => vector.write_binary(out),
        Value::TsQuery(query) => query.write_binary(out),
        Value::Vector(_) | Value::HalfVector(_) => crate::vector::send(value, out),
        Value::Geometry(shape) => out.extend(shape.to_ewkb()),
        Value::Enum(label) => out.extend(label.label.as_bytes()),
        Value::Date(days) => put(*days, out),
        Value::Time(micros) | Value::Timestamp(micros) => out.extend(micros.to_be_bytes()),
        Value::TimeTz(time) => {
            out.extend(time.micros.to_be_bytes());
            put(-time.offset_seconds, out);
        }
        Value::Interval(interval) => {
            out.extend(interval.micros.to_be_bytes());
            put(interval.days, out);
            put(interval.months, out);
        }
        Value::Uuid(bytes) => out.extend(bytes),
        Value::Inet(inet) => {
            out.extend([family_of(*inet), inet.prefix_bits, (oid == CIDR).into(), inet.max_bits() / 8]);
            out.extend(inet.octets());
        }
        Value::Bits(bits) => {
            put(bits.length() as i32, out);
            out.extend(bits.bytes());
        }
        Value::Array(ranges) if let Some(range) = range_of_multirange(oid) => {
            put(ranges.elements.len() as i32, out);
            ranges.elements.iter().try_for_each(|value| send_framed(value, range, env, out))?;
        }
        Value::Array(array) => {
            let element = env
                .element_type(oid)
                .ok_or_else(|| Error::unsupported("sending an array of unknown type in binary"))?;
            let header =
                [array.dimensions.len() as i32, array.elements.iter().any(Value::is_null).into(), element as i32];
            let bounds = array.dimensions.iter().flat_map(|dimension| [dimension.length, dimension.lower]);
            header.into_iter().chain(bounds).for_each(|number| put(number, out));
            array.elements.iter().try_for_each(|value| send_framed(value, element, env, out))?;
        }
        Value::Record(record) => {
            put(record.values.len() as i32, out);
            for (value, field) in record.values.iter().zip(record.fields.iter()) {
                put(field.ty.oid as i32, out);
                send_framed(value, field.ty.oid, env, out)?;
            }
        }
        Value::Range(range) => {
            let flag = |bound: &Bound, side: usize| match bound.value {
                Value::Null => RANGE_UNBOUNDED[side],
                _ => RANGE_INCLUSIVE[side] * u8::from(bound.inclusive),
            };
            out.push(range.bounds.as_ref().map_or(RANGE_EMPTY, |(lower, upper)| flag(lower, 0) | flag(upper, 1)));
            range
                .bound_values()
                .filter_map(Value::non_null)
                .try_for_each(|value| send_framed(value, range_subtype(oid, env), env, out))?;
        }
    }
    Ok(())
}

fn send_framed(value: &Value, oid: Oid, env: &dyn Env, out: &mut Vec<u8>) -> Result<()> {
    out.extend((-1_i32).to_be_bytes());
    if !value.is_null() {
        let start = out.len();
        send(value, oid, env, out)?;
        let length = (out.len() - start) as i32;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }
    Ok(())
}
