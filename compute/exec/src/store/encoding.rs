//! The catalog's keys and values. A value is a version byte and JSON, so that a definition can gain fields.

use serde::Deserialize;
use tarn_format::{StorageId, key};
use tarn_sql::catalog::{Namespace, Object};
use tarn_types::{Oid, Result};

const VERSION: u8 = 1;
const OBJECT: u8 = b'o';
/// Such keys are only locked, never written.
const NAME: u8 = b'n';
/// Reading a definition recurses, so one that nests more deeply is refused before it is committed.
const MAX_DEPTH: usize = 1500;

pub fn object_key(oid: Oid) -> Vec<u8> {
    key::join(StorageId::CATALOG, &[&[OBJECT][..], &oid.to_be_bytes()].concat())
}

pub fn name_key(namespace: Namespace, schema: Oid, name: &str) -> Vec<u8> {
    key::join(StorageId::CATALOG, &[&[NAME, namespace as u8][..], &schema.to_be_bytes(), name.as_bytes()].concat())
}

pub fn oid_of(key: &[u8]) -> Result<Oid> {
    match *key::suffix(key) {
        [OBJECT, a, b, c, d] => Ok(Oid::from_be_bytes([a, b, c, d])),
        _ => bail!(DATA_CORRUPTED, "the catalog holds an unknown key"),
    }
}

pub fn encode(object: Option<&Object>) -> Result<Vec<u8>> {
    let mut value = vec![VERSION];
    serde_json::to_writer(&mut value, &object)
        .map_err(|error| err!(INTERNAL_ERROR, "cannot store a definition: {error}"))?;
    if let Some(object) = object.filter(|_| depth(&value) > MAX_DEPTH) {
        bail!(STATEMENT_TOO_COMPLEX, "the definition of {} \"{}\" is nested too deeply", object.noun(), object.name);
    }
    Ok(value)
}

pub fn decode(value: &[u8]) -> Result<Option<Object>> {
    let Some((&VERSION, json)) = value.split_first() else {
        bail!(DATA_CORRUPTED, "the catalog was written in a format that this release cannot read");
    };
    let mut reader = serde_json::Deserializer::from_slice(json);
    reader.disable_recursion_limit();
    Option::deserialize(&mut reader).map_err(|error| err!(DATA_CORRUPTED, "cannot read a stored definition: {error}"))
}

/// For a value that [`encode`] may not have written.
pub fn decode_foreign(value: &[u8]) -> Result<Option<Object>> {
    if depth(value) > MAX_DEPTH {
        bail!(STATEMENT_TOO_COMPLEX, "a definition is nested too deeply");
    }
    decode(value)
}

fn depth(json: &[u8]) -> usize {
    let (mut current, mut deepest, mut in_string) = (0_usize, 0, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => current += 1,
            b']' | b'}' if !in_string => current = current.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(current);
    }
    deepest
}
