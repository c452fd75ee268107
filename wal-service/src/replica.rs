//! One member of a replicated log. It follows, and for as long as it is elected it serves as the [`WalService`].

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use openraft::rt::WatchReceiver;
use openraft::type_config::alias::SnapshotOf;
use openraft::{BasicNode, ChangeMembers, Instant, LogIdOptionExt, RaftMetrics};
use parking_lot::Mutex;
use tarn_format::FormatError;
use tarn_platform::cluster::group::{FORM, RESHAPE, ReplicaId, ReplicaStatus, Roster, Shape, Step};
use tarn_platform::log::LogError;
use tarn_rpc::{Dialer, Router};
use tokio::runtime::Handle;
use uuid::Uuid;

use crate::journal::JournalError;
use crate::raft::{self, APPEND, Addressee, HAND_OVER, Leadership, PRE_VOTE, Peers, Raft, SNAPSHOT, Types, VOTE};
use crate::remote::{self, Term};
use crate::start::Member;
use crate::{Halt, Setup, StartError, archive, identity};

const RETRY_DELAY: Duration = Duration::from_millis(200);
/// A replica counts as caught up if it has answered this recently, and lacks no more entries than this.
const ANSWER_AGE: Duration = Duration::from_secs(1);
const LAG_ENTRIES: u64 = 2000;
const RESHAPE_TIME: Duration = Duration::from_secs(5);
const HAND_OVER_TIME: Duration = Duration::from_secs(2);

pub struct Replica {
    id: ReplicaId,
    member: Member,
    group: Arc<OnceLock<Uuid>>,
    joining: tokio::sync::Mutex<()>,
    pub(crate) term: Mutex<Option<Arc<Term>>>,
}

impl Replica {
    /// Raft and the disk run on the calling runtime, and so must the dialer and the router.
    ///
    /// A damaged log is set aside, and the replica starts blank under a new id, to be filled by its peers.
    pub async fn start(setup: Setup, dialer: Dialer) -> Result<Arc<Self>, StartError> {
        let replica = match Self::open(setup.clone(), dialer.clone()).await {
            Err(StartError::Journal(
                damage @ (JournalError::Damaged(_) | JournalError::Format(FormatError::Damaged { .. })),
            )) => {
                tracing::error!("{damage}; its files are set aside, and this replica will be rebuilt from its peers");
                identity::set_aside(&*setup.disk).await.map_err(JournalError::from)?;
                Self::open(setup, dialer).await?
            }
            opened => opened?,
        };
        let replica = Arc::new(replica);
        replica.member.halt.spawn_on(&Handle::current(), replica.clone().lead_when_elected());
        Ok(replica)
    }

    async fn open(setup: Setup, dialer: Dialer) -> Result<Self, StartError> {
        let identity = identity::read_or_create(&*setup.disk).await?;
        let group = Arc::new(identity::read_group(&*setup.disk).await?.map(OnceLock::from).unwrap_or_default());
        let (id, peers, halt) = (identity.as_u64_pair().1, Peers::new(dialer, group.clone()), Halt::default());
        let member =
            Member::open(setup, identity, id, peers, halt.clone()).await.inspect_err(|error| halt.raise(error))?;
        if group.get().is_none() && member.raft.is_initialized().await.map_err(raft::unavailable)? {
            halt.raise("it is not a replica's log");
            return Err(StartError::OtherTopology("tarn start"));
        }
        Ok(Self { id, member, group, joining: Default::default(), term: Mutex::default() })
    }

    pub fn add_routes(self: &Arc<Self>, router: &mut Router) {
        router.on(APPEND, self, async |replica: Arc<Self>, (to, request)| {
            replica.admit(to).await?.append_entries(request).await.map_err(text)
        });
        router.on(VOTE, self, async |replica: Arc<Self>, (to, request)| {
            replica.admit(to).await?.vote(request).await.map_err(text)
        });
        router.on(PRE_VOTE, self, async |replica: Arc<Self>, (to, request)| {
            replica.admit(to).await?.pre_vote(request).await.map_err(text)
        });
        router.on(SNAPSHOT, self, async |replica: Arc<Self>, (to, (vote, meta, snapshot))| {
            let snapshot = SnapshotOf::<Types, _> { meta, snapshot };
            replica.admit(to).await?.install_full_snapshot(vote, snapshot).await.map_err(text)
        });
        router.on(HAND_OVER, self, async |replica: Arc<Self>, (to, request)| {
            replica.admit(to).await?.handle_transfer_leader(request).await.map_err(text)
        });
        router.on(FORM, self, Self::form);
        router.on(RESHAPE, self, async |replica: Arc<Self>, (revision, step)| {
            tokio::time::timeout(RESHAPE_TIME, replica.reshape(revision, step)).await.map_err(text)?
        });
        remote::add_routes(self, router);
    }

    pub fn status(&self) -> ReplicaStatus {
        ReplicaStatus { id: self.id, group: self.group.get().copied(), shape: shape(&self.metrics()) }
    }

    /// Not yet while the voters before it still count.
    pub fn is_voter(&self) -> bool {
        let committed = self.metrics().committed_membership_config;
        let configurations = committed.membership().get_joint_config();
        !configurations.is_empty() && configurations.iter().all(|voters| voters.contains(&self.id))
    }

    /// Why it is not doing a voter's work, if it is not.
    pub fn trouble(&self) -> Option<String> {
        let (metrics, term) = (self.metrics(), self.term.lock().clone());
        let has_caught_up = metrics.last_applied.next_index() + LAG_ENTRIES >= metrics.cluster_committed.next_index();
        self.member.halt.reason().or_else(|| match (metrics.current_leader, term) {
            _ if !self.is_voter() => Some("it is not a voter yet".into()),
            (_, Some(term)) => term.service.trouble(),
            (Some(leader), None) if leader == self.id => Some("it has been elected, and is joining the bucket".into()),
            (Some(_), None) if has_caught_up => None,
            (Some(_), None) => Some("it is catching up".into()),
            (None, None) => Some("the log has no leader".into()),
        })
    }

    /// Resolves when the replica stops by itself: its disk failed, or another deployment took over.
    pub async fn halted(&self) -> String {
        self.member.halt.raised().await
    }

    /// Lets another replica lead, and puts all that this one knows to be committed in the bucket. It needs no quorum.
    pub async fn shutdown(&self) -> Result<(), StartError> {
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
        let state = self.member.streams.lock().state.clone();
        Ok(archive::flush(&self.member.setup.bucket.uncached(), state).await?)
    }

    fn metrics(&self) -> RaftMetrics<Types> {
        self.member.raft.metrics().borrow_watched().clone()
    }

    /// A blank replica belongs to the first group that writes to it.
    async fn admit(&self, to: Addressee) -> Result<&Raft, String> {
        if to.replica != self.id {
            return Err("that replica's disk is no longer at this address".into());
        }
        if self.group.get().is_none() {
            let _turn = self.joining.lock().await;
            if self.group.get().is_none() {
                let written = identity::write_group(&*self.member.setup.disk, to.group).await;
                // Otherwise it would go on reporting itself well, and control would keep choosing it.
                written.inspect_err(|error| self.member.halt.raise(error)).map_err(text)?;
                self.group.get_or_init(|| to.group);
            }
        }
        if self.group.get() == Some(&to.group) { Ok(&self.member.raft) } else { Err("it is in another group".into()) }
    }

    async fn form(self: Arc<Self>, Roster { group, voters }: Roster) -> Result<(), String> {
        if !voters.contains_key(&self.id) {
            return Err("it is not one of those voters".into());
        }
        let raft = self.admit(Addressee { group, replica: self.id }).await?;
        if !raft.is_initialized().await.map_err(text)? {
            let nodes = voters.into_iter().map(|(id, address)| (id, BasicNode::new(address)));
            raft.initialize(nodes.collect::<BTreeMap<_, _>>()).await.map_err(text)?;
        }
        Ok(())
    }

    async fn reshape(&self, revision: u64, step: Step) -> Result<(), String> {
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
        };
        self.member.raft.change_membership(change, false).await.map(drop).map_err(text)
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
                    tracing::info!("this replica no longer leads the log");
                    continue;
                }
            };
            // To a replica that was deposed meanwhile, its successor's work in the bucket looks like a stranger's.
            let is_passing = matches!(error, StartError::Log(_) | StartError::Bucket(_));
            if !is_passing && raft::confirm(raft, leadership).await.is_ok() {
                return halt.raise(error);
            }
            tracing::warn!("this replica cannot lead the log just now: {error}");
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    /// Returns why it stopped.
    async fn lead(&self, leadership: Leadership) -> StartError {
        let ending = Ending { replica: self, halt: Halt::default() };
        let group = *self.group.get().expect("only a group's member is elected");
        match self.member.lead(leadership, group, ending.halt.clone()).await {
            Ok(service) => *self.term.lock() = Some(Term::begin(service)),
            Err(error) => return error,
        }
        tracing::info!("this replica leads the log");
        LogError::Unavailable(ending.halt.raised().await).into()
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
    })
}

fn text(error: impl ToString) -> String {
    error.to_string()
}
