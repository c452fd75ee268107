//! The columnar engine. It gives the row executor's answers, a batch of rows at a time and on every core.
//!
//! DataFusion provides the joins, aggregation, sorting and spilling. Its SQL layer and its functions are not used, as
//! their semantics are not PostgreSQL's: `steps` builds its physical operators straight from our plan, `vector` computes
//! expressions, and `table` reads a snapshot from Parquet and the delta. In a cluster, `spread` runs a job on many nodes.

#[macro_use]
extern crate tarn_types;

mod context;
mod error;
mod flow;
mod form;
mod key_filter;
mod metering;
mod pool;
mod spread;
mod steps;
mod table;
mod vector;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion_common_runtime::JoinSet;
use futures::{FutureExt, StreamExt};
use tarn_exec::analytics::{Analytics, Fleet, Job, Results, Rows, Step};
use tarn_format::DatabaseId;
use tarn_platform::fair::Share;
use tarn_platform::runtime::{Priority, set_priority};
use tarn_platform::{Bucket, affinity, fiber};
use tarn_rpc::Router;
use tarn_sql::expr::Slot;
use tarn_txn::View;
use tarn_types::{Result, Value};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::mpsc;
use tokio::task::AbortHandle;

use crate::context::{Context, STACK_BYTES, Terms};
use crate::error::from_engine;
use crate::pool::Pool;
use crate::spread::Station;
use crate::steps::{Builder as StepBuilder, Fed, Inputs};
use crate::table::{Caches, Snapshot};

/// How far a job may run ahead of its client.
const BATCHES_IN_FLIGHT: usize = 2;
/// The share of a job's memory that one table's rows outside Parquet may take.
const FRESH_SHARE: usize = 4;

pub struct Engine {
    /// Taken only when the engine is dropped.
    runtime: Option<Runtime>,
    threads: usize,
    workshop: Workshop,
    /// In a cluster.
    station: OnceLock<Arc<Station>>,
}

/// Where jobs run, be they this node's or shares of another's.
#[derive(Clone)]
struct Workshop {
    runtime: Handle,
    pool: Arc<Pool>,
    caches: Arc<Caches>,
}

impl Workshop {
    /// The work counts towards the database's usage and its tenant's share of the threads.
    fn spawn(
        &self,
        share: Share,
        database: DatabaseId,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> AbortHandle {
        let measured = metering::measured(self.caches.bucket.meters().of(database), work);
        self.runtime.spawn(self.pool.task(share, measured.boxed())).abort_handle()
    }
}

impl Engine {
    /// Its threads give way to those that serve connections.
    pub fn new(bucket: Bucket, threads: usize, cache_bytes: u64) -> std::io::Result<Self> {
        metering::install();
        let runtime = Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("tarn-analytics")
            .thread_stack_size(STACK_BYTES)
            .on_thread_start(|| {
                affinity::unbind();
                set_priority(Priority::Lowest);
                context::note_stack_top();
            })
            .enable_all()
            .build()?;
        let caches = Arc::new(Caches::new(bucket, cache_bytes));
        let workshop = Workshop { runtime: runtime.handle().clone(), pool: Pool::new(threads), caches };
        Ok(Self { runtime: Some(runtime), threads, workshop, station: OnceLock::new() })
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Analytics for Engine {
    fn start(&self, mut job: Job, view: &View) -> Result<Option<Box<dyn Results>>> {
        let mut tables = Vec::new();
        for table in std::mem::take(&mut job.tables) {
            let room_bytes = job.memory_bytes / FRESH_SHARE;
            let Some(snapshot) = Snapshot::take(table, view, &job.catalog, &self.workshop.caches, room_bytes)? else {
                return Ok(None);
            };
            tables.push(Arc::new(snapshot));
        }
        let (station, is_cancelled) = (self.station.get().cloned(), Arc::<AtomicBool>::default());
        let terms = Terms {
            catalog: job.catalog.clone(),
            formats: job.formats.clone(),
            transaction_timestamp: job.transaction_timestamp,
            threads: self.threads,
            memory_bytes: job.memory_bytes,
            temp_dir: job.temp_dir.clone(),
            is_cancelled: is_cancelled.clone(),
        };
        let (sender, receiver) = mpsc::channel(BATCHES_IN_FLIGHT);
        let task = self.workshop.spawn(job.share, job.database, async move {
            let outcome = async {
                let feeds = std::mem::take(&mut job.feeds).into_iter().map(Fed::new).collect::<Result<_>>()?;
                let (context, inputs) = (Context::new(&terms, None)?, Arc::new(Inputs { tables, feeds }));
                let alone = StepBuilder { context, inputs };
                match station {
                    Some(station) if station.lead(&job, &terms, &alone, &sender).await? => Ok(()),
                    _ => run(&alone, &job.root, &job.outputs, sender.clone()).await,
                }
            };
            sender.send(outcome.await.map(|()| None)).await.ok();
        });
        Ok(Some(Box::new(Running { receiver, is_cancelled, task, has_ended: false })))
    }

    fn join(&self, fleet: Arc<dyn Fleet>, router: &mut Router) {
        self.station.get_or_init(|| Station::open(fleet, self.workshop.clone(), router));
    }
}

/// The end is a message of its own, so that a task which dies cannot pass for one that finished.
type Message = Result<Option<Rows>>;

async fn run(builder: &StepBuilder, root: &Step, outputs: &[Slot], sender: mpsc::Sender<Message>) -> Result<()> {
    let flow = builder.build_root(root, outputs).await?;
    let mut tasks = JoinSet::new();
    for partition in 0..flow.partitions() {
        let mut batches = flow.plan.execute(partition, builder.context.task.clone()).map_err(from_engine)?;
        let columns: Vec<_> = outputs.iter().map(|slot| flow.find(*slot)).collect();
        let sender = sender.clone();
        tasks.spawn(async move {
            while let Some(batch) = batches.next().await.transpose().map_err(from_engine)? {
                let mut rows =
                    Rows { count: batch.num_rows(), values: vec![Value::Null; batch.num_rows() * columns.len()] };
                for (offset, (position, form)) in
                    columns.iter().enumerate().filter_map(|(at, found)| Some((at, (*found)?)))
                {
                    let places = rows.values.iter_mut().skip(offset).step_by(columns.len());
                    places.zip(form.values(batch.column(position))?).for_each(|(place, value)| *place = value);
                }
                if rows.count > 0 && sender.send(Ok(Some(rows))).await.is_err() {
                    break;
                }
            }
            Ok(())
        });
    }
    while let Some(outcome) = tasks.join_next().await {
        outcome.unwrap_or_else(|cause| Err(error::failed(cause)))?;
    }
    Ok(())
}

struct Running {
    receiver: mpsc::Receiver<Message>,
    is_cancelled: Arc<AtomicBool>,
    task: AbortHandle,
    has_ended: bool,
}

impl Results for Running {
    fn next(&mut self) -> Result<Option<Rows>> {
        if self.has_ended {
            return Ok(None);
        }
        let message = fiber::wait_interruptibly(self.receiver.recv()).map_err(tarn_txn::Error::from)?;
        let rows = message.unwrap_or_else(|| Err(error::failed("its task panicked")))?;
        self.has_ended = rows.is_none();
        Ok(rows)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
        self.task.abort();
    }
}
