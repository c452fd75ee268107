//! Walks from one node. The work follows the part of the graph that is reached, not its size.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashSet};
use tarn_types::Result;

use super::{Direction, Graph, Node, paced};
use crate::Pace;

impl Graph {
    /// Each node within `max_depth` edges, nearest first, with its depth and the lowest node one edge nearer that leads
    /// to it.
    pub fn traverse(
        &self,
        start: Node,
        direction: Direction,
        max_depth: u32,
        pace: Pace,
    ) -> Result<Vec<(Node, u32, Option<Node>)>> {
        let (mut found, mut seen, mut done) = (vec![(start, 0, None)], HashSet::from_iter([start]), 0);
        while let Some(&(_, depth, _)) = found.get(done).filter(|(_, depth, _)| *depth < max_depth) {
            let mut next = Vec::new();
            let edges =
                found[done..].iter().flat_map(|(from, ..)| self.neighbours(*from, direction).map(|to| (*from, to.0)));
            paced(edges, pace, |(from, to)| next.extend(seen.insert(to).then_some((to, depth + 1, Some(from)))))?;
            next.sort_unstable();
            done = found.len();
            found.append(&mut next);
        }
        Ok(found)
    }

    /// The nodes of a cheapest path, each with the cost up to it. Empty if there is none.
    pub fn shortest_path(&self, start: Node, goal: Node, direction: Direction, pace: Pace) -> Result<Vec<(Node, f64)>> {
        // Costs are not negative, so their bits order as they do.
        let mut frontier = BinaryHeap::from([Reverse((0.0_f64.to_bits(), start))]);
        let mut best = HashMap::from_iter([(start, (0.0, None))]);
        while let Some(Reverse((cost, node))) = frontier.pop() {
            let cost = f64::from_bits(cost);
            if node == goal {
                let nodes = std::iter::successors(Some(goal), |node| best[node].1);
                let mut path: Vec<_> = nodes.map(|node| (node, best[&node].0)).collect();
                path.reverse();
                return Ok(path);
            } else if cost > best[&node].0 {
                continue;
            }
            paced(self.neighbours(node, direction), pace, |(next, weight)| match best.entry(next) {
                Entry::Occupied(known) if known.get().0 <= cost + weight => {}
                entry => {
                    entry.insert_entry((cost + weight, Some(node)));
                    frontier.push(Reverse(((cost + weight).to_bits(), next)));
                }
            })?;
        }
        Ok(Vec::new())
    }
}
