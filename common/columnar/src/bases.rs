//! Bases in which a columnar table looks like any other, though its rows are only in Parquet.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::{Bound, RangeInclusive};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tarn_format::{Direction, FormatError, KeyRange, Publication, RowId, StorageId, Versioned, key};
use tarn_platform::fair::Share;
use tarn_platform::{Base, BaseScan, Bases, Bucket, BucketError};

use crate::{FileRows, Listing, RowFetcher, RowScan};

/// The tables of a base whose rows are not among its keys. It is one key, absent if there are none, which the
/// wake object holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnarTables(pub BTreeSet<StorageId>);

impl Versioned for ColumnarTables {
    const MAGIC: [u8; 4] = *b"TCOL";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "the list of columnar tables";
}

impl ColumnarTables {
    pub fn key() -> Vec<u8> {
        key::join(StorageId::BASE_METADATA, b"columnar")
    }
}

pub struct ColumnarBases {
    inner: Arc<dyn Bases>,
    fetcher: Arc<RowFetcher>,
}

impl ColumnarBases {
    /// The cache of decoded rows is shared by all the bases.
    pub fn new(inner: Arc<dyn Bases>, bucket: Bucket, cache_bytes: u64) -> Self {
        Self { inner, fetcher: RowFetcher::new(bucket, cache_bytes) }
    }
}

#[async_trait]
impl Bases for ColumnarBases {
    async fn open_for(&self, share: Share, publication: &Publication) -> Result<Arc<dyn Base>, BucketError> {
        let (inner, fetcher) = (self.inner.open_for(share, publication).await?, self.fetcher.clone());
        Ok(Arc::new(ColumnarBase { inner, fetcher, tables: OnceLock::new(), rows: Mutex::default() }))
    }
}

/// Readers that miss at once each load what they need, as a suspended one may not be polled again.
struct ColumnarBase {
    inner: Arc<dyn Base>,
    fetcher: Arc<RowFetcher>,
    tables: OnceLock<ColumnarTables>,
    rows: Mutex<HashMap<StorageId, Arc<FileRows>>>,
}

impl ColumnarBase {
    async fn tables(&self) -> Result<&BTreeSet<StorageId>, BucketError> {
        if let Some(tables) = self.tables.get() {
            return Ok(&tables.0);
        }
        let stored = self.inner.get(&ColumnarTables::key()).await?;
        let tables = stored.map(|sealed| ColumnarTables::unseal(&sealed)).transpose()?.unwrap_or_default();
        Ok(&self.tables.get_or_init(|| tables).0)
    }

    async fn rows(&self, storage: StorageId) -> Result<Arc<FileRows>, BucketError> {
        if let Some(rows) = self.rows.lock().get(&storage) {
            return Ok(rows.clone());
        }
        let listing = Listing::load(&*self.inner, storage).await?;
        let files = listing.ok_or(FormatError::Damaged { what: "the listing of a columnar table" })?.files;
        let rows = self.fetcher.rows_of(files);
        self.rows.lock().insert(storage, rows.clone());
        Ok(rows)
    }
}

#[async_trait]
impl Base for ColumnarBase {
    async fn get(&self, key: &[u8]) -> Result<Option<Bytes>, BucketError> {
        let storage = key::storage(key);
        match key::row_id(key) {
            Some(row) if storage >= StorageId::FIRST_USER && self.tables().await?.contains(&storage) => {
                self.rows(storage).await?.get(row.0).await
            }
            _ => self.inner.get(key).await,
        }
    }

    async fn scan(&self, range: KeyRange, direction: Direction) -> Result<Box<dyn BaseScan>, BucketError> {
        let first_user = key::prefix(StorageId::FIRST_USER);
        if matches!(range.bounds().1, Bound::Included(end) | Bound::Excluded(end) if end <= &first_user[..]) {
            return self.inner.scan(range, direction).await;
        }
        // Nearly always the range lies within one table or index, and this makes one part.
        let (mut parts, mut rest) = (VecDeque::<Box<dyn BaseScan>>::new(), range);
        for &storage in self.tables().await? {
            let Some(ids) = row_ids(storage, &rest) else { continue };
            let [first, last] =
                [ids.start(), ids.end()].map(|id| Bytes::copy_from_slice(&key::row(storage, RowId(*id))));
            let table = KeyRange::of(storage);
            let before = KeyRange { start: rest.start, end: Bound::Excluded(first) };
            if reaches_outside(&before.start, storage) {
                parts.push_back(self.inner.scan(before, direction).await?);
            }
            let rows = self.rows(storage).await?.scan(ids, direction);
            parts.push_back(Box::new(TableScan { storage, rows }));
            if rest.end == table.end || !reaches_outside(&rest.end, storage) {
                return Ok(Box::new(Parts { parts, direction }));
            }
            rest = KeyRange { start: Bound::Excluded(last), end: rest.end };
        }
        let last = self.inner.scan(rest, direction).await?;
        if parts.is_empty() {
            return Ok(last);
        }
        parts.push_back(last);
        Ok(Box::new(Parts { parts, direction }))
    }

    async fn expect(&self, keys: Vec<Bytes>) {
        self.inner.expect(keys).await;
    }

    async fn warm(&self) -> Result<(), BucketError> {
        self.inner.warm().await?;
        self.tables().await.map(drop)
    }
}

fn reaches_outside(bound: &Bound<Bytes>, storage: StorageId) -> bool {
    !matches!(bound, Bound::Included(key) | Bound::Excluded(key) if key.starts_with(&key::prefix(storage)))
}

/// The ids of a table whose keys are in a range, if there are any. Its bounds need not be keys of rows.
fn row_ids(storage: StorageId, range: &KeyRange) -> Option<RangeInclusive<u64>> {
    let (start, end) = range.bounds();
    let is_before = |key: &[u8]| match start {
        Bound::Included(start) => key < start,
        Bound::Excluded(start) => key <= start,
        Bound::Unbounded => false,
    };
    let is_after = |key: &[u8]| match end {
        Bound::Included(end) => key > end,
        Bound::Excluded(end) => key >= end,
        Bound::Unbounded => false,
    };
    let key = |id| key::row(storage, RowId(id));
    if is_before(&key(u64::MAX)) || is_after(&key(0)) {
        return None;
    }
    // The greatest id that passes a test which 0 passes, found bit by bit.
    let greatest = |passes: &dyn Fn(u64) -> bool| {
        (0..u64::BITS).rev().fold(0, |id, bit| if passes(id | 1 << bit) { id | 1 << bit } else { id })
    };
    let ids = !greatest(&|flipped| !is_before(&key(!flipped)))..=greatest(&|id| !is_after(&key(id)));
    (!ids.is_empty()).then_some(ids)
}

struct TableScan {
    storage: StorageId,
    rows: RowScan,
}

#[async_trait]
impl BaseScan for TableScan {
    async fn next_batch(&mut self, max_entries: usize) -> Result<Vec<(Bytes, Bytes)>, BucketError> {
        let rows = self.rows.next_batch(max_entries).await?;
        let mut keys: Bytes = rows.iter().flat_map(|(id, _)| key::row(self.storage, RowId(*id))).collect();
        Ok(rows.into_iter().map(|(_, row)| (keys.split_to(size_of::<u128>()), row)).collect())
    }
}

/// Scans of consecutive ranges, in ascending order of range.
struct Parts {
    parts: VecDeque<Box<dyn BaseScan>>,
    direction: Direction,
}

#[async_trait]
impl BaseScan for Parts {
    async fn next_batch(&mut self, max_entries: usize) -> Result<Vec<(Bytes, Bytes)>, BucketError> {
        while !self.parts.is_empty() {
            let current = if self.direction == Direction::Forward { 0 } else { self.parts.len() - 1 };
            let batch = self.parts[current].next_batch(max_entries).await?;
            if !batch.is_empty() {
                return Ok(batch);
            }
            self.parts.remove(current);
        }
        Ok(Vec::new())
    }
}
