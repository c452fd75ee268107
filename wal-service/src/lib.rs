//! The commit log: files, raft, fencing and the archive.
//!
//! An append is acknowledged once it is synced to the [`journal`] and accepted by the replicated [`state`], which
//! fences old writers. The [`archive`] copies accepted records to the bucket every few seconds, and only then may the
//! journal forget them. [`tenure`] keeps a second deployment off the bucket.
//!
//! A [`WalService`] is the leader's work. With one voter it lasts as long as the process, and is called directly. In a
//! cluster each replica of a [`Host`] starts one whenever it is elected, and the other services use a [`LogClient`].
//! A large cluster spreads its commits over further groups, the [`lanes`].

mod appender;
mod archive;
mod chores;
mod disk;
mod holds;
mod host;
mod housekeeping;
mod identity;
mod journal;
mod lanes;
mod past;
mod raft;
mod reading;
mod remote;
mod replica;
mod service;
mod start;
mod state;
mod streams;
mod tenure;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

pub use disk::{Disk, DiskFile, LocalDisk};
pub use host::Host;
pub use remote::{ClientSetup, Directory, LogClient};
pub use service::WalService;
pub use start::{Setup, StartError};

/// The log's sizes and intervals. Tests shrink them.
#[derive(Clone, Debug)]
pub struct Limits {
    /// The size of each log file. An existing log must be opened with the size it was made with.
    pub segment_bytes: usize,
    /// The longest that a commit stays only on the log's disk while the bucket is up.
    pub archive_interval: Duration,
    /// Past this much unarchived log, appends wait.
    pub max_unarchived_bytes: u64,
    /// A database is folded once its oldest unfolded record is this old, or this much is unfolded.
    pub fold_after: Duration,
    pub fold_after_bytes: u64,
    /// Past this much unfolded log, a database's writer is asked to wait.
    pub max_unfolded_bytes: u64,
    pub heartbeat_interval: Duration,
    /// How long after a heartbeat was sent this deployment goes on committing.
    pub tenure: Duration,
    /// How old a heartbeat must be for another deployment to take over. It exceeds `tenure` by a safety margin.
    pub takeover_after: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            segment_bytes: 8 << 20,
            archive_interval: Duration::from_secs(2),
            max_unarchived_bytes: 256 << 20,
            fold_after: Duration::from_secs(30),
            fold_after_bytes: 32 << 20,
            max_unfolded_bytes: 192 << 20,
            heartbeat_interval: Duration::from_secs(4),
            tenure: Duration::from_secs(23),
            takeover_after: Duration::from_secs(27),
        }
    }
}

/// The first reason why the log, or one term of leading it, stopped. It never starts again.
#[derive(Clone, Debug, Default)]
struct Halt(Arc<watch::Sender<Option<String>>>);

impl Halt {
    fn raise(&self, reason: impl ToString) {
        self.0.send_modify(|first| _ = first.get_or_insert_with(|| reason.to_string()));
    }

    fn reason(&self) -> Option<String> {
        self.0.borrow().clone()
    }

    async fn raised(&self) -> String {
        self.0.subscribe().wait_for(Option::is_some).await.ok();
        self.reason().unwrap_or_default()
    }

    /// Runs `work` until it ends or the log stops.
    async fn unless_raised<T>(&self, work: impl Future<Output = T>) -> Result<T, String> {
        tokio::select! {
            biased;
            reason = self.raised() => Err(reason),
            output = work => Ok(output),
        }
    }

    fn spawn_on(&self, runtime: &tokio::runtime::Handle, work: impl Future<Output = ()> + Send + 'static) {
        let (halt, mut task) = (self.clone(), runtime.spawn(work));
        runtime.spawn(async move {
            match halt.unless_raised(&mut task).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => halt.raise(format_args!("a task of the log failed: {error}")),
                Err(_) => task.abort(),
            }
        });
    }
}
