//! Joins: by hashing the smaller side if it fits in memory, and otherwise by sorting both, which can spill.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Schema};
use datafusion_common::{JoinSide, JoinType, NullEquality};
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_plan::ExecutionPlan;
use datafusion_physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion_physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode, SortMergeJoinExec};
use tarn_exec::analytics::{Join, JoinInput};
use tarn_sql::expr::Expr;
use tarn_sql::plan::{JoinOutput, SlotSet};
use tarn_types::Result;

use super::meeting::{Side, Sides};
use super::sort::sort_by_keys;
use super::{Builder, as_column, reads};
use crate::error::{from_engine, to_engine};
use crate::flow::{Columns, Flow, schema};
use crate::key_filter::KeyFilter;
use crate::vector::{Compiler, Vector};

impl Builder {
    pub(super) async fn join(&self, join: &Join, needed: &SlotSet, filters: Vec<KeyFilter>) -> Result<Flow> {
        let side = |input, other: &JoinInput, keeps, is_alone| {
            // A row that a filter drops would come back as padding.
            let filters = if other.keep { Vec::new() } else { with_equals(&filters, other, input) };
            Side { input, keeps, is_decided: keeps || is_alone, filters }
        };
        let keeps_left = join.left.keep || join.output == JoinOutput::Unmatched;
        let left = side(&join.left, &join.right, keeps_left, join.output != JoinOutput::Pairs);
        let right = side(&join.right, &join.left, join.right.keep, false);
        let builds_left = join.left.step.rows < join.right.step.rows;
        let (build, probe) = if builds_left { (left, right) } else { (right, left) };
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
        let Sides { smaller, larger, fits } = match &self.context.crew {
            Some(crew) => self.sides_across(crew, &build, probe, &carried).await?,
            None => self.sides(&build, probe, &carried).await?,
        };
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
        let is_spread = larger.is_spread;
        let flow =
            |plan: Arc<dyn ExecutionPlan>, columns| Flow { plan, columns, context: self.context.clone(), is_spread };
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
}

/// The filters, and for each that is on a key of `from`, the same on the key of `to` that must equal it.
fn with_equals(filters: &[KeyFilter], from: &JoinInput, to: &JoinInput) -> Vec<KeyFilter> {
    let pairs = from.keys.iter().zip(&to.keys).filter_map(|(from, to)| as_column(from).zip(as_column(to)));
    let equals = pairs.flat_map(|(from, to)| {
        filters.iter().filter(move |filter| filter.slot == from).map(move |filter| filter.on(to))
    });
    filters.iter().cloned().chain(equals).collect()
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
