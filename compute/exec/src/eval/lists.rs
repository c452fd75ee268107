//! Hashes a long array that `= ANY` or `<> ALL` meets again and again.

use std::sync::Arc;

use tarn_types::{Array, Value};

const MIN_LENGTH: usize = 16;
const MAX_LISTS: usize = 8;

/// The arrays seen last, each with its elements as a set once it has been seen twice.
#[derive(Default)]
pub(super) struct Lists(Vec<(Arc<Array>, Option<hashbrown::HashSet<Value>>)>);

impl Lists {
    /// Whether the value is in the array, in three-valued logic. `None` if the array is to be searched in order.
    pub fn find(&mut self, value: &Value, array: &Arc<Array>) -> Option<Option<bool>> {
        if array.elements.len() < MIN_LENGTH {
            return None;
        }
        let Some((_, set)) = self.0.iter_mut().find(|known| Arc::ptr_eq(&known.0, array)) else {
            // The newest gives way, so that arrays which differ in every row do not push out one that stays.
            self.0.truncate(MAX_LISTS - 1);
            self.0.push((array.clone(), None));
            return None;
        };
        let set = set.get_or_insert_with(|| array.elements.iter().cloned().collect());
        let is_found = !value.is_null() && set.contains(value);
        Some((is_found || !(value.is_null() || set.contains(&Value::Null))).then_some(is_found))
    }
}
