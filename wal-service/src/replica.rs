//! One member of a raft group. It follows, and for as long as it is elected it serves a [`Term`].

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use openraft::rt::WatchReceiver;
use openraft::{BasicNode, ChangeMembers, Instant, LogIdOptionExt, RaftMetrics};
use parking_lot::Mutex;
use tarn_platform::cluster::group::{Group, ReplicaId, ReplicaStatus, Roster, Shape, Step};
use tarn_platform::log::LogError;
use tokio::runtime::Handle;

use crate::disk::Shelf;
use crate::journal::JournalError;
use crate::lanes::{self, LaneCommand, Shipper};
use crate::raft::{self, Leadership, Peers, Raft, Types};
use crate::remote::{Directory, Term};
use crate::start::Member;
use crate::state::Command;
use crate::{Halt, Setup, StartError, archive, identity};

const RETRY_DELAY: Duration = Duration::from_millis(200);
/// A replica counts as caught up if it has answered this recently, and lacks no more entries than this.
const ANSWER_AGE: Duration = Duration::from_secs(1);
const LAG_ENTRIES: u64 = 2000;
const HAND_OVER_TIME: Duration = Duration::from_secs(2);

pub(crate) struct Replica {
    pub id: ReplicaId,
    pub shelf: Shelf,
    member: Member,
    directory: Directory,
    group: Arc<OnceLock<Group>>,
    joining: tokio::sync::Mutex<()>,
    term: Mutex<Option<Arc<Term>>>,
}

impl Replica {
    /// On an empty shelf it is blank.
    pub(crate) async fn start(setup: Setup, shelf: Shelf, directory: Directory) -> Result<Arc<Self>, StartError> {
        let identity = identity::read_or_create(&shelf).await?;
        let group: Arc<OnceLock<_>> =
            Arc::new(identity::read_group(&shelf).await?.map(OnceLock::from).unwrap_or_default());
        let (id, peers) = (identity.as_u64_pair().1, Peers::new(directory.dialer.clone(), group.clone()));
        let (setup, halt) = (Setup { disk: Arc::new(shelf.clone()), ..setup }, Halt::default());
        let member =
            Member::open(setup, identity, id, peers, halt.clone()).await.inspect_err(|error| halt.raise(error))?;
        if group.get().is_none() && member.raft.is_initialized().await.map_err(raft::unavailable)? {
            halt.raise("it is damaged");
            return Err(JournalError::Damaged("a replica's group file is missing".into()).into());
        }
        let (joining, term) = Default::default();
        let replica = Arc::new(Self { id, shelf, member, directory, group, joining, term });
        halt.spawn_on(&Handle::current(), replica.clone().lead_when_elected());
        Ok(replica)
    }

    /// `None` while it is blank.
    pub(crate) fn group(&self) -> Option<Group> {
        self.group.get().copied()
    }

    pub(crate) fn term(&self) -> Option<Arc<Term>> {
        self.term.lock().clone()
    }

    pub(crate) fn halt(&self) -> &Halt {
        &self.member.halt
    }

    pub(crate) fn status(&self) -> ReplicaStatus {
        let with_lanes = |shape| {
            let lanes =
                self.member.streams.lock().state.lanes.all().map(|(number, lane)| (number, lane.clone())).collect();
            Shape { lanes, ..shape }
        };
        ReplicaStatus { id: self.id, group: self.group(), shape: shape(&self.metrics()).map(with_lanes) }
    }

    /// Not yet while the voters before it still count.
    pub(crate) fn is_voter(&self) -> bool {
        let committed = self.metrics().committed_membership_config;
        let configurations = committed.membership().get_joint_config();
        !configurations.is_empty() && configurations.iter().all(|voters| voters.contains(&self.id))
    }

    /// Why it is not doing a voter's work, if it is not.
    pub(crate) fn trouble(&self) -> Option<String> {
        let (metrics, term) = (self.metrics(), self.term());
        let has_caught_up = metrics.last_applied.next_index() + LAG_ENTRIES >= metrics.cluster_committed.next_index();
        self.member.halt.reason().or_else(|| match (metrics.current_leader, term) {
            _ if !self.is_voter() => Some("it is not a voter yet".into()),
            (_, Some(term)) => term.service.trouble(),
            (Some(leader), None) if leader == self.id => Some("it has been elected, and is joining the bucket".into()),
            (Some(_), None) if has_caught_up => None,
            (Some(_), None) => Some("it is catching up".into()),
            (None, None) => Some("its group has no leader".into()),
        })
    }

    /// Lets another replica lead, and puts all that this one knows to be committed in the bucket. It needs no quorum.
    pub(crate) async fn shutdown(&self) -> Result<(), StartError> {
        let (raft, metrics) = (&self.member.raft, self.metrics());
        raft.runtime_config().elect(false);
        if let Some(shape) = shape(&metrics)
            && let Some(heir) = shape.voters.intersection(&shape.caught_up).find(|id| **id != self.id)
        {
            raft.trigger().transfer_leader(*heir).await.ok();
            let has_heir = |now: &RaftMetrics<Types>| now.current_leader.is_some_and(|leader| leader != self.id);
            raft.wait(Some(HAND_OVER_TIME)).metrics(has_heir, "hand-over").await.ok();
        }
        self.member.halt.raise("it has been shut down");
        let (bucket, state) = (self.member.setup.bucket.uncached(), self.member.streams.lock().state.clone());
        lanes::leave_behind(&bucket, &state.tails).await?;
        Ok(archive::flush(&bucket, state).await?)
    }

    fn metrics(&self) -> RaftMetrics<Types> {
        self.member.raft.metrics().borrow_watched().clone()
    }

    /// A blank replica belongs to the first group that writes to it.
    pub(crate) async fn admit(&self, group: Group) -> Result<Raft, String> {
        if self.group.get().is_none() {
            let _turn = self.joining.lock().await;
            if self.group.get().is_none() {
                let written = identity::write_group(&self.shelf, group).await;
                // Otherwise it would go on reporting itself well, and control would keep choosing it.
                written.inspect_err(|error| self.member.halt.raise(error)).map_err(text)?;
                self.group.get_or_init(|| group);
            }
        }
        if self.group() == Some(group) { Ok(self.member.raft.clone()) } else { Err("it is in another group".into()) }
    }

    pub(crate) async fn form(&self, Roster { group, voters }: Roster) -> Result<(), String> {
        if !voters.contains_key(&self.id) {
            return Err("it is not one of those voters".into());
        }
        let raft = self.admit(group).await?;
        if !raft.is_initialized().await.map_err(text)? {
            let nodes = voters.into_iter().map(|(id, address)| (id, BasicNode::new(address)));
            raft.initialize(nodes.collect::<BTreeMap<_, _>>()).await.map_err(text)?;
        }
        Ok(())
    }

    pub(crate) async fn reshape(&self, revision: u64, step: Step) -> Result<(), String> {
        if shape(&self.metrics()).is_none_or(|shape| shape.revision != revision) {
            return Err("the group has changed since".into());
        }
        let node = |id, address| BTreeMap::from([(id, BasicNode::new(address))]);
        let change = match step {
            Step::HandOver(id) => return self.member.raft.trigger().transfer_leader(id).await.map_err(text),
            Step::AddLearner(id, address) => ChangeMembers::AddNodes(node(id, address)),
            Step::RemoveLearner(id) => ChangeMembers::RemoveNodes([id].into()),
            // A wrong address could give one disk two votes, were messages not addressed to a disk.
            Step::SetAddress(id, address) => ChangeMembers::SetNodes(node(id, address)),
            Step::SetVoters(voters) => ChangeMembers::ReplaceAllVoters(voters),
            Step::OpenLane(number, roster) => return self.order(LaneCommand::Open(number, roster)).await,
            Step::CloseLane(lane) => return self.order(LaneCommand::Close(lane)).await,
        };
        self.member.raft.change_membership(change, false).await.map(drop).map_err(text)
    }

    async fn order(&self, command: LaneCommand) -> Result<(), String> {
        let term = self.term().ok_or("it does not lead yet")?;
        term.service.node.propose(Command::Lanes(command)).await.map(drop).map_err(text)
    }

    /// Whether a replica has left this group, or belongs to a lane that this first group does not have.
    pub(crate) async fn finds_needless(&self, group: Group, replica: ReplicaId) -> bool {
        let Some(term) = self.term() else { return false };
        let node = &term.service.node;
        if raft::confirm(&node.raft, node.leadership).await.is_err() || !node.tenure.is_valid() {
            return false;
        }
        if self.group() == Some(group) {
            let metrics = self.metrics();
            let memberships = [metrics.membership_config, metrics.committed_membership_config];
            return memberships.iter().all(|members| members.membership().get_node(&replica).is_none());
        }
        let is_unknown = node.streams.lock().state.lanes.number_of(group.id).is_none();
        self.group().is_some_and(Group::is_first) && !group.is_first() && is_unknown
    }

    async fn lead_when_elected(self: Arc<Self>) {
        let Member { raft, halt, .. } = &self.member;
        loop {
            let leadership = match raft::election(raft).await {
                Ok(leadership) => leadership,
                Err(error) => return halt.raise(error),
            };
            let error = tokio::select! {
                error = self.lead(leadership) => error,
                () = raft::deposition(raft, leadership) => {
                    tracing::info!("this replica no longer leads its group");
                    continue;
                }
            };
            // To a replica that was deposed meanwhile, its successor's work in the bucket looks like a stranger's.
            let is_passing = matches!(error, StartError::Log(_) | StartError::Bucket(_));
            if !is_passing && raft::confirm(raft, leadership).await.is_ok() {
                return halt.raise(error);
            }
            tracing::warn!("this replica cannot lead its group just now: {error}");
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    /// Returns why it stopped.
    async fn lead(&self, leadership: Leadership) -> StartError {
        let ending = Ending { replica: self, halt: Halt::default() };
        if let Err(error) = self.begin_term(leadership, ending.halt.clone()).await {
            return error;
        }
        LogError::Unavailable(ending.halt.raised().await).into()
    }

    async fn begin_term(&self, leadership: Leadership, halt: Halt) -> Result<(), StartError> {
        let group = self.group().expect("only a group's member is elected");
        let term = Term::new(self.member.lead(leadership, halt.clone()).await?, self.directory.clone());
        if group.is_first() {
            self.member.keep_bucket(&term.service.node, group.id).await?;
            term.begin_work_of_first_group();
        } else {
            let shipper = Shipper::join(term.service.node.clone(), group, &self.directory).await?;
            halt.spawn_on(&self.member.setup.background, shipper.ship_forever());
        }
        *self.term.lock() = Some(term);
        tracing::info!(is_first = group.is_first(), "this replica leads its group");
        Ok(())
    }
}

/// Ends a term's work, however the term ends.
struct Ending<'a> {
    replica: &'a Replica,
    halt: Halt,
}

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.halt.raise("this replica no longer leads");
        self.replica.term.lock().take();
    }
}

fn shape(metrics: &RaftMetrics<Types>) -> Option<Shape> {
    raft::leadership(metrics)?;
    let (membership, matched) = (metrics.membership_config.membership(), metrics.replication.as_ref()?);
    let is_caught_up = |id: &ReplicaId| {
        let answered = metrics.heartbeat.as_ref().and_then(|answers| answers.get(id).cloned().flatten());
        let has = matched.get(id).cloned().flatten();
        *id == metrics.id
            || answered.is_some_and(|at| at.into_inner().elapsed() < ANSWER_AGE)
                && has.is_some_and(|has| has.index + LAG_ENTRIES >= metrics.last_log_index.unwrap_or(0))
    };
    Some(Shape {
        term: metrics.current_term,
        revision: metrics.membership_config.log_id().next_index(),
        voters: membership.get_joint_config().last()?.clone(),
        is_joint: membership.get_joint_config().len() > 1,
        addresses: membership.nodes().map(|(id, node)| (*id, node.addr.clone())).collect(),
        caught_up: membership.nodes().map(|(id, _)| *id).filter(is_caught_up).collect(),
        lanes: BTreeMap::new(),
    })
}

pub(crate) fn text(error: impl ToString) -> String {
    error.to_string()
}
