//! The item methods, such as `.double()` and `.datetime()`.

use std::cmp::Ordering;
use std::hash::BuildHasher;

use super::evaluate::{Item, Query};
use crate::datetime::{self, SECOND, print, split};
use crate::formatting::read_datetime;
use crate::io::number::{parse_float, parse_integer};
use crate::numeric::Rounding;
use crate::oid::{DATE, INT4, INT8, NUMERIC, TIME, TIMESTAMP, TIMESTAMPTZ, TIMETZ};
use crate::{
    DateStyle, Error, Json, Numeric, Oid, Result, TimeTz, Type, Value, apply_typmod, format_type, parse_typmod,
};

/// The forms that are recognised without a template.
const ISO_TEMPLATES: [&str; 13] = [
    "yyyy-mm-dd",
    "HH24:MI:SS.USTZ",
    "HH24:MI:SSTZ",
    "HH24:MI:SS.US",
    "HH24:MI:SS",
    "yyyy-mm-dd HH24:MI:SS.USTZ",
    "yyyy-mm-dd HH24:MI:SSTZ",
    "yyyy-mm-dd\"T\"HH24:MI:SS.USTZ",
    "yyyy-mm-dd\"T\"HH24:MI:SSTZ",
    "yyyy-mm-dd HH24:MI:SS.US",
    "yyyy-mm-dd HH24:MI:SS",
    "yyyy-mm-dd\"T\"HH24:MI:SS.US",
    "yyyy-mm-dd\"T\"HH24:MI:SS",
];

pub(super) fn apply(name: &str, arguments: &[Json], item: &Item, query: &Query) -> Result<Item> {
    let converted = match (name, item) {
        ("type", Item::Json(json)) => Some(Json::String(json.type_name().into())),
        ("type", Item::Moment(_, ty, _)) => Some(Json::String(format_type(Type::of(*ty), query.env).into())),
        ("string", Item::Moment(..) | Item::Json(Json::String(_))) => Some(item.clone().into_json()),
        ("string", Item::Json(json @ (Json::Number(_) | Json::Bool(_)))) => Some(Json::String(json.to_string().into())),
        ("boolean", Item::Json(json)) => to_boolean(json).map(Json::Bool),
        ("datetime" | "date" | "time" | "time_tz" | "timestamp" | "timestamp_tz", _) => {
            return moment(name, arguments, item, query);
        }
        (_, Item::Json(json)) => to_number(name, arguments, json)?.map(Json::Number),
        _ => None,
    };
    converted.map(Item::from).ok_or_else(|| invalid_item(name))
}

fn invalid_item(name: &str) -> Error {
    err!(NON_NUMERIC_SQL_JSON_ITEM, "jsonpath item method .{name}() cannot be applied to this value")
}

fn to_boolean(json: &Json) -> Option<bool> {
    match json {
        Json::Bool(value) => Some(*value),
        Json::Number(number) => parse_integer(&number.to_string(), INT4).ok().map(|value| value != 0),
        Json::String(text) => crate::io::scalar::parse_bool(text),
        _ => None,
    }
}

fn small(argument: &Json) -> Option<i32> {
    if let Json::Number(number) = argument { number.to_i64()?.try_into().ok() } else { None }
}

fn to_number(name: &str, arguments: &[Json], json: &Json) -> Result<Option<Numeric>> {
    let integer_type = if name == "integer" { INT4 } else { INT8 };
    let number = match (name, json) {
        ("abs", Json::Number(number)) => Some(number.abs()),
        ("floor", Json::Number(number)) => Some(number.round_by(0, Rounding::Floor)?),
        ("ceiling", Json::Number(number)) => Some(number.round_by(0, Rounding::Ceiling)?),
        ("double", Json::Number(number)) => parse_float::<f64>(&number.to_string(), "").ok().map(|_| number.clone()),
        ("double", Json::String(text)) => parse_float(text, "").ok().map(|value| Numeric::from_float(value, 15)),
        ("integer" | "bigint", Json::Number(number)) => {
            parse_integer(&number.round(0)?.to_string(), integer_type).ok().map(Numeric::from)
        }
        ("integer" | "bigint", Json::String(text)) => parse_integer(text, integer_type).ok().map(Numeric::from),
        ("number" | "decimal", Json::Number(number)) => Some(number.clone()),
        ("number" | "decimal", Json::String(text)) => Numeric::parse(text).ok(),
        _ => None,
    };
    let Some((number, modifier)) =
        number.filter(Numeric::is_finite).zip(arguments.iter().map(small).collect::<Option<Vec<_>>>())
    else {
        return Ok(None);
    };
    let ty = Type { oid: NUMERIC, typmod: parse_typmod(NUMERIC, &modifier)? };
    Ok(apply_typmod(number.into(), ty, true).ok().map(|fitted| fitted.as_numeric().clone()))
}

/// The `id` tells the objects apart that the pairs came from, and is 0 for the whole document.
pub(super) fn key_values(item: &Item, root: &Json) -> Result<Vec<Json>> {
    let Item::Json(object @ Json::Object(members)) = item else {
        bail!(SQL_JSON_OBJECT_NOT_FOUND, "jsonpath item method .keyvalue() can only be applied to an object");
    };
    let place = || foldhash::fast::FixedState::default().hash_one(object) >> 24;
    let id = Json::Number(Numeric::from(
        position_of(members.as_ptr(), root, &mut 0).unwrap_or_else(|| 1 << 40 | place() as i64),
    ));
    let pair = |(key, value): &(crate::ArcStr, Json)| {
        Json::object(vec![
            ("id".into(), id.clone()),
            ("key".into(), Json::String(key.clone())),
            ("value".into(), value.clone()),
        ])
    };
    members.iter().map(pair).collect()
}

/// How many values come before the object with these members, in the order in which the document is written.
fn position_of(wanted: *const (crate::ArcStr, Json), json: &Json, seen: &mut i64) -> Option<i64> {
    *seen += 1;
    match json {
        Json::Object(members) if members.as_ptr() == wanted => Some(*seen - 1),
        Json::Object(members) => members.iter().find_map(|member| position_of(wanted, &member.1, seen)),
        Json::Array(elements) => elements.iter().find_map(|element| position_of(wanted, element, seen)),
        _ => None,
    }
}

fn moment(name: &str, arguments: &[Json], item: &Item, query: &Query) -> Result<Item> {
    let unrecognized = || err!(INVALID_ARGUMENT_FOR_SQL_JSON_DATETIME_FUNCTION, "{name} format is not recognized");
    let Item::Json(Json::String(text)) = item else { return Err(unrecognized()) };
    let read = |template: &str| read_datetime(text, template, true, query.env)?.typed();
    let (value, ty, offset_seconds) = match arguments {
        [Json::String(template)] => read(template)?,
        _ => ISO_TEMPLATES.iter().find_map(|template| read(template).ok()).ok_or_else(unrecognized)?,
    };
    let target = match name {
        "datetime" => return Ok(Item::Moment(value, ty, offset_seconds)),
        "date" => DATE,
        "time" => TIME,
        "time_tz" => TIMETZ,
        "timestamp" => TIMESTAMP,
        _ => TIMESTAMPTZ,
    };
    let converted = convert(&value, ty, target, query)?.ok_or_else(unrecognized)?;
    let offset_seconds = match converted {
        Value::Timestamp(instant) if ty != target => query.env.formats().time_zone.offset_at(instant),
        _ => offset_seconds,
    };
    let typmod = arguments.first().map_or(Some(-1), small).ok_or_else(unrecognized)?;
    Ok(Item::Moment(apply_typmod(converted, Type { oid: target, typmod }, true)?, target, offset_seconds))
}

fn require_zone(from: Oid, to: Oid, query: &Query) -> Result<()> {
    if !query.uses_zone && matches!(from, TIMETZ | TIMESTAMPTZ) != matches!(to, TIMETZ | TIMESTAMPTZ) {
        let [from, to] = [from, to].map(|ty| format_type(Type::of(ty), query.env));
        return Err(err!(FEATURE_NOT_SUPPORTED, "cannot convert value from {from} to {to} without time zone usage")
            .hint("Use *_tz() function for time zone support."));
    }
    Ok(())
}

fn convert(value: &Value, from: Oid, to: Oid, query: &Query) -> Result<Option<Value>> {
    let zone = &query.env.formats().time_zone;
    let is_time = |ty| matches!(ty, TIME | TIMETZ);
    if from == to {
        return Ok(Some(value.clone()));
    } else if (is_time(from) && !is_time(to)) || (from == DATE && is_time(to)) || (from, to) == (TIMESTAMP, TIMETZ) {
        return Ok(None);
    }
    require_zone(from, to, query)?;
    let today = || split(zone.local(query.env.transaction_timestamp())).0;
    let local = match *value {
        Value::Date(days) => datetime::date_to_timestamp(days, crate::TimeZone::none())?,
        Value::Time(micros) => datetime::join(today(), micros) as i64,
        Value::TimeTz(time) => time.micros,
        _ if from == TIMESTAMPTZ => zone.local(value.as_micros()),
        _ => value.as_micros(),
    };
    Ok(Some(match to {
        DATE => Value::Date(split(local).0 as i32),
        TIME => Value::Time(split(local).1),
        TIMETZ => TimeTz { micros: split(local).1, offset_seconds: zone.offset_for_local(local.into()) }.into(),
        TIMESTAMP => Value::Timestamp(local),
        _ => Value::Timestamp(zone.instant(local.into())?),
    }))
}

/// Times compare with each other, and so do dates and timestamps.
pub(super) fn compare_moments(left: (&Value, Oid), right: (&Value, Oid), query: &Query) -> Result<Option<Ordering>> {
    match [left.1, right.1].map(|ty| matches!(ty, TIME | TIMETZ)) {
        _ if left.1 == right.1 => return Ok(Some(left.0.cmp(right.0))),
        [true, true] => {
            return Ok(Some(convert(left.0, left.1, TIMETZ, query)?.cmp(&convert(right.0, right.1, TIMETZ, query)?)));
        }
        [false, false] => require_zone(left.1, right.1, query)?,
        _ => return Ok(None),
    }
    let zoned = left.1 == TIMESTAMPTZ || right.1 == TIMESTAMPTZ;
    let position = |(value, ty): (&Value, Oid)| {
        let local =
            if let Value::Date(days) = *value { datetime::join(days.into(), 0) } else { value.as_micros().into() };
        let offset = if zoned && ty != TIMESTAMPTZ { query.env.formats().time_zone.offset_for_local(local) } else { 0 };
        local - i128::from(i64::from(offset) * SECOND)
    };
    Ok(Some(position(left).cmp(&position(right))))
}

pub(super) fn moment_text(value: &Value, ty: Oid, offset_seconds: i32) -> String {
    let mut text = String::new();
    match *value {
        Value::Date(days) => print::date(days, DateStyle::default(), &mut text),
        Value::Time(micros) => print::time(micros, &mut text),
        Value::TimeTz(time) => {
            print::time(time.micros, &mut text);
            print::offset(time.offset_seconds, true, &mut text);
        }
        _ => print::timestamp_xsd(value.as_micros(), (ty == TIMESTAMPTZ).then_some(offset_seconds), &mut text),
    }
    text
}
