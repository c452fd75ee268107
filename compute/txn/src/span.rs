//! Half-open ranges of keys, and the batches in which every layer hands them to a cursor.

use std::ops::Bound;

use bytes::Bytes;
use smallvec::SmallVec;
use tarn_format::{Direction, KeyRange, StorageId, key};

/// The longest key that can be written.
pub const MAX_KEY_BYTES: usize = 32 << 10;

/// Row keys and most index keys fit without an allocation.
pub(crate) type Key = SmallVec<[u8; 24]>;

/// The smallest key after `key`.
pub(crate) fn successor(key: &[u8]) -> Key {
    let mut next = Key::from_slice(key);
    next.push(0);
    next
}

/// The keys from `start` up to, and not including, `end`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub start: Key,
    pub end: Key,
}

impl Span {
    pub fn of(storage: StorageId) -> Self {
        Self { start: Key::from_slice(&key::prefix(storage)), end: Key::from_slice(&key::prefix(storage.next())) }
    }

    /// The keys from `first` to `last`, both included.
    pub fn through(first: &[u8], last: &[u8]) -> Self {
        Self { start: Key::from_slice(first), end: successor(last) }
    }

    pub fn within(storage: StorageId, start: Bound<&[u8]>, end: Bound<&[u8]>) -> Self {
        // No key lies between an over-long bound and the successor of its longest storable prefix.
        let edge = |key: &[u8], is_after: bool| {
            if is_after || key.len() > MAX_KEY_BYTES {
                successor(&key[..key.len().min(MAX_KEY_BYTES)])
            } else {
                Key::from_slice(key)
            }
        };
        let mut span = Self::of(storage);
        if let Bound::Included(key) | Bound::Excluded(key) = start {
            span.start = span.start.max(edge(key, matches!(start, Bound::Excluded(_))));
        }
        if let Bound::Included(key) | Bound::Excluded(key) = end {
            span.end = span.end.min(edge(key, matches!(end, Bound::Included(_))));
        }
        span
    }

    pub fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        &self.start[..] <= key && key < &self.end[..]
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self { start: (&self.start).max(&other.start).clone(), end: (&self.end).min(&other.end).clone() }
    }

    /// Whether a scan of `other` in this direction begins inside this span.
    pub fn covers_front_of(&self, other: &Self, direction: Direction) -> bool {
        match direction {
            Direction::Forward => self.contains(&other.start),
            Direction::Backward => self.start < other.end && other.end <= self.end,
        }
    }

    /// Keeps what a scan has yet to reach once it has returned `key`.
    pub fn advance_past(&mut self, key: &[u8], direction: Direction) {
        match direction {
            Direction::Forward => self.start = successor(key),
            Direction::Backward => self.end = Key::from_slice(key),
        }
    }

    /// Keeps what a scan has covered once it has returned `key`.
    pub fn stop_after(&mut self, key: &[u8], direction: Direction) {
        match direction {
            Direction::Forward => self.end = successor(key),
            Direction::Backward => self.start = Key::from_slice(key),
        }
    }

    /// Keeps what a scan has yet to reach once it has covered `done`.
    pub fn advance_over(&mut self, done: &Self, direction: Direction) {
        match direction {
            Direction::Forward => self.start.clone_from(&done.end),
            Direction::Backward => self.end.clone_from(&done.start),
        }
    }

    pub fn clear(&mut self) {
        self.end.clone_from(&self.start);
    }

    pub fn bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
        (Bound::Included(&self.start), Bound::Excluded(&self.end))
    }

    pub fn to_range(&self) -> KeyRange {
        let (start, end) = self.bounds();
        KeyRange { start: start.map(Bytes::copy_from_slice), end: end.map(Bytes::copy_from_slice) }
    }
}

/// The next item of `items` in a scan's direction.
#[inline]
pub(crate) fn step<I: DoubleEndedIterator>(items: &mut I, direction: Direction) -> Option<I::Item> {
    match direction {
        Direction::Forward => items.next(),
        Direction::Backward => items.next_back(),
    }
}

/// Orders two keys as a scan meets them.
#[inline]
pub(crate) fn scan_order(left: &[u8], right: &[u8], direction: Direction) -> std::cmp::Ordering {
    match direction {
        Direction::Forward => left.cmp(right),
        Direction::Backward => right.cmp(left),
    }
}

/// Decides which of several layers' entries for one key counts: the highest.
pub(crate) type Rank = u128;

/// Entries copied out of a layer, in scan order, so that a cursor holds no lock and no borrow between rows.
#[derive(Default)]
pub(crate) struct Batch {
    bytes: Vec<u8>,
    entries: Vec<BatchEntry>,
}

struct BatchEntry {
    key_at: usize,
    value_at: usize,
    /// `None` for a deletion.
    value_bytes: Option<u32>,
    rank: Rank,
}

impl Batch {
    const FULL_BYTES: usize = 64 << 10;

    #[inline]
    pub fn push(&mut self, key: &[u8], value: Option<&[u8]>, rank: Rank) {
        if self.entries.capacity() == 0 {
            self.entries.reserve(8);
            self.bytes.reserve(512);
        }
        let (key_at, value_bytes) = (self.bytes.len(), value.map(|value| value.len() as u32));
        self.entries.push(BatchEntry { key_at, value_at: key_at + key.len(), value_bytes, rank });
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value.unwrap_or_default());
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_full(&self, max_entries: usize) -> bool {
        self.entries.len() >= max_entries || self.bytes.len() >= Self::FULL_BYTES
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.entries.clear();
    }

    pub fn reverse(&mut self) {
        self.entries.reverse();
    }

    #[inline]
    pub fn key(&self, position: usize) -> &[u8] {
        let entry = &self.entries[position];
        &self.bytes[entry.key_at..entry.value_at]
    }

    #[inline]
    pub fn value(&self, position: usize) -> Option<&[u8]> {
        let entry = &self.entries[position];
        entry.value_bytes.map(|length| &self.bytes[entry.value_at..][..length as usize])
    }

    pub fn rank(&self, position: usize) -> Rank {
        self.entries[position].rank
    }
}
