//! A database's own log: the records that each fold took out of the shared archive.
//!
//! It lets the shared archive go while an older base's reader, a branch or the restore window still needs the records
//! after that base, and it is the only place that remembers which runs were committed.

use std::iter::repeat;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use tarn_format::{DatabaseId, Epoch, Item, Lsn, Record, RunId, Versioned};

use crate::{Bucket, BucketError, layout};

const CONCURRENT_REQUESTS: usize = 8;

/// Consecutive records of one database.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stretch {
    pub previous: Lsn,
    pub records: Vec<Record>,
}

impl Versioned for Stretch {
    const MAGIC: [u8; 4] = *b"TLOG";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "a stretch of archived log";
}

impl Stretch {
    pub fn last(&self) -> Lsn {
        Lsn(self.previous.0 + self.records.len() as u64)
    }

    /// Each with the LSN of the record that names it.
    fn runs(&self) -> impl Iterator<Item = (Lsn, RunId)> {
        let items =
            (self.previous.0 + 1..).zip(&self.records).flat_map(|(lsn, record)| record.items().zip(repeat(lsn)));
        items.filter_map(|(item, lsn)| if let Item::Run(run) = item { Some((Lsn(lsn), run)) } else { None })
    }

    pub fn into_records_after(self, after: Lsn) -> impl Iterator<Item = Record> {
        self.records.into_iter().skip(after.0.saturating_sub(self.previous.0) as usize)
    }
}

/// What a listing tells of a stored stretch. Stretches overlap where a fold was interrupted and done again.
#[derive(Debug)]
pub struct StoredStretch {
    pub path: Path,
    pub previous: Lsn,
    pub last: Lsn,
}

impl StoredStretch {
    pub async fn read(&self, bucket: &Bucket) -> Result<Stretch, BucketError> {
        bucket.get_sealed(&self.path).await
    }
}

/// An empty object whose name says which record committed a run, so that collection reads no stretch.
#[derive(Debug)]
pub struct RunMark {
    pub path: Path,
    pub lsn: Lsn,
    pub run: RunId,
}

pub async fn write(bucket: &Bucket, database: DatabaseId, stretch: &Stretch) -> Result<(), BucketError> {
    let marks: Vec<_> = stretch.runs().map(|(lsn, run)| layout::run_mark(database, lsn, run)).collect();
    let marking = stream::iter(marks).map(|path| async move { bucket.put(&path, Default::default()).await });
    marking.buffer_unordered(CONCURRENT_REQUESTS).try_collect::<()>().await?;
    let name = format!("{:020}-{:020}", stretch.previous.0, stretch.last().0);
    bucket.put(&layout::history(database).join(name), stretch.seal()).await
}

/// In order of their first records.
pub async fn list(bucket: &Bucket, database: DatabaseId) -> Result<Vec<StoredStretch>, BucketError> {
    let stored = bucket.list(&layout::history(database)).await?.into_iter().filter_map(|path| {
        let [previous, last] = layout::numbers(&path)?;
        Some(StoredStretch { path, previous: Lsn(previous), last: Lsn(last) })
    });
    Ok(stored.collect())
}

pub async fn list_runs(bucket: &Bucket, database: DatabaseId) -> Result<Vec<RunMark>, BucketError> {
    let marks = bucket.list(&layout::run_marks(database)).await?.into_iter().filter_map(|path| {
        let [lsn, incarnation, counter, sequence] = layout::numbers(&path)?;
        Some(RunMark { path, lsn: Lsn(lsn), run: RunId { epoch: Epoch { incarnation, counter }, sequence } })
    });
    Ok(marks.collect())
}

/// About `max_bytes` of the records from `after + 1` on, or `None` if that one is no longer kept. No stretch that
/// starts beyond `through` is read.
pub async fn read(
    bucket: &Bucket,
    database: DatabaseId,
    after: Lsn,
    through: Lsn,
    max_bytes: usize,
) -> Result<Option<Vec<Record>>, BucketError> {
    let (mut chain, mut reached) = (list(bucket, database).await?, after);
    chain.retain(|stored| {
        let continues = reached < through && (stored.previous..stored.last).contains(&reached);
        reached = if continues { stored.last } else { reached };
        continues
    });
    let reads = stream::iter(chain).map(|stored| async move { stored.read(bucket).await });
    let mut stretches = reads.buffered((max_bytes >> 20).clamp(1, CONCURRENT_REQUESTS));
    let (mut records, mut size_bytes) = (Vec::new(), 0);
    while size_bytes < max_bytes.max(1)
        && let Some(stretch) = stretches.try_next().await?
    {
        let new = stretch.into_records_after(Lsn(after.0 + records.len() as u64));
        records.extend(new.inspect(|record| size_bytes += record.bytes().len()));
    }
    Ok(Some(records).filter(|records| !records.is_empty()))
}
