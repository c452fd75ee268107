//! Keeps the log's streams in step with the databases: forks, seals and restore windows.
//!
//! Control's record comes first and the log's command second, and a start repeats whatever a crash left out. A fork
//! must come before the record that names it, so its id is first recorded as one to drop.

use std::sync::{Arc, Weak};
use std::time::Duration;

use imbl::ordmap::DiffItem;
use tarn_format::{DatabaseId, TenantId};
use tarn_platform::LogUpkeep;
use tarn_platform::control::{Actor, ControlError, Database, FIRST_ROLE_OID, Former, Source, Tenant};
use tarn_platform::log::LogError;

use crate::entry::{Edits, Entry};
use crate::{ControlService, Shared, Writer, audit};

const EXPIRY_INTERVAL: Duration = Duration::from_secs(2);

impl ControlService {
    pub(crate) async fn branch(
        &self,
        tenant: TenantId,
        database: Database,
        source: Source,
        by: Actor,
    ) -> Result<Database, ControlError> {
        let parent = Some(source.database.oid);
        self.fork(tenant, source, by, move |tenant, writer, id, since_us| {
            let branch = Database { id, oid: writer.allocate_oid(tenant)?, revision: 0, since_us, parent, ..database };
            tenant.put_database(branch.clone()).map(|()| branch)
        })
        .await
    }

    pub(crate) async fn restore(
        &self,
        tenant: TenantId,
        oid: u32,
        source: Source,
        by: Actor,
    ) -> Result<Option<DatabaseId>, ControlError> {
        self.fork(tenant, source, by, move |tenant, _, id, since_us| {
            let live = tenant.databases.get(&oid).cloned();
            let last = || tenant.formers.values().map(|former| &former.database).rfind(|it| it.oid == oid).cloned();
            let mut database = live.clone().or_else(last).ok_or(ControlError::UnknownDatabase(oid))?;
            // A dropped database did not keep its roles from being dropped.
            let exists = |role| role == 0 || tenant.roles.contains_key(&role);
            database.grants.iter_mut().for_each(|grants| grants.retain(|grant| exists(grant.grantee)));
            let owner = if exists(database.owner) { database.owner } else { FIRST_ROLE_OID };
            tenant.put_database(Database { id, since_us, owner, revision: database.revision + 1, ..database })?;
            Ok(live.inspect(|replaced| tenant.retire(replaced.clone())).map(|replaced| replaced.id))
        })
        .await
    }

    pub(crate) async fn purge(&self, tenant: TenantId, oid: u32, by: Actor) -> Result<(), ControlError> {
        self.change(by, move |tenants, _| {
            let mut tenant = tenants.copy(tenant)?;
            if let Some(live) = tenant.databases.get(&oid) {
                return Err(ControlError::NotDropped(live.name.clone()));
            }
            remove_formers(&mut tenant, |former| former.database.oid == oid);
            Ok((tenant, ()))
        })
        .await?;
        // Until then, a start from the bucket alone would bring it back.
        self.archive().await
    }

    /// `edit` puts the new stream in the tenant, given its id and the time.
    async fn fork<T, E>(&self, tenant: TenantId, source: Source, by: Actor, edit: E) -> Result<T, ControlError>
    where
        T: Send + 'static,
        E: FnOnce(&mut Tenant, &mut Writer, DatabaseId, i64) -> Result<T, ControlError> + Send + 'static,
    {
        let (shared, Source { database, stream, at_us }) = (self.0.clone(), source);
        let (oid, name) = (database.oid, database.name);
        let refusal = move |error| fork_refusal(&name, error);
        // Before taking the turn, as it may read the bucket.
        let through = match at_us {
            Some(at_us) => Some(shared.log.find_commit(stream, at_us).await.map_err(&refusal)?),
            None => None,
        };
        let task = tokio::spawn(async move {
            let mut writer = shared.writer.lock().await;
            let mut tenant = shared.tenants.read().copy(tenant)?;
            if !tenant.has_stream(oid, stream) {
                return Err(refusal(LogError::Dropped));
            }
            let id = writer.counters.allocate_database();
            let output = edit(&mut tenant, &mut writer, id, shared.clock.wall_us())?;
            let puts = vec![Entry::Counters(writer.counters), Entry::Dropping(id)];
            writer.stream.write(Edits { puts, deletes: Vec::new() }).await?;
            if let Err(error) = shared.log.fork(id, stream, through).await {
                writer.stream.finish_drops(vec![id]).await?;
                return Err(refusal(error));
            }
            shared.commit(&mut writer, tenant, Some(id), &by).await.map(|()| output)
        });
        task.await.map_err(|error| ControlError::Unavailable(error.to_string()))?
    }
}

impl Shared {
    /// Makes a tenant as given, in the log and then in memory. `forked` is a stream that it now names.
    pub(crate) async fn commit(
        &self,
        writer: &mut Writer,
        mut after: Tenant,
        forked: Option<DatabaseId>,
        by: &Actor,
    ) -> Result<(), ControlError> {
        let before = self.tenants.read().by_id.get(&after.id).cloned().unwrap_or_default();
        let (next_oid, counters) = (writer.next_oids[&after.id], writer.counters);
        end_new_formers(&before, &mut after, self.clock.wall_us());
        let mut edits = Edits::between(&before, &after, next_oid, counters);
        edits.deletes.extend(forked.map(Entry::Dropping));
        let (dropped, entries) = (edits.dropped_databases(), edits.puts.clone());
        let deeds = if *by == Actor::System { Vec::new() } else { audit::deeds(&before, &after) };
        self.write_audited(writer, edits, &after, by, deeds).await?;
        // Before anybody can reach a stream's successor.
        align(&*self.log, &entries).await.map_err(|error| writer.stream.fail(error))?;

        // Commits went on until the seal, and must stay within reach.
        let recorded = after.clone();
        end_new_formers(&before, &mut after, self.clock.wall_us());
        let later_ends = Edits::between(&recorded, &after, next_oid, counters);
        self.follow_usage(&before, &after, &dropped).await;
        self.tenants.write().insert(after);
        self.announce();
        let tidying = async {
            if later_ends.puts.iter().any(|entry| matches!(entry, Entry::Former(..))) {
                writer.stream.write(later_ends).await?;
            }
            writer.stream.finish_drops(dropped).await
        };
        if let Err(error) = tidying.await {
            tracing::warn!(tenant = before.name, %error, "a dropped database's data stays until the next start");
        }
        self.save_usage_or_warn(writer).await;
        Ok(())
    }
}

/// Why a database of this name cannot be forked.
pub(crate) fn fork_refusal(name: &str, error: LogError) -> ControlError {
    match error {
        LogError::Expired | LogError::Trimmed { .. } => ControlError::OutsideWindow(name.to_owned()),
        LogError::Dropped => ControlError::UnknownDatabaseName(name.to_owned()),
        error => error.into(),
    }
}

/// Tells the log what these entries mean for their streams. What it knows already costs nothing.
pub(crate) async fn align(log: &dyn LogUpkeep, entries: &[Entry]) -> Result<(), LogError> {
    for entry in entries {
        if let Entry::Database(_, database) | Entry::Former(_, Former { database, .. }) = entry {
            log.set_window(database.id, Duration::from_secs(database.restore_window_seconds.into())).await?;
        }
        if let Entry::Former(_, former) = entry {
            log.seal(former.database.id).await?;
        }
    }
    Ok(())
}

fn end_new_formers(before: &Tenant, after: &mut Tenant, until_us: i64) {
    for difference in before.formers.diff(&after.formers.clone()) {
        if let DiffItem::Add(id, former) = difference {
            after.formers.insert(*id, Former { until_us, ..former.clone() });
        }
    }
}

fn remove_formers(tenant: &mut Tenant, is_removed: impl Fn(&Former) -> bool) {
    for former in tenant.formers.clone().values().filter(|former| is_removed(former)) {
        tenant.formers.remove(&former.database.id);
    }
}

/// Drops the streams that their restore windows have passed.
pub(crate) async fn expire_forever(shared: Weak<Shared>) {
    loop {
        tokio::time::sleep(EXPIRY_INTERVAL).await;
        let Some(control) = shared.upgrade().map(ControlService) else { return };
        let now_us = control.0.clock.wall_us();
        let is_due = |tenant: &&Arc<Tenant>| tenant.formers.values().any(|former| former.has_expired(now_us));
        let due: Vec<_> = control.0.tenants.read().by_id.values().filter(is_due).map(|tenant| tenant.id).collect();
        for id in due {
            let expiring = control.change(Actor::System, move |tenants, _| {
                let mut tenant = tenants.copy(id)?;
                remove_formers(&mut tenant, |former| former.has_expired(now_us));
                Ok((tenant, ()))
            });
            if let Err(error) = expiring.await {
                tracing::debug!("a dropped database did not expire: {error}");
            }
        }
    }
}
