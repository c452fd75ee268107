//! Turns a bound query into a plan.
//!
//! `rewrite` first expands views, applies policies and defaults, merges simple subqueries into their parents, and
//! notes what the statement must lock and be allowed. `query` then builds operators, with `join` choosing the order
//! of tables and `access` the way into each. Last, `finish` drops whatever nothing reads.

mod access;
mod defaults;
mod finish;
mod fold;
mod from;
mod join;
mod modify;
mod policy;
mod properties;
mod pull_up;
mod query;
mod restriction;
mod rewrite;
mod selectivity;
mod semijoin;
mod source;
mod subplan;
mod target;

use std::sync::Arc;

pub use defaults::column_default;
use foldhash::HashMap;
pub use properties::volatility;
pub use selectivity::{ColumnStatistics, TableStatistics};
use tarn_types::{Oid, Result, Value};

use crate::Environment;
use crate::catalog::{Attribute, Catalog, Relation};
use crate::expr::{Expr, Slot};
use crate::plan::{CtePlan, Plan, Position, Requirements, SlotSet, Subplan};
use crate::query::{Body, Query, Stored};

/// What planning needs beyond what binding does.
pub trait Planning: Environment {
    /// The value of an expression over constants.
    fn evaluate(&self, expr: &Expr) -> Result<Value>;

    /// For a relation that is not partitioned.
    fn statistics(&self, table: &Arc<Relation>) -> Arc<TableStatistics>;

    fn current_role(&self) -> Oid;

    fn has_privileges_of(&self, role: Oid, other: Oid) -> bool;

    fn bypasses_row_security(&self, role: Oid) -> bool;

    /// A boolean setting.
    fn is_on(&self, setting: &str) -> bool;
}

pub fn plan(env: &dyn Planning, statement: Stored<Query>) -> Result<Plan> {
    let Stored { tree: mut query, slots } = statement;
    let mut planner = Planner { env, catalog: env.catalog(), state: State { slots, ..State::default() } };
    planner.note_uses(&mut query);
    planner.rewrite(&mut query, None)?;
    let (command, columns, positions) = (query.command(), query.columns.clone(), positions(&query));
    let returns_rows = !matches!(&query.body, Body::Modify(modify) if modify.returning.is_none());
    let mut root = planner.query(query)?;
    let located = positions.iter().flat_map(|position| [position.row_id, position.table_oid]);
    planner.finish(&mut root, &columns.iter().map(|column| column.slot).chain(located).collect())?;
    let State { slots, subplans, ctes, mut requirements, estimated, prefers_constants, .. } = planner.state;
    // In one order, strongest first, so that two statements never wait for each other's tables.
    requirements.locks.sort_unstable_by_key(|&(table, usage)| (table, std::cmp::Reverse(usage)));
    requirements.locks.dedup_by_key(|lock| lock.0);
    Ok(Plan {
        root,
        command,
        columns,
        returns_rows,
        slots,
        subplans,
        ctes,
        positions,
        requirements,
        estimated,
        prefers_constants,
        generic: None,
    })
}

/// The tables whose rows a cursor over this query can be positioned on.
fn positions(query: &Query) -> Vec<Position> {
    let Some(select) = query.select() else { return Vec::new() };
    let is_plain = query.order_by.is_empty() && select.check_lockable(crate::query::LockStrength::Update).is_ok();
    let mut positions = Vec::new();
    for item in &select.from {
        item.each_source(&mut |source| {
            let is_locked = select.locks.iter().any(|lock| lock.source == source.row);
            if let Some(table) = source.relation().filter(|_| is_locked || is_plain && select.locks.is_empty()) {
                positions.push(Position { table, row_id: source.row_id(), table_oid: source.table_oid() });
            }
        });
    }
    positions
}

struct Planner<'a> {
    env: &'a dyn Planning,
    catalog: &'a Catalog,
    state: State,
}

#[derive(Default)]
struct State {
    slots: u32,
    requirements: Requirements,
    subplans: Vec<Subplan>,
    ctes: Vec<CtePlan>,
    cte_indexes: HashMap<Slot, usize>,
    /// CTEs on their way to the one place that reads them.
    inlined: HashMap<Slot, Query>,
    /// The slots that some expression reads.
    used: SlotSet,
    /// By a source's `row` slot: what its rows must satisfy before anything else may see them.
    guards: HashMap<Slot, Vec<Expr>>,
    /// The `row` slots of views that are security barriers.
    barriers: SlotSet,
    /// By the target's `row` slot.
    changes: HashMap<Slot, target::Change>,
    /// The views and the tables with policies that are being expanded.
    expanding: Vec<Oid>,
    /// The table column that each slot holds, for statistics.
    origins: HashMap<Slot, (Arc<Relation>, Attribute)>,
    statistics: HashMap<Oid, Arc<TableStatistics>>,
    estimated: bool,
    prefers_constants: bool,
}

impl Planner<'_> {
    fn new_slot(&mut self) -> Slot {
        self.state.slots += 1;
        Slot(self.state.slots - 1)
    }

    /// A copy of a stored tree with slots of this statement.
    fn instantiate<T: crate::walk::Walk + Clone>(&mut self, stored: &Stored<T>) -> T {
        let mut tree = stored.tree.clone();
        tree.shift_slots(self.state.slots);
        self.state.slots += stored.slots;
        tree
    }
}
