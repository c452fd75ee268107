//! A cluster's compute nodes, and what control can do with them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tarn_format::TenantId;
use tarn_platform::cluster::pool::{ComputeStatus, DRAIN, MOVE};
use tarn_platform::cluster::{Cluster, Holder, Seat};
use tarn_platform::compute::Refusal;

use super::Launcher;
use crate::cluster::Registry;

pub struct Fleet {
    pub(super) registry: Arc<Registry>,
    cluster: Arc<Cluster>,
    pub(super) launcher: Option<Box<dyn Launcher>>,
    /// Why a pool is not as its policy wants it, by its name.
    pub(super) troubles: Mutex<BTreeMap<String, String>>,
}

/// One that is up, as it last reported.
pub(crate) struct ComputeNode {
    pub listen: String,
    pub is_ready: bool,
    pub status: ComputeStatus,
}

impl Fleet {
    pub fn new(registry: Arc<Registry>, cluster: Arc<Cluster>, launcher: Option<Box<dyn Launcher>>) -> Arc<Self> {
        Arc::new(Self { registry, cluster, launcher, troubles: Mutex::default() })
    }

    pub(crate) fn nodes_of(&self, pool: &str) -> Vec<ComputeNode> {
        self.registry.compute_nodes().into_iter().filter(|node| node.status.pool == pool).collect()
    }

    pub(crate) fn trouble_of(&self, pool: &str) -> Option<String> {
        self.troubles.lock().get(pool).cloned()
    }

    /// `None` unless a node at that address takes the pool's tenants.
    pub(crate) fn member(&self, pool: &str, listen: &str) -> Option<Holder> {
        // One that has started again may be listed twice for a moment.
        self.cluster.members(pool).into_iter().filter(|holder| holder.address == listen).max_by_key(|holder| holder.id)
    }

    pub(crate) async fn move_tenant(&self, tenant: TenantId, heir: &Holder, patience: Duration) -> Result<(), Refusal> {
        let answer = self.cluster.call_seat(Seat::Tenant(tenant), MOVE, &(tenant, heir.id, patience)).await;
        answer.map_err(|miss| Refusal { sqlstate: "57P03".to_owned(), message: miss.to_string(), hint: None })?
    }

    /// The node's next report shows whether it has heard.
    pub(super) async fn drain(&self, node: &ComputeNode) {
        if let Some(holder) = self.member(&node.status.pool, &node.listen) {
            tracing::info!(pool = node.status.pool, node = node.status.name, "draining a compute node");
            self.cluster.call(&holder, DRAIN, &()).await.ok();
        }
    }
}
