//! What the row executor asks of the columnar engine, which is in a crate of its own.
//!
//! When a statement reaches a part of its plan that is marked for the engine, that part becomes a [`Job`]: the same
//! operators, with every parameter, uncorrelated subquery and fed input already computed, so that it needs no session.

mod operator;
mod prepare;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub(crate) use operator::{Offloaded, reserve_budget};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tarn_format::{ColumnLayout, DatabaseId, StorageId, TenantId};
use tarn_platform::cluster::Cluster;
use tarn_platform::fair::Share;
use tarn_rpc::Router;
use tarn_sql::catalog::Catalog;
use tarn_sql::expr::{Expr, Slot};
use tarn_sql::plan::JoinOutput;
use tarn_sql::query::{Aggregate, Computed, SortKey};
use tarn_txn::View;
use tarn_types::{Formats, Result, Type, Value};

pub use crate::operators::{directions, is_skipped};
pub use crate::spill::compare_keys;

pub trait Analytics: Send + Sync {
    /// Called on a statement's fiber. `None` leaves the job to the row executor: a table is too far ahead of its
    /// Parquet, or holds values that Parquet cannot.
    fn start(&self, job: Job, view: &View) -> Result<Option<Box<dyn Results>>>;

    /// From now on it shares large jobs with other nodes, and takes its share of theirs.
    fn join(&self, fleet: Arc<dyn Fleet>, router: &mut Router);
}

/// What an engine needs of the cluster's node that it runs in.
pub trait Fleet: Send + Sync {
    fn cluster(&self) -> &Cluster;

    /// The pool whose nodes may work for a tenant.
    fn pool_of(&self, tenant: TenantId) -> String;

    /// Room for a share of another node's job. `None` if this node drains, is in another pool or is short of memory.
    fn admit(&self, tenant: TenantId, wanted_bytes: usize) -> Option<Berth>;
}

pub struct Berth {
    pub memory_bytes: usize,
    pub temp_dir: PathBuf,
    /// The room lasts until this is dropped.
    pub hold: Box<dyn Send>,
}

/// A running job. Dropping it stops the job.
pub trait Results {
    fn next(&mut self) -> Result<Option<Rows>>;
}

#[derive(Default)]
pub struct Rows {
    pub count: usize,
    /// Row after row.
    pub values: Vec<Value>,
}

pub struct Job {
    pub share: Share,
    pub database: DatabaseId,
    pub root: Step,
    pub outputs: Vec<Slot>,
    pub tables: Vec<Table>,
    pub feeds: Vec<Feed>,
    pub catalog: Catalog,
    pub formats: Arc<Formats>,
    pub transaction_timestamp: i64,
    pub memory_bytes: usize,
    /// Where to spill.
    pub temp_dir: PathBuf,
    pub spreading: Spreading,
    /// Under EXPLAIN ANALYZE.
    pub report: Option<Arc<Mutex<SpreadReport>>>,
}

/// When a job runs on several nodes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spreading {
    pub max_nodes: usize,
    /// To be read from Parquet.
    pub min_rows: u64,
}

/// Rows that the row executor has computed for the job.
pub struct Feed {
    pub slots: Vec<Slot>,
    pub rows: Rows,
}

pub struct Table {
    pub storage: StorageId,
    pub columns: Vec<TableColumn>,
    pub row_id: Option<Slot>,
    pub report: Arc<ScanReport>,
}

pub struct TableColumn {
    pub slot: Slot,
    /// Never a domain.
    pub ty: Type,
    pub layout: ColumnLayout,
}

#[derive(Serialize, Deserialize)]
pub struct Step {
    pub work: Box<Work>,
    /// The planner's estimate.
    pub rows: f64,
    /// Under EXPLAIN ANALYZE, where to count the rows that it gives.
    pub meter: Option<Arc<AtomicU64>>,
}

impl Step {
    pub fn inputs(&self) -> Vec<&Step> {
        match &*self.work {
            Work::Scan { .. } | Work::Feed(_) => Vec::new(),
            Work::Filter { input, .. }
            | Work::Project { input, .. }
            | Work::Aggregate { input, .. }
            | Work::Sort { input, .. }
            | Work::Limit { input, .. } => vec![input],
            Work::Join(join) => vec![&join.left.step, &join.right.step],
            Work::Append(inputs) => inputs.iter().collect(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Work {
    /// By position in the job's tables.
    Scan {
        table: usize,
        conditions: Vec<Expr>,
    },
    /// By position in the job's feeds.
    Feed(usize),
    Filter {
        input: Step,
        condition: Expr,
    },
    Project {
        input: Step,
        items: Vec<Computed>,
    },
    Join(Join),
    Aggregate {
        input: Step,
        keys: Vec<Computed>,
        aggregates: Vec<Aggregate>,
    },
    /// With `first`, only that many rows are wanted.
    Sort {
        input: Step,
        keys: Vec<SortKey>,
        first: Option<usize>,
    },
    Limit {
        input: Step,
        skip: usize,
        count: Option<usize>,
    },
    Append(Vec<Step>),
}

#[derive(Serialize, Deserialize)]
pub struct Join {
    /// A semijoin or an antijoin returns rows of this side.
    pub left: JoinInput,
    pub right: JoinInput,
    pub condition: Option<Expr>,
    pub output: JoinOutput,
}

#[derive(Serialize, Deserialize)]
pub struct JoinInput {
    pub step: Step,
    pub keys: Vec<Expr>,
    /// Its rows that match nothing are returned too.
    pub keep: bool,
}

/// What a scan did, for EXPLAIN ANALYZE.
#[derive(Default)]
pub struct ScanReport {
    pub files: AtomicU64,
    pub files_pruned: AtomicU64,
    pub groups: AtomicU64,
    pub groups_pruned: AtomicU64,
    /// Columns of row groups that were in memory, already decoded, and those that were not.
    pub cache_hits: AtomicU64,
    pub cache_misses: AtomicU64,
    pub bucket_requests: Arc<AtomicU64>,
    /// Rows that are not in Parquet yet.
    pub fresh_rows: AtomicU64,
}

/// How a job was shared between nodes, for EXPLAIN ANALYZE.
#[derive(Clone, Default)]
pub struct SpreadReport {
    /// Each node's address, and the rows that it scanned. Empty if the job ran on one.
    pub nodes: Vec<(String, u64)>,
    pub broadcasts: u64,
    pub shuffles: u64,
    pub sent_bytes: u64,
    /// Attempts that were given up.
    pub retries: u64,
}
