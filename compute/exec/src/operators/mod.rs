//! The operators of a plan. Each leaves its current row in the frame's slots.
//!
//! An operator may count on its slots being as it left them when it is asked for the next row. So one that reads ahead
//! and then writes over its input's slots puts them back before it reads on.

mod accumulate;
mod aggregate;
mod cte;
mod functions;
mod hash_join;
mod lock;
mod meter;
mod ranked;
mod scan;
mod set_operation;
mod simple;
mod sort;
mod window;
mod window_frame;

pub use accumulate::{directions, is_skipped};
pub use cte::{CteState, finish_changing_ctes};
pub use lock::{Locked, lock_row};
pub use meter::{Meters, Reading};
pub use simple::may_pass;
use tarn_sql::plan::{Node, Op, Path};
use tarn_types::Result;
pub use window::declare_window_functions;

use crate::Context;
use crate::analytics::Offloaded;
use crate::eval::Frame;

pub trait Operator<'p> {
    /// Begins, or begins again.
    fn start(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<()>;

    /// Moves to the next row. After it has returned false it is not called until the next `start`.
    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool>;
}

pub type Boxed<'p> = Box<dyn Operator<'p> + 'p>;

pub fn build<'p>(node: &'p Node, frame: &Frame<'p>) -> Boxed<'p> {
    let of = |input| build(input, frame);
    let operator: Boxed = match &*node.op {
        Op::Values { slots, rows } => Box::new(simple::Values { slots, rows, position: 0 }),
        Op::Scan(scan) if let Path::Ranked(path) = &scan.path => {
            Box::new(ranked::Ranking::new(scan, path, frame.meters.as_ref().map(|meters| meters.fetches(node))))
        }
        Op::Scan(scan) => scan::build(scan),
        Op::Functions { calls, columns, ordinality, .. } => {
            Box::new(functions::Functions::new(calls, columns, *ordinality))
        }
        Op::Cte { index, slots } => Box::new(cte::Reader { index: *index, slots, position: 0 }),
        Op::Working { id, slots } => Box::new(cte::Working { id: *id, slots, position: 0 }),
        Op::Transition { new, columns } => Box::new(cte::Transition { new: *new, columns, position: 0 }),
        Op::Filter { input, condition } => Box::new(simple::Filter { input: of(input), condition }),
        Op::Prune { input, partition, tests } => {
            Box::new(simple::Prune { input: of(input), partition, tests, is_open: false })
        }
        Op::Project { input, items } if items.is_empty() => return of(input),
        Op::Project { input, items } => Box::new(simple::Project { input: of(input), items }),
        Op::Expand { input, items } => Box::new(functions::Expand { input: of(input), items, sets: Vec::new() }),
        Op::NestedLoop { outer, inner, condition, keep_outer, inner_slots } => Box::new(simple::NestedLoop {
            outer: of(outer),
            inner: of(inner),
            condition,
            padding: keep_outer.then_some(inner_slots),
            matched: None,
        }),
        Op::HashJoin(join) => Box::new(hash_join::Join::new(join, of(&join.probe.input), of(&join.build.input))),
        Op::Sort { input, keys, presorted, bound, slots } => {
            Box::new(sort::Sort::new(of(input), keys, *presorted, bound, slots))
        }
        Op::Unique { input, keys } => {
            Box::new(simple::Unique { input: of(input), keys, previous: None, current: Vec::new() })
        }
        Op::Aggregate { input, grouping, slots } => Box::new(aggregate::Aggregator::new(of(input), grouping, slots)),
        Op::Window { input, window, slots } => Box::new(window::Windows::new(of(input), window, slots)),
        Op::Limit { input, offset, limit, ties } => {
            Box::new(simple::Limit { input: of(input), offset, limit, ties, skip: 0, left: 0, last: None })
        }
        Op::Append { inputs } => Box::new(simple::Append { inputs: inputs.iter().map(of).collect(), position: 0 }),
        Op::SetOperation { operator, all, left, right, slots } => {
            Box::new(set_operation::SetOperation::new([of(left), of(right)], *operator, *all, slots))
        }
        Op::Recursive { id, all, initial, step, slots } => {
            Box::new(cte::Recursive::new(*id, *all, [of(initial), of(step)], slots))
        }
        Op::Lock { input, rows, recheck } => Box::new(lock::Lock { input: of(input), rows, recheck }),
        Op::Modify(plan) => Box::new(crate::modify::Modify::new(plan, of(&plan.input))),
        Op::Columnar { input, slots } => Box::new(Offloaded::new(input, slots)),
        Op::Feed { input, .. } => return of(input),
    };
    match &frame.meters {
        Some(meters) => meters.wrap(node, operator),
        None => operator,
    }
}
