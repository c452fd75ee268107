//! `=`, `<` and their relatives, for every type that has them.

use std::cmp::Ordering;

use super::{FLOATS, INTEGERS};
use crate::datetime::{self, DAY, SECOND};
use crate::registry::Scalar;
use crate::{Call, Comparison, Registry, Result, Type, Value, format_type, oid};

/// The types whose values are ordered, with the prefix of the functions behind their operators.
const ORDERED: &[(&str, &str)] = &[
    ("bool", "bool"),
    ("int2", "int2"),
    ("int4", "int4"),
    ("int8", "int8"),
    ("float4", "float4"),
    ("float8", "float8"),
    ("numeric", "numeric_"),
    ("money", "cash_"),
    ("oid", "oid"),
    ("oidvector", "oidvector"),
    ("tid", "tid"),
    ("xid8", "xid8"),
    ("pg_lsn", "pg_lsn_"),
    ("char", "char"),
    ("name", "name"),
    ("text", "text_"),
    ("bpchar", "bpchar"),
    ("citext", "citext_"),
    ("bytea", "bytea"),
    ("date", "date_"),
    ("time", "time_"),
    ("timetz", "timetz_"),
    ("timestamp", "timestamp_"),
    ("timestamptz", "timestamptz_"),
    ("interval", "interval_"),
    ("uuid", "uuid_"),
    ("jsonb", "jsonb_"),
    ("tsvector", "tsvector_"),
    ("tsquery", "tsquery_"),
    ("vector", "vector_"),
    ("halfvec", "halfvec_"),
    ("geometry", "geometry_"),
    ("geography", "geography_"),
    ("inet", "network_"),
    ("macaddr", "macaddr_"),
    ("macaddr8", "macaddr8_"),
    ("bit", "bit"),
    ("varbit", "varbit"),
    ("anyarray", "array_"),
    ("anyenum", "enum_"),
    ("anyrange", "range_"),
    ("anymultirange", "multirange_"),
];

/// Each operator, the suffix of its function, and a body that applies it to what `$order` gives.
macro_rules! operators {
    ($order:expr) => {
        operators!($order; "=" "eq" Equal, "<>" "ne" NotEqual, "<" "lt" Less, "<=" "le" LessOrEqual,
            ">" "gt" Greater, ">=" "ge" GreaterOrEqual)
    };
    ($order:expr; $($symbol:literal $suffix:literal $comparison:ident),*) => {
        [$((
            $symbol,
            $suffix,
            Comparison::$comparison,
            (|call, args| Ok(Value::Bool(Comparison::$comparison.holds($order(call, args)?)))) as Scalar,
        )),*]
    };
}

const INSTANTS: [&str; 3] = ["date", "timestamp", "timestamptz"];

pub(super) fn declare(registry: &mut Registry) {
    let mut pairs = vec![("name", "text"), ("text", "name")];
    for family in [INTEGERS, FLOATS] {
        pairs.extend(family.iter().flat_map(|&left| family.iter().map(move |&right| (left, right))));
    }
    pairs.retain(|(left, right)| left != right);
    pairs.push(("record", "record"));
    pairs.extend(ORDERED.iter().map(|&(name, _)| (name, name)));
    let extension = |name: &str| crate::builtin_type_named(name).and_then(crate::TypeInfo::extension);

    for (symbol, suffix, comparison, body) in operators!(by_value) {
        let equality = matches!(comparison, Comparison::Equal | Comparison::NotEqual);
        let unordered = [("xid", "xid"), ("xid", "int4"), ("cid", "cid"), ("aclitem", "aclitem")];
        for (left, right) in pairs.iter().chain(unordered.iter().filter(|_| equality)) {
            let operator = registry.scalar(&format!("{left} {symbol} {right} -> bool"), body);
            (operator.comparison, operator.extension) = (Some(comparison), extension(left));
        }
        for &(name, prefix) in ORDERED {
            let prefix = if name == "text" && equality { name } else { prefix };
            registry.scalar(&format!("{prefix}{suffix}({name}, {name}) -> bool"), body).extension = extension(name);
        }
        if !equality {
            registry.define_for(&["text", "bpchar"], &format!("$ ~{symbol}~ $ -> bool"), body);
            registry.define(&format!("citext ~{symbol}~ citext -> bool"), body).extension("citext");
        }
    }
    // The binder calls these in place of the operators where the rows' columns may not match.
    for (_, suffix, _, body) in operators!(by_columns) {
        registry.define(&format!("record_{suffix}(record, record) -> bool"), body);
    }
    for (symbol, _, _, body) in operators!(by_instant) {
        registry.define(&format!("date {symbol} timestamp -> bool; timestamp {symbol} date -> bool"), body);
        let zoned = format!("$ {symbol} timestamptz -> bool; timestamptz {symbol} $ -> bool");
        registry.define_for(&["date", "timestamp"], &zoned, body).stable();
    }
    // The planner calls these to search an index of one of the three types for a value of another.
    for key in INSTANTS {
        let declared = |name| format!("pg_{name}_{key}($) -> {key}");
        registry.define_for(&INSTANTS, &declared("earliest"), |call, args| Ok(bound(call, &args[0], false))).stable();
        registry.define_for(&INSTANTS, &declared("latest"), |call, args| Ok(bound(call, &args[0], true))).stable();
    }
    registry.define("record *= record -> bool", |_, args| Ok(args[0].identical(&args[1]).into()));
    registry.define("record *<> record -> bool", |_, args| Ok((!args[0].identical(&args[1])).into()));
    registry.define_for(&["bool", "int4", "int8", "float4", "float8", "oid"], "bt$cmp($, $) -> int4", |call, args| {
        Ok(Value::Int(by_value(call, args)? as i64))
    });
}

#[inline]
fn by_value(_: &Call, args: &[Value]) -> Result<Ordering> {
    Ok(args[0].cmp(&args[1]))
}

/// A mismatch between two rows is an error only once the comparison gets that far.
fn by_columns(call: &Call, args: &[Value]) -> Result<Ordering> {
    let (left, right) = (args[0].as_record(), args[1].as_record());
    for (index, pair) in left.fields.iter().zip(right.fields.iter()).enumerate() {
        if pair.0.ty.oid != pair.1.ty.oid {
            let [left, right] = [pair.0, pair.1].map(|field| format_type(Type::of(field.ty.oid), call.env));
            bail!(
                DATATYPE_MISMATCH,
                "cannot compare dissimilar column types {left} and {right} at record column {}",
                index + 1
            );
        } else if left.values[index] != right.values[index] {
            return Ok(left.values[index].cmp(&right.values[index]));
        }
    }
    if left.values.len() != right.values.len() {
        bail!(DATATYPE_MISMATCH, "cannot compare record types with different numbers of columns");
    }
    Ok(Ordering::Equal)
}

/// Compares dates and timestamps of different types, also where one is out of the other's range.
fn by_instant(call: &Call, args: &[Value]) -> Result<Ordering> {
    let zoned = call.arg_types.iter().any(|ty| ty.oid == oid::TIMESTAMPTZ);
    let position = |index: usize| {
        let local = match args[index] {
            Value::Date(i32::MIN) | Value::Timestamp(i64::MIN) => return i128::MIN,
            Value::Date(i32::MAX) | Value::Timestamp(i64::MAX) => return i128::MAX,
            Value::Date(days) => datetime::join(days.into(), 0),
            ref other => other.as_micros().into(),
        };
        if !zoned || call.arg_types[index].oid == oid::TIMESTAMPTZ {
            return local;
        }
        local - i128::from(call.env.formats().time_zone.offset_for_local(local)) * i128::from(SECOND)
    };
    Ok(position(0).cmp(&position(1)))
}

/// A value of the result's type that is no later, or with `is_upper` no earlier, than any that [`by_instant`] would
/// find equal to this one. Around a change of the zone's offset, local times are not in the order of their instants.
fn bound(call: &Call, value: &Value, is_upper: bool) -> Value {
    let (zone, from, to) = (&call.env.formats().time_zone, call.arg_types[0].oid, call.result.oid);
    let micros: i128 = match *value {
        Value::Date(i32::MIN) | Value::Timestamp(i64::MIN) => {
            return if to == oid::DATE { Value::Date(i32::MIN) } else { Value::Timestamp(i64::MIN) };
        }
        Value::Date(i32::MAX) | Value::Timestamp(i64::MAX) => {
            return if to == oid::DATE { Value::Date(i32::MAX) } else { Value::Timestamp(i64::MAX) };
        }
        Value::Date(days) => datetime::join(days.into(), 0),
        ref other => other.as_micros().into(),
    };
    let shift = match (from == oid::TIMESTAMPTZ, to == oid::TIMESTAMPTZ) {
        (false, true) => -zone.offset_for_local(micros),
        (true, false) => {
            let [before, at, after] =
                [-2 * DAY, 0, 2 * DAY].map(|step| zone.offset_at(value.as_micros().saturating_add(step)));
            if is_upper { before.max(at).max(after) } else { before.min(at).min(after) }
        }
        _ => 0,
    };
    let micros = micros + i128::from(shift) * i128::from(SECOND);
    // Out of the type's range, the bound is the nearest value on its own side, which may be an infinity.
    let within = |position: i128, range: std::ops::Range<i64>, [below, above]: [i64; 2]| match is_upper {
        false if position < range.start.into() => below,
        true if position >= range.end.into() => above,
        _ => position.clamp(range.start.into(), (range.end - 1).into()) as i64,
    };
    if to == oid::DATE {
        let days = (micros + if is_upper { i128::from(DAY - 1) } else { 0 }).div_euclid(DAY.into());
        return Value::Date(within(days, datetime::DATES, [i32::MIN.into(), i32::MAX.into()]) as i32);
    }
    Value::Timestamp(within(micros, datetime::TIMESTAMPS, [i64::MIN, i64::MAX]))
}
