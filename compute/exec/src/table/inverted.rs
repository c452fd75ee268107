//! GIN indexes on arrays and `jsonb`: an entry for each element, or for each key and scalar anywhere in a document.
//!
//! Items are cut short and lose their place in the document, so a search finds a superset and the condition is checked
//! again.

use tarn_format::{RowId, key};
use tarn_sql::catalog::Index;
use tarn_txn::View;
use tarn_types::{Json, Result, Value, encode_key};

use super::IndexCursor;

const MAX_ITEM_BYTES: usize = 120;
/// Once this few rows are left, checking them is cheaper than reading more lists.
const FEW_ROWS: usize = 16;

/// For each distinct item of a value, the start of its entries' keys.
pub(super) fn item_keys(index: &Index, column: usize, value: &Value) -> Vec<Vec<u8>> {
    let mut items = Vec::new();
    match value {
        Value::Array(array) => items.extend(array.elements.iter().filter_map(Value::non_null).cloned()),
        Value::Jsonb(document) => add_items(document, &mut items),
        _ => {}
    }
    let key = |item: &Value| {
        let mut bytes = Vec::new();
        encode_key(item, false, false, &mut bytes);
        bytes.truncate(MAX_ITEM_BYTES);
        [&key::prefix(index.storage)[..], &[column as u8, bytes.len() as u8], &bytes].concat()
    };
    let mut keys: Vec<Vec<u8>> = items.iter().map(key).collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}

/// A key and an equal string are the same item, as `?` finds either.
fn add_items(document: &Json, items: &mut Vec<Value>) {
    match document {
        Json::Array(elements) => elements.iter().for_each(|element| add_items(element, items)),
        Json::Object(members) => {
            for (name, value) in members.iter() {
                items.push(Json::String(name.clone()).into());
                add_items(value, items);
            }
        }
        scalar => items.push(scalar.clone().into()),
    }
}

/// The rows that may satisfy `column operator operand`, ascending, or `None` if any row may.
pub fn search_inverted(
    view: &View,
    index: &Index,
    column: usize,
    operator: &str,
    operand: &Value,
) -> Result<Option<Vec<RowId>>> {
    let string = |name: &Value| Value::from(Json::String(name.as_text().clone()));
    let sought = match (operator, operand) {
        (_, Value::Null) => return Ok(Some(Vec::new())),
        ("?", name) => string(name),
        ("?|" | "?&", names) => Value::array(names.as_array().elements.iter().filter_map(Value::non_null).map(string)),
        _ => operand.clone(),
    };
    let needs_all = !matches!(operator, "&&" | "?|");
    let mut found = (!needs_all).then(Vec::new);
    for prefix in item_keys(index, column, &sought) {
        let (mut cursor, mut ids) = (IndexCursor::with_prefix(prefix), Vec::new());
        while let Some(id) = cursor.next(view)? {
            ids.push(id);
        }
        match &mut found {
            Some(found) if needs_all => found.retain(|id| ids.binary_search(id).is_ok()),
            Some(found) => found.extend(ids),
            None => found = Some(ids),
        }
        if needs_all && found.as_ref().is_some_and(|found| found.len() <= FEW_ROWS) {
            break;
        }
    }
    if let Some(found) = &mut found {
        found.sort_unstable();
        found.dedup();
    }
    Ok(found)
}
