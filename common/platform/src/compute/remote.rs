//! [`Compute`] across processes: each request goes to the node where its tenant is seated.

use std::sync::Arc;

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tarn_format::backup::Content;
use tarn_format::{DatabaseId, TenantId};
use tarn_rpc::{Method, Router};

use super::{Activity, Compute, Load, Refusal};
use crate::cluster::{Cluster, Miss, Seat};

/// `None` if the tenant is seated elsewhere.
type Request<Q, A> = Method<(TenantId, DatabaseId, Q), Option<Result<A, Refusal>>>;

const IS_ACTIVE: Request<(), bool> = Method::new("compute.is-active.1");
const ACTIVITY: Request<(), Activity> = Method::new("compute.activity.1");
const SUSPEND: Request<(), ()> = Method::new("compute.suspend.1");
const FORGET: Request<(), ()> = Method::new("compute.forget.1");
const ROLES_NAMED_IN: Request<(), Vec<u32>> = Method::new("compute.roles-named-in.1");
const READ_FOR_BACKUP: Request<Vec<u8>, (Content, Vec<u8>)> = Method::new("compute.read-for-backup.1");
const LOAD_BACKUP: Request<Load, ()> = Method::new("compute.load-backup.1");

pub struct RemoteCompute(pub Arc<Cluster>);

/// A compute node of a cluster.
#[async_trait]
pub trait Host: Compute {
    /// `None` unless the tenant is served here. It stays here for as long as the answer is kept.
    async fn keep(&self, tenant: TenantId) -> Option<Box<dyn Send>>;
}

pub fn add_routes(host: Arc<dyn Host>, router: &mut Router) {
    let mut routes = Routes { host, router };
    routes.on(IS_ACTIVE, async |compute, tenant, id, ()| Ok(compute.is_active(tenant, id).await));
    routes.on(ACTIVITY, async |compute, tenant, _, ()| compute.activity(tenant).await);
    routes.on(SUSPEND, async |compute, tenant, id, ()| compute.suspend(tenant, id).await);
    routes.on(FORGET, async |compute, tenant, id, ()| {
        compute.forget(tenant, id).await;
        Ok(())
    });
    routes.on(ROLES_NAMED_IN, async |compute, tenant, id, ()| compute.roles_named_in(tenant, id).await);
    routes.on(READ_FOR_BACKUP, async |compute, tenant, id, after| compute.read_for_backup(tenant, id, after).await);
    routes.on(LOAD_BACKUP, async |compute, tenant, id, step| compute.load_backup(tenant, id, step).await);
}

struct Routes<'a> {
    host: Arc<dyn Host>,
    router: &'a mut Router,
}

impl Routes<'_> {
    fn on<Q, A, F>(
        &mut self,
        method: Request<Q, A>,
        handler: impl Fn(Arc<dyn Compute>, TenantId, DatabaseId, Q) -> F + Copy + Send + Sync + 'static,
    ) where
        Q: DeserializeOwned + Send + 'static,
        A: Serialize + 'static,
        F: Future<Output = Result<A, Refusal>> + Send + 'static,
    {
        self.router.on(method, &self.host, move |host: Arc<dyn Host>, (tenant, database, request)| async move {
            let _kept = host.keep(tenant).await?;
            Some(handler(host, tenant, database, request).await)
        });
    }
}

impl RemoteCompute {
    async fn call<Q, A>(&self, method: Request<Q, A>, request: (TenantId, DatabaseId, Q)) -> Result<A, Refusal>
    where
        Q: Serialize,
        A: DeserializeOwned,
    {
        self.0.call_seat(Seat::Tenant(request.0), method, &request).await.map_err(|miss| {
            let sqlstate = if matches!(miss, Miss::NotNow(_)) { "57P03" } else { "08006" };
            Refusal { sqlstate: sqlstate.to_owned(), message: miss.to_string(), hint: None }
        })?
    }

    /// Without a seat, none of a tenant's databases is open anywhere.
    async fn call_if_seated<A>(&self, method: Request<(), A>, tenant: TenantId, id: DatabaseId) -> Result<A, Refusal>
    where
        A: DeserializeOwned + Default,
    {
        match self.0.seats.holder_of(Seat::Tenant(tenant)).await {
            Ok(None) => Ok(A::default()),
            _ => self.call(method, (tenant, id, ())).await,
        }
    }
}

#[async_trait]
impl Compute for RemoteCompute {
    async fn is_active(&self, tenant: TenantId, database: DatabaseId) -> bool {
        self.call_if_seated(IS_ACTIVE, tenant, database).await.unwrap_or(false)
    }

    async fn activity(&self, tenant: TenantId) -> Result<Activity, Refusal> {
        self.call_if_seated(ACTIVITY, tenant, DatabaseId::default()).await
    }

    async fn suspend(&self, tenant: TenantId, database: DatabaseId) -> Result<(), Refusal> {
        self.call_if_seated(SUSPEND, tenant, database).await
    }

    /// A node that does not get this learns it from the log, which has ended the database's epoch.
    async fn forget(&self, tenant: TenantId, database: DatabaseId) {
        self.call_if_seated(FORGET, tenant, database).await.ok();
    }

    async fn roles_named_in(&self, tenant: TenantId, database: DatabaseId) -> Result<Vec<u32>, Refusal> {
        self.call(ROLES_NAMED_IN, (tenant, database, ())).await
    }

    async fn read_for_backup(
        &self,
        tenant: TenantId,
        database: DatabaseId,
        after: Vec<u8>,
    ) -> Result<(Content, Vec<u8>), Refusal> {
        self.call(READ_FOR_BACKUP, (tenant, database, after)).await
    }

    async fn load_backup(&self, tenant: TenantId, database: DatabaseId, step: Load) -> Result<(), Refusal> {
        self.call(LOAD_BACKUP, (tenant, database, step)).await
    }
}
