//! Decides from a partition's bound whether it can hold rows with some key.

use std::cmp::Ordering;

use tarn_types::{Comparison, Value};

use super::Probe;
use crate::catalog::{PartitionBound, RangeEdge, Relation};

/// A condition on the first column of a partition key: it compares so with one of the probe's values.
#[derive(Clone, Debug)]
pub struct KeyTest {
    pub comparison: Comparison,
    pub probe: Probe,
}

impl KeyTest {
    /// The values, if they are known before the statement runs.
    pub fn constants(&self) -> Option<Vec<&Value>> {
        match &self.probe {
            Probe::Value(value) => Some(vec![value.as_constant()?]),
            Probe::Array(array) => {
                Some(array.as_constant()?.non_null().iter().flat_map(|array| &array.as_array().elements).collect())
            }
            Probe::Null => Some(vec![&Value::Null]),
            Probe::Subplan(_) => None,
        }
    }

    /// False only if no row of the partition passes the test with these values.
    pub fn admits(&self, partition: &Relation, values: &[&Value]) -> bool {
        let admits = |value: &&Value| match partition.partition_of.as_ref().map(|of| &of.bound) {
            Some(PartitionBound::List(listed)) => listed.iter().any(|key| self.comparison.holds(key.cmp(value))),
            Some(PartitionBound::Range { from, to }) => {
                let edge = RangeEdge::Value((*value).clone());
                // With further key columns, the first can equal the upper bound.
                let (from_below, to_above) = (from[0] <= edge, edge < to[0] || to.len() > 1 && edge == to[0]);
                match self.comparison {
                    Comparison::Less => from[0] < edge,
                    Comparison::LessOrEqual => from_below,
                    Comparison::Greater | Comparison::GreaterOrEqual => to_above,
                    Comparison::Equal => from_below && to_above,
                    Comparison::NotEqual => true,
                }
            }
            Some(PartitionBound::Hash { modulus, remainder }) if self.comparison == Comparison::Equal => {
                tarn_types::partition_hash(std::slice::from_ref(value)) % u64::from(*modulus) == u64::from(*remainder)
            }
            _ => true,
        };
        values.iter().any(admits)
    }
}

/// The order in which sibling partitions are scanned: by their bounds, the default last.
pub fn bound_order(a: &Relation, b: &Relation) -> Ordering {
    use PartitionBound::*;
    let (Some(a), Some(b)) = (&a.partition_of, &b.partition_of) else { return Ordering::Equal };
    match (&a.bound, &b.bound) {
        (List(a), List(b)) => a.iter().min().cmp(&b.iter().min()),
        (Range { from: a, .. }, Range { from: b, .. }) => a.cmp(b),
        (Hash { modulus: a, remainder: c }, Hash { modulus: b, remainder: d }) => (a, c).cmp(&(b, d)),
        (a, b) => (*a == Default).cmp(&(*b == Default)),
    }
}
