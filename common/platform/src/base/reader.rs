//! Bases as pinned SlateDB readers, which never poll the bucket.
//!
//! Opening one takes one request, for its wake object. Its first reads are *cold*: each fetches all that it needs of
//! every file at once, and does without the filters, which are larger than what they would save.

use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use slatedb::config::{DbReaderOptions, ScanOptions};
use slatedb::{CacheTarget, DbCacheManagerOps, DbIterator, DbReader, DbReaderBuilder, DbReaderMode, IterationOrder};
use tarn_format::{Direction, KeyRange, Publication, key};

use super::block_cache::{self, BlockCache};
use super::guide;
use super::wake::{BaseFiles, WakeObject};
use super::{Base, BaseScan, Bases};
use crate::fair::Share;
use crate::{Bucket, BucketError, layout};

const MAX_BATCH_BYTES: usize = 1 << 20;
/// Most scans stop after a few rows, so one reads ahead only once it has returned this much.
const LONG_SCAN_BYTES: usize = 64 << 10;
const READ_AHEAD_BYTES: usize = 256 << 10;
const CONCURRENT_WARMS: usize = 8;
const COLD_READS: u32 = 128;
/// How far past its first key a cold read is taken to go.
const COLD_GET_BYTES: u64 = 16 << 10;
const COLD_SCAN_BYTES: u64 = LONG_SCAN_BYTES as u64;

/// Opens bases through one L1 cache: memory here, then the bucket's disk cache.
pub struct BaseReaders {
    bucket: Bucket,
    blocks: BlockCache,
}

impl BaseReaders {
    pub fn new(bucket: Bucket, memory_cache_bytes: u64) -> Self {
        Self { bucket, blocks: block_cache::new(memory_cache_bytes) }
    }
}

#[async_trait]
impl Bases for BaseReaders {
    async fn open_for(&self, share: Share, publication: &Publication) -> Result<Arc<dyn Base>, BucketError> {
        let mut wake = WakeObject::read(&self.bucket, publication).await?;
        if !self.bucket.is_cached() {
            // They are one more cache, and this caller wants to read the files themselves.
            wake.whole_files.clear();
        }
        let files = Arc::new(BaseFiles { bucket: self.bucket.for_tenant(share), wake });
        // File names are unique everywhere, so one scope lets a branch share its parent's cached blocks.
        let blocks = block_cache::of_tenant(&self.blocks, share);
        let reader = Arc::new(reader_builder(publication, files.clone()).with_db_cache(blocks, 0).build().await?);
        Ok(Arc::new(Reader { reader, files, cold_reads_left: AtomicU32::new(COLD_READS) }))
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

struct Reader {
    reader: Arc<DbReader>,
    files: Arc<BaseFiles>,
    cold_reads_left: AtomicU32,
}

impl Reader {
    /// Counts one read.
    fn is_cold(&self) -> bool {
        self.cold_reads_left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).is_ok()
    }

    async fn prefetch(&self, ranges: &[KeyRange], direction: Direction, ahead_bytes: u64) {
        let parts_of = |range| guide::parts_to_start(&self.files.wake.guides, range, direction, ahead_bytes);
        let parts = ranges.iter().flat_map(parts_of).collect();
        self.files.bucket.prefetch(parts).await;
    }

    async fn get_cold(&self, key: &[u8]) -> Result<Option<Bytes>, BucketError> {
        // SlateDB reads the filters for a range that can hold only one key.
        let [start, end] = [key.to_vec(), [key, &[0]].concat()].map(|key| Bound::Included(Bytes::from(key)));
        let range = KeyRange { start, end };
        self.prefetch(std::slice::from_ref(&range), Direction::Forward, COLD_GET_BYTES).await;
        let first = Scan::new(self.reader.clone(), range, Direction::Forward).next_batch(1).await?.pop();
        Ok(first.filter(|(found, _)| found == key).map(|(_, value)| value))
    }
}

#[async_trait]
impl Base for Reader {
    async fn get(&self, key: &[u8]) -> Result<Option<Bytes>, BucketError> {
        match self.files.wake.get(key) {
            Some(known) => Ok(known),
            None if self.is_cold() => Box::pin(self.get_cold(key)).await,
            None => Ok(self.reader.get(key).await?),
        }
    }

    async fn scan(&self, range: KeyRange, direction: Direction) -> Result<Box<dyn BaseScan>, BucketError> {
        if let Some(known) = self.files.wake.entries(&range) {
            return Ok(Box::new(KnownScan(known.into_iter(), direction)));
        }
        if self.is_cold() {
            self.prefetch(std::slice::from_ref(&range), direction, COLD_SCAN_BYTES).await;
        }
        Ok(Box::new(Scan::new(self.reader.clone(), range, direction)))
    }

    async fn expect(&self, keys: Vec<Bytes>) {
        if self.is_cold() {
            let from = |key: Bytes| KeyRange { end: KeyRange::of(key::storage(&key)).end, start: Bound::Included(key) };
            let ranges: Vec<_> = keys.into_iter().map(from).collect();
            self.prefetch(&ranges, Direction::Forward, COLD_SCAN_BYTES).await;
        }
    }

    async fn warm(&self) -> Result<(), BucketError> {
        self.cold_reads_left.store(0, Ordering::Relaxed);
        let files: Vec<_> = self.reader.manifest().all_sst_views().map(|view| view.sst.id).collect();
        let targets = [CacheTarget::Index, CacheTarget::Filters];
        let warms = stream::iter(files).map(|file| self.reader.warm_sst(file, &targets));
        Ok(warms.buffer_unordered(CONCURRENT_WARMS).try_collect().await?)
    }
}

/// Over entries of the wake object.
struct KnownScan(std::vec::IntoIter<(Bytes, Bytes)>, Direction);

#[async_trait]
impl BaseScan for KnownScan {
    async fn next_batch(&mut self, max_entries: usize) -> Result<Vec<(Bytes, Bytes)>, BucketError> {
        Ok(match self.1 {
            Direction::Forward => self.0.by_ref().take(max_entries.max(1)).collect(),
            Direction::Backward => self.0.by_ref().rev().take(max_entries.max(1)).collect(),
        })
    }
}

pub(super) struct Scan {
    reader: Arc<DbReader>,
    remaining: KeyRange,
    direction: Direction,
    /// Absent at first, after an error, and when the scan turns out to be long; it is then opened on `remaining`.
    iterator: Option<DbIterator>,
    returned_bytes: usize,
}

impl Scan {
    pub(super) fn new(reader: Arc<DbReader>, range: KeyRange, direction: Direction) -> Self {
        Self { reader, remaining: range, direction, iterator: None, returned_bytes: 0 }
    }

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
