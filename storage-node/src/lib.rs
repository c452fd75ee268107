//! Folds the log into bases in the bucket, compacts them, and deletes what nothing pins.
//!
//! The log says what is due. Each database with something to do gets a [`worker`], which ends when it goes quiet, so
//! an idle database costs nothing. All of it runs on threads that give way to queries.

mod collect;
mod compaction;
mod fold;
mod retired;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tarn_format::{DatabaseId, Lsn};
use tarn_platform::log::{Chore, LogError};
use tarn_platform::runtime::{Priority, ServiceThread};
use tarn_platform::{Bucket, BucketError, LogUpkeep};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};

/// Each may hold a few memtables, so these bound the node's memory.
const CONCURRENT_FOLDS: usize = 4;
const CONCURRENT_COMPACTIONS: usize = 2;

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

/// Dropping it abandons whatever is under way, which is always safe: nothing counts until it is published.
pub struct StorageNode {
    _threads: [ServiceThread; 2],
}

struct Node {
    log: Arc<dyn LogUpkeep>,
    bucket: Bucket,
    delays: Delays,
    folds: Semaphore,
    compactions: Semaphore,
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
    #[error("the base's files hold the log up to {stored}, outside {published} to {archived}")]
    Mismatch { stored: Lsn, published: Lsn, archived: Lsn },
}

impl StorageNode {
    pub fn start(log: Arc<dyn LogUpkeep>, bucket: Bucket, delays: Delays) -> std::io::Result<Self> {
        let folding = ServiceThread::spawn("tarn-fold", Priority::Low)?;
        let compacting = ServiceThread::spawn("tarn-compact", Priority::Lowest)?;
        folding.handle().spawn(dispatch(Arc::new(Node {
            log,
            bucket,
            delays,
            folds: Semaphore::new(CONCURRENT_FOLDS),
            compactions: Semaphore::new(CONCURRENT_COMPACTIONS),
            compaction_runtime: compacting.handle().clone(),
            workers: Mutex::default(),
        })));
        Ok(Self { _threads: [folding, compacting] })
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
