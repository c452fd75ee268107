//! What the row executor asks of the columnar engine, which is in a crate of its own.
//!
//! When a statement reaches a part of its plan that is marked for the engine, that part becomes a [`Job`]: the same
//! operators, with every parameter, uncorrelated subquery and fed input already computed, so that it needs no session.

mod operator;
mod prepare;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub(crate) use operator::Offloaded;
use tarn_format::{ColumnLayout, StorageId};
use tarn_platform::fair::Share;
use tarn_platform::usage::Meter;
use tarn_sql::catalog::Catalog;
use tarn_sql::expr::{Expr, Slot};
use tarn_sql::plan::JoinOutput;
use tarn_sql::query::{Aggregate, Computed, SortKey};
use tarn_txn::View;
use tarn_types::{Formats, Result, Type, Value};

pub use crate::operators::{directions, is_skipped};
pub use crate::spill::compare_keys;

/// Its methods are called on a statement's fiber.
pub trait Analytics: Send + Sync {
    /// `None` leaves the job to the row executor: a table is too far ahead of its Parquet, or holds values that Parquet
    /// cannot.
    fn start(&self, job: Job, view: &View) -> Result<Option<Box<dyn Results>>>;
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
    pub root: Step,
    pub outputs: Vec<Slot>,
    pub tables: Vec<Table>,
    pub catalog: Catalog,
    pub formats: Arc<Formats>,
    pub transaction_timestamp: i64,
    pub memory_bytes: usize,
    /// Where to spill.
    pub temp_dir: PathBuf,
    pub meter: Arc<Meter>,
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

pub struct Step {
    pub work: Box<Work>,
    /// The planner's estimate.
    pub rows: f64,
    /// Under EXPLAIN ANALYZE, where to count the rows that it gives.
    pub meter: Option<Arc<AtomicU64>>,
}

pub enum Work {
    /// By position in the job's tables.
    Scan {
        table: usize,
        conditions: Vec<Expr>,
    },
    Rows {
        slots: Vec<Slot>,
        rows: Rows,
    },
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

pub struct Join {
    /// A semijoin or an antijoin returns rows of this side.
    pub left: JoinInput,
    pub right: JoinInput,
    pub condition: Option<Expr>,
    pub output: JoinOutput,
}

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
