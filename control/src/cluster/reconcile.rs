//! Keeps the log's groups at full strength, and as many of them as it takes to give every process work.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tarn_platform::Bucket;
use tarn_platform::cluster::group::{
    DISMISS, FIRST_GROUP, Files, Group, GroupNumber, IS_NEEDLESS, RESHAPE, ReplicaId, Step,
};
use tarn_rpc::Dialer;
use tokio::time::Instant;
use uuid::Uuid;

use super::forming::{Founder, summon};
use super::plan::{self, Seen};
use super::registry::{DOWN_AFTER, Leader};
use super::{REPORT_INTERVAL, Registry};

const STEP_TIME: Duration = Duration::from_secs(6);
const DISMISS_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Policy {
    /// How long a voter may be silent before another takes its place, and a lane be needless before it is closed.
    pub replace_after: Duration,
    pub max_groups: GroupNumber,
    /// Form a new first group if no voter of the old one is running.
    pub starts_from_bucket: bool,
}

struct Reconciler {
    registry: Arc<Registry>,
    dialer: Dialer,
    policy: Policy,
    /// Since when each of these lanes has had no leader, or has been one too many.
    doubted_since: BTreeMap<Uuid, Instant>,
}

/// What the groups with lower numbers take up.
#[derive(Default)]
struct Taken {
    voters: Vec<String>,
    leaders: BTreeSet<String>,
}

/// Every control service may form the first group, as none can be active without it. Only the active one does the rest.
pub async fn reconcile_forever(
    registry: Arc<Registry>,
    bucket: Bucket,
    dialer: Dialer,
    policy: Policy,
    is_active: impl Fn() -> bool,
) {
    let mut founder = Founder::new(registry.clone(), bucket);
    let mut reconciler = Reconciler { registry, dialer, policy, doubted_since: BTreeMap::new() };
    loop {
        tokio::time::sleep(REPORT_INTERVAL).await;
        let leaders = reconciler.registry.leaders();
        let outcome = match &leaders[&FIRST_GROUP] {
            Some(first) if is_active() => {
                reconciler.tend(first, &leaders).await;
                let recorded = founder.record(first).await;
                // A former voter that the bucket still names would look wiped, and all of them like a lost log.
                if recorded.is_ok() {
                    reconciler.dismiss_needless(first, &leaders).await;
                }
                recorded
            }
            Some(_) => Ok(()),
            None => founder.form(&reconciler.dialer, policy.starts_from_bucket).await,
        };
        if let Err(error) = outcome {
            tracing::debug!(%error, "the list of the log's voters is out of reach");
        }
    }
}

impl Reconciler {
    async fn tend(&mut self, first: &Leader, leaders: &BTreeMap<GroupNumber, Option<Leader>>) {
        let (wanted, replace_after) = (self.registry.wanted_voters(), self.policy.replace_after);
        let (mut taken, mut is_settled) = (Taken::default(), true);
        for leader in leaders.values().flatten() {
            let replicas = self.candidates(leader.group, &taken);
            let step = plan::next_step(leader, &replicas, wanted, replace_after, self.registry.age());
            let is_whole = leader.shape.is_whole(wanted);
            let step = step.or_else(|| plan::spread_lead(leader, &taken.leaders).filter(|_| is_whole));
            is_settled &= is_whole && step.is_none();
            if let Some(step) = step {
                self.order(leader, step).await;
            }
            taken.voters.extend(leader.shape.voters.iter().map(|id| leader.shape.addresses[id].clone()));
            taken.leaders.insert(leader.address.clone());
        }

        let (group_count, earlier) = (self.wanted_groups(), std::mem::take(&mut self.doubted_since));
        for (number, lane) in &first.shape.lanes {
            let (group, is_led) = (lane.roster.group, leaders[number].is_some());
            if !is_led {
                summon(&self.dialer, &lane.roster, &self.candidates(group, &taken)).await;
            }
            if !is_led || lane.is_closing || *number > group_count {
                let since = earlier.get(&group.id).copied().unwrap_or_else(Instant::now);
                self.doubted_since.insert(group.id, since);
                if lane.is_closing || since.elapsed() >= replace_after {
                    self.order(first, Step::CloseLane(group.id)).await;
                }
            }
        }

        let group = Group { id: Uuid::new_v4(), first: first.group.id };
        if let Some(number) = (FIRST_GROUP..=group_count).find(|number| !leaders.contains_key(number))
            && is_settled
            && let Some(roster) = plan::first_roster(group, &self.candidates(group, &taken), wanted)
        {
            self.order(first, Step::OpenLane(number, roster)).await;
        }
    }

    fn wanted_groups(&self) -> GroupNumber {
        let silence_limit = self.policy.replace_after.max(DOWN_AFTER);
        let processes = self.registry.hosts().iter().filter(|(_, silence)| *silence < silence_limit).count();
        let needed = processes.div_ceil(self.registry.wanted_voters());
        needed.try_into().unwrap_or(GroupNumber::MAX).min(self.policy.max_groups)
    }

    /// A process is in one first group at most, so that two logs never contend for a bucket through it.
    fn candidates(&self, group: Group, taken: &Taken) -> Vec<Seen> {
        let mut replicas = self.registry.replicas(|other| other == group || other.is_first() && group.is_first());
        for seen in &mut replicas {
            seen.load = taken.voters.iter().filter(|address| **address == seen.address).count();
        }
        replicas
    }

    async fn order(&self, leader: &Leader, step: Step) {
        let (client, request) = (self.dialer.client(&leader.address), (leader.id, leader.shape.revision, step));
        match client.call_within(STEP_TIME, RESHAPE, &request).await {
            Ok(Ok(())) => tracing::info!(group = %leader.group.id, step = ?request.2, "a group of the log has changed"),
            refusal => tracing::debug!(?refusal, "a group of the log has not changed"),
        }
    }

    async fn dismiss_needless(&self, first: &Leader, leaders: &BTreeMap<GroupNumber, Option<Leader>>) {
        for (host, _) in self.registry.hosts().into_iter().filter(|(_, silence)| *silence < DOWN_AFTER) {
            for (id, group) in host.replicas.iter().filter_map(|replica| Some((replica.id, replica.group?))) {
                let is_open = group.is_first() || first.shape.lanes.values().any(|lane| lane.roster.group == group);
                let judge = match leaders.values().flatten().find(|leader| leader.group == group) {
                    Some(leader) => Some(leader).filter(|leader| !leader.shape.addresses.contains_key(&id)),
                    None => Some(first).filter(|_| !is_open),
                };
                if let Some(judge) = judge {
                    self.dismiss(judge, &host.listen, group, id).await;
                }
            }
        }
    }

    /// Reports may be out of date, so a leader is asked first.
    async fn dismiss(&self, judge: &Leader, address: &str, group: Group, id: ReplicaId) {
        let verdict =
            self.dialer.client(&judge.address).call_within(DISMISS_TIME, IS_NEEDLESS, &(judge.id, group, id)).await;
        if verdict.unwrap_or(false) {
            // A lane of an earlier log may hold commits that were given up with that.
            let files = if group.first == judge.group.first { Files::Remove } else { Files::SetAside };
            self.dialer.client(address).call_within(DISMISS_TIME, DISMISS, &(id, files)).await.ok();
        }
    }
}
