//! A stream of batches that is still to be run: a DataFusion plan, and what its columns mean.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_execution::{SendableRecordBatchStream, TaskContext};
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_expr::{Partitioning, PhysicalExpr};
use datafusion_physical_plan::ExecutionPlan;
use datafusion_physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion_physical_plan::repartition::RepartitionExec;
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future, stream};
use tarn_sql::expr::Slot;
use tarn_sql::plan::SlotSet;
use tarn_types::{Env, Result};

use crate::context::Context;
use crate::error::{from_arrow, from_engine, to_engine};
use crate::form::Form;
use crate::vector::{Compiler, Vector};

/// For a column that only the next operator reads, by its position.
pub const UNNAMED: Slot = Slot(u32::MAX);

pub type Columns = Vec<(Slot, Form)>;
pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// A slot that is not among the columns is NULL in every row.
#[derive(Clone)]
pub struct Flow {
    pub plan: Arc<dyn ExecutionPlan>,
    pub columns: Columns,
    pub context: Arc<Context>,
    /// Each node of the job's crew has some of the rows. Otherwise the leader has all, and the others have none.
    pub is_spread: bool,
}

pub fn schema(forms: impl IntoIterator<Item = Form>) -> SchemaRef {
    let field = |(position, form): (usize, Form)| Field::new(position.to_string(), form.data_type(), true);
    Arc::new(Schema::new(forms.into_iter().enumerate().map(field).collect::<Vec<_>>()))
}

pub fn batch(schema: &SchemaRef, arrays: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), arrays, &options).map_err(from_arrow)
}

/// Copies the strings that a batch uses out of buffers that it shares, so that holding it costs only its own size.
pub fn compact(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        _ => array.clone(),
    }
}

impl Flow {
    /// `open` is given the number of a partition, and the schema of the batches to make.
    pub fn source(
        context: &Arc<Context>,
        columns: Columns,
        partitions: usize,
        open: impl Fn(usize, SchemaRef) -> Batches + Send + Sync + 'static,
    ) -> Result<Self> {
        let plan = streaming(schema(columns.iter().map(|column| column.1)), partitions, Arc::new(open))?;
        Ok(Self { plan, columns, context: context.clone(), is_spread: context.crew.is_some() })
    }

    /// The same columns, from another source.
    pub fn replaced(
        &self,
        partitions: usize,
        open: impl Fn(usize, SchemaRef) -> Batches + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(Self { plan: streaming(self.plan.schema(), partitions, Arc::new(open))?, ..self.clone() })
    }

    /// The same columns, from an operator on top of this flow.
    pub fn through(&self, plan: impl ExecutionPlan) -> Self {
        Self { plan: Arc::new(plan), ..self.clone() }
    }

    pub fn partitions(&self) -> usize {
        self.plan.properties().partitioning.partition_count()
    }

    pub fn find(&self, slot: Slot) -> Option<(usize, Form)> {
        self.columns.iter().position(|column| column.0 == slot).map(|position| (position, self.columns[position].1))
    }

    /// A column as DataFusion's operators refer to it.
    pub fn reference(&self, position: usize) -> Arc<dyn PhysicalExpr> {
        Arc::new(Column::new(self.plan.schema().field(position).name(), position))
    }

    /// `rows` is about how many there will be.
    pub fn compiler(&self, rows: f64) -> Compiler<'_> {
        Compiler::new(&self.columns, &self.context, rows)
    }

    pub fn open(&self, partition: usize) -> Batches {
        let batches = self.plan.execute(partition, self.context.task.clone());
        stream::once(future::ready(batches)).try_flatten().map_err(from_engine).boxed()
    }

    /// Changes each batch. Every pipeline has such a stage, so this is where a cancel is noticed.
    pub fn map(
        &self,
        columns: Columns,
        change: impl Fn(&RecordBatch, &SchemaRef) -> Result<RecordBatch> + Send + Sync + 'static,
    ) -> Result<Self> {
        let (input, change) = (self.clone(), Arc::new(change));
        let changed = Self::source(&self.context, columns, self.partitions(), move |partition, schema| {
            let (context, change) = (input.context.clone(), change.clone());
            let changed = input.open(partition).map(move |batch| {
                context.check_interrupts()?;
                change(&batch?, &schema)
            });
            changed.try_filter(|batch| future::ready(batch.num_rows() > 0)).boxed()
        });
        Ok(Self { is_spread: self.is_spread, ..changed? })
    }

    pub fn project(&self, items: Vec<(Slot, Vector)>) -> Result<Self> {
        self.map(items.iter().map(|(slot, vector)| (*slot, vector.form)).collect(), move |input, schema| {
            let arrays = items.iter().map(|(_, vector)| vector.evaluate(input));
            batch(schema, arrays.collect::<Result<_>>()?, input.num_rows())
        })
    }

    /// Those of its columns that are needed, as items to project.
    pub fn kept(&self, needed: &SlotSet) -> Vec<(Slot, Vector)> {
        let kept = self.columns.iter().enumerate().filter(|(_, column)| needed.contains(column.0));
        kept.map(|(position, &(slot, form))| (slot, Vector::column(position, form))).collect()
    }

    pub fn filter(&self, condition: Vector) -> Result<Self> {
        self.map(self.columns.clone(), move |input, schema| {
            let passed = filter_record_batch(input, condition.evaluate(input)?.as_boolean()).map_err(from_arrow)?;
            batch(schema, passed.columns().to_vec(), passed.num_rows())
        })
    }

    /// For an operator that holds batches back.
    pub fn compacted(&self) -> Result<Self> {
        self.map(self.columns.clone(), |input, schema| {
            batch(schema, input.columns().iter().map(compact).collect(), input.num_rows())
        })
    }

    /// All of this node's rows in one partition.
    pub fn merged(&self) -> Self {
        if self.partitions() == 1 { self.clone() } else { self.through(CoalescePartitionsExec::new(self.plan.clone())) }
    }

    /// This node's rows with the same leading `keys` columns in the same partition.
    ///
    /// One task deals them out, because in DataFusion 55 two that spill at once can leave the reader waiting for ever on
    /// the wrong file (apache/datafusion#24883). What comes before and after it still runs in parallel.
    pub fn hashed(&self, keys: usize, partitions: usize) -> Result<Self> {
        if keys == 0 || partitions == 1 {
            return Ok(self.merged());
        }
        let partitioning = Partitioning::Hash((0..keys).map(|position| self.reference(position)).collect(), partitions);
        Ok(self.through(RepartitionExec::try_new(self.merged().plan, partitioning).map_err(from_engine)?))
    }
}

type Open = dyn Fn(usize, SchemaRef) -> Batches + Send + Sync;

fn streaming(schema: SchemaRef, partitions: usize, open: Arc<Open>) -> Result<Arc<dyn ExecutionPlan>> {
    let partition = |number| Arc::new(Partition { schema: schema.clone(), number, open: open.clone() }) as _;
    let partitions = (0..partitions.max(1)).map(partition).collect();
    Ok(Arc::new(StreamingTableExec::try_new(schema.clone(), partitions, None, [], false, None).map_err(from_engine)?))
}

struct Partition {
    schema: SchemaRef,
    number: usize,
    open: Arc<Open>,
}

impl fmt::Debug for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Partition({})", self.number)
    }
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = (self.open)(self.number, self.schema.clone()).map_err(to_engine);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use arrow::array::Float64Array;

    use super::*;
    use crate::context::Terms;

    #[tokio::test(flavor = "multi_thread", worker_threads = 4)]
    async fn partitions_that_spill_at_once_are_hashed_to_the_end() {
        const ROWS: usize = 512;
        for _ in 0..50 {
            let terms = Terms {
                catalog: Default::default(),
                formats: Arc::default(),
                transaction_timestamp: 0,
                threads: 4,
                memory_bytes: 1,
                temp_dir: std::env::temp_dir(),
                is_cancelled: Arc::default(),
            };
            let open = |_, schema| {
                let keys = Float64Array::from_iter_values((0..ROWS).map(|key| key as f64));
                stream::iter(vec![batch(&schema, vec![Arc::new(keys)], ROWS); 8]).boxed()
            };
            let (context, columns) =
                (Context::new(&terms, None).unwrap(), vec![(UNNAMED, Form::Float { is_single: false })]);
            let hashed = Flow::source(&context, columns, 4, open).unwrap().hashed(1, 2).unwrap().merged();
            let counting = hashed.open(0).try_fold(0, async |rows, batch| Ok(rows + batch.num_rows()));
            let rows = tokio::time::timeout(Duration::from_secs(30), counting).await.expect("it hangs");
            assert_eq!(rows.unwrap(), 4 * 8 * ROWS);
        }
    }
}
