//! Finds the partition for a key without trying each in turn.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use tarn_types::{Oid, Value};

use super::{Catalog, PartitionBound, RangeEdge, Relation};

/// Built at first use, and replaced when one of the table's partitions changes.
pub(super) type LazyDirectory = Arc<OnceLock<Directory>>;

/// The direct partitions of one table, by their bounds.
#[derive(Default)]
pub(super) struct Directory {
    default: Option<Oid>,
    by_value: BTreeMap<Value, Oid>,
    by_lower_edge: BTreeMap<Vec<RangeEdge>, Oid>,
    moduli: BTreeSet<u32>,
    by_remainder: BTreeMap<(u32, u32), Oid>,
}

impl Directory {
    fn of(catalog: &Catalog, table: Oid) -> Self {
        let mut directory = Self::default();
        for partition in catalog.partitions(table) {
            let oid = partition.oid;
            match partition.partition_of.as_ref().map(|of| &of.bound) {
                Some(PartitionBound::List(values)) => {
                    directory.by_value.extend(values.iter().map(|value| (value.clone(), oid)));
                }
                Some(PartitionBound::Range { from, .. }) => {
                    directory.by_lower_edge.insert(from.clone(), oid);
                }
                Some(&PartitionBound::Hash { modulus, remainder }) => {
                    directory.moduli.insert(modulus);
                    directory.by_remainder.insert((modulus, remainder), oid);
                }
                Some(PartitionBound::Default) | None => directory.default = Some(oid),
            }
        }
        directory
    }

    /// The only partition, other than the default, that can hold the key.
    fn candidate(&self, key: &[Value]) -> Option<&Oid> {
        if !self.moduli.is_empty() {
            let hash = tarn_types::partition_hash(key);
            let mut places = self.moduli.iter().map(|&modulus| (modulus, (hash % u64::from(modulus)) as u32));
            return places.find_map(|place| self.by_remainder.get(&place));
        }
        self.by_value.get(&key[0]).or_else(|| {
            let edges: Vec<_> = key.iter().cloned().map(RangeEdge::Value).collect();
            self.by_lower_edge.range(..=edges).next_back().map(|(_, oid)| oid)
        })
    }
}

impl Catalog {
    /// The direct partition of `table` that holds rows with this key.
    pub fn partition_for_key(&self, table: Oid, key: &[Value]) -> Option<&Arc<Relation>> {
        let directory = self.directories.get(&table)?.get_or_init(|| Directory::of(self, table));
        let holds = |partition: &&Arc<Relation>| partition.partition_of.as_ref().is_some_and(|of| of.bound.holds(key));
        let candidate = directory.candidate(key).and_then(|oid| self.find_relation(*oid));
        candidate.filter(holds).or_else(|| self.find_relation(directory.default?))
    }
}
