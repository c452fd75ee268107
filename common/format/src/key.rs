//! A database's one ordered keyspace.
//!
//! A key is a big-endian storage id and then a suffix: a big-endian row id in a table, order-preserving bytes in an
//! index. Comparing keys as bytes therefore keeps each table and index together and in order.

use std::ops::Bound;

use bytes::Bytes;

use crate::{RowId, StorageId};

pub const PREFIX_BYTES: usize = 8;
/// The longest key, prefix included, that a base can hold.
pub const MAX_KEY_BYTES: usize = u16::MAX as usize;

pub fn prefix(storage: StorageId) -> [u8; PREFIX_BYTES] {
    storage.0.to_be_bytes()
}

pub fn join(storage: StorageId, suffix: &[u8]) -> Vec<u8> {
    [&prefix(storage), suffix].concat()
}

pub fn row(storage: StorageId, row: RowId) -> [u8; 16] {
    (u128::from(storage.0) << 64 | u128::from(row.0)).to_be_bytes()
}

/// Panics if `key` is shorter than its prefix; decoding a record rejects such keys.
pub fn storage(key: &[u8]) -> StorageId {
    StorageId(u64::from_be_bytes(*key.first_chunk().expect("a key starts with its storage id")))
}

pub fn suffix(key: &[u8]) -> &[u8] {
    &key[PREFIX_BYTES..]
}

/// The row id of a table's key, or `None` if the suffix is not one.
pub fn row_id(key: &[u8]) -> Option<RowId> {
    Some(RowId(u64::from_be_bytes(suffix(key).try_into().ok()?)))
}

/// A range of whole keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyRange {
    pub start: Bound<Bytes>,
    pub end: Bound<Bytes>,
}

impl KeyRange {
    pub const ALL: Self = Self { start: Bound::Unbounded, end: Bound::Unbounded };

    /// Every key of one table or index.
    pub fn of(storage: StorageId) -> Self {
        let first_key = |storage| Bytes::copy_from_slice(&prefix(storage));
        let following = storage.0.checked_add(1).map(StorageId);
        Self {
            start: Bound::Included(first_key(storage)),
            end: following.map_or(Bound::Unbounded, |following| Bound::Excluded(first_key(following))),
        }
    }

    /// The range as the standard collections take it.
    pub fn bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
        (self.start.as_ref().map(|key| &key[..]), self.end.as_ref().map(|key| &key[..]))
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        std::ops::RangeBounds::<[u8]>::contains(&self.bounds(), key)
    }

    /// Whether the bounds cross or meet on an excluded key.
    pub fn is_empty(&self) -> bool {
        match self.bounds() {
            (Bound::Included(start), Bound::Included(end)) => start > end,
            (Bound::Included(start) | Bound::Excluded(start), Bound::Included(end) | Bound::Excluded(end)) => {
                start >= end
            }
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}
