//! Sorting, which spills.
//!
//! Strings go in as plain arrays. As views, every sorted batch would be charged for all the buffers that it points into.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion_physical_expr::expressions::cast;
use datafusion_physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion_physical_plan::projection::ProjectionExec;
use datafusion_physical_plan::sorts::sort::SortExec;
use datafusion_physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use tarn_sql::plan::SlotSet;
use tarn_sql::query::SortKey;
use tarn_types::Result;

use super::as_column;
use crate::error::from_engine;
use crate::flow::{Flow, UNNAMED};
use crate::form::Form;

/// DataFusion keeps the first rows of a sort in a heap that cannot spill.
const MAX_HEAP_BATCHES: usize = 8;

/// With `first`, it need give no more than that many rows. `rows` is about how many the flow has.
pub(super) fn sort(flow: &Flow, keys: &[SortKey], first: Option<usize>, needed: &SlotSet, rows: f64) -> Result<Flow> {
    let (mut items, mut order) = (flow.kept(needed), Vec::new());
    for key in keys {
        let options = SortOptions { descending: key.descending, nulls_first: key.nulls_first };
        let kept =
            items.iter().position(|(slot, vector)| Some(*slot) == as_column(&key.expr) && vector.form.is_ordered());
        order.push((kept.unwrap_or(items.len()), options));
        if kept.is_none() {
            items.push((UNNAMED, flow.compiler(rows).compile(&key.expr)?.sort_key()));
        }
    }
    let keyed = flow.project(items)?;
    let first = first.filter(|first| (1..=MAX_HEAP_BATCHES * flow.context.batch_rows).contains(first));
    let (sorted, order) =
        sort_partitions(&if first.is_some() { keyed } else { retyped(&keyed, plain_type)? }, order, first);
    let merge =
        |flow: &Flow| flow.through(SortPreservingMergeExec::new(order.clone(), flow.plan.clone()).with_fetch(first));
    let merged = merge(&sorted);
    retyped(&if merged.is_spread { merge(&merged.gathered()?) } else { merged }, Form::data_type)
}

/// For a merge join: rows shared out by their leading `keys` columns, and each share sorted by them.
pub(super) fn sort_by_keys(flow: &Flow, keys: usize) -> Result<Flow> {
    let hashed = retyped(flow, plain_type)?.hashed(keys, flow.context.threads)?;
    retyped(&sort_partitions(&hashed, (0..keys).map(|key| (key, SortOptions::default())), None).0, Form::data_type)
}

fn sort_partitions(
    flow: &Flow,
    order: impl IntoIterator<Item = (usize, SortOptions)>,
    first: Option<usize>,
) -> (Flow, LexOrdering) {
    let order = order.into_iter().map(|(position, options)| PhysicalSortExpr::new(flow.reference(position), options));
    let order = LexOrdering::new(order).expect("a sort has a key");
    let sort = SortExec::new(order.clone(), flow.plan.clone()).with_preserve_partitioning(true).with_fetch(first);
    (flow.through(sort), order)
}

fn plain_type(form: Form) -> DataType {
    match form.data_type() {
        DataType::Utf8View => DataType::LargeUtf8,
        DataType::BinaryView => DataType::LargeBinary,
        other => other,
    }
}

fn retyped(flow: &Flow, data_type: fn(Form) -> DataType) -> Result<Flow> {
    let schema = flow.plan.schema();
    let item = |(position, column): (usize, &(_, Form))| {
        Ok((cast(flow.reference(position), &schema, data_type(column.1)).map_err(from_engine)?, position.to_string()))
    };
    let items = flow.columns.iter().enumerate().map(item).collect::<Result<Vec<_>>>()?;
    Ok(flow.through(ProjectionExec::try_new(items, flow.plan.clone()).map_err(from_engine)?))
}
