//! A database's own log: the records that each fold took out of the shared archive.
//!
//! It lets the shared archive go while a reader of an older base still needs the records after it, and it is the
//! only place that remembers which runs were committed.

use object_store::path::Path;
use serde::{Deserialize, Serialize};
use tarn_format::{DatabaseId, Item, Lsn, Record, RunId, Versioned};

use crate::{Bucket, BucketError, layout};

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

    pub fn runs(&self) -> impl Iterator<Item = RunId> {
        self.records.iter().flat_map(Record::items).filter_map(|item| match item {
            Item::Run(run) => Some(run),
            _ => None,
        })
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
    pub run_count: u64,
}

impl StoredStretch {
    pub async fn read(&self, bucket: &Bucket) -> Result<Stretch, BucketError> {
        bucket.get_sealed(&self.path).await
    }
}

pub async fn write(bucket: &Bucket, database: DatabaseId, stretch: &Stretch) -> Result<(), BucketError> {
    let name = format!("{:020}-{:020}-{}", stretch.previous.0, stretch.last().0, stretch.runs().count());
    bucket.put(&layout::history(database).join(name), stretch.seal()).await
}

pub async fn list(bucket: &Bucket, database: DatabaseId) -> Result<Vec<StoredStretch>, BucketError> {
    let stored = bucket.list(&layout::history(database)).await?.into_iter().filter_map(|path| {
        let [previous, last, run_count] = layout::numbers(&path)?;
        Some(StoredStretch { path, previous: Lsn(previous), last: Lsn(last), run_count })
    });
    Ok(stored.collect())
}

/// Some of the records from `after + 1` on, or `None` if that one is no longer kept.
pub async fn read(bucket: &Bucket, database: DatabaseId, after: Lsn) -> Result<Option<Vec<Record>>, BucketError> {
    match list(bucket, database).await?.iter().find(|stored| (stored.previous..stored.last).contains(&after)) {
        Some(stored) => Ok(Some(stored.read(bucket).await?.into_records_after(after).collect())),
        None => Ok(None),
    }
}
