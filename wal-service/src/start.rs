//! Starts the log from its disk if that has one, and from the bucket alone otherwise.

use std::sync::Arc;

use openraft::RaftNetworkFactory;
use openraft::network::NetSnapshot;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tarn_format::Versioned;
use tarn_platform::log::{Lease, LogError};
use tarn_platform::{Bucket, BucketError, Clock};
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc, watch};
use uuid::Uuid;

use crate::disk::{Disk, create_whole};
use crate::journal::{JournalError, segment_numbers};
use crate::raft::{self, LogStore, Machine, Types};
use crate::service::{Node, WalService};
use crate::state::Command;
use crate::streams::Streams;
use crate::{Halt, Limits, appender, archive, housekeeping, tenure};

const IDENTITY_FILE: &str = "identity";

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
}

/// Tells this log from every other, in the bucket's claims and in the journal's checksums.
#[derive(Serialize, Deserialize)]
struct Identity(Uuid);

impl Versioned for Identity {
    const MAGIC: [u8; 4] = *b"TWID";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "the log's identity file";
}

impl WalService {
    /// Raft and the disk run on the calling runtime, which is best a thread of their own.
    pub async fn start<N>(setup: Setup, network: N) -> Result<Self, StartError>
    where
        N: RaftNetworkFactory<Types, Network: NetSnapshot<Types, SnapshotData = bytes::Bytes>>,
    {
        let halt = Halt::default();
        let started = halt.unless_raised(start(setup, network, halt.clone())).await;
        started
            .unwrap_or_else(|reason| Err(LogError::Unavailable(reason).into()))
            .inspect_err(|error| halt.raise(error))
    }
}

async fn start<N>(setup: Setup, network: N, halt: Halt) -> Result<WalService, StartError>
where
    N: RaftNetworkFactory<Types, Network: NetSnapshot<Types, SnapshotData = bytes::Bytes>>,
{
    let Setup { disk, bucket, clock, limits, background } = setup;
    let identity = read_or_create_identity(&*disk).await?;
    let store = LogStore::open(disk, identity.as_u128(), limits.segment_bytes, &halt).await?;
    let streams = Arc::new(Mutex::new(Streams::new(limits.max_unfolded_bytes)));
    let (appends, queue) = mpsc::unbounded_channel();
    let node = Arc::new(Node {
        supply: store.supply(),
        raft: raft::start(network, store.clone(), Machine::new(streams.clone(), store)).await?,
        streams,
        bucket: bucket.uncached(),
        limits,
        tenure: Lease::new(clock.clone()),
        lease: Arc::new(Lease::new(clock.clone())),
        clock,
        halt: halt.clone(),
        archive_wanted: Notify::new(),
        progressed: watch::Sender::new(()),
        chores: Mutex::default(),
        chore_added: Notify::new(),
    });
    node.lease.extend(std::time::Duration::MAX);
    tokio::spawn(stop_on_halt(node.clone()));
    join_bucket(&node, identity).await?;

    halt.spawn_on(&Handle::current(), appender::append_forever(node.clone(), queue));
    halt.spawn_on(&background, archive::archive_forever(node.clone()));
    halt.spawn_on(&background, tenure::beat_forever(node.clone()));
    halt.spawn_on(&background, housekeeping::ask_for_chores_forever(node.clone()));
    halt.spawn_on(&background, housekeeping::expire_forever(node.clone()));
    halt.spawn_on(&background, housekeeping::purge_forever(node.clone()));
    halt.spawn_on(&background, housekeeping::sweep_forever(node.clone()));
    Ok(WalService { node, appends })
}

async fn join_bucket(node: &Node, identity: Uuid) -> Result<(), StartError> {
    let incarnation = node.streams.lock().state.archive.incarnation;
    if incarnation > 0 {
        tenure::check_holder(&node.bucket, identity, incarnation).await?;
        archive::catch_up(node).await?;
    } else {
        let incarnation = tenure::claim(&node.bucket, identity, &node.limits).await?;
        node.propose(Command::Begin(archive::take_over(&node.bucket, incarnation).await?)).await?;
    }
    tenure::beat(node).await
}

async fn stop_on_halt(node: Arc<Node>) {
    node.halt.raised().await;
    node.lease.revoke();
    node.raft.shutdown().await.ok();
}

async fn read_or_create_identity(disk: &dyn Disk) -> Result<Uuid, JournalError> {
    if disk.list().await?.iter().any(|name| name == IDENTITY_FILE) {
        return Ok(Identity::unseal(&disk.read(IDENTITY_FILE).await?)?.0);
    }
    if !segment_numbers(disk).await?.is_empty() {
        return Err(JournalError::Damaged(format!("file {IDENTITY_FILE} is missing")));
    }
    let identity = Identity(Uuid::new_v4());
    create_whole(disk, IDENTITY_FILE, identity.seal().into()).await?;
    Ok(identity.0)
}
