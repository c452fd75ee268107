//! Joins: by hashing the smaller side if it fits in memory, and otherwise by sorting both, which can spill.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Schema};
use datafusion_common::{JoinSide, JoinType, NullEquality};
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_plan::ExecutionPlan;
use datafusion_physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion_physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode, SortMergeJoinExec};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tarn_exec::analytics::{Join, JoinInput};
use tarn_sql::expr::Expr;
use tarn_sql::plan::{JoinOutput, SlotSet};
use tarn_types::Result;

use super::sort::sort_by_keys;
use super::{Builder, as_column, reads};
use crate::error::{from_engine, to_engine};
use crate::flow::{Columns, Flow, UNNAMED, schema};
use crate::form::Form;
use crate::key_filter::{KeyFilter, KeySet};
use crate::vector::{Compiler, Vector};

/// What a hash table takes for each row, beside a second copy of the row.
const TABLE_BYTES_PER_ROW: usize = 32;

/// One input. Its flow has the keys first, and then the columns that are kept.
struct Side<'j> {
    input: &'j JoinInput,
    /// Whether its rows that match nothing are returned.
    keeps: bool,
    filters: Vec<KeyFilter>,
}

impl Builder {
    pub(super) async fn join(&self, join: &Join, needed: &SlotSet, filters: Vec<KeyFilter>) -> Result<Flow> {
        let side = |input, other: &JoinInput, keeps| {
            // A row that a filter drops would come back as padding.
            let filters = if other.keep { Vec::new() } else { with_equals(&filters, other, input) };
            Side { input, keeps, filters }
        };
        let left = side(&join.left, &join.right, join.left.keep || join.output == JoinOutput::Unmatched);
        let right = side(&join.right, &join.left, join.right.keep);
        let builds_left = join.left.step.rows < join.right.step.rows;
        let (build, mut probe) = if builds_left { (left, right) } else { (right, left) };
        let kind = match (join.output, builds_left, build.keeps, probe.keeps) {
            (JoinOutput::Matched, true, ..) => JoinType::LeftSemi,
            (JoinOutput::Matched, false, ..) => JoinType::RightSemi,
            (JoinOutput::Unmatched, true, ..) => JoinType::LeftAnti,
            (JoinOutput::Unmatched, false, ..) => JoinType::RightAnti,
            (JoinOutput::Pairs, _, false, false) => JoinType::Inner,
            (JoinOutput::Pairs, _, true, false) => JoinType::Left,
            (JoinOutput::Pairs, _, false, true) => JoinType::Right,
            (JoinOutput::Pairs, _, true, true) => JoinType::Full,
        };
        let (carried, keys) = (needed.union(&reads(&join.condition)), build.input.keys.len());
        let (mut smaller, mut fits) = (self.side(&build, &carried).await?.compacted()?.merged(), true);
        if keys > 0 {
            match self.hold(&smaller, &mut probe).await? {
                Some(held) => smaller = held,
                None => (smaller, fits) = (self.side(&build, &carried).await?, false),
            }
        }
        let (smaller, larger) = with_common_keys(&smaller, &self.side(&probe, &carried).await?, keys)?;
        let columns: Columns = match kind {
            JoinType::LeftSemi | JoinType::LeftAnti => smaller.columns.clone(),
            JoinType::RightSemi | JoinType::RightAnti => larger.columns.clone(),
            _ => [&smaller.columns[..], &larger.columns].concat(),
        };
        let rows = join.left.step.rows.max(join.right.step.rows);
        let condition =
            join.condition.as_ref().map(|condition| join_filter(condition, &smaller, &larger, rows)).transpose()?;
        let kept: Vec<usize> = (0..columns.len()).filter(|position| needed.contains(columns[*position].0)).collect();
        let (on, nulls) = (
            (0..keys).map(|key| (smaller.reference(key), larger.reference(key))).collect(),
            NullEquality::NullEqualsNothing,
        );
        let flow = |plan: Arc<dyn ExecutionPlan>, columns| Flow { plan, columns, context: self.context.clone() };
        if !fits {
            let (ours, theirs) = (sort_by_keys(&smaller, keys)?.plan, sort_by_keys(&larger, keys)?.plan);
            let plan = SortMergeJoinExec::try_new(
                ours,
                theirs,
                on,
                condition,
                kind,
                vec![SortOptions::default(); keys],
                nulls,
            );
            let joined = flow(Arc::new(plan.map_err(from_engine)?), columns);
            return joined.project(joined.kept(needed));
        }
        let (columns, ours, theirs) =
            (kept.iter().map(|position| columns[*position]).collect(), smaller.plan, larger.plan);
        let plan: Arc<dyn ExecutionPlan> = match keys {
            0 => {
                Arc::new(NestedLoopJoinExec::try_new(ours, theirs, condition, &kind, Some(kept)).map_err(from_engine)?)
            }
            _ => {
                let plan = HashJoinExec::try_new(
                    ours,
                    theirs,
                    on,
                    condition,
                    &kind,
                    Some(kept),
                    PartitionMode::CollectLeft,
                    nulls,
                    false,
                );
                Arc::new(plan.map_err(from_engine)?)
            }
        };
        Ok(flow(plan, columns))
    }

    async fn side(&self, side: &Side<'_>, carried: &SlotSet) -> Result<Flow> {
        let JoinInput { step, keys, .. } = side.input;
        let flow = self.build(step, carried.union(&reads(keys)), side.filters.clone()).await?;
        let keys = flow.compiler(step.rows).compile_all(keys)?;
        flow.project(keys.into_iter().map(|key| (UNNAMED, key)).chain(flow.kept(carried)).collect())
    }

    /// Reads the smaller side into memory, and gives the other filters on its keys. `None` if it is too large.
    async fn hold(&self, flow: &Flow, probe: &mut Side<'_>) -> Result<Option<Flow>> {
        let (reservation, pool) = (self.context.reservation("join"), self.context.task.memory_pool());
        let (mut input, mut batches) = (flow.open(0), Vec::new());
        while let Some(batch) = input.try_next().await? {
            let bytes = 2 * batch.get_array_memory_size() + TABLE_BYTES_PER_ROW * batch.num_rows();
            // What is left is for the operators that can spill.
            let is_welcome = reservation.size() + bytes <= self.context.memory_bytes / 2
                && pool.reserved() + bytes <= self.context.memory_bytes / 4 * 3;
            if !is_welcome || reservation.try_grow(bytes).is_err() {
                return Ok(None);
            }
            batches.push(batch);
        }
        for (position, key) in probe.input.keys.iter().enumerate().filter(|_| !probe.keeps) {
            if let (Some(slot), Form::Count(unit, bounds)) = (as_column(key), flow.columns[position].1)
                && bounds.is_narrow()
            {
                let arrays: Vec<_> = batches.iter().map(|batch| batch.column(position).as_primitive()).collect();
                probe.filters.insert(0, KeyFilter { slot, unit, keys: Arc::new(KeySet::new(&arrays)) });
            }
        }
        // The join makes its own reservation as it takes the batches.
        let held = Mutex::new(Some((batches, reservation)));
        let open =
            move |_, _| stream::iter(held.lock().take().expect("a join reads its smaller side once").0).map(Ok).boxed();
        Flow::source(&self.context, flow.columns.clone(), 1, open).map(Some)
    }
}

/// The filters, and for each that is on a key of `from`, the same on the key of `to` that must equal it.
fn with_equals(filters: &[KeyFilter], from: &JoinInput, to: &JoinInput) -> Vec<KeyFilter> {
    let pairs = from.keys.iter().zip(&to.keys).filter_map(|(from, to)| as_column(from).zip(as_column(to)));
    let equals = pairs.flat_map(|(from, to)| {
        filters.iter().filter(move |filter| filter.slot == from).map(move |filter| filter.on(to))
    });
    filters.iter().cloned().chain(equals).collect()
}

/// Makes the leading columns of two flows equal in Arrow where they are equal in SQL.
fn with_common_keys(left: &Flow, right: &Flow, keys: usize) -> Result<(Flow, Flow)> {
    let convert = |flow: &Flow| {
        let item = |(position, &(slot, form)): (usize, &(_, Form))| match Vector::column(position, form) {
            key if position < keys => {
                (slot, key.converted(left.columns[position].1.union(right.columns[position].1)).hash_key())
            }
            kept => (slot, kept),
        };
        flow.project(flow.columns.iter().enumerate().map(item).collect())
    };
    Ok((convert(left)?, convert(right)?))
}

fn join_filter(condition: &Expr, left: &Flow, right: &Flow, rows: f64) -> Result<JoinFilter> {
    let (read, mut columns, mut places) = (reads([condition]), Columns::new(), Vec::new());
    for (flow, side) in [(left, JoinSide::Left), (right, JoinSide::Right)] {
        for (index, column) in flow.columns.iter().enumerate().filter(|(_, column)| read.contains(column.0)) {
            columns.push(*column);
            places.push(ColumnIndex { index, side });
        }
    }
    let condition = Condition(Compiler::new(&columns, &left.context, rows).compile(condition)?);
    Ok(JoinFilter::new(Arc::new(condition), places, schema(columns.iter().map(|column| column.1))))
}

/// One of our expressions, as DataFusion calls it. It is equal only to itself.
struct Condition(Vector);

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Condition {}

impl Hash for Condition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("condition")
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl PhysicalExpr for Condition {
    fn data_type(&self, _: &Schema) -> datafusion_common::Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> datafusion_common::Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> datafusion_common::Result<ColumnarValue> {
        self.0.evaluate(batch).map(ColumnarValue::Array).map_err(to_engine)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn PhysicalExpr>>,
    ) -> datafusion_common::Result<Arc<dyn PhysicalExpr>> {
        Ok(self)
    }

    fn fmt_sql(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
