//! Forms the log's group, and keeps it at full strength.
//!
//! The newest *roster* in the bucket names the group's voters. Each is created only if absent, so two control services
//! form the same group. A new group starts from the bucket, without the last seconds of the old one's commits. So one is
//! formed only when those are known to be gone, or the operator has given them up.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tarn_format::Versioned;
use tarn_platform::cluster::group::{FORM, RESHAPE, Roster};
use tarn_platform::{Bucket, BucketError, layout};
use tarn_rpc::Dialer;
use uuid::Uuid;

use super::registry::Leader;
use super::{REPORT_INTERVAL, Registry, plan};

const STEP_TIME: Duration = Duration::from_secs(6);
const FORM_TIME: Duration = Duration::from_secs(2);
/// Between looks at the bucket while the log has no leader.
const FORM_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub struct Policy {
    /// How long a voter may be silent before a spare takes its place.
    pub replace_after: Duration,
    /// Form a new group if no voter of the old one is running.
    pub starts_from_bucket: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredRoster(Roster);

impl Versioned for StoredRoster {
    const MAGIC: [u8; 4] = *b"TGRP";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "the list of the log's voters";
}

struct Reconciler {
    registry: Arc<Registry>,
    bucket: Bucket,
    dialer: Dialer,
    policy: Policy,
    /// The last that was seen in the bucket or put there.
    stored: Option<Roster>,
    has_complained: bool,
}

/// Every control service may form the group, as none can be active without it. Only the active one changes it.
pub async fn reconcile_forever(
    registry: Arc<Registry>,
    bucket: Bucket,
    dialer: Dialer,
    policy: Policy,
    is_active: impl Fn() -> bool,
) {
    let mut reconciler = Reconciler { registry, bucket, dialer, policy, stored: None, has_complained: false };
    loop {
        tokio::time::sleep(REPORT_INTERVAL).await;
        let outcome = match reconciler.registry.leader() {
            Some(leader) if is_active() => reconciler.reshape(leader).await,
            Some(_) => Ok(()),
            None => reconciler.form().await,
        };
        if let Err(error) = outcome {
            tracing::debug!(%error, "the list of the log's voters is out of reach");
        }
    }
}

impl Reconciler {
    async fn reshape(&mut self, leader: Leader) -> Result<(), BucketError> {
        let (registry, shape) = (&self.registry, &leader.shape);
        let (wanted, replace_after) = (registry.wanted_voters(), self.policy.replace_after);
        if let Some(step) = plan::next_step(&leader, &registry.replicas(), wanted, replace_after, registry.age()) {
            let (client, request) = (self.dialer.client(&leader.address), (shape.revision, step));
            match client.call_within(STEP_TIME, RESHAPE, &request).await {
                Ok(Ok(())) => tracing::info!(step = ?request.1, "the log's group has changed"),
                refusal => tracing::debug!(?refusal, "the log's group has not changed"),
            }
        }
        let voters = shape.addresses.clone().into_iter().filter(|(id, _)| shape.voters.contains(id));
        let roster = Roster { group: leader.group, voters: voters.collect() };
        if self.stored.as_ref() != Some(&roster) {
            let (number, newest) = self.newest().await?;
            if newest.is_none_or(|newest| newest.group == roster.group && newest != roster) {
                self.store(number + 1, &roster).await?;
            }
            self.stored = Some(roster);
        }
        Ok(())
    }

    async fn form(&mut self) -> Result<(), BucketError> {
        let mut replicas = self.registry.replicas();
        replicas.retain(plan::Seen::is_up);
        if replicas.is_empty() {
            return Ok(());
        }
        let (number, newest) = self.newest().await?;
        let is_running = |id: &_| replicas.iter().any(|seen| seen.id == *id);
        let is_over = newest.as_ref().is_none_or(|Roster { voters, .. }| match self.policy.starts_from_bucket {
            true => !voters.keys().any(is_running) && self.registry.age() > super::registry::DOWN_AFTER,
            false => voters.iter().all(|(id, address)| plan::is_wiped(*id, address, &replicas)),
        });
        let is_any_missing = newest.iter().flat_map(|roster| roster.voters.keys()).any(|id| !is_running(id));
        let roster = match plan::first_roster(Uuid::new_v4(), &replicas, self.registry.wanted_voters()) {
            Some(roster) if is_over => {
                self.store(number + 1, &roster).await?;
                tracing::info!(voters = ?roster.voters.values(), "forming the log's group");
                Some(roster)
            }
            Some(_) if is_any_missing && !std::mem::replace(&mut self.has_complained, true) => {
                tracing::warn!(
                    voters = ?newest.iter().flat_map(|roster| roster.voters.values()).collect::<Vec<_>>(),
                    "waiting for the log's voters; if their disks are gone for good, start control with --from-bucket"
                );
                newest
            }
            _ => newest,
        };
        let (Some(roster), dialer) = (roster, &self.dialer) else { return Ok(()) };
        let voters = replicas.iter().filter(|seen| roster.voters.contains_key(&seen.id));
        join_all(voters.map(async |seen| dialer.client(&seen.address).call_within(FORM_TIME, FORM, &roster).await))
            .await;
        tokio::time::sleep(FORM_INTERVAL).await;
        Ok(())
    }

    async fn newest(&self) -> Result<(u64, Option<Roster>), BucketError> {
        let Some(number) = self.bucket.list_series(layout::ROSTERS).await?.pop() else { return Ok((0, None)) };
        Ok((number, Some(self.bucket.get_sealed::<StoredRoster>(&layout::ROSTERS.object(number)).await?.0)))
    }

    async fn store(&self, number: u64, roster: &Roster) -> Result<(), BucketError> {
        self.bucket.create(&layout::ROSTERS.object(number), StoredRoster(roster.clone()).seal()).await
    }
}
