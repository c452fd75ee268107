//! JSON documents. `jsonb` is a tree that shares its parts; `json` stays text, and is scanned when used.

mod edit;
pub(crate) mod parse;
mod print;

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use arcstr::ArcStr;
pub(crate) use edit::{Edit, edit, position};
pub use edit::{assign, subscript};
pub(crate) use print::write_string;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Error, Numeric, Result};

/// No document nests deeper, so walking one by recursion is safe.
pub const MAX_DEPTH: usize = 500;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Json {
    Null,
    String(ArcStr),
    Number(Numeric),
    Bool(bool),
    Array(Items<Json>),
    /// Keys are unique, and ordered by length and then by bytes.
    Object(Items<(ArcStr, Json)>),
}

/// The contents of an array or object. Only [`Json::array`] and [`Json::object`] make one, and they check its size.
#[derive(Clone, Debug)]
pub struct Items<T>(Arc<Container<T>>);

#[derive(Debug)]
struct Container<T> {
    depth: usize,
    heap_bytes: usize,
    items: Vec<T>,
}

impl<T> Items<T> {
    /// `parts` gives an item's key length and value.
    fn new(items: Vec<T>, parts: impl Fn(&T) -> (usize, &Json)) -> Result<Items<T>> {
        let (mut depth, mut heap_bytes) = (1, 64);
        for (key_bytes, value) in items.iter().map(parts) {
            depth = depth.max(value.depth() + 1);
            heap_bytes += size_of::<T>() + key_bytes + value.heap_bytes();
        }
        if depth > MAX_DEPTH {
            return Err(Error::too_deep());
        }
        crate::error::check_size(heap_bytes)?;
        Ok(Items(Arc::new(Container { depth, heap_bytes, items })))
    }
}

impl<T> Deref for Items<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0.items
    }
}

impl<T: PartialEq> PartialEq for Items<T> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<T: Eq> Eq for Items<T> {}

impl<T: Hash> Hash for Items<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

fn key_order(a: &str, b: &str) -> Ordering {
    a.len().cmp(&b.len()).then_with(|| a.cmp(b))
}

impl Json {
    pub fn array(elements: Vec<Json>) -> Result<Json> {
        Items::new(elements, |element| (0, element)).map(Json::Array)
    }

    /// Of members with one key, the last is kept.
    pub fn object(mut members: Vec<(ArcStr, Json)>) -> Result<Json> {
        members.sort_by(|a, b| key_order(&a.0, &b.0));
        members.dedup_by(|later, kept| {
            let repeated = later.0 == kept.0;
            if repeated {
                std::mem::swap(later, kept);
            }
            repeated
        });
        Items::new(members, |(key, value)| (key.len(), value)).map(Json::Object)
    }

    /// A member of an object.
    pub fn get(&self, key: &str) -> Option<&Json> {
        let Json::Object(members) = self else { return None };
        members.binary_search_by(|member| key_order(&member.0, key)).ok().map(|index| &members[index].1)
    }

    pub fn is_scalar(&self) -> bool {
        self.depth() == 0
    }

    /// What `jsonb_typeof` says.
    pub fn type_name(&self) -> &'static str {
        ["null", "string", "number", "boolean", "array", "object"][usize::from(self.rank())]
    }

    /// Where the kind of value stands in the sort order.
    pub(crate) fn rank(&self) -> u8 {
        match self {
            Json::Null => 0,
            Json::String(_) => 1,
            Json::Number(_) => 2,
            Json::Bool(_) => 3,
            Json::Array(_) => 4,
            Json::Object(_) => 5,
        }
    }

    fn depth(&self) -> usize {
        match self {
            Json::Array(elements) => elements.0.depth,
            Json::Object(members) => members.0.depth,
            _ => 0,
        }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        match self {
            Json::String(text) => 16 + text.len(),
            Json::Number(number) => number.heap_bytes(),
            Json::Array(elements) => elements.0.heap_bytes,
            Json::Object(members) => members.0.heap_bytes,
            Json::Null | Json::Bool(_) => 0,
        }
    }

    /// `self @> other`.
    pub fn contains(&self, other: &Json) -> bool {
        match self {
            Json::Array(elements) if other.is_scalar() => elements.contains(other),
            _ => self.contains_nested(other),
        }
    }

    fn contains_nested(&self, other: &Json) -> bool {
        const WORTH_HASHING: usize = 16;
        match (self, other) {
            (Json::Object(_), Json::Object(wanted)) => {
                wanted.iter().all(|(key, wanted)| self.get(key).is_some_and(|own| own.contains_nested(wanted)))
            }
            (Json::Array(own), Json::Array(wanted)) if wanted.len() > WORTH_HASHING => {
                let exact: foldhash::HashSet<&Json> = own.iter().collect();
                let within = |wanted: &Json| !wanted.is_scalar() && own.iter().any(|own| own.contains_nested(wanted));
                wanted.iter().all(|wanted| exact.contains(wanted) || within(wanted))
            }
            (Json::Array(own), Json::Array(wanted)) => {
                wanted.iter().all(|wanted| own.iter().any(|own| own.contains_nested(wanted)))
            }
            _ => self == other,
        }
    }

    /// As a whole document, an empty array sorts before everything else.
    pub(crate) fn is_empty_array(&self) -> bool {
        matches!(self, Json::Array(elements) if elements.is_empty())
    }

    pub(crate) fn cmp_documents(&self, other: &Json) -> Ordering {
        other.is_empty_array().cmp(&self.is_empty_array()).then_with(|| self.cmp_nested(other))
    }

    fn cmp_nested(&self, other: &Json) -> Ordering {
        fn items<T>(a: &[T], b: &[T], compare: impl Fn(&T, &T) -> Ordering) -> Ordering {
            a.len().cmp(&b.len()).then_with(|| {
                a.iter().zip(b).map(|(a, b)| compare(a, b)).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
            })
        }
        match (self, other) {
            (Json::String(a), Json::String(b)) => a.cmp(b),
            (Json::Number(a), Json::Number(b)) => a.cmp(b),
            (Json::Bool(a), Json::Bool(b)) => a.cmp(b),
            (Json::Array(a), Json::Array(b)) => items(a, b, Json::cmp_nested),
            (Json::Object(a), Json::Object(b)) => items(a, b, |a, b| a.0.cmp(&b.0).then_with(|| a.1.cmp_nested(&b.1))),
            _ => self.rank().cmp(&other.rank()),
        }
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_string())
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Json, D::Error> {
        Json::parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
