//! Makes `json` and `jsonb` from SQL values, one at a time or over a group.

use arcstr::ArcStr;

use super::BOTH;
use crate::datetime::print;
use crate::error::check_size;
use crate::json::{parse, write_string};
use crate::{
    Accumulator, Body, Call, DateStyle, Dimension, Env, Json, Numeric, Oid, Registry, Result, Value, oid, output_string,
};

pub(super) fn declare(registry: &mut Registry) {
    registry
        .define("to_jsonb(anyelement) -> jsonb", |call, args| Ok(Source::argument(call, args, 0).tree()?.into()))
        .stable();
    registry
        .define(
            "to_json(anyelement) -> json; row_to_json(record) -> json; row_to_json(record, bool) -> json;
            array_to_json(anyarray) -> json; array_to_json(anyarray, bool) -> json",
            |call, args| {
                let (mut text, pretty) = (String::new(), args.get(1).is_some_and(Value::is_true));
                Source::argument(call, args, 0).write(if pretty { ",\n " } else { "," }, &mut text)?;
                Ok(text.into())
            },
        )
        .stable();
    registry
        .define_for(BOTH, "$_build_array() -> $; $_build_array(variadic any) -> $", |call, args| {
            Builder::default().array(call, args, 0)
        })
        .lax()
        .stable();
    registry
        .define_for(BOTH, "$_build_object() -> $; $_build_object(variadic any) -> $", |call, args| {
            Builder::default().object(call, args, 0)
        })
        .lax()
        .stable();
    registry.define_for(BOTH, "$_object(text[]) -> $; $_object(text[], text[]) -> $", from_arrays);

    macro_rules! aggregate {
        ($declarations:literal, $skip_nulls:literal, $unique:literal) => {
            let start = Body::Aggregate(|_| {
                Box::new(Builder { skip_nulls: $skip_nulls, unique: $unique, grouped: true, ..Builder::default() })
            });
            registry.declare_for(BOTH, $declarations, start).lax().stable();
        };
    }
    aggregate!("$_agg(anyelement) -> $; $_object_agg(any, any) -> $", false, false);
    aggregate!("$_agg_strict(anyelement) -> $; $_object_agg_strict(any, any) -> $", true, false);
    aggregate!("$_object_agg_unique(any, any) -> $", false, true);
    aggregate!("$_object_agg_unique_strict(any, any) -> $", true, true);
}

/// Appends what `to_json` gives, on one line.
pub fn write_json(value: &Value, ty: Oid, env: &dyn Env, out: &mut String) -> Result<()> {
    let mut text = String::new();
    Source { value, ty, env }.write(",", &mut text)?;
    // In valid JSON a line break can only be white space.
    out.push_str(&text.replace(['\n', '\r'], " "));
    Ok(())
}

/// An SQL value on its way into a document.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    value: &'a Value,
    ty: Oid,
    env: &'a dyn Env,
}

enum Shape<'a> {
    /// Text that is JSON already.
    Literal(String),
    String(ArcStr),
    Tree(&'a Json),
    Array(&'a [Value], &'a [Dimension], Oid),
    Object(Vec<(&'a ArcStr, Source<'a>)>),
}

impl<'a> Source<'a> {
    pub fn argument(call: &Call<'a>, args: &'a [Value], index: usize) -> Source<'a> {
        Source { value: &args[index], ty: call.arg_types[index].oid, env: call.env }
    }

    fn shape(self) -> Shape<'a> {
        let (ty, env) = (self.env.base_oid(self.ty), self.env);
        let mut text = String::new();
        match self.value {
            Value::Null => return Shape::Literal("null".to_owned()),
            Value::Bool(value) => return Shape::Literal(value.to_string()),
            Value::Jsonb(json) => return Shape::Tree(json),
            Value::Text(json) if ty == oid::JSON => return Shape::Literal(json.to_string()),
            Value::Text(text) => return Shape::String(text.clone()),
            Value::Array(array) if let Some(element) = env.element_type(ty) => {
                return Shape::Array(&array.elements, &array.dimensions, element);
            }
            Value::Record(record) => {
                let fields = record.fields.iter().zip(&record.values);
                return Shape::Object(
                    fields.map(|(field, value)| (&field.name, Source { value, ty: field.ty.oid, env })).collect(),
                );
            }
            Value::Date(days) => print::date(*days, DateStyle::default(), &mut text),
            &Value::Timestamp(instant) => {
                let offset = (ty == oid::TIMESTAMPTZ).then(|| env.formats().time_zone.offset_at(instant));
                print::timestamp_xsd(instant, offset, &mut text);
            }
            other => text = output_string(other, ty, env),
        }
        let numeric = matches!(ty, oid::INT2 | oid::INT4 | oid::INT8 | oid::FLOAT4 | oid::FLOAT8 | oid::NUMERIC);
        if numeric && parse::is_number(&text) { Shape::Literal(text) } else { Shape::String(text.into()) }
    }

    /// The items of an array's first dimension.
    fn items(self, elements: &'a [Value], dimensions: &'a [Dimension], ty: Oid) -> impl Iterator<Item = Shape<'a>> {
        let length = dimensions.first().map_or(1, |outer| elements.len() / outer.length as usize);
        elements.chunks(length).map(move |item| match &dimensions[1..] {
            [] => Source { value: &item[0], ty, ..self }.shape(),
            inner => Shape::Array(item, inner, ty),
        })
    }

    pub fn tree(self) -> Result<Json> {
        match self.value {
            Value::Int(number) if matches!(self.ty, oid::INT4 | oid::INT8) => Ok(Json::Number(Numeric::from(*number))),
            _ => self.tree_of(self.shape()),
        }
    }

    fn tree_of(self, shape: Shape<'a>) -> Result<Json> {
        match shape {
            Shape::Literal(text) => Json::parse(&text),
            Shape::String(text) => Ok(Json::String(text)),
            Shape::Tree(json) => Ok(json.clone()),
            Shape::Array(elements, dimensions, ty) => {
                Json::array(self.items(elements, dimensions, ty).map(|item| self.tree_of(item)).collect::<Result<_>>()?)
            }
            Shape::Object(fields) => {
                self.env.check_interrupts()?;
                Json::object(
                    fields.into_iter().map(|(name, field)| Ok((name.clone(), field.tree()?))).collect::<Result<_>>()?,
                )
            }
        }
    }

    /// The separator goes between the outermost items.
    pub fn write(self, separator: &str, out: &mut String) -> Result<()> {
        self.write_shape(self.shape(), separator, out)
    }

    fn write_shape(self, shape: Shape<'a>, separator: &str, out: &mut String) -> Result<()> {
        match shape {
            Shape::Literal(text) => out.push_str(&text),
            Shape::String(text) => write_string(&text, out),
            Shape::Tree(json) => json.write(None, out),
            Shape::Array(elements, dimensions, ty) => {
                out.push('[');
                for (index, item) in self.items(elements, dimensions, ty).enumerate() {
                    out.push_str(if index > 0 { separator } else { "" });
                    self.write_shape(item, ",", out)?;
                }
                out.push(']');
            }
            Shape::Object(fields) => {
                self.env.check_interrupts()?;
                out.push('{');
                for (index, (name, field)) in fields.into_iter().enumerate() {
                    out.push_str(if index > 0 { separator } else { "" });
                    write_string(name, out);
                    out.push(':');
                    field.write(",", out)?;
                }
                out.push('}');
            }
        }
        check_size(out.len())
    }

    fn key(self, binary: bool) -> Result<ArcStr> {
        match self.shape() {
            _ if self.value.is_null() && binary => bail!(INVALID_PARAMETER_VALUE, "key must not be null"),
            _ if self.value.is_null() => bail!(NULL_VALUE_NOT_ALLOWED, "null value not allowed for object key"),
            Shape::String(text) => Ok(text),
            Shape::Literal(text) if self.env.base_oid(self.ty) != oid::JSON => Ok(text.into()),
            _ => bail!(INVALID_PARAMETER_VALUE, "key value must be scalar, not array, composite, or json"),
        }
    }
}

/// Collects an array or an object: as a tree if the call's result is `jsonb`, and else as text.
#[derive(Default)]
pub(super) struct Builder {
    skip_nulls: bool,
    unique: bool,
    /// It serves an aggregate, whose text is laid out differently.
    grouped: bool,
    started: bool,
    keys: foldhash::HashSet<ArcStr>,
    text: String,
    items: Vec<(ArcStr, Json)>,
    item_bytes: usize,
}

impl Builder {
    pub fn new(skip_nulls: bool, unique: bool) -> Builder {
        Builder { skip_nulls, unique, ..Builder::default() }
    }

    /// Of the arguments from `first` on.
    pub fn array(mut self, call: &Call, args: &[Value], first: usize) -> Result<Value> {
        (first..args.len()).try_for_each(|index| self.add(call, None, Source::argument(call, args, index)))?;
        self.result(call, false)
    }

    /// Of the arguments from `first` on, which are keys and values in turn.
    pub fn object(mut self, call: &Call, args: &[Value], first: usize) -> Result<Value> {
        if !(args.len() - first).is_multiple_of(2) {
            bail!(INVALID_PARAMETER_VALUE, "argument list must have even number of elements");
        }
        for index in (first..args.len()).step_by(2) {
            self.add(call, Some(Source::argument(call, args, index)), Source::argument(call, args, index + 1))?;
        }
        self.result(call, true)
    }

    fn add(&mut self, call: &Call, key: Option<Source>, item: Source) -> Result<()> {
        let binary = call.result.oid == oid::JSONB;
        let key = key.map(|key| key.key(binary)).transpose()?;
        if let Some(key) = key.as_ref().filter(|&key| self.unique && !self.keys.insert(key.clone())) {
            bail!(DUPLICATE_JSON_OBJECT_KEY_VALUE, "duplicate JSON object key value: \"{key}\"");
        }
        self.started = true;
        if self.skip_nulls && item.value.is_null() {
            return Ok(());
        } else if binary {
            let (key, tree) = (key.unwrap_or_default(), item.tree()?);
            self.item_bytes += size_of::<(ArcStr, Json)>() + key.len() + tree.heap_bytes();
            self.items.push((key, tree));
            return check_size(self.item_bytes);
        }
        let shape = item.shape();
        if !self.text.is_empty() {
            let on_new_line = self.grouped && key.is_none() && matches!(shape, Shape::Array(..) | Shape::Object(_));
            self.text.push_str(if on_new_line { ", \n " } else { ", " });
        }
        if let Some(key) = key {
            write_string(&key, &mut self.text);
            self.text.push_str(" : ");
        }
        item.write_shape(shape, ",", &mut self.text)
    }

    fn result(&self, call: &Call, is_object: bool) -> Result<Value> {
        let text = &self.text;
        Ok(match (call.result.oid == oid::JSONB, is_object) {
            (true, true) => Json::object(self.items.clone())?.into(),
            (true, false) => Json::array(self.items.iter().map(|item| item.1.clone()).collect())?.into(),
            (false, true) if self.grouped => format!("{{ {text} }}").into(),
            (false, true) => format!("{{{text}}}").into(),
            (false, false) => format!("[{text}]").into(),
        })
    }
}

impl Accumulator for Builder {
    fn update(&mut self, call: &Call, args: &[Value]) -> Result<()> {
        let key = (args.len() == 2).then(|| Source::argument(call, args, 0));
        self.add(call, key, Source::argument(call, args, args.len() - 1))
    }

    fn finish(&self, call: &Call) -> Result<Value> {
        if self.started { self.result(call, call.arg_types.len() == 2) } else { Ok(Value::Null) }
    }

    fn heap_bytes(&self) -> usize {
        self.text.len() + self.item_bytes
    }
}

/// An object of strings, from one array of pairs or from an array of keys and one of values.
fn from_arrays(call: &Call, args: &[Value]) -> Result<Value> {
    let first = args[0].as_array();
    let pairs: Vec<(&Value, &Value)> = match (args.get(1).map(Value::as_array), &first.dimensions[..]) {
        (None, [] | [_] | [_, Dimension { length: 2, .. }]) if first.elements.len().is_multiple_of(2) => {
            first.elements.chunks(2).map(|pair| (&pair[0], &pair[1])).collect()
        }
        (None, _) => bail!(ARRAY_SUBSCRIPT_ERROR, "array must have two columns or an even number of elements"),
        (Some(values), [] | [_]) if values.dimensions.len() <= 1 && values.elements.len() == first.elements.len() => {
            first.elements.iter().zip(&values.elements).collect()
        }
        _ => bail!(ARRAY_SUBSCRIPT_ERROR, "mismatched array dimensions"),
    };
    let (mut builder, text) = (Builder::default(), |value| Source { value, ty: oid::TEXT, env: call.env });
    for (key, value) in pairs {
        text(key).key(false)?;
        builder.add(call, Some(text(key)), text(value))?;
    }
    builder.result(call, true)
}
