//! The sorted run: an immutable file of one transaction's writes to one storage id.
//!
//! A run is compressed, checksummed [`Block`]s, then a sealed [`RunIndex`], then that index's length. It keeps every
//! version of a key, newest first and all in one block, because the transaction goes on reading its older versions.
//! Once the run is committed only the newest counts.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{FormatError, Versioned};

const BLOCK_BYTES: usize = 16 << 10;
/// Keys per 64-bit word of the filter, which then lets through about one absent key in 200.
const KEYS_PER_FILTER_WORD: usize = 4;
const STAMP_BYTES: usize = 9;
const DAMAGED: FormatError = FormatError::Damaged { what: "a spilled run" };
/// The length of the index, which ends the file.
pub const TRAILER_BYTES: u64 = 4;

/// One version of one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Write<'a> {
    pub key: &'a [u8],
    /// `None` deletes the key.
    pub value: Option<&'a [u8]>,
    /// The transaction's command counter at the time. It decides who sees the write.
    pub command: u32,
    /// The command that made the write, which is older than `command` once it has called a function.
    pub author: u32,
}

#[derive(Default)]
pub struct RunBuilder {
    file: Vec<u8>,
    block: BlockBuilder,
    index: RunIndex,
    last_key: Vec<u8>,
    hashes: Vec<u64>,
}

impl RunBuilder {
    /// Keys must ascend, and the versions of one key must come newest first.
    pub fn push(&mut self, write: Write<'_>) {
        if write.key != self.last_key {
            assert!(write.key > &self.last_key[..], "the keys of a run ascend");
            if self.hashes.is_empty() {
                self.index.first_key = write.key.to_vec();
            } else if self.block.size_bytes() >= BLOCK_BYTES {
                self.close_block();
            }
            self.hashes.push(hash(write.key));
            write.key.clone_into(&mut self.last_key);
        }
        let mut stamp = [u8::from(write.value.is_some()); STAMP_BYTES];
        stamp[1..5].copy_from_slice(&write.command.to_le_bytes());
        stamp[5..].copy_from_slice(&write.author.to_le_bytes());
        self.block.push(write.key, &stamp);
        self.block.bytes.extend_from_slice(write.value.unwrap_or_default());
    }

    /// The file and its index, unless nothing was pushed.
    pub fn finish(mut self) -> Option<(Bytes, RunIndex)> {
        if self.hashes.is_empty() {
            return None;
        }
        self.close_block();
        self.index.filter = vec![0; self.hashes.len().div_ceil(KEYS_PER_FILTER_WORD)];
        for hash in self.hashes {
            let (word, bits) = self.index.filter_probe(hash);
            self.index.filter[word] |= bits;
        }
        let sealed = self.index.seal();
        self.file.extend_from_slice(&sealed);
        self.file.extend((sealed.len() as u32).to_le_bytes());
        Some((self.file.into(), self.index))
    }

    fn close_block(&mut self) {
        let compressed = lz4_flex::compress_prepend_size(&self.block.finish().bytes);
        self.file.extend_from_slice(&compressed);
        self.file.extend(crc32c::crc32c(&compressed).to_le_bytes());
        self.index.blocks.push(BlockEntry { last_key: self.last_key.clone(), end: self.file.len() as u64 });
    }
}

/// What a reader keeps in memory: about two bytes a key.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RunIndex {
    first_key: Vec<u8>,
    blocks: Vec<BlockEntry>,
    filter: Vec<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
struct BlockEntry {
    last_key: Vec<u8>,
    end: u64,
}

impl Versioned for RunIndex {
    const MAGIC: [u8; 4] = *b"TRUN";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "the index of a spilled run";
}

impl RunIndex {
    /// Where the index lies in a file of `file_bytes` that ends with `trailer`.
    pub fn locate(file_bytes: u64, trailer: &[u8]) -> Result<Range<u64>, FormatError> {
        let length = u32::from_le_bytes(trailer.try_into().map_err(|_| DAMAGED)?);
        let end = file_bytes.checked_sub(TRAILER_BYTES).ok_or(DAMAGED)?;
        Ok(end.checked_sub(length.into()).ok_or(DAMAGED)?..end)
    }

    pub fn first_key(&self) -> &[u8] {
        &self.first_key
    }

    pub fn last_key(&self) -> &[u8] {
        &self.blocks.last().expect("a run is never empty").last_key
    }

    pub fn block_count(&self) -> usize {
        self.blocks.len()
    }

    /// The first block with a key at or after `key`, or the block count.
    pub fn block_from(&self, key: &[u8]) -> usize {
        self.blocks.partition_point(|block| &block.last_key[..] < key)
    }

    pub fn may_contain(&self, key: &[u8]) -> bool {
        key <= self.last_key() && key >= self.first_key() && {
            let (word, bits) = self.filter_probe(hash(key));
            self.filter[word] & bits == bits
        }
    }

    /// The part of the file that holds these blocks.
    pub fn extent(&self, blocks: Range<usize>) -> Range<u64> {
        let start_of = |block: usize| block.checked_sub(1).map_or(0, |before| self.blocks[before].end);
        start_of(blocks.start)..start_of(blocks.end)
    }

    /// Decodes the bytes of `extent(blocks)`.
    pub fn decode(&self, blocks: Range<usize>, mut bytes: &[u8]) -> Result<Vec<Block>, FormatError> {
        let decode_next = |block| {
            let extent = self.extent(block..block + 1);
            let stored = bytes.split_off(..(extent.end - extent.start) as usize).ok_or(DAMAGED)?;
            let (compressed, checksum) = stored.split_last_chunk().ok_or(DAMAGED)?;
            if crc32c::crc32c(compressed) != u32::from_le_bytes(*checksum) {
                return Err(DAMAGED);
            }
            Ok(Block::new(lz4_flex::decompress_size_prepended(compressed).map_err(|_| DAMAGED)?))
        };
        blocks.map(decode_next).collect()
    }

    fn filter_probe(&self, hash: u64) -> (usize, u64) {
        let word = ((u128::from(hash) * self.filter.len() as u128) >> 64) as usize;
        (word, (0..6).fold(0, |bits, probe| bits | 1 << (hash >> (6 * probe) & 63)))
    }
}

/// Part of the format: changing it needs a new version of the index.
fn hash(key: &[u8]) -> u64 {
    let mix = |state: u64| {
        let product = u128::from(state) * 0x9e37_79b9_7f4a_7c15;
        (product >> 64) as u64 ^ product as u64
    };
    let absorb = |state, chunk: &[u8]| mix(state ^ chunk.iter().fold(1, |word, byte| word << 8 | u64::from(*byte)));
    mix(key.chunks(7).fold(0, absorb))
}

/// Sorted keys with their payloads, searchable in place: the entries, then their offsets, then their count.
#[derive(Clone, Debug)]
pub struct Block {
    bytes: Bytes,
    count: usize,
    offsets_at: usize,
}

impl Block {
    fn new(bytes: Vec<u8>) -> Self {
        let count = u32::from_le_bytes(*bytes.last_chunk().expect("a block ends with its count")) as usize;
        Self { offsets_at: bytes.len() - 4 * (count + 2), count, bytes: bytes.into() }
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The encoded form. `bytes().slice_ref(payload)` shares a payload without copying it.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The key and payload at `position`.
    #[inline]
    pub fn entry(&self, position: usize) -> (&[u8], &[u8]) {
        let offsets = u64::from_le_bytes(*self.bytes[self.offsets_at + 4 * position..].first_chunk().expect("offsets"));
        let entry = &self.bytes[offsets as u32 as usize..(offsets >> 32) as usize];
        let (key_bytes, rest) = entry.split_first_chunk().expect("an entry starts with its key's length");
        rest.split_at(u16::from_le_bytes(*key_bytes).into())
    }

    /// The first position whose key is at or after `key`, or the length.
    pub fn position_from(&self, key: &[u8]) -> usize {
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = low.midpoint(high);
            if self.entry(middle).0 < key { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// The entry at `position` of a run's block.
    pub fn write(&self, position: usize) -> Write<'_> {
        let (key, payload) = self.entry(position);
        let (stamp, value) = payload.split_first_chunk::<STAMP_BYTES>().expect("a write starts with its stamp");
        let number = |at: usize| u32::from_le_bytes([stamp[at], stamp[at + 1], stamp[at + 2], stamp[at + 3]]);
        Write { key, value: (stamp[0] == 1).then_some(value), command: number(1), author: number(5) }
    }

    /// Of the writes at `positions` in a run's block, each key's newest from before command `limit`.
    pub fn writes_before(&self, positions: Range<usize>, limit: u32) -> impl Iterator<Item = Write<'_>> {
        let mut taken: &[u8] = &[];
        let writes = positions.map(|position| self.write(position));
        writes.filter(move |write| write.command < limit && std::mem::replace(&mut taken, write.key) != write.key)
    }
}

#[derive(Default)]
pub struct BlockBuilder {
    bytes: Vec<u8>,
    offsets: Vec<u32>,
}

impl BlockBuilder {
    pub fn push(&mut self, key: &[u8], payload: &[u8]) {
        self.offsets.push(self.offset());
        self.bytes.extend(u16::try_from(key.len()).expect("keys are checked when written").to_le_bytes());
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(payload);
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len() + 4 * self.offsets.len()
    }

    /// Leaves the builder empty, with its buffers ready for the next block.
    pub fn finish(&mut self) -> Block {
        let ending = [self.offset(), self.offsets.len() as u32];
        let mut block = Vec::with_capacity(self.size_bytes() + 8);
        block.append(&mut self.bytes);
        block.extend(self.offsets.drain(..).chain(ending).flat_map(u32::to_le_bytes));
        Block::new(block)
    }

    fn offset(&self) -> u32 {
        self.bytes.len().try_into().expect("a block is smaller than 4 GiB")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: u64 = 5000;

    /// Even keys only, each written by command 1; every third is then deleted by command 2.
    fn sample() -> (Bytes, RunIndex) {
        let mut builder = RunBuilder::default();
        for number in 0..KEYS {
            let key = &(2 * number).to_be_bytes();
            if number % 3 == 0 {
                builder.push(Write { key, value: None, command: 2, author: 2 });
            }
            builder.push(Write { key, value: Some(key), command: 1, author: 0 });
        }
        builder.finish().unwrap()
    }

    #[test]
    fn each_command_finds_its_own_versions() {
        let (file, _) = sample();
        let at = RunIndex::locate(file.len() as u64, &file[file.len() - 4..]).unwrap();
        let index = RunIndex::unseal(&file[at.start as usize..at.end as usize]).unwrap();
        let blocks = index.decode(0..index.block_count(), &file).unwrap();
        assert!(blocks.len() > 1);
        for number in 0..KEYS {
            let key = (2 * number).to_be_bytes();
            assert!(index.may_contain(&key));
            let block = &blocks[index.block_from(&key)];
            let before = |limit| block.writes_before(block.position_from(&key)..block.len(), limit).next().unwrap();
            assert_eq!(before(2), Write { key: &key, value: Some(&key), command: 1, author: 0 });
            assert_eq!(before(3).value.is_none(), number % 3 == 0);
        }
    }

    #[test]
    fn the_filter_stops_most_absent_keys() {
        let (_, index) = sample();
        let passed = (0..KEYS).filter(|number| index.may_contain(&(2 * number + 1).to_be_bytes())).count();
        assert!(passed < 50, "{passed} of {KEYS} passed");
    }

    #[test]
    fn a_damaged_block_is_reported() {
        let (file, index) = sample();
        let mut bytes = file.to_vec();
        bytes[100] ^= 1;
        assert_eq!(index.decode(0..1, &bytes).unwrap_err(), DAMAGED);
    }
}
