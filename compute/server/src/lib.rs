//! The compute node's front: a thread per core, each serving the connections that were handed to it.
//!
//! A connection stays on its core, so a query whose data is cached crosses no thread.

mod account;
mod admission;
mod backup;
mod cores;
mod http;
mod lifecycle;
mod management;
mod metrics;
mod pgwire;
mod placement;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use tarn_exec::analytics::Analytics;
use tarn_exec::session::Node;
use tarn_platform::control::Quota;
use tarn_platform::throttle::Throttle;
use tarn_platform::{Bases, Bucket, Clock, Control, Log};
use tarn_txn::{Environment, Limits};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::account::Passwords;
pub use crate::admission::max_http_connections;
use crate::cores::{Cores, Task};
pub use crate::http::{Caller, Statement, Switched, Upgrade, routes_answered_by, sql_error};
use crate::http::{Imports, Transactions};
pub use crate::lifecycle::DatabaseState;
use crate::metrics::Metrics;
use crate::pgwire::Tls;
pub use crate::placement::Membership;
use crate::placement::Peers;

/// How long open transactions may go on once a shutdown has begun.
const DRAIN_TIME: Duration = Duration::from_secs(5);

pub struct Config {
    pub log: Arc<dyn Log>,
    pub bases: Arc<dyn Bases>,
    pub control: Arc<dyn Control>,
    /// Without it, this node serves every tenant.
    pub membership: Option<Membership>,
    /// Without it, the row executor runs everything.
    pub analytics: Option<Arc<dyn Analytics>>,
    pub bucket: Bucket,
    pub clock: Clock,
    pub listener: std::net::TcpListener,
    pub cores: usize,
    /// Whether each may keep to one processor.
    pub binds_cores: bool,
    /// Without it, clients are told that TLS is not available.
    pub tls: Option<TlsFiles>,
    pub row_cache_bytes: usize,
    /// On all tenants together.
    pub quota: Quota,
    /// How long a database may go without a transaction before it sleeps. `None` is for ever.
    pub suspend_after: Option<Duration>,
    /// Where sorts, joins and cursors put what does not fit in memory.
    pub temp_dir: PathBuf,
}

/// Files in PEM format.
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// Starts serving. The calling Tokio runtime accepts connections and does the databases' background work.
pub fn start(config: Config) -> io::Result<Server> {
    let limits = Limits { cache_bytes: config.row_cache_bytes, ..Limits::default() };
    let environment =
        Environment::new(config.log, config.bases, config.bucket, config.clock.clone(), limits, Handle::current());
    let (tasks, task_queue) = mpsc::unbounded_channel();
    let shared = Arc::new(Shared {
        node: Node::new(environment, config.control, config.analytics, config.clock, config.temp_dir, config.quota),
        tls: config.tls.as_ref().map(Tls::load).transpose()?,
        metrics: Metrics::new(config.cores.max(1)),
        draining: CancellationToken::new(),
        connections: TaskTracker::new(),
        mock_salt_secret: rand::random(),
        passwords: Passwords::new(config.cores),
        throttle: Throttle::default(),
        transactions: Transactions::default(),
        imports: Imports::default(),
        tasks,
        peers: config.membership.map(Peers::new),
        overdue: CancellationToken::new(),
    });
    config.listener.set_nonblocking(true)?;
    let (listener, cores) = (TcpListener::from_std(config.listener)?, Cores::start(&shared, config.binds_cores)?);
    let max_connections = admission::max_connections()?;
    shared.connections.spawn(admission::accept(listener, task_queue, cores, shared.clone(), max_connections));
    tokio::spawn(shared.node.clone().suspend_idle_databases(config.suspend_after));
    if shared.peers.is_some() {
        placement::start(&shared);
    }
    Ok(Server(shared))
}

#[derive(Clone)]
pub struct Server(Arc<Shared>);

impl Server {
    /// Stops accepting, ends each session once it is idle or the drain time is up, and closes every database. In a
    /// cluster it first hands its tenants to other nodes.
    pub async fn shutdown(&self) {
        self.0.hand_over_all().await;
        let Shared { node, draining, overdue, connections, .. } = &*self.0;
        draining.cancel();
        node.begin_drain();
        connections.close();
        if tokio::time::timeout(DRAIN_TIME, connections.wait()).await.is_err() {
            overdue.cancel();
            node.terminate_all();
            connections.wait().await;
        }
        node.close_databases().await;
        if let Some(Peers { berths, .. }) = &self.0.peers {
            berths.close();
            tokio::time::timeout(DRAIN_TIME, berths.wait()).await.ok();
        }
    }

    /// Takes sessions, cancels and shares of queries from the other compute nodes, and control's orders to give tenants away.
    pub fn add_routes(&self, router: &mut tarn_rpc::Router) {
        pgwire::add_routes(&self.0, router);
        placement::add_routes(&self.0, router);
    }

    /// In Prometheus's text format.
    pub fn metrics(&self) -> String {
        self.0.metrics.render(&self.0.node)
    }
}

struct Shared {
    node: Arc<Node>,
    tls: Option<Tls>,
    metrics: Metrics,
    draining: CancellationToken,
    /// The time for draining is up.
    overdue: CancellationToken,
    peers: Option<Peers>,
    connections: TaskTracker,
    /// Gives a role that does not exist a steady salt, so that logging in does not reveal which do.
    mock_salt_secret: [u8; 32],
    passwords: Passwords,
    throttle: Throttle,
    transactions: Transactions,
    imports: Imports,
    /// Sessions on their way from HTTP to a core. The limit on HTTP connections bounds it.
    tasks: mpsc::UnboundedSender<Task>,
}
