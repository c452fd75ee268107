//! Values as clients write and read them: as text here, and in the protocol's binary form in [`binary`].

mod array;
mod binary;
mod composite;
pub(crate) mod number;
pub(crate) mod scalar;

use std::fmt::Write;

pub(crate) use binary::Reader;
pub use binary::{receive, send};

use crate::datetime::{parse, print};
use crate::oid::*;
use crate::search::syntax;
use crate::{
    Bits, Env, Error, Inet, Interval, Json, Numeric, Oid, Result, Type, TypeInfo, TypeKind, Value, apply_typmod,
    format_type, geometry, range_of_multirange, vector,
};

/// Reads a value from text, fits it to the modifier as an assignment does, and checks any domain.
pub fn input(text: &str, ty: Type, env: &dyn Env) -> Result<Value> {
    let value = match ty.oid {
        INT2 | INT4 | INT8 => Value::Int(number::parse_integer(text, ty.oid)?),
        TEXT | VARCHAR | BPCHAR | CITEXT | UNKNOWN | CSTRING | REFCURSOR | PG_NODE_TREE => Value::string(ty.oid, text),
        BOOL => Value::Bool(scalar::parse_bool(text).ok_or_else(|| Error::syntax("boolean", text))?),
        FLOAT4 => Value::Float4(number::parse_float(text, "real")?),
        FLOAT8 => Value::Float8(number::parse_float(text, "double precision")?),
        NUMERIC => Numeric::parse(text)?.into(),
        NAME => scalar::clip_name(text).into(),
        CHAR => scalar::parse_char(text),
        OID | XID | CID | XID8 => Value::Int(number::parse_unsigned(text, ty.oid)?),
        oid if is_reg_type(oid) => match text {
            "-" => Value::Int(0),
            _ if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) => {
                Value::Int(number::parse_unsigned(text, OID)?)
            }
            _ => env.object_oid(oid, text)?.into(),
        },
        TID => Value::Int(scalar::parse_tid(text).ok_or_else(|| Error::syntax("tid", text))?),
        PG_LSN => Value::Int(scalar::parse_lsn(text).ok_or_else(|| Error::syntax("pg_lsn", text))?),
        MONEY => Value::Int(number::parse_money(text)?),
        BYTEA => scalar::parse_bytea(text)?.into(),
        UUID => Value::Uuid(scalar::parse_uuid(text).ok_or_else(|| Error::syntax("uuid", text))?),
        ACLITEM => scalar::parse_aclitem(text)?.into(),
        DATE => Value::Date(parse::date(text, env)?),
        TIME => Value::Time(parse::time(text, "time", env)?.micros),
        TIMETZ => parse::time(text, "time with time zone", env)?.into(),
        TIMESTAMP | TIMESTAMPTZ => Value::Timestamp(parse::timestamp(text, ty.oid == TIMESTAMPTZ, env)?),
        INTERVAL => Interval::parse(text, ty.typmod, env.formats().interval_style)?.into(),
        JSON => crate::json::parse::validate(text).map(|()| text.into())?,
        JSONPATH => crate::jsonpath::normalize(text)?.into(),
        JSONB => Json::parse(text)?.into(),
        TSVECTOR => syntax::vector(text, env)?.into(),
        TSQUERY => syntax::query(text, None, env)?.into(),
        VECTOR | HALFVEC => vector::parse(text, ty.oid)?,
        GEOMETRY | GEOGRAPHY => geometry::typed(geometry::parse(text)?, ty.oid, env)?,
        INET | CIDR => Inet::parse(text, ty.oid == CIDR)?.into(),
        MACADDR => scalar::parse_mac(text)?.into(),
        MACADDR8 => scalar::parse_mac8(text).ok_or_else(|| Error::syntax("macaddr8", text))?.into(),
        BIT | VARBIT => Bits::parse(text)?.into(),
        INT2VECTOR | OIDVECTOR => array::parse_vector(text, env.type_info(ty.oid)?.element, env)?.into(),
        VOID => Value::VOID,
        _ => return input_derived(text, ty, env),
    };
    apply_typmod(value, ty, false)
}

/// Reads a value of a type that is made from other types.
fn input_derived(text: &str, ty: Type, env: &dyn Env) -> Result<Value> {
    env.check_interrupts()?;
    let info = env.type_info(ty.oid)?;
    match &info.kind {
        TypeKind::Array => array::parse(text, Type { oid: info.element, ..ty }, env).map(Value::from),
        TypeKind::Enum { .. } => enum_value(text, info, env),
        TypeKind::Domain { base } => in_domain(input(text, *base, env)?, ty.oid, env),
        TypeKind::Composite { fields } => {
            Ok(Value::record(ty.oid, fields.clone(), composite::parse_record(text, fields, env)?))
        }
        TypeKind::Range { subtype } => composite::parse_range(text, ty.oid, *subtype, env).map(Value::from),
        TypeKind::Base if let Some(range) = range_of_multirange(ty.oid) => {
            composite::parse_multirange(text, range, env)
        }
        TypeKind::Base | TypeKind::Pseudo => Err(cannot_accept(ty, env)),
    }
}

fn cannot_accept(ty: Type, env: &dyn Env) -> Error {
    match ty.oid {
        RECORD => err!(FEATURE_NOT_SUPPORTED, "input of anonymous composite types is not implemented"),
        _ => err!(FEATURE_NOT_SUPPORTED, "cannot accept a value of type {}", format_type(ty, env)),
    }
}

fn enum_value(text: &str, info: &TypeInfo, env: &dyn Env) -> Result<Value> {
    match &info.kind {
        TypeKind::Enum { labels } if let Some(label) = labels.iter().find(|label| label.label == text) => {
            env.check_enum_label(info.oid, label.oid).map(|()| Value::Enum(label.clone()))
        }
        _ => bail!(
            INVALID_TEXT_REPRESENTATION,
            "invalid input value for enum {}: \"{text}\"",
            crate::quote_identifier(&info.name)
        ),
    }
}

fn in_domain(value: Value, domain: Oid, env: &dyn Env) -> Result<Value> {
    env.check_domain(&value, domain).map(|()| value)
}

/// NULL as a value of a type, which a domain may refuse.
pub(crate) fn null(ty: Type, env: &dyn Env) -> Result<Value> {
    match env.type_info(ty.oid)?.kind {
        TypeKind::Domain { base } => in_domain(null(base, env)?, ty.oid, env),
        _ => Ok(Value::Null),
    }
}

/// Appends a value as text. NULL appends nothing.
pub fn output(value: &Value, oid: Oid, env: &dyn Env, out: &mut String) {
    match value {
        Value::Int(number) if matches!(oid, INT2 | INT4 | INT8) => out.push_str(itoa::Buffer::new().format(*number)),
        Value::Text(text) | Value::Bpchar(text) | Value::Citext(text) => out.push_str(text),
        _ => output_other(value, env.base_oid(oid), env, out),
    }
}

pub fn output_string(value: &Value, oid: Oid, env: &dyn Env) -> String {
    let mut text = String::new();
    output(value, oid, env, &mut text);
    text
}

fn output_other(value: &Value, oid: Oid, env: &dyn Env, out: &mut String) {
    let formats = env.formats();
    match value {
        Value::Null => {}
        Value::Text(text) | Value::Bpchar(text) | Value::Citext(text) => out.push_str(text),
        Value::Bool(value) => out.push(if *value { 't' } else { 'f' }),
        &Value::Int(number) => match oid {
            CHAR => scalar::write_char(number as u8, out),
            TID => append(format_args!("({},{})", number >> 16, number & 0xffff), out),
            PG_LSN => append(format_args!("{:X}/{:X}", number as u64 >> 32, number as u32), out),
            MONEY => number::write_money(number, out),
            _ if is_reg_type(oid) && number == 0 => {
                out.push(if matches!(oid, REGOPER | REGOPERATOR) { '0' } else { '-' })
            }
            _ if is_reg_type(oid)
                && let Some(name) = env.object_name(oid, number as Oid) =>
            {
                out.push_str(&name)
            }
            _ => append(number, out),
        },
        Value::Float4(value) => number::write_float(*value, formats.extra_float_digits, out),
        Value::Float8(value) => number::write_float(*value, formats.extra_float_digits, out),
        Value::Numeric(number) => append(number, out),
        Value::Bytea(bytes) if matches!(oid, MACADDR | MACADDR8) => {
            out.push_str(&bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":"));
        }
        Value::Bytea(bytes) => scalar::write_bytea(bytes, formats.bytea_output, out),
        Value::Date(days) => print::date(*days, formats.date_style, out),
        Value::Time(micros) => print::time(*micros, out),
        Value::TimeTz(time) => print::timetz(*time, out),
        Value::Timestamp(micros) => {
            print::timestamp(*micros, (oid == TIMESTAMPTZ).then_some(&formats.time_zone), formats.date_style, out)
        }
        Value::Interval(interval) => print::interval(*interval, formats.interval_style, out),
        Value::Uuid(bytes) => append(uuid::Uuid::from_bytes(*bytes), out),
        Value::Jsonb(json) => json.write(None, out),
        Value::Inet(inet) => out.push_str(&inet.text(oid == CIDR)),
        Value::Bits(bits) => append(bits, out),
        Value::Array(ranges) if let Some(range) = range_of_multirange(oid) => {
            let each: Vec<_> = ranges.elements.iter().map(|value| output_string(value, range, env)).collect();
            append(format_args!("{{{}}}", each.join(",")), out);
        }
        Value::Array(array) => array::write(array, oid, env, out),
        Value::Record(record) => composite::write_record(record, env, out),
        Value::Enum(label) => out.push_str(&label.label),
        Value::Range(range) => composite::write_range(range, range_subtype(oid, env), env, out),
        Value::TsVector(vector) => vector.write(out),
        Value::TsQuery(query) => query.write(out),
        Value::Vector(elements) | Value::HalfVector(elements) => vector::write(elements, out),
        Value::Geometry(shape) => out.push_str(&hex::encode_upper(shape.to_ewkb())),
    }
}

fn append(value: impl std::fmt::Display, out: &mut String) {
    write!(out, "{value}").expect("a string takes any text");
}

fn range_subtype(oid: Oid, env: &dyn Env) -> Oid {
    if let Ok(TypeInfo { kind: TypeKind::Range { subtype }, .. }) = env.type_info(oid) { *subtype } else { INVALID }
}

pub(crate) fn is_reg_type(oid: Oid) -> bool {
    matches!(oid, REGPROC | REGPROCEDURE..=REGTYPE | REGCONFIG | REGDICTIONARY | REGNAMESPACE | REGROLE | REGCOLLATION)
}

/// Checks that bytes from a client are text: UTF-8 without a zero byte.
pub fn utf8(bytes: &[u8]) -> Result<&str> {
    let bad = match (std::str::from_utf8(bytes), memchr::memchr(0, bytes)) {
        (Ok(text), None) => return Ok(text),
        (Ok(_), Some(zero)) => &bytes[zero..],
        (Err(error), _) => &bytes[error.valid_up_to()..],
    };
    let length = (bad[0].leading_ones() as usize).clamp(1, 4);
    let shown: Vec<_> = bad.iter().take(length).map(|byte| format!("0x{byte:02x}")).collect();
    bail!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\": {}", shown.join(" "))
}

/// White space as C has it, which includes the vertical tab.
pub(crate) fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\t'..='\r')
}

pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(is_space)
}
