//! Control's state as keys and values: one entry for each role and database, so a change writes only what it touched.

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use serde::{Deserialize, Serialize};
use tarn_format::{DatabaseId, Item, RecordBuilder, StorageId, TenantId, Versioned, key};
use tarn_platform::control::{ApiKey, Database, Former, Quota, Role, Tenant};

use crate::audit::AuditEvent;
use crate::people::Record;
use crate::pools::Pool;
use crate::usage::{Receipt, Row, RowKey};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Entry {
    Counters(Counters),
    Tenant {
        id: TenantId,
        name: String,
        next_oid: u32,
        operator_quota: Quota,
        own_quota: Quota,
        pool: Option<String>,
    },
    Role(TenantId, Role),
    Database(TenantId, Database),
    /// A database that is gone from its tenant, and that the log may not have been told of.
    Dropping(DatabaseId),
    Former(TenantId, Former),
    Key(TenantId, ApiKey),
    Audit(AuditEvent),
    Usage(RowKey, Row),
    /// By the id of the process that reports.
    Receipt(u64, Receipt),
    Pool(Pool),
    People(Record),
}

impl Versioned for Entry {
    const MAGIC: [u8; 4] = *b"TCTL";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "an entry of the control service";
}

impl Entry {
    /// An entry that is no part of a tenant changes nothing.
    pub(crate) fn put_in(self, tenant: &mut Tenant) {
        match self {
            Self::Tenant { id, name, next_oid: _, operator_quota, own_quota, pool } => {
                (tenant.id, tenant.name, tenant.pool) = (id, name, pool);
                (tenant.operator_quota, tenant.own_quota) = (operator_quota, own_quota);
            }
            Self::Role(_, role) => drop(tenant.roles.insert(role.oid, role)),
            Self::Database(_, database) => tenant.databases.insert(database),
            Self::Former(_, former) => drop(tenant.formers.insert(former.database.id, former)),
            Self::Key(_, key) => drop(tenant.keys.insert(key.id.clone(), key)),
            _ => {}
        }
    }

    pub(crate) fn delete_from(&self, tenant: &mut Tenant) {
        match self {
            Self::Role(_, role) => drop(tenant.roles.remove(&role.oid)),
            Self::Database(_, database) => drop(tenant.databases.remove(database.oid)),
            Self::Former(_, former) => drop(tenant.formers.remove(&former.database.id)),
            Self::Key(_, key) => drop(tenant.keys.remove(&key.id)),
            _ => {}
        }
    }

    fn key(&self) -> Vec<u8> {
        let (kind, id, oid) = match self {
            Self::Counters(_) => (b'c', 0, 0),
            Self::Tenant { id, .. } => (b't', id.0, 0),
            Self::Role(tenant, role) => (b'r', tenant.0, role.oid),
            Self::Database(tenant, database) => (b'd', tenant.0, database.oid),
            Self::Former(_, former) => (b'f', former.database.id.0, 0),
            Self::Dropping(database) => (b'x', database.0, 0),
            Self::Key(tenant, _) => (b'k', tenant.0, 0),
            Self::Audit(event) => (b'a', event.time_us as u64, 0),
            Self::Usage(RowKey { account, .. }, _) => (b'u', account.tenant.0, account.database.unwrap_or(0)),
            Self::Receipt(reporter, _) => (b'p', *reporter, 0),
            Self::Pool(_) => (b'n', 0, 0),
            Self::People(record) => (record.key().0, record.key().1, 0),
        };
        let name = match self {
            Self::Key(_, key) => key.id.as_bytes(),
            Self::Pool(pool) => pool.name.as_bytes(),
            Self::People(record) => record.key().2,
            Self::Usage(key, _) => &[&[key.period as u8][..], &key.number.to_be_bytes()].concat(),
            _ => &[],
        };
        key::join(StorageId::CATALOG, &[&[kind][..], &id.to_be_bytes(), &oid.to_be_bytes(), name].concat())
    }
}

/// The last ids handed out.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Counters {
    tenant: TenantId,
    database: DatabaseId,
}

impl Counters {
    pub(crate) fn allocate_tenant(&mut self) -> TenantId {
        self.tenant = self.tenant.next();
        self.tenant
    }

    pub(crate) fn allocate_database(&mut self) -> DatabaseId {
        self.database = self.database.next();
        self.database
    }
}

/// What one record does.
#[derive(Default)]
pub(crate) struct Edits {
    pub puts: Vec<Entry>,
    pub deletes: Vec<Entry>,
}

impl Edits {
    pub(crate) fn between(before: &Tenant, after: &Tenant, next_oid: u32, counters: Counters) -> Self {
        let Tenant { id, operator_quota, own_quota, .. } = *after;
        let header = Entry::Tenant {
            id,
            name: after.name.clone(),
            next_oid,
            operator_quota,
            own_quota,
            pool: after.pool.clone(),
        };
        let mut edits = Self { puts: vec![Entry::Counters(counters), header], deletes: Vec::new() };
        edits.compare(&before.roles, &after.roles, |role| Entry::Role(after.id, role));
        edits.compare(&before.databases, &after.databases, |database| Entry::Database(after.id, database));
        edits.compare(&before.keys, &after.keys, |key| Entry::Key(after.id, key));
        edits.compare(&before.formers, &after.formers, |former| Entry::Former(after.id, former));
        for entry in &edits.deletes {
            if let Entry::Database(_, database) | Entry::Former(_, Former { database, .. }) = entry
                && !after.formers.contains_key(&database.id)
            {
                edits.puts.push(Entry::Dropping(database.id));
            }
        }
        edits
    }

    pub(crate) fn dropped_databases(&self) -> Vec<DatabaseId> {
        let id = |entry: &Entry| if let Entry::Dropping(database) = entry { Some(*database) } else { None };
        self.puts.iter().filter_map(id).collect()
    }

    pub(crate) fn encode(&self) -> RecordBuilder {
        let mut record = RecordBuilder::default();
        for entry in &self.puts {
            record.push(Item::Put { key: &entry.key(), value: &entry.seal() });
        }
        for entry in &self.deletes {
            record.push(Item::Delete { key: &entry.key() });
        }
        record
    }

    /// Skips all that the two maps share, so it takes as long as the changes did.
    fn compare<K: Ord, T: Clone + PartialEq>(
        &mut self,
        before: &OrdMap<K, T>,
        after: &OrdMap<K, T>,
        entry: impl Fn(T) -> Entry,
    ) {
        for difference in before.diff(after) {
            match difference {
                DiffItem::Add(_, value) | DiffItem::Update { new: (_, value), .. } => {
                    self.puts.push(entry(value.clone()))
                }
                DiffItem::Remove(_, value) => self.deletes.push(entry(value.clone())),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn edits_turn_the_earlier_map_into_the_later() {
        let (mut roles, mut stored, mut random) = (OrdMap::<u32, Role>::new(), BTreeMap::new(), 1_u32);
        for revision in 0..3000 {
            let before = roles.clone();
            for _ in 0..=revision % 4 {
                random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                match ((random >> 8) % 2000, random >> 30) {
                    (oid, 0) => roles.remove(&oid),
                    (oid, _) => roles.insert(oid, Role { oid, revision, ..Role::default() }),
                };
            }
            let mut edits = Edits::default();
            edits.compare(&before, &roles, |role| Entry::Role(TenantId(1), role));
            for (entry, is_put) in edits.puts.iter().map(|put| (put, true)).chain(edits.deletes.iter().zip([false; 4]))
            {
                let Entry::Role(_, role) = entry else { unreachable!("only roles were compared") };
                _ = if is_put { stored.insert(role.oid, role.revision) } else { stored.remove(&role.oid) };
            }
            assert!(roles.values().map(|role| (&role.oid, &role.revision)).eq(&stored));
        }
    }
}
