//! An ordered table of writes in a few large buffers.
//!
//! Writes are appended in time order, so undoing is truncating. A list of short sorted leaves orders the keys, and
//! each key's newest write links to the one before it. Appending a key above all others takes one comparison.

use std::ops::RangeInclusive;

use smallvec::SmallVec;
use tarn_format::Direction;
use tarn_format::run::Write;
use tarn_platform::fiber;

use crate::span::{Batch, Rank, Span, step};

const LEAF_KEYS: usize = 256;
const NONE: u32 = u32::MAX;

#[derive(Default)]
pub(crate) struct MemoryTable {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    /// Each key's newest entry, in key order. No leaf is empty.
    leaves: SmallVec<[SmallVec<[u32; 4]>; 1]>,
}

struct Entry {
    key_at: usize,
    key_bytes: u32,
    /// `NONE` for a deletion.
    value_bytes: u32,
    command: u32,
    author: u32,
    /// The key's previous entry, or `NONE`.
    older: u32,
}

/// A leaf, and a place in it.
type Slot = (usize, usize);

impl MemoryTable {
    /// Commands must not descend. Returns the growth of [`size_bytes`](Self::size_bytes).
    pub fn push(&mut self, write: Write<'_>) -> usize {
        let (before, number) = (self.size_bytes(), self.entries.len() as u32);
        let older = match self.find(write.key) {
            Ok((leaf, place)) => std::mem::replace(&mut self.leaves[leaf][place], number),
            Err(slot) => {
                self.insert(slot, number);
                NONE
            }
        };
        let value = write.value.unwrap_or_default();
        self.entries.push(Entry {
            key_at: self.bytes.len(),
            key_bytes: write.key.len() as u32,
            value_bytes: write.value.map_or(NONE, |value| value.len() as u32),
            command: write.command,
            author: write.author,
            older,
        });
        self.bytes.reserve(write.key.len() + value.len());
        self.bytes.extend_from_slice(write.key);
        self.bytes.extend_from_slice(value);
        self.size_bytes() - before
    }

    fn insert(&mut self, (leaf, place): Slot, number: u32) {
        if self.leaves.is_empty() || place == LEAF_KEYS {
            return self.leaves.push(SmallVec::from_slice(&[number]));
        }
        self.leaves[leaf].insert(place, number);
        if self.leaves[leaf].len() > LEAF_KEYS {
            let upper = self.leaves[leaf].drain(LEAF_KEYS / 2..).collect();
            self.leaves.insert(leaf + 1, upper);
        }
    }

    /// Where the key is, or else where it belongs. Only past the last key is that the end of a leaf.
    fn find(&self, key: &[u8]) -> Result<Slot, Slot> {
        let is_before_key = |leaf: &[u32]| self.key(leaf[leaf.len() - 1]) < key;
        match self.leaves.last() {
            None => return Err((0, 0)),
            Some(last) if is_before_key(last) => return Err((self.leaves.len() - 1, last.len())),
            Some(_) => {}
        }
        let leaf = self.leaves.partition_point(|leaf| is_before_key(leaf));
        let place = self.leaves[leaf].binary_search_by(|number| self.key(*number).cmp(key));
        place.map(|place| (leaf, place)).map_err(|place| (leaf, place))
    }

    /// The newest write of `key` from before command `limit`.
    pub fn get(&self, key: &[u8], limit: u32) -> Option<Write<'_>> {
        let (leaf, place) = self.find(key).ok()?;
        self.versions(self.leaves[leaf][place]).find(|write| write.command < limit)
    }

    /// Copies what `get` would return for the next keys of `remaining`, and takes them off it.
    pub fn fill(&self, batch: &mut Batch, remaining: &mut Span, direction: Direction, scan: MemoryScan) {
        let [from, to] = [&remaining.start, &remaining.end].map(|key| self.find(key).unwrap_or_else(|slot| slot));
        let leaves = self.leaves.iter().enumerate().take(to.0 + 1).skip(from.0);
        let mut numbers = leaves.flat_map(|(leaf, numbers)| {
            &numbers[if leaf == from.0 { from.1 } else { 0 }..if leaf == to.0 { to.1 } else { numbers.len() }]
        });
        while let Some(&number) = step(&mut numbers, direction) {
            if let Some(write) = self.versions(number).find(|write| write.command < scan.limit) {
                batch.push(write.key, write.value, scan.rank);
                if batch.is_full(scan.max_entries) {
                    return remaining.advance_past(write.key, direction);
                }
            }
        }
        remaining.clear();
    }

    /// Removes the writes of `command` and later. Returns the fall of [`size_bytes`](Self::size_bytes).
    pub fn undo_from(&mut self, command: u32) -> usize {
        let before = self.size_bytes();
        while let Some(&Entry { key_at, older, .. }) = self.entries.last().filter(|entry| entry.command >= command) {
            let (leaf, place) = self.find(self.key(self.entries.len() as u32 - 1)).expect("every entry has a slot");
            if older != NONE {
                self.leaves[leaf][place] = older;
            } else if self.leaves[leaf].len() > 1 {
                self.leaves[leaf].remove(place);
            } else {
                self.leaves.remove(leaf);
            }
            self.entries.pop();
            fiber::pause();
            self.bytes.truncate(key_at);
        }
        before - self.size_bytes()
    }

    /// In key order, and newest first within a key.
    pub fn all_writes(&self) -> impl Iterator<Item = Write<'_>> {
        self.leaves.iter().flatten().flat_map(|number| self.versions(*number))
    }

    pub fn newest_writes(&self) -> impl Iterator<Item = Write<'_>> {
        self.leaves.iter().flatten().map(|number| self.write(*number))
    }

    /// The first and last command of a table that is not empty.
    pub fn commands(&self) -> RangeInclusive<u32> {
        self.entries[0].command..=self.entries[self.entries.len() - 1].command
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len() + self.entries.len() * (size_of::<Entry>() + size_of::<u32>())
    }

    fn versions(&self, newest: u32) -> impl Iterator<Item = Write<'_>> {
        let older = |number: &u32| Some(self.entries[*number as usize].older).filter(|older| *older != NONE);
        std::iter::successors(Some(newest), older).map(|number| self.write(number))
    }

    fn key(&self, number: u32) -> &[u8] {
        let entry = &self.entries[number as usize];
        &self.bytes[entry.key_at..][..entry.key_bytes as usize]
    }

    fn write(&self, number: u32) -> Write<'_> {
        let entry = &self.entries[number as usize];
        let (key, rest) = self.bytes[entry.key_at..].split_at(entry.key_bytes as usize);
        let value = (entry.value_bytes != NONE).then(|| &rest[..entry.value_bytes as usize]);
        Write { key, value, command: entry.command, author: entry.author }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct MemoryScan {
    /// Writes from this command on are passed over.
    pub limit: u32,
    pub rank: Rank,
    pub max_entries: usize,
}
