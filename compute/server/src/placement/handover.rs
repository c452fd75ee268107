//! Moves a tenant's seat to another node, at a moment when it has no transaction.
//!
//! New transactions are held back until the running ones have ended. If that takes too long the tenant stays, and
//! nobody has noticed more than a pause. Otherwise its sessions pack up and its databases close, and only then is the
//! seat passed on: so the heir can start at once, and this node can serve no stale read.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use tarn_format::TenantId;
use tarn_platform::cluster::pool::Duty;
use tarn_platform::cluster::{HolderId, Seat};
use tarn_types::{Result, bail, err};
use tokio::time::{Instant, sleep, timeout};

use super::Phase;
use crate::{DRAIN_TIME, Shared};

pub(super) const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// After a move that had to be given up, so that its tenant spends most of its time unpaused.
const RETRY_DELAY: Duration = Duration::from_secs(10);
const CONCURRENT_MOVES: usize = 16;
const FOLD_TIME: Duration = Duration::from_secs(2);
/// How long sessions have to pack up before they are ended.
const PACKING_TIME: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(2);
/// A stopping node's time to leave its pool, and to hand over. What is left then goes with its lease.
const LEAVING_TIME: Duration = Duration::from_secs(2);
const HANDOVER_TIME: Duration = Duration::from_secs(10);
/// For requests that other nodes sent here just before the seats moved.
const GRACE_TIME: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Terms {
    /// The move is given up if a transaction runs for longer than this.
    Gentle(Duration),
    /// The transaction is.
    Forced,
}

impl Terms {
    pub const USUAL: Self = Self::Gentle(Duration::from_secs(2));
}

impl Shared {
    /// It starts at once, and goes on if the future is dropped.
    pub(super) fn hand_over(
        self: &Arc<Self>,
        tenant: TenantId,
        heir: HolderId,
        terms: Terms,
    ) -> impl Future<Output = Result<()>> + use<> {
        let task = self.peers().runtime.spawn(self.clone().move_seat(tenant, heir, terms));
        async { task.await.map_err(|error| err!(INTERNAL_ERROR, "{error}"))? }
    }

    async fn move_seat(self: Arc<Self>, tenant: TenantId, heir: HolderId, terms: Terms) -> Result<()> {
        let (peers, node) = (self.peers(), &self.node);
        let residence = peers.residences.lock().get(&tenant).cloned();
        let Some(residence) = residence else { return Ok(()) };
        let _turn = residence.turn.lock().await;
        if residence.phase() == Phase::Leaving {
            return Ok(());
        }
        let enter = |phase| {
            residence.enter(phase);
            node.primary_backends(tenant).iter().for_each(|backend| backend.interrupt.wake());
        };
        let patience = if let Terms::Gentle(patience) = terms { patience } else { DRAIN_TIME };
        // One that has outlasted the patience already is not likely to end soon, so nobody is held back for it.
        if terms == Terms::Forced || node.longest_transaction(tenant) < patience {
            timeout(FOLD_TIME, node.fold_tenant(tenant)).await.ok();
            enter(Phase::Paused);
        }
        let is_quiet = residence.phase() == Phase::Paused && comes_true(patience, || residence.is_quiet()).await;
        if !is_quiet && terms != Terms::Forced {
            enter(Phase::Open);
            bail!(OBJECT_IN_USE, "the tenant cannot move while one of its transactions stays open");
        }

        enter(Phase::Leaving);
        while !comes_true(PACKING_TIME, || residence.is_empty()).await {
            node.primary_backends(tenant).iter().for_each(|backend| backend.interrupt.terminate());
        }
        node.close_tenant(tenant).await;
        peers.cluster.seats.pass(Seat::Tenant(tenant), heir).await;
        peers.residences.lock().remove(&tenant);
        tracing::info!(tenant = node.control().tenant(tenant).unwrap_or_default().name, "a tenant has moved away");
        Ok(())
    }

    /// The tenants that should be elsewhere and have somewhere to go.
    fn misplaced(&self) -> Vec<(TenantId, HolderId)> {
        let tenants: Vec<_> = self.peers().residences.lock().keys().copied().collect();
        let unwelcome = tenants.into_iter().filter(|tenant| !self.should_serve(*tenant));
        unwelcome.filter_map(|tenant| Some((tenant, self.heir_of(tenant).ok()?.id))).collect()
    }

    pub(super) async fn move_misplaced(self: &Arc<Self>) {
        loop {
            sleep(LOOK_INTERVAL).await;
            if *self.peers().duty.borrow() == Duty::Stopping {
                return;
            }
            let moves = futures::stream::iter(self.misplaced());
            let moves = moves.map(|(tenant, heir)| self.hand_over(tenant, heir, Terms::USUAL));
            let outcomes: Vec<_> = moves.buffer_unordered(CONCURRENT_MOVES).collect().await;
            if outcomes.iter().any(Result::is_err) {
                sleep(RETRY_DELAY).await;
            }
        }
    }

    /// For a node that stops. A tenant whose pool has no other node stays to the end.
    pub(crate) async fn hand_over_all(self: &Arc<Self>) {
        let Some(peers) = &self.peers else { return };
        peers.step_down(Duty::Stopping);
        if comes_true(LEAVING_TIME, || peers.is_listed_rightly()).await {
            let moves = self.misplaced().into_iter().map(|(tenant, heir)| self.hand_over(tenant, heir, Terms::Forced));
            timeout(HANDOVER_TIME, join_all(moves)).await.ok();
            sleep(GRACE_TIME).await;
        }
    }
}

async fn comes_true(within: Duration, condition: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + within;
    while !condition() {
        if Instant::now() >= deadline {
            return false;
        }
        sleep(POLL).await;
    }
    true
}
