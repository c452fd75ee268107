//! Type modifiers: the `(10, 2)` of `numeric(10, 2)`, encoded as PostgreSQL encodes them.

use crate::datetime::{self, fields, round_micros};
use crate::oid::*;
use crate::{Bits, Numeric, Oid, Result, TimeTz, Type, TypeCatalog, TypeKind, Value, builtin_type, quote_identifier};
use crate::{Error, geometry, vector};

/// PostgreSQL adds the size of a value's header to lengths and precisions.
const HEADER: i32 = 4;
const MAX_CHARACTERS: i32 = 10_485_760;
const MAX_SECOND_DIGITS: i32 = 6;

/// The type that a modifier is for: an array's applies to its elements.
fn modified_type(oid: Oid) -> Oid {
    builtin_type(oid).filter(|info| info.element != INVALID).map_or(oid, |info| info.element)
}

/// The number that the word at a position of a modifier stands for.
pub fn modifier_number(oid: Oid, position: usize, word: &str) -> Result<i32> {
    match (modified_type(oid), position) {
        (GEOMETRY | GEOGRAPHY, 0) => geometry::kind_number(word),
        _ => word.parse().map_err(|_| Error::syntax("integer", word)),
    }
}

/// Encodes the numbers written after a type's name. For `interval`, the parser gives the fields' mask first.
pub fn parse_typmod(oid: Oid, arguments: &[i32]) -> Result<i32> {
    let oid = modified_type(oid);
    let name = builtin_type(oid).map_or("", |info| if oid == BPCHAR { "char" } else { &info.name });
    let length = |length: i32, limit: i32| match length {
        ..1 => bail!(INVALID_PARAMETER_VALUE, "length for type {name} must be at least 1"),
        _ if length > limit => bail!(INVALID_PARAMETER_VALUE, "length for type {name} cannot exceed {limit}"),
        _ => Ok(length),
    };
    let second_digits = |digits: i32| match digits {
        ..0 => bail!(INVALID_PARAMETER_VALUE, "{}({digits}) precision must not be negative", name.to_uppercase()),
        _ => Ok(digits.min(MAX_SECOND_DIGITS)),
    };
    match (oid, arguments) {
        (_, []) | (INTERVAL, [fields::ALL]) => Ok(-1),
        (BPCHAR | VARCHAR, &[characters]) => Ok(length(characters, MAX_CHARACTERS)? + HEADER),
        (BIT | VARBIT, &[bits]) => length(bits, MAX_CHARACTERS * 8),
        (TIME | TIMETZ | TIMESTAMP | TIMESTAMPTZ, &[digits]) => second_digits(digits),
        (INTERVAL, &[mask @ 1..=fields::ALL]) => Ok(mask << 16 | fields::FULL_PRECISION),
        (INTERVAL, &[mask @ 1..=fields::ALL, digits]) => Ok(mask << 16 | second_digits(digits)?),
        (NUMERIC, &[precision]) => parse_typmod(NUMERIC, &[precision, 0]),
        (NUMERIC, &[precision @ 1..=1000, scale @ -1000..=1000]) => Ok((precision << 16 | scale & 0x7ff) + HEADER),
        (NUMERIC, &[1..=1000, scale]) => {
            bail!(INVALID_PARAMETER_VALUE, "NUMERIC scale {scale} must be between -1000 and 1000")
        }
        (NUMERIC, &[precision, _]) => {
            bail!(INVALID_PARAMETER_VALUE, "NUMERIC precision {precision} must be between 1 and 1000")
        }
        (VECTOR | HALFVEC | SPARSEVEC, &[dimensions]) => length(dimensions, vector::MAX_DIMENSIONS as i32),
        (GEOMETRY | GEOGRAPHY, &[kind]) => geometry::modifier(oid, kind, 0),
        (GEOMETRY | GEOGRAPHY, &[kind, srid]) => geometry::modifier(oid, kind, srid),
        (
            BPCHAR
            | VARCHAR
            | BIT
            | VARBIT
            | TIME
            | TIMETZ
            | TIMESTAMP
            | TIMESTAMPTZ
            | INTERVAL
            | NUMERIC
            | VECTOR..=GEOGRAPHY,
            _,
        ) => {
            bail!(INVALID_PARAMETER_VALUE, "invalid type modifier")
        }
        _ => bail!(SYNTAX_ERROR, "type modifier is not allowed for type \"{name}\""),
    }
}

/// Of a `numeric` that has a modifier.
pub fn precision_and_scale(typmod: i32) -> (i64, i64) {
    let packed = i64::from(typmod) - i64::from(HEADER);
    (packed >> 16, ((packed & 0x7ff) ^ 0x400) - 0x400)
}

/// Rounds, pads or cuts a value to fit. Only an explicit cast may cut a string; otherwise that is an error.
pub fn apply_typmod(value: Value, ty: Type, explicit: bool) -> Result<Value> {
    let typmod = ty.typmod;
    if typmod < 0 {
        return Ok(value);
    }
    let round = |micros| round_micros(micros, typmod).ok_or_else(datetime::timestamp_out_of_range);
    Ok(match value {
        Value::Array(array) => {
            let element = Type { oid: modified_type(ty.oid), typmod };
            array.try_map(|value| apply_typmod(value.clone(), element, explicit))?.into()
        }
        Value::Text(_) | Value::Bpchar(_) if typmod >= HEADER => fit_string(value, ty, explicit)?,
        Value::Numeric(number) if typmod >= HEADER => fit_numeric(&number, typmod)?.into(),
        Value::Bits(bits) => match (ty.oid, bits.length(), typmod as usize) {
            (_, length, limit) if length == limit || (ty.oid == VARBIT && length < limit) => Value::Bits(bits),
            (_, _, limit) if explicit => Bits::new(bits.bytes().to_vec(), limit).into(),
            (BIT, length, _) => {
                bail!(STRING_DATA_LENGTH_MISMATCH, "bit string length {length} does not match type bit({typmod})")
            }
            _ => bail!(STRING_DATA_RIGHT_TRUNCATION, "bit string too long for type bit varying({typmod})"),
        },
        Value::Time(micros) => Value::Time(round(micros)?),
        Value::TimeTz(time) => TimeTz { micros: round(time.micros)?, ..time }.into(),
        Value::Timestamp(micros) if datetime::is_finite(micros) => {
            Value::Timestamp(datetime::checked_timestamp(round(micros)?.into())?)
        }
        Value::Interval(interval) => interval.restrict(typmod)?.into(),
        Value::Vector(elements) | Value::HalfVector(elements) if elements.len() != typmod as usize => {
            bail!(DATA_EXCEPTION, "expected {typmod} dimensions, not {}", elements.len())
        }
        Value::Geometry(shape) => geometry::fit(&shape, typmod)?.into(),
        other => other,
    })
}

fn fit_string(value: Value, ty: Type, explicit: bool) -> Result<Value> {
    let (text, limit) = (value.as_str(), (ty.typmod - HEADER) as usize);
    if text.len() <= limit && ty.oid != BPCHAR {
        return Ok(value);
    }
    let length = text.chars().count();
    if length > limit {
        let (kept, cut) = text.split_at(text.char_indices().nth(limit).map_or(text.len(), |(index, _)| index));
        if !explicit && cut.bytes().any(|byte| byte != b' ') {
            bail!(STRING_DATA_RIGHT_TRUNCATION, "value too long for type {}", format_builtin(ty).unwrap_or_default());
        }
        Ok(Value::string(ty.oid, kept))
    } else if length < limit && ty.oid == BPCHAR {
        let padded = crate::ArcStr::init_with(text.len() + limit - length, |bytes| {
            bytes.fill(b' ');
            bytes[..text.len()].copy_from_slice(text.as_bytes());
        });
        Ok(Value::Bpchar(padded.expect("text and spaces are UTF-8")))
    } else {
        Ok(value)
    }
}

fn fit_numeric(number: &Numeric, typmod: i32) -> Result<Numeric> {
    let (precision, scale) = precision_and_scale(typmod);
    let (rounded, digits) = (number.round(scale)?, precision - scale);
    let problem = match digits {
        _ if rounded.is_infinite() => "cannot hold an infinite value".to_owned(),
        _ if rounded.is_nan() || rounded.is_zero() || rounded.exponent() < digits => return Ok(rounded),
        0 => "must round to an absolute value less than 1".to_owned(),
        _ => format!("must round to an absolute value less than 10^{digits}"),
    };
    Err(err!(NUMERIC_VALUE_OUT_OF_RANGE, "numeric field overflow")
        .detail(format_args!("A field with precision {precision}, scale {scale} {problem}.")))
}

/// A type's name as SQL writes it, such as `character varying(3)[]`. A user's type is not qualified.
pub fn format_type(ty: Type, catalog: &dyn TypeCatalog) -> String {
    match catalog.type_info(ty.oid) {
        Ok(info) if info.kind == TypeKind::Array && !matches!(ty.oid, INT2VECTOR | OIDVECTOR) => {
            format_type(Type { oid: info.element, ..ty }, catalog) + "[]"
        }
        Ok(info) => format_builtin(ty).unwrap_or_else(|| quote_identifier(&info.name).into_owned()),
        Err(_) => "???".to_owned(),
    }
}

/// The types whose names or modifiers the SQL standard spells.
fn format_builtin(Type { oid, typmod }: Type) -> Option<String> {
    let in_parentheses = |number: i32| if typmod < 0 { String::new() } else { format!("({number})") };
    let zone = if matches!(oid, TIMETZ | TIMESTAMPTZ) { "with" } else { "without" };
    Some(match oid {
        BOOL => "boolean".to_owned(),
        INT2 => "smallint".to_owned(),
        INT4 => "integer".to_owned(),
        INT8 => "bigint".to_owned(),
        FLOAT4 => "real".to_owned(),
        FLOAT8 => "double precision".to_owned(),
        JSON => "json".to_owned(),
        BPCHAR => format!("character{}", in_parentheses(typmod.saturating_sub(HEADER))),
        VARCHAR => format!("character varying{}", in_parentheses(typmod.saturating_sub(HEADER))),
        BIT => format!("bit{}", in_parentheses(typmod)),
        VARBIT => format!("bit varying{}", in_parentheses(typmod)),
        TIME | TIMETZ => format!("time{} {zone} time zone", in_parentheses(typmod)),
        TIMESTAMP | TIMESTAMPTZ => format!("timestamp{} {zone} time zone", in_parentheses(typmod)),
        VECTOR | HALFVEC => builtin_type(oid)?.name.to_string() + &in_parentheses(typmod),
        GEOMETRY | GEOGRAPHY => builtin_type(oid)?.name.to_string() + &geometry::format_modifier(typmod.max(0)),
        NUMERIC if typmod < HEADER => "numeric".to_owned(),
        NUMERIC => {
            let (precision, scale) = precision_and_scale(typmod);
            format!("numeric({precision},{scale})")
        }
        INTERVAL => {
            let kept: Vec<_> = fields::NAMES
                .iter()
                .filter(|(field, _)| fields::of(typmod) & field != 0)
                .map(|(_, name)| name)
                .collect();
            let span = match kept[..] {
                [only] => format!(" {only}"),
                [first, .., last] if fields::of(typmod) != fields::ALL => format!(" {first} to {last}"),
                _ => String::new(),
            };
            let digits = typmod & fields::FULL_PRECISION;
            format!(
                "interval{span}{}",
                if digits == fields::FULL_PRECISION { String::new() } else { in_parentheses(digits) }
            )
        }
        _ => return None,
    })
}
