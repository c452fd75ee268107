//! Forms the log's first group, and records its voters.
//!
//! The newest *roster* in the bucket names them. Each is created only if absent, so two control services form the same
//! group. A new group starts from the bucket, without the last seconds of the old one's commits. So one is formed only
//! when those are known to be gone, or the operator has given them up.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tarn_format::Versioned;
use tarn_platform::cluster::group::{FORM, Group, Roster};
use tarn_platform::{Bucket, BucketError, layout};
use tarn_rpc::Dialer;
use uuid::Uuid;

use super::Registry;
use super::plan::{self, Seen};
use super::registry::{DOWN_AFTER, Leader};

const FORM_TIME: Duration = Duration::from_secs(2);
/// Between looks at the bucket while the log has no leader.
const FORM_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
struct StoredRoster(Roster);

impl Versioned for StoredRoster {
    const MAGIC: [u8; 4] = *b"TGRP";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "the list of the log's voters";
}

pub(super) struct Founder {
    registry: Arc<Registry>,
    bucket: Bucket,
    /// The last that was seen in the bucket or put there.
    stored: Option<Roster>,
    has_complained: bool,
}

impl Founder {
    pub(super) fn new(registry: Arc<Registry>, bucket: Bucket) -> Self {
        Self { registry, bucket, stored: None, has_complained: false }
    }

    pub(super) async fn record(&mut self, Leader { group, shape, .. }: &Leader) -> Result<(), BucketError> {
        let voters = shape.addresses.clone().into_iter().filter(|(id, _)| shape.voters.contains(id));
        let roster = Roster { group: *group, voters: voters.collect() };
        if self.stored.as_ref() != Some(&roster) {
            let (number, newest) = self.newest().await?;
            if newest.is_none_or(|newest| newest.group == roster.group && newest != roster) {
                self.store(number + 1, &roster).await?;
            }
            self.stored = Some(roster);
        }
        Ok(())
    }

    /// If `starts_from_bucket`, it forms a new group when no voter of the old one is running.
    pub(super) async fn form(&mut self, dialer: &Dialer, starts_from_bucket: bool) -> Result<(), BucketError> {
        let mut replicas = self.registry.replicas(Group::is_first);
        replicas.retain(Seen::is_up);
        if replicas.is_empty() {
            return Ok(());
        }
        let (number, newest) = self.newest().await?;
        let is_running = |id: &_| replicas.iter().any(|seen| seen.id == *id);
        let is_over = newest.as_ref().is_none_or(|Roster { voters, .. }| match starts_from_bucket {
            true => !voters.keys().any(is_running) && self.registry.age() > DOWN_AFTER,
            false => voters.iter().all(|(id, address)| plan::is_wiped(*id, address, &replicas)),
        });
        let is_any_missing = newest.iter().flat_map(|roster| roster.voters.keys()).any(|id| !is_running(id));
        let roster = match plan::first_roster(Group::first(Uuid::new_v4()), &replicas, self.registry.wanted_voters()) {
            Some(roster) if is_over => {
                self.store(number + 1, &roster).await?;
                tracing::info!(voters = ?roster.voters.values(), "forming the log's first group");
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
        if let Some(roster) = roster {
            summon(dialer, &roster, &replicas).await;
            tokio::time::sleep(FORM_INTERVAL).await;
        }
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

/// Tells a group's first voters that they are.
pub(super) async fn summon(dialer: &Dialer, roster: &Roster, replicas: &[Seen]) {
    let voters = replicas.iter().filter(|seen| seen.is_up() && roster.voters.contains_key(&seen.id));
    let tell =
        async |seen: &Seen| dialer.client(&seen.address).call_within(FORM_TIME, FORM, &(seen.id, roster.clone())).await;
    join_all(voters.map(tell)).await;
}
