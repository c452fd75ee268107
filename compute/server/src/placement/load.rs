//! Measures how busy each tenant keeps this node, for control to size and balance its pool.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tarn_format::{DatabaseId, TenantId};
use tarn_platform::cluster::Seat;
use tarn_platform::cluster::pool::Load;
use tarn_platform::usage::{Count, Meter};
use tokio::time::Instant;

use crate::Shared;

const INTERVAL: Duration = Duration::from_secs(1);
const REPORTED_TENANTS: usize = 64;

#[derive(Clone, Default)]
pub(super) struct Sample {
    pub tenants: usize,
    pub load: Load,
}

impl Shared {
    pub(super) async fn sample_load(&self) {
        // A meter that nobody holds is forgotten, and its successor starts from zero.
        let mut readings = HashMap::<DatabaseId, (Arc<Meter>, u64)>::new();
        let (peers, mut read_at) = (self.peers(), Instant::now());
        loop {
            tokio::time::sleep(INTERVAL).await;
            let elapsed_ns = std::mem::replace(&mut read_at, Instant::now()).elapsed().as_nanos() as f64;
            let (earlier, mut busy) = (std::mem::take(&mut readings), HashMap::<TenantId, f64>::new());
            for (tenant, database, meter) in self.node.meters() {
                let total_ns = meter.total(Count::ComputeNanoseconds);
                // A primary and a replica share their meter.
                if readings.insert(database, (meter, total_ns)).is_none()
                    && let Some((_, earlier_ns)) =
                        earlier.get(&database).filter(|(_, earlier_ns)| total_ns > *earlier_ns)
                {
                    *busy.entry(tenant).or_default() += (total_ns - earlier_ns) as f64 / elapsed_ns;
                }
            }
            let (busy_cores, mut by_tenant) = (busy.values().fold(0.0, |sum, cores| sum + cores), Vec::from_iter(busy));
            by_tenant.sort_by(|(_, left), (_, right)| right.total_cmp(left));
            by_tenant.truncate(REPORTED_TENANTS);

            let mut tenants: Vec<_> = peers.residences.lock().keys().copied().collect();
            tenants
                .retain(|id| peers.cluster.seats.holds(Seat::Tenant(*id)) && self.node.control().tenant(*id).is_some());
            *peers.sample.lock() = Sample { tenants: tenants.len(), load: Load { busy_cores, by_tenant } };
        }
    }
}
