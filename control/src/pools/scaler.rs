//! Carries out the decisions about each pool, while this control service is the active one.
//!
//! It stores nothing. The launcher knows which nodes exist and each node knows whether it drains, so the next active
//! control service goes on from there, and only its waits start again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use tarn_format::TenantId;
use tarn_platform::cluster::pool::{ComputeStatus, Duty};
use tokio::time::{Instant, sleep, timeout};

use super::decision::{Decision, Trend, decide};
use super::{ComputeNode, Fleet, Launched, Launcher, Policy, Pool};
use crate::{ControlService, Standing};

const TICK: Duration = Duration::from_secs(1);
/// For nodes that were started together with control, and have yet to join their pools.
const FIRST_DELAY: Duration = Duration::from_secs(2);
const SAVE_INTERVAL: Duration = Duration::from_secs(600);
const LAUNCHER_TIME: Duration = Duration::from_secs(10);
/// A node that is not ready for this long is replaced. It may have to wait for a machine.
const START_TIME: Duration = Duration::from_secs(600);
/// Before the next launch, after one has failed or a node has died.
const LAUNCH_DELAY: Duration = Duration::from_secs(10);
/// A draining node may be empty only because a load balancer has yet to notice.
const LEAST_DRAIN_TIME: Duration = Duration::from_secs(2);
const MOVE_PATIENCE: Duration = Duration::from_secs(2);
/// How long a tenant that could not move is left alone.
const STUCK_TIME: Duration = Duration::from_secs(300);

struct Scaler<'a> {
    fleet: &'a Fleet,
    control: &'a ControlService,
    trends: HashMap<String, Trend>,
    /// By name, with the time since when each has had that duty. It has none while it is not ready.
    launched: HashMap<String, (Launched, Option<Duty>, Instant)>,
    /// By pool, why nothing is launched for now.
    setbacks: HashMap<String, (String, Instant)>,
    stuck: HashMap<TenantId, Instant>,
}

pub async fn scale_forever(fleet: Arc<Fleet>, standing: Arc<Standing>) {
    loop {
        sleep(FIRST_DELAY).await;
        let Some(control) = standing.control() else { continue };
        let (trends, launched, setbacks, stuck) = Default::default();
        let mut scaler = Scaler { fleet: &fleet, control: &control, trends, launched, setbacks, stuck };
        let (mut ticked_at, mut saved_at) = (Instant::now(), Instant::now());
        loop {
            sleep(TICK).await;
            if standing.control().is_none_or(|now| !Arc::ptr_eq(&now, &control)) {
                break;
            }
            scaler.tick(std::mem::replace(&mut ticked_at, Instant::now()).elapsed()).await;
            if saved_at.elapsed() >= SAVE_INTERVAL {
                control.save_pool_usage().await;
                saved_at = Instant::now();
            }
        }
    }
}

impl Scaler<'_> {
    async fn tick(&mut self, elapsed: Duration) {
        self.setbacks.retain(|_, (_, since)| since.elapsed() < LAUNCH_DELAY);
        self.stuck.retain(|_, since| since.elapsed() < STUCK_TIME);
        let (pools, nodes) = (self.control.pools(), self.fleet.registry.compute_nodes());
        self.trends.retain(|name, _| pools.iter().any(|pool| pool.name == *name));
        for ComputeNode { status, .. } in &nodes {
            if let Some(Pool { usage, .. }) = self.control.0.pools.write().get_mut(&status.pool) {
                usage.node_seconds += elapsed.as_secs_f64();
                usage.busy_core_seconds += elapsed.as_secs_f64() * status.load.busy_cores;
            }
        }
        if self.fleet.launcher.is_some()
            && let Err(error) = self.tend_launched(&pools, &nodes).await
        {
            pools.iter().for_each(|pool| self.set_back(&pool.name, format!("{error:#}")));
        }
        for pool in &pools {
            // One report must not pass for a long stretch.
            self.scale(pool, &nodes, elapsed.min(2 * TICK)).await;
        }
        let troubles = self.setbacks.iter().map(|(pool, (trouble, _))| (pool.clone(), trouble.clone()));
        *self.fleet.troubles.lock() = troubles.collect();
    }

    /// Learns which nodes exist, and stops those that have drained, never got ready, or have no pool any more.
    async fn tend_launched(&mut self, pools: &[Pool], nodes: &[ComputeNode]) -> Result<()> {
        let listed = promptly(self.launcher()?.list()).await.context("cannot list the launched nodes")?;
        let mut earlier = std::mem::take(&mut self.launched);
        for launched in listed {
            let node = nodes.iter().find(|node| node.status.name.as_ref() == Some(&launched.name));
            let duty =
                node.filter(|node| node.is_ready || node.status.duty != Duty::Serving).map(|node| node.status.duty);
            let known = earlier.remove(&launched.name).filter(|(_, had, _)| *had == duty);
            let since = known.map_or_else(Instant::now, |(.., since)| since);
            let policy = pools.iter().find(|pool| pool.name == launched.pool).map(|pool| pool.policy);
            let is_done = match node.zip(duty) {
                None => policy.is_none() || since.elapsed() >= START_TIME,
                Some((node, Duty::Serving)) if policy.is_none() => {
                    self.fleet.drain(node).await;
                    false
                }
                Some((ComputeNode { status, .. }, Duty::Draining)) => {
                    let most = Duration::from_secs(policy.unwrap_or(Policy::DEFAULT).drain_seconds.into());
                    let is_empty = status.tenants == 0 && status.connections == 0;
                    since.elapsed() >= if is_empty { most.min(LEAST_DRAIN_TIME) } else { most }
                }
                Some(_) => false,
            };
            if is_done {
                tracing::info!(pool = launched.pool, node = launched.name, "stopping a compute node");
                match promptly(self.launcher()?.stop(&launched.name)).await {
                    Ok(()) => continue,
                    Err(error) => self.set_back(&launched.pool, format!("cannot stop {}: {error:#}", launched.name)),
                }
            }
            self.launched.insert(launched.name.clone(), (launched, duty, since));
        }
        for (Launched { name, pool }, ..) in earlier.into_values().filter(|(_, duty, _)| duty.is_none()) {
            self.set_back(&pool, format!("{name} ended without being ready"));
        }
        Ok(())
    }

    async fn scale(&mut self, pool: &Pool, nodes: &[ComputeNode], elapsed: Duration) {
        let serving: Vec<_> = nodes.iter().filter(|node| node.is_ready && node.status.pool == pool.name).collect();
        let starting = self.launched.values().filter(|(node, duty, _)| node.pool == pool.name && duty.is_none());
        let statuses: Vec<_> = serving.iter().map(|node| self.as_it_can_change(node.status.clone())).collect();
        let trend = self.trends.entry(pool.name.clone()).or_default();
        let decision;
        (decision, *trend) = decide(&pool.policy, &statuses, starting.count(), *trend, elapsed);
        match decision {
            Decision::Grow(count) if !self.setbacks.contains_key(&pool.name) => {
                if let Err(error) = self.grow(pool, count).await {
                    self.set_back(&pool.name, format!("cannot add a node: {error:#}"));
                }
            }
            Decision::Wait | Decision::Grow(_) => {}
            Decision::Retire(position) => self.fleet.drain(serving[position]).await,
            Decision::Spread(moves) => {
                let fleet = self.fleet;
                let attempts = moves.into_iter().filter_map(|(tenant, position)| {
                    let heir = fleet.member(&pool.name, &serving[position].listen)?;
                    Some(async move { fleet.move_tenant(tenant, &heir, MOVE_PATIENCE).await.err().map(|_| tenant) })
                });
                let failed = join_all(attempts.collect::<Vec<_>>()).await.into_iter().flatten();
                self.stuck.extend(failed.map(|tenant| (tenant, Instant::now())));
            }
        }
    }

    /// Without the name of a node that our launcher does not know, or the tenants that will not move.
    fn as_it_can_change(&self, mut status: ComputeStatus) -> ComputeStatus {
        status.name.take_if(|name| !self.launched.contains_key(name));
        status.load.by_tenant.retain(|(tenant, _)| !self.stuck.contains_key(tenant));
        status
    }

    async fn grow(&mut self, pool: &Pool, count: usize) -> Result<()> {
        for _ in 0..count {
            let name = format!("tarn-{}-{:08x}", pool.name, rand::random::<u32>());
            let node = Launched { name: name.clone(), pool: pool.name.clone() };
            promptly(self.launcher()?.start(&node, pool.template.as_deref())).await?;
            tracing::info!(pool = pool.name, node = name, "launched a compute node");
            self.launched.insert(name, (node, None, Instant::now()));
        }
        Ok(())
    }

    fn launcher(&self) -> Result<&dyn Launcher> {
        self.fleet.launcher.as_deref().context("control has no --launcher, so start one by hand with --pool")
    }

    fn set_back(&mut self, pool: &str, trouble: String) {
        if self.fleet.trouble_of(pool).as_ref() != Some(&trouble) {
            tracing::warn!(pool, "{trouble}");
        }
        self.setbacks.insert(pool.to_owned(), (trouble, Instant::now()));
    }
}

async fn promptly<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(LAUNCHER_TIME, call).await.context("the launcher did not answer")?
}
