//! Sends each follower what has changed since its last update, and knows how far each has come.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use tarn_format::{Epoch, TenantId};
use tarn_platform::control::Tenant;
use tokio::sync::watch;
use tokio::time::Instant;

use super::{Revision, Update};
use crate::ControlService;
use crate::entry::{Counters, Edits};

const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// How long a change waits for a follower. One that takes longer is not waited for again until it has caught up.
const SETTLE_TIME: Duration = Duration::from_secs(1);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);

type Snapshot = OrdMap<TenantId, Arc<Tenant>>;

pub(super) struct Feed {
    pub control: Arc<ControlService>,
    epoch: Epoch,
    followers: watch::Sender<HashMap<u64, Follower>>,
}

struct Follower {
    has: Revision,
    /// It shares all but the changes with the current tenants.
    sent: Option<(Revision, Snapshot)>,
    heard_at: Instant,
    is_prompt: bool,
}

impl Feed {
    pub(super) async fn new(control: Arc<ControlService>) -> Self {
        let epoch = control.0.writer.lock().await.stream.epoch();
        Self { control, epoch, followers: watch::Sender::default() }
    }

    pub(super) fn revision(&self) -> Revision {
        Revision { epoch: self.epoch, version: *self.control.0.changed.borrow() }
    }

    pub(super) async fn follow(&self, id: u64, has: Revision) -> Option<Update> {
        let mut earlier = None;
        self.followers.send_modify(|followers| {
            followers.retain(|_, follower| follower.heard_at.elapsed() < FORGOTTEN_AFTER);
            earlier = followers.remove(&id).and_then(|follower| follower.sent).filter(|(sent, _)| *sent == has);
            followers.insert(id, Follower { has, sent: earlier.clone(), heard_at: Instant::now(), is_prompt: true });
        });
        let mut changed = self.control.0.changed.subscribe();
        let is_news = |version: &u64| has != Revision { epoch: self.epoch, version: *version };
        tokio::time::timeout(LONGEST_WAIT, changed.wait_for(is_news)).await.ok()?.ok()?;

        // In this order, the tenants are no older than the revision.
        let (revision, now) = (self.revision(), self.control.0.tenants.read().by_id.clone());
        let update = compare(earlier.map(|(_, snapshot)| snapshot), &now, revision);
        self.followers.send_if_modified(|followers| {
            followers.get_mut(&id).into_iter().for_each(|follower| follower.sent = Some((revision, now.clone())));
            false
        });
        Some(update)
    }

    /// Waits until every node knows of the changes so far, so that a client who was told of one finds it everywhere.
    pub(super) async fn settle(&self) -> Revision {
        let (revision, mut followers) = (self.revision(), self.followers.subscribe());
        let is_settled = |all: &HashMap<_, Follower>| all.values().all(|one| !one.is_prompt || one.has >= revision);
        if tokio::time::timeout(SETTLE_TIME, followers.wait_for(is_settled)).await.is_err() {
            self.followers.send_modify(|all| all.values_mut().for_each(|one| one.is_prompt &= one.has >= revision));
        }
        revision
    }
}

fn compare(earlier: Option<Snapshot>, now: &Snapshot, revision: Revision) -> Update {
    let mut update = Update { revision, is_whole: earlier.is_none(), changed: Vec::new(), removed: Vec::new() };
    for difference in earlier.unwrap_or_default().diff(now) {
        let (before, after) = match difference {
            DiffItem::Add(_, tenant) => (&Arc::default(), tenant),
            DiffItem::Update { old: (_, before), new: (_, after) } => (before, after),
            DiffItem::Remove(id, _) => {
                update.removed.push(*id);
                continue;
            }
        };
        let Edits { puts, deletes } = Edits::between(before, after, 0, Counters::default());
        update.changed.push((after.id, deletes, puts));
    }
    update
}
