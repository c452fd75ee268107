//! Casts between built-in types, each allowed in the context that PostgreSQL allows it in.
//!
//! Casts through text and between arrays need no entry: the binder derives them.

use super::{FLOATS, INTEGERS, float};
use crate::CastContext::{self, Assignment, Explicit, Implicit};
use crate::datetime::{self, DAY, split};
use crate::io::number::{fit_integer, parse_float};
use crate::io::scalar::{clip_name, parse_char};
use crate::registry::Scalar;
use crate::{
    Bits, Body, Call, Interval, Json, Numeric, Registry, Result, TimeTz, TimeZone, Type, Value, Volatility,
    format_type, oid, output_string,
};

const REG_TYPES: &[&str] = &[
    "regproc",
    "regprocedure",
    "regoper",
    "regoperator",
    "regclass",
    "regtype",
    "regconfig",
    "regdictionary",
    "regnamespace",
    "regrole",
    "regcollation",
];

pub(super) fn declare(registry: &mut Registry) {
    let mut casts = Casts { registry, volatility: Volatility::Immutable };
    numbers(&mut casts);
    object_ids(&mut casts);
    strings(&mut casts);
    binary_strings(&mut casts);
    documents(&mut casts);
    times(&mut casts);
    casts.volatility = Volatility::Stable;
    session_dependent(&mut casts);
}

struct Casts<'a> {
    registry: &'a mut Registry,
    volatility: Volatility,
}

impl Casts<'_> {
    fn add(&mut self, sources: &[&str], targets: &[&str], context: CastContext, body: Scalar) {
        for (&from, &to) in sources.iter().flat_map(|from| targets.iter().map(move |to| (from, to))) {
            let function = self.registry.cast_with(from, to, context, Body::Scalar(body));
            function.volatility = self.volatility;
            function.extension = (from == "citext" || to == "citext").then_some("citext");
        }
    }

    fn relabel(&mut self, sources: &[&str], targets: &[&str], context: CastContext) {
        for (from, to) in sources.iter().flat_map(|from| targets.iter().map(move |to| (from, to))) {
            self.registry.relabel(from, to, context);
        }
    }
}

fn numbers(casts: &mut Casts) {
    let narrow: Scalar = |call, args| fit_integer(Some(args[0].as_int()), call.result.oid);
    casts.relabel(&["int2"], &["int4", "int8"], Implicit);
    casts.relabel(&["int4"], &["int8"], Implicit);
    casts.add(&["int8"], &["int2", "int4"], Assignment, narrow);
    casts.add(&["int4"], &["int2"], Assignment, narrow);
    casts.add(INTEGERS, &["float4"], Implicit, |_, args| Ok(Value::Float4(args[0].as_int() as f32)));
    casts.add(INTEGERS, &["float8"], Implicit, |_, args| Ok(Value::Float8(args[0].as_int() as f64)));
    casts.add(INTEGERS, &["numeric"], Implicit, |_, args| Ok(Numeric::from(args[0].as_int()).into()));
    casts.add(FLOATS, INTEGERS, Assignment, |call, args| {
        fit_integer(float::to_integer(args[0].as_float()), call.result.oid)
    });
    casts.add(&["float4"], &["float8"], Implicit, |_, args| Ok(args[0].as_float().into()));
    casts.add(&["float8"], &["float4"], Assignment, |_, args| float::narrow(args[0].as_float()));
    casts.add(FLOATS, &["numeric"], Assignment, |_, args| {
        let digits = if matches!(args[0], Value::Float4(_)) { 6 } else { 15 };
        Ok(Numeric::from_float(args[0].as_float(), digits).into())
    });
    casts.add(&["numeric"], INTEGERS, Assignment, |call, args| from_numeric(call, args[0].as_numeric()));
    casts.add(&["numeric"], FLOATS, Implicit, |call, args| from_numeric(call, args[0].as_numeric()));
    casts.add(&["int4"], &["bool"], Explicit, |_, args| Ok((args[0].as_int() != 0).into()));
    casts.add(&["bool"], &["int4"], Explicit, |_, args| Ok(Value::Int(args[0].as_bool().into())));
    casts.add(&["char"], &["int4"], Explicit, |_, args| Ok(Value::Int((args[0].as_int() as i8).into())));
    casts.add(&["int4"], &["char"], Explicit, |_, args| match i8::try_from(args[0].as_int()) {
        Ok(byte) => Ok(Value::Int((byte as u8).into())),
        Err(_) => bail!(NUMERIC_VALUE_OUT_OF_RANGE, "\"char\" out of range"),
    });
    casts.add(&["int4", "int8"], &["money"], Assignment, |_, args| {
        fit_integer(args[0].as_int().checked_mul(100), oid::INT8)
    });
    casts.add(&["numeric"], &["money"], Assignment, |_, args| {
        fit_integer(args[0].as_numeric().mul(&100.into())?.to_i64(), oid::INT8)
    });
    casts.add(&["money"], &["numeric"], Assignment, |_, args| Ok(Numeric::scaled(args[0].as_int(), 2).into()));
}

/// A numeric as the call's result, which is an integer or a float.
fn from_numeric(call: &Call, number: &Numeric) -> Result<Value> {
    match call.result.oid {
        oid::FLOAT8 if number.as_small().is_some_and(|(_, scale)| scale < 300) => Ok(number.to_f64().into()),
        oid::FLOAT8 => parse_float(&number.to_string(), "double precision").map(Value::Float8),
        oid::FLOAT4 => parse_float(&number.to_string(), "real").map(Value::Float4),
        target if number.is_finite() => fit_integer(number.to_i64(), target),
        target => {
            let what = if number.is_nan() { "NaN" } else { "infinity" };
            bail!(FEATURE_NOT_SUPPORTED, "cannot convert {what} to {}", format_type(Type::of(target), call.env))
        }
    }
}

fn object_ids(casts: &mut Casts) {
    let all = [&["oid"], REG_TYPES].concat();
    casts.relabel(&["oid"], REG_TYPES, Implicit);
    casts.relabel(REG_TYPES, &["oid"], Implicit);
    for (short, long) in [("regproc", "regprocedure"), ("regoper", "regoperator")] {
        casts.relabel(&[short], &[long], Implicit);
        casts.relabel(&[long], &[short], Implicit);
    }
    casts.add(&["int2", "int4"], &all, Implicit, |_, args| Ok(args[0].as_oid().into()));
    casts.add(&["int8"], &all, Implicit, |_, args| match u32::try_from(args[0].as_int()) {
        Ok(id) => Ok(id.into()),
        Err(_) => bail!(NUMERIC_VALUE_OUT_OF_RANGE, "OID out of range"),
    });
    casts.add(&all, &["int4"], Assignment, |_, args| Ok((args[0].as_int() as i32).into()));
    casts.relabel(&all, &["int8"], Assignment);
    casts.add(&["xid8"], &["xid"], Explicit, |_, args| Ok(args[0].as_oid().into()));
}

fn strings(casts: &mut Casts) {
    let retag: Scalar = |call, args| Ok(Value::string(call.result.oid, args[0].as_text()));
    let trimmed: Scalar = |call, args| {
        let (text, kept) = (args[0].as_text(), args[0].as_str().trim_end_matches(' '));
        Ok(Value::string(call.result.oid, if kept.len() == text.len() { text.clone() } else { kept.into() }))
    };
    let printed: Scalar = |call, args| Ok(Value::string(call.result.oid, output_string(&args[0], oid::CHAR, call.env)));
    casts.relabel(&["text"], &["varchar"], Implicit);
    casts.relabel(&["varchar", "name", "pg_node_tree"], &["text"], Implicit);
    casts.relabel(&["name"], &["varchar"], Assignment);
    casts.add(&["text", "varchar"], &["bpchar"], Implicit, retag);
    casts.add(&["name"], &["bpchar"], Assignment, retag);
    casts.add(&["bpchar"], &["text", "varchar"], Implicit, trimmed);
    casts.add(&["text", "varchar"], &["name"], Implicit, |_, args| Ok(clip_name(args[0].as_str()).into()));
    casts.add(&["bpchar"], &["name"], Implicit, |_, args| Ok(clip_name(args[0].as_str()).trim_end_matches(' ').into()));
    casts.add(&["char"], &["text"], Implicit, printed);
    casts.add(&["char"], &["bpchar", "varchar"], Assignment, printed);
    casts.add(&["text", "varchar", "bpchar"], &["char"], Assignment, |_, args| Ok(parse_char(args[0].as_str())));

    let all = ["text", "varchar", "bpchar", "citext"];
    casts.add(&["bool"], &all, Assignment, |call, args| {
        Ok(Value::string(call.result.oid, if args[0].as_bool() { "true" } else { "false" }))
    });
    casts.add(&["inet", "cidr"], &all, Assignment, |call, args| {
        Ok(Value::string(call.result.oid, args[0].as_inet().text(true)))
    });
    casts.relabel(&["cidr"], &["inet"], Implicit);
    casts.add(&["inet"], &["cidr"], Assignment, |_, args| Ok(args[0].as_inet().network().into()));

    casts.add(&["citext"], &["text", "varchar"], Implicit, retag);
    casts.add(&["citext"], &["bpchar"], Assignment, retag);
    casts.add(&["text", "varchar"], &["citext"], Assignment, retag);
    casts.add(&["bpchar"], &["citext"], Assignment, trimmed);
}

fn binary_strings(casts: &mut Casts) {
    casts.relabel(&["bit"], &["varbit"], Implicit);
    casts.relabel(&["varbit"], &["bit"], Implicit);
    casts.add(&["int4", "int8"], &["bit"], Explicit, |call, args| {
        let places = (0..call.result.typmod.max(1)).rev();
        Ok(places.map(|place| args[0].as_int() >> place.min(63) & 1 == 1).collect::<Bits>().into())
    });
    casts.add(&["bit"], &["int4", "int8"], Explicit, |call, args| {
        let bits = args[0].as_bits();
        from_raw(call, bits.length(), bits.iter().fold(0, |sum, bit| sum << 1 | i64::from(bit)))
    });
    casts.add(&["bytea"], INTEGERS, Explicit, |call, args| {
        let bytes = args[0].as_bytes();
        from_raw(call, bytes.len() * 8, bytes.iter().fold(0, |sum, &byte| sum << 8 | i64::from(byte)))
    });
    casts.add(INTEGERS, &["bytea"], Explicit, super::general::send);
}

/// So many raw bits as the call's integer type, whose highest bit is the sign.
fn from_raw(call: &Call, length: usize, raw: i64) -> Result<Value> {
    let unused = 64 - 8 * call.env.type_info(call.result.oid)?.length as usize;
    fit_integer((length + unused <= 64).then_some(raw << unused >> unused), call.result.oid)
}

fn documents(casts: &mut Casts) {
    casts.add(&["json"], &["jsonb"], Assignment, |_, args| Json::parse(args[0].as_str()).map(Value::from));
    casts.add(&["jsonb"], &["json"], Assignment, |_, args| Ok(args[0].as_jsonb().to_string().into()));
    casts.add(&["jsonb"], &[INTEGERS, FLOATS, &["numeric", "bool"]].concat(), Explicit, |call, args| {
        match (args[0].as_jsonb(), call.result.oid) {
            (Json::Null, _) => Ok(Value::Null),
            (Json::Bool(value), oid::BOOL) => Ok((*value).into()),
            (Json::Number(number), oid::NUMERIC) => Ok(number.clone().into()),
            (Json::Number(number), target) if target != oid::BOOL => from_numeric(call, number),
            (other, target) => {
                let kind = if matches!(other, Json::Number(_)) { "numeric" } else { other.type_name() };
                let target = format_type(Type::of(target), call.env);
                bail!(INVALID_PARAMETER_VALUE, "cannot cast jsonb {kind} to type {target}")
            }
        }
    });
}

fn times(casts: &mut Casts) {
    casts.add(&["date"], &["timestamp"], Implicit, |_, args| {
        datetime::date_to_timestamp(args[0].as_date(), TimeZone::none()).map(Value::Timestamp)
    });
    casts.add(&["timestamp"], &["date"], Assignment, |_, args| date_of(args[0].as_micros()));
    casts.add(&["timestamp"], &["time"], Assignment, |_, args| Ok(time_of(args[0].as_micros())));
    casts.add(&["timetz"], &["time"], Assignment, |_, args| Ok(Value::Time(args[0].as_timetz().micros)));
    casts.add(&["time"], &["interval"], Implicit, |_, args| Ok(Interval::from_micros(args[0].as_micros()).into()));
    casts.add(&["interval"], &["time"], Assignment, |_, args| match args[0].as_interval() {
        interval if interval.is_finite() => Ok(Value::Time(interval.micros.rem_euclid(DAY))),
        _ => bail!(DATETIME_FIELD_OVERFLOW, "cannot convert infinite interval to time"),
    });
}

fn session_dependent(casts: &mut Casts) {
    fn zone<'a>(call: &Call<'a>) -> &'a TimeZone {
        &call.env.formats().time_zone
    }
    casts.add(&["text", "varchar"], &["regclass"], Implicit, |call, args| {
        call.env.object_oid(oid::REGCLASS, args[0].as_str()).map(Value::from)
    });
    casts.add(&["date"], &["timestamptz"], Implicit, |call, args| {
        datetime::date_to_timestamp(args[0].as_date(), zone(call)).map(Value::Timestamp)
    });
    casts.add(&["timestamp"], &["timestamptz"], Implicit, |call, args| {
        super::datetime::from_local(args[0].as_micros(), zone(call))
    });
    casts.add(&["timestamptz"], &["timestamp"], Assignment, |call, args| {
        super::datetime::to_local(args[0].as_micros(), zone(call))
    });
    casts.add(&["timestamptz"], &["date"], Assignment, |call, args| date_of(zone(call).local(args[0].as_micros())));
    casts.add(&["timestamptz"], &["time"], Assignment, |call, args| Ok(time_of(zone(call).local(args[0].as_micros()))));
    casts.add(&["timestamptz"], &["timetz"], Assignment, |call, args| {
        let instant = args[0].as_micros();
        let time =
            || TimeTz { micros: split(zone(call).local(instant)).1, offset_seconds: zone(call).offset_at(instant) };
        Ok(datetime::is_finite(instant).then(time).into())
    });
    casts.add(&["time"], &["timetz"], Implicit, |call, args| {
        let (today, micros) = (split(zone(call).local(call.env.transaction_timestamp())).0, args[0].as_micros());
        Ok(TimeTz { micros, offset_seconds: zone(call).offset_for_local(datetime::join(today, micros)) }.into())
    });
}

fn date_of(local: i64) -> Result<Value> {
    Ok(Value::Date(match local {
        i64::MIN => i32::MIN,
        i64::MAX => i32::MAX,
        _ => datetime::checked_date(split(local).0)?,
    }))
}

fn time_of(local: i64) -> Value {
    if datetime::is_finite(local) { Value::Time(split(local).1) } else { Value::Null }
}
