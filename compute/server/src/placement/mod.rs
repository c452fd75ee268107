//! Which node of a cluster serves a tenant.
//!
//! The holder of its seat does. A vacant seat goes to a node of the tenant's pool, and a node that holds a seat which
//! it should not, because it drains or the tenant has changed pools, passes it on once there is a node to take it.

mod fleet;
mod handover;
mod load;
mod residence;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tarn_format::TenantId;
use tarn_http::Forwarder;
use tarn_platform::cluster::pool::{ComputeStatus, DRAIN, Duty, MOVE};
use tarn_platform::cluster::{Cluster, Holder, Miss, Seat, Seated, rendezvous_score};
use tarn_platform::compute::Host;
use tarn_rpc::Router;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use self::handover::Terms;
use self::residence::Residence;
pub(crate) use self::residence::{Phase, Stay};
use crate::management::refusal;
use crate::{Server, Shared};

pub struct Membership {
    pub cluster: Arc<Cluster>,
    pub pool: String,
}

pub(crate) struct Peers {
    pub cluster: Arc<Cluster>,
    pub forwarder: Forwarder,
    /// Shares of other nodes' queries.
    pub berths: TaskTracker,
    pool: String,
    duty: watch::Sender<Duty>,
    residences: Mutex<HashMap<TenantId, Arc<Residence>>>,
    sample: Mutex<load::Sample>,
    runtime: Handle,
}

pub(crate) enum Place {
    Here(Stay),
    At(Holder),
}

impl Peers {
    pub fn new(Membership { cluster, pool }: Membership) -> Self {
        let (forwarder, duty, runtime) = (Forwarder::new(cluster.clone()), watch::Sender::default(), Handle::current());
        let (berths, residences, sample) = Default::default();
        Self { cluster, forwarder, berths, pool, duty, residences, sample, runtime }
    }

    /// Whether the log lists this node in the pool, if it should, and in none if it should not.
    fn is_listed_rightly(&self) -> bool {
        let (id, holders, wanted) = (self.cluster.seats.id(), self.cluster.seats.holders(), self.wanted_pool());
        holders.borrow().all.iter().any(|holder| Some(holder.id) == id && holder.pool.as_deref() == wanted)
    }

    fn wanted_pool(&self) -> Option<&str> {
        (*self.duty.borrow() == Duty::Serving).then_some(&self.pool)
    }

    fn step_down(&self, duty: Duty) {
        self.duty.send_modify(|current| *current = duty.max(*current));
    }
}

pub(crate) fn start(shared: &Arc<Shared>) {
    shared.node.start_pids_at_random();
    let shared = shared.clone();
    tokio::spawn(async move {
        let chores = async { tokio::join!(shared.stay_listed(), shared.move_misplaced(), shared.sample_load()) };
        shared.draining.run_until_cancelled(chores).await;
    });
}

pub(crate) fn add_routes(shared: &Arc<Shared>, router: &mut Router) {
    shared.node.analytics().iter().for_each(|engine| engine.join(shared.clone(), router));
    router.on(DRAIN, shared, async |shared: Arc<Shared>, ()| shared.peers().step_down(Duty::Draining));
    router.on(MOVE, shared, async |shared: Arc<Shared>, (tenant, heir, patience)| {
        let Ok(Place::Here(_)) = shared.locate(tenant).await else { return None };
        if Some(heir) == shared.peers().cluster.seats.id() {
            return Some(Ok(()));
        }
        Some(shared.hand_over(tenant, heir, Terms::Gentle(patience)).await.map_err(refusal))
    });
}

/// It is worth asking again soon.
pub(crate) fn moving() -> Miss {
    Miss::NotNow("it is moving to another node".into())
}

impl Shared {
    fn peers(&self) -> &Peers {
        self.peers.as_ref().expect("only a cluster places tenants")
    }

    /// Only for a node of a cluster.
    pub(crate) async fn locate(self: &Arc<Self>, tenant: TenantId) -> Result<Place, Miss> {
        let (seats, seat) = (&self.peers().cluster.seats, Seat::Tenant(tenant));
        let is_welcome = self.should_serve(tenant);
        if !is_welcome && !seats.holds(seat) {
            match seats.holder_of(seat).await? {
                Some(holder) if Some(holder.id) == seats.id() => {}
                Some(holder) => return Ok(Place::At(holder)),
                None => {
                    let heir = self.heir_of(tenant)?;
                    seats.assign(seat, heir.id).await?;
                    return Ok(Place::At(heir));
                }
            }
        }
        if let Seated::At(holder) = seats.take(seat).await? {
            return Ok(Place::At(holder));
        }
        let mut residences = self.peers().residences.lock();
        // A move lets go of the seat before it removes the residence, so one that has just ended is noticed here.
        if !seats.holds(seat) {
            return Err(moving());
        }
        let is_new = !residences.contains_key(&tenant);
        let residence = residences.entry(tenant).or_default().clone();
        drop(residences);
        if is_new
            && !is_welcome
            && let Ok(heir) = self.heir_of(tenant)
        {
            drop(self.hand_over(tenant, heir.id, Terms::USUAL));
            return Err(moving());
        }
        residence.admit().map(Place::Here).ok_or_else(moving)
    }

    /// A read replica needs no seat, and runs at any node of the tenant's pool. `None` is this one.
    pub(crate) fn locate_replica(&self, id: TenantId) -> Result<Option<Holder>, Miss> {
        if self.should_serve(id) { Ok(None) } else { self.heir_of(id).map(Some) }
    }

    /// For a session that may outlast the request which starts it. That request's own stay must be at work.
    pub(crate) fn prolong_stay(&self, tenant: TenantId) -> Option<Stay> {
        self.peers.as_ref()?.residences.lock().get(&tenant).cloned().map(Residence::prolong)
    }

    fn should_serve(&self, tenant: TenantId) -> bool {
        self.peers().wanted_pool() == Some(self.node.control().tenant(tenant).unwrap_or_default().pool_name())
    }

    fn heir_of(&self, id: TenantId) -> Result<Holder, Miss> {
        let (cluster, tenant) = (&self.peers().cluster, self.node.control().tenant(id).unwrap_or_default());
        let others = cluster.members(tenant.pool_name()).into_iter().filter(|node| Some(node.id) != cluster.seats.id());
        let best = others.max_by_key(|node| rendezvous_score(id.0, node.id.0.index));
        best.ok_or_else(|| Miss::NotNow(format!("pool \"{}\" has no node", tenant.pool_name())))
    }

    async fn stay_listed(&self) {
        let peers = self.peers();
        let (mut holders, mut duty) = (peers.cluster.seats.holders(), peers.duty.subscribe());
        loop {
            if peers.is_listed_rightly() || peers.cluster.seats.join(peers.wanted_pool().map(Into::into)).await.is_ok()
            {
                tokio::select! {
                    _ = holders.changed() => {}
                    _ = duty.changed() => {}
                }
            } else {
                tokio::time::sleep(handover::LOOK_INTERVAL).await;
            }
        }
    }
}

impl Server {
    /// Why clients should go to another node of the cluster, if they should.
    pub fn trouble(&self) -> Option<String> {
        let peers = self.0.peers.as_ref()?;
        let drains = peers.wanted_pool().is_none().then(|| "it is draining".to_owned());
        drains.or_else(|| (!peers.is_listed_rightly()).then(|| "it has not joined its pool yet".to_owned()))
    }

    /// `None` outside a cluster.
    pub fn status(&self, name: Option<String>, pg_address: String) -> Option<ComputeStatus> {
        let (peers, metrics) = (self.0.peers.as_ref()?, &self.0.metrics);
        let (load::Sample { tenants, load }, duty) = (peers.sample.lock().clone(), *peers.duty.borrow());
        let (cores, connections) = (metrics.cores.len(), metrics.open_connections());
        Some(ComputeStatus { pool: peers.pool.clone(), name, pg_address, duty, cores, connections, tenants, load })
    }
}

#[async_trait]
impl Host for Server {
    async fn keep(&self, tenant: TenantId) -> Option<Box<dyn Send>> {
        let Ok(Place::Here(mut stay)) = self.0.locate(tenant).await else { return None };
        if stay.start_work() { Some(Box::new(stay)) } else { None }
    }
}
