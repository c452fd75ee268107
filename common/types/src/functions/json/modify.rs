//! Makes a changed copy of `jsonb`.

use crate::json::{Edit, edit, position};
use crate::{Json, Registry, Result, Value};

pub(super) fn declare(registry: &mut Registry) {
    registry.define("jsonb || jsonb -> jsonb; jsonb_concat(jsonb, jsonb) -> jsonb", |_, args| {
        fn elements(json: &Json) -> &[Json] {
            if let Json::Array(elements) = json { elements } else { std::slice::from_ref(json) }
        }
        match (args[0].as_jsonb(), args[1].as_jsonb()) {
            (Json::Object(left), Json::Object(right)) => Json::object([&left[..], right].concat()),
            (left, right) => Json::array([elements(left), elements(right)].concat()),
        }
        .map(Value::from)
    });
    registry.define(
        "jsonb - text -> jsonb; jsonb_delete(jsonb, text) -> jsonb; jsonb_delete(from_json jsonb, variadic path_elems text[]) -> jsonb",
        |_, args| without_keys(&args[0], &args[1..]),
    );
    registry.define("jsonb - text[] -> jsonb", |_, args| without_keys(&args[0], list(&args[1])?));
    registry.define("jsonb - int4 -> jsonb; jsonb_delete(jsonb, int4) -> jsonb", |_, args| {
        let Json::Array(elements) = container(&args[0])? else {
            bail!(INVALID_PARAMETER_VALUE, "cannot delete from object using integer index");
        };
        let mut kept = elements.to_vec();
        if let Some(at) = position(args[1].as_int(), kept.len()) {
            kept.remove(at);
        }
        Json::array(kept).map(Value::from)
    });
    registry.define("jsonb #- text[] -> jsonb; jsonb_delete_path(jsonb, text[]) -> jsonb", |_, args| {
        change(args, Edit::Delete)
    });
    const TARGET: &str = "jsonb_in jsonb, path text[], replacement jsonb";
    registry.define(&format!("jsonb_set({TARGET}, create_if_missing bool = true) -> jsonb"), |_, args| {
        set(args, args[2].as_jsonb().clone())
    });
    registry.define(&format!("jsonb_insert({TARGET}, insert_after bool = false) -> jsonb"), |_, args| {
        change(args, Edit::Insert { value: args[2].as_jsonb().clone(), after: args[3].as_bool() })
    });
    let treatment = "null_value_treatment text = 'use_json_null'";
    registry
        .define(&format!("jsonb_set_lax({TARGET}, create_if_missing bool = true, {treatment}) -> jsonb"), |_, args| {
            set_lax(args)
        })
        .lax();
}

fn container(document: &Value) -> Result<&Json> {
    Some(document.as_jsonb())
        .filter(|json| !json.is_scalar())
        .ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "cannot change part of a scalar"))
}

fn list(array: &Value) -> Result<&[Value]> {
    if array.as_array().dimensions.len() > 1 {
        bail!(ARRAY_SUBSCRIPT_ERROR, "wrong number of array subscripts");
    }
    Ok(&array.as_array().elements)
}

fn without_keys(document: &Value, keys: &[Value]) -> Result<Value> {
    let listed = |text: &str| keys.iter().filter_map(Value::non_null).any(|key| key.as_str() == text);
    match container(document)? {
        Json::Object(members) => Json::object(members.iter().filter(|member| !listed(&member.0)).cloned().collect()),
        Json::Array(elements) => Json::array(
            elements.iter().filter(|element| !matches!(element, Json::String(text) if listed(text))).cloned().collect(),
        ),
        scalar => Ok(scalar.clone()),
    }
    .map(Value::from)
}

fn change(args: &[Value], how: Edit) -> Result<Value> {
    let (path, document) = (list(&args[1])?, container(&args[0])?);
    let is_empty = document.is_empty_array() || matches!(document, Json::Object(members) if members.is_empty());
    if is_empty && matches!(how, Edit::Delete | Edit::Replace(_)) {
        return Ok(args[0].clone());
    }
    edit(document, path, &how).map(Value::from)
}

fn set(args: &[Value], value: Json) -> Result<Value> {
    change(args, if args[3].as_bool() { Edit::Set(value) } else { Edit::Replace(value) })
}

fn set_lax(args: &[Value]) -> Result<Value> {
    if [0, 1, 3].iter().any(|&index| args[index].is_null()) {
        return Ok(Value::Null);
    }
    match (&args[2], args[4].non_null().map(Value::as_str)) {
        (Value::Jsonb(value), Some(_)) => set(args, value.clone()),
        (_, Some("use_json_null")) => set(args, Json::Null),
        (_, Some("delete_key")) => change(args, Edit::Delete),
        (_, Some("return_target")) => Ok(args[0].clone()),
        (_, Some("raise_exception")) => bail!(NULL_VALUE_NOT_ALLOWED, "JSON value must not be null"),
        _ => bail!(
            INVALID_PARAMETER_VALUE,
            "null_value_treatment must be \"delete_key\", \"return_target\", \"use_json_null\", or \"raise_exception\""
        ),
    }
}
