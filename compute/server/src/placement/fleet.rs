//! Lets the columnar engine share a tenant's queries with the other nodes of its pool.

use tarn_exec::analytics::{Berth, Fleet};
use tarn_format::TenantId;
use tarn_platform::cluster::Cluster;

use crate::Shared;

impl Fleet for Shared {
    fn cluster(&self) -> &Cluster {
        &self.peers().cluster
    }

    fn pool_of(&self, tenant: TenantId) -> String {
        self.node.control().tenant(tenant).unwrap_or_default().pool_name().to_owned()
    }

    fn admit(&self, id: TenantId, wanted_bytes: usize) -> Option<Berth> {
        let token = self.peers().berths.token();
        let tenant = self.node.control().tenant(id).filter(|_| self.should_serve(id))?;
        let (budget, temp_dir) = (self.node.reserve_budget(&tenant, wanted_bytes)?, self.node.temp_dir().to_owned());
        Some(Berth { memory_bytes: budget.bytes(), temp_dir, hold: Box::new((budget, token)) })
    }
}
