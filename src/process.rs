//! What every server process does, whichever services it runs: its folder, its HTTP port, its bucket and its signals.
//!
//! What can be refused cheaply comes first (the folder, the ports, the store), so that a mistake changes nothing.

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::future::LocalBoxFuture;
use tarn_platform::affinity;
use tarn_platform::{Bucket, layout};
use tarn_server::max_http_connections;
use tokio::runtime::{Builder, Handle};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::data_folder::{ADMIN_TOKEN, DataFolder};
use crate::flags::ProcessFlags;
use crate::http::{self, Phase, Serving, Status};

const LISTEN_BACKLOG: i32 = 4096;
/// How long a clean stop waits for a bucket that does not answer.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Process<'a> {
    pub flags: &'a ProcessFlags,
    pub data: DataFolder,
    pub status: Arc<Status>,
    pub http_address: SocketAddr,
}

/// Services that have started.
pub struct Running {
    pub serving: Serving,
    /// The line that says so.
    pub greeting: String,
    /// Resolves if they stop by themselves.
    pub halted: LocalBoxFuture<'static, String>,
    /// Drains them, and puts everything in the bucket.
    pub stop: LocalBoxFuture<'static, Result<()>>,
}

pub fn run(flags: &ProcessFlags, start: impl AsyncFnOnce(&Process<'_>) -> Result<Running>) -> Result<()> {
    let data = DataFolder::lock(&flags.data)?;
    crate::allocator::purge_in_background()?;
    let listener = listen("--http-addr", &flags.http_addr)?;
    let process = Process { flags, data, status: Arc::default(), http_address: listener.local_addr()? };
    // Bucket requests, HTTP and the services' background work. Queries, raft and folds have threads of their own.
    let runtime =
        Builder::new_multi_thread().thread_name("tarn-io").on_thread_start(affinity::unbind).enable_all().build()?;
    let outcome = runtime.block_on(process.serve(listener, start));
    runtime.shutdown_background();
    // Threads may still be writing, so only the end of the process may unlock the folder.
    std::mem::forget(process);
    outcome
}

impl Process<'_> {
    async fn serve(&self, listener: TcpListener, start: impl AsyncFnOnce(&Self) -> Result<Running>) -> Result<()> {
        let mut signals = StopSignals::new()?;
        let metrics_token = (!self.http_address.ip().is_loopback()).then(|| self.operator_token()).transpose()?;
        let tls = self.flags.tls_files().filter(|_| self.flags.http_tls).map(|files| files.http_acceptor());
        let (listener, places) = (tokio::net::TcpListener::from_std(listener)?, max_http_connections()? as usize);
        tokio::spawn(tarn_http::serve(
            listener,
            http::routes(self.status.clone(), metrics_token),
            places,
            tls.transpose()?,
        ));

        let Running { serving, greeting, halted, stop } = tokio::select! {
            started = start(self) => started?,
            () = signals.next() => return Ok(()),
        };
        self.status.serve(serving);
        say(format_args!("HTTP API: {}://{}", if self.flags.http_tls { "https" } else { "http" }, self.http_address));
        say(format_args!("{greeting}"));

        tokio::select! {
            reason = halted => bail!("the log has stopped: {reason}"),
            () = signals.next() => {}
        }
        self.status.enter(Phase::Stopping);
        tracing::info!("stopping");
        let interrupted =
            "stopped before everything was in the bucket; it is safe in --data, so start Tarn there again";
        tokio::select! {
            // The sessions' last commits may be waiting for the bucket too.
            stopped = tokio::time::timeout(STOP_TIMEOUT, stop) => {
                stopped.map_err(|_| anyhow!("the bucket is unavailable")).flatten().context(interrupted)
            }
            () = signals.next() => bail!(interrupted),
        }
    }

    /// For a browser on this machine.
    pub fn http_url(&self) -> String {
        let (scheme, address) = (if self.flags.http_tls { "https" } else { "http" }, self.http_address);
        match address.ip().is_unspecified() {
            true => format!("{scheme}://localhost:{}", address.port()),
            false => format!("{scheme}://{address}"),
        }
    }

    pub fn operator_token(&self) -> Result<String> {
        let (token, is_new) = self.data.obtain(ADMIN_TOKEN)?;
        if is_new {
            say(format_args!("Operator token: {token} (kept in {})", self.data.path_of(ADMIN_TOKEN).display()));
        }
        Ok(token)
    }

    pub async fn open_bucket(&self) -> Result<Bucket> {
        let store = self.flags.store.clone().unwrap_or_else(|| self.data.default_store().display().to_string());
        let unusable = || format!("cannot use --store {store}");
        let bucket = Bucket::open(&store, Handle::current()).with_context(unusable)?;
        // The first request tells a missing bucket or a wrong key from every later kind of failure.
        bucket.list_series(layout::INCARNATIONS).await.with_context(unusable)?;
        Ok(bucket)
    }
}

/// It is ready for Tokio.
pub fn listen(flag: &str, address: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {flag} {address}"))?;
    // The default queue is too short for a connection pool that starts all at once.
    socket2::SockRef::from(&listener).listen(LISTEN_BACKLOG)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Unlike `println!`, it survives a closed pipe.
pub fn say(line: std::fmt::Arguments<'_>) {
    writeln!(std::io::stdout(), "{line}").ok();
}

pub struct StopSignals([Signal; 2]);

impl StopSignals {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
