//! Turns a bound query into a plan.
//!
//! `rewrite` first expands views, applies policies and defaults, merges simple subqueries into their parents, and
//! notes what the statement must lock and be allowed. `query` then builds operators, with `join` choosing the order
//! of tables and `access` the way into each. Last, `finish` drops whatever nothing reads.
//!
//! A large query is planned a second time for the columnar engine, with whole-table scans, hash joins and its subqueries
//! `decorrelate`d. `offload` marks what the engine can run of that, and the cheaper of the two plans is kept.

mod access;
mod decorrelate;
mod defaults;
mod finish;
mod fold;
mod from;
mod join;
mod modify;
mod offload;
mod policy;
mod properties;
mod pull_up;
mod query;
mod restriction;
mod rewrite;
mod search;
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
use crate::plan::{CtePlan, JoinOutput, Node, Op, Plan, Position, Requirements, SlotSet, Subplan};
use crate::query::{Body, Command, Query, Stored};
use crate::walk::{Item, Walk};

/// Below this cost, a plan is not worth making a second time.
const LEAST_COLUMNAR_WORK: f64 = 30_000.0;

/// The setting `tarn.executor`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Executor {
    #[default]
    Auto,
    Row,
    Columnar,
}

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

    fn executor(&self) -> Executor;
}

pub fn plan(env: &dyn Planning, mut statement: Stored<Query>) -> Result<Plan> {
    let (executor, mut reads_table, mut has_parameters) = (env.executor(), false, false);
    let mut is_eligible =
        executor != Executor::Row && matches!(statement.tree.command(), Command::Select | Command::Insert);
    if is_eligible {
        statement.tree.walk(&mut |item| match item {
            Item::Expr(expr) => has_parameters |= matches!(expr, Expr::Param(..)),
            // Rows that are locked or changed are checked again one at a time, which needs their conditions as written.
            Item::Query(query) if is_locking(query) => is_eligible = false,
            Item::Query(query) => query.select().iter().flat_map(|select| &select.from).for_each(|item| {
                item.each_source(&mut |source| reads_table |= source.relation().is_some());
            }),
            Item::Source(_) | Item::Slot(_) => {}
        });
    }
    let spare = (is_eligible && reads_table).then(|| statement.clone());
    let mut by_rows = plan_for(env, statement, Executor::Row)?;
    let Some(spare) = spare else { return Ok(Plan { may_be_large: false, ..by_rows }) };
    if executor == Executor::Columnar {
        by_rows.may_be_large = false;
        return plan_for(env, spare, executor)
            .map(|by_columns| if by_columns.is_offloaded { by_columns } else { by_rows });
    }
    let is_plain = by_rows.ctes.is_empty() && by_rows.subplans.is_empty() && offload::is_plain_read(&by_rows.root);
    let work = offload::work(&by_rows);
    by_rows.may_be_large = has_parameters && (by_rows.may_be_large || work >= LEAST_COLUMNAR_WORK);
    if has_parameters || work < LEAST_COLUMNAR_WORK || is_plain {
        return Ok(by_rows);
    }
    let by_columns = plan_for(env, spare, executor)?;
    Ok(if by_columns.is_offloaded && offload::work(&by_columns) < work { by_columns } else { by_rows })
}

fn is_locking(query: &Query) -> bool {
    match &query.body {
        Body::Select(select) => !select.locks.is_empty(),
        Body::Modify(modify) => modify.command != Command::Insert,
        Body::Values(_) | Body::SetOperation(_) => false,
    }
}

fn any_node(node: &Node, test: &impl Fn(&Op) -> bool) -> bool {
    test(&node.op) || node.inputs().into_iter().any(|input| any_node(input, test))
}

fn plan_for(env: &dyn Planning, statement: Stored<Query>, executor: Executor) -> Result<Plan> {
    let Stored { tree: mut query, slots } = statement;
    let mut planner = Planner { env, catalog: env.catalog(), state: State { slots, executor, ..State::default() } };
    planner.note_uses(&mut query);
    planner.rewrite(&mut query, None)?;
    let for_columns = executor != Executor::Row && planner.admit_columns(&mut query);
    let (command, columns, positions) = (query.command(), query.columns.clone(), positions(&query));
    let returns_rows = !matches!(&query.body, Body::Modify(modify) if modify.returning.is_none());
    let mut root = planner.query(query)?;
    let located = positions.iter().flat_map(|position| [position.row_id, position.table_oid]);
    let needed = columns.iter().map(|column| column.slot).chain(located).collect();
    planner.finish(&mut root, &needed)?;
    let is_offloaded = for_columns && planner.offload_all(&mut root, &needed)?;
    // Without its parameters' values, an estimate of how much of a table it reads may be far too low.
    let may_be_large = planner.state.statistics.values().any(|table| table.rows >= LEAST_COLUMNAR_WORK);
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
        may_be_large,
        generic: None,
        small_runs: Default::default(),
        is_offloaded,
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
    executor: Executor,
    /// The query being planned may go to the columnar engine: it runs once, and reads no slot from outside.
    for_columns: bool,
    /// Something in the statement is volatile. Known only when planning for the columnar engine.
    is_volatile: bool,
    /// By the `row` slot of a source that stands for a subquery.
    join_outputs: HashMap<Slot, JoinOutput>,
}

impl Planner<'_> {
    /// Looks at a statement whose views are expanded, and turns on planning for the columnar engine if it may be.
    fn admit_columns(&mut self, query: &mut Query) -> bool {
        let mut is_eligible = true;
        let mut look = |item: Item| match item {
            Item::Query(query) => is_eligible &= !is_locking(query),
            Item::Expr(expr) => self.state.is_volatile |= properties::is_itself_volatile(expr, self.catalog),
            Item::Source(_) | Item::Slot(_) => {}
        };
        query.walk(&mut look);
        self.state.guards.values_mut().for_each(|guards| guards.walk(&mut look));
        self.state.for_columns = is_eligible;
        is_eligible
    }

    /// Returns whether the columnar engine got anything.
    fn offload_all(&mut self, root: &mut Node, needed: &SlotSet) -> Result<bool> {
        let mut is_offloaded = false;
        let mut offload = |planner: &Self, node: &mut Node, needed: &SlotSet| {
            planner.offload(node);
            is_offloaded |= any_node(node, &|op| matches!(op, Op::Columnar { .. }));
            planner.finish(node, needed).map(drop)
        };
        for index in 0..self.state.ctes.len() {
            if self.state.ctes[index].depends_on.is_empty() {
                let mut node = self.state.ctes[index].root.take();
                offload(self, &mut node, &self.state.ctes[index].slots.iter().copied().collect())?;
                self.state.ctes[index].root = node;
            }
        }
        for index in 0..self.state.subplans.len() {
            if self.state.subplans[index].depends_on.is_empty() {
                let mut node = self.state.subplans[index].root.take();
                let Subplan { test, hashed, .. } = &self.state.subplans[index];
                offload(self, &mut node, &self.reads_all(hashed.iter().chain([test])))?;
                self.state.subplans[index].root = node;
            }
        }
        offload(self, root, needed)?;
        Ok(is_offloaded)
    }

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
