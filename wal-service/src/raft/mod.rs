//! A raft group: its types and timing, and what only its leader may do.

mod log_store;
mod machine;
mod network;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{ClientWriteError, ForwardReason};
use openraft::impls::ProgressResponder;
use openraft::type_config::alias::CommittedLeaderIdOf;
use openraft::{BasicNode, Config, ReadPolicy, ServerState, SnapshotPolicy};
use serde::{Deserialize, Serialize};
use tarn_platform::cluster::group::ReplicaId;
use tarn_platform::log::LogError;

use crate::state::{Command, Outcome};
pub(crate) use log_store::LogStore;
pub(crate) use machine::Machine;
pub(crate) use network::{APPEND, Addressee, HAND_OVER, PRE_VOTE, Peers, SNAPSHOT, VOTE};

pub(crate) const SOLE_VOTER: ReplicaId = 1;
const QUORUM_POLL: Duration = Duration::from_millis(10);

openraft::declare_raft_types!(
    pub Types: D = Commands, R = Vec<Outcome>,
);

pub(crate) type Raft = openraft::Raft<Types, Machine>;

/// One replica's term as leader. What it decided then must not be logged in a later term, even one of its own, as
/// another leader may have promised something in between.
pub(crate) type Leadership = CommittedLeaderIdOf<Types>;

/// One raft entry: everything that was queued while the previous one was being flushed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commands(pub(crate) Vec<Command>);

impl Commands {
    fn record_bytes(&self) -> usize {
        self.0.iter().flat_map(Command::records).map(|record| record.bytes().len()).sum()
    }
}

impl fmt::Display for Commands {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} commands", self.0.len())
    }
}

pub(crate) async fn start(id: ReplicaId, peers: Peers, store: LogStore, machine: Machine) -> Result<Raft, LogError> {
    let config = Config {
        cluster_name: "tarn".into(),
        // Also how long a heartbeat may take.
        heartbeat_interval: 250,
        // A follower first waits out the longer of these, so an election begins 1.5 to 2 s after a leader's last word.
        election_timeout_min: 500,
        election_timeout_max: 1000,
        // A replica that was cut off or frozen does not depose the leader when it comes back.
        enable_pre_vote: Some(true),
        // A follower cuts off a last write that it cannot read, and is sent it again.
        allow_log_reversion: Some(true),
        // Only the archiver knows what may be forgotten.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // The commit index is not stored, so a restarted leader must learn it through an election.
        enable_leader_restore: Some(false),
        ..Config::default()
    };
    Raft::new(id, Arc::new(config.validate().map_err(unavailable)?), peers, store, machine).await.map_err(unavailable)
}

pub(crate) async fn elect_sole_voter(raft: &Raft) -> Result<Leadership, LogError> {
    let is_member = raft.with_raft_state(|state| state.membership_state.effective().voter_ids().count() > 0);
    if is_member.await.map_err(unavailable)? {
        raft.trigger().elect(false).await.map_err(unavailable)?;
    } else {
        raft.initialize(BTreeMap::from([(SOLE_VOTER, BasicNode::default())])).await.map_err(unavailable)?;
    }
    election(raft).await
}

/// Waits until this replica leads.
pub(crate) async fn election(raft: &Raft) -> Result<Leadership, LogError> {
    let leading = raft.wait(None).metrics(|metrics| leadership(metrics).is_some(), "election").await;
    Ok(leadership(&leading.map_err(unavailable)?).expect("that was waited for"))
}

pub(crate) async fn deposition(raft: &Raft, of: Leadership) {
    raft.wait(None).metrics(|metrics| leadership(metrics) != Some(of), "deposition").await.ok();
}

pub(crate) fn leadership(metrics: &openraft::RaftMetrics<Types>) -> Option<Leadership> {
    let is_leader = metrics.state == ServerState::Leader && metrics.vote.is_committed();
    is_leader.then_some(metrics.vote.leader_id)
}

/// Returns the entry's index and an outcome for each command, once they are durable and applied.
pub(crate) async fn propose(
    raft: &Raft,
    leadership: Leadership,
    commands: Vec<Command>,
) -> Result<(u64, Vec<Outcome>), LogError> {
    loop {
        let (responder, applied) = ProgressResponder::complete_only();
        let write = raft.write(Commands(commands.clone())).with_leader(leadership).responder(responder);
        write.await.map_err(unavailable)?;
        match applied.await.map_err(unavailable)? {
            // No quorum has answered lately, or yet. Nothing was logged, and this replica may well still lead.
            Err(ClientWriteError::ForwardToLeader(refusal)) if refusal.reason == ForwardReason::LeaseExpired => {
                tokio::time::sleep(QUORUM_POLL).await;
            }
            outcome => return outcome.map(|response| (response.log_id.index, response.data)).map_err(unavailable),
        }
    }
}

/// Asks a quorum, and logs nothing. Once it has succeeded, the state shows all that was committed before the call.
pub(crate) async fn confirm(raft: &Raft, leadership: Leadership) -> Result<(), LogError> {
    let read = raft.ensure_linearizable(ReadPolicy::ReadIndex).await.map_err(unavailable)?;
    if *read.committed_leader_id() == leadership { Ok(()) } else { Err(unavailable("its term has ended")) }
}

/// Replaces the entries up to `archived_index` with a snapshot.
pub(crate) async fn purge(raft: &Raft, applied_index: u64, archived_index: u64) -> Result<(), LogError> {
    raft.trigger().snapshot().await.map_err(unavailable)?;
    let has_snapshot =
        |metrics: &openraft::RaftMetrics<Types>| metrics.snapshot.is_some_and(|id| id.index >= applied_index);
    raft.wait(None).metrics(has_snapshot, "snapshot").await.map_err(unavailable)?;
    raft.trigger().purge_log(archived_index).await.map_err(unavailable)
}

pub(crate) fn unavailable(error: impl ToString) -> LogError {
    LogError::Unavailable(error.to_string())
}
