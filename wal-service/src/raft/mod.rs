//! The raft group: its types, and how a sole voter starts.

mod log_store;
mod machine;
mod network;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use openraft::network::NetSnapshot;
use openraft::{BasicNode, Config, RaftNetworkFactory, ServerState, SnapshotPolicy};
use serde::{Deserialize, Serialize};
use tarn_platform::log::LogError;

use crate::state::{Command, Outcome};
pub(crate) use log_store::LogStore;
pub(crate) use machine::Machine;
pub use network::NoPeers;

const FIRST_VOTER: u64 = 1;

openraft::declare_raft_types!(
    pub Types: D = Commands, R = Vec<Outcome>,
);

pub(crate) type Raft = openraft::Raft<Types, Machine>;

/// One raft entry: everything that was queued while the previous one was being flushed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commands(pub(crate) Vec<Command>);

impl fmt::Display for Commands {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} commands", self.0.len())
    }
}

/// Returns once this node leads and has applied everything in its log.
pub(crate) async fn start<N>(network: N, store: LogStore, machine: Machine) -> Result<Raft, LogError>
where
    N: RaftNetworkFactory<Types, Network: NetSnapshot<Types, SnapshotData = bytes::Bytes>>,
{
    let config = Config {
        cluster_name: "tarn".into(),
        heartbeat_interval: 250,
        election_timeout_min: 750,
        election_timeout_max: 1500,
        // Only the archiver knows what may be forgotten.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // The commit index is not stored, so a restarted leader must learn it through an election.
        enable_leader_restore: Some(false),
        ..Config::default()
    };
    let config = Arc::new(config.validate().map_err(unavailable)?);
    let raft = Raft::new(FIRST_VOTER, config, network, store, machine).await.map_err(unavailable)?;
    let is_member = raft.with_raft_state(|state| state.membership_state.effective().voter_ids().count() > 0);
    if is_member.await.map_err(unavailable)? {
        raft.trigger().elect(false).await.map_err(unavailable)?;
    } else {
        raft.initialize(BTreeMap::from([(FIRST_VOTER, BasicNode::default())])).await.map_err(unavailable)?;
    }
    raft.wait(None).state(ServerState::Leader, "election").await.map_err(unavailable)?;
    propose(&raft, Vec::new()).await?;
    Ok(raft)
}

/// Returns an outcome for each command, once they are durable and applied.
pub(crate) async fn propose(raft: &Raft, commands: Vec<Command>) -> Result<Vec<Outcome>, LogError> {
    Ok(raft.client_write(Commands(commands)).await.map_err(unavailable)?.data)
}

/// Replaces the entries up to `archived_index` with a snapshot.
pub(crate) async fn purge(raft: &Raft, applied_index: u64, archived_index: u64) -> Result<(), LogError> {
    raft.trigger().snapshot().await.map_err(unavailable)?;
    let has_snapshot =
        |metrics: &openraft::RaftMetrics<Types>| metrics.snapshot.is_some_and(|id| id.index >= applied_index);
    raft.wait(None).metrics(has_snapshot, "snapshot").await.map_err(unavailable)?;
    raft.trigger().purge_log(archived_index).await.map_err(unavailable)
}

fn unavailable(error: impl ToString) -> LogError {
    LogError::Unavailable(error.to_string())
}
