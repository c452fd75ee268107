//! `tarn control`: active or standing by, and in both cases the place where the other processes find each other.

use std::sync::{Arc, Weak};

use anyhow::Result;
use async_trait::async_trait;
use axum::extract::Request;
use futures::FutureExt;
use tarn_control::api::{Management, Node, Topology};
use tarn_control::cluster::{Policy, Registry, Reporter, reconcile_forever};
use tarn_control::pools::{Fleet, scale_forever};
use tarn_control::{ControlService, Standing};
use tarn_format::TenantId;
use tarn_http::Forwarder;
use tarn_platform::cluster::group::Placement;
use tarn_platform::cluster::{Cluster, Seat, Service};
use tarn_platform::compute::RemoteCompute;
use tarn_platform::control::{DEFAULT_TENANT, FIRST_ROLE_OID, ScramVerifier};
use tarn_platform::{BaseReaders, Clock, Control};
use tarn_rpc::Router;
use tarn_wal::LogClient;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::{LAST_REPORT_TIME, Member, launcher};
use crate::data_folder::{ADMIN_PASSWORD, DataFolder};
use crate::flags::ControlFlags;
use crate::http::{self, Serving};
use crate::process::{self, Process, Running, say};

/// Control reads its own base once each time that it becomes active.
const BLOCK_CACHE_BYTES: u64 = 8 << 20;

pub fn run(flags: ControlFlags) -> Result<()> {
    process::run(&flags.process, async |process| start(process, &flags).await)
}

pub async fn create_default_tenant(control: &ControlService, data: &DataFolder) -> Result<bool> {
    let is_missing = control.tenant_named(DEFAULT_TENANT).is_none();
    if is_missing {
        control.create_tenant(DEFAULT_TENANT, &data.obtain(ADMIN_PASSWORD)?.0).await?;
    }
    Ok(is_missing)
}

/// The password of role `postgres`, if Tarn generated it and it is still the role's.
pub fn generated_password(control: &dyn Control, data: &DataFolder) -> Result<Option<String>> {
    let tenant = control.tenant_named(DEFAULT_TENANT);
    let verifier =
        tenant.and_then(|tenant| ScramVerifier::parse(tenant.roles.get(&FIRST_ROLE_OID)?.password.as_ref()?));
    let is_current = |password: &String| {
        verifier
            .as_ref()
            .is_some_and(|stored| ScramVerifier::derive(password, &stored.salt, stored.iterations) == *stored)
    };
    Ok(data.stored(ADMIN_PASSWORD)?.filter(is_current))
}

/// Until someone has become an operator, with a link that makes one.
pub fn show_console(control: &ControlService, url: &str) {
    match control.first_link() {
        Some(token) => say(format_args!("Console: {url}/console/link#{token} (makes the first user, within an hour)")),
        None => say(format_args!("Console: {url}")),
    }
}

async fn start(process: &Process<'_>, flags: &ControlFlags) -> Result<Running> {
    let member = Member::new(process, &flags.member, Service::Control)?;
    let (operator_token, bucket) = (process.operator_token()?, process.open_bucket().await?);
    let registry = Registry::new(Clock::system(), member.address.clone(), flags.wal_replicas.into());
    let launcher = launcher::start(flags, &member, &registry).await?;
    let enrolment = member.enrol(Reporter::new(member.dialer.clone(), registry.controls()))?;
    let (log, cluster) = (enrolment.log.clone(), enrolment.cluster.clone());
    let standing = Standing::new(cluster.clone());
    let [reconciling, ruling, answering, troubled] = [(); 4].map(|()| standing.clone());
    member.report(process, &enrolment.reporter, |_| ());

    let mut tasks = JoinSet::new();
    let policy = Policy {
        replace_after: *flags.replace_after,
        max_groups: flags.wal_groups,
        starts_from_bucket: flags.from_bucket,
    };
    let is_active = move || reconciling.is_active();
    tasks.spawn(reconcile_forever(registry.clone(), bucket.clone(), member.dialer.clone(), policy, is_active));
    let fleet = Fleet::new(registry.clone(), cluster.clone(), launcher);
    tasks.spawn(scale_forever(fleet.clone(), standing.clone()));
    let (data, url, pg_address) = (process.data.clone(), process.http_url(), flags.front.advertise_pg.clone());
    let api = Arc::new(Api {
        registry: registry.clone(),
        log: log.clone(),
        cluster,
        fleet,
        operator_token,
        data,
        url,
        pg_address,
    });
    let (ruled_log, bases) = (log.clone(), BaseReaders::new(bucket, BLOCK_CACHE_BYTES));
    tasks.spawn(
        async move { ruling.run(ruled_log, &bases, Clock::system(), |control| api.clone().prepare(control)).await },
    );

    let (greeting, mut router) = (member.greeting("control"), Router::default());
    registry.add_routes(&mut router);
    standing.add_routes(&mut router);
    tarn_http::answer_forwarded(&mut router, &http::api(process.status.clone()));
    member.answer(router, &Handle::current())?;

    let serving = Serving {
        api: tarn_console::routes().fallback(async move |request: Request| answering.answer(request).await),
        trouble: Box::new(move || log.trouble().or_else(|| troubled.trouble())),
        apps: Weak::new(),
    };
    let stop = async move {
        tasks.shutdown().await;
        if let Some(control) = standing.control() {
            tokio::time::timeout(LAST_REPORT_TIME, control.save_pool_usage()).await.ok();
        }
        enrolment.leave().await;
        Ok(())
    };
    Ok(Running { serving, greeting, halted: std::future::pending().boxed(), stop: stop.boxed_local() })
}

struct Api {
    registry: Arc<Registry>,
    log: Arc<LogClient>,
    cluster: Arc<Cluster>,
    fleet: Arc<Fleet>,
    operator_token: String,
    data: DataFolder,
    url: String,
    pg_address: Option<String>,
}

impl Api {
    async fn prepare(self: Arc<Self>, control: Arc<ControlService>) -> Result<axum::Router> {
        if create_default_tenant(&control, &self.data).await?
            && let Some(password) = generated_password(&*control, &self.data)?
        {
            let path = self.data.path_of(ADMIN_PASSWORD);
            say(format_args!("Password of role postgres: {password} (kept in {})", path.display()));
        }
        let (cluster, forwarder) = (self.cluster.clone(), Arc::new(Forwarder::new(self.cluster.clone())));
        let compute = Arc::new(RemoteCompute(cluster.clone()));
        let to_compute = async move |request: Request| {
            forwarder.forward(request, || std::future::ready(cluster.pick_compute(rand::random()))).await
        };
        show_console(&control, &self.url);
        let (operator_token, pg_address) = (self.operator_token.clone(), self.pg_address.clone());
        let (clock, of_compute) = (Clock::system(), tarn_server::routes_answered_by(to_compute.clone()));
        let sql = of_compute.router();
        let management = Management { control, compute, clock, operator_token, topology: self, pg_address, sql };
        Ok(management.routes().merge(of_compute).merge(tarn_apps::routes_answered_by(to_compute)).into_router())
    }
}

#[async_trait]
impl Topology for Api {
    fn nodes(&self) -> Vec<Node> {
        self.registry.nodes()
    }

    async fn owner(&self, tenant: TenantId) -> Option<String> {
        Some(self.cluster.seats.holder_of(Seat::Tenant(tenant)).await.ok()??.address)
    }

    fn fleet(&self) -> Option<&Fleet> {
        Some(&self.fleet)
    }

    fn placement(&self) -> Option<&dyn Placement> {
        Some(&*self.log)
    }
}
