//! Answers lookups from a copy of the tenants, and sends changes to whichever control service is active.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tarn_platform::Control;
use tarn_platform::cluster::{Cluster, Seat};
use tarn_platform::control::Tenant;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::*;
use crate::Tenants;

const RETRY_DELAY: Duration = Duration::from_millis(50);
/// How long a change that was made waits to show in the copy.
const ARRIVAL_TIME: Duration = Duration::from_secs(15);

pub struct ControlClient {
    cluster: Arc<Cluster>,
    copy: Arc<Copy>,
    _task: JoinSet<()>,
}

#[derive(Default)]
struct Copy {
    tenants: RwLock<Tenants>,
    version: AtomicU64,
    revision: watch::Sender<Revision>,
}

impl ControlClient {
    /// Returns once it has the tenants.
    pub async fn start(cluster: Arc<Cluster>) -> Self {
        let (copy, mut task) = (Arc::<Copy>::default(), JoinSet::new());
        task.spawn(follow_forever(cluster.clone(), copy.clone()));
        copy.revision.subscribe().wait_for(|revision| *revision != Revision::default()).await.ok();
        Self { cluster, copy, _task: task }
    }

    async fn call<Q: Serialize, A: DeserializeOwned>(
        &self,
        method: Request<Q, A>,
        request: Q,
    ) -> Result<A, ControlError> {
        let answer = self.cluster.call_seat(Seat::Control, method, &request).await;
        let (answer, revision) = answer.map_err(|miss| ControlError::Unavailable(miss.to_string()))??;
        let mut revisions = self.copy.revision.subscribe();
        let has_arrived = tokio::time::timeout(ARRIVAL_TIME, revisions.wait_for(|has| *has >= revision)).await.is_ok();
        if has_arrived { Ok(answer) } else { Err(ControlError::Unavailable("it went away after the change".into())) }
    }
}

async fn follow_forever(cluster: Arc<Cluster>, copy: Arc<Copy>) {
    let id = rand::random();
    loop {
        let has = *copy.revision.borrow();
        match cluster.call_seat(Seat::Control, FOLLOW, &(id, has)).await {
            Ok(Some(update)) if update.revision > has => copy.apply(update),
            Ok(None) => {}
            Ok(Some(_)) | Err(_) => tokio::time::sleep(RETRY_DELAY).await,
        }
    }
}

impl Copy {
    fn apply(&self, Update { revision, is_whole, changed, removed }: Update) {
        let mut tenants = if is_whole { Tenants::default() } else { self.tenants.read().clone() };
        removed.into_iter().for_each(|id| tenants.remove(id));
        for (id, deletes, puts) in changed {
            let mut tenant = tenants.copy(id).unwrap_or_default();
            deletes.iter().for_each(|entry| entry.delete_from(&mut tenant));
            puts.into_iter().for_each(|entry| entry.put_in(&mut tenant));
            tenants.insert(tenant);
        }
        *self.tenants.write() = tenants;
        self.version.fetch_add(1, Ordering::Release);
        self.revision.send_replace(revision);
    }
}

#[async_trait]
impl Control for ControlClient {
    fn version(&self) -> u64 {
        self.copy.version.load(Ordering::Acquire)
    }

    fn tenant(&self, id: TenantId) -> Option<Arc<Tenant>> {
        self.copy.tenants.read().by_id.get(&id).cloned()
    }

    fn tenant_named(&self, name: &str) -> Option<Arc<Tenant>> {
        self.copy.tenants.read().named(name)
    }

    fn tenants(&self) -> Vec<Arc<Tenant>> {
        self.copy.tenants.read().by_id.values().cloned().collect()
    }

    async fn allocate_oid(&self, tenant: TenantId) -> Result<u32, ControlError> {
        self.call(ALLOCATE_OID, tenant).await
    }

    async fn create_database(&self, tenant: TenantId, database: Database, by: Actor) -> Result<Database, ControlError> {
        self.call(CREATE_DATABASE, (tenant, database, by)).await
    }

    async fn create_branch(
        &self,
        tenant: TenantId,
        branch: Database,
        source: Source,
        by: Actor,
    ) -> Result<Database, ControlError> {
        self.call(CREATE_BRANCH, (tenant, branch, source, by)).await
    }

    async fn restore_database(
        &self,
        tenant: TenantId,
        oid: u32,
        source: Source,
        by: Actor,
    ) -> Result<Option<DatabaseId>, ControlError> {
        self.call(RESTORE, (tenant, oid, source, by)).await
    }

    async fn purge_database(&self, tenant: TenantId, oid: u32, by: Actor) -> Result<(), ControlError> {
        self.call(PURGE, (tenant, oid, by)).await
    }

    async fn apply(&self, tenant: TenantId, changes: Vec<Change>, by: Actor) -> Result<(), ControlError> {
        self.call(APPLY, (tenant, changes, by)).await
    }

    async fn report_usage(&self, report: Report) -> Result<(), ControlError> {
        self.call(REPORT_USAGE, report).await
    }
}
