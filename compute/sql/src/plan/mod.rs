//! What the executor runs.
//!
//! Operators do not pass rows to one another. Each writes its output to [`Slot`]s of the statement's one frame, where
//! every later expression finds it. Only an operator that holds rows back, such as a sort, copies them: it lists the
//! slots to keep. An operator that caches its input lists the outside slots that the input `depends_on`, and reads
//! the input again only when one of those has changed.

mod modify;
mod path;
mod prune;
mod slots;

use std::cell::Cell;
use std::sync::Arc;

use arcstr::ArcStr;
pub use modify::*;
pub use path::*;
pub use prune::{KeyTest, WantedKeys, bound_order};
use serde::{Deserialize, Serialize};
pub use slots::SlotSet;
use tarn_types::Oid;

use crate::catalog::{Attribute, Privileges, Relation};
use crate::expr::{Expr, Slot, SubqueryKind};
use crate::query::*;

#[derive(Debug)]
pub struct Plan {
    pub root: Node,
    pub command: Command,
    pub columns: Vec<Output>,
    /// False for a change without RETURNING.
    pub returns_rows: bool,
    pub slots: u32,
    pub subplans: Vec<Subplan>,
    pub ctes: Vec<CtePlan>,
    pub positions: Vec<Position>,
    pub requirements: Requirements,
    /// It was chosen by statistics, and so may be outgrown.
    pub estimated: bool,
    /// With constants in place of its parameters, it might use a partial or an expression index.
    pub prefers_constants: bool,
    /// With constants in place of its parameters, it might be better run by the columnar engine.
    pub may_be_large: bool,
    /// If either, and it has parameters: the query, to be planned again for their values.
    pub generic: Option<Stored<Query>>,
    /// How many times in a row that has shown it to be small.
    pub small_runs: Cell<u32>,
    /// The columnar engine runs some of it.
    pub is_offloaded: bool,
}

/// Where `WHERE CURRENT OF` finds the row that a cursor's last row came from.
#[derive(Debug)]
pub struct Position {
    pub table: Oid,
    pub row_id: Slot,
    pub table_oid: Slot,
}

/// What must hold each time before the plan runs.
#[derive(Debug, Default)]
pub struct Requirements {
    pub locks: Vec<(Oid, TableUse)>,
    pub accesses: Vec<Access>,
    pub routines: Vec<Oid>,
    /// How a read-only transaction would name what the plan does, if it may not.
    pub writes: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TableUse {
    Read,
    LockRows,
    Write,
}

/// A privilege that a role needs on a relation, or else on each of some columns.
#[derive(Clone, Debug)]
pub struct Access {
    pub relation: Oid,
    /// A view's owner. `None` is the current role.
    pub role: Option<Oid>,
    pub privilege: Privileges,
    /// If empty, the privilege on any one column will do.
    pub columns: Vec<Attribute>,
}

#[derive(Debug)]
pub struct Subplan {
    pub root: Node,
    pub kind: SubqueryKind,
    /// Over the root's output and the enclosing query.
    pub test: Expr,
    /// For `IN`: the values that the expression's arguments are looked up among, in place of `test`.
    pub hashed: Vec<Expr>,
    pub depends_on: Vec<Slot>,
    /// Whether an answer may be used again while `depends_on` is unchanged.
    pub repeatable: bool,
    pub alternative: Option<Alternative>,
}

/// For a hashed subplan, another that answers for one outer row at about this cost. It gives false for NULL.
#[derive(Clone, Copy, Debug)]
pub struct Alternative {
    pub index: u32,
    pub cost: f64,
}

#[derive(Debug)]
pub struct CtePlan {
    pub name: ArcStr,
    pub root: Node,
    pub slots: Vec<Slot>,
    pub depends_on: Vec<Slot>,
    /// It changes rows, so it runs to its end even if nothing reads it.
    pub modifies: bool,
}

#[derive(Debug)]
pub struct Node {
    pub op: Box<Op>,
    /// Estimates. A cost of one is reading a row in sequence.
    pub rows: f64,
    pub cost: f64,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a node already boxes its operator")]
pub enum Op {
    Values {
        slots: Vec<Slot>,
        rows: Vec<Vec<Expr>>,
    },
    Scan(Scan),
    /// Several functions advance together, the shorter padded with NULL. The ordinality, if any, is the last slot.
    Functions {
        name: ArcStr,
        calls: Vec<TableFunction>,
        columns: Vec<Output>,
        ordinality: bool,
    },
    Cte {
        index: usize,
        slots: Vec<Slot>,
    },
    /// The rows from the previous round of the recursive CTE with this id.
    Working {
        id: Slot,
        slots: Vec<Slot>,
    },
    Transition {
        new: bool,
        columns: Vec<(Attribute, Slot)>,
    },
    Filter {
        input: Node,
        condition: Expr,
    },
    /// Skips a partition that cannot pass the tests.
    Prune {
        input: Node,
        partition: Arc<Relation>,
        tests: Vec<Vec<KeyTest>>,
    },
    Project {
        input: Node,
        items: Vec<Computed>,
    },
    /// Each item is a call that returns a set. They advance together.
    Expand {
        input: Node,
        items: Vec<Computed>,
    },
    /// Starts `inner` again for each row of `outer`, whose slots it may read.
    NestedLoop {
        outer: Node,
        inner: Node,
        condition: Option<Expr>,
        keep_outer: bool,
        inner_slots: Vec<Slot>,
    },
    HashJoin(HashJoin),
    /// With `bound`, only that many of the first rows are needed.
    Sort {
        input: Node,
        keys: Vec<SortKey>,
        bound: Vec<Expr>,
        /// The input is already in order by this many of the keys.
        presorted: usize,
        slots: Vec<Slot>,
    },
    /// The first of each run of rows with equal keys.
    Unique {
        input: Node,
        keys: Vec<Expr>,
    },
    Aggregate {
        input: Node,
        grouping: Grouping,
        slots: Vec<Slot>,
    },
    /// The input is sorted by partition and then by the window's order.
    Window {
        input: Node,
        window: Window,
        slots: Vec<Slot>,
    },
    Limit {
        input: Node,
        offset: Option<Expr>,
        limit: Option<Expr>,
        ties: Vec<Expr>,
    },
    /// The inputs of this and the next two write to the same slots.
    Append {
        inputs: Vec<Node>,
    },
    SetOperation {
        operator: SetOperator,
        all: bool,
        left: Node,
        right: Node,
        slots: Vec<Slot>,
    },
    Recursive {
        id: Slot,
        all: bool,
        initial: Node,
        step: Node,
        slots: Vec<Slot>,
    },
    /// Locks each row. If a newer version is found, it replaces the old one and must pass `recheck`.
    Lock {
        input: Node,
        rows: Vec<(RowLock, RowSlots)>,
        recheck: Option<Expr>,
    },
    Modify(ModifyPlan),
    /// The columnar engine runs the input, which reads no slot from outside, and fills these slots.
    Columnar {
        input: Node,
        slots: Vec<Slot>,
    },
    /// Within that: the row executor runs the input, and gives the engine these slots.
    Feed {
        input: Node,
        slots: Vec<Slot>,
    },
}

/// Where a table's row is put.
#[derive(Clone, Debug)]
pub struct RowSlots {
    pub table: Arc<Relation>,
    /// By ascending attribute.
    pub columns: Vec<(Attribute, Slot)>,
    pub whole: Option<Slot>,
    pub row_id: Option<Slot>,
    pub table_oid: Option<Slot>,
}

#[derive(Debug)]
pub struct Scan {
    pub alias: ArcStr,
    pub row: RowSlots,
    pub path: Path,
}

/// Reads all of `build` and streams `probe` past it. Without keys, every pair is tried.
#[derive(Debug)]
pub struct HashJoin {
    pub probe: JoinSide,
    pub build: JoinSide,
    pub condition: Option<Expr>,
    pub output: JoinOutput,
    pub depends_on: Vec<Slot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JoinOutput {
    Pairs,
    /// Each probe row that has a match, once.
    Matched,
    /// Each probe row that has none.
    Unmatched,
}

#[derive(Debug)]
pub struct JoinSide {
    pub input: Node,
    pub keys: Vec<Expr>,
    /// Its rows that match nothing are returned too.
    pub keep: bool,
    pub slots: Vec<Slot>,
}

/// Defines the shared and the mutable form of listing a node's inputs.
macro_rules! inputs {
    ($name:ident, $iter:ident $(, $mutable:tt)?) => {
        pub fn $name(&$($mutable)? self) -> Vec<&$($mutable)? Node> {
            match &$($mutable)? *self.op {
                Op::Values { .. } | Op::Scan(_) | Op::Functions { .. } => Vec::new(),
                Op::Cte { .. } | Op::Working { .. } | Op::Transition { .. } => Vec::new(),
                Op::Filter { input, .. }
                | Op::Prune { input, .. }
                | Op::Project { input, .. }
                | Op::Expand { input, .. }
                | Op::Sort { input, .. }
                | Op::Unique { input, .. }
                | Op::Aggregate { input, .. }
                | Op::Window { input, .. }
                | Op::Limit { input, .. }
                | Op::Lock { input, .. }
                | Op::Columnar { input, .. }
                | Op::Feed { input, .. }
                | Op::Modify(ModifyPlan { input, .. }) => vec![input],
                Op::NestedLoop { outer: left, inner: right, .. }
                | Op::SetOperation { left, right, .. }
                | Op::Recursive { initial: left, step: right, .. } => vec![left, right],
                Op::HashJoin(join) => vec![&$($mutable)? join.probe.input, &$($mutable)? join.build.input],
                Op::Append { inputs } => inputs.$iter().collect(),
            }
        }
    };
}

impl Node {
    pub fn new(op: Op, rows: f64, cost: f64) -> Self {
        Self { op: Box::new(op), rows: rows.clamp(1.0, 1e30), cost: cost.min(1e40) }
    }

    /// One row with no columns.
    pub fn once() -> Self {
        Self::new(Op::Values { slots: Vec::new(), rows: vec![Vec::new()] }, 1.0, 0.0)
    }

    /// Puts an operator that keeps the number of rows on top of this one.
    #[must_use]
    pub fn under(self, cost_per_row: f64, op: impl FnOnce(Node) -> Op) -> Self {
        let (rows, cost) = (self.rows, self.cost + self.rows * cost_per_row);
        Self::new(op(self), rows, cost)
    }

    /// Moves the node out, leaving a placeholder.
    #[must_use]
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::once())
    }

    inputs!(inputs, iter);
    inputs!(inputs_mut, iter_mut, mut);
}

/// Whether an expression has one value for all the rows of a plan that reads no slot from outside, unless it is volatile.
pub fn is_fixed(expr: &Expr, subplans: &[Subplan]) -> bool {
    !expr.contains(&mut |part| match part {
        Expr::Column(..) | Expr::Operand(_) => true,
        Expr::Subplan { index, .. } => !subplans[*index as usize].depends_on.is_empty(),
        _ => false,
    })
}

impl Plan {
    /// The expression, if the plan does nothing but compute one.
    pub fn lone_expression(&self) -> Option<&Expr> {
        let Op::Project { input, items } = &*self.root.op else { return None };
        let is_once = matches!(&*input.op, Op::Values { slots, rows } if slots.is_empty() && rows.len() == 1);
        (is_once && items.len() == 1 && self.columns.len() == 1 && self.subplans.is_empty()).then(|| &items[0].expr)
    }
}

impl RowSlots {
    /// The same slots, filled from a partition, whose columns have the same names but their own attributes.
    #[must_use]
    pub fn of_partition(&self, partition: &Arc<Relation>) -> Self {
        let own = |&(attribute, slot): &(Attribute, Slot)| {
            Some((partition.column_named(&self.table.column(attribute).name)?.attribute, slot))
        };
        let mut columns: Vec<_> = self.columns.iter().filter_map(own).collect();
        columns.sort_unstable();
        Self { table: partition.clone(), columns, ..*self }
    }

    pub fn of(source: &Source, table: &Arc<Relation>) -> Self {
        let columns = source.columns.iter().filter_map(|column| Some((column.origin?.1, column.slot))).collect();
        let (row_id, table_oid) = (Some(source.row_id()), Some(source.table_oid()));
        Self { table: table.clone(), columns, whole: Some(source.row), row_id, table_oid }
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.columns.iter().map(|column| column.1).chain(self.whole).chain(self.row_id).chain(self.table_oid)
    }

    /// Forgets the slots that nothing reads.
    pub fn retain(&mut self, needed: &SlotSet) {
        self.columns.retain(|column| needed.contains(column.1));
        for slot in [&mut self.whole, &mut self.row_id, &mut self.table_oid] {
            *slot = slot.filter(|slot| needed.contains(*slot));
        }
    }
}
