//! How the other services reach the log.
//!
//! Every method may be called, and its future polled, from any thread and runtime.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tarn_format::{DatabaseId, Epoch, Generation, Lsn, Publication, Record};
use tokio::sync::watch;

use crate::cluster::Seat;
use crate::cluster::group::Stint;
use crate::fair::Share;
use crate::{BucketError, Clock};

/// The log as a database's writer sees it.
#[async_trait]
pub trait Log: Send + Sync {
    /// Makes the caller the database's only writer, and pins the base it returns and every later one.
    /// A database that the log has not seen is empty. A caller in another process must hold the seat.
    async fn claim(&self, database: DatabaseId, seat: Seat) -> Result<Claim, LogError>;

    /// Queues the records *during the call*, which never blocks, and resolves once they are durable.
    ///
    /// A writer's appends take effect in the order of the calls, so it calls this inside its critical section without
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

    /// This node's lease, to take before a claim and to check at every snapshot. Once it is lost there is another.
    fn lease(&self) -> Arc<Lease>;

    /// Replaces the writer's pins. The bases in `in_use` and all that are newer than the newest of them stay
    /// readable, as do the runs named by records after the oldest. Generation 0 is the empty or inherited base, and an
    /// empty list pins nothing.
    async fn pin(&self, database: DatabaseId, epoch: Epoch, in_use: Vec<Generation>) -> Result<(), LogError>;

    /// As a claim, for a read replica: it pins the newest base and fences nobody. `reader` tells it from the others
    /// of this process. A sealed stream can be opened so too, though not tailed.
    async fn follow(&self, database: DatabaseId, reader: u64) -> Result<Claim, LogError>;

    /// As `pin`. After an empty list the reader must follow anew.
    async fn pin_for_reader(&self, database: DatabaseId, reader: u64, in_use: Vec<Generation>) -> Result<(), LogError>;

    /// As `read`, but at the end of the log it first waits a few seconds for more. It also tells where the log ends.
    async fn tail(&self, database: DatabaseId, after: Lsn, max_bytes: usize) -> Result<(Vec<Record>, Lsn), LogError>;

    /// Archives and folds at once, and returns when a base that holds `through` is published. `None` is the empty
    /// base, which holds LSN 0. A writer whose delta grows large also calls this, in the background.
    async fn checkpoint(&self, database: DatabaseId, through: Lsn) -> Result<Option<Publication>, LogError>;

    /// Asks for the files that hold a database's deleted rows to be merged. A later publication tells that they were.
    async fn compact(&self, database: DatabaseId) -> Result<(), LogError>;

    /// Gives up a claim and its pins.
    async fn release(&self, database: DatabaseId, epoch: Epoch) -> Result<(), LogError> {
        match self.pin(database, epoch, Vec::new()).await {
            // The claim has ended already.
            Err(LogError::Fenced { .. } | LogError::Dropped | LogError::Evicted) => Ok(()),
            outcome => outcome,
        }
    }
}

/// The log as the storage node and control see it.
#[async_trait]
pub trait LogUpkeep: Log {
    /// Waits until some database needs the storage node. The same chore may come more than once.
    async fn next_chore(&self) -> Result<(DatabaseId, Chore), LogError>;

    /// Fails unless this deployment is sure that it still holds the bucket, and the database is the caller's to keep.
    async fn progress(&self, database: DatabaseId) -> Result<Progress, LogError>;

    /// Makes a base the newest, unless one of its generation or later already is.
    async fn publish(&self, database: DatabaseId, publication: Publication) -> Result<(), LogError>;

    /// Reports a finished collection, with the `releases` of the progress that it acted on.
    async fn collected(&self, database: DatabaseId, releases: u64) -> Result<(), LogError>;

    /// Sets how long every commit stays within reach of [`LogUpkeep::fork`]. It is zero until then.
    async fn set_window(&self, database: DatabaseId, window: Duration) -> Result<(), LogError>;

    /// The last commit at or before a time. For a branch it is no earlier than the last that it inherited.
    async fn find_commit(&self, database: DatabaseId, at_us: i64) -> Result<Lsn, LogError>;

    /// Starts a new stream as `parent` was at a commit, or at its last. Nothing is copied: the parent keeps a base and
    /// the log up to there until the branch is erased or detached.
    async fn fork(&self, branch: DatabaseId, parent: DatabaseId, through: Option<Lsn>) -> Result<(), LogError>;

    /// Reports that no base which a branch keeps has a file of its ancestors.
    async fn detach(&self, branch: DatabaseId) -> Result<(), LogError>;

    /// Refuses every later claim and append. The stream can still be forked.
    async fn seal(&self, database: DatabaseId) -> Result<(), LogError>;

    /// Returns once everything accepted so far is in the bucket, but for commits that are still in a lane. Those of
    /// control never are, nor those that a fork has taken in.
    async fn archive(&self) -> Result<(), LogError>;

    /// Ends a database's stream for good, and has its objects erased, but for those that its branches still need.
    async fn drop_stream(&self, database: DatabaseId) -> Result<(), LogError>;

    /// Reports that a dropped database's objects are gone.
    async fn erased(&self, database: DatabaseId) -> Result<(), LogError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Chore {
    Fold,
    /// A writer needs the room that deleted rows take.
    Compact,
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
    pub lineage: Lineage,
    /// Counts the times that the retention has let go of something without a fold.
    pub releases: u64,
}

/// Where a branch's earlier records come from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// The parent first, each with the last record that is inherited from it.
    pub ancestors: Vec<(DatabaseId, Lsn)>,
}

impl Lineage {
    /// The ancestor that committed a record, and in whose folder its runs are. `None` for the database's own.
    pub fn author(&self, record: Lsn) -> Option<DatabaseId> {
        self.ancestors.iter().rfind(|(_, through)| record <= *through).map(|(ancestor, _)| *ancestor)
    }
}

/// A base that branches started from, with the records and runs after it that they share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loan {
    pub generation: Generation,
    pub after: Lsn,
    pub through: Lsn,
}

/// What must stay in the bucket. Whatever it gives up is never needed again, so a late copy is safe to act on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    /// This base and all later ones stay. It is never past the one that a start from the bucket alone would find.
    pub from: Generation,
    /// Older bases that are still being read, or serve the restore window. The log after them stays too.
    pub pinned: Vec<Generation>,
    pub loans: Vec<Loan>,
    /// Every record of an earlier epoch is in a base, so such an epoch's run that no record names never will be.
    pub settled_before: Epoch,
}

impl Retention {
    /// What stays of a dropped database, which will never be written or folded again.
    pub fn only(loans: Vec<Loan>) -> Self {
        let settled_before = Epoch { incarnation: u64::MAX, counter: 0 };
        Self { from: Generation(u64::MAX), pinned: Vec::new(), loans, settled_before }
    }

    pub fn is_only_loans(&self) -> bool {
        self.from == Generation(u64::MAX)
    }

    pub fn keeps(&self, generation: Generation) -> bool {
        let is_lent = self.loans.iter().any(|loan| loan.generation == generation);
        generation >= self.from || self.pinned.contains(&generation) || is_lent
    }

    pub fn oldest(&self) -> Generation {
        self.pinned.iter().copied().fold(self.from, Generation::min)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub epoch: Epoch,
    /// The newest base. Before the first fold it is `None`, or for a branch an ancestor's, as generation 0.
    pub publication: Option<Publication>,
    pub last_lsn: Lsn,
    pub lineage: Lineage,
}

/// Records that get the LSNs `previous + 1`, `previous + 2`, …
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Append {
    /// Appends are queued by tenant, so the tenant must be the same throughout an epoch.
    pub share: Share,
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
    #[error("that part of the database's history is no longer kept")]
    Expired,
    /// Nothing was written.
    #[error("the log's disk is full: {0}")]
    DiskFull(String),
    /// The outcome of an append is unknown. The writer closes the database and claims it again.
    #[error("the log is unavailable: {0}")]
    Unavailable(String),
    /// Nothing was written.
    #[error("this node has lost its lease")]
    Evicted,
    #[error("another storage node has taken over the database")]
    Reassigned,
    /// Nothing was written. The log's client follows it, to that lane or else to the first group.
    #[error("another of the log's groups takes the database's commits")]
    Elsewhere(Option<Stint>),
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
    is_lost: AtomicBool,
}

impl Lease {
    /// A lease that is not valid until it is extended.
    pub fn new(clock: Clock) -> Self {
        Self { clock, expires_us: AtomicU64::new(0), is_lost: AtomicBool::new(false) }
    }

    pub fn is_valid(&self) -> bool {
        (self.clock.monotonic().as_micros() as u64) < self.expires_us.load(Ordering::Acquire)
    }

    pub fn remaining(&self) -> Duration {
        Duration::from_micros(self.expires_us.load(Ordering::Acquire)).saturating_sub(self.clock.monotonic())
    }

    /// `until` is on the monotonic clock.
    pub fn extend(&self, until: Duration) {
        self.expires_us.store(until.as_micros().try_into().unwrap_or(u64::MAX), Ordering::Release);
    }

    /// Ends it for good.
    pub fn lose(&self) {
        self.is_lost.store(true, Ordering::Release);
        self.expires_us.store(0, Ordering::Release);
    }

    /// One that has merely run out may still be extended.
    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Ordering::Acquire)
    }
}
