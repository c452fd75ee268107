//! `tarn shadow`: stands before a PostgreSQL server, has Tarn run every statement too, and reports how they differ.
//!
//! Clients log in to PostgreSQL itself. One server *leads*: its bytes go to the client unchanged. The other *follows* from
//! a bounded queue, and nothing that it does can delay or fail the client.

mod answers;
mod report;
mod requests;
mod server;
mod session;
mod wire;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::report::Report;
use crate::server::Server;

const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
/// How long the last report waits for the followers of sessions that have ended.
const CATCH_UP_TIME: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Options {
    /// The PostgreSQL server, and the database to shadow: postgres://host:5432/database
    #[arg(long, env = "TARN_SHADOW_PRIMARY", value_name = "URL", hide_env_values = true)]
    primary: String,

    /// Tarn's copy of that database, with a role and its password. Give one for each role whose sessions are shadowed.
    #[arg(long, env = "TARN_SHADOW_TARN", value_name = "URL", hide_env_values = true, value_delimiter = ' ')]
    tarn: Vec<String>,

    /// Where clients connect.
    #[arg(long, env = "TARN_SHADOW_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:6432")]
    listen: String,

    /// Whose answers clients get.
    #[arg(long, env = "TARN_SHADOW_MODE", default_value = "shadow")]
    mode: Mode,

    /// A file that is kept up to date with the report, in JSON. The report is also printed at the end.
    #[arg(long, env = "TARN_SHADOW_REPORT", value_name = "FILE")]
    report: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Mode {
    /// PostgreSQL's, and Tarn is left alone.
    Off,
    /// PostgreSQL's, and Tarn runs everything too.
    Shadow,
    /// Tarn's, and PostgreSQL runs everything too.
    Primary,
}

struct Proxy {
    mode: Mode,
    postgres: Server,
    tarn: Vec<Server>,
    report: Mutex<Report>,
    /// The sessions, by number, whose followers are still at work for clients that have left.
    stragglers: watch::Sender<BTreeSet<u64>>,
}

impl Proxy {
    /// Waits for the stragglers among the sessions that began before this one.
    async fn catch_up(&self, session: u64) {
        self.stragglers.subscribe().wait_for(|numbers| numbers.range(..session).next().is_none()).await.ok();
    }
}

pub fn run(options: Options) -> Result<()> {
    ensure!(options.mode == Mode::Off || !options.tarn.is_empty(), "name Tarn's copy of the database with --tarn");
    let proxy = Arc::new(Proxy {
        mode: options.mode,
        postgres: Server::at(&options.primary, "5432").context("cannot use --primary")?,
        tarn: options
            .tarn
            .iter()
            .map(|url| Server::at(url, "5433"))
            .collect::<Result<_>>()
            .context("cannot use --tarn")?,
        report: Mutex::default(),
        stragglers: watch::Sender::default(),
    });
    let save = || {
        options.report.iter().try_for_each(|path| {
            let json = proxy.report.lock().to_json();
            report::save(&json, path).with_context(|| format!("cannot write {}", path.display()))
        })
    };
    save()?;
    tokio::runtime::Runtime::new()?.block_on(async {
        let listener =
            TcpListener::bind(&options.listen).await.with_context(|| format!("cannot listen at {}", options.listen))?;
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut saving = tokio::time::interval(REPORT_INTERVAL);
        println!("Shadow is ready: {}", listener.local_addr()?);
        for number in 0.. {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((client, _)) => drop(tokio::spawn(session::serve(proxy.clone(), number, client))),
                    Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
                },
                _ = saving.tick() => save().unwrap_or_else(|error| tracing::warn!("{error:#}")),
                _ = interrupt.recv() => break,
                _ = terminate.recv() => break,
            }
        }
        tokio::time::timeout(CATCH_UP_TIME, proxy.catch_up(u64::MAX)).await.ok();
        let unfinished = proxy.stragglers.borrow().len();
        (0..unfinished).for_each(|_| proxy.report.lock().note_incomplete("the proxy was stopped"));
        println!("{}", proxy.report.lock());
        save()
    })
}
