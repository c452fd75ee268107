//! Finds rows through an ordered index.

use std::ops::Bound;

use roaring::RoaringTreemap;
use smallvec::{SmallVec, smallvec};
use tarn_format::{Direction, RowId, StorageId, key};
use tarn_sql::catalog::{Index, Relation};
use tarn_txn::{Cursor, View};
use tarn_types::{Result, Value, encode_key};

use super::index::is_exclusive;
use super::{each_row, entries};
use crate::context::{Context, check};

/// The values allowed for each leading key column, and bounds on the next with whether each is inclusive.
#[derive(Default)]
pub struct Search {
    pub equal: SmallVec<[SmallVec<[Value; 1]>; 2]>,
    pub lower: Option<(Value, bool)>,
    pub upper: Option<(Value, bool)>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyRange {
    start: Vec<u8>,
    /// Excluded. `None` if `start` is the only possible key.
    end: Option<Vec<u8>>,
}

/// In reverse order of reading.
pub type KeyRanges = SmallVec<[KeyRange; 1]>;

/// The least key above all that begin with the prefix.
fn after(mut prefix: Vec<u8>) -> Vec<u8> {
    while prefix.pop_if(|last| *last == u8::MAX).is_some() {}
    prefix.last_mut().into_iter().for_each(|last| *last += 1);
    prefix
}

impl KeyRange {
    pub fn with_prefix(prefix: Vec<u8>) -> Self {
        Self { end: Some(after(prefix.clone())), start: prefix }
    }

    fn contains(&self, key: &[u8]) -> bool {
        self.end.as_ref().map_or(self.start == key, |end| (&self.start[..]..&end[..]).contains(&key))
    }
}

impl Search {
    pub fn ranges(&self, index: &Index, backward: bool) -> KeyRanges {
        if self.lower.iter().chain(&self.upper).any(|bound| bound.0.is_null()) {
            return KeyRanges::new();
        }
        let extended = |prefix: &[u8], column: usize, value: &Value| {
            let mut key = Vec::with_capacity(prefix.len() + 24);
            key.extend_from_slice(prefix);
            encode_key(value, index.keys[column].descending, index.keys[column].nulls_first, &mut key);
            key
        };
        let mut prefixes: SmallVec<[Vec<u8>; 1]> = smallvec![key::prefix(index.storage).to_vec()];
        for (column, values) in self.equal.iter().enumerate() {
            prefixes = prefixes
                .iter()
                .flat_map(|prefix| values.iter().map(move |value| extended(prefix, column, value)))
                .collect();
        }
        let (column, has_null) = (self.equal.len(), self.equal.iter().flatten().any(Value::is_null));
        let range = |prefix: Vec<u8>| match index.keys.get(column) {
            None if is_exclusive(index, has_null) => KeyRange { start: prefix, end: None },
            Some(part) if self.lower.is_some() || self.upper.is_some() => {
                let (first, last) =
                    if part.descending { (&self.upper, &self.lower) } else { (&self.lower, &self.upper) };
                // An open end stops short of the NULLs.
                let start = match first {
                    Some((value, true)) => extended(&prefix, column, value),
                    Some((value, false)) => after(extended(&prefix, column, value)),
                    None if part.nulls_first => after(extended(&prefix, column, &Value::Null)),
                    None => prefix.clone(),
                };
                let end = match last {
                    Some((value, true)) => after(extended(&prefix, column, value)),
                    Some((value, false)) => extended(&prefix, column, value),
                    None if part.nulls_first => after(prefix),
                    None => extended(&prefix, column, &Value::Null),
                };
                KeyRange { start, end: Some(end) }
            }
            _ => KeyRange::with_prefix(prefix),
        };
        let mut ranges: KeyRanges = prefixes.into_iter().map(range).collect();
        ranges.sort_unstable_by(|a, b| if backward { a.cmp(b) } else { b.cmp(a) });
        ranges
    }
}

pub struct IndexCursor {
    storage: StorageId,
    ranges: KeyRanges,
    direction: Direction,
    open: Option<Box<Cursor>>,
}

impl IndexCursor {
    pub fn new(storage: StorageId, ranges: KeyRanges, backward: bool) -> Self {
        Self { storage, ranges, direction: if backward { Direction::Backward } else { Direction::Forward }, open: None }
    }

    /// Over the entries that begin with a prefix.
    pub fn with_prefix(prefix: Vec<u8>) -> Self {
        Self::new(key::storage(&prefix), smallvec![KeyRange::with_prefix(prefix)], false)
    }

    pub fn next(&mut self, view: &View) -> Result<Option<RowId>> {
        loop {
            if let Some(cursor) = &mut self.open
                && let Some((_, value)) = cursor.next()?
            {
                return Self::row_id(value).map(Some);
            }
            self.open = None;
            check()?;
            match self.ranges.pop() {
                None => return Ok(None),
                Some(KeyRange { start, end: None }) => {
                    if let Some(value) = view.get(&start)? {
                        return Self::row_id(&value).map(Some);
                    }
                }
                Some(KeyRange { start, end: Some(end) }) if start < end => {
                    let end = if end.starts_with(&key::prefix(self.storage)) {
                        Bound::Excluded(&end[..])
                    } else {
                        Bound::Unbounded
                    };
                    self.open = Some(Box::new(view.scan(self.storage, Bound::Included(&start), end, self.direction)));
                }
                Some(_) => {}
            }
        }
    }

    pub fn into_bitmap(mut self, view: &View) -> Result<RoaringTreemap> {
        let mut ids = RoaringTreemap::new();
        while let Some(id) = self.next(view)? {
            ids.insert(id.0);
        }
        Ok(ids)
    }

    /// Reads an entry's value.
    pub fn row_id(value: &[u8]) -> Result<RowId> {
        value
            .try_into()
            .map(|bytes| RowId(u64::from_be_bytes(bytes)))
            .map_err(|_| err!(INDEX_CORRUPTED, "an index entry holds no row id"))
    }
}

/// What an index would find, for a snapshot that is older than the index.
pub fn search_without_index(
    cx: &Context,
    view: &View,
    table: &Relation,
    index: &Index,
    ranges: &[KeyRange],
    backward: bool,
) -> Result<Vec<RowId>> {
    let mut found = Vec::new();
    each_row(cx, view, table, &mut |id, row| {
        let own = entries(cx, index, id, row)?.into_iter();
        found.extend(
            own.filter(|entry| ranges.iter().any(|range| range.contains(&entry.key))).map(|entry| (entry.key, id)),
        );
        Ok(())
    })?;
    found.sort_unstable_by(|a, b| if backward { b.cmp(a) } else { a.cmp(b) });
    Ok(found.into_iter().map(|entry| entry.1).collect())
}
