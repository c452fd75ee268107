//! What the threads of one job share: its memory budget, and the stand-in for its session.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion_execution::TaskContext;
use datafusion_execution::config::SessionConfig;
use datafusion_execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryReservation};
use datafusion_execution::runtime_env::RuntimeEnvBuilder;
use tarn_sql::catalog::Catalog;
use tarn_types::{Env, Error, Formats, Oid, Result, Type, TypeCatalog, TypeInfo, Value};

use crate::error::from_engine;
use crate::spread::Crew;

const BATCH_ROWS: RangeInclusive<usize> = 64..=8192;
/// Merging what has spilled holds many batches at once, so a small budget gets small ones.
const BUDGET_BYTES_PER_BATCH_ROW: usize = 16 << 10;
pub const STACK_BYTES: usize = 32 << 20;
const MAX_IN_PLACE_SORT_BYTES: usize = 1 << 20;
const MAX_MERGE_RESERVE_BYTES: usize = 10 << 20;

thread_local! {
    static STACK_TOP: Cell<usize> = const { Cell::new(0) };
}

fn stack_position() -> usize {
    let marker = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}

/// Called as each of the engine's threads starts.
pub fn note_stack_top() {
    STACK_TOP.set(stack_position());
}

/// What every attempt at a job starts from.
pub struct Terms {
    pub catalog: Catalog,
    pub formats: Arc<Formats>,
    pub transaction_timestamp: i64,
    pub threads: usize,
    pub memory_bytes: usize,
    pub temp_dir: PathBuf,
    pub is_cancelled: Arc<AtomicBool>,
}

pub struct Context {
    /// If other nodes share the job.
    pub crew: Option<Arc<Crew>>,
    pub catalog: Catalog,
    pub task: Arc<TaskContext>,
    pub threads: usize,
    pub batch_rows: usize,
    pub memory_bytes: usize,
    formats: Arc<Formats>,
    transaction_timestamp: i64,
    is_cancelled: Arc<AtomicBool>,
}

impl Context {
    pub fn new(terms: &Terms, crew: Option<Arc<Crew>>) -> Result<Arc<Self>> {
        let threads = terms.threads;
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(FairSpillPool::new(terms.memory_bytes)))
            .with_temp_file_path(&terms.temp_dir)
            .with_max_temp_directory_size(u64::MAX);
        let batch_rows =
            (terms.memory_bytes / threads / BUDGET_BYTES_PER_BATCH_ROW).clamp(*BATCH_ROWS.start(), *BATCH_ROWS.end());
        let config = SessionConfig::new()
            .with_batch_size(batch_rows)
            .with_target_partitions(threads)
            .with_sort_in_place_threshold_bytes(MAX_IN_PLACE_SORT_BYTES.min(terms.memory_bytes / (64 * threads)))
            .with_sort_spill_reservation_bytes(MAX_MERGE_RESERVE_BYTES.min(terms.memory_bytes / (16 * threads)));
        let (functions, lambdas, aggregates, windows) = Default::default();
        let runtime = runtime.build_arc().map_err(from_engine)?;
        Ok(Arc::new(Self {
            crew,
            catalog: terms.catalog.clone(),
            task: Arc::new(TaskContext::new(
                None,
                String::new(),
                config,
                functions,
                lambdas,
                aggregates,
                windows,
                runtime,
            )),
            threads,
            batch_rows,
            memory_bytes: terms.memory_bytes,
            formats: terms.formats.clone(),
            transaction_timestamp: terms.transaction_timestamp,
            is_cancelled: terms.is_cancelled.clone(),
        }))
    }

    pub fn time_zone_name(&self) -> &str {
        self.formats.time_zone.name()
    }

    /// For memory that cannot spill.
    pub fn reservation(&self, purpose: &str) -> MemoryReservation {
        MemoryConsumer::new(purpose).register(self.task.memory_pool())
    }
}

impl TypeCatalog for Context {
    fn user_type(&self, oid: Oid) -> Option<&TypeInfo> {
        self.catalog.user_type(oid)
    }
}

/// The planner keeps whatever would call these from the engine.
fn needs_session() -> Error {
    err!(INTERNAL_ERROR, "the columnar engine was given an expression that needs a session")
}

impl Env for Context {
    fn formats(&self) -> &Formats {
        &self.formats
    }

    fn transaction_timestamp(&self) -> i64 {
        self.transaction_timestamp
    }

    fn check_interrupts(&self) -> Result<()> {
        if self.is_cancelled.load(Ordering::Relaxed) {
            bail!(QUERY_CANCELED, "the statement has ended");
        } else if STACK_TOP.get().saturating_sub(stack_position()) > STACK_BYTES / 2 {
            bail!(STATEMENT_TOO_COMPLEX, "stack depth limit exceeded");
        }
        Ok(())
    }

    fn check_domain(&self, _: &Value, _: Oid) -> Result<()> {
        Err(needs_session())
    }

    fn object_name(&self, _: Oid, _: Oid) -> Option<String> {
        None
    }

    fn object_oid(&self, _: Oid, _: &str) -> Result<Oid> {
        Err(needs_session())
    }

    fn parse_type(&self, _: &str) -> Result<Type> {
        Err(needs_session())
    }
}
