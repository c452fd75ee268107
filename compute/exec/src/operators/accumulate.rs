//! The state of one aggregate for one group, with FILTER, DISTINCT and ORDER BY.

use tarn_platform::fiber;
use tarn_platform::memory::Reservation;
use tarn_sql::query::{Aggregate, Folding};
use tarn_types::{Accumulator, Body, Call, Result, SortedInput, Value};

use crate::context::{Context, check};
use crate::eval::{Frame, eval, eval_into, evaluate_permitted, passes};
use crate::session::exhausted;
use crate::spill::{Direction, Sorter, compare_keys, row_bytes};

pub enum State {
    Running(Tally),
    /// Rows of sort keys and then arguments, which are aggregated at the end. They move to a sorter when they are many.
    Collecting {
        rows: Vec<Vec<Value>>,
        bytes: usize,
        sorter: Option<Box<Sorter>>,
    },
}

const MAX_UNSORTED_BYTES: usize = 256 << 10;

/// An aggregate over the rows so far.
pub enum Tally {
    Builtin(Box<dyn Accumulator>),
    /// A user's state, absent until a strict step without an initial value has met a row.
    Folded(Option<Value>),
}

fn call_of<'a>(aggregate: &'a Aggregate, cx: &'a Context) -> Call<'a> {
    Call { env: cx, arg_types: &aggregate.call.arg_types, result: aggregate.call.ty }
}

fn folding(aggregate: &Aggregate) -> &Folding {
    aggregate.folding.as_ref().expect("the planner unfolds a user's aggregate")
}

impl Tally {
    pub fn new(aggregate: &Aggregate, cx: &Context) -> Self {
        if let Some(Body::Aggregate(start)) = aggregate.call.builtin().map(|function| function.body) {
            return Self::Builtin(start(&call_of(aggregate, cx)));
        }
        let Folding { initial, is_strict, .. } = folding(aggregate);
        Self::Folded(Some(initial.value.clone()).filter(|initial| !(initial.is_null() && *is_strict)))
    }

    #[inline]
    pub fn update(&mut self, aggregate: &Aggregate, cx: &Context, arguments: &[Value]) -> Result<()> {
        match self {
            Self::Builtin(accumulator) => return accumulator.update(&call_of(aggregate, cx), arguments),
            Self::Folded(state @ None) => *state = arguments.first().cloned(),
            Self::Folded(Some(state)) => {
                let parameters: Vec<Value> =
                    [std::mem::take(state)].into_iter().chain(arguments.iter().cloned()).collect();
                *state = evaluate_permitted(cx, &folding(aggregate).step, &[], &parameters)?;
            }
        }
        Ok(())
    }

    /// Takes back an update, if that is possible.
    pub fn retract(&mut self, arguments: &[Value]) -> bool {
        if let Self::Builtin(accumulator) = self { accumulator.retract(arguments) } else { false }
    }

    pub fn finish(&self, aggregate: &Aggregate, cx: &Context) -> Result<Value> {
        match self {
            Self::Builtin(accumulator) => accumulator.finish(&call_of(aggregate, cx)),
            Self::Folded(state) => evaluate_permitted(cx, &folding(aggregate).finish, &[], &[state.clone().into()]),
        }
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        match self {
            Self::Builtin(accumulator) => accumulator.heap_bytes(),
            Self::Folded(state) => state.as_ref().map_or(0, Value::heap_bytes),
        }
    }
}

/// Whether a strict aggregate passes over these arguments.
#[inline]
pub fn is_skipped(aggregate: &Aggregate, arguments: &[Value]) -> bool {
    arguments.iter().any(Value::is_null)
        && aggregate.call.builtin().map_or_else(|| folding(aggregate).is_strict, |function| function.strict)
}

/// How to sort an aggregate's rows: by its `ORDER BY`, and if it is DISTINCT then by its arguments.
pub fn directions(aggregate: &Aggregate) -> Vec<Direction> {
    let ties = aggregate.call.args.iter().filter(|_| aggregate.distinct).map(|_| Direction::default());
    aggregate.order_by.iter().map(Into::into).chain(ties).collect()
}

impl State {
    pub fn new(aggregate: &Aggregate, cx: &Context) -> Self {
        match aggregate.distinct || !aggregate.order_by.is_empty() {
            true => Self::Collecting { rows: Vec::new(), bytes: 0, sorter: None },
            false => Self::Running(Tally::new(aggregate, cx)),
        }
    }

    /// Adds the frame's row, and returns about how much more memory the state holds. `row` is scratch space.
    #[inline]
    pub fn update(
        &mut self,
        aggregate: &Aggregate,
        cx: &Context,
        frame: &mut Frame,
        row: &mut Vec<Value>,
        memory: &mut Reservation,
    ) -> Result<usize> {
        if !passes(&aggregate.filter, cx, frame)? {
            return Ok(0);
        }
        match self {
            Self::Running(accumulator) => {
                eval_into(&aggregate.call.args, cx, frame, row)?;
                if is_skipped(aggregate, row) {
                    return Ok(0);
                }
                let before = accumulator.heap_bytes();
                accumulator.update(aggregate, cx, row)?;
                let after = accumulator.heap_bytes();
                memory.shrink(before.saturating_sub(after));
                memory.grow(after.saturating_sub(before)).map_err(exhausted)?;
                Ok(after.saturating_sub(before))
            }
            Self::Collecting { rows, bytes, sorter } => {
                let arguments = aggregate.call.args.iter().filter(|_| !aggregate.within_group);
                eval_into(aggregate.order_by.iter().map(|key| &key.expr).chain(arguments), cx, frame, row)?;
                let added = row_bytes(row);
                memory.grow(added).map_err(exhausted)?;
                rows.push(row.clone());
                *bytes += added;
                if *bytes > MAX_UNSORTED_BYTES && !aggregate.within_group {
                    let sorter =
                        sorter.get_or_insert_with(|| Box::new(Sorter::new(cx.session, directions(aggregate), None)));
                    memory.shrink(rows.iter().map(|row| row_bytes(row)).sum());
                    rows.drain(..).try_for_each(|row| sorter.push(row))?;
                }
                Ok(added)
            }
        }
    }

    /// The group's keys must be in the frame, for the direct arguments of an ordered-set aggregate.
    pub fn finish(&mut self, aggregate: &Aggregate, cx: &Context, frame: &mut Frame) -> Result<Value> {
        let call = call_of(aggregate, cx);
        let (rows, sorter) = match self {
            Self::Running(accumulator) => return accumulator.finish(aggregate, cx),
            Self::Collecting { rows, sorter, .. } => (rows, sorter),
        };
        let directions = directions(aggregate);
        let compare = |a: &[Value], b: &[Value]| compare_keys(&directions, a, b);
        rows.sort_by(|a, b| {
            fiber::pause();
            compare(a, b)
        });
        if let Some(Body::OrderedSet(body)) = aggregate.call.builtin().map(|function| function.body) {
            let direct = &aggregate.call.args[..aggregate.call.args.len() - aggregate.order_by.len()];
            let direct = direct.iter().map(|argument| eval(argument, cx, frame)).collect::<Result<Vec<_>>>()?;
            return if is_skipped(aggregate, &direct) {
                Ok(Value::Null)
            } else {
                body(&call, &direct, &SortedInput { rows, compare: &compare })
            };
        }
        sorter.iter_mut().try_for_each(|sorter| sorter.finish())?;
        let (mut accumulator, mut previous, mut rows) = (Tally::new(aggregate, cx), None::<Vec<Value>>, rows.drain(..));
        while let Some(row) = sorter.as_mut().map_or_else(|| Ok(rows.next()), |sorter| sorter.pop())? {
            check()?;
            let arguments = &row[aggregate.order_by.len()..];
            let is_repeat = aggregate.distinct && previous.as_ref() == Some(&row);
            if !is_repeat && !is_skipped(aggregate, arguments) {
                accumulator.update(aggregate, cx, arguments)?;
            }
            previous = Some(row);
        }
        accumulator.finish(aggregate, cx)
    }
}
