//! Tenants, roles and databases, and the people who manage them.
//!
//! Control's state is a map in a reserved stream of the log, fenced, archived and folded like any database. All of it
//! is kept in memory. Changes take turns, and each is visible only once it is durable.

pub mod api;
mod audit;
pub mod cluster;
mod copy;
mod deletion;
mod entry;
mod lifecycle;
mod people;
pub mod pools;
mod remote;
mod stream;
mod usage;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use imbl::OrdMap;
use parking_lot::RwLock;
use tarn_format::{DatabaseId, TenantId};
use tarn_platform::control::{
    Actor, Change, ControlError, Database, FIRST_DATABASE_OID, FIRST_ROLE_OID, Role, Source, Tenant, scram_verifier,
};
use tarn_platform::throttle::Throttle;
use tarn_platform::usage::Report;
use tarn_platform::{Bases, Clock, Control, LogUpkeep};
use tokio::sync::{Mutex, watch};

use audit::AuditLog;
use entry::{Counters, Entry};
use people::{Passwords, People};
use pools::Pool;
pub use remote::{ControlClient, Standing};
pub use stream::OpenError;
use stream::Stream;
use usage::Usage;

/// PostgreSQL's OIDs below this are built in. A tenant's roles and databases count up from here.
const FIRST_OID: u32 = 16384;

pub struct ControlService(Arc<Shared>);

struct Shared {
    tenants: RwLock<Tenants>,
    /// By name.
    pools: RwLock<BTreeMap<String, Pool>>,
    people: RwLock<People>,
    passwords: Passwords,
    throttle: Throttle,
    audit: RwLock<AuditLog>,
    usage: parking_lot::Mutex<Usage>,
    version: AtomicU64,
    /// The same number, for those who wait for it.
    changed: watch::Sender<u64>,
    writer: Mutex<Writer>,
    log: Arc<dyn LogUpkeep>,
    clock: Clock,
}

/// A copy shares all that it has in common with the original.
#[derive(Clone, Default)]
struct Tenants {
    by_id: OrdMap<TenantId, Arc<Tenant>>,
    ids_by_name: OrdMap<String, TenantId>,
}

struct Writer {
    stream: Stream,
    /// A failed change may leave these ahead of the log, which only skips some numbers.
    counters: Counters,
    next_oids: HashMap<TenantId, u32>,
    copies: HashMap<TenantId, copy::Copies>,
}

impl ControlService {
    /// Claims control's stream, and loads it.
    pub async fn open(log: Arc<dyn LogUpkeep>, bases: &dyn Bases, clock: Clock) -> Result<Self, OpenError> {
        let (stream, entries) = Stream::open(log.clone(), bases, clock.clone()).await?;
        lifecycle::align(&*log, &entries).await?;
        let mut writer =
            Writer { stream, counters: Counters::default(), next_oids: HashMap::new(), copies: HashMap::new() };
        let (mut loaded, mut dropped) = (HashMap::<TenantId, Tenant>::new(), Vec::new());
        let (mut audit, mut usage) = (AuditLog::default(), Usage::default());
        let (mut pools, mut people) = (vec![Pool::shared()], People::default());
        for entry in entries {
            match entry {
                Entry::Counters(counters) => writer.counters = counters,
                Entry::Tenant { id, next_oid, .. } => {
                    writer.next_oids.insert(id, next_oid);
                    entry.put_in(loaded.entry(id).or_default());
                }
                Entry::Role(id, _) | Entry::Database(id, _) | Entry::Former(id, _) | Entry::Key(id, _) => {
                    entry.put_in(loaded.entry(id).or_default());
                }
                Entry::Dropping(database) => dropped.push(database),
                Entry::Audit(event) => audit.insert(event),
                Entry::Usage(key, row) => usage.ledger.load(key, row),
                Entry::Receipt(reporter, receipt) => drop(usage.receipts.insert(reporter, receipt)),
                Entry::Pool(pool) => pools.push(pool),
                Entry::People(record) => people.put(record),
            }
        }
        writer.stream.finish_drops(dropped).await?;
        let mut tenants = Tenants::default();
        loaded.into_values().for_each(|tenant| tenants.insert(tenant));
        let shared = Arc::new(Shared {
            tenants: RwLock::new(tenants),
            pools: RwLock::new(pools.into_iter().map(|pool| (pool.name.clone(), pool)).collect()),
            people: RwLock::new(people),
            passwords: Passwords::default(),
            throttle: Throttle::default(),
            audit: RwLock::new(audit),
            usage: usage.into(),
            version: AtomicU64::new(1),
            changed: watch::Sender::new(1),
            writer: Mutex::new(writer),
            log,
            clock,
        });
        shared.align_usage().await;
        shared.save_usage_or_warn(&mut *shared.writer.lock().await).await;
        tokio::spawn(lifecycle::expire_forever(Arc::downgrade(&shared)));
        Ok(Self(shared))
    }

    /// Creates a tenant with a superuser and a database, both called `postgres`.
    pub async fn create_tenant(&self, name: &str, password: &str) -> Result<TenantId, ControlError> {
        self.create_tenant_as(name, password, Actor::System).await
    }

    async fn create_tenant_as(&self, name: &str, password: &str, by: Actor) -> Result<TenantId, ControlError> {
        let superuser = Role {
            oid: FIRST_ROLE_OID,
            name: "postgres".into(),
            password: Some(scram_verifier(password)),
            superuser: true,
            inherit: true,
            create_role: true,
            create_database: true,
            login: true,
            replication: true,
            bypass_row_security: true,
            ..Role::default()
        };
        let (name, since_us) = (name.to_owned(), self.0.clock.wall_us());
        self.change(by, move |tenants, writer| {
            if tenants.ids_by_name.contains_key(&name) {
                return Err(ControlError::DuplicateTenant(name));
            }
            let id = writer.counters.allocate_tenant();
            writer.next_oids.insert(id, FIRST_OID);
            let mut tenant = Tenant { id, name, ..Tenant::default() };
            tenant.apply(&Change::CreateRole(superuser))?;
            let (oid, database) = (FIRST_DATABASE_OID, writer.counters.allocate_database());
            tenant.put_database(Database {
                id: database,
                oid,
                since_us,
                ..Database::new("postgres", FIRST_ROLE_OID)
            })?;
            Ok((tenant, id))
        })
        .await
    }

    /// Runs `edit`, which returns one tenant as it should be, and makes that so.
    async fn change<T, E>(&self, by: Actor, edit: E) -> Result<T, ControlError>
    where
        T: Send + 'static,
        E: FnOnce(&Tenants, &mut Writer) -> Result<(Tenant, T), ControlError> + Send + 'static,
    {
        let shared = self.0.clone();
        // A task of its own, so that a caller who gives up cannot leave the log ahead of memory.
        let task = tokio::spawn(async move {
            let mut writer = shared.writer.lock().await;
            let (after, output) = edit(&shared.tenants.read(), &mut writer)?;
            shared.commit(&mut writer, after, None, &by).await.map(|()| output)
        });
        task.await.map_err(|error| ControlError::Unavailable(error.to_string()))?
    }
}

impl Shared {
    /// After the tenants have changed.
    fn announce(&self) {
        self.changed.send_replace(self.version.fetch_add(1, Ordering::Release) + 1);
    }
}

impl Tenants {
    fn named(&self, name: &str) -> Option<Arc<Tenant>> {
        self.by_id.get(self.ids_by_name.get(name)?).cloned()
    }

    fn remove(&mut self, id: TenantId) {
        if let Some(tenant) = self.by_id.remove(&id) {
            self.ids_by_name.remove(&tenant.name);
        }
    }

    fn insert(&mut self, tenant: Tenant) {
        self.ids_by_name.insert(tenant.name.clone(), tenant.id);
        self.by_id.insert(tenant.id, Arc::new(tenant));
    }

    fn copy(&self, id: TenantId) -> Result<Tenant, ControlError> {
        self.by_id.get(&id).map(|tenant| Tenant::clone(tenant)).ok_or(ControlError::UnknownTenant)
    }
}

impl Writer {
    fn allocate_oid(&mut self, tenant: &Tenant) -> Result<u32, ControlError> {
        let next = self.next_oids.get_mut(&tenant.id).ok_or(ControlError::UnknownTenant)?;
        let following = next.checked_add(1).ok_or(ControlError::Unavailable("the tenant has no OID left".into()))?;
        Ok(std::mem::replace(next, following))
    }
}

#[async_trait]
impl Control for ControlService {
    fn version(&self) -> u64 {
        self.0.version.load(Ordering::Acquire)
    }

    fn tenant(&self, id: TenantId) -> Option<Arc<Tenant>> {
        self.0.tenants.read().by_id.get(&id).cloned()
    }

    fn tenant_named(&self, name: &str) -> Option<Arc<Tenant>> {
        self.0.tenants.read().named(name)
    }

    fn tenants(&self) -> Vec<Arc<Tenant>> {
        self.0.tenants.read().by_id.values().cloned().collect()
    }

    async fn allocate_oid(&self, id: TenantId) -> Result<u32, ControlError> {
        self.change(Actor::System, move |tenants, writer| {
            let tenant = tenants.copy(id)?;
            writer.allocate_oid(&tenant).map(|oid| (tenant, oid))
        })
        .await
    }

    async fn create_database(&self, id: TenantId, database: Database, by: Actor) -> Result<Database, ControlError> {
        let since_us = self.0.clock.wall_us();
        self.change(by, move |tenants, writer| {
            let mut tenant = tenants.copy(id)?;
            let (oid, id) = (writer.allocate_oid(&tenant)?, writer.counters.allocate_database());
            let database = Database { id, oid, revision: 0, since_us, ..database };
            tenant.put_database(database.clone())?;
            Ok((tenant, database))
        })
        .await
    }

    async fn create_branch(
        &self,
        id: TenantId,
        branch: Database,
        source: Source,
        by: Actor,
    ) -> Result<Database, ControlError> {
        self.branch(id, branch, source, by).await
    }

    async fn restore_database(
        &self,
        id: TenantId,
        oid: u32,
        from: Source,
        by: Actor,
    ) -> Result<Option<DatabaseId>, ControlError> {
        self.restore(id, oid, from, by).await
    }

    async fn purge_database(&self, id: TenantId, oid: u32, by: Actor) -> Result<(), ControlError> {
        self.purge(id, oid, by).await
    }

    async fn apply(&self, id: TenantId, changes: Vec<Change>, by: Actor) -> Result<(), ControlError> {
        self.change(by, move |tenants, _| {
            let mut tenant = tenants.copy(id)?;
            changes.iter().try_for_each(|change| tenant.apply(change))?;
            Ok((tenant, ()))
        })
        .await
    }

    async fn report_usage(&self, report: Report) -> Result<(), ControlError> {
        let shared = self.0.clone();
        // A task of its own, so that a caller who gives up cannot leave a write half done.
        let task = tokio::spawn(async move { shared.accept_usage(&report).await });
        task.await.map_err(|error| ControlError::Unavailable(error.to_string()))?
    }
}
