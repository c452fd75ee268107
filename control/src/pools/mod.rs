//! Pools of compute nodes: the shared one, and those that tenants have for themselves.
//!
//! A pool is an entry of control's stream. Its tenant names it too, in the same record, which is how compute knows
//! where that tenant belongs. Which nodes it has is not stored: they say so themselves.

mod decision;
mod fleet;
mod launcher;
mod scaler;

use serde::{Deserialize, Serialize};
use tarn_format::TenantId;
use tarn_platform::cluster::pool::SHARED_POOL;
use tarn_platform::control::{Actor, ControlError, Tenant};

pub(crate) use self::decision::Policy;
pub(crate) use self::fleet::ComputeNode;
pub use self::fleet::Fleet;
pub use self::launcher::{KubernetesLauncher, Launched, Launcher, LocalLauncher};
pub use self::scaler::scale_forever;
use crate::audit::{Deed, changed_fields};
use crate::entry::{Edits, Entry};
use crate::{ControlService, Writer};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Pool {
    pub name: String,
    /// Only the shared pool has none.
    pub tenant: Option<TenantId>,
    /// Where its clients are told to connect.
    pub address: Option<String>,
    /// What the launcher makes its nodes from, if not the usual.
    pub template: Option<String>,
    pub policy: Policy,
    pub usage: PoolUsage,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct PoolUsage {
    pub node_seconds: f64,
    pub busy_core_seconds: f64,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum PoolError {
    #[error("pool \"{0}\" does not exist")]
    Unknown(String),
    #[error("pool \"{0}\" already exists")]
    Duplicate(String),
    #[error("the tenant has a pool already, \"{0}\"")]
    SecondOfTenant(String),
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Control(#[from] ControlError),
}

impl Pool {
    pub fn new(name: &str, tenant: Option<TenantId>) -> Self {
        // Nothing is launched for the shared pool until somebody asks for it.
        let policy =
            if tenant.is_some() { Policy::DEFAULT } else { Policy { min_nodes: 0, max_nodes: 0, ..Policy::DEFAULT } };
        Self { name: name.to_owned(), tenant, address: None, template: None, policy, usage: PoolUsage::default() }
    }

    pub fn shared() -> Self {
        Self::new(SHARED_POOL, None)
    }

    fn check(&self) -> Result<(), PoolError> {
        if self.tenant.is_some() && self.policy.min_nodes == 0 {
            return Err(PoolError::Invalid("min_nodes of a tenant's pool is at least 1".into()));
        }
        self.policy.check().map_err(PoolError::Invalid)
    }
}

/// A caller must not give up on a change, or the log could be left ahead of memory.
impl ControlService {
    pub(crate) fn pools(&self) -> Vec<Pool> {
        self.0.pools.read().values().cloned().collect()
    }

    pub(crate) fn pool(&self, name: &str) -> Result<Pool, PoolError> {
        self.0.pools.read().get(name).cloned().ok_or_else(|| PoolError::Unknown(name.to_owned()))
    }

    pub(crate) async fn create_pool(&self, pool: Pool, by: Actor) -> Result<(), PoolError> {
        let mut writer = self.0.writer.lock().await;
        pool.check()?;
        if self.pool(&pool.name).is_ok() {
            return Err(PoolError::Duplicate(pool.name));
        }
        if let Some(other) = self.tenant_of(&pool)?.pool {
            return Err(PoolError::SecondOfTenant(other));
        }
        let deed = Deed::new("pool.create", &pool.name);
        self.write_pool(&mut writer, pool, true, deed, by).await
    }

    pub(crate) async fn alter_pool(
        &self,
        name: &str,
        edit: impl FnOnce(&mut Pool),
        by: Actor,
    ) -> Result<(), PoolError> {
        let mut writer = self.0.writer.lock().await;
        let before = self.pool(name)?;
        let mut after = before.clone();
        edit(&mut after);
        after.check()?;
        let mut fields = changed_fields(&before, &after);
        fields.retain(|field| field != "policy");
        fields.extend(changed_fields(&before.policy, &after.policy));
        let Some(deed) = Deed::altering("pool.alter", name, fields) else { return Ok(()) };
        self.write_pool(&mut writer, after, true, deed, by).await
    }

    /// Its tenant goes back to the shared pool. One that is gone already is no error.
    pub(crate) async fn delete_pool(&self, name: &str, by: Actor) -> Result<(), PoolError> {
        let mut writer = self.0.writer.lock().await;
        let Ok(pool) = self.pool(name) else { return Ok(()) };
        self.write_pool(&mut writer, pool, false, Deed::new("pool.delete", name), by).await
    }

    /// Usage is counted in memory, and a crash loses what has come since this.
    pub async fn save_pool_usage(&self) {
        let control = Self(self.0.clone());
        let task = tokio::spawn(async move {
            let mut writer = control.0.writer.lock().await;
            let puts = control.pools().into_iter().map(Entry::Pool).collect();
            if let Err(error) = writer.stream.write(Edits { puts, deletes: Vec::new() }).await {
                tracing::debug!(%error, "the pools' usage was not saved");
            }
        });
        task.await.ok();
    }

    /// The shared pool's events are those of a tenant with no name.
    fn tenant_of(&self, pool: &Pool) -> Result<Tenant, ControlError> {
        pool.tenant.map_or_else(|| Ok(Tenant::default()), |id| self.0.tenants.read().copy(id))
    }

    async fn write_pool(
        &self,
        writer: &mut Writer,
        pool: Pool,
        is_kept: bool,
        deed: Deed,
        by: Actor,
    ) -> Result<(), PoolError> {
        let before = self.tenant_of(&pool)?;
        let after = Tenant { pool: is_kept.then(|| pool.name.clone()), ..before.clone() };
        let mut edits = match pool.tenant {
            Some(id) => Edits::between(&before, &after, writer.next_oids[&id], writer.counters),
            None => Edits::default(),
        };
        let entries = if is_kept { &mut edits.puts } else { &mut edits.deletes };
        entries.push(Entry::Pool(pool.clone()));
        self.0.write_audited(writer, edits, &after, &by, vec![deed]).await?;
        if pool.tenant.is_some() {
            self.0.tenants.write().insert(after);
            self.0.announce();
        }
        let mut pools = self.0.pools.write();
        _ = if is_kept { pools.insert(pool.name.clone(), pool) } else { pools.remove(&pool.name) };
        Ok(())
    }
}
