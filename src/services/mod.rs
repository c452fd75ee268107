//! Each service as a process of its own, and the parts of it that `tarn start` uses too.

pub mod compute;
pub mod control;
mod launcher;
pub mod storage;
pub mod wal;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tarn_control::cluster::{Report, Reporter};
use tarn_platform::cluster::{Cluster, Service};
use tarn_platform::runtime::{Priority, ServiceThread};
use tarn_platform::{Clock, usage};
use tarn_rpc::{Credentials, Dialer, Router, Tcp, Tls, accept_tcp};
use tarn_wal::{ClientSetup, LogClient};
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::data_folder::CLUSTER_SECRET;
use crate::flags::{ControlAddresses, MemberFlags};
use crate::process::{self, Process};

const LAST_REPORT_TIME: Duration = Duration::from_secs(2);

/// A process's place in a cluster.
struct Member {
    /// Where the others reach it.
    address: String,
    credentials: Credentials,
    dialer: Dialer,
    listener: TcpListener,
    /// What it says of itself, but for what changes.
    report: Report,
}

/// A member's hold on the log.
struct Enrolment {
    log: Arc<LogClient>,
    cluster: Arc<Cluster>,
    reporter: Reporter,
    address: String,
    _thread: ServiceThread,
}

impl Member {
    fn new(process: &Process<'_>, flags: &MemberFlags, service: Service) -> Result<Self> {
        ensure!(process.flags.store.is_some(), "give --store, the same for every process of the cluster");
        let Some(secret) = CLUSTER_SECRET.given()? else {
            bail!("set TARN_CLUSTER_SECRET, to the same value for every process of the cluster");
        };
        let files = flags.cluster_cert.as_ref().zip(flags.cluster_key.as_ref()).zip(flags.cluster_ca.as_ref());
        let tls = files.map(|((certificate, key), authority)| Tls::load(certificate, key, authority)).transpose()?;
        let credentials = Credentials::new(&secret, tls).context("cannot use TARN_CLUSTER_SECRET")?;
        let listener = process::listen("--listen", &flags.listen)?;
        let bound = listener.local_addr()?;
        let address = match &flags.advertise {
            Some(address) => address.clone(),
            None if bound.ip().is_unspecified() => bail!("--listen {bound} names no host, so give --advertise too"),
            None if flags.listen.ends_with(":0") => bound.to_string(),
            None => flags.listen.clone(),
        };
        let dialer = Dialer::new(Arc::new(Tcp), credentials.clone(), Handle::current());
        let (listen, zone) = (address.clone(), flags.zone.clone());
        let report = Report { service, listen, zone, trouble: None, replicas: Vec::new(), compute: None };
        Ok(Self { address, credentials, dialer, listener, report })
    }

    /// The host by which the others know this machine.
    fn host(&self) -> &str {
        self.address.rsplit_once(':').map_or(&self.address, |(host, _)| host)
    }

    /// Where others find another port of this process.
    fn reached_at(&self, bound: SocketAddr) -> String {
        if bound.ip().is_unspecified() { format!("{}:{}", self.host(), bound.port()) } else { bound.to_string() }
    }

    fn reporter(&self, ControlAddresses { control }: &ControlAddresses) -> Reporter {
        Reporter::new(self.dialer.clone(), watch::channel(control.clone()).1)
    }

    /// Starts the reports. `complete` adds what only that kind of service has to say.
    fn report(
        &self,
        process: &Process<'_>,
        reporter: &Reporter,
        complete: impl Fn(&mut Report) + Send + Sync + 'static,
    ) {
        let (fixed, status) = (self.report.clone(), process.status.clone());
        reporter.start(move || {
            let mut report = Report { trouble: status.trouble(), ..fixed.clone() };
            complete(&mut report);
            report
        });
    }

    fn enrol(&self, reporter: Reporter) -> Result<Enrolment> {
        let thread = ServiceThread::spawn("tarn-lease", Priority::Prompt)?;
        let log = Arc::new(LogClient::start(ClientSetup {
            service: self.report.service,
            address: self.address.clone(),
            replicas: reporter.replicas(),
            dialer: self.dialer.clone(),
            clock: Clock::system(),
            prompt: thread.handle().clone(),
        }));
        let cluster = Arc::new(Cluster::new(log.clone(), self.dialer.clone()));
        Ok(Enrolment { log, cluster, reporter, address: self.address.clone(), _thread: thread })
    }

    fn answer(self, router: Router, runtime: &Handle) -> Result<()> {
        let _context = runtime.enter();
        let listener = tokio::net::TcpListener::from_std(self.listener)?;
        runtime.spawn(async move { router.serve(self.credentials, || accept_tcp(&listener)).await });
        Ok(())
    }

    fn greeting(&self, name: &str) -> String {
        format!("Tarn's {name} service is running at {}", self.address)
    }
}

impl Enrolment {
    /// Control may have stopped first, so the last report is not waited for long.
    async fn leave_after(self, usage: Arc<usage::Reporter>) {
        tokio::time::timeout(LAST_REPORT_TIME, usage.report()).await.ok();
        self.leave().await;
    }

    async fn leave(self) {
        self.log.leave().await;
        self.reporter.leave(self.address).await;
    }
}
