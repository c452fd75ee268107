//! Runs one job on several nodes of a pool.
//!
//! The node with the session *leads*. It sends each *helper* the job's steps and its snapshot's files, and together they
//! are a *crew*. Every node builds the same operators over its own row groups. Where an operator needs rows from other
//! nodes, all of them come to the same *exchange*, which they know by counting. So whatever decides the shape of the
//! plan must be the same on every node: it comes from the order, or the nodes have [compared](Crew::compare) it.
//!
//! Rows are pulled, never pushed, and no pull is repeated. A failure anywhere ends the attempt on every node.

mod crew;
mod exchange;
mod help;
mod lead;
mod order;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tarn_exec::analytics::Fleet;
use tarn_platform::cluster::Service;
use tarn_rpc::{Client, Method, Router, RpcError};
use tarn_types::{Error, Result};
use tokio::runtime::Handle;
use tokio::sync::watch;
use uuid::Uuid;

pub use self::crew::Crew;
use self::crew::{Parcel, Tag};
use self::help::Part;
use self::order::{Account, Order};
use crate::Workshop;

const BEGIN: Method<Order, Result<()>> = Method::new("spread.begin.1");
/// Keeps a helper at work, and brings back its failure.
const WATCH: Method<Uuid, Result<()>> = Method::new("spread.watch.1");
/// `None` if the helper was not at work on it.
const END: Method<Uuid, Option<Account>> = Method::new("spread.end.1");
const PULL: Method<(Uuid, Tag), Vec<Parcel>> = Method::new("spread.pull.1");
/// The rest of a stream is not wanted.
const RELEASE: Method<(Uuid, Tag), ()> = Method::new("spread.release.1");

/// A call with nothing to report is answered after this long.
const POLL_TIME: Duration = Duration::from_secs(1);
/// A node that leaves a call unanswered for this long counts as lost.
const SILENCE: Duration = Duration::from_secs(5);

/// This node's end of all the crews that it is in.
pub struct Station {
    fleet: Arc<dyn Fleet>,
    workshop: Workshop,
    /// The engine's own threads may wait long for their turn, so what shows that this node lives runs here.
    runtime: Handle,
    /// Not those of the cluster, whose short messages would wait behind rows.
    clients: Mutex<HashMap<String, Arc<Client>>>,
    crews: watch::Sender<HashMap<Uuid, Arc<Crew>>>,
    parts: Mutex<HashMap<Uuid, Arc<Part>>>,
    /// Makes the versions of this process's catalogs differ from those of any other's.
    salt: u64,
}

/// This node's place in a crew. Dropping it stops everything that the node does for the others.
struct Enlistment {
    station: Arc<Station>,
    crew: Arc<Crew>,
}

impl Station {
    pub(crate) fn open(fleet: Arc<dyn Fleet>, workshop: Workshop, router: &mut Router) -> Arc<Self> {
        let ((clients, crews, parts), salt) = (Default::default(), Uuid::new_v4().as_u64_pair().0);
        let station = Arc::new(Self { fleet, workshop, runtime: Handle::current(), clients, crews, parts, salt });
        router.on(BEGIN, &station, Self::begin);
        router.on(WATCH, &station, Self::watch);
        router.on(END, &station, async |station: Arc<Self>, id| station.end(id));
        router.on(PULL, &station, async |station: Arc<Self>, (id, tag)| {
            let parcels = async { Some(listed(&station.crews, &id).await?.parcels(tag).await) };
            tokio::time::timeout(POLL_TIME, parcels).await.ok().flatten().unwrap_or_default()
        });
        router.on(RELEASE, &station, async |station: Arc<Self>, (id, tag)| {
            let crew = station.crews.borrow().get(&id).cloned();
            crew.iter().for_each(|crew| crew.withdraw(tag));
        });
        station
    }

    fn enlist(self: &Arc<Self>, id: Uuid, addresses: &[String], rank: usize) -> Enlistment {
        let (cluster, mut clients) = (self.fleet.cluster(), self.clients.lock());
        let running = cluster.holders(Service::Compute);
        clients.retain(|address, _| running.iter().any(|holder| holder.address == *address));
        let client = |address: &String| {
            clients.entry(address.clone()).or_insert_with(|| Arc::new(cluster.dialer.client(address))).clone()
        };
        let crew = Arc::new(Crew::new(id, addresses.iter().map(client).collect(), rank, self.runtime.clone()));
        self.crews.send_modify(|crews| _ = crews.insert(id, crew.clone()));
        Enlistment { station: self.clone(), crew }
    }
}

impl Drop for Enlistment {
    fn drop(&mut self) {
        self.station.crews.send_modify(|crews| _ = crews.remove(&self.crew.id));
        self.station.parts.lock().remove(&self.crew.id);
        self.crew.disband();
    }
}

/// Waits for an entry, as the node that asks for it may be ahead of this one.
async fn listed<K: Eq + std::hash::Hash, V: Clone>(list: &watch::Sender<HashMap<K, V>>, key: &K) -> Option<V> {
    list.subscribe().wait_for(|list| list.contains_key(key)).await.ok()?.get(key).cloned()
}

/// The one kind of failure that another attempt, without some node, may not meet.
fn lost(cause: impl std::fmt::Display) -> Error {
    err!(CONNECTION_FAILURE, "a compute node that was running part of the query was lost")
        .detail(cause)
        .hint("Run the query again.")
}

fn answered<T>(reply: Result<Result<T>, RpcError>) -> Result<T> {
    reply.map_err(lost)?
}
