//! The log as the other services see it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tarn_format::{DatabaseId, Epoch, Generation, Lsn, Publication, Record};
use tarn_platform::cluster::group::Stint;
use tarn_platform::cluster::{HolderId, Seat};
use tarn_platform::log::{Append, Chore, Claim, Lease, LogError, Progress, StreamStatus};
use tarn_platform::{Bucket, Clock, Log, LogUpkeep};
use tokio::sync::{Notify, mpsc, watch};

use crate::appender::Queued;
use crate::chores::Chores;
use crate::holds::{Reader, THIS_PROCESS};
use crate::journal::Supply;
use crate::raft::{self, Leadership, Raft};
use crate::state::{Command, Life, Outcome, State};
use crate::streams::Streams;
use crate::{Halt, Limits, tenure};

/// How soon a caller who waits for the archive asks again, in case its records were still on their way to the disk.
pub(crate) const ARCHIVE_NUDGE: Duration = Duration::from_millis(20);
/// How long a read replica is kept waiting for more records.
pub(crate) const TAIL_WAIT: Duration = Duration::from_secs(4);

/// Dropping it stops the log as a crash would.
pub struct WalService {
    pub(crate) node: Arc<Node>,
    /// Unbounded, but each append has a transaction waiting for it.
    pub(crate) appends: mpsc::UnboundedSender<Queued>,
}

/// What the leader's tasks share.
pub(crate) struct Node {
    pub raft: Raft,
    pub leadership: Leadership,
    pub streams: Arc<Mutex<Streams>>,
    pub supply: watch::Receiver<Supply>,
    pub bucket: Bucket,
    pub clock: Clock,
    pub limits: Limits,
    /// While it lasts, no other deployment has the bucket.
    pub tenure: Lease,
    /// The lease of the compute node in this process, which only a halt can end.
    pub lease: Arc<Lease>,
    pub halt: Halt,
    pub archive_wanted: Notify,
    /// Signalled after each archive object and each heartbeat.
    pub progressed: watch::Sender<()>,
    pub chores: Chores,
}

impl Node {
    pub(crate) async fn propose(&self, command: Command) -> Outcome {
        self.propose_all(vec![command]).await?.1.remove(0)
    }

    /// Whatever makes raft refuse an entry also ends the leader's work.
    pub(crate) async fn propose_all(&self, commands: Vec<Command>) -> Result<(u64, Vec<Outcome>), LogError> {
        let proposal = raft::propose(&self.raft, self.leadership, commands);
        self.unless_halted(proposal).await?.inspect_err(|error| self.halt.raise(error))
    }

    pub(crate) fn ask_for(&self, database: DatabaseId, chore: Chore) {
        self.chores.add(database, chore);
    }

    pub(crate) async fn evict(&self, holder: HolderId) -> Result<(), LogError> {
        let loosened: Vec<_> = {
            let state = &self.streams.lock().state;
            state.holds.pinned_by(holder).filter(|database| lets_a_base_go(state, *database, &[])).collect()
        };
        self.propose(Command::Evict(holder)).await?;
        loosened.into_iter().for_each(|database| self.ask_for(database, Chore::Collect));
        Ok(())
    }

    /// Why appends must wait, if they must.
    pub(crate) fn obstacle(&self) -> Option<&'static str> {
        if self.supply.borrow().disk_full.is_some() {
            Some("the log's disk is full")
        } else if !self.tenure.is_valid() {
            Some("heartbeats are not reaching the bucket")
        } else if self.streams.lock().state.unarchived_bytes >= self.limits.max_unarchived_bytes {
            Some("too much of the log is not yet in the bucket")
        } else {
            None
        }
    }

    async fn unless_halted<T>(&self, work: impl Future<Output = T>) -> Result<T, LogError> {
        self.halt.unless_raised(work).await.map_err(LogError::Unavailable)
    }

    async fn archive_until(&self, is_done: impl Fn(&State) -> Result<bool, LogError>) -> Result<(), LogError> {
        let mut progressed = self.progressed.subscribe();
        while !is_done(&self.streams.lock().state)? {
            self.archive_wanted.notify_one();
            self.unless_halted(tokio::time::timeout(ARCHIVE_NUDGE, progressed.changed())).await?.ok();
        }
        Ok(())
    }
}

impl WalService {
    /// Why commits are waiting or refused, if they are.
    pub fn trouble(&self) -> Option<String> {
        self.node.halt.reason().or_else(|| self.node.obstacle().map(str::to_owned))
    }

    /// Resolves when the log stops by itself: its disk failed, or another deployment took over.
    pub async fn halted(&self) -> String {
        self.node.halt.raised().await
    }

    /// Archives everything, stops, and lets another deployment have the bucket at once.
    pub async fn shutdown(&self) -> Result<(), LogError> {
        self.node.archive_until(|state| Ok(state.is_archived())).await?;
        self.node.halt.raise("it has been shut down");
        Ok(tenure::release(&self.node).await?)
    }

    pub(crate) fn queue(&self, append: Append, stint: Option<Stint>) -> BoxFuture<'static, Result<(), LogError>> {
        let ((queued, outcome), halt) = (Queued::new(append, stint), self.node.halt.clone());
        self.appends.send(queued).ok();
        Box::pin(async move {
            outcome.await.unwrap_or_else(|_| Err(LogError::Unavailable(halt.reason().unwrap_or_default())))
        })
    }

    pub(crate) async fn claim_for(
        &self,
        database: DatabaseId,
        right: Option<(Seat, HolderId)>,
    ) -> Result<Claim, LogError> {
        Ok(self.node.propose(Command::Claim(database, right)).await?.expect("an accepted claim has an outcome"))
    }

    pub(crate) async fn set_pins(
        &self,
        database: DatabaseId,
        epoch: Epoch,
        holder: HolderId,
        in_use: Vec<Generation>,
    ) -> Result<(), LogError> {
        self.repin(database, in_use, |in_use| Command::Pin { database, epoch, holder, in_use }).await
    }

    pub(crate) async fn follow_for(&self, database: DatabaseId, reader: Reader) -> Result<Claim, LogError> {
        Ok(self.node.propose(Command::Follow(database, reader)).await?.expect("it is answered as a claim is"))
    }

    pub(crate) async fn set_reader_pins(
        &self,
        database: DatabaseId,
        reader: Reader,
        in_use: Vec<Generation>,
    ) -> Result<(), LogError> {
        self.repin(database, in_use, |in_use| Command::PinForReader(database, reader, in_use)).await
    }

    async fn repin(
        &self,
        database: DatabaseId,
        in_use: Vec<Generation>,
        command: impl FnOnce(Vec<Generation>) -> Command,
    ) -> Result<(), LogError> {
        let is_looser = lets_a_base_go(&self.node.streams.lock().state, database, &in_use);
        self.node.propose(command(in_use)).await?;
        if is_looser {
            self.node.ask_for(database, Chore::Collect);
        }
        Ok(())
    }

    async fn retire(&self, database: DatabaseId, life: Life) -> Result<(), LogError> {
        if self.node.streams.lock().state.head(database).life < life {
            self.node.propose(Command::Retire(database, life)).await?;
        }
        Ok(())
    }
}

fn lets_a_base_go(state: &State, database: DatabaseId, in_use: &[Generation]) -> bool {
    let current = state.head(database).generation();
    state.holds.pins(database).any(|generation| generation < current && !in_use.contains(&generation))
}

impl Drop for WalService {
    fn drop(&mut self) {
        self.node.halt.raise("it has been dropped");
    }
}

#[async_trait]
impl Log for WalService {
    async fn claim(&self, database: DatabaseId, _: Seat) -> Result<Claim, LogError> {
        self.claim_for(database, None).await
    }

    fn append(&self, append: Append) -> BoxFuture<'static, Result<(), LogError>> {
        self.queue(append, None)
    }

    fn check_writable(&self) -> Result<(), LogError> {
        self.node.supply.borrow().disk_full.clone().map_or(Ok(()), |cause| Err(LogError::DiskFull(cause)))
    }

    async fn read(&self, database: DatabaseId, after: Lsn, max_bytes: usize) -> Result<Vec<Record>, LogError> {
        self.node.read(database, after, max_bytes).await
    }

    fn watch(&self, database: DatabaseId) -> watch::Receiver<StreamStatus> {
        self.node.streams.lock().watch(database)
    }

    fn lease(&self) -> Arc<Lease> {
        self.node.lease.clone()
    }

    async fn pin(&self, database: DatabaseId, epoch: Epoch, in_use: Vec<Generation>) -> Result<(), LogError> {
        self.set_pins(database, epoch, THIS_PROCESS, in_use).await
    }

    async fn follow(&self, database: DatabaseId, reader: u64) -> Result<Claim, LogError> {
        self.follow_for(database, (THIS_PROCESS, reader)).await
    }

    async fn pin_for_reader(&self, database: DatabaseId, reader: u64, in_use: Vec<Generation>) -> Result<(), LogError> {
        self.set_reader_pins(database, (THIS_PROCESS, reader), in_use).await
    }

    async fn tail(&self, database: DatabaseId, after: Lsn, max_bytes: usize) -> Result<(Vec<Record>, Lsn), LogError> {
        let end = |state: &State| state.head(database).check_live().map(|()| state.head(database).last);
        let growth = {
            let mut streams = self.node.streams.lock();
            let may_grow_here = streams.state.lanes.stint(database).is_none();
            (end(&streams.state)? <= after && may_grow_here).then(|| streams.watch_tail(database))
        };
        if let Some(mut growth) = growth {
            self.node.unless_halted(tokio::time::timeout(TAIL_WAIT, growth.changed())).await?.ok();
        }
        let last = end(&self.node.streams.lock().state)?;
        // A leader that was deposed may know of less than the reader has.
        Ok((if after < last { self.read(database, after, max_bytes).await? } else { Vec::new() }, last))
    }

    async fn checkpoint(&self, database: DatabaseId, through: Lsn) -> Result<Option<Publication>, LogError> {
        let is_archived =
            |state: &State| state.head(database).check_live().map(|()| state.archive.head(database).last >= through);
        self.node.archive_until(is_archived).await?;
        let mut status = self.watch(database);
        loop {
            let head = self.node.streams.lock().state.head(database).clone();
            head.check_live()?;
            if head.folded() >= through {
                return Ok(head.publication);
            }
            self.node.ask_for(database, Chore::Fold);
            let changed = tokio::time::timeout(self.node.limits.archive_interval, status.changed());
            self.node.unless_halted(changed).await?.ok();
        }
    }

    async fn compact(&self, database: DatabaseId) -> Result<(), LogError> {
        self.node.ask_for(database, Chore::Compact);
        Ok(())
    }
}

#[async_trait]
impl LogUpkeep for WalService {
    async fn next_chore(&self) -> Result<(DatabaseId, Chore), LogError> {
        self.node.unless_halted(self.node.chores.next(|_| true)).await
    }

    async fn progress(&self, database: DatabaseId) -> Result<Progress, LogError> {
        if self.node.halt.reason().is_some() || !self.node.tenure.is_valid() {
            return Err(LogError::Unavailable(self.trouble().unwrap_or_default()));
        }
        let streams = self.node.streams.lock();
        streams.state.head(database).check_kept()?;
        Ok(streams.progress(database))
    }

    async fn publish(&self, database: DatabaseId, publication: Publication) -> Result<(), LogError> {
        self.node.propose(Command::Publish(database, publication)).await.map(drop)
    }

    async fn collected(&self, database: DatabaseId, releases: u64) -> Result<(), LogError> {
        if self.node.streams.lock().state.head(database).past.awaits_collection(releases) {
            self.node.propose(Command::Collected { database, releases }).await?;
        }
        Ok(())
    }

    async fn set_window(&self, database: DatabaseId, window: Duration) -> Result<(), LogError> {
        let window_us = window.as_micros().try_into().unwrap_or(i64::MAX);
        if self.node.streams.lock().state.head(database).past.window_us != window_us {
            self.node.propose(Command::SetWindow { database, window_us }).await?;
        }
        Ok(())
    }

    async fn find_commit(&self, database: DatabaseId, at_us: i64) -> Result<Lsn, LogError> {
        self.node.find_commit(database, at_us).await
    }

    async fn fork(&self, branch: DatabaseId, parent: DatabaseId, through: Option<Lsn>) -> Result<(), LogError> {
        self.node.propose(Command::Fork { branch, parent, through }).await.map(drop)
    }

    async fn detach(&self, branch: DatabaseId) -> Result<(), LogError> {
        self.node.propose(Command::Detach(branch)).await.map(drop)
    }

    async fn seal(&self, database: DatabaseId) -> Result<(), LogError> {
        self.retire(database, Life::Sealed).await
    }

    async fn archive(&self) -> Result<(), LogError> {
        let accepted = self.node.streams.lock().state.applied_index;
        self.node.archive_until(|state| Ok(state.is_archived() || state.archive.through_index >= accepted)).await
    }

    async fn drop_stream(&self, database: DatabaseId) -> Result<(), LogError> {
        self.retire(database, Life::Dropped).await
    }

    async fn erased(&self, database: DatabaseId) -> Result<(), LogError> {
        self.retire(database, Life::Erased).await
    }
}
