//! `tarn storage`: folds the databases that the log gives it. It keeps nothing on its disk.

use std::sync::{Arc, Weak};

use anyhow::Result;
use futures::FutureExt;
use tarn_control::ControlClient;
use tarn_platform::cluster::Service;
use tarn_platform::usage::Reporter;
use tarn_platform::{Bucket, LogUpkeep};
use tarn_rpc::Router;
use tarn_storage::{Delays, FoldLimits, StorageNode};
use tokio::runtime::Handle;

use super::Member;
use crate::flags::{FoldFlags, StorageFlags};
use crate::http::{self, Serving};
use crate::process::{self, Process, Running};

pub fn run(flags: StorageFlags) -> Result<()> {
    process::run(&flags.process, async |process| start(process, &flags).await)
}

pub fn start_node(flags: &FoldFlags, log: Arc<dyn LogUpkeep>, bucket: Bucket) -> Result<StorageNode> {
    let limits = FoldLimits { parquet_min_rows: flags.parquet_min_rows, ..FoldLimits::default() };
    Ok(StorageNode::start_with(log, bucket, Delays::default(), limits)?)
}

async fn start(process: &Process<'_>, flags: &StorageFlags) -> Result<Running> {
    let member = Member::new(process, &flags.member, Service::Storage)?;
    let bucket = process.open_bucket().await?;
    let enrolment = member.enrol(member.reporter(&flags.controls))?;
    member.report(process, &enrolment.reporter, |_| ());
    let (greeting, log) = (member.greeting("storage"), enrolment.log.clone());
    member.answer(Router::default(), &Handle::current())?;

    let node = start_node(&flags.storage, log.clone(), bucket.clone())?;
    let control = Arc::new(ControlClient::start(enrolment.cluster.clone()).await);
    node.take_names_from(control.clone());
    let usage = Reporter::start(bucket.meters().clone(), control, flags.process.usage_interval);
    let stop = async move {
        drop(node);
        enrolment.leave_after(usage).await;
        Ok(())
    };
    let serving = Serving { api: http::no_api(), trouble: Box::new(move || log.trouble()), apps: Weak::new() };
    Ok(Running { serving, greeting, halted: std::future::pending().boxed(), stop: stop.boxed_local() })
}
