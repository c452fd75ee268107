//! How the other services reach the log.
//!
//! Every method may be called, and its future polled, from any thread and runtime.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tarn_format::{DatabaseId, Epoch, Generation, Lsn, Publication, Record};
use tokio::sync::watch;

use crate::{BucketError, Clock};

/// The log as a database's writer sees it.
#[async_trait]
pub trait Log: Send + Sync {
    /// Makes the caller the database's only writer, and pins the base it returns and every later one.
    /// A database that the log has not seen is empty.
    async fn claim(&self, database: DatabaseId) -> Result<Claim, LogError>;

    /// Queues the records *during the call*, which never blocks, and resolves once they are durable.
    ///
    /// Appends take effect in the order of the calls, so a writer calls this inside its critical section without
    /// waiting for earlier appends: everything queued during one flush shares the next. If one is durable, so are all
    /// before it; if one fails, so do all after it. Dropping the future cancels nothing. While the bucket is down or
    /// the disk is full, the future waits.
    fn append(&self, append: Append) -> BoxFuture<'static, Result<(), LogError>>;

    /// Fails while the log knows that an append would wait for an operator. A writer that asks before it assigns an
    /// LSN can roll back cleanly instead.
    fn check_writable(&self) -> Result<(), LogError> {
        Ok(())
    }

    /// The records `after + 1`, `after + 2`, …: about `max_bytes` of them, and none only at the end of the log.
    /// `after` must not be older than a pinned base.
    async fn read(&self, database: DatabaseId, after: Lsn, max_bytes: usize) -> Result<Vec<Record>, LogError>;

    /// Changes at each claim and publication, and when `folding_lags` does; not at each append.
    fn watch(&self, database: DatabaseId) -> watch::Receiver<StreamStatus>;

    /// This node's lease, to check at every snapshot.
    fn lease(&self) -> Arc<Lease>;

    /// Replaces the writer's pins. The bases in `in_use` and all that are newer than the newest of them stay
    /// readable, as do the runs named by records after the oldest. Generation 0 is the empty base, and an
    /// empty list pins nothing.
    async fn pin(&self, database: DatabaseId, epoch: Epoch, in_use: Vec<Generation>) -> Result<(), LogError>;

    /// Archives and folds at once, and returns when a base that holds `through` is published. `None` is the empty
    /// base, which holds LSN 0. A writer whose delta grows large also calls this, in the background.
    async fn checkpoint(&self, database: DatabaseId, through: Lsn) -> Result<Option<Publication>, LogError>;

    /// Gives up a claim and its pins.
    async fn release(&self, database: DatabaseId, epoch: Epoch) -> Result<(), LogError>;
}

/// The log as the storage node and control see it.
#[async_trait]
pub trait LogUpkeep: Log {
    /// Waits until some database needs the storage node. The same chore may come more than once.
    async fn next_chore(&self) -> Result<(DatabaseId, Chore), LogError>;

    /// Fails unless this deployment is sure that it still holds the bucket.
    async fn progress(&self, database: DatabaseId) -> Result<Progress, LogError>;

    /// Makes a base the newest, unless one of its generation or later already is.
    async fn publish(&self, database: DatabaseId, publication: Publication) -> Result<(), LogError>;

    /// Ends a database's stream for good, and has its objects erased.
    async fn drop_stream(&self, database: DatabaseId) -> Result<(), LogError>;

    /// Reports that a dropped database's objects are gone.
    async fn erased(&self, database: DatabaseId) -> Result<(), LogError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Chore {
    Fold,
    /// Some base may have lost its last pin.
    Collect,
    /// The database was dropped, and the archive says so.
    Erase,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub incarnation: u64,
    /// The last record in the bucket. A base must not pass it, or losing the log's disks would fork history.
    pub archived: Lsn,
    pub publication: Option<Publication>,
    pub retention: Retention,
}

/// What must stay in the bucket. Whatever it gives up is never needed again, so a late copy is safe to act on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    /// This base and all later ones stay. It is never past the one that a start from the bucket alone would find.
    pub from: Generation,
    /// Older bases that are still being read.
    pub pinned: Vec<Generation>,
    /// Every record of an earlier epoch is in a base, so such an epoch's run that no record names never will be.
    pub settled_before: Epoch,
}

impl Retention {
    pub fn keeps(&self, generation: Generation) -> bool {
        generation >= self.from || self.pinned.contains(&generation)
    }

    pub fn oldest(&self) -> Generation {
        self.pinned.iter().copied().fold(self.from, Generation::min)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub epoch: Epoch,
    /// The newest base; `None` before the first fold.
    pub publication: Option<Publication>,
    pub last_lsn: Lsn,
}

/// Records that get the LSNs `previous + 1`, `previous + 2`, …
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Append {
    pub database: DatabaseId,
    pub epoch: Epoch,
    pub previous: Lsn,
    pub records: Vec<Record>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamStatus {
    /// The current writer's epoch. A writer that sees a later one than its own has been replaced.
    pub epoch: Epoch,
    pub publication: Option<Publication>,
    /// So much is unfolded that new writing transactions should wait until this clears.
    pub folding_lags: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum LogError {
    /// Nothing was written, and this writer can never write again.
    #[error("another writer took over the database at epoch {current}")]
    Fenced { current: Epoch },
    /// Nothing was written.
    #[error("the append does not follow the log, which ends at {last}")]
    OutOfOrder { last: Lsn },
    /// Nothing was written.
    #[error("the database was dropped")]
    Dropped,
    #[error("records up to {folded} are in a base and no longer in the log")]
    Trimmed { folded: Lsn },
    /// Nothing was written.
    #[error("the log's disk is full: {0}")]
    DiskFull(String),
    /// The outcome of an append is unknown. The writer closes the database and claims it again.
    #[error("the log is unavailable: {0}")]
    Unavailable(String),
}

impl From<BucketError> for LogError {
    fn from(error: BucketError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

/// The time until which no other node can own this node's databases, so that its snapshots are current.
#[derive(Debug)]
pub struct Lease {
    clock: Clock,
    expires_us: AtomicU64,
}

impl Lease {
    /// A lease that is not valid until it is extended.
    pub fn new(clock: Clock) -> Self {
        Self { clock, expires_us: AtomicU64::new(0) }
    }

    pub fn is_valid(&self) -> bool {
        (self.clock.monotonic().as_micros() as u64) < self.expires_us.load(Ordering::Acquire)
    }

    /// `until` is on the monotonic clock.
    pub fn extend(&self, until: Duration) {
        self.expires_us.store(until.as_micros().try_into().unwrap_or(u64::MAX), Ordering::Release);
    }

    pub fn revoke(&self) {
        self.expires_us.store(0, Ordering::Release);
    }
}
