//! What the sessions of one compute node share: the open databases, and the list of sessions.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tarn_format::{DatabaseId, TenantId};
use tarn_platform::control::Quota;
use tarn_platform::fair::Share;
use tarn_platform::usage::Meter;
use tarn_platform::{Clock, Control, fiber};
use tarn_txn::{Access, Database, Environment};
use tarn_types::{Oid, Result, datetime};

use super::Backend;
use super::calls::Tables;
use super::listen::Listeners;
use super::packing::Packing;
use super::quota::Ledgers;
use super::suspension::Idleness;
use super::worker::Background;
use crate::analytics::Analytics;
use crate::context::interrupted;
use crate::search::edges;
use crate::state::DatabaseState;

/// Graphs may take one part in this many of what the row cache does.
const GRAPH_CACHE_SHARE: usize = 4;
/// Clients read a process id as a signed number.
const LAST_PID: u32 = i32::MAX as u32;

pub struct Node {
    pub(super) environment: Arc<Environment>,
    control: Arc<dyn Control>,
    analytics: Option<Arc<dyn Analytics>>,
    clock: Clock,
    pub(super) temp_dir: PathBuf,
    started_at: i64,
    databases: Mutex<HashMap<(DatabaseId, Access), Arc<Slot>>>,
    backends: Mutex<Backends>,
    pub(super) quota: Quota,
    pub(super) ledgers: Ledgers,
    pub(super) statement_tables: Tables,
    graphs: edges::Cache,
    /// Held by whoever may merge large segments of a search index.
    pub(super) merging: futures::lock::Mutex<()>,
    is_draining: AtomicBool,
}

pub(super) struct OpenDatabase {
    pub database: Arc<Database>,
    pub state: DatabaseState,
    pub listeners: Arc<Listeners>,
    pub background: Background,
    pub packing: Packing,
    pub idleness: Idleness,
    pub meter: Arc<Meter>,
    /// Its tenant and its OID, once it has had a session.
    pub owner: OnceLock<(TenantId, Oid)>,
    /// `pg_stat_statements` is installed.
    pub tracks_statements: AtomicBool,
}

impl OpenDatabase {
    pub async fn close(&self) {
        let _no_expiry = self.state.expiry.turn.lock().await;
        if let Err(error) = self.database.close().await {
            tracing::warn!(stream = self.database.id().0, %error, "a database did not close cleanly");
        }
    }
}

#[derive(Default)]
struct Slot {
    /// Held while opening, because a second opener would fence the first.
    opening: futures::lock::Mutex<()>,
    open: Mutex<Option<Arc<OpenDatabase>>>,
}

#[derive(Default)]
struct Backends {
    by_pid: BTreeMap<u32, Arc<Backend>>,
    last_pid: u32,
}

pub struct Usage {
    pub open_databases: usize,
    pub delta_bytes: usize,
    pub cached_bytes: usize,
    /// Of the read replica that is furthest behind.
    pub replica_lag: Duration,
}

impl Node {
    pub fn new(
        environment: Environment,
        control: Arc<dyn Control>,
        analytics: Option<Arc<dyn Analytics>>,
        clock: Clock,
        temp_dir: PathBuf,
        quota: Quota,
    ) -> Arc<Self> {
        crate::install();
        tarn_types::SIZE_GUARD.get_or_init(|| super::guard_size);
        Arc::new(Self {
            graphs: edges::Cache::new(environment.limits().cache_bytes / GRAPH_CACHE_SHARE),
            merging: Default::default(),
            environment: Arc::new(environment),
            control,
            analytics,
            started_at: datetime::from_unix_micros(clock.wall_us()),
            clock,
            temp_dir,
            databases: Mutex::default(),
            backends: Mutex::default(),
            quota,
            ledgers: Ledgers::default(),
            statement_tables: Tables::default(),
            is_draining: AtomicBool::new(false),
        })
    }

    pub fn control(&self) -> &dyn Control {
        &*self.control
    }

    pub fn environment(&self) -> &Arc<Environment> {
        &self.environment
    }

    pub(crate) fn graphs(&self) -> &edges::Cache {
        &self.graphs
    }

    pub fn analytics(&self) -> Option<&dyn Analytics> {
        self.analytics.as_deref()
    }

    pub fn temp_dir(&self) -> &std::path::Path {
        &self.temp_dir
    }

    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    pub fn started_at(&self) -> i64 {
        self.started_at
    }

    pub fn usage(&self) -> Usage {
        let open = self.open_databases();
        Usage {
            open_databases: open.iter().filter(|open| !open.database.is_asleep()).count(),
            delta_bytes: open.iter().map(|open| open.database.delta_bytes()).sum(),
            replica_lag: open.iter().filter_map(|open| open.database.lag()).max().unwrap_or_default(),
            cached_bytes: self.environment.cached_bytes(),
        }
    }

    /// Its base, its Parquet and its log, be it awake or asleep.
    pub fn stored_bytes(&self, id: DatabaseId) -> u64 {
        self.environment.stored_bytes(id, self.find_database(id).as_ref().map(|open| &*open.database))
    }

    /// The database as it is open here. One that has failed is opened afresh, from its base and log.
    pub(super) fn open_database(&self, id: DatabaseId, share: Share, access: Access) -> Result<Arc<OpenDatabase>> {
        let slot = self.databases.lock().entry((id, access)).or_default().clone();
        let _opening = fiber::wait_interruptibly(slot.opening.lock()).map_err(interrupted)?;
        if let Some(open) = slot.open.lock().clone().filter(|open| open.database.check_open().is_ok()) {
            return Ok(open);
        }
        let listeners = Arc::<Listeners>::default();
        let recipients = listeners.clone();
        let database = Database::open(&self.environment, id, share, access, move |notification| {
            recipients.deliver(&notification)
        })?;
        let open = Arc::new(OpenDatabase {
            database,
            state: DatabaseState::default(),
            listeners,
            background: Background::default(),
            packing: Packing::default(),
            idleness: Idleness::default(),
            meter: self.environment.meter(id),
            owner: OnceLock::new(),
            tracks_statements: AtomicBool::new(false),
        });
        open.idleness.restart(self.clock.monotonic());
        *slot.open.lock() = Some(open.clone());
        Ok(open)
    }

    /// `None` unless its primary is open here, be it awake or asleep.
    pub(super) fn find_database(&self, id: DatabaseId) -> Option<Arc<OpenDatabase>> {
        let open = self.databases.lock().get(&(id, Access::Primary))?.open.lock().clone();
        open.filter(|open| open.database.check_open().is_ok())
    }

    /// Lets go of the databases that sleep or have failed, unless something still uses them.
    pub(super) fn forget_sleepers(&self) {
        let mut forgotten = Vec::new();
        self.databases.lock().retain(|_, slot| {
            // Whoever is opening it holds the slot.
            let Some(Slot { open, .. }) = Arc::get_mut(slot) else { return true };
            let (open, is_awake) = (open.get_mut(), |db: &Database| db.check_open().is_ok() && !db.is_asleep());
            match open.take_if(|open| !is_awake(&open.database)).map(Arc::try_unwrap) {
                Some(Err(used)) => *open = Some(used),
                Some(Ok(unused)) => forgotten.push(unused),
                None => {}
            }
            open.is_some()
        });
    }

    /// Lets go of a database that was dropped, and ends any session that slipped into it meanwhile.
    pub fn forget_database(&self, id: DatabaseId) {
        let slots = [Access::Primary, Access::Replica].map(|access| self.databases.lock().remove(&(id, access)));
        for open in slots.into_iter().filter_map(|slot| slot?.open.lock().take()) {
            open.database.fail("it was dropped or restored");
        }
        let backends = self.backends.lock();
        let strays = backends.by_pid.values().filter(|backend| backend.database.id() == id);
        strays.for_each(|backend| backend.interrupt.terminate());
    }

    /// No client's session may be left.
    pub async fn close_databases(&self) {
        self.terminate_all();
        futures::future::join_all(self.open_databases().iter().map(|open| open.close())).await;
    }

    pub(super) fn open_databases(&self) -> Vec<Arc<OpenDatabase>> {
        self.databases.lock().values().filter_map(|slot| slot.open.lock().clone()).collect()
    }

    /// For a cluster, where a session that moves keeps its process id unless that is taken.
    pub fn start_pids_at_random(&self) {
        self.backends.lock().last_pid = rand::random_range(0..LAST_PID);
    }

    /// Adds the backend that `admit` makes, given a free process id and the sessions that are there.
    pub(super) fn register(
        &self,
        wanted_pid: Option<u32>,
        admit: impl FnOnce(u32, &BTreeMap<u32, Arc<Backend>>) -> Result<Backend>,
    ) -> Result<Arc<Backend>> {
        let backends = &mut *self.backends.lock();
        let mut candidates = (backends.last_pid + 1..=LAST_PID).chain(1..);
        let is_free = |pid: &u32| !backends.by_pid.contains_key(pid);
        backends.last_pid = candidates.find(is_free).expect("sessions are limited");
        let backend = Arc::new(admit(wanted_pid.filter(is_free).unwrap_or(backends.last_pid), &backends.by_pid)?);
        backends.by_pid.insert(backend.pid, backend.clone());
        Ok(backend)
    }

    pub(super) fn unregister(&self, pid: u32) {
        self.backends.lock().by_pid.remove(&pid);
    }

    pub(super) fn all_backends(&self) -> Vec<Arc<Backend>> {
        self.backends.lock().by_pid.values().cloned().collect()
    }

    /// A tenant can neither see nor signal another's sessions.
    pub fn backends_of(&self, tenant: TenantId) -> Vec<Arc<Backend>> {
        self.backends.lock().by_pid.values().filter(|backend| backend.tenant == tenant).cloned().collect()
    }

    pub fn backend_of(&self, tenant: TenantId, pid: u32) -> Option<Arc<Backend>> {
        self.backends.lock().by_pid.get(&pid).filter(|backend| backend.tenant == tenant).cloned()
    }

    /// Serves a client's cancel request, which gets no answer either way.
    pub fn cancel_with_key(&self, pid: u32, key: &[u8]) {
        if let Some(backend) = self.backends.lock().by_pid.get(&pid)
            && bool::from(backend.cancel_key.ct_eq(key))
        {
            backend.interrupt.cancel();
        }
    }

    /// From now on, a session ends as soon as it is outside a transaction.
    pub fn begin_drain(&self) {
        self.is_draining.store(true, Ordering::SeqCst);
        self.backends.lock().by_pid.values().for_each(|backend| backend.interrupt.wake());
    }

    pub(super) fn is_draining(&self) -> bool {
        self.is_draining.load(Ordering::SeqCst)
    }

    pub fn terminate_all(&self) {
        self.backends.lock().by_pid.values().for_each(|backend| backend.interrupt.terminate());
    }
}
