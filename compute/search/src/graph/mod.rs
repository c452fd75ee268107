//! A directed graph in memory, whose nodes are numbered from zero.

mod paths;
mod ranks;

use tarn_types::Result;

use crate::{Pace, decode, encode};

pub type Node = u32;

/// Loops call their [`Pace`] once for so many nodes or edges.
const PACE_STEPS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Out,
    In,
    Both,
}

pub struct Graph {
    outgoing: Adjacency,
    incoming: Adjacency,
}

/// Each node's neighbours in order, as the gaps between them in as few bytes as each needs.
struct Adjacency {
    gaps: Vec<u8>,
    /// For each node and one more, where its edges begin in `gaps` and in `weights`.
    starts: Vec<(usize, u32)>,
    /// Empty if all are 1.
    weights: Vec<f64>,
}

fn paced<T>(items: impl IntoIterator<Item = T>, pace: Pace, mut visit: impl FnMut(T)) -> Result<()> {
    for (count, item) in items.into_iter().enumerate() {
        if count % PACE_STEPS == 0 {
            pace()?;
        }
        visit(item);
    }
    Ok(())
}

impl Adjacency {
    /// Edges are filed under the end at `from`, which is 0 or 1.
    fn new(nodes: usize, edges: &[[Node; 2]], weights: &[f64], from: usize, pace: Pace) -> Result<Self> {
        let mut ends = vec![0_u32; nodes + 1];
        paced(edges, pace, |edge| ends[edge[from] as usize + 1] += 1)?;
        (1..nodes).for_each(|node| ends[node] += ends[node - 1]);
        let mut order = vec![0_u32; edges.len()];
        paced(edges.iter().zip(0..), pace, |(edge, number)| {
            order[ends[edge[from] as usize] as usize] = number;
            ends[edge[from] as usize] += 1;
        })?;
        let mut adjacency = Self { gaps: Vec::new(), starts: vec![(0, 0)], weights: Vec::with_capacity(weights.len()) };
        let mut start = 0;
        paced(&ends[..nodes], pace, |end| {
            let (own, mut previous) = (&mut order[std::mem::replace(&mut start, *end) as usize..*end as usize], 0);
            own.sort_unstable_by_key(|number| edges[*number as usize][1 - from]);
            for number in own.iter().map(|number| *number as usize) {
                let neighbour = edges[number][1 - from];
                encode(&(neighbour - std::mem::replace(&mut previous, neighbour)), &mut adjacency.gaps);
                adjacency.weights.extend(weights.get(number));
            }
            adjacency.starts.push((adjacency.gaps.len(), *end));
        })?;
        adjacency.gaps.shrink_to_fit();
        Ok(adjacency)
    }

    /// Each neighbour, with the weight of the edge.
    fn of(&self, node: Node) -> impl Iterator<Item = (Node, f64)> {
        let (start, end) = (self.starts[node as usize], self.starts[node as usize + 1]);
        let (mut gaps, mut neighbour) = (&self.gaps[start.0..end.0], 0);
        (start.1..end.1).map(move |edge| {
            neighbour += decode::<Node>(&mut gaps).expect("it was encoded here");
            (neighbour, self.weights.get(edge as usize).copied().unwrap_or(1.0))
        })
    }
}

impl Graph {
    /// There is a weight for each edge, or for none, and no weight is negative.
    pub fn new(nodes: usize, edges: &[[Node; 2]], weights: &[f64], pace: Pace) -> Result<Self> {
        let side = |from| Adjacency::new(nodes, edges, weights, from, pace);
        Ok(Self { outgoing: side(0)?, incoming: side(1)? })
    }

    pub fn nodes(&self) -> usize {
        self.outgoing.starts.len() - 1
    }

    pub fn memory_bytes(&self) -> usize {
        let of = |side: &Adjacency| side.gaps.len() + size_of_val(&side.starts[..]) + size_of_val(&side.weights[..]);
        of(&self.outgoing) + of(&self.incoming)
    }

    fn neighbours(&self, node: Node, direction: Direction) -> impl Iterator<Item = (Node, f64)> {
        let sides = [(Direction::In, &self.outgoing), (Direction::Out, &self.incoming)].into_iter();
        sides.filter(move |(unless, _)| *unless != direction).flat_map(move |(_, side)| side.of(node))
    }
}
