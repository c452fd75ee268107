//! What the management API may ask of this node.

use async_trait::async_trait;
use tarn_format::backup::Content;
use tarn_format::{DatabaseId, TenantId};
use tarn_platform::compute::{Activity, Compute, Load, Refusal};
use tarn_types::Error;

use crate::{DatabaseState, Server};

#[async_trait]
impl Compute for Server {
    async fn is_active(&self, _: TenantId, database: DatabaseId) -> bool {
        self.database_state(database).await == DatabaseState::Active
    }

    async fn activity(&self, tenant: TenantId) -> Result<Activity, Refusal> {
        Ok(crate::metrics::activity(&self.0.node, tenant))
    }

    async fn suspend(&self, _: TenantId, database: DatabaseId) -> Result<(), Refusal> {
        self.suspend_database(database).await.map_err(refusal)
    }

    async fn forget(&self, _: TenantId, database: DatabaseId) {
        self.0.node.forget_database(database);
    }

    async fn roles_named_in(&self, tenant: TenantId, database: DatabaseId) -> Result<Vec<u32>, Refusal> {
        self.copy_step(move |node| node.roles_named_in(tenant, database)).await.map_err(refusal)
    }

    async fn read_for_backup(
        &self,
        tenant: TenantId,
        database: DatabaseId,
        after: Vec<u8>,
    ) -> Result<(Content, Vec<u8>), Refusal> {
        self.copy_step(move |node| node.read_for_backup(tenant, database, after)).await.map_err(refusal)
    }

    async fn load_backup(&self, tenant: TenantId, database: DatabaseId, step: Load) -> Result<(), Refusal> {
        self.copy_step(move |node| node.load_backup(tenant, database, step)).await.map_err(refusal)
    }
}

pub(crate) fn refusal(error: Error) -> Refusal {
    Refusal { sqlstate: error.state.as_str().to_owned(), message: error.message.clone(), hint: error.hint.clone() }
}
