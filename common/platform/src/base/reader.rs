//! Bases as pinned SlateDB readers, which never poll the bucket.

use std::ops::Bound;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use slatedb::config::{DbReaderOptions, ScanOptions};
use slatedb::{CacheTarget, DbCacheManagerOps, DbIterator, DbReader, DbReaderBuilder, DbReaderMode, IterationOrder};
use tarn_format::{Direction, KeyRange, Publication};

use super::block_cache::BlockCache;
use super::wake::BaseFiles;
use super::{Base, BaseScan, Bases};
use crate::{Bucket, BucketError, layout};

const MAX_BATCH_BYTES: usize = 1 << 20;
/// Most scans stop after a few rows, so one reads ahead only once it has returned this much.
const LONG_SCAN_BYTES: usize = 64 << 10;
const READ_AHEAD_BYTES: usize = 256 << 10;
const CONCURRENT_WARMS: usize = 8;

/// Opens bases through one L1 cache: memory here, then the bucket's disk cache.
pub struct BaseReaders {
    bucket: Bucket,
    blocks: Arc<BlockCache>,
}

impl BaseReaders {
    pub fn new(bucket: Bucket, memory_cache_bytes: u64) -> Self {
        Self { bucket, blocks: Arc::new(BlockCache::new(memory_cache_bytes)) }
    }
}

#[async_trait]
impl Bases for BaseReaders {
    async fn open(&self, publication: &Publication) -> Result<Arc<dyn Base>, BucketError> {
        let files = Arc::new(BaseFiles::open(self.bucket.clone(), publication).await?);
        // File names are unique everywhere, so one scope lets a branch share its parent's cached blocks.
        let reader = reader_builder(publication, files).with_db_cache(self.blocks.clone(), 0).build().await?;
        Ok(Arc::new(Reader(Arc::new(reader))))
    }
}

pub(super) fn reader_builder(
    publication: &Publication,
    files: Arc<BaseFiles>,
) -> DbReaderBuilder<object_store::path::Path> {
    let options = DbReaderOptions { skip_wal_replay: true, object_store_max_retries: Some(1), ..Default::default() };
    DbReader::builder(layout::base(publication.database), files)
        .with_reader_mode(DbReaderMode::Checkpoint(publication.checkpoint))
        .with_options(options)
}

pub(super) struct Reader(pub(super) Arc<DbReader>);

impl Reader {
    /// Loads the index and filter of each file in which they take no more than `max_bytes`.
    pub(super) async fn warm_up_to(&self, max_bytes: u64) -> Result<(), BucketError> {
        let files: Vec<_> = (self.0.manifest().all_sst_views())
            .filter(|view| view.sst.info.index_len + view.sst.info.filter_len <= max_bytes)
            .map(|view| view.sst.id)
            .collect();
        let targets = [CacheTarget::Index, CacheTarget::Filters];
        let warms = stream::iter(files).map(|file| self.0.warm_sst(file, &targets));
        Ok(warms.buffer_unordered(CONCURRENT_WARMS).try_collect().await?)
    }

    /// Loads the indexes that [`Reader::warm_up_to`] left out with `small_bytes`, as far as `room_bytes` goes.
    pub(super) async fn warm_large_indexes(&self, small_bytes: u64, mut room_bytes: u64) -> Result<(), BucketError> {
        for file in self.0.manifest().all_sst_views().map(|view| view.sst.clone()).collect::<Vec<_>>() {
            if file.info.index_len + file.info.filter_len > small_bytes && file.info.index_len <= room_bytes {
                room_bytes -= file.info.index_len;
                self.0.warm_sst(file.id, &[CacheTarget::Index]).await?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Base for Reader {
    async fn get(&self, key: &[u8]) -> Result<Option<Bytes>, BucketError> {
        Ok(self.0.get(key).await?)
    }

    async fn scan(&self, range: KeyRange, direction: Direction) -> Result<Box<dyn BaseScan>, BucketError> {
        Ok(Box::new(Scan { reader: self.0.clone(), remaining: range, direction, iterator: None, returned_bytes: 0 }))
    }

    async fn warm(&self) -> Result<(), BucketError> {
        self.warm_up_to(u64::MAX).await
    }
}

struct Scan {
    reader: Arc<DbReader>,
    remaining: KeyRange,
    direction: Direction,
    /// Absent at first, after an error, and when the scan turns out to be long; it is then opened on `remaining`.
    iterator: Option<DbIterator>,
    returned_bytes: usize,
}

impl Scan {
    fn is_long(&self) -> bool {
        self.returned_bytes >= LONG_SCAN_BYTES
    }

    fn options(&self) -> ScanOptions {
        let (read_ahead_bytes, max_fetch_tasks) = if self.is_long() { (READ_AHEAD_BYTES, 2) } else { (1, 1) };
        let order = match self.direction {
            Direction::Forward => IterationOrder::Ascending,
            Direction::Backward => IterationOrder::Descending,
        };
        ScanOptions { read_ahead_bytes, max_fetch_tasks, order, cache_blocks: true, ..ScanOptions::default() }
    }
}

#[async_trait]
impl BaseScan for Scan {
    async fn next_batch(&mut self, max_entries: usize) -> Result<Vec<(Bytes, Bytes)>, BucketError> {
        let mut iterator = match self.iterator.take() {
            Some(iterator) => iterator,
            None if self.remaining.is_empty() => return Ok(Vec::new()),
            None => {
                let (range, options) = ((self.remaining.start.clone(), self.remaining.end.clone()), self.options());
                self.reader.scan_with_options(range, &options).await?
            }
        };
        let (mut batch, mut batch_bytes) = (Vec::new(), 0);
        while batch.len() < max_entries.max(1) && batch_bytes < MAX_BATCH_BYTES {
            let Some(entry) = iterator.next().await? else { break };
            batch_bytes += entry.key.len() + entry.value.len();
            batch.push((entry.key, entry.value));
        }
        if let Some((last, _)) = batch.last() {
            match self.direction {
                Direction::Forward => self.remaining.start = Bound::Excluded(last.clone()),
                Direction::Backward => self.remaining.end = Bound::Excluded(last.clone()),
            }
        }
        let was_long = self.is_long();
        self.returned_bytes += batch_bytes;
        self.iterator = (was_long == self.is_long()).then_some(iterator);
        Ok(batch)
    }
}
