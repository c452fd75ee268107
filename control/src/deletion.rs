//! Erases a tenant. One record removes every entry of it, so a crash leaves either all of it or nothing.

use tarn_format::DatabaseId;
use tarn_platform::Control;
use tarn_platform::control::{Actor, ControlError, Tenant};

use crate::ControlService;
use crate::audit::Deed;
use crate::entry::{Edits, Entry};
use crate::usage::Account;

impl ControlService {
    /// Returns the databases that went with it. The caller must not give up on it, or the log could be left ahead of
    /// memory.
    pub(crate) async fn delete_tenant(&self, name: &str, by: Actor) -> Result<Vec<DatabaseId>, ControlError> {
        let mut writer = self.0.writer.lock().await;
        let Some(tenant) = self.tenant_named(name) else { return Ok(Vec::new()) };
        let mut edits = Edits::between(&tenant, &Tenant { id: tenant.id, ..Tenant::default() }, 0, writer.counters);
        edits.deletes.extend(edits.puts.extract_if(.., |entry| matches!(entry, Entry::Tenant { .. })));
        let dropped = edits.dropped_databases();
        let pool = tenant.pool.as_ref().and_then(|pool| self.pool(pool).ok());
        let pool_deed = pool.iter().map(|pool| Deed::new("pool.delete", &pool.name));
        let deeds = pool_deed.chain([Deed::new("tenant.delete", name)]).collect();
        edits.deletes.extend(pool.map(Entry::Pool));
        self.0.people.read().dismiss_all(tenant.id, &mut edits);
        self.0.write_audited(&mut writer, edits, &tenant, &by, deeds).await?;
        self.0.pools.write().retain(|_, pool| pool.tenant != Some(tenant.id));
        writer.next_oids.remove(&tenant.id);
        self.0.tenants.write().remove(tenant.id);
        self.0.announce();
        if let Err(error) = writer.stream.finish_drops(dropped.clone()).await {
            tracing::warn!(tenant = name, %error, "a deleted tenant's data stays until the next start");
        }
        self.0.follow_usage(&tenant, &Tenant::default(), &dropped).await;
        self.0.usage.lock().ledger.close(Account { tenant: tenant.id, database: None });
        self.0.save_usage_or_warn(&mut writer).await;
        drop(writer);
        // Until then, a start from the bucket alone would bring it back.
        if let Err(error) = self.0.log.archive().await {
            tracing::warn!(tenant = name, %error, "a tenant's deletion is not in the bucket yet");
        }
        Ok(dropped)
    }
}
