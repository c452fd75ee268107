//! A list of rows that can be read in any order while it grows.

use std::path::PathBuf;

use tarn_platform::memory::Reservation;
use tarn_types::{Result, Value};

use super::file::{BLOCK_BYTES, Block, BlockFile, Extent};
use super::row_bytes;
use crate::session::{Session, exhausted};

/// A window reads at its frame's two ends and at the current row.
const CACHED_BLOCKS: usize = 4;

pub struct RowBuffer {
    budget_bytes: usize,
    folder: PathBuf,
    /// The first rows, as many as the budget allows.
    head: Block,
    head_memory: Reservation,
    length: usize,
    overflow: Option<Box<Overflow>>,
}

struct Overflow {
    file: BlockFile,
    /// Each with the index of its first row.
    blocks: Vec<(usize, Extent)>,
    /// The most recently used last.
    cached: Vec<(usize, Block)>,
    tail: Block,
    tail_bytes: usize,
}

impl RowBuffer {
    pub fn new(session: &Session) -> Self {
        Self::with_budget(session, session.work_memory_bytes())
    }

    pub fn with_budget(session: &Session, budget_bytes: usize) -> Self {
        Self {
            budget_bytes,
            folder: session.temp_dir().to_owned(),
            head: Vec::new(),
            head_memory: Reservation::default(),
            length: 0,
            overflow: None,
        }
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn clear(&mut self) {
        self.head.clear();
        (self.head_memory, self.length, self.overflow) = (Reservation::default(), 0, None);
    }

    pub fn push(&mut self, row: &[Value]) -> Result<()> {
        if self.head_memory.bytes() < self.budget_bytes && !self.head_memory.should_spill() {
            self.head_memory.grow(row_bytes(row)).map_err(exhausted)?;
            self.head.push(row.to_vec());
            self.length += 1;
            return Ok(());
        }
        let overflow = match &mut self.overflow {
            Some(overflow) => overflow,
            none => {
                let (blocks, cached, tail) = Default::default();
                none.insert(Box::new(Overflow {
                    file: BlockFile::new(&self.folder)?,
                    blocks,
                    cached,
                    tail,
                    tail_bytes: 0,
                }))
            }
        };
        if overflow.tail_bytes >= BLOCK_BYTES {
            overflow.blocks.push((self.length - overflow.tail.len(), overflow.file.write(&overflow.tail)?));
            overflow.tail.clear();
            overflow.tail_bytes = 0;
        }
        overflow.tail_bytes += row_bytes(row);
        overflow.tail.push(row.to_vec());
        self.length += 1;
        Ok(())
    }

    #[inline]
    pub fn get(&mut self, index: usize) -> Result<&[Value]> {
        match &mut self.overflow {
            Some(overflow) if index >= self.head.len() => overflow.get(index, self.length),
            _ => Ok(&self.head[index]),
        }
    }
}

impl Overflow {
    fn get(&mut self, index: usize, length: usize) -> Result<&[Value]> {
        if let Some(position) = index.checked_sub(length - self.tail.len()) {
            return Ok(&self.tail[position]);
        }
        let (first, extent) = self.blocks[self.blocks.partition_point(|block| block.0 <= index) - 1];
        let block = match self.cached.iter().position(|block| block.0 == first) {
            Some(position) => self.cached.remove(position),
            None => (first, self.file.read(extent)?),
        };
        if self.cached.len() == CACHED_BLOCKS {
            self.cached.remove(0);
        }
        self.cached.push(block);
        Ok(&self.cached[self.cached.len() - 1].1[index - first])
    }
}
