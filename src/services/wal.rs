//! `tarn wal`: one process of the replicated log.

use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use futures::FutureExt;
use tarn_platform::cluster::Service;
use tarn_platform::runtime::{Priority, ServiceThread};
use tarn_platform::{Bucket, Clock};
use tarn_rpc::Router;
use tarn_wal::{Directory, Host, Limits, LocalDisk, Setup};
use tokio::runtime::Handle;

use super::Member;
use crate::flags::WalFlags;
use crate::http::{self, Serving};
use crate::process::{self, Process, Running};

pub fn run(flags: WalFlags) -> Result<()> {
    process::run(&flags.process, async |process| start(process, &flags).await)
}

/// The thread for raft and the disk, and what to start them with.
pub fn prepare(process: &Process<'_>, bucket: Bucket) -> Result<(ServiceThread, Setup)> {
    let folder = process.data.log();
    let disk = Arc::new(LocalDisk::new(&folder).with_context(|| format!("cannot create {}", folder.display()))?);
    let setup =
        Setup { disk, bucket, clock: Clock::system(), limits: Limits::default(), background: Handle::current() };
    Ok((ServiceThread::spawn("tarn-log", Priority::Prompt)?, setup))
}

pub fn cannot_start(process: &Process<'_>) -> String {
    format!("cannot start with --data {}", process.flags.data.display())
}

async fn start(process: &Process<'_>, flags: &WalFlags) -> Result<Running> {
    let member = Member::new(process, &flags.member, Service::Wal)?;
    let (thread, setup) = prepare(process, process.open_bucket().await?)?;
    let (reporter, mut router) = (Arc::new(member.reporter(&flags.controls)), Router::default());
    let directory = Directory { dialer: member.dialer.on(thread.handle().clone()), addresses: reporter.replicas() };
    let host = thread.handle().spawn(Host::start(setup, directory)).await?.with_context(|| cannot_start(process))?;

    let ([reported, troubled, halting], view) = ([(); 3].map(|()| host.clone()), reporter.clone());
    member.report(process, &reporter, move |report| report.replicas = reported.statuses());
    let (greeting, address) = (member.greeting("wal"), member.address.clone());
    host.add_routes(&mut router);
    member.answer(router, thread.handle())?;

    let trouble = Box::new(move || troubled.trouble(&view.verdict()));
    let stop = async move {
        host.shutdown().await?;
        reporter.leave(address).await;
        drop(thread);
        Ok(())
    };
    let serving = Serving { api: http::no_api(), trouble, apps: Weak::new() };
    Ok(Running { serving, greeting, halted: async move { halting.halted().await }.boxed(), stop: stop.boxed_local() })
}
