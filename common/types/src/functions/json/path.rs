//! The functions and operators that run a `jsonpath` on `jsonb`.

use crate::functions::rows;
use crate::jsonpath::{Outcome, Query};
use crate::{Body, Call, Json, Registry, Result, Value};

pub(super) fn declare(registry: &mut Registry) {
    macro_rules! functions {
        ($($name:literal -> $result:literal: $body:ident($function:expr),)*) => {$(
            let arguments = "target jsonb, path jsonpath, vars jsonb = '{}', silent bool = false";
            let declaration = |suffix| format!("jsonb_path_{}{suffix}({arguments}) -> {}", $name, $result);
            registry.declare(&declaration(""), Body::$body(|call, args| $function(call, args, false)));
            registry.declare(&declaration("_tz"), Body::$body(|call, args| $function(call, args, true))).stable();
        )*};
    }
    functions! {
        "exists" -> "bool": Scalar(exists),
        "match" -> "bool": Scalar(matches),
        "query" -> "setof jsonb": Set(|call, args, zoned| items(call, args, zoned).map(rows)),
        "query_array" -> "jsonb": Scalar(|call, args, zoned| Json::array(items(call, args, zoned)?).map(Value::from)),
        "query_first" -> "jsonb": Scalar(|call, args, zoned| Ok(items(call, args, zoned)?.into_iter().next().into())),
    }
    registry.define("jsonb @? jsonpath -> bool", |call, args| exists(call, args, false));
    registry.define("jsonb @@ jsonpath -> bool", |call, args| matches(call, args, false));
}

/// The operators, which have no such argument, are silent.
fn is_silent(args: &[Value]) -> bool {
    args.get(3).is_none_or(Value::as_bool)
}

fn run(call: &Call, args: &[Value], uses_zone: bool, first_only: bool) -> Result<Outcome> {
    let variables = args.get(2).map(Value::as_jsonb);
    if variables.is_some_and(|variables| !matches!(variables, Json::Object(_))) {
        bail!(INVALID_PARAMETER_VALUE, "\"vars\" argument is not an object");
    }
    let variable = |name: &str| variables.map_or(Some(Json::Null), |all| all.get(name).cloned()).map(Into::into);
    let query = Query { root: args[0].as_jsonb(), variable: &variable, uses_zone, env: call.env };
    let outcome = query.run(args[1].as_str(), first_only)?;
    match outcome.error {
        Some(error) if !is_silent(args) => Err(error),
        _ => Ok(outcome),
    }
}

fn items(call: &Call, args: &[Value], uses_zone: bool) -> Result<Vec<Json>> {
    Ok(run(call, args, uses_zone, false)?.items.into_iter().map(|item| item.into_json()).collect())
}

fn exists(call: &Call, args: &[Value], uses_zone: bool) -> Result<Value> {
    let outcome = run(call, args, uses_zone, true)?;
    Ok(outcome.error.is_none().then_some(!outcome.items.is_empty()).into())
}

fn matches(call: &Call, args: &[Value], uses_zone: bool) -> Result<Value> {
    match items(call, args, uses_zone)?[..] {
        [Json::Bool(value)] => Ok(value.into()),
        [Json::Null] => Ok(Value::Null),
        _ if is_silent(args) => Ok(Value::Null),
        _ => bail!(SINGLETON_SQL_JSON_ITEM_REQUIRED, "single boolean result is expected"),
    }
}
