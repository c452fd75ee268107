//! What a node does with a tenant's databases when another is to serve them. Its read replicas stay.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tarn_format::{DatabaseId, TenantId};
use tarn_platform::usage::Meter;

use super::node::OpenDatabase;
use super::{Backend, Node};

/// A shorter log is replayed faster than it is folded.
const FOLDED_FROM_BYTES: u64 = 4 << 20;

impl Node {
    /// Those of the open databases, which tell which tenant is worth moving.
    pub fn meters(&self) -> Vec<(TenantId, DatabaseId, Arc<Meter>)> {
        let meter = |open: Arc<OpenDatabase>| (open.database.share().tenant, open.database.id(), open.meter.clone());
        self.open_databases().into_iter().map(meter).collect()
    }

    /// How long the oldest of its clients' transactions has been running.
    pub fn longest_transaction(&self, tenant: TenantId) -> Duration {
        let clients = self.primary_backends(tenant).into_iter().filter(|backend| !backend.is_worker);
        let now = tarn_types::datetime::from_unix_micros(self.clock().wall_us());
        let earliest = clients.filter_map(|backend| backend.activity.lock().transaction_started_at).min();
        Duration::from_micros((now - earliest.unwrap_or(now)).max(0) as u64)
    }

    /// Leaves the next owner little to replay while clients wait. A failure only makes that wait longer.
    pub async fn fold_tenant(&self, tenant: TenantId) {
        let mut behind = self.databases_of(tenant);
        behind.retain(|open| open.database.unfolded().0 >= FOLDED_FROM_BYTES);
        join_all(behind.iter().map(|open| open.database.fold())).await;
    }

    /// None of its clients' sessions may be left.
    pub async fn close_tenant(&self, tenant: TenantId) {
        self.primary_backends(tenant).iter().for_each(|backend| backend.interrupt.terminate());
        join_all(self.databases_of(tenant).iter().map(|open| open.close())).await;
        self.forget_sleepers();
    }

    pub fn primary_backends(&self, tenant: TenantId) -> Vec<Arc<Backend>> {
        self.backends_of(tenant).into_iter().filter(|backend| !backend.database.is_replica()).collect()
    }

    fn databases_of(&self, tenant: TenantId) -> Vec<Arc<OpenDatabase>> {
        self.open_databases()
            .into_iter()
            .filter(|open| open.database.share().tenant == tenant && !open.database.is_replica())
            .collect()
    }
}
