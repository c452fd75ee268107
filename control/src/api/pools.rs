//! `/v1/pools` and `/v1/tenants/{tenant}/move`.

use std::num::NonZeroU16;
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tarn_http::{ApiError, Body, Created, NoContent, Path, Query};
use tarn_platform::Control;
use tarn_platform::cluster::pool::{Duty, SHARED_POOL, check_pool_name};

use super::access::{By, InTenant, Operator};
use super::page::{Page, Paging};
use super::quota::given;
use super::{Management, Result, State, failed, missing, refused};
use crate::audit::Deed;
use crate::pools::{self, ComputeNode, Fleet, PoolError};

/// As in DNS.
const MAX_HOST_BYTES: usize = 253;
const DEFAULT_WAIT_SECONDS: u64 = 2;
/// New sessions wait for a move too, and give up after little more.
const MAX_WAIT_SECONDS: u64 = 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewPool {
    /// Up to 40 lower-case letters, digits and `-`.
    name: String,
    /// The one tenant that it serves.
    tenant: String,
    #[serde(flatten)]
    settings: PoolSettings,
}

/// What is left out stays as it is, or has its default in a new pool.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PoolSettings {
    /// The host and port that its clients are told, such as those of a load balancer.
    #[serde(default, deserialize_with = "given")]
    address: Option<Option<String>>,
    /// The Kubernetes `PodTemplate` of its nodes, in place of control's `--pod-template`.
    #[serde(default, deserialize_with = "given")]
    template: Option<Option<String>>,
    /// The default is 1.
    min_nodes: Option<u32>,
    /// The default is 4.
    max_nodes: Option<u32>,
    /// It grows when more of its cores than this run statements. The default is 60.
    high_percent: Option<u32>,
    /// It shrinks when fewer do. The default is 20.
    low_percent: Option<u32>,
    /// How long the load must be high. The default is 30.
    grow_after_seconds: Option<u32>,
    /// How long the load must be low. The default is 300.
    shrink_after_seconds: Option<u32>,
    /// How long a node that is retired waits for its clients to leave. The default is 300.
    drain_seconds: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Pool {
    name: String,
    /// Null for the shared pool.
    tenant: Option<String>,
    address: Option<String>,
    template: Option<String>,
    min_nodes: u32,
    max_nodes: u32,
    high_percent: u32,
    low_percent: u32,
    grow_after_seconds: u32,
    shrink_after_seconds: u32,
    drain_seconds: u32,
    /// The nodes that are ready.
    node_count: usize,
    /// The share of their cores that runs statements.
    load_percent: u32,
    /// How long its nodes have been up, in all.
    node_seconds: u64,
    /// How long they have run statements, in all.
    busy_core_seconds: u64,
    /// Why it is not as its policy wants it.
    trouble: Option<String>,
    nodes: Vec<PoolNode>,
}

#[derive(Serialize, JsonSchema)]
struct PoolNode {
    /// Null unless it was launched.
    name: Option<String>,
    listen: String,
    pg_address: String,
    state: PoolNodeState,
    load_percent: u32,
    connections: u64,
    tenant_count: usize,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum PoolNodeState {
    Ready,
    NotReady,
    Draining,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Move {
    /// The `listen` of a ready node in the tenant's pool.
    node: String,
    /// How long new transactions may be held back while the running ones end. The default is 2, and the most is 10.
    wait_seconds: Option<u64>,
}

impl PoolSettings {
    fn check(&self) -> Result<()> {
        let is_name = |name: &str, others: &[u8]| {
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte) || others.contains(&byte);
            (1..=MAX_HOST_BYTES).contains(&name.len()) && name.bytes().all(is_allowed) && !name.starts_with('.')
        };
        let is_address = |(host, port): (&str, &str)| is_name(host, b"_[:]") && port.parse::<NonZeroU16>().is_ok();
        match (&self.address, &self.template) {
            (Some(Some(address)), _) if !address.rsplit_once(':').is_some_and(is_address) => {
                Err(ApiError::invalid("address is a host and a port, such as db.example.com:5432"))
            }
            (_, Some(Some(template))) if !is_name(template, b"") => {
                Err(ApiError::invalid("template is the name of a PodTemplate"))
            }
            _ => Ok(()),
        }
    }

    fn apply(self, pool: &mut pools::Pool) {
        for (field, value) in [(&mut pool.address, self.address), (&mut pool.template, self.template)] {
            *field = value.unwrap_or(field.take());
        }
        let policy = &mut pool.policy;
        for (field, value) in [
            (&mut policy.min_nodes, self.min_nodes),
            (&mut policy.max_nodes, self.max_nodes),
            (&mut policy.high_percent, self.high_percent),
            (&mut policy.low_percent, self.low_percent),
            (&mut policy.grow_after_seconds, self.grow_after_seconds),
            (&mut policy.shrink_after_seconds, self.shrink_after_seconds),
            (&mut policy.drain_seconds, self.drain_seconds),
        ] {
            *field = value.unwrap_or(*field);
        }
    }
}

impl From<PoolError> for ApiError {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Unknown(_) => Self::not_found(error),
            PoolError::Duplicate(_) => Self::new(StatusCode::CONFLICT, "already_exists", error),
            PoolError::SecondOfTenant(_) => Self::conflict(error),
            PoolError::Invalid(_) => Self::invalid(error),
            PoolError::Control(error) => failed(error),
        }
    }
}

fn fleet(management: &Management) -> Result<&Fleet> {
    let refusal = || ApiError::invalid("this server is one process, and only a cluster has pools of compute nodes");
    management.topology.fleet().ok_or_else(|| refusal().hint("tarn cluster up starts one on this machine."))
}

fn load_percent<'a>(nodes: impl Iterator<Item = &'a ComputeNode> + Clone) -> u32 {
    let cores: usize = nodes.clone().map(|node| node.status.cores).sum();
    (nodes.map(|node| node.status.load.busy_cores).sum::<f64>() * 100.0 / cores.max(1) as f64).round() as u32
}

fn view_node(node: &ComputeNode) -> PoolNode {
    let ComputeNode { listen, is_ready, status } = node;
    PoolNode {
        name: status.name.clone(),
        listen: listen.clone(),
        pg_address: status.pg_address.clone(),
        state: match status.duty {
            Duty::Serving if *is_ready => PoolNodeState::Ready,
            Duty::Serving => PoolNodeState::NotReady,
            Duty::Draining | Duty::Stopping => PoolNodeState::Draining,
        },
        load_percent: load_percent([node].into_iter()),
        connections: status.connections,
        tenant_count: status.tenants,
    }
}

fn view(management: &Management, fleet: &Fleet, pool: pools::Pool) -> Pool {
    let pools::Pool { name, tenant, address, template, policy, usage } = pool;
    let nodes = fleet.nodes_of(&name);
    let ready = nodes.iter().filter(|node| node.is_ready);
    Pool {
        tenant: tenant.and_then(|id| management.control.tenant(id)).map(|tenant| tenant.name.clone()),
        address,
        template,
        min_nodes: policy.min_nodes,
        max_nodes: policy.max_nodes,
        high_percent: policy.high_percent,
        low_percent: policy.low_percent,
        grow_after_seconds: policy.grow_after_seconds,
        shrink_after_seconds: policy.shrink_after_seconds,
        drain_seconds: policy.drain_seconds,
        node_count: ready.clone().count(),
        load_percent: load_percent(ready),
        node_seconds: usage.node_seconds as u64,
        busy_core_seconds: usage.busy_core_seconds as u64,
        trouble: fleet.trouble_of(&name),
        nodes: nodes.iter().map(view_node).collect(),
        name,
    }
}

fn find(management: &Management, name: &str) -> Result<Pool> {
    Ok(view(management, fleet(management)?, management.control.pool(name)?))
}

pub(super) async fn create(
    _: Operator,
    By(by): By,
    management: State,
    Body(new): Body<NewPool>,
) -> Result<Created<Pool>> {
    fleet(&management)?;
    check_pool_name(&new.name).map_err(ApiError::invalid)?;
    new.settings.check()?;
    let tenant = management.control.tenant_named(&new.tenant).ok_or_else(|| missing("tenant", &new.tenant))?;
    let mut pool = pools::Pool::new(&new.name, Some(tenant.id));
    new.settings.apply(&mut pool);
    management.control.create_pool(pool, by).await?;
    Ok(Created(format!("/v1/pools/{}", new.name), find(&management, &new.name)?))
}

pub(super) async fn list(_: Operator, management: State, Query(paging): Query<Paging>) -> Result<Json<Page<Pool>>> {
    let (fleet, pools) = (fleet(&management)?, management.control.pools());
    Ok(paging.by_name(pools.iter(), |pool| &pool.name)?.show(|pool| view(&management, fleet, pool.clone())))
}

pub(super) async fn show(_: Operator, management: State, Path(name): Path) -> Result<Json<Pool>> {
    find(&management, &name).map(Json)
}

pub(super) async fn of_tenant(InTenant(tenant): InTenant, management: State) -> Result<Json<Pool>> {
    fleet(&management)?;
    let none = || ApiError::not_found(format!("tenant \"{}\" has no pool of its own", tenant.name));
    find(&management, tenant.pool.as_ref().ok_or_else(none)?).map(Json)
}

pub(super) async fn change(
    _: Operator,
    By(by): By,
    management: State,
    Path(name): Path,
    Body(settings): Body<PoolSettings>,
) -> Result<Json<Pool>> {
    fleet(&management)?;
    settings.check()?;
    management.control.alter_pool(&name, |pool| settings.apply(pool), by).await?;
    find(&management, &name).map(Json)
}

pub(super) async fn delete(_: Operator, By(by): By, management: State, Path(name): Path) -> Result<NoContent> {
    fleet(&management)?;
    if name == SHARED_POOL {
        return Err(ApiError::conflict(format!("pool \"{name}\" cannot be deleted")));
    }
    management.control.delete_pool(&name, by).await?;
    Ok(NoContent)
}

pub(super) async fn move_tenant(
    _: Operator,
    InTenant(tenant): InTenant,
    By(by): By,
    management: State,
    Body(Move { node, wait_seconds }): Body<Move>,
) -> Result<NoContent> {
    let (fleet, pool, wait_seconds) =
        (fleet(&management)?, tenant.pool_name(), wait_seconds.unwrap_or(DEFAULT_WAIT_SECONDS));
    if !(1..=MAX_WAIT_SECONDS).contains(&wait_seconds) {
        return Err(ApiError::invalid(format!("wait_seconds is from 1 to {MAX_WAIT_SECONDS}")));
    }
    let stranger = || ApiError::invalid(format!("\"{node}\" is not a ready node of pool \"{pool}\""));
    let heir = fleet.member(pool, &node).ok_or_else(stranger)?;
    fleet.move_tenant(tenant.id, &heir, Duration::from_secs(wait_seconds)).await.map_err(refused)?;
    management.control.record(&tenant, &by, Deed::new("tenant.move", &tenant.name)).await.map_err(failed)?;
    Ok(NoContent)
}
