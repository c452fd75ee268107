//! Functions of any type or about types: enums, counting NULLs, checking input, and sizes.

use std::sync::Arc;

use crate::io::{is_space, trim};
use crate::numeric::Rounding;
use crate::{Call, EnumLabel, Error, Field, Numeric, Registry, Result, Type, TypeKind, Value, input, oid, sqlstate};

const SIZE_UNITS: [&str; 6] = ["bytes", "kB", "MB", "GB", "TB", "PB"];

pub(super) fn declare(registry: &mut Registry) {
    enums(registry);
    registry.define_for(
        &["bool", "int2", "int4", "int8", "float4", "float8", "oid", "text", "bytea"],
        "$send($) -> bytea",
        send,
    );
    let longer = ["numeric", "date", "time", "timetz", "timestamp", "timestamptz", "interval", "uuid", "jsonb", "inet"];
    registry.define_for(&longer, "$_send($) -> bytea", send);
    registry
        .define("num_nulls(variadic any) -> int4", |_, args| Ok(args.iter().filter(|arg| arg.is_null()).count().into()))
        .lax();
    registry
        .define("num_nonnulls(variadic any) -> int4", |_, args| {
            Ok(args.iter().filter_map(Value::non_null).count().into())
        })
        .lax();
    registry
        .define("booland_statefunc(bool, bool) -> bool", |_, args| Ok((args[0].as_bool() && args[1].as_bool()).into()));
    registry
        .define("boolor_statefunc(bool, bool) -> bool", |_, args| Ok((args[0].as_bool() || args[1].as_bool()).into()));
    registry
        .define("pg_input_is_valid(text, text) -> bool", |call, args| Ok(refusal(call, args)?.is_none().into()))
        .stable();
    registry
        .define(
            "pg_input_error_info(value text, type_name text) -> (message text, detail text, hint text, sql_error_code text)",
            |call, args| {
                let parts = refusal(call, args)?.map(|error| {
                    [Some(error.message.clone()), error.detail.clone(), error.hint.clone(), Some(error.state.to_string())]
                });
                let fields = Field::list(["message", "detail", "hint", "sql_error_code"].map(|name| (name, Type::of(oid::TEXT))));
                Ok(Value::record(oid::RECORD, fields, parts.unwrap_or_default().map(Value::from).into()))
            },
        )
        .stable();
    registry
        .define("pg_basetype(regtype) -> regtype", |call, args| {
            Ok(call.env.type_info(args[0].as_oid()).ok().map(|info| call.env.base_oid(info.oid)).into())
        })
        .stable();
    registry.define("parse_ident(str text, strict bool = true) -> text[]", |_, args| {
        let invalid = || err!(INVALID_PARAMETER_VALUE, "string is not a valid identifier: \"{}\"", args[0].as_str());
        qualified_name(args[0].as_str(), args[1].as_bool()).map(Value::array).ok_or_else(invalid)
    });
    registry.define("pg_size_pretty(int8) -> text", |_, args| pretty_size(&args[0].as_int().into()));
    registry.define("pg_size_pretty(numeric) -> text", |_, args| pretty_size(args[0].as_numeric()));
    registry.define("pg_size_bytes(text) -> int8", |_, args| size_in_bytes(args[0].as_str()));
}

/// The argument in the protocol's binary form.
pub(super) fn send(call: &Call, args: &[Value]) -> Result<Value> {
    let mut bytes = Vec::new();
    crate::send(&args[0], call.arg_types[0].oid, call.env, &mut bytes)?;
    Ok(bytes.into())
}

fn enums(registry: &mut Registry) {
    fn labels<'a>(call: &Call<'a>) -> Result<&'a [Arc<EnumLabel>]> {
        match &call.env.type_info(call.arg_types[0].oid)?.kind {
            TypeKind::Enum { labels } => Ok(labels),
            _ => bail!(FEATURE_NOT_SUPPORTED, "could not determine actual enum type"),
        }
    }
    fn usable(call: &Call, label: Option<&Arc<EnumLabel>>) -> Result<Value> {
        let label = label.ok_or_else(|| err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "enum contains no values"))?;
        call.env.check_enum_label(call.arg_types[0].oid, label.oid).map(|()| Value::Enum(label.clone()))
    }
    registry.define("enum_first(anyenum) -> anyenum", |call, _| usable(call, labels(call)?.first())).lax().stable();
    registry.define("enum_last(anyenum) -> anyenum", |call, _| usable(call, labels(call)?.last())).lax().stable();
    registry
        .define_for(&["", ", anyenum"], "enum_range(anyenum$) -> anyarray", |call, args| {
            let inside = |label: &Value| match args {
                [first, last] => (first.is_null() || first <= label) && label <= last,
                _ => true,
            };
            let chosen = labels(call)?.iter().filter(|&label| inside(&Value::Enum(label.clone())));
            chosen.map(|label| usable(call, Some(label))).collect::<Result<Vec<_>>>().map(Value::array)
        })
        .lax()
        .stable();
}

/// Why the text is no value of the type. An error that is not the text's fault is raised.
fn refusal(call: &Call, args: &[Value]) -> Result<Option<Error>> {
    let ty = call.env.parse_type(args[1].as_str())?;
    match input(args[0].as_str(), ty, call.env) {
        Ok(_) => Ok(None),
        Err(error) if error.context.is_some() => Err(error),
        Err(error) if error.state == sqlstate::PROGRAM_LIMIT_EXCEEDED => Ok(Some(error)),
        Err(error) if ["22", "23", "3F", "42"].contains(&&error.state.as_str()[..2]) => Ok(Some(error)),
        Err(error) => Err(error),
    }
}

fn qualified_name(text: &str, strict: bool) -> Option<Vec<String>> {
    let (mut names, mut rest) = (Vec::new(), trim(text));
    loop {
        let mut name = String::new();
        if rest.starts_with('"') {
            while let Some(quoted) = rest.strip_prefix('"') {
                let (part, after) = quoted.split_once('"')?;
                name.extend([part, if after.starts_with('"') { "\"" } else { "" }]);
                rest = after;
            }
        } else if !rest.starts_with(|c: char| c.is_ascii_digit() || c == '$') {
            let after =
                rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || !c.is_ascii() || "_$".contains(c));
            (name, rest) = (rest[..rest.len() - after.len()].to_ascii_lowercase(), after);
        }
        names.push(Some(name).filter(|name| !name.is_empty())?);
        match rest.trim_start_matches(is_space).strip_prefix('.') {
            Some(after) => rest = after.trim_start_matches(is_space),
            None => return (rest.is_empty() || !strict).then_some(names),
        }
    }
}

/// In the smallest unit that leaves fewer than 10240.
fn pretty_size(bytes: &Numeric) -> Result<Value> {
    let mut shown = (bytes.clone(), SIZE_UNITS[0]);
    for (power, unit) in SIZE_UNITS.into_iter().enumerate().skip(1) {
        if shown.0.abs() >= 10_240.into() {
            shown = (bytes.div_to_scale(&(1 << (10 * power)).into(), 0, Rounding::HalfAway)?, unit);
        }
    }
    Ok(format!("{} {}", shown.0, shown.1).into())
}

fn size_in_bytes(text: &str) -> Result<Value> {
    let invalid = || err!(INVALID_PARAMETER_VALUE, "invalid size: \"{text}\"");
    let number = trim(text).trim_end_matches(char::is_alphabetic);
    let power = match &trim(text)[number.len()..] {
        "" | "b" | "B" => 0,
        unit => SIZE_UNITS.iter().position(|known| known.eq_ignore_ascii_case(unit)).ok_or_else(invalid)?,
    };
    let size = Numeric::parse(number)
        .map_err(|error| if error.state == sqlstate::NUMERIC_VALUE_OUT_OF_RANGE { error } else { invalid() })?;
    crate::io::number::fit_integer(size.mul(&(1 << (10 * power)).into())?.to_i64(), oid::INT8)
}
