//! Decides from a partition's bound whether it can hold the rows that a statement wants.
//!
//! Every answer errs towards reading the partition: its rows are still tested against the statement's conditions.

use std::cmp::Ordering;

use tarn_types::{Comparison, Value};

use super::Probe;
use crate::catalog::{Catalog, PartitionBound, RangeEdge, Relation};

/// Lists of values for several key columns multiply. Past this many keys, the later columns are left open.
const MAX_COMBINED_KEYS: usize = 1000;

/// A condition on a key: it compares so with one of the probe's values.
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
}

/// The keys that may pass some tests.
pub struct WantedKeys(Vec<Span>);

enum Span {
    Key(Vec<Value>),
    /// From `lower` to `upper`. Each has an edge more than the key has columns, which puts it just before or after
    /// the keys that equal it.
    Between {
        lower: Vec<RangeEdge>,
        upper: Vec<RangeEdge>,
        may_hold_null: bool,
    },
}

impl WantedKeys {
    /// Takes, for each column of the key, the comparisons that it must pass with one of some values.
    pub fn new(columns: &[Vec<(Comparison, Vec<Value>)>]) -> Self {
        let mut prefixes = vec![Vec::new()];
        for (position, tests) in columns.iter().enumerate() {
            let equal = tests.iter().filter(|test| test.0 == Comparison::Equal).min_by_key(|test| test.1.len());
            match equal.filter(|test| position == 0 || test.1.len() * prefixes.len() <= MAX_COMBINED_KEYS) {
                _ if tests.iter().any(|test| test.1.is_empty()) => return Self(Vec::new()),
                Some((_, values)) => {
                    let longer = |prefix: &Vec<Value>, value: &Value| prefix.iter().chain([value]).cloned().collect();
                    prefixes = prefixes.iter().flat_map(|p| values.iter().map(move |value| longer(p, value))).collect();
                }
                None => return Self(prefixes.iter().map(|prefix| between(prefix, tests, columns.len())).collect()),
            }
        }
        Self(prefixes.into_iter().map(Span::Key).collect())
    }

    /// False only if the partition holds none of them.
    pub fn may_be_in(&self, catalog: &Catalog, partition: &Relation) -> bool {
        let Some(of) = &partition.partition_of else { return true };
        if of.bound != PartitionBound::Default {
            return self.0.iter().any(|span| span.meets(&of.bound));
        }
        let mut siblings: Vec<_> = catalog.partitions(of.parent).collect();
        siblings.sort_by(|a, b| bound_order(a, b));
        let bounds = || siblings.iter().filter_map(|sibling| Some(&sibling.partition_of.as_ref()?.bound));
        !self.0.iter().all(|span| span.is_covered(bounds()))
    }
}

/// The keys that start with `prefix` and whose next column passes the tests.
fn between(prefix: &[Value], tests: &[(Comparison, Vec<Value>)], width: usize) -> Span {
    use RangeEdge::{Max, Min};
    let edges = |value: Option<&Value>, rest: RangeEdge| {
        let mut edges: Vec<_> = prefix.iter().chain(value).cloned().map(RangeEdge::Value).collect();
        edges.resize(width + 1, rest);
        edges
    };
    let (mut lower, mut upper, mut is_tested) = (edges(None, Min), edges(None, Max), false);
    for (comparison, values) in tests {
        match comparison {
            Comparison::Greater => lower = lower.max(edges(values.first(), Max)),
            Comparison::GreaterOrEqual => lower = lower.max(edges(values.first(), Min)),
            Comparison::Less => upper = upper.min(edges(values.first(), Min)),
            Comparison::LessOrEqual => upper = upper.min(edges(values.first(), Max)),
            Comparison::Equal | Comparison::NotEqual => continue,
        }
        is_tested = true;
    }
    let may_hold_null = !is_tested || prefix.len() + 1 < width || prefix.iter().any(Value::is_null);
    Span::Between { lower, upper, may_hold_null }
}

/// Orders the place just before a key against one end of a span.
fn before(key: &[RangeEdge], end: &[RangeEdge]) -> Ordering {
    key.iter().chain([&RangeEdge::Min]).cmp(end)
}

impl Span {
    fn meets(&self, bound: &PartitionBound) -> bool {
        match (self, bound) {
            (Self::Key(key), bound) => bound.holds(key),
            (Self::Between { lower, upper, .. }, PartitionBound::Range { from, to }) => {
                before(from, upper).is_lt() && before(to, lower).is_gt()
            }
            (Self::Between { lower, upper, may_hold_null }, PartitionBound::List(values)) => {
                values.iter().any(|value| {
                    let key = [RangeEdge::Value(value.clone())];
                    if value.is_null() {
                        *may_hold_null
                    } else {
                        before(&key, upper).is_lt() && before(&key, lower).is_ge()
                    }
                })
            }
            (Self::Between { .. }, _) => true,
        }
    }

    /// Whether the bounds, which come in order, leave nothing of the span to a default partition.
    fn is_covered<'b>(&self, mut bounds: impl Iterator<Item = &'b PartitionBound>) -> bool {
        match self {
            Self::Key(key) => bounds.any(|bound| bound.holds(key)),
            Self::Between { may_hold_null: true, .. } => false,
            Self::Between { lower, upper, .. } => {
                let mut reached = lower.clone();
                for bound in bounds {
                    if let PartitionBound::Range { from, to } = bound
                        && before(from, &reached).is_le()
                    {
                        reached = reached.max([to.as_slice(), &[RangeEdge::Min]].concat());
                    }
                }
                reached >= *upper
            }
        }
    }
}

impl PartitionBound {
    /// A default partition holds no key of its own.
    pub fn holds(&self, key: &[Value]) -> bool {
        match self {
            Self::Default => false,
            Self::List(values) => values.contains(&key[0]),
            Self::Range { from, to } => {
                let edges = || key.iter().cloned().map(RangeEdge::Value);
                !key.iter().any(Value::is_null) && edges().ge(from.iter().cloned()) && edges().lt(to.iter().cloned())
            }
            Self::Hash { modulus, remainder } => {
                tarn_types::partition_hash(key) % u64::from(*modulus) == u64::from(*remainder)
            }
        }
    }

    pub fn values_mut(&mut self) -> Vec<&mut Value> {
        match self {
            Self::List(values) => values.iter_mut().collect(),
            Self::Range { from, to } => {
                let edges = from.iter_mut().chain(to);
                edges.filter_map(|edge| if let RangeEdge::Value(value) = edge { Some(value) } else { None }).collect()
            }
            Self::Default | Self::Hash { .. } => Vec::new(),
        }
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
