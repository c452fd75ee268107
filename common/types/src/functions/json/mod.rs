//! The operators and functions that read `json` and `jsonb`.

mod build;
mod modify;
mod path;
mod populate;
mod standard;

pub use build::write_json;

use std::borrow::Cow;

use super::rows;
use crate::json::{parse, position, write_string};
use crate::{Body, Call, Field, Json, Registry, Result, Rows, Type, Value, oid};

const BOTH: &[&str] = &["json", "jsonb"];

/// A part of a document of either type. One of `json` keeps the exact text that it was written in.
#[derive(Clone, Copy)]
enum Part<'a> {
    Text(&'a str),
    Tree(&'a Json),
}

impl<'a> Part<'a> {
    fn of(value: &'a Value) -> Part<'a> {
        if let Value::Jsonb(json) = value { Part::Tree(json) } else { Part::Text(value.as_str()) }
    }

    fn kind(self) -> &'static str {
        match self {
            Part::Tree(json) => json.type_name(),
            Part::Text(text) => match text.trim_start().bytes().next() {
                Some(b'{') => "object",
                Some(b'[') => "array",
                Some(b'"') => "string",
                Some(b't' | b'f') => "boolean",
                Some(b'n') => "null",
                _ => "number",
            },
        }
    }

    fn elements(self) -> Result<Vec<Part<'a>>> {
        match self {
            Part::Tree(Json::Array(elements)) => Ok(elements.iter().map(Part::Tree).collect()),
            Part::Text(text) if self.kind() == "array" => {
                Ok(parse::elements(text)?.into_iter().map(Part::Text).collect())
            }
            _ => bail!(INVALID_PARAMETER_VALUE, "cannot extract elements from a JSON {}", self.kind()),
        }
    }

    fn members(self) -> Result<Vec<(Cow<'a, str>, Part<'a>)>> {
        match self {
            Part::Tree(Json::Object(members)) => {
                Ok(members.iter().map(|(key, value)| (key.as_str().into(), Part::Tree(value))).collect())
            }
            Part::Text(text) if self.kind() == "object" => {
                Ok(parse::members(text)?.into_iter().map(|(key, value)| (key, Part::Text(value))).collect())
            }
            _ => bail!(INVALID_PARAMETER_VALUE, "cannot extract members from a JSON {}", self.kind()),
        }
    }

    /// Of members with one key, the last counts.
    fn member(self, key: &str) -> Result<Option<Part<'a>>> {
        Ok(match self {
            Part::Tree(json) => json.get(key).map(Part::Tree),
            _ if self.kind() == "object" => {
                self.members()?.into_iter().rfind(|member| member.0 == key).map(|member| member.1)
            }
            _ => None,
        })
    }

    fn element(self, index: i64) -> Result<Option<Part<'a>>> {
        Ok(match self {
            Part::Tree(Json::Array(elements)) => position(index, elements.len()).map(|at| Part::Tree(&elements[at])),
            _ if self.kind() == "array" => self.elements().map(|all| position(index, all.len()).map(|at| all[at]))?,
            _ => None,
        })
    }

    fn source(self) -> Cow<'a, str> {
        match self {
            Part::Text(text) => text.trim().into(),
            Part::Tree(json) => json.to_string().into(),
        }
    }

    /// A string's contents, NULL for null, and anything else as JSON.
    fn to_text(self) -> Result<Value> {
        Ok(match (self, self.kind()) {
            (_, "null") => Value::Null,
            (Part::Tree(Json::String(text)), _) => text.into(),
            (_, "string") => (*parse::unescape(&self.source())?).into(),
            _ => (*self.source()).into(),
        })
    }

    fn to_value(self) -> Value {
        if let Part::Tree(json) = self { json.clone().into() } else { (*self.source()).into() }
    }

    fn to_result(self, call: &Call) -> Result<Value> {
        if call.result.oid == oid::TEXT { self.to_text() } else { Ok(self.to_value()) }
    }
}

pub(super) fn declare(registry: &mut Registry) {
    extraction(registry);
    expansion(registry);
    registry.define_for(BOTH, "$_typeof($) -> text", |_, args| Ok(Part::of(&args[0]).kind().into()));
    registry.define_for(BOTH, "$_array_length($) -> int4", |_, args| Ok(Part::of(&args[0]).elements()?.len().into()));
    registry.define("jsonb_pretty(jsonb) -> text", |_, args| {
        let mut text = String::new();
        args[0].as_jsonb().write(Some(0), &mut text);
        Ok(text.into())
    });
    registry.define_for(BOTH, "$_strip_nulls(target $, strip_in_arrays bool = false) -> $", |call, args| {
        let mut text = String::new();
        strip_nulls(Part::of(&args[0]), args[1].as_bool(), &mut text)?;
        crate::input(&text, call.result, call.env)
    });
    searching(registry);
    build::declare(registry);
    modify::declare(registry);
    populate::declare(registry);
    path::declare(registry);
    standard::declare(registry);
}

fn extraction(registry: &mut Registry) {
    fn follow(call: &Call, document: &Value, steps: &[Value]) -> Result<Value> {
        let mut part = Part::of(document);
        for step in steps {
            let next = match step.non_null().map(Value::as_str) {
                Some(key) if part.kind() == "object" => part.member(key)?,
                Some(index) if let Ok(index) = index.trim_start().parse::<i32>() => part.element(index.into())?,
                _ => None,
            };
            let Some(next) = next else { return Ok(Value::Null) };
            part = next;
        }
        part.to_result(call)
    }
    let by_key =
        "$ -> text -> $; $ ->> text -> text; $_object_field($, text) -> $; $_object_field_text($, text) -> text";
    registry.define_for(BOTH, by_key, |call, args| {
        Part::of(&args[0]).member(args[1].as_str())?.map_or(Ok(Value::Null), |part| part.to_result(call))
    });
    let by_index =
        "$ -> int4 -> $; $ ->> int4 -> text; $_array_element($, int4) -> $; $_array_element_text($, int4) -> text";
    registry.define_for(BOTH, by_index, |call, args| match (Part::of(&args[0]), args[1].as_int()) {
        (scalar @ Part::Tree(json), -1..=0) if json.is_scalar() => scalar.to_result(call),
        (part, index) => part.element(index)?.map_or(Ok(Value::Null), |part| part.to_result(call)),
    });
    registry.define_for(BOTH, "$ #> text[] -> $; $ #>> text[] -> text", |call, args| {
        follow(call, &args[0], &args[1].as_array().elements)
    });
    registry.define_for(
        BOTH,
        "$_extract_path(from_json $, variadic path_elems text[]) -> $;
        $_extract_path_text(from_json $, variadic path_elems text[]) -> text",
        |call, args| follow(call, &args[0], &args[1..]),
    );
}

fn expansion(registry: &mut Registry) {
    fn each(document: &Value, value_type: crate::Oid) -> Result<Rows> {
        let fields = Field::list([("key", Type::of(oid::TEXT)), ("value", Type::of(value_type))]);
        let row = |(key, part): (Cow<str>, Part)| {
            let value = if value_type == oid::TEXT { part.to_text()? } else { part.to_value() };
            Ok(Value::record(oid::RECORD, fields.clone(), vec![(*key).into(), value]))
        };
        Part::of(document).members()?.into_iter().map(row).collect::<Result<Vec<_>>>().map(rows)
    }
    let mut set = |declarations, body| {
        registry.declare_for(BOTH, declarations, Body::Set(body));
    };
    set("$_each(from_json $) -> setof (key text, value $)", |call, args| each(&args[0], call.arg_types[0].oid));
    set("$_each_text(from_json $) -> setof (key text, value text)", |_, args| each(&args[0], oid::TEXT));
    set("$_object_keys($) -> setof text", |_, args| {
        Ok(rows(Part::of(&args[0]).members()?.iter().map(|member| &*member.0)))
    });
    set(
        "$_array_elements(from_json $) -> setof (value $); $_array_elements_text(from_json $) -> setof (value text)",
        |call, args| {
            Part::of(&args[0])
                .elements()?
                .into_iter()
                .map(|part| part.to_result(call))
                .collect::<Result<Vec<_>>>()
                .map(rows)
        },
    );
}

fn searching(registry: &mut Registry) {
    fn has(document: &Value, key: &Value) -> bool {
        let json = document.as_jsonb();
        json.get(key.as_str()).is_some() || json.contains(&Json::String(key.as_text().clone()))
    }
    fn keys(array: &Value) -> impl Iterator<Item = &Value> {
        array.as_array().elements.iter().filter_map(Value::non_null)
    }
    registry.define("jsonb @> jsonb -> bool; jsonb_contains(jsonb, jsonb) -> bool", |_, args| {
        Ok(args[0].as_jsonb().contains(args[1].as_jsonb()).into())
    });
    registry.define("jsonb <@ jsonb -> bool; jsonb_contained(jsonb, jsonb) -> bool", |_, args| {
        Ok(args[1].as_jsonb().contains(args[0].as_jsonb()).into())
    });
    registry.define("jsonb ? text -> bool; jsonb_exists(jsonb, text) -> bool", |_, args| {
        Ok(has(&args[0], &args[1]).into())
    });
    registry.define("jsonb ?| text[] -> bool; jsonb_exists_any(jsonb, text[]) -> bool", |_, args| {
        Ok(keys(&args[1]).any(|key| has(&args[0], key)).into())
    });
    registry.define("jsonb ?& text[] -> bool; jsonb_exists_all(jsonb, text[]) -> bool", |_, args| {
        Ok(keys(&args[1]).all(|key| has(&args[0], key)).into())
    });
}

/// Writes the part without white space and without the members, and perhaps the elements, that are null.
fn strip_nulls(part: Part, in_arrays: bool, out: &mut String) -> Result<()> {
    let (brackets, items): (_, Vec<_>) = match part.kind() {
        "object" => (["{", "}"], part.members()?.into_iter().map(|(key, value)| (Some(key), value)).collect()),
        "array" => (["[", "]"], part.elements()?.into_iter().map(|element| (None, element)).collect()),
        "string" => return part.to_text().map(|text| write_string(text.as_str(), out)),
        _ => {
            out.push_str(&part.source());
            return Ok(());
        }
    };
    out.push_str(brackets[0]);
    let kept = items.into_iter().filter(|(key, value)| value.kind() != "null" || (key.is_none() && !in_arrays));
    for (index, (key, value)) in kept.enumerate() {
        out.push_str(if index > 0 { "," } else { "" });
        if let Some(key) = key {
            write_string(&key, out);
            out.push(':');
        }
        strip_nulls(value, in_arrays, out)?;
    }
    out.push_str(brackets[1]);
    Ok(())
}
