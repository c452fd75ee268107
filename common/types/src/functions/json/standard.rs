//! What the SQL standard's JSON syntax stands for. The binder turns each construct into a call of one of these.

use super::build::{Builder, Source};
use super::populate::convert;
use super::{BOTH, Part};
use crate::jsonpath::{Item, Outcome, Query};
use crate::{Call, Json, Registry, Result, Value, input, oid, output_string};

/// The arguments of a query function, which the names and values of its variables follow.
const QUERY: &str = "document jsonb, path jsonpath, options text, on_empty anyelement, on_error anyelement";
const FIRST_VARIABLE: usize = 5;

pub(super) fn declare(registry: &mut Registry) {
    fn builder(args: &[Value]) -> Builder {
        Builder::new(args[0].is_true(), args[1].is_true())
    }
    let first = registry.all().len();
    for items in ["", ", variadic any"] {
        let declaration = |kind| format!("sql_$_{kind}(absent_on_null bool, unique_keys bool{items}) -> $");
        registry.define_for(BOTH, &declaration("object"), |call, args| builder(args).object(call, args, 2));
        registry.define_for(BOTH, &declaration("array"), |call, args| builder(args).array(call, args, 2));
        let declaration = |kind| format!("sql_json_{kind}({QUERY}{items}) -> anyelement");
        registry.define(&declaration("exists"), |call, args| query(call, args, exists));
        registry.define(&declaration("value"), |call, args| query(call, args, scalar));
        registry.define(&declaration("query"), |call, args| query(call, args, document));
    }
    registry.since(first).lax().stable();
    registry.define("sql_is_json(text, kind text, unique_keys bool) -> bool", |_, args| {
        let part = Part::of(&args[0]);
        let is_kind = match (args[1].as_str(), part.kind()) {
            ("scalar", kind) => !matches!(kind, "array" | "object"),
            (wanted, kind) => wanted == "value" || wanted == kind,
        };
        let is_valid = is_kind && crate::json::parse::validate(args[0].as_str()).is_ok();
        Ok((is_valid && (!args[2].as_bool() || has_unique_keys(part)?)).into())
    });
    registry.define("sql_json_unique(json) -> json", |_, args| match has_unique_keys(Part::of(&args[0]))? {
        true => Ok(args[0].clone()),
        false => bail!(DUPLICATE_JSON_OBJECT_KEY_VALUE, "duplicate JSON object key value"),
    });
}

fn has_unique_keys(document: Part) -> Result<bool> {
    let mut pending = vec![document];
    while let Some(part) = pending.pop() {
        if part.kind() == "array" {
            pending.extend(part.elements()?);
        } else if part.kind() == "object" {
            let (keys, values): (foldhash::HashSet<_>, Vec<_>) = part.members()?.into_iter().unzip();
            if keys.len() < values.len() {
                return Ok(false);
            }
            pending.extend(values);
        }
    }
    Ok(true)
}

/// The options are words: `error_on_empty`, `error_on_error`, `wrap`, `wrap_several` and `omit_quotes`.
fn has_option(args: &[Value], option: &str) -> bool {
    args[2].non_null().is_some_and(|options| options.as_str().split(' ').any(|word| word == option))
}

/// Turns the items that a path found into the result, or gives `None` if that counts as empty.
type Conclude = fn(&Call, &[Value], Vec<Item>) -> Result<Option<Value>>;

fn query(call: &Call, args: &[Value], result: Conclude) -> Result<Value> {
    if args[0].is_null() || args[1].is_null() {
        return Ok(Value::Null);
    }
    // The fallbacks have the result's type, and unlike a polymorphic result they keep its modifier.
    let call = &Call { result: call.arg_types[3], ..*call };
    let mut variables = Vec::new();
    for index in (FIRST_VARIABLE + 1..args.len()).step_by(2) {
        let (name, ty) =
            (output_string(&args[index - 1], oid::TEXT, call.env), call.env.base_oid(call.arg_types[index].oid));
        variables.push((
            name,
            match &args[index] {
                value @ (Value::Date(_) | Value::Time(_) | Value::TimeTz(_) | Value::Timestamp(_)) => {
                    Item::Moment(value.clone(), ty, 0)
                }
                _ => Source::argument(call, args, index).tree()?.into(),
            },
        ));
    }
    let variable = |name: &str| variables.iter().find(|known| known.0 == name).map(|known| known.1.clone());
    let query = Query { root: args[0].as_jsonb(), variable: &variable, uses_zone: true, env: call.env };
    let Outcome { items, error } = query.run(args[1].as_str(), false)?;
    match error.map_or_else(|| result(call, args, items), Err) {
        Ok(Some(value)) => Ok(value),
        Ok(None) if has_option(args, "error_on_empty") => {
            bail!(NO_SQL_JSON_ITEM, "no SQL/JSON item found for specified path")
        }
        Ok(None) => Ok(args[3].clone()),
        Err(error) if has_option(args, "error_on_error") || !matches!(&error.state.as_str()[..2], "22" | "23") => {
            Err(error)
        }
        Err(_) => Ok(args[4].clone()),
    }
}

fn exists(_: &Call, _: &[Value], items: Vec<Item>) -> Result<Option<Value>> {
    Ok(Some((!items.is_empty()).into()))
}

fn at_most_one(mut items: Vec<Item>) -> Result<Option<Json>> {
    if items.len() > 1 {
        bail!(MORE_THAN_ONE_SQL_JSON_ITEM, "JSON path expression must return a single item");
    }
    Ok(items.pop().map(Item::into_json))
}

fn scalar(call: &Call, _: &[Value], items: Vec<Item>) -> Result<Option<Value>> {
    let is_document = matches!(call.env.base_oid(call.result.oid), oid::JSON | oid::JSONB);
    let read = |json: Json| match json {
        Json::Array(_) | Json::Object(_) => {
            bail!(SQL_JSON_SCALAR_REQUIRED, "JSON path expression must return a scalar item")
        }
        Json::Bool(value) if !is_document => input(if value { "t" } else { "f" }, call.result, call.env),
        _ => convert(Part::Tree(&json), call.result, None, call.env),
    };
    at_most_one(items)?.map(read).transpose()
}

fn document(call: &Call, args: &[Value], items: Vec<Item>) -> Result<Option<Value>> {
    let wraps =
        (has_option(args, "wrap") && !items.is_empty()) || (has_option(args, "wrap_several") && items.len() > 1);
    let found =
        if wraps { Some(Json::array(items.into_iter().map(Item::into_json).collect())?) } else { at_most_one(items)? };
    let read = |json: Json| match &json {
        Json::String(text) if has_option(args, "omit_quotes") => input(text, call.result, call.env),
        Json::Array(_) | Json::Object(_) => convert(Part::Tree(&json), call.result, None, call.env),
        _ => input(&json.to_string(), call.result, call.env),
    };
    found.map(read).transpose()
}
