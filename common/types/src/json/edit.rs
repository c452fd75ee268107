//! Reads and changes `jsonb` along a path. A change copies only the containers on that path.

use arcstr::ArcStr;

use super::{Json, MAX_DEPTH};
use crate::{Array, Error, Result, Value};

/// `document[a][b]`, where each subscript is text or an integer.
pub fn subscript(document: &Json, path: &[Value]) -> Value {
    let found = path.iter().try_fold(document, |json, step| {
        let key = key(step.non_null()?);
        match json {
            Json::Array(elements) => elements.get(position(index(&key)?, elements.len())?),
            _ => json.get(&key),
        }
    });
    found.cloned().into()
}

/// `document[a][b] = value`. Whatever is missing along the path is created.
pub fn assign(document: Option<&Json>, path: &[Value], value: Json) -> Result<Json> {
    if path.iter().any(Value::is_null) {
        bail!(NULL_VALUE_NOT_ALLOWED, "jsonb subscript in assignment must not be null");
    }
    let empty = if matches!(path.first(), Some(Value::Int(_))) { Json::array(vec![]) } else { Json::object(vec![]) }?;
    edit(document.unwrap_or(&empty), path, &Edit::Assign(value))
}

/// The place in an array of an index that counts from the end if it is negative.
pub(crate) fn position(index: i64, length: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + length as i64 } else { index }).ok().filter(|&position| position < length)
}

fn key(step: &Value) -> ArcStr {
    if let Value::Int(index) = step { index.to_string().into() } else { step.as_text().clone() }
}

fn index(key: &str) -> Option<i64> {
    key.trim_start().parse::<i32>().ok().map(i64::from)
}

pub(crate) enum Edit {
    Delete,
    Replace(Json),
    /// Replaces, or adds if only the last step is missing.
    Set(Json),
    Insert {
        value: Json,
        after: bool,
    },
    /// Replaces, or adds with every missing step, padding arrays with nulls.
    Assign(Json),
}

pub(crate) fn edit(document: &Json, path: &[Value], edit: &Edit) -> Result<Json> {
    if path.len() > MAX_DEPTH {
        return Err(Error::too_deep());
    }
    edit.apply(document, path, 0)
}

impl Edit {
    fn apply(&self, json: &Json, path: &[Value], level: usize) -> Result<Json> {
        let Some(step) = path.get(level) else { return Ok(json.clone()) };
        let Some(key) = step.non_null().map(key) else {
            bail!(NULL_VALUE_NOT_ALLOWED, "path element at position {} is null", level + 1);
        };
        match json {
            Json::Object(members) => self.in_object(members.to_vec(), key, path, level),
            Json::Array(elements) => match index(&key) {
                Some(index) => self.in_array(elements.to_vec(), index, path, level),
                None => bail!(
                    INVALID_TEXT_REPRESENTATION,
                    "path element at position {} is not an integer: \"{key}\"",
                    level + 1
                ),
            },
            _ if matches!(self, Edit::Assign(_)) => Err(err!(INVALID_PARAMETER_VALUE, "cannot replace existing key")
                .detail("The path assumes key is a composite object, but it is a scalar value.")),
            _ => Ok(json.clone()),
        }
    }

    fn in_object(&self, mut members: Vec<(ArcStr, Json)>, key: ArcStr, path: &[Value], level: usize) -> Result<Json> {
        match (members.iter().position(|member| member.0 == key), self) {
            (None, _) => members.extend(self.addition(&path[level + 1..])?.map(|value| (key, value))),
            (Some(at), _) if level + 1 < path.len() => members[at].1 = self.apply(&members[at].1, path, level + 1)?,
            (Some(at), Edit::Delete) => drop(members.remove(at)),
            (Some(at), Edit::Replace(value) | Edit::Set(value) | Edit::Assign(value)) => members[at].1 = value.clone(),
            (Some(_), Edit::Insert { .. }) => {
                return Err(err!(INVALID_PARAMETER_VALUE, "cannot replace existing key")
                    .hint("Try using the function jsonb_set to replace key value."));
            }
        }
        Json::object(members)
    }

    fn in_array(&self, mut elements: Vec<Json>, index: i64, path: &[Value], level: usize) -> Result<Json> {
        match (position(index, elements.len()), self) {
            (None, Edit::Assign(_)) if index < 0 => {
                bail!(INVALID_PARAMETER_VALUE, "path element at position {} is out of range: {index}", level + 1);
            }
            (None, _) => {
                if matches!(self, Edit::Assign(_)) {
                    pad(&mut elements, index)?;
                }
                if let Some(value) = self.addition(&path[level + 1..])? {
                    elements.insert(if index < 0 { 0 } else { elements.len() }, value);
                }
            }
            (Some(at), _) if level + 1 < path.len() => elements[at] = self.apply(&elements[at], path, level + 1)?,
            (Some(at), Edit::Delete) => drop(elements.remove(at)),
            (Some(at), Edit::Replace(value) | Edit::Set(value) | Edit::Assign(value)) => elements[at] = value.clone(),
            (Some(at), Edit::Insert { value, after }) => elements.insert(at + usize::from(*after), value.clone()),
        }
        Json::array(elements)
    }

    /// What goes where a step found nothing, given the steps after it.
    fn addition(&self, rest: &[Value]) -> Result<Option<Json>> {
        match self {
            Edit::Set(value) | Edit::Insert { value, .. } if rest.is_empty() => Ok(Some(value.clone())),
            Edit::Assign(value) => {
                let wrap = |inner: Json, key: ArcStr| {
                    let Some(index) = index(&key) else { return Json::object(vec![(key, inner)]) };
                    let mut elements = Vec::new();
                    pad(&mut elements, index)?;
                    elements.push(inner);
                    Json::array(elements)
                };
                rest.iter().rev().map(key).try_fold(value.clone(), wrap).map(Some)
            }
            _ => Ok(None),
        }
    }
}

fn pad(elements: &mut Vec<Json>, length: i64) -> Result<()> {
    if length > Array::MAX_ELEMENTS as i64 {
        return Err(Array::too_large());
    }
    elements.resize(length.max(0) as usize, Json::Null);
    Ok(())
}
