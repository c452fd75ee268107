//! What is computed for every node of a graph at once.

use tarn_types::Result;

use super::{Direction, Graph, Node, paced};
use crate::Pace;

/// PageRank has settled once a round moves no more than this in all.
const TOLERANCE: f64 = 1e-10;

impl Graph {
    /// The ranks add up to 1. A node with nowhere to go shares its rank among all.
    pub fn page_rank(&self, damping: f64, max_rounds: u32, pace: Pace) -> Result<Vec<f64>> {
        let (nodes, count) = (0..self.nodes() as Node, self.nodes() as f64);
        let mut totals = Vec::with_capacity(self.nodes());
        paced(nodes.clone(), pace, |node| totals.push(self.outgoing.of(node).map(|edge| edge.1).sum::<f64>()))?;
        let mut ranks = vec![count.recip(); self.nodes()];
        for _ in 0..max_rounds {
            let stranded: f64 =
                ranks.iter().zip(&totals).filter(|(_, total)| **total == 0.0).map(|(rank, _)| rank).sum();
            let share = |(rank, total): (&f64, &f64)| if *total == 0.0 { 0.0 } else { rank / total };
            let (shares, mut moved): (Vec<f64>, _) = (ranks.iter().zip(&totals).map(share).collect(), 0.0);
            paced(nodes.clone().zip(&mut ranks), pace, |(node, rank)| {
                let received: f64 = self.incoming.of(node).map(|(from, weight)| shares[from as usize] * weight).sum();
                let new = (1.0 - damping) / count + damping * (received + stranded / count);
                moved += (new - std::mem::replace(rank, new)).abs();
            })?;
            if moved <= TOLERANCE {
                break;
            }
        }
        Ok(ranks)
    }

    /// For each node, the lowest that it is connected to by edges in either direction.
    pub fn components(&self, pace: Pace) -> Result<Vec<Node>> {
        let (mut lowest, mut reached) = (vec![Node::MAX; self.nodes()], Vec::new());
        for first in 0..self.nodes() as Node {
            reached.extend((lowest[first as usize] == Node::MAX).then_some(first));
            while let Some(node) = reached.pop() {
                lowest[node as usize] = first;
                paced(self.neighbours(node, Direction::Both), pace, |(next, _)| {
                    reached.extend((std::mem::replace(&mut lowest[next as usize], first) == Node::MAX).then_some(next));
                })?;
            }
        }
        Ok(lowest)
    }
}
