//! What each process last said of itself, and when.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tarn_platform::Clock;
use tarn_platform::cluster::Service;
use tarn_platform::cluster::group::{ReplicaId, Shape};
use tarn_rpc::Router;
use tokio::sync::watch;
use uuid::Uuid;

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

pub(super) struct Leader {
    pub group: Uuid,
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
        let (leader, now) = (self.leader().map(|leader| leader.address), self.clock.monotonic());
        let node = |(report, heard_at): &(Report, Duration)| {
            let is_up = now.saturating_sub(*heard_at) < DOWN_AFTER;
            let state = match report.trouble {
                _ if !is_up => NodeState::Down,
                Some(_) => NodeState::NotReady,
                None => NodeState::Ready,
            };
            let role = match report.service {
                Service::Wal if leader.as_ref() == Some(&report.listen) => NodeRole::Leader,
                Service::Wal if report.is_active => NodeRole::Follower,
                Service::Control if report.listen == own_address => NodeRole::Active,
                Service::Control => NodeRole::Standby,
                _ if is_up && report.is_active => NodeRole::Active,
                _ => NodeRole::Standby,
            };
            let service = match report.service {
                Service::Control => api::Service::Control,
                Service::Wal => api::Service::Wal,
                Service::Storage => api::Service::Storage,
                Service::Compute => api::Service::Compute,
            };
            let Report { listen, zone, trouble, .. } = report.clone();
            Node { service, listen, state, role, zone, trouble: trouble.filter(|_| is_up) }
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

    pub(super) fn replicas(&self) -> Vec<Seen> {
        let seen = |(report, heard_at): &(Report, Duration)| {
            let (status, silence) = (report.replica.as_ref()?, self.clock.monotonic() - *heard_at);
            Some(Seen {
                id: status.id,
                group: status.group,
                address: report.listen.clone(),
                zone: report.zone.clone(),
                silence,
            })
        };
        self.reports.lock().values().filter_map(seen).collect()
    }

    /// A deposed leader may not know it yet, so the latest term counts.
    pub(super) fn leader(&self) -> Option<Leader> {
        let leader = |(report, heard_at): &(Report, Duration)| {
            let status = report.replica.clone().filter(|_| self.clock.monotonic() - *heard_at < DOWN_AFTER)?;
            Some(Leader { group: status.group?, id: status.id, address: report.listen.clone(), shape: status.shape? })
        };
        self.reports.lock().values().filter_map(leader).max_by_key(|leader| leader.shape.term)
    }

    fn note(&self, report: Report, controls: Vec<String>) -> View {
        self.controls.send_if_modified(|known| {
            let new: Vec<_> = controls.into_iter().filter(|address| !known.contains(address)).collect();
            known.extend_from_slice(&new);
            !new.is_empty()
        });
        let (id, now) = (report.replica.as_ref().map(|status| status.id), self.clock.monotonic());
        {
            let mut reports = self.reports.lock();
            // The second is a replica that has moved here.
            reports.retain(|_, (other, heard_at)| {
                now.saturating_sub(*heard_at) < FORGOTTEN_AFTER
                    && (id.is_none() || other.replica.as_ref().map(|it| it.id) != id)
            });
            reports.insert(report.listen.clone(), (report, now));
        }
        let shape = self.leader().map(|leader| leader.shape).unwrap_or_default();
        let is_whole = !shape.is_joint && shape.voters.intersection(&shape.caught_up).count() >= self.wanted_voters;
        let is_spare = is_whole && id.is_some_and(|id| !shape.addresses.contains_key(&id));
        let members = shape.addresses.into_values();
        let replicas: std::collections::BTreeSet<_> =
            self.replicas().into_iter().map(|seen| seen.address).chain(members).collect();
        View { replicas: replicas.into_iter().collect(), is_spare }
    }
}
