//! `tarn compute`: serves the tenants that are seated here, and forwards the others' sessions and requests.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::Request;
use futures::FutureExt;
use tarn_apps::Apps;
use tarn_columnar::ColumnarBases;
use tarn_control::ControlClient;
use tarn_http::Forwarder;
use tarn_platform::cluster::{Seat, Service};
use tarn_platform::usage::Reporter;
use tarn_platform::{BaseReaders, Bases, Bucket, Clock, Control, Log};
use tarn_rpc::Router;
use tarn_server::{Analytics, Membership, Server};
use tokio::runtime::Handle;

use super::Member;
use crate::flags::{ComputeFlags, QueryFlags};
use crate::http::{self, Serving};
use crate::process::{self, Process, Running};

/// How long a stop waits for the last commits, which a log without a leader would keep for longer than a stop may take.
const DRAIN_TIME: Duration = Duration::from_secs(20);

pub struct Parts {
    pub log: Arc<dyn Log>,
    pub control: Arc<dyn Control>,
    pub membership: Option<Membership>,
    pub bases: Arc<dyn Bases>,
    pub bucket: Bucket,
    pub listener: TcpListener,
}

pub fn run(flags: ComputeFlags) -> Result<()> {
    process::run(&flags.process, async |process| start(process, &flags).await)
}

async fn start(process: &Process<'_>, flags: &ComputeFlags) -> Result<Running> {
    let member = Member::new(process, &flags.member, Service::Compute)?;
    let listener = process::listen("--pg-addr", &flags.compute.pg_addr)?;
    let greeting = format!("{}, and takes clients at {}", member.greeting("compute"), listener.local_addr()?);
    let bucket = with_disk_cache(process, &flags.compute, process.open_bucket().await?)?;
    let enrolment = member.enrol(member.reporter(&flags.controls))?;
    let (status, name, pg_address) =
        (process.status.clone(), flags.node_name.clone(), member.reached_at(listener.local_addr()?));
    member.report(process, &enrolment.reporter, move |report| {
        report.compute = status.apps().and_then(|apps| apps.server().status(name.clone(), pg_address.clone()));
    });
    let (log, cluster) = (enrolment.log.clone(), enrolment.cluster.clone());
    let control = Arc::new(ControlClient::start(cluster.clone()).await);
    let usage = Reporter::start(bucket.meters().clone(), control.clone(), flags.process.usage_interval);

    let bases = bases(&flags.compute, &bucket);
    let membership = Some(Membership { cluster: cluster.clone(), pool: flags.pool.clone() });
    let parts = Parts { log: log.clone(), control, membership, bases, bucket, listener };
    let (server, mut router) = (start_server(process, &flags.compute, parts)?, Router::default());
    let apps = Arc::new(Apps::start(Server::clone(&server), flags.compute.apps.config()));
    server.add_routes(&mut router);
    tarn_platform::compute::add_routes(server.clone(), &mut router);
    tarn_http::answer_forwarded(&mut router, &http::api(process.status.clone()));
    member.answer(router, &Handle::current())?;

    let forwarder = Arc::new(Forwarder::new(cluster.clone()));
    let to_control = async move |request: Request| forwarder.forward(request, || cluster.find(Seat::Control)).await;
    let troubled = Arc::downgrade(&server);
    let serving = Serving {
        api: server.routes().merge(apps.routes()).into_routes().fallback(to_control),
        trouble: Box::new(move || log.trouble().or_else(|| troubled.upgrade()?.trouble())),
        apps: Arc::downgrade(&apps),
    };
    let stop = async move {
        if tokio::time::timeout(DRAIN_TIME, apps.server().shutdown()).await.is_err() {
            tracing::warn!("the log does not answer, so the last commits have an unknown outcome");
        }
        drop(server);
        enrolment.leave_after(usage).await;
        Ok(())
    };
    Ok(Running { serving, greeting, halted: std::future::pending().boxed(), stop: stop.boxed_local() })
}

pub fn with_disk_cache(process: &Process<'_>, flags: &QueryFlags, bucket: Bucket) -> Result<Bucket> {
    let folder = process.data.cache();
    let cached = bucket.with_disk_cache(&folder, flags.disk_cache.as_u64());
    cached.with_context(|| format!("cannot create the disk cache in {}", folder.display()))
}

pub fn bases(flags: &QueryFlags, bucket: &Bucket) -> Arc<dyn Bases> {
    let bases = Arc::new(BaseReaders::new(bucket.clone(), block_cache_bytes(flags)));
    Arc::new(ColumnarBases::new(bases, bucket.clone(), block_cache_bytes(flags)))
}

/// A cached row is found far faster than the same row in a cached block, so rows get the larger share.
fn block_cache_bytes(flags: &QueryFlags) -> u64 {
    flags.memory_cache.as_u64() / 3
}

pub fn start_server(process: &Process<'_>, flags: &QueryFlags, parts: Parts) -> Result<Arc<Server>> {
    let Parts { log, control, membership, bases, bucket, listener } = parts;
    let cores = flags.cores.or(std::thread::available_parallelism().ok()).map_or(1, usize::from);
    let server = tarn_server::start(tarn_server::Config {
        log,
        bases,
        control,
        membership,
        analytics: analytics(flags, &bucket, cores)?,
        bucket,
        clock: Clock::system(),
        listener,
        cores,
        binds_cores: !flags.unbound_cores,
        tls: process.flags.tls_files(),
        row_cache_bytes: (flags.memory_cache.as_u64() - block_cache_bytes(flags)) as usize,
        quota: flags.limits.quota(flags.memory_cache.as_u64().saturating_add(flags.column_cache.as_u64())),
        suspend_after: Some(*flags.suspend_after).filter(|after| !after.is_zero()),
        temp_dir: process.data.fresh_temp()?,
    });
    Ok(Arc::new(server.context("cannot start the PostgreSQL server")?))
}

#[cfg(feature = "analytics")]
fn analytics(flags: &QueryFlags, bucket: &Bucket, cores: usize) -> Result<Option<Arc<dyn Analytics>>> {
    let engine = tarn_analytics::Engine::new(bucket.clone(), cores, flags.column_cache.as_u64());
    Ok(Some(Arc::new(engine.context("cannot start the columnar engine")?)))
}

#[cfg(not(feature = "analytics"))]
fn analytics(_: &QueryFlags, _: &Bucket, _: usize) -> Result<Option<Arc<dyn Analytics>>> {
    Ok(None)
}
