//! Folds the log into bases in the bucket, Parquet included, compacts them, and deletes what nothing pins.
//!
//! The log says what is due. Each database with something to do gets a [`worker`], which ends when it goes quiet, so
//! an idle database costs nothing. All of it runs on threads that give way to queries.

mod budget;
mod collect;
mod compaction;
mod fold;
mod iceberg;
mod inherit;
mod retired;
mod tables;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tarn_format::{DatabaseId, FormatError, Lsn};
use tarn_platform::log::{Chore, LogError};
use tarn_platform::runtime::{Priority, ServiceThread};
use tarn_platform::{Bucket, BucketError, Control, LogUpkeep};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};

use crate::budget::Folds;
use crate::iceberg::DatabaseIndex;

/// These bound the node's memory.
const CONCURRENT_COMPACTIONS: usize = 2;
const CONCURRENT_COLLECTIONS: usize = 8;

#[derive(Clone, Debug)]
pub struct Delays {
    /// How long an object outlives its last pin, for the sake of a reader whose claim was just replaced.
    pub deletion: Duration,
    /// How long a quiet database stays open.
    pub close: Duration,
}

impl Default for Delays {
    fn default() -> Self {
        Self { deletion: Duration::from_secs(20), close: Duration::from_secs(3) }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct FoldLimits {
    /// A table gets Parquet once it has this many rows.
    pub parquet_min_rows: u64,
    /// The most rows in a file.
    pub parquet_file_rows: u64,
    /// SlateDB flushes at this size. A fold holds a few times as much in memory.
    pub memtable_bytes: usize,
}

impl Default for FoldLimits {
    fn default() -> Self {
        Self { parquet_min_rows: 50_000, parquet_file_rows: 1 << 20, memtable_bytes: 24 << 20 }
    }
}

/// Dropping it abandons whatever is under way, which is always safe: nothing counts until it is published.
pub struct StorageNode {
    databases: Arc<DatabaseIndex>,
    _threads: Vec<ServiceThread>,
}

struct Node {
    log: Arc<dyn LogUpkeep>,
    bucket: Bucket,
    delays: Delays,
    limits: FoldLimits,
    databases: Arc<DatabaseIndex>,
    folds: Arc<Folds>,
    compactions: Semaphore,
    collections: Semaphore,
    compaction_runtime: Handle,
    workers: Mutex<HashMap<DatabaseId, mpsc::UnboundedSender<Chore>>>,
}

#[derive(Debug, thiserror::Error)]
enum StorageError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Bucket(#[from] BucketError),
    #[error(transparent)]
    SlateDb(#[from] slatedb::Error),
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error("an Iceberg manifest could not be encoded: {0}")]
    Avro(#[from] apache_avro::Error),
    #[error("the base's files hold the log up to {stored}, outside {published} to {archived}")]
    Mismatch { stored: Lsn, published: Lsn, archived: Lsn },
}

impl StorageNode {
    pub fn start(log: Arc<dyn LogUpkeep>, bucket: Bucket, delays: Delays) -> std::io::Result<Self> {
        Self::start_with(log, bucket, delays, FoldLimits::default())
    }

    pub fn start_with(
        log: Arc<dyn LogUpkeep>,
        bucket: Bucket,
        delays: Delays,
        limits: FoldLimits,
    ) -> std::io::Result<Self> {
        let folding = ServiceThread::spawn("tarn-fold", Priority::Low)?;
        let compacting = ServiceThread::spawn("tarn-compact", Priority::Lowest)?;
        let node = Self::start_on([folding.handle(), compacting.handle()], log, bucket, delays, limits);
        Ok(Self { _threads: vec![folding, compacting], ..node })
    }

    /// Its work lasts as long as those runtimes do.
    pub fn start_on(
        [folding, compacting]: [&Handle; 2],
        log: Arc<dyn LogUpkeep>,
        bucket: Bucket,
        delays: Delays,
        limits: FoldLimits,
    ) -> Self {
        let databases = Arc::new(DatabaseIndex::default());
        folding.spawn(dispatch(Arc::new(Node {
            log,
            bucket,
            delays,
            limits,
            databases: databases.clone(),
            folds: Folds::new(),
            compactions: Semaphore::new(CONCURRENT_COMPACTIONS),
            collections: Semaphore::new(CONCURRENT_COLLECTIONS),
            compaction_runtime: compacting.clone(),
            workers: Mutex::default(),
        })));
        Self { databases, _threads: Vec::new() }
    }

    /// From now on, folds keep the bucket's index of database names current. Only the first call counts.
    pub fn take_names_from(&self, control: Arc<dyn Control>) {
        self.databases.control.get_or_init(|| control);
    }
}

async fn dispatch(node: Arc<Node>) {
    while let Ok((database, chore)) = node.log.next_chore().await {
        let mut workers = node.workers.lock();
        if workers.get(&database).is_none_or(|worker| worker.send(chore).is_err()) {
            let (worker, chores) = mpsc::unbounded_channel();
            worker.send(chore).expect("the receiver is alive");
            workers.insert(database, worker);
            tokio::spawn(worker::work(node.clone(), database, chores));
        }
    }
}
