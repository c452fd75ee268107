//! What a leader tells a helper, and what it gets back at the end.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arrow::array::{ArrayRef, Int64Array, StringViewArray};
use bytes::Bytes;
use datafusion_common::hash_utils::create_hashes;
use datafusion_physical_plan::repartition::REPARTITION_RANDOM_STATE;
use serde::{Deserialize, Serialize};
use tarn_exec::analytics::{Job, ScanReport, Step};
use tarn_format::DatabaseId;
use tarn_platform::fair::Share;
use tarn_sql::expr::Slot;
use tarn_types::{Formats, Result, TypeInfo};
use uuid::Uuid;

use super::crew::Counts;
use crate::context::Terms;
use crate::error::failed;
use crate::flow::Columns;
use crate::steps::Inputs;
use crate::table::Outline;

#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub build: u64,
    pub id: Uuid,
    /// The leader's first.
    pub addresses: Vec<String>,
    pub rank: usize,
    pub share: Share,
    pub database: DatabaseId,
    pub memory_bytes: usize,
    /// A [`Brief`]. It nests as deeply as the query, so only the engine's threads have the stack to read it.
    pub brief: Bytes,
}

#[derive(Serialize, Deserialize)]
pub struct Brief {
    /// In JSON, as expressions omit fields that have their defaults.
    root: Vec<u8>,
    pub outputs: Vec<Slot>,
    pub tables: Vec<Outline>,
    pub feeds: Vec<Columns>,
    pub types: Vec<Arc<TypeInfo>>,
    pub types_version: u64,
    pub formats: Arc<Formats>,
    pub transaction_timestamp: i64,
    /// The leader's, as all must cut a shuffle into the same partitions.
    pub threads: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Account {
    pub counts: Counts,
    /// In the order of [`counters`].
    pub readings: Vec<u64>,
}

impl Brief {
    pub fn pack(job: &Job, terms: &Terms, inputs: &Inputs, salt: u64) -> Result<Bytes> {
        let brief = Self {
            root: serde_json::to_vec(&job.root).map_err(failed)?,
            outputs: job.outputs.clone(),
            tables: inputs.tables.iter().map(|table| table.outline()).collect(),
            feeds: inputs.feeds.iter().map(|feed| feed.columns.clone()).collect(),
            types: terms.catalog.user_types(),
            types_version: terms.catalog.version() ^ salt,
            formats: terms.formats.clone(),
            transaction_timestamp: terms.transaction_timestamp,
            threads: terms.threads,
        };
        postcard::to_stdvec(&brief).map(Bytes::from).map_err(failed)
    }

    pub fn unpack(bytes: &[u8]) -> Result<(Self, Step)> {
        let brief: Self = postcard::from_bytes(bytes).map_err(failed)?;
        let mut json = serde_json::Deserializer::from_slice(&brief.root);
        json.disable_recursion_limit();
        let root = Step::deserialize(&mut json).map_err(failed)?;
        Ok((brief, root))
    }
}

/// Equal on nodes that make the same plan of an order and send a key to the same place, and so can work together.
pub fn build() -> u64 {
    let texts = StringViewArray::from(vec!["short", "too long to be held in its view"]);
    let (keys, mut hashes): ([ArrayRef; 2], _) = ([Arc::new(Int64Array::from(vec![1, -1])), Arc::new(texts)], [0; 2]);
    create_hashes(&keys, REPARTITION_RANDOM_STATE.random_state(), &mut hashes).expect("these types can be hashed");
    foldhash::fast::FixedState::default().hash_one((env!("CARGO_PKG_VERSION"), hashes))
}

/// Everything that EXPLAIN ANALYZE shows as a sum over the nodes.
pub fn counters<'a>(steps: &'a [Arc<AtomicU64>], inputs: &'a Inputs) -> impl Iterator<Item = &'a AtomicU64> {
    let of_scan = |report: &'a ScanReport| {
        [&report.groups, &report.groups_pruned, &report.cache_hits, &report.cache_misses, &*report.bucket_requests]
    };
    steps.iter().map(|meter| &**meter).chain(inputs.tables.iter().flat_map(move |table| of_scan(&table.report)))
}

pub fn step_meters(step: &Step) -> Vec<Arc<AtomicU64>> {
    step.meter.iter().cloned().chain(step.inputs().into_iter().flat_map(step_meters)).collect()
}
