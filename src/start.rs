//! `tarn start`: all four services in one process, calling each other directly.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::FutureExt;
use tarn_apps::Apps;
use tarn_control::ControlService;
use tarn_control::api::{Management, Node, NodeRole, NodeState, Service, Topology};
use tarn_control::pools::Fleet;
use tarn_format::TenantId;
use tarn_platform::Clock;
use tarn_platform::cluster::group::Placement;
use tarn_platform::usage::Reporter;
use tarn_server::Server;
use tarn_wal::WalService;

use crate::flags::StartFlags;
use crate::http::Serving;
use crate::process::{self, Process, Running};
use crate::services::{compute, control, storage, wal};

pub fn run(flags: StartFlags) -> Result<()> {
    process::run(&flags.process, async |process| start(process, &flags).await)
}

async fn start(process: &Process<'_>, flags: &StartFlags) -> Result<Running> {
    let listener = process::listen("--pg-addr", &flags.compute.pg_addr)?;
    let (operator_token, clock) = (process.operator_token()?, Clock::system());
    let bucket = compute::with_disk_cache(process, &flags.compute, process.open_bucket().await?)?;
    let (log_thread, setup) = wal::prepare(process, bucket.clone())?;
    let log = log_thread.handle().spawn(WalService::start(setup)).await?;
    let log = Arc::new(log.with_context(|| wal::cannot_start(process))?);
    let storage = storage::start_node(&flags.storage, log.clone(), bucket.clone())?;

    let bases = compute::bases(&flags.compute, &bucket);
    let control = ControlService::open(log.clone(), &*bases, clock.clone()).await;
    let control = Arc::new(control.context("cannot load tenants and roles")?);
    control::create_default_tenant(&control, &process.data).await?;
    let password = control::generated_password(&*control, &process.data)?.map(|password| format!(":{password}"));
    let greeting = format!(
        "Tarn is ready: postgresql://postgres{}@{}/postgres",
        password.unwrap_or_default(),
        listener.local_addr()?
    );
    storage.take_names_from(control.clone());
    let usage = Reporter::start(bucket.meters().clone(), control.clone(), flags.process.usage_interval);

    let pg_address = Some(flags.front.advertise_pg.clone().unwrap_or(listener.local_addr()?.to_string()));
    let parts =
        compute::Parts { log: log.clone(), control: control.clone(), membership: None, bases, bucket, listener };
    let server = compute::start_server(process, &flags.compute, parts)?;
    let apps = Arc::new(Apps::start(Server::clone(&server), flags.compute.apps.config()));
    let topology = Arc::new(OneProcess { log: log.clone(), address: process.http_address });
    control::show_console(&control, &process.http_url());
    let (compute, sql) = (server.clone(), server.routes().router());
    let management = Management { control, compute, clock, operator_token, topology, pg_address, sql };
    let [troubled, halting] = [log.clone(), log.clone()];
    let serving = Serving {
        api: management
            .routes()
            .merge(server.routes())
            .merge(apps.routes())
            .into_router()
            .merge(tarn_console::routes()),
        trouble: Box::new(move || troubled.trouble()),
        apps: Arc::downgrade(&apps),
    };
    let stop = async move {
        apps.server().shutdown().await;
        drop(storage);
        usage.report().await;
        log.shutdown().await?;
        drop(log_thread);
        tracing::info!("stopped, with everything in the bucket");
        Ok(())
    };
    Ok(Running { serving, greeting, halted: async move { halting.halted().await }.boxed(), stop: stop.boxed_local() })
}

/// Each service is listed at the process's HTTP address.
struct OneProcess {
    log: Arc<WalService>,
    address: SocketAddr,
}

#[async_trait]
impl Topology for OneProcess {
    fn nodes(&self) -> Vec<Node> {
        let node = |service| {
            let (role, trouble) = match service {
                Service::Wal => (NodeRole::Leader, self.log.trouble()),
                _ => (NodeRole::Active, None),
            };
            let state = if trouble.is_none() { NodeState::Ready } else { NodeState::NotReady };
            Node {
                service,
                listen: self.address.to_string(),
                state,
                role,
                zone: None,
                votes_in: None,
                leads: None,
                trouble,
            }
        };
        [Service::Control, Service::Wal, Service::Storage, Service::Compute].map(node).into()
    }

    async fn owner(&self, _: TenantId) -> Option<String> {
        Some(self.address.to_string())
    }

    fn fleet(&self) -> Option<&Fleet> {
        None
    }

    fn placement(&self) -> Option<&dyn Placement> {
        None
    }
}
