//! A resource's attributes: what each is, and how its value passes between Terraform and the API.

use std::collections::BTreeMap;

use serde_json::Value;
use tf_provider::schema::{Attribute, AttributeConstraint, AttributeType, Block, Description, Schema};
use tf_provider::value::ValueAny;

/// A configuration, a plan or a state, by attribute.
pub type Values = BTreeMap<String, ValueAny>;

#[derive(Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    about: &'static str,
    kind: Type,
    pub source: Source,
    /// It cannot be changed in place.
    pub is_fixed: bool,
    /// The server does not give it back as it was sent, so the state's value stands.
    pub is_remembered: bool,
    is_sensitive: bool,
}

#[derive(Clone, Copy)]
enum Type {
    Text,
    Number,
    Flag,
}

/// Where the value comes from if the configuration has none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Required,
    Null,
    Default(bool),
    /// It is chosen at creation, and then left as it is.
    Chosen,
    /// Likewise, and it cannot be configured.
    Output,
}

impl Field {
    pub const fn text(name: &'static str, about: &'static str) -> Self {
        let (kind, source) = (Type::Text, Source::Null);
        Self { name, about, kind, source, is_fixed: false, is_remembered: false, is_sensitive: false }
    }

    pub const fn number(name: &'static str, about: &'static str) -> Self {
        Self { kind: Type::Number, ..Self::text(name, about) }
    }

    pub const fn flag(name: &'static str, default: bool, about: &'static str) -> Self {
        Self { kind: Type::Flag, source: Source::Default(default), ..Self::text(name, about) }
    }

    pub const fn required(self) -> Self {
        Self { source: Source::Required, ..self }
    }

    pub const fn chosen(self) -> Self {
        Self { source: Source::Chosen, ..self }
    }

    pub const fn output(self) -> Self {
        Self { source: Source::Output, ..self }
    }

    pub const fn fixed(self) -> Self {
        Self { is_fixed: true, ..self }
    }

    pub const fn remembered(self) -> Self {
        Self { is_remembered: true, ..self }
    }

    pub const fn sensitive(self) -> Self {
        Self { is_sensitive: true, ..self }
    }

    fn attribute(&self) -> Attribute {
        Attribute {
            attr_type: match self.kind {
                Type::Text => AttributeType::String,
                Type::Number => AttributeType::Number,
                Type::Flag => AttributeType::Bool,
            },
            constraint: match self.source {
                Source::Required => AttributeConstraint::Required,
                Source::Null => AttributeConstraint::Optional,
                Source::Default(_) | Source::Chosen => AttributeConstraint::OptionalComputed,
                Source::Output => AttributeConstraint::Computed,
            },
            description: Description::markdown(self.about),
            sensitive: self.is_sensitive,
            deprecated: false,
        }
    }
}

pub fn schema(about: &str, fields: &[Field]) -> Schema {
    let attributes = fields.iter().map(|field| (field.name.to_owned(), field.attribute())).collect();
    Schema { version: 1, block: Block { attributes, description: Description::markdown(about), ..Block::default() } }
}

pub fn text<'a>(values: &'a Values, name: &str) -> Option<&'a str> {
    if let Some(ValueAny::String(text)) = values.get(name) { Some(text) } else { None }
}

/// A request's body. What is not known yet is left for the server to choose.
pub fn body(values: &Values, names: &[&str]) -> Value {
    let known = names.iter().filter_map(|name| values.get_key_value(*name)).filter(|(_, it)| **it != ValueAny::Unknown);
    known.map(|(name, value)| (name.clone(), serde_json::to_value(value).expect("it is known"))).collect()
}

pub fn from_json(value: &Value) -> ValueAny {
    match value {
        Value::String(text) => ValueAny::String(text.clone()),
        Value::Bool(flag) => ValueAny::Bool(*flag),
        _ => value.as_i64().map_or(ValueAny::Null, ValueAny::Number),
    }
}
