//! What to do about a pool's load. It is a pure function of the policy, the nodes' reports and the trend so far.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tarn_format::TenantId;
use tarn_platform::cluster::pool::ComputeStatus;

const MAX_NODES: u32 = 1000;
const MAX_SECONDS: u32 = 24 * 3600;
/// A move costs its tenant a pause and cold caches, so a round of them must take this share off the highest load.
const LEAST_GAIN: f64 = 0.2;
const MAX_MOVES: usize = 16;
/// A node that was launched for the load should not wait for it as long again.
const LONGEST_WAIT_TO_SPREAD: Duration = Duration::from_secs(10);

/// The watermarks are shares of the nodes' cores that run statements.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Policy {
    pub min_nodes: u32,
    pub max_nodes: u32,
    pub high_percent: u32,
    pub low_percent: u32,
    pub grow_after_seconds: u32,
    pub shrink_after_seconds: u32,
    pub drain_seconds: u32,
}

impl Policy {
    pub const DEFAULT: Self = Self {
        min_nodes: 1,
        max_nodes: 4,
        high_percent: 60,
        low_percent: 20,
        grow_after_seconds: 30,
        shrink_after_seconds: 300,
        drain_seconds: 300,
    };

    pub fn check(&self) -> Result<(), String> {
        let times = [self.grow_after_seconds, self.shrink_after_seconds, self.drain_seconds];
        if self.min_nodes > self.max_nodes || self.max_nodes > MAX_NODES {
            Err(format!("max_nodes is from min_nodes, which is {}, to {MAX_NODES}", self.min_nodes))
        } else if self.low_percent == 0 || self.low_percent >= self.high_percent || self.high_percent >= 100 {
            Err("low_percent is below high_percent, and both are from 1 to 99".into())
        } else if !times.iter().all(|seconds| (1..=MAX_SECONDS).contains(seconds)) {
            Err(format!("grow_after_seconds, shrink_after_seconds and drain_seconds are from 1 to {MAX_SECONDS}"))
        } else {
            Ok(())
        }
    }
}

/// For how long there has been reason to grow, to shrink and to spread.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Trend {
    busy: Duration,
    idle: Duration,
    uneven: Duration,
}

/// Nodes are named by their positions.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Decision {
    Wait,
    Grow(usize),
    Retire(usize),
    Spread(Vec<(TenantId, usize)>),
}

/// `nodes` are those that serve, and `starting` counts those that will. Only a node with a name can be retired.
pub(super) fn decide(
    policy: &Policy,
    nodes: &[ComputeStatus],
    starting: usize,
    mut trend: Trend,
    elapsed: Duration,
) -> (Decision, Trend) {
    let (min, max) = (policy.min_nodes as usize, policy.max_nodes as usize);
    let [high, low] = [policy.high_percent, policy.low_percent].map(|percent| f64::from(percent) / 100.0);
    let [grow_after, shrink_after] =
        [policy.grow_after_seconds, policy.shrink_after_seconds].map(|seconds| Duration::from_secs(seconds.into()));
    let busy_cores: f64 = nodes.iter().map(|node| node.load.busy_cores).sum();
    let cores: usize = nodes.iter().map(|node| node.cores).sum();
    let (load, moves) = (busy_cores / cores.max(1) as f64, plan_moves(nodes, high));
    let is_busy = sustain(&mut trend.busy, load > high, elapsed, grow_after);
    let is_idle = sustain(&mut trend.idle, load < low, elapsed, shrink_after);
    let is_uneven = sustain(&mut trend.uneven, !moves.is_empty(), elapsed, grow_after.min(LONGEST_WAIT_TO_SPREAD));

    // Its clients' connections are all that a node cannot hand over, so the one with the fewest goes.
    let launched = nodes.iter().enumerate().filter(|(_, node)| node.name.is_some() && nodes.len() > min.max(1));
    let spare = launched.min_by_key(|(_, node)| (node.connections, node.tenants));
    let can_go = |node: &ComputeStatus| nodes.len() > max || is_idle && busy_cores < high * (cores - node.cores) as f64;
    let decision = if nodes.len() + starting < min {
        Decision::Grow(min - nodes.len() - starting)
    } else if is_busy && starting == 0 && nodes.len() < max {
        // Aims between the watermarks, and at most doubles.
        let wanted = (nodes.len() as f64 * load * 2.0 / (high + low)).ceil() as usize;
        Decision::Grow(wanted.min(2 * nodes.len()).min(max) - nodes.len())
    } else if let Some((position, _)) = spare.filter(|(_, node)| can_go(node)) {
        Decision::Retire(position)
    } else if is_uneven {
        Decision::Spread(moves)
    } else {
        return (Decision::Wait, trend);
    };
    (decision, Trend::default())
}

/// Whether a reason has held for long enough. Its time runs down twice as fast as it builds up, so a spike neither
/// adds up to a change nor puts one off for ever.
fn sustain(time: &mut Duration, holds: bool, elapsed: Duration, enough: Duration) -> bool {
    *time = if holds { enough.min(*time + elapsed) } else { time.saturating_sub(2 * elapsed) };
    holds && *time >= enough
}

/// Takes tenants from the nodes that are over the watermark to the idlest, if that is worth it.
fn plan_moves(nodes: &[ComputeStatus], high: f64) -> Vec<(TenantId, usize)> {
    let before: Vec<_> = nodes.iter().map(|node| node.load.busy_cores).collect();
    let (mut busy, mut moves) = (before.clone(), Vec::new());
    let mut givers: Vec<_> = (0..nodes.len()).collect();
    while moves.len() < MAX_MOVES {
        let share = |position: usize, added: f64| (busy[position] + added) / nodes[position].cores as f64;
        let by_share = |left: &usize, right: &usize| share(*left, 0.0).total_cmp(&share(*right, 0.0));
        let Some((from, to)) = givers.iter().copied().max_by(by_share).zip((0..nodes.len()).min_by(by_share)) else {
            break;
        };
        let peak_after = |cores: f64| share(from, -cores).max(share(to, cores));
        let unmoved = nodes[from].load.by_tenant.iter().filter(|(id, _)| moves.iter().all(|(moved, _)| moved != id));
        let best = unmoved.min_by(|(_, left), (_, right)| peak_after(*left).total_cmp(&peak_after(*right)));
        let peak = share(from, 0.0);
        let helps = |cores: f64| peak > high && peak_after(cores) < peak;
        let Some(&(tenant, cores)) = best.filter(|(_, cores)| helps(*cores)) else {
            givers.retain(|position| *position != from);
            continue;
        };
        (busy[from], busy[to]) = (busy[from] - cores, busy[to] + cores);
        moves.push((tenant, to));
    }
    let touched = || (0..nodes.len()).filter(|position| busy[*position] != before[*position]);
    let peak =
        |busy: &[f64]| touched().map(|position| busy[position] / nodes[position].cores as f64).fold(0.0, f64::max);
    if peak(&busy) <= peak(&before) * (1.0 - LEAST_GAIN) { moves } else { Vec::new() }
}

#[cfg(test)]
mod tests {
    use tarn_platform::cluster::pool::Load;

    use super::*;

    const POLICY: Policy = Policy { grow_after_seconds: 5, shrink_after_seconds: 20, ..Policy::DEFAULT };

    /// Launched nodes of one core, with these tenants' loads. Tenant 21 is the second of node 2.
    fn nodes(loads: &[&[f64]]) -> Vec<ComputeStatus> {
        let node = |(loads, position): (&&[f64], u64)| {
            let by_tenant = (10 * position..).map(TenantId).zip(loads.iter().copied()).collect();
            let load = Load { busy_cores: loads.iter().sum(), by_tenant };
            ComputeStatus { name: Some(String::new()), cores: 1, tenants: loads.len(), load, ..Default::default() }
        };
        loads.iter().zip(0..).map(node).collect()
    }

    /// The first decision other than to wait, and its second, if these reports come in turn for ten minutes.
    fn first(policy: Policy, reports: &[&[ComputeStatus]], starting: usize) -> Option<(usize, Decision)> {
        let mut trend = Trend::default();
        (1..=600).zip(reports.iter().cycle()).find_map(|(second, nodes)| {
            let decision;
            (decision, trend) = decide(&policy, nodes, starting, trend, Duration::from_secs(1));
            (decision != Decision::Wait).then_some((second, decision))
        })
    }

    #[test]
    fn sustained_load_grows_a_pool_towards_the_middle_and_up_to_its_maximum() {
        let (one, three) = (nodes(&[&[1.0]]), nodes(&[&[0.62], &[0.62], &[0.62]]));
        assert_eq!(first(POLICY, &[&one], 0), Some((5, Decision::Grow(1))));
        assert_eq!(first(Policy { max_nodes: 9, ..POLICY }, &[&three], 0), Some((5, Decision::Grow(2))));
        assert_eq!(first(POLICY, &[&three], 0), Some((5, Decision::Grow(1))));
        assert_eq!(first(Policy { max_nodes: 3, ..POLICY }, &[&three], 0), None);
        assert_eq!(first(POLICY, &[&one], 1), None, "a node is on its way");
    }

    #[test]
    fn spikes_neither_grow_a_pool_nor_keep_it_from_shrinking() {
        let (busy, middling, idle) = (nodes(&[&[1.0], &[1.0]]), nodes(&[&[0.4], &[0.4]]), nodes(&[&[], &[0.1]]));
        assert_eq!(first(POLICY, &[&middling], 0), None);
        assert_eq!(first(POLICY, &[&busy, &busy, &busy, &busy, &middling, &middling], 0), None);
        assert_eq!(first(POLICY, &[&idle, &middling], 0), None);
        assert_eq!(first(POLICY, &[&idle], 0), Some((20, Decision::Retire(0))));
        assert!(matches!(first(POLICY, &[&idle, &idle, &idle, &idle, &busy], 0), Some((_, Decision::Retire(0)))));
    }

    #[test]
    fn the_bounds_are_restored_at_once() {
        let (policy, middling) = (Policy { min_nodes: 3, ..POLICY }, nodes(&[&[0.4], &[0.4]]));
        assert_eq!(first(policy, &[&[]], 1), Some((1, Decision::Grow(2))));
        assert_eq!(first(policy, &[&nodes(&[&[], &[], &[]])], 0), None);
        assert_eq!(first(Policy { max_nodes: 1, ..POLICY }, &[&middling], 0), Some((1, Decision::Retire(0))));
        let last = nodes(&[&[]]);
        assert_eq!(first(Policy { min_nodes: 0, max_nodes: 0, ..POLICY }, &[&last], 0), None, "its tenants need it");
    }

    #[test]
    fn the_launched_node_with_the_fewest_clients_goes_unless_the_rest_would_be_busy() {
        let mut idle = nodes(&[&[], &[], &[]]);
        (idle[0].name, idle[1].connections, idle[2].connections) = (None, 9, 2);
        assert_eq!(first(POLICY, &[&idle], 0), Some((20, Decision::Retire(2))));
        let policy = Policy { low_percent: 50, ..POLICY };
        assert_eq!(first(policy, &[&nodes(&[&[0.4], &[0.4]])], 0), None);
    }

    #[test]
    fn tenants_leave_a_busy_node_only_if_that_eases_it() {
        let full = Policy { min_nodes: 2, max_nodes: 2, ..POLICY };
        let spread = |loads: &[&[f64]]| first(full, &[&nodes(loads)], 0).map(|(_, decision)| decision);
        assert_eq!(spread(&[&[0.2, 0.45, 0.3], &[]]), Some(Decision::Spread(vec![(TenantId(1), 1)])));
        assert!(matches!(spread(&[&[], &[0.07; 12]]), Some(Decision::Spread(moves)) if moves.len() == 4));
        let beside_a_giant = first(Policy { max_nodes: 3, ..full }, &[&nodes(&[&[1.0], &[0.4, 0.4], &[]])], 0);
        assert_eq!(beside_a_giant, Some((5, Decision::Spread(vec![(TenantId(10), 2)]))));
        assert_eq!(spread(&[&[0.9], &[]]), None, "one tenant is served by one node");
        assert_eq!(spread(&[&[0.9, 0.01], &[]]), None);
        assert_eq!(spread(&[&[0.25, 0.25], &[]]), None);
        assert_eq!(spread(&[&[0.4, 0.4], &[0.35]]), None);
    }
}
