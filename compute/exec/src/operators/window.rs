//! Window functions, and aggregates over windows. The input is sorted, and one partition is held at a time.

use std::ops::Range;

use tarn_sql::catalog::Volatility;
use tarn_sql::expr::{Expr, Slot};
use tarn_sql::planner::volatility;
use tarn_sql::query::{Aggregate, Window};
use tarn_types::{Body, Registry, Result, Value};

use super::accumulate::{Tally, is_skipped};
use super::window_frame::{Partition, offsets};
use super::{Boxed, Operator};
use crate::context::{Context, check};
use crate::eval::{Frame, eval, eval_into, passes};
use crate::spill::RowBuffer;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumulativeDistribution,
    Tile,
    Lag,
    Lead,
    First,
    Last,
    Nth,
}

const FUNCTIONS: &[(&str, Kind)] = &[
    ("row_number() -> int8", Kind::RowNumber),
    ("rank() -> int8", Kind::Rank),
    ("dense_rank() -> int8", Kind::DenseRank),
    ("percent_rank() -> float8", Kind::PercentRank),
    ("cume_dist() -> float8", Kind::CumulativeDistribution),
    ("ntile(int4) -> int4", Kind::Tile),
    ("lag(anyelement) -> anyelement", Kind::Lag),
    ("lag(anyelement, int4) -> anyelement", Kind::Lag),
    ("lag(anycompatible, int4, anycompatible) -> anycompatible", Kind::Lag),
    ("lead(anyelement) -> anyelement", Kind::Lead),
    ("lead(anyelement, int4) -> anyelement", Kind::Lead),
    ("lead(anycompatible, int4, anycompatible) -> anycompatible", Kind::Lead),
    ("first_value(anyelement) -> anyelement", Kind::First),
    ("last_value(anyelement) -> anyelement", Kind::Last),
    ("nth_value(anyelement, int4) -> anyelement", Kind::Nth),
];

pub fn declare_window_functions(registry: &mut Registry) {
    for ((declaration, _), number) in FUNCTIONS.iter().zip(0..) {
        registry.host(declaration, number).window();
    }
}

/// An aggregate over a range of rows, which can often be made into that over the next frame.
struct Running {
    accumulator: Tally,
    rows: Range<usize>,
    result: Option<Value>,
}

pub struct Windows<'p> {
    input: Boxed<'p>,
    window: &'p Window,
    slots: &'p [Slot],
    partition: Option<Partition>,
    /// The slots of the first row of the next partition.
    upcoming: Option<Vec<Value>>,
    offsets: [Value; 2],
    running: Vec<Option<Running>>,
    /// `ntile` reads its argument once in each partition.
    tiles: Vec<Option<i64>>,
}

impl<'p> Windows<'p> {
    pub fn new(input: Boxed<'p>, window: &'p Window, slots: &'p [Slot]) -> Self {
        let (offsets, running, tiles) = Default::default();
        Self { input, window, slots, partition: None, upcoming: None, offsets, running, tiles }
    }

    /// Reads the partition whose first row is in the frame.
    fn read_partition(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<Partition> {
        let mut partition = Partition { rows: RowBuffer::new(cx.session), groups: Vec::new(), current: 0, group: 0 };
        let (mut own_keys, mut keys, mut order, mut row) = (Vec::new(), Vec::new(), None, Vec::new());
        eval_into(&self.window.partition_by, cx, frame, &mut own_keys)?;
        loop {
            eval_into(self.window.order_by.iter().map(|key| &key.expr), cx, frame, &mut keys)?;
            if order.as_ref() != Some(&keys) {
                partition.groups.push(partition.rows.len());
                order = Some(keys.clone());
            }
            row.clear();
            row.push(keys.first().cloned().into());
            frame.save(self.slots, &mut row);
            partition.rows.push(&row)?;
            if !self.input.next(cx, frame)? {
                break;
            }
            eval_into(&self.window.partition_by, cx, frame, &mut keys)?;
            if keys != own_keys {
                frame.save(self.slots, self.upcoming.insert(Vec::new()));
                break;
            }
        }
        self.running = self.window.calls.iter().map(|_| None).collect();
        self.tiles = vec![None; self.window.calls.len()];
        Ok(partition)
    }

    fn visit(&self, partition: &mut Partition, index: usize, frame: &mut Frame) -> Result<()> {
        frame.restore(self.slots, &partition.rows.get(index)?[1..]);
        Ok(())
    }

    fn value_at(
        &self,
        partition: &mut Partition,
        index: usize,
        expr: &Expr,
        cx: &Context,
        frame: &mut Frame,
    ) -> Result<Value> {
        self.visit(partition, index, frame)?;
        eval(expr, cx, frame)
    }

    fn function(
        &mut self,
        kind: Kind,
        number: usize,
        partition: &mut Partition,
        cx: &Context,
        frame: &mut Frame,
    ) -> Result<Value> {
        let (args, current, count) = (&self.window.calls[number].call.args, partition.current, partition.rows.len());
        let second = match args.get(usize::from(kind != Kind::Tile)) {
            Some(_) if let Some(tiles) = self.tiles[number] => tiles,
            Some(argument) => match eval(argument, cx, frame)? {
                Value::Int(value) => value,
                _ => return Ok(Value::Null),
            },
            None => 1,
        };
        Ok(match kind {
            Kind::RowNumber => (current + 1).into(),
            Kind::Rank => (partition.peers().start + 1).into(),
            Kind::DenseRank => (partition.group + 1).into(),
            Kind::PercentRank => (partition.peers().start as f64 / (count - 1).max(1) as f64).into(),
            Kind::CumulativeDistribution => (partition.peers().end as f64 / count as f64).into(),
            Kind::Tile if second <= 0 => {
                bail!(INVALID_ARGUMENT_FOR_NTILE_FUNCTION, "argument of ntile must be greater than zero")
            }
            Kind::Tile => {
                self.tiles[number] = Some(second);
                // The first tiles each take one of the rows that are left over.
                let (size, larger) = (count / second as usize, count % second as usize);
                (1 + if current < larger * (size + 1) { current / (size + 1) } else { (current - larger) / size })
                    .into()
            }
            Kind::Lag | Kind::Lead => {
                match current.checked_add_signed(if kind == Kind::Lag { -second } else { second } as isize) {
                    Some(index) if index < count => self.value_at(partition, index, &args[0], cx, frame)?,
                    _ => args.get(2).map_or(Ok(Value::Null), |default| eval(default, cx, frame))?,
                }
            }
            Kind::Nth if second <= 0 => {
                bail!(INVALID_ARGUMENT_FOR_NTH_VALUE_FUNCTION, "argument of nth_value must be greater than zero")
            }
            Kind::First | Kind::Last | Kind::Nth => {
                let [before, own, after] = partition.frame(self.window, &self.offsets, cx, frame)?;
                let mut rows = before.chain(own).chain(after);
                match if kind == Kind::Last { rows.next_back() } else { rows.nth(second as usize - 1) } {
                    Some(index) => self.value_at(partition, index, &args[0], cx, frame)?,
                    None => Value::Null,
                }
            }
        })
    }

    fn aggregate(
        &mut self,
        call: &Aggregate,
        number: usize,
        partition: &mut Partition,
        cx: &Context,
        frame: &mut Frame,
    ) -> Result<Value> {
        let [first, own, after] = partition.frame(self.window, &self.offsets, cx, frame)?;
        let is_whole = own.is_empty() && after.is_empty();
        let (earlier, mut arguments) = (self.running[number].take(), Vec::new());
        let mut read = |index, arguments: &mut Vec<Value>| {
            check()?;
            self.visit(partition, index, frame)?;
            if !passes(&call.filter, cx, frame)? {
                return Ok(false);
            }
            eval_into(&call.call.args, cx, frame, arguments).map(|()| !is_skipped(call, arguments))
        };
        let is_repeatable = || {
            call.call.args.iter().chain(&call.filter).all(|expr| volatility(expr, &cx.catalog) == Volatility::Immutable)
        };
        let mut earlier = earlier.filter(|earlier| {
            earlier.rows.end <= first.end
                && (earlier.rows.start == first.start || earlier.rows.contains(&first.start) && is_repeatable())
        });
        while let Some(running) = earlier.as_mut().filter(|running| running.rows.start < first.start) {
            (running.rows.start, running.result) = (running.rows.start + 1, None);
            if read(running.rows.start - 1, &mut arguments)? && !running.accumulator.retract(&arguments) {
                earlier = None;
            }
        }
        let fresh = || Running { accumulator: Tally::new(call, cx), rows: first.start..first.start, result: None };
        let mut running = earlier.unwrap_or_else(fresh);
        for index in (running.rows.end..first.end).chain(own).chain(after) {
            if read(index, &mut arguments)? {
                running.accumulator.update(call, cx, &arguments)?;
                running.result = None;
            }
        }
        let result = running.result.map_or_else(|| running.accumulator.finish(call, cx), Ok)?;
        self.running[number] =
            is_whole.then(|| Running { accumulator: running.accumulator, rows: first, result: Some(result.clone()) });
        Ok(result)
    }
}

impl<'p> Operator<'p> for Windows<'p> {
    fn start(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<()> {
        (self.partition, self.upcoming, self.offsets) = (None, None, offsets(self.window, cx, frame)?);
        self.input.start(cx, frame)
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        check()?;
        let mut partition = match self.partition.take() {
            Some(partition) if partition.current < partition.rows.len() => partition,
            Some(_) => {
                let Some(row) = self.upcoming.take() else { return Ok(false) };
                frame.restore(self.slots, &row);
                self.read_partition(cx, frame)?
            }
            None if self.input.next(cx, frame)? => self.read_partition(cx, frame)?,
            None => return Ok(false),
        };
        let current = partition.current;
        partition.group += usize::from(partition.peers().end == current);
        for (number, call) in self.window.calls.iter().enumerate() {
            self.visit(&mut partition, current, frame)?;
            frame[call.slot] = match call.call.builtin().map(|function| function.body) {
                Some(Body::Host(kind)) => {
                    self.function(FUNCTIONS[kind as usize].1, number, &mut partition, cx, frame)?
                }
                _ => self.aggregate(call, number, &mut partition, cx, frame)?,
            };
        }
        self.visit(&mut partition, current, frame)?;
        self.partition = Some(Partition { current: current + 1, ..partition });
        Ok(true)
    }
}
