//! Sessions without a client, which expire old rows: at another session's request, or in the background.
//!
//! A database has a background thread only while it is awake and has a table with retention.

use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tarn_format::TenantId;
use tarn_platform::affinity;
use tarn_platform::fiber::{self, Interrupt};
use tarn_sql::catalog::{BOOTSTRAP_ROLE, Catalog};
use tarn_txn::Notification;
use tarn_types::{ArcStr, Env, Error, Oid, Result, Value, datetime, sqlstate};
use tokio::runtime::Handle;

use super::node::OpenDatabase;
use super::{Backend, Client, CopyDirection, Node, ResultColumn, RowLayout, Session, Severity};
use crate::{expiry, store};

const EXPIRING: &str = "expiring rows";
const NOT_EXPIRED: &str = "rows did not expire";
const FIRST_DELAY: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_secs(60);
/// The parser runs on the thread's own stack.
const THREAD_STACK_BYTES: usize = 64 << 20;

/// One database's background thread.
#[derive(Default)]
pub(super) struct Background {
    has_seen_catalog: AtomicBool,
    /// How often it was asked for since it started. Zero while there is none.
    requests: AtomicU64,
    /// The thread ended because the database fell asleep.
    is_paused: AtomicBool,
}

/// Where a worker's session belongs.
#[derive(Clone)]
pub(super) struct Place {
    node: Arc<Node>,
    database: Weak<OpenDatabase>,
    tenant: TenantId,
    database_oid: Oid,
    database_name: ArcStr,
}

impl Session {
    /// Deletes the expired rows of these tables, apart from this session's transaction. A failure is only a warning.
    pub fn expire(&self, tables: &[Oid]) -> Result<()> {
        if tables.is_empty() || self.is_on_replica() {
            return Ok(());
        }
        let Some(worker) = self.place().open(Arc::default(), EXPIRING)? else { return Ok(()) };
        worker.expire_each(tables, |error| self.notice(Severity::Warning, error))
    }

    fn expire_each(&self, tables: &[Oid], report: impl Fn(Error)) -> Result<()> {
        for &table in tables {
            match expiry::expire(self, table) {
                Err(error) if error.state.matches(sqlstate::OPERATOR_INTERVENTION) => return Err(error),
                Err(mut error) => {
                    let catalog = self.in_own_transaction(|| store::catalog(self))?;
                    let name = catalog.find_relation(table).map_or("", |table| &table.name);
                    error.message = format!("could not expire rows of \"{name}\": {}", error.message);
                    report(error);
                }
                Ok(()) => {}
            }
        }
        Ok(())
    }

    /// For a worker, which has no client to end its transactions.
    pub(crate) fn in_own_transaction<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        self.statement_timestamp.set(self.now());
        body().inspect_err(|_| self.roll_back()).and_then(|outcome| self.commit().map(|()| outcome))
    }

    /// Starts the background thread if this is the first catalog since the database opened, and has a use for it.
    pub(crate) fn note_catalog(&self, catalog: &Catalog) {
        self.note_extensions(catalog);
        let is_first = !self.database.background.has_seen_catalog.swap(true, Ordering::Relaxed);
        if is_first && !expiry::tables_with_retention(catalog).is_empty() {
            self.expire_in_background();
        }
    }

    /// A client's transaction keeps the database awake, and a worker's does not.
    #[inline]
    pub(super) fn note_use(&self) {
        let OpenDatabase { database, background, idleness, .. } = &*self.database;
        if self.backend.is_worker {
            return;
        }
        idleness.restart(self.node.clock().monotonic());
        let is_due = background.is_paused.load(Ordering::Relaxed) && !database.is_asleep();
        if is_due && background.is_paused.swap(false, Ordering::SeqCst) {
            self.expire_in_background();
        }
    }

    /// Call it once a table with retention is committed.
    pub(crate) fn expire_in_background(&self) {
        let requests = &self.database.background.requests;
        if self.is_on_replica() || requests.fetch_add(1, Ordering::SeqCst) > 0 {
            return;
        }
        if !self.place().spawn("tarn-expiry", Place::watch) {
            requests.store(0, Ordering::SeqCst);
        }
    }

    pub(super) fn place(&self) -> Place {
        Place {
            node: self.node.clone(),
            database: Arc::downgrade(&self.database),
            tenant: self.backend.tenant,
            database_oid: self.backend.database_oid,
            database_name: self.backend.database_name.clone(),
        }
    }
}

impl Place {
    /// Returns whether the thread has started.
    pub fn spawn(self, name: &str, work: fn(&Place, &Handle)) -> bool {
        let (thread, runtime) = (std::thread::Builder::new().name(name.to_owned()), Handle::current());
        let outcome = thread.stack_size(THREAD_STACK_BYTES).spawn(move || {
            affinity::unbind();
            work(&self, &runtime);
        });
        outcome.inspect_err(|error| tracing::warn!(%error, name, "a background thread did not start")).is_ok()
    }

    /// Runs some work on a fiber of the calling thread.
    pub fn run<T: 'static>(
        &self,
        runtime: &Handle,
        work: impl FnOnce(&Place, Arc<Interrupt>) -> Result<T> + 'static,
    ) -> Result<T, String> {
        let (place, interrupt) = (self.clone(), Arc::<Interrupt>::default());
        let fiber = fiber::run(interrupt.clone(), move || work(&place, interrupt).map_err(|error| error.to_string()));
        runtime.block_on(fiber.map_err(|error| error.to_string())?).map_err(|panic| panic.0)?
    }

    pub fn open_database(&self) -> Option<Arc<OpenDatabase>> {
        self.database.upgrade().filter(|open| open.database.check_open().is_ok() && !self.node.is_draining())
    }

    /// `None` if the database has closed, or is about to.
    pub fn open(&self, interrupt: Arc<Interrupt>, activity: &str) -> Result<Option<Rc<Session>>> {
        let Some(database) = self.open_database() else { return Ok(None) };
        let backend = self.node.register(None, |pid, _| {
            Ok(Backend {
                pid,
                interrupt,
                role: BOOTSTRAP_ROLE,
                addresses: None,
                actor: None,
                is_worker: true,
                database: database.database.clone(),
                tenant: self.tenant,
                database_oid: self.database_oid,
                database_name: self.database_name.clone(),
                cancel_key: rand::random::<[u8; 32]>().into(),
                started_at: datetime::from_unix_micros(self.node.clock().wall_us()),
                activity: Default::default(),
                inbox: Default::default(),
            })
        })?;
        backend.activity.lock().start_query(activity, backend.started_at, None);
        Ok(Some(Session::assemble(self.node.clone(), database, backend, Rc::new(NoClient))))
    }

    fn watch(&self, runtime: &Handle) {
        std::thread::sleep(FIRST_DELAY);
        while let Some(database) = self.open_database() {
            let requests = &database.background.requests;
            if database.database.is_asleep() {
                requests.store(0, Ordering::SeqCst);
                return database.background.is_paused.store(true, Ordering::SeqCst);
            }
            let seen = requests.load(Ordering::SeqCst);
            match self.run(runtime, Place::expire_all) {
                Ok(0) if requests.compare_exchange(seen, 0, Ordering::SeqCst, Ordering::SeqCst).is_ok() => return,
                Err(error) => self.warn(NOT_EXPIRED, &error),
                _ => {}
            }
            drop(database);
            std::thread::sleep(INTERVAL);
        }
    }

    /// Says nothing once the database is closing.
    pub fn warn(&self, what: &str, error: &dyn std::fmt::Display) {
        if self.open_database().is_some() {
            let tenant = self.node.control().tenant(self.tenant).unwrap_or_default();
            tracing::warn!(tenant = tenant.name, database = %self.database_name, %error, "{what}");
        }
    }

    /// Returns how many tables have retention.
    fn expire_all(&self, interrupt: Arc<Interrupt>) -> Result<usize> {
        let Some(worker) = self.open(interrupt, EXPIRING)? else { return Ok(0) };
        let tables = expiry::tables_with_retention(&*worker.in_own_transaction(|| store::catalog(&worker))?);
        worker.expire_each(&tables, |error| self.warn(NOT_EXPIRED, &error))?;
        Ok(tables.len())
    }
}

/// Hears nothing. A worker runs no statement that would speak to a client, but an index's functions may raise notices.
struct NoClient;

impl Client for NoClient {
    fn columns(&self, _: &[ResultColumn], _: &RowLayout) {}

    fn row(&self, _: &[Value], _: &RowLayout, _: &dyn Env) -> Result<()> {
        Err(no_client())
    }

    fn complete(&self, _: &str, _: Option<u64>) {}

    fn empty_query(&self) {}

    fn notice(&self, _: Severity, _: &Error) {}

    fn parameter_status(&self, _: &str, _: &str) {}

    fn notification(&self, _: &Notification) {}

    fn start_copy(&self, _: CopyDirection, _: bool, _: usize) -> Result<()> {
        Err(no_client())
    }

    fn read_copy_data(&self, _: &mut Vec<u8>) -> Result<bool> {
        Err(no_client())
    }

    fn write_copy_data(&self, _: &[u8]) -> Result<()> {
        Err(no_client())
    }

    fn end_copy_out(&self) {}
}

fn no_client() -> Error {
    err!(CONNECTION_DOES_NOT_EXIST, "a background worker has no client")
}
