//! The latest changes to each tenant, and who made them, through the API or in SQL.
//!
//! The events are found by comparing the tenant before and after, so no way of changing it can leave them out. They are
//! entries of control's stream in the same record as the change: a crash keeps both or neither.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use imbl::ordmap::DiffItem;
use serde::{Deserialize, Serialize};
use tarn_format::TenantId;
use tarn_platform::control::{Actor, ControlError, Tenant};

use crate::entry::{Edits, Entry};
use crate::{ControlService, Shared, Writer};

/// The first bound keeps one tenant from crowding out the others' events.
const MAX_TENANT_EVENTS: usize = 1000;
const MAX_EVENTS: usize = 100_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AuditEvent {
    /// Microseconds since 1970. No two events have the same.
    pub time_us: i64,
    pub tenant: TenantId,
    pub tenant_name: String,
    pub actor: Actor,
    pub deed: Deed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Deed {
    pub action: String,
    /// The name of a tenant, role, database or pool, a user's address, or the id of a key or an invitation.
    pub object: String,
    /// The names of what changed, never the values.
    pub fields: Vec<String>,
}

impl Deed {
    pub(crate) fn new(action: &str, object: &str) -> Self {
        Self { action: action.to_owned(), object: object.to_owned(), fields: Vec::new() }
    }

    /// `None` if nothing has changed.
    pub(crate) fn altering(action: &str, object: &str, fields: Vec<String>) -> Option<Self> {
        (!fields.is_empty()).then(|| Self { fields, ..Self::new(action, object) })
    }
}

/// The names of the fields in which two values of a struct differ, apart from those that control keeps for itself.
pub(crate) fn changed_fields<T: Serialize>(before: &T, after: &T) -> Vec<String> {
    let [before, after] = [before, after].map(|value| serde_json::to_value(value).expect("plain data serialises"));
    let changed = after.as_object().into_iter().flatten().filter(|(name, value)| before[name] != **value);
    changed.map(|(name, _)| name.clone()).filter(|name| name != "revision").collect()
}

/// What was done to a tenant. Before its creation it has no name.
pub(crate) fn deeds(before: &Tenant, after: &Tenant) -> Vec<Deed> {
    if before.name.is_empty() {
        return vec![Deed::new("tenant.create", &after.name)];
    }
    let has_new_quota = (before.operator_quota, before.own_quota) != (after.operator_quota, after.own_quota);
    let quota = has_new_quota.then(|| Deed { fields: vec!["quota".into()], ..Deed::new("tenant.alter", &after.name) });
    let roles = before.roles.diff(&after.roles).filter_map(|difference| match difference {
        DiffItem::Add(_, role) => Some(Deed::new("role.create", &role.name)),
        DiffItem::Update { old, new } => Deed::altering("role.alter", &old.1.name, changed_fields(old.1, new.1)),
        DiffItem::Remove(_, role) => Some(Deed::new("role.drop", &role.name)),
    });
    let was_dropped = |oid: u32| before.formers.values().any(|former| former.database.oid == oid);
    let databases = before.databases.diff(&after.databases).filter_map(|difference| match difference {
        DiffItem::Add(oid, database) if was_dropped(*oid) => Some(Deed::new("database.undrop", &database.name)),
        DiffItem::Add(_, database) if database.parent.is_some() => Some(Deed::new("database.branch", &database.name)),
        DiffItem::Add(_, database) => Some(Deed::new("database.create", &database.name)),
        DiffItem::Update { old, new } if old.1.id != new.1.id => Some(Deed::new("database.restore", &new.1.name)),
        DiffItem::Update { old, new } => Deed::altering("database.alter", &old.1.name, changed_fields(old.1, new.1)),
        DiffItem::Remove(_, database) => Some(Deed::new("database.drop", &database.name)),
    });
    let purged = before.formers.diff(&after.formers).filter_map(|difference| match difference {
        DiffItem::Remove(_, former) => Some((former.database.oid, Deed::new("database.purge", &former.database.name))),
        _ => None,
    });
    let keys = before.keys.diff(&after.keys).map(|difference| match difference {
        DiffItem::Add(id, _) | DiffItem::Update { new: (id, _), .. } => Deed::new("key.create", id),
        DiffItem::Remove(id, _) => Deed::new("key.revoke", id),
    });
    quota
        .into_iter()
        .chain(roles)
        .chain(databases)
        .chain(BTreeMap::from_iter(purged).into_values())
        .chain(keys)
        .collect()
}

#[derive(Default)]
pub(crate) struct AuditLog {
    by_time: BTreeMap<i64, AuditEvent>,
    times_by_tenant: HashMap<TenantId, BTreeSet<i64>>,
}

impl AuditLog {
    pub(crate) fn insert(&mut self, event: AuditEvent) {
        self.times_by_tenant.entry(event.tenant).or_default().insert(event.time_us);
        self.by_time.insert(event.time_us, event);
    }

    fn remove(&mut self, event: &AuditEvent) {
        self.by_time.remove(&event.time_us);
        let times = self.times_by_tenant.get_mut(&event.tenant).expect("every event is in both maps");
        times.remove(&event.time_us);
        if times.is_empty() {
            self.times_by_tenant.remove(&event.tenant);
        }
    }

    /// The events that must go to make room for `count` more of `tenant`.
    fn displaced_by(&self, tenant: TenantId, count: usize) -> Vec<AuditEvent> {
        let own = self.times_by_tenant.get(&tenant);
        let excess = (own.map_or(0, BTreeSet::len) + count).saturating_sub(MAX_TENANT_EVENTS);
        let mut times: BTreeSet<_> = own.into_iter().flatten().take(excess).collect();
        let mut oldest = self.by_time.keys();
        while self.by_time.len() + count - times.len() > MAX_EVENTS {
            times.insert(oldest.next().expect("one tenant's events are fewer than all"));
        }
        times.into_iter().map(|time_us| self.by_time[time_us].clone()).collect()
    }

    /// Newest first.
    pub(crate) fn before(&self, time_us: i64, tenant: Option<TenantId>, count: usize) -> Vec<AuditEvent> {
        let Some(tenant) = tenant else {
            return self.by_time.range(..time_us).rev().take(count).map(|(_, event)| event.clone()).collect();
        };
        let times = self.times_by_tenant.get(&tenant).into_iter().flat_map(|times| times.range(..time_us).rev());
        times.take(count).map(|time_us| self.by_time[time_us].clone()).collect()
    }
}

impl Shared {
    /// Writes `edits` and their events as one record. The caller must not give up on it, or the log could be left ahead
    /// of memory.
    pub(crate) async fn write_audited(
        &self,
        writer: &mut Writer,
        mut edits: Edits,
        tenant: &Tenant,
        actor: &Actor,
        deeds: Vec<Deed>,
    ) -> Result<(), ControlError> {
        let first_us = self.audit.read().by_time.last_key_value().map_or(0, |(last_us, _)| last_us + 1);
        let event = |(deed, time_us)| AuditEvent {
            time_us,
            tenant: tenant.id,
            tenant_name: tenant.name.clone(),
            actor: actor.clone(),
            deed,
        };
        let events: Vec<_> = deeds.into_iter().zip(first_us.max(self.clock.wall_us())..).map(event).collect();
        let kept = &events[events.len().saturating_sub(MAX_TENANT_EVENTS)..];
        let displaced = self.audit.read().displaced_by(tenant.id, kept.len());
        edits.puts.extend(kept.iter().cloned().map(Entry::Audit));
        edits.deletes.extend(displaced.iter().cloned().map(Entry::Audit));
        let of_people = |entry: &Entry| if let Entry::People(record) = entry { Some(record.clone()) } else { None };
        let [puts, deletes] = [&edits.puts, &edits.deletes].map(|all| Vec::from_iter(all.iter().filter_map(of_people)));
        writer.stream.write(edits).await?;
        let mut people = self.people.write();
        puts.into_iter().for_each(|record| people.put(record));
        deletes.into_iter().for_each(|record| people.delete(record));
        drop(people);
        for AuditEvent { deed: Deed { action, object, fields }, .. } in &events {
            let (actor, fields) = (actor.to_string(), (!fields.is_empty()).then(|| fields.join(",")));
            tracing::info!(target: "tarn::audit", tenant = tenant.name, actor, action, object, fields, "changed");
        }
        let mut log = self.audit.write();
        displaced.iter().for_each(|displaced| log.remove(displaced));
        kept.iter().for_each(|event| log.insert(event.clone()));
        Ok(())
    }
}

impl ControlService {
    /// For something that changes nothing in control. The caller must not give up on it.
    pub(crate) async fn record(&self, tenant: &Tenant, actor: &Actor, deed: Deed) -> Result<(), ControlError> {
        let mut writer = self.0.writer.lock().await;
        self.0.write_audited(&mut writer, Edits::default(), tenant, actor, vec![deed]).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log_of(tenants: impl Iterator<Item = u64>) -> AuditLog {
        let mut log = AuditLog::default();
        for (tenant, time_us) in tenants.map(TenantId).zip(0..) {
            let (tenant_name, deed) = (String::new(), Deed::new("", ""));
            log.insert(AuditEvent { time_us, tenant, tenant_name, actor: Actor::Operator, deed });
        }
        log
    }

    fn displaced(log: &AuditLog, tenant: u64, count: usize) -> Vec<i64> {
        log.displaced_by(TenantId(tenant), count).iter().map(|event| event.time_us).collect()
    }

    #[test]
    fn a_busy_tenant_displaces_only_its_own_events() {
        let log = log_of([1].into_iter().chain([2; MAX_TENANT_EVENTS - 1]));
        assert_eq!(displaced(&log, 2, 3), [1, 2]);
        assert!(displaced(&log, 1, 3).is_empty());
    }

    #[test]
    fn a_full_log_loses_its_oldest_events() {
        let log = log_of((0..MAX_EVENTS as u64).map(|position| position % 1000));
        assert_eq!(displaced(&log, 1, 3), [0, 1, 2]);
    }
}
