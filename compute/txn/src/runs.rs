//! Reads spilled runs in place, for the transaction that wrote them and for everyone once it has committed.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tarn_format::run::{Block, RunBuilder};
use tarn_format::{Direction, RunId};
use tarn_platform::fiber;
use tarn_platform::run::Run;

use crate::span::{Batch, Rank, Span};
use crate::writes::OwnWrite;
use crate::{Database, Environment, Result};

const MAX_BLOCKS_AHEAD: usize = 16;

/// Decoded blocks, by the serial number of the run and the number of the block.
pub(crate) type BlockCache = Cache<(u64, usize), Block, BlockWeight>;

#[derive(Clone)]
pub(crate) struct BlockWeight;

impl Weighter<(u64, usize), Block> for BlockWeight {
    fn weight(&self, _: &(u64, usize), block: &Block) -> u64 {
        block.bytes().len() as u64
    }
}

/// A run that is deleted from the bucket when its last reader is done, unless a record may name it.
pub(crate) struct OpenRun {
    run: Arc<Run>,
    pub span: Span,
    serial: u64,
    environment: Arc<Environment>,
    is_logged: AtomicBool,
}

impl OpenRun {
    pub fn size_bytes(&self) -> u64 {
        self.run.index.extent(0..self.run.index.block_count()).end
    }

    pub fn new(run: Run, environment: &Arc<Environment>) -> Arc<Self> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            span: Span::through(run.index.first_key(), run.index.last_key()),
            run: Arc::new(run),
            serial: SERIALS.fetch_add(1, Ordering::Relaxed),
            environment: environment.clone(),
            is_logged: AtomicBool::new(false),
        })
    }

    /// Uploads writes, of which there is at least one.
    pub fn create(writes: RunBuilder, database: &Database) -> Result<Arc<Self>> {
        database.wake()?;
        let bucket = database.environment.bucket.for_tenant(database.share());
        let upload = Run::create(&bucket, database.id(), database.allocate_run(), writes);
        Ok(Self::new(fiber::wait_interruptibly(upload)??.expect("a spill holds a write"), &database.environment))
    }

    /// A copy without the writes of command `limit` and later.
    pub fn rewrite(&self, limit: u32, database: &Database) -> Result<Arc<Self>> {
        let mut kept = RunBuilder::default();
        for blocks in self.reads() {
            for block in self.read(blocks)? {
                block.writes_before(0..block.len(), limit).for_each(|write| kept.push(write));
                fiber::check_now()?;
            }
        }
        Self::create(kept, database)
    }

    /// The block numbers of the whole run, in groups that suit [`read`](Self::read).
    pub fn reads(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        self.run.reads()
    }

    /// Reads past the cache.
    pub fn read(&self, blocks: Range<usize>) -> Result<Vec<Block>> {
        Ok(fiber::wait_interruptibly(self.run.read(blocks))??)
    }

    pub fn id(&self) -> RunId {
        self.run.id
    }

    /// From now on the storage node decides when the run is deleted.
    pub fn mark_logged(&self) {
        self.is_logged.store(true, Ordering::Release);
    }

    pub fn may_contain(&self, key: &[u8]) -> bool {
        self.run.index.may_contain(key)
    }

    /// The newest write of `key` from before command `limit`.
    pub fn get(&self, key: &[u8], limit: u32) -> Result<Option<OwnWrite>> {
        if !self.may_contain(key) {
            return Ok(None);
        }
        let block = self.block(self.run.index.block_from(key))?;
        let versions = (block.position_from(key)..block.len()).map(|position| block.write(position));
        let found = versions.take_while(|write| write.key == key).find(|write| write.command < limit);
        Ok(found.map(|write| OwnWrite {
            value: write.value.map(|value| block.bytes().slice_ref(value)),
            command: write.command,
            author: write.author,
        }))
    }

    fn block(&self, number: usize) -> Result<Block> {
        let cache = &self.environment.run_blocks;
        if let Some(block) = cache.get(&(self.serial, number)) {
            return Ok(block);
        }
        let block = self.read(number..number + 1)?.remove(0);
        cache.insert((self.serial, number), block.clone());
        Ok(block)
    }
}

impl Drop for OpenRun {
    fn drop(&mut self) {
        for number in 0..self.run.index.block_count() {
            self.environment.run_blocks.remove(&(self.serial, number));
        }
        if !*self.is_logged.get_mut() {
            let run = self.run.clone();
            self.environment.runtime.spawn(async move {
                if let Err(error) = run.delete().await {
                    tracing::debug!(%error, "an unused run is left for garbage collection");
                }
            });
        }
    }
}

/// A cursor's place in one run. It reads further ahead the longer the scan goes on, and then bypasses the cache.
pub(crate) struct RunScan {
    run: Arc<OpenRun>,
    limit: u32,
    rank: Rank,
    /// The blocks that have not been read yet.
    unread: Range<usize>,
    ahead: VecDeque<Block>,
    blocks_read: usize,
}

impl RunScan {
    pub fn new(run: Arc<OpenRun>, span: &Span, limit: u32, rank: Rank) -> Self {
        let index = &run.run.index;
        let unread = index.block_from(&span.start)..index.block_count().min(index.block_from(&span.end) + 1);
        Self { run, limit, rank, unread, ahead: VecDeque::new(), blocks_read: 0 }
    }

    /// Copies the part of the next block that lies in `span`, and empties `span` after the last.
    pub fn fill(&mut self, batch: &mut Batch, span: &mut Span, direction: Direction) -> Result<()> {
        if self.ahead.is_empty() {
            self.read_ahead(direction)?;
        }
        let block = if direction == Direction::Forward { self.ahead.pop_front() } else { self.ahead.pop_back() };
        let block = block.expect("a span that overlaps a run has a block");
        for write in block.writes_before(block.position_from(&span.start)..block.position_from(&span.end), self.limit) {
            batch.push(write.key, write.value, self.rank);
        }
        if direction == Direction::Backward {
            batch.reverse();
        }
        if self.ahead.is_empty() && self.unread.is_empty() {
            span.clear();
        }
        Ok(())
    }

    fn read_ahead(&mut self, direction: Direction) -> Result<()> {
        let count = self.blocks_read.clamp(1, MAX_BLOCKS_AHEAD).min(self.unread.len());
        let Range { start, end } = self.unread;
        let (blocks, unread) = match direction {
            Direction::Forward => (start..start + count, start + count..end),
            Direction::Backward => (end - count..end, start..end - count),
        };
        match count {
            1 => self.ahead.push_back(self.run.block(blocks.start)?),
            _ => self.ahead.extend(self.run.read(blocks)?),
        }
        self.unread = unread;
        self.blocks_read += count;
        Ok(())
    }
}
