//! Any aggregate, by the row executor's own accumulators.
//!
//! Those cannot be merged or written out, so each group lives on one thread and all of them must fit in memory.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion_physical_plan::aggregates::group_values::new_group_values;
use datafusion_physical_plan::aggregates::order::GroupOrdering;
use futures::{StreamExt, TryStreamExt, stream};
use tarn_exec::analytics::{compare_keys, directions, is_skipped};
use tarn_sql::expr::Expr;
use tarn_sql::query::{Aggregate, Computed};
use tarn_types::{Accumulator, Body, Call, Env, Result, SortedInput, Value};

use crate::context::Context;
use crate::error::from_engine;
use crate::flow::{Batches, Columns, Flow, UNNAMED, batch, schema};
use crate::vector::{Vector, only_where, trues};

const STATE_BYTES: usize = 96;

/// The input has the keys to hash, the keys to show, and for each aggregate its condition and its `operands`.
struct Tallies {
    input: Flow,
    keys: usize,
    aggregates: Vec<Aggregate>,
    outputs: Columns,
}

enum State {
    Running(Box<dyn Accumulator>),
    /// The arguments of a DISTINCT aggregate, which sees them in order at the end.
    Distinct(BTreeSet<Vec<Value>>),
    /// Rows of sort keys and then arguments.
    Ordered(Vec<Vec<Value>>),
}

pub(super) fn build(flow: &Flow, keys: &[Computed], aggregates: &[Aggregate], rows: f64) -> Result<Flow> {
    let compiler = flow.compiler(rows);
    let shown = compiler.compile_all(keys.iter().map(|key| &key.expr))?;
    let mut outputs: Columns = keys.iter().zip(&shown).map(|(key, value)| (key.slot, value.form)).collect();
    let mut inputs: Vec<Vector> = shown.iter().cloned().map(Vector::hash_key).chain(shown.iter().cloned()).collect();
    for aggregate in aggregates {
        let filter = aggregate.filter.as_ref().map(|filter| compiler.compile(filter)).transpose()?;
        inputs.push(filter.clone().unwrap_or_else(|| Vector::constant(Value::Bool(true))));
        for argument in compiler.compile_all(operands(aggregate))? {
            inputs.push(filter.clone().map_or(argument.clone(), |filter| only_where(filter, argument)));
        }
        outputs.push((aggregate.slot, compiler.form_of(aggregate.call.ty)));
    }
    let input = flow.project(inputs.into_iter().map(|vector| (UNNAMED, vector)).collect())?;
    let input = input.compacted()?.grouped(keys.len(), flow.partitions())?;
    let is_spread = input.is_spread;
    let tallies =
        Arc::new(Tallies { input, keys: keys.len(), aggregates: aggregates.to_vec(), outputs: outputs.clone() });
    let tallied = Flow::source(&flow.context, outputs, tallies.input.partitions(), move |partition, schema| {
        stream::once(tallies.clone().run(partition, schema)).try_flatten().boxed()
    });
    Ok(Flow { is_spread, ..tallied? })
}

/// What an aggregate takes from each row: its sort keys, and then its arguments unless the keys are those.
fn operands(aggregate: &Aggregate) -> impl Iterator<Item = &Expr> {
    aggregate.order_by.iter().map(|key| &key.expr).chain(aggregate.call.args.iter().filter(|_| !aggregate.within_group))
}

fn call<'a>(aggregate: &'a Aggregate, context: &'a Context) -> Call<'a> {
    Call { env: context, arg_types: &aggregate.call.arg_types, result: aggregate.call.ty }
}

fn start(aggregate: &Aggregate, context: &Context) -> Box<dyn Accumulator> {
    match aggregate.call.builtin().map(|function| function.body) {
        Some(Body::Aggregate(start)) => start(&call(aggregate, context)),
        _ => unreachable!("the planner offloads only built-in aggregates"),
    }
}

fn heap_bytes(values: &[Value]) -> usize {
    values.iter().map(|value| size_of::<Value>() + value.heap_bytes()).sum()
}

impl Tallies {
    async fn run(self: Arc<Self>, partition: usize, output: SchemaRef) -> Result<Batches> {
        let (context, width) = (self.input.context.clone(), self.aggregates.len());
        let key_schema = schema(self.input.columns[..self.keys].iter().map(|column| column.1));
        let mut index = (self.keys > 0)
            .then(|| new_group_values(key_schema, &GroupOrdering::None))
            .transpose()
            .map_err(from_engine)?;
        let (mut keys, mut states, mut groups, mut bytes) = (Vec::new(), Vec::new(), Vec::new(), 0);
        let (reservation, mut batches) = (context.reservation("aggregate"), self.input.open(partition));
        // Without keys there is one group, even of no rows.
        let mut count = usize::from(index.is_none());
        (0..count).for_each(|_| self.add_group(&mut states));
        while let Some(input) = batches.try_next().await? {
            context.check_interrupts()?;
            groups.clear();
            match &mut index {
                Some(index) => index.intern(&input.columns()[..self.keys], &mut groups).map_err(from_engine)?,
                None => groups.resize(input.num_rows(), 0),
            }
            let known = std::mem::replace(&mut count, index.as_ref().map_or(1, |index| index.len()));
            if count > known {
                (known..count).for_each(|_| self.add_group(&mut states));
                keys.resize(count * self.keys, Value::Null);
                for key in 0..self.keys {
                    let new = self
                        .values(&input, self.keys + key)?
                        .into_iter()
                        .zip(&groups)
                        .filter(|(_, group)| **group >= known);
                    new.rev().for_each(|(value, group)| keys[group * self.keys + key] = value);
                }
                bytes += heap_bytes(&keys[known * self.keys..]) + (count - known) * width * STATE_BYTES;
            }
            bytes += self.update(&input, &groups, &mut states)?;
            reservation.try_resize(bytes + index.as_ref().map_or(0, |index| index.size())).map_err(from_engine)?;
        }
        let (mut keys, mut states, batch_rows) = (keys.into_iter(), states.into_iter(), context.batch_rows);
        let results = (0..count).step_by(batch_rows).map(move |first| {
            let (_held, rows) = (&reservation, batch_rows.min(count - first));
            let mut values = Vec::with_capacity(rows * self.outputs.len());
            for _ in 0..rows {
                values.extend(keys.by_ref().take(self.keys));
                for (aggregate, state) in self.aggregates.iter().zip(&mut states) {
                    values.push(self.finish(aggregate, state)?);
                }
            }
            let array = |(offset, column): (usize, &(_, crate::form::Form))| {
                column.1.array(values.iter().skip(offset).step_by(self.outputs.len()))
            };
            batch(&output, self.outputs.iter().enumerate().map(array).collect::<Result<_>>()?, rows)
        });
        Ok(stream::iter(results).boxed())
    }

    fn values(&self, input: &RecordBatch, position: usize) -> Result<Vec<Value>> {
        self.input.columns[position].1.values(input.column(position))
    }

    fn add_group(&self, states: &mut Vec<State>) {
        states.extend(self.aggregates.iter().map(|aggregate| match aggregate.distinct {
            false if !aggregate.order_by.is_empty() => State::Ordered(Vec::new()),
            true => State::Distinct(BTreeSet::new()),
            false => State::Running(start(aggregate, &self.input.context)),
        }));
    }

    /// Returns about how much more memory the states hold.
    fn update(&self, input: &RecordBatch, groups: &[usize], states: &mut [State]) -> Result<usize> {
        let (mut position, mut bytes, mut row) = (2 * self.keys, 0, Vec::new());
        for (offset, aggregate) in self.aggregates.iter().enumerate() {
            let (call, passes) = (call(aggregate, &self.input.context), trues(input.column(position)));
            let arguments = position + 1..position + 1 + operands(aggregate).count();
            position = arguments.end;
            let mut arguments = arguments.map(|position| self.values(input, position)).collect::<Result<Vec<_>>>()?;
            for number in passes.set_indices() {
                row.clear();
                row.extend(arguments.iter_mut().map(|values| std::mem::take(&mut values[number])));
                match &mut states[groups[number] * self.aggregates.len() + offset] {
                    State::Running(_) if is_skipped(aggregate, &row) => {}
                    State::Running(accumulator) => {
                        let before = accumulator.heap_bytes();
                        accumulator.update(&call, &row)?;
                        bytes += accumulator.heap_bytes().saturating_sub(before);
                    }
                    State::Ordered(rows) => {
                        bytes += heap_bytes(&row) + size_of::<Vec<Value>>();
                        rows.push(row.clone());
                    }
                    State::Distinct(seen) if seen.contains(&row) => {}
                    State::Distinct(seen) => {
                        bytes += heap_bytes(&row) + STATE_BYTES;
                        seen.insert(row.clone());
                    }
                }
            }
        }
        Ok(bytes)
    }

    fn finish(&self, aggregate: &Aggregate, state: State) -> Result<Value> {
        let call = call(aggregate, &self.input.context);
        let mut rows = match state {
            State::Running(accumulator) => return accumulator.finish(&call),
            State::Distinct(rows) => rows.into_iter().collect(),
            State::Ordered(rows) => rows,
        };
        let (keys, directions) = (aggregate.order_by.len(), directions(aggregate));
        let compare = |a: &[Value], b: &[Value]| compare_keys(&directions, a, b);
        rows.sort_by(|a, b| compare(a, b));
        if let Some(Body::OrderedSet(body)) = aggregate.call.builtin().map(|function| function.body) {
            let direct = &aggregate.call.args[..aggregate.call.args.len() - keys];
            let direct: Vec<Value> = direct.iter().map(|argument| argument.as_constant().cloned().into()).collect();
            let input = SortedInput { rows: &rows, compare: &compare };
            return if is_skipped(aggregate, &direct) { Ok(Value::Null) } else { body(&call, &direct, &input) };
        }
        let mut accumulator = start(aggregate, &self.input.context);
        for arguments in rows.iter().map(|row| &row[keys..]).filter(|arguments| !is_skipped(aggregate, arguments)) {
            accumulator.update(&call, arguments)?;
        }
        accumulator.finish(&call)
    }
}
