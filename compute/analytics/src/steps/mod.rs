//! Builds DataFusion's operators for the steps of a job.
//!
//! Building is already running: a join reads its smaller side to the end before its other side is built. So the scans
//! there know which keys can match, and the join knows whether it fits in memory.

mod aggregate;
mod feed;
mod join;
mod meeting;
mod sort;
mod tally;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion_physical_plan::limit::GlobalLimitExec;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use tarn_exec::analytics::{Step, Work};
use tarn_sql::expr::{Expr, Slot};
use tarn_sql::plan::SlotSet;
use tarn_sql::query::Computed;
use tarn_types::Result;

pub use self::feed::Fed;
use crate::context::Context;
use crate::flow::{Columns, Flow, batch};
use crate::form::Form;
use crate::key_filter::KeyFilter;
use crate::table::{Snapshot, scan};
use crate::vector::Vector;

/// What a job's steps read.
pub struct Inputs {
    pub tables: Vec<Arc<Snapshot>>,
    pub feeds: Vec<Fed>,
}

pub struct Builder {
    pub context: Arc<Context>,
    pub inputs: Arc<Inputs>,
}

pub fn reads<'e>(exprs: impl IntoIterator<Item = &'e Expr>) -> SlotSet {
    let mut slots = SlotSet::default();
    for expr in exprs {
        expr.each(&mut |part| slots.extend(as_column(part)));
    }
    slots
}

fn as_column(expr: &Expr) -> Option<Slot> {
    if let Expr::Column(slot, _) = expr.unlabelled() { Some(*slot) } else { None }
}

/// The filters on these items that are plain columns, as filters on those columns.
fn through_items(filters: &[KeyFilter], items: &[Computed]) -> Vec<KeyFilter> {
    let through =
        |filter: &KeyFilter| Some(filter.on(as_column(&items.iter().find(|item| item.slot == filter.slot)?.expr)?));
    filters.iter().filter_map(through).collect()
}

impl Builder {
    /// The job's result, all of it at the leader.
    pub async fn build_root(&self, root: &Step, outputs: &[Slot]) -> Result<Flow> {
        self.build(root, outputs.iter().copied().collect(), Vec::new()).await?.gathered()
    }

    /// The flow has those of the `needed` slots that the step fills. It need not apply the filters.
    fn build<'a>(&'a self, step: &'a Step, needed: SlotSet, filters: Vec<KeyFilter>) -> BoxFuture<'a, Result<Flow>> {
        async move {
            let flow = self.work(step, needed, filters).await?.without_copies()?;
            step.meter.as_ref().map_or(Ok(flow.clone()), |meter| metered(&flow, meter.clone()))
        }
        .boxed()
    }

    async fn work(&self, step: &Step, needed: SlotSet, mut filters: Vec<KeyFilter>) -> Result<Flow> {
        match &*step.work {
            Work::Scan { table, conditions } => {
                scan(&self.inputs.tables[*table], conditions, &needed, &filters, &self.context).await
            }
            Work::Feed(feed) => self.inputs.feeds[*feed].flow(&self.context),
            Work::Filter { input, condition } => {
                let flow = self.build(input, needed.union(&reads([condition])), filters).await?;
                flow.filter(flow.compiler(input.rows).compile(condition)?)
            }
            Work::Project { input, items } => {
                let (own, renamed) = (items.iter().map(|item| item.slot).collect(), through_items(&filters, items));
                let passed = needed.without(&own);
                filters.retain(|filter| !own.contains(filter.slot));
                filters.extend(renamed);
                let flow =
                    self.build(input, passed.union(&reads(items.iter().map(|item| &item.expr))), filters).await?;
                let vectors = flow.compiler(input.rows).compile_all(items.iter().map(|item| &item.expr))?;
                flow.project(items.iter().map(|item| item.slot).zip(vectors).chain(flow.kept(&passed)).collect())
            }
            Work::Join(join) => self.join(join, &needed, filters).await,
            Work::Aggregate { input, keys, aggregates } => {
                let arguments =
                    aggregates.iter().flat_map(|aggregate| aggregate.call.args.iter().chain(&aggregate.filter));
                let order = aggregates.iter().flat_map(|aggregate| &aggregate.order_by).map(|key| &key.expr);
                let read = reads(keys.iter().map(|key| &key.expr).chain(arguments).chain(order));
                aggregate::build(
                    &self.build(input, read, through_items(&filters, keys)).await?,
                    keys,
                    aggregates,
                    input.rows,
                )
            }
            Work::Sort { input, keys, first } => {
                filters.retain(|_| first.is_none());
                let flow = self.build(input, needed.union(&reads(keys.iter().map(|key| &key.expr))), filters).await?;
                sort::sort(&flow, keys, *first, &needed, input.rows)
            }
            Work::Limit { input, skip, count } => {
                let flow = self.build(input, needed, Vec::new()).await?.gathered()?.merged();
                let count = count.filter(|count| count.checked_add(*skip).is_some());
                Ok(flow.through(GlobalLimitExec::new(flow.plan.clone(), *skip, count)))
            }
            Work::Append(inputs) if inputs.len() == 1 => self.build(&inputs[0], needed, filters).await,
            Work::Append(inputs) => {
                let mut flows = Vec::new();
                for input in inputs {
                    flows.push(self.build(input, needed.clone(), filters.clone()).await?);
                }
                self.append(&flows, &needed)
            }
        }
    }

    /// Each thread goes through the inputs in turn.
    fn append(&self, flows: &[Flow], needed: &SlotSet) -> Result<Flow> {
        let common =
            |slot: Slot| Some((slot, flows.iter().filter_map(|flow| Some(flow.find(slot)?.1)).reduce(Form::union)?));
        let columns: Columns = needed.to_vec().into_iter().filter_map(common).collect();
        let mut alike = Vec::new();
        for flow in flows {
            let item = |&(slot, form): &(Slot, Form)| {
                (
                    slot,
                    flow.find(slot)
                        .map_or(Vector::null(form), |(position, own)| Vector::column(position, own).converted(form)),
                )
            };
            alike.push(flow.project(columns.iter().map(item).collect())?);
        }
        let partitions = alike.iter().map(Flow::partitions).max().unwrap_or(1);
        let appended = Flow::source(&self.context, columns, partitions, move |partition, _| {
            let inputs: Vec<Flow> = alike.iter().filter(|flow| partition < flow.partitions()).cloned().collect();
            stream::iter(inputs).flat_map(move |flow| flow.open(partition)).boxed()
        });
        Ok(Flow { is_spread: flows.iter().any(|flow| flow.is_spread), ..appended? })
    }
}

fn metered(flow: &Flow, meter: Arc<AtomicU64>) -> Result<Flow> {
    // A join that turns out too large for memory builds its input a second time.
    meter.store(0, Ordering::Relaxed);
    flow.map(flow.columns.clone(), move |input, schema| {
        meter.fetch_add(input.num_rows() as u64, Ordering::Relaxed);
        batch(schema, input.columns().to_vec(), input.num_rows())
    })
}
