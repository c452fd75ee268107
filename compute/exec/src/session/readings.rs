//! What a node can tell of its databases, for metrics.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use tarn_format::TenantId;
use tarn_platform::control::{Database, Tenant};
use tarn_platform::usage::Meter;
use tarn_types::Oid;

use super::Node;
use super::quota::Scope;

pub struct DatabaseReading {
    pub tenant: TenantId,
    pub oid: Oid,
    pub meter: Arc<Meter>,
    pub delta_bytes: usize,
    pub stored_bytes: u64,
    pub unfolded_bytes: u64,
    pub fold_lag: Duration,
}

impl Node {
    /// Those that are awake, of one tenant or of all. It wakes nothing and asks the bucket nothing.
    pub fn read_databases(&self, tenant: Option<TenantId>) -> Vec<DatabaseReading> {
        let mut awake = self.open_databases();
        awake.retain(|open| tenant.is_none_or(|tenant| open.database.share().tenant == tenant));
        awake.retain(|open| open.database.check_open().is_ok() && !open.database.is_asleep());
        // A database has one series, which is its primary's if that is here too.
        awake.retain(|open| !open.database.is_replica() || self.is_suspended(open.database.id()));
        let readings = awake.into_iter().filter_map(|open| {
            let (&(tenant, oid), (unfolded_bytes, fold_lag)) = (open.owner.get()?, open.database.unfolded());
            let (delta_bytes, stored_bytes) = (open.database.delta_bytes(), self.stored_bytes(open.database.id()));
            let meter = open.meter.clone();
            Some(DatabaseReading { tenant, oid, meter, delta_bytes, stored_bytes, unfolded_bytes, fold_lag })
        });
        readings.collect()
    }

    /// What the running statements of a database hold, or those of the whole tenant.
    pub fn statement_memory_bytes(&self, tenant: &Tenant, database: Option<&Database>) -> usize {
        Scope::all(self, tenant, database).last().map_or(0, |scope| scope.memory_bytes())
    }

    /// Clients' sessions in each database, awake or not.
    pub fn count_sessions(&self) -> HashMap<(TenantId, Oid), usize> {
        let mut counts = HashMap::new();
        for backend in self.all_backends().iter().filter(|backend| !backend.is_worker) {
            *counts.entry((backend.tenant, backend.database_oid)).or_default() += 1;
        }
        counts
    }
}
