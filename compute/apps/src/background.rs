//! Attends to the jobs, webhooks and embeddings of each database whose `tarn.background` is on.
//!
//! The node that serves a tenant reads each such database's *agenda* once, and again whenever the log shows a change to it.
//! Each item has a task, which holds no session while it waits. So the database sleeps until there is something to do.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tarn_format::{DatabaseId, TenantId};
use tarn_platform::control::Tenant;
use tarn_types::{Error, Result};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::Shared;
use crate::data::collections::Embedding;
use crate::events::cron::Job;
use crate::events::delivery::Webhook;
use crate::sql::{Identity, Sql, missing};

const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// How often a node of a cluster asks which of these tenants it serves.
const PLACEMENT_INTERVAL: Duration = Duration::from_secs(2);
/// A busy webhook changes its row all the time.
const RELOAD_DELAY: Duration = Duration::from_millis(100);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(60);
const MAX_RUNNING_JOBS: usize = 32;

type Task = AbortOnDropHandle<()>;

/// One database that is attended to.
pub(crate) struct Site {
    pub shared: Arc<Shared>,
    tenant: TenantId,
    database: String,
    pub running_jobs: Semaphore,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Item {
    Job(Job),
    Webhook(Webhook),
    Embedding(Embedding),
}

pub(crate) async fn supervise(shared: &Arc<Shared>) {
    let (control, mut attended) = (shared.server.node().control(), HashMap::<_, Task>::new());
    let (mut wanted, mut version, mut placed_at) = (BTreeMap::new(), None, Instant::now());
    loop {
        let latest = control.version();
        let has_changed = version.replace(latest) != Some(latest);
        if has_changed {
            wanted =
                control.tenants().into_iter().map(|tenant| (tenant.id, databases_of(tenant, &mut wanted))).collect();
        }
        if has_changed || placed_at.elapsed() >= PLACEMENT_INTERVAL {
            let mut kept = HashMap::new();
            for (&tenant, (_, databases)) in wanted.iter().filter(|(_, (_, databases))| !databases.is_empty()) {
                let serves = shared.server.serves(tenant).await;
                for database in databases.iter().filter(|_| serves != Some(false)) {
                    let start = || serves.map(|_| Site::attend(shared, tenant, database.1.clone()));
                    kept.extend(attended.remove(database).or_else(start).map(|task| (database.clone(), task)));
                }
            }
            (attended, placed_at) = (kept, Instant::now());
        }
        sleep(LOOK_INTERVAL).await;
    }
}

type Wanted = (Arc<Tenant>, Vec<(DatabaseId, String)>);

/// A tenant that has not changed is not searched again.
fn databases_of(tenant: Arc<Tenant>, known: &mut BTreeMap<TenantId, Wanted>) -> Wanted {
    known.remove(&tenant.id).filter(|(seen, _)| Arc::ptr_eq(seen, &tenant)).unwrap_or_else(|| {
        let running = tenant.databases.values().filter(|database| database.runs_background() == Some(true));
        let databases = running.map(|database| (database.id, database.name.clone())).collect();
        (tenant, databases)
    })
}

impl Site {
    fn attend(shared: &Arc<Shared>, tenant: TenantId, database: String) -> Task {
        let site = Self { shared: shared.clone(), tenant, database, running_jobs: Semaphore::new(MAX_RUNNING_JOBS) };
        Task::new(tokio::spawn(Arc::new(site).follow_agenda()))
    }

    async fn follow_agenda(self: Arc<Self>) {
        let (mut tasks, mut retry, mut seen) = (HashMap::<Item, Task>::new(), Backoff::default(), None);
        loop {
            let embeds = self.shared.embedder.is_some();
            let reading = self.as_keeper(move |sql| {
                seen.map_or(Ok(()), |commit| sql.session.wait_until_visible(commit))?;
                sql.watching(|| read_agenda(sql, embeds))
            });
            let outcome = match reading.await {
                Ok((items, mut watch)) => {
                    let mut before = std::mem::take(&mut tasks);
                    before.retain(|item, task| items.contains(item) && !task.is_finished());
                    for item in items {
                        let start = || Task::new(tokio::spawn(self.clone().work_on(item.clone())));
                        tasks.insert(item.clone(), before.remove(&item).unwrap_or_else(start));
                    }
                    retry = Backoff::default();
                    let changed = self.shared.wait_for_change(&mut watch).await;
                    seen = Some(watch.commit);
                    changed
                }
                Err(error) => Err(error),
            };
            match outcome {
                Ok(()) => sleep(RELOAD_DELAY).await,
                Err(error) => self.pause_after(&error, &mut retry).await,
            }
        }
    }

    /// Each kind returns only once it has nothing more to do.
    async fn work_on(self: Arc<Self>, item: Item) {
        let mut retry = Backoff::default();
        loop {
            let began = Instant::now();
            let outcome = match &item {
                Item::Job(job) => job.keep_schedule(&self).await,
                Item::Webhook(webhook) => webhook.deliver(&self).await,
                Item::Embedding(embedding) => embedding.keep_current(&self).await,
            };
            let Err(error) = outcome else { return };
            if began.elapsed() > LAST_RETRY {
                retry = Backoff::default();
            }
            self.pause_after(&error, &mut retry).await;
        }
    }

    async fn pause_after(&self, error: &Error, retry: &mut Backoff) {
        let tenant = self.shared.server.node().control().tenant(self.tenant).unwrap_or_default();
        // The message may quote a tenant's data.
        let (sqlstate, database) = (error.state.as_str(), &self.database);
        tracing::warn!(tenant = tenant.name, database, sqlstate, "background work failed, and will be tried again");
        tracing::debug!(%error, "the cause");
        retry.wait(LAST_RETRY).await;
    }

    pub async fn as_keeper<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Sql) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.shared.transact(&Identity::keeper(self.tenant, &self.database), work).await
    }

    pub fn identity_of(&self, role: &str) -> Result<Identity> {
        let tenant = self.shared.server.node().control().tenant(self.tenant).unwrap_or_default();
        let role = tenant.role_named(role).ok_or_else(|| missing(format_args!("role \"{role}\"")))?;
        Ok(Identity::in_background(self.tenant, &self.database, role.oid))
    }
}

fn read_agenda(sql: &Sql, embeds: bool) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    if sql.has_extension("pg_cron")? {
        items.extend(Job::all(sql)?.into_iter().map(Item::Job));
    }
    if sql.has_extension("tarn")? {
        items.extend(Webhook::all(sql)?.into_iter().map(Item::Webhook));
        if embeds {
            items.extend(Embedding::all(sql)?.into_iter().map(Item::Embedding));
        }
    }
    Ok(items)
}

/// Pauses that double, each shortened by up to a quarter so that tasks do not keep in step.
pub(crate) struct Backoff(Duration);

impl Default for Backoff {
    fn default() -> Self {
        Self(FIRST_RETRY)
    }
}

impl Backoff {
    pub async fn wait(&mut self, longest: Duration) {
        sleep(self.0.mul_f64(rand::random_range(0.75..=1.0))).await;
        self.0 = longest.min(2 * self.0);
    }
}
