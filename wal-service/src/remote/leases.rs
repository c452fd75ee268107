//! The leader's count of how long each holder has been silent. None of it is logged.
//!
//! A new leader starts every count at zero. No lease outlasts that: each runs from when its renewal was *sent*, and
//! was granted by a leader that a quorum still followed afterwards. Silence is counted in ticks and not read from a
//! clock, so a leader that was itself frozen does not blame everybody else.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tarn_platform::cluster::{Holder, HolderId};
use tarn_platform::log::LogError;

use super::LEASE;
use crate::service::Node;

const TICK: Duration = Duration::from_millis(100);
/// For the only holder of its service. Nobody could take over, so evicting it sooner would only end its sessions.
const LONE_LEASE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Leases {
    silent_ticks: BTreeMap<HolderId, u32>,
    /// Their evictions have been proposed.
    condemned: BTreeSet<HolderId>,
}

impl Leases {
    pub(super) fn renew(&mut self, holder: HolderId) -> Result<(), LogError> {
        self.silent_ticks.remove(&holder);
        if self.condemned.contains(&holder) { Err(LogError::Evicted) } else { Ok(()) }
    }

    /// Returns those whose leases have just run out.
    fn tick(&mut self, holders: &[Holder]) -> Vec<HolderId> {
        self.condemned.retain(|id| holders.iter().any(|holder| holder.id == *id));
        let (earlier, mut expired) = (std::mem::take(&mut self.silent_ticks), Vec::new());
        for holder in holders {
            // A renewal may have come just before the first of these ticks.
            let whole_ticks = earlier.get(&holder.id).copied().unwrap_or(0);
            self.silent_ticks.insert(holder.id, whole_ticks + 1);
            let has_rival = holders.iter().any(|other| other.service == holder.service && other.id != holder.id);
            if TICK * whole_ticks >= if has_rival { LEASE } else { LONE_LEASE } && self.condemned.insert(holder.id) {
                tracing::warn!("the {:?} service at {} is silent, and loses its lease", holder.service, holder.address);
                expired.push(holder.id);
            }
        }
        expired
    }
}

pub(super) async fn evict_forever(node: Arc<Node>, leases: Arc<Mutex<Leases>>) {
    loop {
        tokio::time::sleep(TICK).await;
        let holders: Vec<_> = node.streams.lock().state.holds.holders().cloned().collect();
        let expired = leases.lock().tick(&holders);
        for holder in expired {
            if let Err(error) = node.evict(holder).await {
                return node.halt.raise(error);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tarn_platform::cluster::{Moment, Service};

    use super::*;

    fn holder(index: u64, service: Service) -> Holder {
        Holder { id: HolderId(Moment { incarnation: 1, index }), service, address: String::new(), pool: None }
    }

    #[test]
    fn a_holder_is_evicted_a_whole_lease_after_its_renewal_if_another_can_take_over() {
        let holders = [holder(1, Service::Compute), holder(2, Service::Compute), holder(3, Service::Storage)];
        let mut leases = Leases::default();
        let mut tick = || leases.renew(holders[0].id).map(|()| leases.tick(&holders)).unwrap();
        let evictions: Vec<_> = (0..700).flat_map(|ticks| Some((TICK * ticks, tick().pop()?))).collect();
        assert_eq!(evictions, [(LEASE, holders[1].id), (LONE_LEASE, holders[2].id)]);
        assert_eq!(leases.renew(holders[1].id), Err(LogError::Evicted));
    }
}
