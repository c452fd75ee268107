//! What each process last said of itself, and when.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tarn_platform::Clock;
use tarn_platform::cluster::Service;
use tarn_platform::cluster::group::{FIRST_GROUP, Group, GroupNumber, ReplicaId, ReplicaStatus, Shape, Verdict};
use tarn_rpc::Router;
use tokio::sync::watch;

use super::plan::Seen;
use super::{GOODBYE, REPORT, Report, View};
use crate::api::{self, Node, NodeRole, NodeState};
use crate::pools::ComputeNode;

/// A process that has been silent for this long is down, and after this long it is no longer listed.
pub(super) const DOWN_AFTER: Duration = Duration::from_secs(2);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(15 * 60);

pub struct Registry {
    clock: Clock,
    started_at: Duration,
    wanted_voters: usize,
    /// By address, with the time of each.
    reports: Mutex<BTreeMap<String, (Report, Duration)>>,
    controls: watch::Sender<Vec<String>>,
}

#[derive(Clone)]
pub(super) struct Leader {
    pub group: Group,
    pub id: ReplicaId,
    pub address: String,
    pub shape: Shape,
}

impl Registry {
    pub fn new(clock: Clock, own_address: String, wanted_voters: usize) -> Arc<Self> {
        let (started_at, controls) = (clock.monotonic(), watch::Sender::new(vec![own_address]));
        Arc::new(Self { clock, started_at, wanted_voters, reports: Mutex::default(), controls })
    }

    pub fn add_routes(self: &Arc<Self>, router: &mut Router) {
        router.on(REPORT, self, async |registry: Arc<Self>, (report, controls)| registry.note(report, controls));
        router.on(GOODBYE, self, async |registry: Arc<Self>, listen| drop(registry.reports.lock().remove(&listen)));
    }

    /// This one, and all that any process has been told of.
    pub fn controls(&self) -> watch::Receiver<Vec<String>> {
        self.controls.subscribe()
    }

    /// For the active control service to show. It knows that of itself sooner than any report says so.
    pub fn nodes(&self) -> Vec<Node> {
        let own_address = self.controls.borrow()[0].clone();
        let (leaders, now) = (self.leaders(), self.clock.monotonic());
        let node = |(report, heard_at): &(Report, Duration)| {
            let is_up = now.saturating_sub(*heard_at) < DOWN_AFTER;
            let state = match report.trouble {
                _ if !is_up => NodeState::Down,
                Some(_) => NodeState::NotReady,
                None => NodeState::Ready,
            };
            let numbers = |is_in: fn(&Leader, ReplicaId) -> bool| {
                let has_any = |leader| report.replicas.iter().any(|replica| is_in(leader, replica.id));
                let found = leaders.iter().filter(|(_, leader)| leader.as_ref().is_some_and(has_any));
                Some(found.map(|(number, _)| *number).collect::<Vec<_>>()).filter(|numbers| !numbers.is_empty())
            };
            let (votes_in, leads) = (numbers(|it, id| it.shape.voters.contains(&id)), numbers(|it, id| it.id == id));
            let role = match report.service {
                Service::Wal if leads.is_some() => NodeRole::Leader,
                Service::Wal if votes_in.is_some() => NodeRole::Follower,
                Service::Wal => NodeRole::Standby,
                Service::Control if report.listen == own_address => NodeRole::Active,
                Service::Control => NodeRole::Standby,
                _ if is_up => NodeRole::Active,
                _ => NodeRole::Standby,
            };
            let service = match report.service {
                Service::Control => api::Service::Control,
                Service::Wal => api::Service::Wal,
                Service::Storage => api::Service::Storage,
                Service::Compute => api::Service::Compute,
            };
            let Report { listen, zone, trouble, .. } = report.clone();
            Node { service, listen, state, role, zone, votes_in, leads, trouble: trouble.filter(|_| is_up) }
        };
        let mut nodes: Vec<_> = self.reports.lock().values().map(node).collect();
        nodes.sort_by_key(|node| node.service);
        nodes
    }

    pub(crate) fn compute_nodes(&self) -> Vec<ComputeNode> {
        let node = |(report, heard_at): &(Report, Duration)| {
            let status = report.compute.clone().filter(|_| self.clock.monotonic() - *heard_at < DOWN_AFTER)?;
            Some(ComputeNode { listen: report.listen.clone(), is_ready: report.trouble.is_none(), status })
        };
        self.reports.lock().values().filter_map(node).collect()
    }

    pub(super) fn wanted_voters(&self) -> usize {
        self.wanted_voters
    }

    /// Nothing is known of a replica that stopped before this control service started.
    pub(super) fn age(&self) -> Duration {
        self.clock.monotonic() - self.started_at
    }

    /// The log's processes, each with how long it has been silent.
    pub(super) fn hosts(&self) -> Vec<(Report, Duration)> {
        let (reports, now) = (self.reports.lock(), self.clock.monotonic());
        let hosts = reports.values().filter(|(report, _)| report.service == Service::Wal);
        hosts.map(|(report, heard_at)| (report.clone(), now - *heard_at)).collect()
    }

    /// One replica of each process: that of such a group, or else its blank one.
    pub(super) fn replicas(&self, is_wanted: impl Fn(Group) -> bool) -> Vec<Seen> {
        let seen = |(Report { listen, zone, replicas, .. }, silence)| {
            let member = replicas.iter().find(|replica| replica.group.is_some_and(&is_wanted));
            let status = member.or_else(|| replicas.iter().find(|replica| replica.group.is_none()))?;
            Some(Seen { id: status.id, group: status.group, address: listen, zone, silence, load: 0 })
        };
        self.hosts().into_iter().filter_map(seen).collect()
    }

    /// A deposed leader may not know it yet, so the latest term counts.
    pub(super) fn leader(&self, is_wanted: impl Fn(Group) -> bool) -> Option<Leader> {
        let (reports, now) = (self.reports.lock(), self.clock.monotonic());
        let up = reports.values().filter(|(_, heard_at)| now - *heard_at < DOWN_AFTER).map(|(report, _)| report);
        let leader = |(report, status): (&Report, &ReplicaStatus)| {
            let (group, shape) = (status.group.filter(|group| is_wanted(*group))?, status.shape.clone()?);
            Some(Leader { group, id: status.id, address: report.listen.clone(), shape })
        };
        let replicas = up.flat_map(|report| report.replicas.iter().map(move |status| (report, status)));
        replicas.filter_map(leader).max_by_key(|leader| leader.shape.term)
    }

    /// Of every group, in order. Only the first group's leader knows the others.
    pub(super) fn leaders(&self) -> BTreeMap<GroupNumber, Option<Leader>> {
        let first = self.leader(Group::is_first);
        let lanes = first.as_ref().map(|first| first.shape.lanes.clone()).unwrap_or_default().into_iter();
        let lanes = lanes.map(|(number, lane)| (number, self.leader(|group| group == lane.roster.group)));
        lanes.chain([(FIRST_GROUP, first)]).collect()
    }

    fn note(&self, report: Report, controls: Vec<String>) -> View {
        self.controls.send_if_modified(|known| {
            let new: Vec<_> = controls.into_iter().filter(|address| !known.contains(address)).collect();
            known.extend_from_slice(&new);
            !new.is_empty()
        });
        let (is_host, now) = (report.service == Service::Wal, self.clock.monotonic());
        {
            let has_moved_here = |other: &ReplicaStatus| report.replicas.iter().any(|replica| replica.id == other.id);
            let mut reports = self.reports.lock();
            reports.retain(|_, (other, heard_at)| {
                now.saturating_sub(*heard_at) < FORGOTTEN_AFTER && !other.replicas.iter().any(has_moved_here)
            });
            reports.insert(report.listen.clone(), (report.clone(), now));
        }
        let leaders = self.leaders();
        let members = leaders.values().flatten().flat_map(|leader| leader.shape.addresses.values().cloned());
        let replicas: BTreeSet<_> = self.hosts().into_iter().map(|(host, _)| host.listen).chain(members).collect();
        let verdict =
            leaders[&FIRST_GROUP].as_ref().filter(|_| is_host).map(|first| self.judge(&report, first, &leaders));
        View { replicas: replicas.into_iter().collect(), verdict }
    }

    fn judge(&self, host: &Report, first: &Leader, leaders: &BTreeMap<GroupNumber, Option<Leader>>) -> Verdict {
        let is_idle = |replica: &&ReplicaStatus| match leaders
            .values()
            .flatten()
            .find(|leader| Some(leader.group) == replica.group)
        {
            Some(leader) => !leader.shape.addresses.contains_key(&replica.id),
            None => first.shape.lanes.values().all(|lane| Some(lane.roster.group) != replica.group),
        };
        let misses_one = |Leader { shape, .. }: &Leader| {
            let is_lost = |id: &ReplicaId| host.replicas.iter().all(|replica| replica.id != *id);
            shape.voters.iter().any(|id| shape.addresses.get(id) == Some(&host.listen) && is_lost(id))
        };
        let is_whole =
            |leader: &Option<Leader>| leader.as_ref().is_some_and(|it| it.shape.is_whole(self.wanted_voters));
        Verdict {
            is_log_whole: leaders.values().all(is_whole),
            idle: host.replicas.iter().filter(is_idle).map(|replica| replica.id).collect(),
            is_missed: leaders.values().flatten().any(misses_one),
        }
    }
}
