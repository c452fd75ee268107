//! `tarn start`: all four services in one process, calling each other directly.
//!
//! What can be refused cheaply comes first (the folder, the ports, the store), so that a mistake changes nothing.

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;
use tarn_columnar::ColumnarBases;
use tarn_control::ControlService;
use tarn_platform::control::{DEFAULT_TENANT, FIRST_ROLE_OID, ScramVerifier};
use tarn_platform::runtime::{Priority, ServiceThread};
use tarn_platform::usage::Reporter;
use tarn_platform::{BaseReaders, Bucket, Clock, Control, layout};
use tarn_server::{Analytics, Server, TlsFiles, max_http_connections};
use tarn_storage::{Delays, FoldLimits, StorageNode};
use tarn_wal::{Limits, LocalDisk, NoPeers, Setup, WalService};
use tokio::runtime::{Builder, Handle};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::data_folder::{ADMIN_PASSWORD, ADMIN_TOKEN, DataFolder};
use crate::flags::StartFlags;
use crate::http::{self, Phase, Status};

const LISTEN_BACKLOG: i32 = 4096;
/// How long a clean stop waits for a bucket that does not answer.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Services {
    pub log: Arc<WalService>,
    pub control: Arc<ControlService>,
    pub server: Arc<Server>,
    storage: StorageNode,
    usage: Arc<Reporter>,
    _log_thread: ServiceThread,
}

pub fn run(flags: StartFlags) -> Result<()> {
    let data = DataFolder::lock(&flags.data)?;
    // Bucket requests, HTTP and the services' background work. Queries, raft and folds have threads of their own.
    let runtime = Builder::new_multi_thread().thread_name("tarn-io").enable_all().build()?;
    let outcome = runtime.block_on(serve(&flags, &data));
    runtime.shutdown_background();
    // Threads may still be writing, so only the end of the process may unlock the folder.
    std::mem::forget(data);
    outcome
}

async fn serve(flags: &StartFlags, data: &DataFolder) -> Result<()> {
    let mut signals = StopSignals([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]);
    let pg_listener = listen("--pg-addr", &flags.pg_addr)?;
    let http_listener = listen("--http-addr", &flags.http_addr)?;
    let http_address = http_listener.local_addr()?;
    let (token, is_new_token) = data.obtain(ADMIN_TOKEN)?;
    if is_new_token {
        say(format_args!("Operator token: {token} (kept in {})", data.path_of(ADMIN_TOKEN).display()));
    }
    let metrics_token = (!http_address.ip().is_loopback()).then(|| token.clone());
    let status = Arc::new(Status { phase: Mutex::new(Phase::Starting), metrics_token, api: OnceLock::new() });
    http_listener.set_nonblocking(true)?;
    let (http_listener, places) = (tokio::net::TcpListener::from_std(http_listener)?, max_http_connections()?);
    let tls = tls_files(flags).filter(|_| flags.http_tls).map(|files| files.http_acceptor()).transpose()?;
    tokio::spawn(tarn_http::serve(http_listener, http::routes(status.clone()), places as usize, tls));

    let (services, connection_string) = tokio::select! {
        started = start_services(flags, data, pg_listener) => started?,
        () = signals.next() => return Ok(()),
    };
    status.api.get_or_init(|| http::api(&services, token, http_address));
    *status.phase.lock() = Phase::Serving { log: services.log.clone(), server: Arc::downgrade(&services.server) };
    say(format_args!("HTTP API: {}://{http_address}", if flags.http_tls { "https" } else { "http" }));
    say(format_args!("Tarn is ready: {connection_string}"));

    tokio::select! {
        reason = services.log.halted() => bail!("the log has stopped: {reason}"),
        () = signals.next() => {}
    }
    *status.phase.lock() = Phase::Stopping;
    let interrupted = "stopped before everything was in the bucket; it is safe in --data, so start Tarn there again";
    tokio::select! {
        stopped = stop(services) => stopped.context(interrupted),
        () = signals.next() => bail!(interrupted),
    }
}

/// Also returns a connection string.
async fn start_services(flags: &StartFlags, data: &DataFolder, listener: TcpListener) -> Result<(Services, String)> {
    let clock = Clock::system();
    let bucket = open_bucket(flags, data).await?;
    let log_thread = ServiceThread::spawn("tarn-log", Priority::Prompt)?;
    let disk = LocalDisk::new(&data.log()).with_context(|| format!("cannot create {}", data.log().display()))?;
    let setup = Setup {
        disk: Arc::new(disk),
        bucket: bucket.clone(),
        clock: clock.clone(),
        limits: Limits::default(),
        background: Handle::current(),
    };
    let log = log_thread.handle().spawn(WalService::start(setup, NoPeers)).await?;
    let log = Arc::new(log.with_context(|| format!("cannot start with --data {}", flags.data.display()))?);
    let limits = FoldLimits { parquet_min_rows: flags.parquet_min_rows, ..FoldLimits::default() };
    let storage = StorageNode::start_with(log.clone(), bucket.clone(), Delays::default(), limits)?;

    // A cached row is found far faster than the same row in a cached block, so rows get the larger share.
    let block_cache_bytes = flags.memory_cache.as_u64() / 3;
    let bases = Arc::new(BaseReaders::new(bucket.clone(), block_cache_bytes));
    let bases = Arc::new(ColumnarBases::new(bases, bucket.clone(), block_cache_bytes));
    let control =
        ControlService::open(log.clone(), &*bases, clock.clone()).await.context("cannot load tenants and roles")?;
    if control.tenant_named(DEFAULT_TENANT).is_none() {
        control.create_tenant(DEFAULT_TENANT, &data.obtain(ADMIN_PASSWORD)?.0).await?;
    }
    let connection_string = connection_string(&control, data, listener.local_addr()?)?;
    let control = Arc::new(control);
    storage.take_names_from(control.clone());
    let usage = Reporter::start(bucket.meters().clone(), control.clone(), flags.usage_interval);

    let cores = flags.cores.or(std::thread::available_parallelism().ok()).map_or(1, usize::from);
    let server = tarn_server::start(tarn_server::Config {
        log: log.clone(),
        bases,
        control: control.clone(),
        analytics: analytics(flags, &bucket, cores)?,
        bucket,
        clock,
        listener,
        cores,
        tls: tls_files(flags),
        row_cache_bytes: (flags.memory_cache.as_u64() - block_cache_bytes) as usize,
        quota: flags.limits.quota(flags.memory_cache.as_u64().saturating_add(flags.column_cache.as_u64())),
        suspend_after: Some(*flags.suspend_after).filter(|after| !after.is_zero()),
        temp_dir: data.fresh_temp()?,
    });
    let server = Arc::new(server.context("cannot start the PostgreSQL server")?);
    Ok((Services { log, control, server, storage, usage, _log_thread: log_thread }, connection_string))
}

fn tls_files(flags: &StartFlags) -> Option<TlsFiles> {
    flags.tls_cert.clone().zip(flags.tls_key.clone()).map(|(certificate, key)| TlsFiles { certificate, key })
}

#[cfg(feature = "analytics")]
fn analytics(flags: &StartFlags, bucket: &Bucket, cores: usize) -> Result<Option<Arc<dyn Analytics>>> {
    let engine = tarn_analytics::Engine::new(bucket.clone(), cores, flags.column_cache.as_u64());
    Ok(Some(Arc::new(engine.context("cannot start the columnar engine")?)))
}

#[cfg(not(feature = "analytics"))]
fn analytics(_: &StartFlags, _: &Bucket, _: usize) -> Result<Option<Arc<dyn Analytics>>> {
    Ok(None)
}

async fn stop(services: Services) -> Result<()> {
    tracing::info!("stopping");
    // The sessions' last commits may be waiting for the bucket too.
    let archived = tokio::time::timeout(STOP_TIMEOUT, async {
        services.server.shutdown().await;
        drop(services.storage);
        services.usage.report().await;
        services.log.shutdown().await
    });
    archived.await.map_err(|_| anyhow!("the bucket is unavailable"))??;
    tracing::info!("stopped, with everything in the bucket");
    Ok(())
}

async fn open_bucket(flags: &StartFlags, data: &DataFolder) -> Result<Bucket> {
    let store = flags.store.clone().unwrap_or_else(|| data.default_store().display().to_string());
    let unusable = || format!("cannot use --store {store}");
    let bucket = Bucket::open(&store, Handle::current()).with_context(unusable)?;
    // The first request tells a missing bucket or a wrong key from every later kind of failure.
    bucket.list_series(layout::INCARNATIONS).await.with_context(unusable)?;
    let cached = bucket.with_disk_cache(&data.cache(), flags.disk_cache.as_u64());
    cached.with_context(|| format!("cannot create the disk cache in {}", data.cache().display()))
}

fn listen(flag: &str, address: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {flag} {address}"))?;
    // The default queue is too short for a connection pool that starts all at once.
    socket2::SockRef::from(&listener).listen(LISTEN_BACKLOG)?;
    Ok(listener)
}

/// Shows the password only if Tarn generated it and it is still the role's.
fn connection_string(control: &ControlService, data: &DataFolder, address: SocketAddr) -> Result<String> {
    let tenant = control.tenant_named(DEFAULT_TENANT);
    let verifier =
        tenant.and_then(|tenant| ScramVerifier::parse(tenant.roles.get(&FIRST_ROLE_OID)?.password.as_ref()?));
    let is_current = |password: &String| {
        verifier
            .as_ref()
            .is_some_and(|stored| ScramVerifier::derive(password, &stored.salt, stored.iterations) == *stored)
    };
    let password = data.stored(ADMIN_PASSWORD)?.filter(is_current).map(|password| format!(":{password}"));
    Ok(format!("postgresql://postgres{}@{address}/postgres", password.unwrap_or_default()))
}

/// Unlike `println!`, it survives a closed pipe.
fn say(line: std::fmt::Arguments<'_>) {
    writeln!(std::io::stdout(), "{line}").ok();
}

struct StopSignals([Signal; 2]);

impl StopSignals {
    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
