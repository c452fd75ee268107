//! `=`, `<` and their relatives, for every type that has them.

use std::cmp::Ordering;

use super::{FLOATS, INTEGERS};
use crate::datetime::{self, SECOND};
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

pub(super) fn declare(registry: &mut Registry) {
    let mut pairs = vec![("name", "text"), ("text", "name")];
    for family in [INTEGERS, FLOATS] {
        pairs.extend(family.iter().flat_map(|&left| family.iter().map(move |&right| (left, right))));
    }
    pairs.retain(|(left, right)| left != right);
    pairs.push(("record", "record"));
    pairs.extend(ORDERED.iter().map(|&(name, _)| (name, name)));
    let extension = |name: &str| (name == "citext").then_some("citext");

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
