//! The streams that backups are read from and restored into.
//!
//! Such a stream has no name, and is recorded as one to drop before it exists, so a crash leaves nothing of it. A
//! backup reads a fork, which stays as it was and keeps its files whatever happens to the database meanwhile. A restore
//! fills an empty stream, and one record then gives it its name and its roles.

use std::collections::{BTreeMap, HashMap};

use tarn_format::{DatabaseId, TenantId};
use tarn_platform::control::{Actor, Change, ControlError, Database, Role, Source};

use crate::ControlService;
use crate::entry::{Edits, Entry};
use crate::lifecycle::fork_refusal;

/// One tenant's backups and restores that are under way.
#[derive(Default)]
pub(crate) struct Copies {
    running: usize,
    /// The OIDs of roles that restores will create, so that two which need the same role agree on it.
    promised_roles: HashMap<String, u32>,
}

impl ControlService {
    /// A stream that is as `source`, or empty. `None` if the tenant has `most` of them. The caller must not give up on
    /// this, and must then call [`Self::end_copy`].
    pub(crate) async fn begin_copy(
        &self,
        tenant: TenantId,
        source: Option<&Source>,
        most: usize,
    ) -> Result<Option<DatabaseId>, ControlError> {
        let refusal = |error| fork_refusal(source.map_or("", |source| &source.database.name), error);
        let through = match source {
            Some(&Source { stream, at_us: Some(at_us), .. }) => {
                Some(self.0.log.find_commit(stream, at_us).await.map_err(refusal)?)
            }
            _ => None,
        };
        let mut writer = self.0.writer.lock().await;
        let current = self.0.tenants.read().copy(tenant)?;
        if let Some(Source { database, stream, .. }) = source
            && !current.has_stream(database.oid, *stream)
        {
            return Err(ControlError::UnknownDatabaseName(database.name.clone()));
        }
        if writer.copies.get(&tenant).is_some_and(|copies| copies.running >= most) {
            return Ok(None);
        }
        let id = writer.counters.allocate_database();
        let puts = vec![Entry::Counters(writer.counters), Entry::Dropping(id)];
        writer.stream.write(Edits { puts, deletes: Vec::new() }).await?;
        if let Some(source) = source
            && let Err(error) = self.0.log.fork(id, source.stream, through).await
        {
            writer.stream.finish_drops(vec![id]).await?;
            return Err(refusal(error));
        }
        writer.copies.entry(tenant).or_default().running += 1;
        Ok(Some(id))
    }

    /// Drops the stream, unless it has become a database.
    pub(crate) async fn end_copy(&self, tenant: TenantId, id: DatabaseId, is_kept: bool) {
        let mut writer = self.0.writer.lock().await;
        let copies = writer.copies.get_mut(&tenant).expect("the copy was begun");
        copies.running -= 1;
        if copies.running == 0 {
            writer.copies.remove(&tenant);
        }
        if !is_kept && let Err(error) = writer.stream.finish_drops(vec![id]).await {
            tracing::warn!("what a backup or restore used stays until the next start: {error}");
        }
    }

    /// The OID here of each of a backup's roles: that of the role with its name, or else a new one.
    pub(crate) async fn place_roles(
        &self,
        id: TenantId,
        roles: Vec<(u32, Option<String>)>,
    ) -> Result<BTreeMap<u32, u32>, ControlError> {
        self.change(Actor::System, move |tenants, writer| {
            let (tenant, mut placed) = (tenants.copy(id)?, BTreeMap::new());
            let mut known = writer.copies.get(&id).map(|copies| copies.promised_roles.clone()).unwrap_or_default();
            known.extend(tenant.roles.values().map(|role| (role.name.clone(), role.oid)));
            for (old, name) in roles {
                let found = name.as_ref().and_then(|name| known.get(name)).copied();
                let new = found.map_or_else(|| writer.allocate_oid(&tenant), Ok)?;
                if let (None, Some(name)) = (found, name) {
                    writer.copies.entry(id).or_default().promised_roles.insert(name, new);
                }
                placed.insert(old, new);
            }
            Ok((tenant, placed))
        })
        .await
    }

    /// Makes a filled stream a database, and creates those of `roles` that are missing. Returns their names. The caller
    /// must not give up on it.
    pub(crate) async fn adopt(
        &self,
        tenant: TenantId,
        database: Database,
        mut roles: Vec<(u32, String)>,
        by: &Actor,
    ) -> Result<Vec<String>, ControlError> {
        let mut writer = self.0.writer.lock().await;
        let mut tenant = self.0.tenants.read().copy(tenant)?;
        roles.retain(|(oid, _)| !tenant.roles.contains_key(oid));
        for (oid, name) in roles.iter().cloned() {
            tenant.apply(&Change::CreateRole(Role { oid, name, inherit: true, ..Role::default() }))?;
        }
        let (id, oid) = (database.id, writer.allocate_oid(&tenant)?);
        tenant.put_database(Database { oid, since_us: self.0.clock.wall_us(), ..database })?;
        self.0.commit(&mut writer, tenant, Some(id), by).await?;
        Ok(roles.into_iter().map(|(_, name)| name).collect())
    }

    /// Returns once every change so far is in the bucket.
    pub(crate) async fn archive(&self) -> Result<(), ControlError> {
        Ok(self.0.log.archive().await?)
    }
}
