//! The bytes of one synced write.
//!
//! ```text
//! checksum u32 | magic "TWAL" | segment u64 | length u32 | version u8 | flags u8 | fragment | zeros to a whole block
//! ```
//!
//! The checksum also covers the log's salt and the batch's offset, so a batch is valid only where it was written.
//! That is what makes a recycled segment read as empty.

use tarn_format::FormatError;

use crate::disk::BLOCK_BYTES;

pub(super) const HEADER_BYTES: usize = 22;
const MAGIC: &[u8; 4] = b"TWAL";
const VERSION: u8 = 1;
const FIRST: u8 = 1;
const LAST: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Position {
    pub segment: u64,
    pub offset: usize,
}

impl Position {
    pub(super) fn advance(self, by_bytes: usize, segment_bytes: usize) -> Self {
        match self.offset + by_bytes {
            offset if offset < segment_bytes => Self { offset, ..self },
            _ => Self { segment: self.segment + 1, offset: 0 },
        }
    }
}

pub(super) struct Batch<'a> {
    /// Whether the fragment starts its payload, and whether it ends it.
    pub is_first: bool,
    pub is_last: bool,
    pub fragment: &'a [u8],
}

impl<'a> Batch<'a> {
    pub(super) fn size_bytes(&self) -> usize {
        (HEADER_BYTES + self.fragment.len()).next_multiple_of(BLOCK_BYTES)
    }

    pub(super) fn encode(&self, salt: u128, at: Position, blocks: &mut Vec<u8>) {
        blocks.clear();
        blocks.extend([0; 4]);
        blocks.extend(MAGIC);
        blocks.extend(at.segment.to_le_bytes());
        blocks.extend((self.fragment.len() as u32).to_le_bytes());
        blocks.extend([VERSION, u8::from(self.is_first) * FIRST + u8::from(self.is_last) * LAST]);
        blocks.extend_from_slice(self.fragment);
        let checksum = checksum(salt, at, &blocks[4..]);
        blocks[..4].copy_from_slice(&checksum.to_le_bytes());
        blocks.resize(self.size_bytes(), 0);
    }

    /// `None` if no whole batch was written at this position of the segment.
    pub(super) fn decode(salt: u128, at: Position, segment: &'a [u8]) -> Result<Option<Self>, FormatError> {
        let bytes = &segment[at.offset..];
        if &bytes[4..8] != MAGIC || bytes[8..16] != at.segment.to_le_bytes() {
            return Ok(None);
        }
        let length = u32::from_le_bytes(bytes[16..20].try_into().expect("four bytes")) as usize;
        match bytes.get(4..HEADER_BYTES + length) {
            Some(covered) if checksum(salt, at, covered).to_le_bytes() == bytes[..4] => {}
            _ => return Ok(None),
        }
        let (version, flags) = (bytes[20], bytes[21]);
        if version != VERSION {
            return Err(FormatError::UnknownVersion { what: "the log", version });
        }
        let fragment = &bytes[HEADER_BYTES..][..length];
        Ok(Some(Self { is_first: flags & FIRST != 0, is_last: flags & LAST != 0, fragment }))
    }
}

fn checksum(salt: u128, at: Position, covered: &[u8]) -> u32 {
    let seed = crc32c::crc32c(&salt.wrapping_add(at.offset as u128).to_le_bytes());
    crc32c::crc32c_append(seed, covered)
}
