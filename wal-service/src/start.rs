//! Opens a log's disk, and takes up the leader's work: from that disk if it has begun, and from the bucket otherwise.

use std::sync::Arc;

use parking_lot::Mutex;
use tarn_platform::cluster::group::ReplicaId;
use tarn_platform::log::{Lease, LogError};
use tarn_platform::{Bucket, BucketError, Clock};
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc, watch};
use uuid::Uuid;

use crate::disk::{Disk, Shelf};
use crate::holds::THIS_PROCESS;
use crate::journal::{JournalError, Supply};
use crate::raft::{self, Leadership, LogStore, Machine, Peers, Raft, SOLE_VOTER};
use crate::service::{Node, WalService};
use crate::state::Command;
use crate::streams::Streams;
use crate::{Halt, Limits, appender, archive, housekeeping, identity, tenure};

#[derive(Clone)]
pub struct Setup {
    /// No other process may be using it.
    pub disk: Arc<dyn Disk>,
    pub bucket: Bucket,
    pub clock: Clock,
    pub limits: Limits,
    /// Runs the archiver and the heartbeat, so that commits never wait behind them.
    pub background: Handle,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error(transparent)]
    Bucket(#[from] BucketError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("the data folder belongs to another bucket; give the --store it was used with, or an empty --data")]
    OtherBucket,
    #[error("the bucket is in use by another deployment; stop that one first, or give another --store")]
    BucketInUse,
    #[error(
        "another deployment has taken over the bucket and replaced this one; to use it here again, give an empty --data"
    )]
    Replaced,
    #[error("the bucket has commits that the data folder lacks, so the folder is an old copy; give an empty --data")]
    StaleData,
    #[error("the bucket has lost object {sequence} of the log's archive")]
    ArchiveLost { sequence: u64 },
    #[error("the data folder was made by `{0}`; stop that cleanly, which fills the bucket, and give an empty --data")]
    OtherTopology(&'static str),
}

/// What a member of the group has, whether or not it leads.
pub(crate) struct Member {
    pub setup: Setup,
    pub raft: Raft,
    pub streams: Arc<Mutex<Streams>>,
    pub supply: watch::Receiver<Supply>,
    pub halt: Halt,
}

impl WalService {
    /// Starts a log with one voter. Raft and the disk run on the calling runtime, which is best a thread of their own.
    pub async fn start(setup: Setup) -> Result<Self, StartError> {
        let halt = Halt::default();
        let started = halt.unless_raised(start_alone(setup, halt.clone())).await;
        started
            .unwrap_or_else(|reason| Err(LogError::Unavailable(reason).into()))
            .inspect_err(|error| halt.raise(error))
    }
}

async fn start_alone(setup: Setup, halt: Halt) -> Result<WalService, StartError> {
    if !Shelf::numbers_in(&*setup.disk).await.map_err(JournalError::from)?.is_empty() {
        return Err(StartError::OtherTopology("tarn wal"));
    }
    let identity = identity::read_or_create(&*setup.disk).await?;
    let member = Member::open(setup, identity, SOLE_VOTER, Peers::none(), halt.clone()).await?;
    let leadership = raft::elect_sole_voter(&member.raft).await?;
    let service = member.lead(leadership, halt).await?;
    member.keep_bucket(&service.node, identity).await.inspect_err(|error| service.node.halt.raise(error))?;
    Ok(service)
}

impl Member {
    pub(crate) async fn open(
        setup: Setup,
        identity: Uuid,
        id: ReplicaId,
        peers: Peers,
        halt: Halt,
    ) -> Result<Self, StartError> {
        let store = LogStore::open(setup.disk.clone(), identity.as_u128(), setup.limits.segment_bytes, &halt).await?;
        let (streams, supply) = (Arc::new(Mutex::new(Streams::new(setup.limits.max_unfolded_bytes))), store.supply());
        let raft = raft::start(id, peers, store.clone(), Machine::new(streams.clone(), store)).await?;
        tokio::spawn(stop_on_halt(raft.clone(), halt.clone()));
        let purging = housekeeping::purge_forever(raft.clone(), streams.clone(), supply.clone(), halt.clone());
        halt.spawn_on(&setup.background, purging);
        Ok(Self { setup, raft, streams, supply, halt })
    }

    /// Serves until `halt` is raised, which must be no later than when the leadership ends. Appends wait for a tenure.
    pub(crate) async fn lead(&self, leadership: Leadership, halt: Halt) -> Result<WalService, StartError> {
        let Setup { bucket, clock, limits, .. } = &self.setup;
        let (appends, queue) = mpsc::unbounded_channel();
        let node = Arc::new(Node {
            raft: self.raft.clone(),
            leadership,
            streams: self.streams.clone(),
            supply: self.supply.clone(),
            bucket: bucket.uncached(),
            limits: limits.clone(),
            tenure: Lease::new(clock.clone()),
            lease: Arc::new(Lease::new(clock.clone())),
            clock: clock.clone(),
            halt: halt.clone(),
            archive_wanted: Notify::new(),
            progressed: self.streams.lock().progressed.clone(),
            chores: Default::default(),
        });
        node.lease.extend(std::time::Duration::MAX);
        tokio::spawn(revoke_on_halt(node.lease.clone(), halt.clone()));
        // It also waits until every earlier entry is applied.
        node.propose(Command::Evict(THIS_PROCESS)).await?;
        halt.spawn_on(&Handle::current(), appender::append_forever(node.clone(), queue));
        Ok(WalService { node, appends })
    }

    /// The work that only a first group has.
    pub(crate) async fn keep_bucket(&self, node: &Arc<Node>, log: Uuid) -> Result<(), StartError> {
        join_bucket(node, log).await?;
        let (halt, background) = (&node.halt, &self.setup.background);
        halt.spawn_on(background, archive::archive_forever(node.clone()));
        halt.spawn_on(background, tenure::beat_forever(node.clone()));
        halt.spawn_on(background, housekeeping::ask_for_chores_forever(node.clone()));
        halt.spawn_on(background, housekeeping::expire_forever(node.clone()));
        halt.spawn_on(background, housekeeping::sweep_forever(node.clone()));
        Ok(())
    }
}

async fn join_bucket(node: &Node, log: Uuid) -> Result<(), StartError> {
    let incarnation = node.streams.lock().state.archive.incarnation;
    if incarnation > 0 {
        tenure::check_holder(&node.bucket, log, incarnation).await?;
        archive::catch_up(node).await?;
    } else {
        let incarnation = tenure::claim(&node.bucket, log, &node.limits).await?;
        node.propose(Command::Begin(archive::take_over(&node.bucket, incarnation).await?)).await?;
    }
    tenure::beat(node).await
}

async fn stop_on_halt(raft: Raft, halt: Halt) {
    halt.raised().await;
    raft.shutdown().await.ok();
}

async fn revoke_on_halt(lease: Arc<Lease>, halt: Halt) {
    halt.raised().await;
    lease.lose();
}
