//! Plans one item of FROM under the conditions that concern it.

use std::sync::Arc;

use foldhash::HashMap;
use tarn_types::Result;

use super::Planner;
use super::access::Wanted;
use super::properties::{provided_by, substitute};
use super::pull_up::whole_row;
use super::query::{ROWS_PER_SET, first_rows, project};
use super::restriction::over_slots;
use crate::catalog::Relation;
use crate::expr::{Expr, Slot};
use crate::plan::{HashJoin, JoinOutput, JoinSide, KeyTest, Node, Op, RowSlots, SlotSet, TableUse, WantedKeys};
use crate::query::*;

/// A condition grows with each query that it is pushed into, which must not go on without bound.
const MAX_PUSHED_PARTS: usize = 2000;
const WORKING_ROWS: f64 = 10.0;

pub(super) struct Scanned {
    pub node: Node,
    pub is_ordered: bool,
    /// The slots whose values lead to the rows.
    pub probes: SlotSet,
    /// It reads only part of the table.
    pub is_selective: bool,
}

impl Planner<'_> {
    pub(super) fn source(
        &mut self,
        mut source: Source,
        mut conditions: Vec<Expr>,
        wanted: Option<&Wanted>,
    ) -> Result<(Node, bool)> {
        let own = provided_by(&source);
        if source.relation().is_some() {
            let scanned = self.relation(&source, conditions.clone(), wanted)?;
            if scanned.is_selective
                || scanned.is_ordered
                || !conditions.iter().any(|condition| self.outer_key(condition, &own).is_some())
            {
                return Ok((scanned.node, scanned.is_ordered));
            }
        }
        let is_barrier = self.state.barriers.contains(source.row);
        if let SourceKind::Subquery(query) = &mut source.kind {
            conditions.retain(|condition| {
                !(self.can_push(condition, source.row, is_barrier) && self.push_down(query, condition))
            });
        }
        let correlated: Vec<Expr> =
            conditions.extract_if(.., |condition| !self.reads(condition).is_subset(&own)).collect();
        let node = match source.relation() {
            Some(_) => self.relation(&source, conditions, None)?.node,
            None => {
                let mut whole = self.whole_row(&source);
                // A view that is being changed has no row ids, but MERGE must tell its rows from an outer join's padding.
                if let Some(change) = self.state.changes.get(&source.row) {
                    let place = [(source.row_id(), 0), (source.table_oid(), change.target.table.oid)];
                    whole.extend(
                        place.map(|(slot, value)| Computed { slot, expr: Expr::constant(value, tarn_types::oid::OID) }),
                    );
                }
                let guards = self.guards(&source)?;
                let node = project(self.derived(source)?, whole);
                self.filter(node, [guards, conditions].concat())
            }
        };
        Ok((self.hashed_for_outer_rows(node, correlated, &own), false))
    }

    fn whole_row(&self, source: &Source) -> Vec<Computed> {
        self.state
            .used
            .contains(source.row)
            .then(|| Computed { slot: source.row, expr: whole_row(source) })
            .into_iter()
            .collect()
    }

    pub(super) fn guards(&mut self, source: &Source) -> Result<Vec<Expr>> {
        let mut terms = Vec::new();
        for mut guard in self.state.guards.get(&source.row).cloned().unwrap_or_default() {
            super::semijoin::mark_conditions(&mut guard);
            self.prepare(&mut guard)?;
            guard.into_conjuncts(&mut terms);
        }
        Ok(terms)
    }

    fn derived(&mut self, source: Source) -> Result<Node> {
        let slots: Vec<Slot> = source.columns.iter().map(|column| column.slot).collect();
        Ok(match source.kind {
            SourceKind::Subquery(query) => self.query(*query)?,
            SourceKind::Functions { calls, ordinality } => {
                let rows = if calls.iter().any(|call| call.expr.returns_set()) { ROWS_PER_SET } else { 1.0 };
                Node::new(Op::Functions { name: source.name, calls, columns: source.columns, ordinality }, rows, rows)
            }
            SourceKind::Cte { id, working: true, .. } => {
                Node::new(Op::Working { id, slots }, WORKING_ROWS, WORKING_ROWS)
            }
            SourceKind::Cte { id, .. } => {
                let index = *self.state.cte_indexes.get(&id).ok_or_else(crate::ast::malformed)?;
                let rows = self.state.ctes[index].root.rows;
                Node::new(Op::Cte { index, slots }, rows, 0.5 * rows)
            }
            SourceKind::Transition { new } => {
                let columns =
                    source.columns.iter().filter_map(|column| Some((column.origin?.1, column.slot))).collect();
                Node::new(Op::Transition { new, columns }, ROWS_PER_SET, ROWS_PER_SET)
            }
            SourceKind::Relation { .. } => return Err(crate::ast::malformed()),
        })
    }

    /// If a condition equates something of an enclosing query with something of this source, those two.
    fn outer_key<'e>(&self, condition: &'e Expr, own: &SlotSet) -> Option<(&'e Expr, &'e Expr)> {
        self.key_pair(condition, &self.reads(condition).without(own), own)
    }

    /// A correlated subquery runs for each outer row. Without an index, it hashes its source once and probes that.
    fn hashed_for_outer_rows(&mut self, input: Node, mut conditions: Vec<Expr>, own: &SlotSet) -> Node {
        let pairs = conditions.iter().filter_map(|condition| self.outer_key(condition, own));
        let (outer_keys, keys): (Vec<Expr>, Vec<Expr>) =
            pairs.map(|(outer, inner)| (outer.clone(), inner.clone())).unzip();
        if keys.is_empty() {
            return self.filter(input, conditions);
        }
        let rows = input.rows * self.selectivity_of_all(conditions.iter());
        conditions.retain(|condition| self.outer_key(condition, own).is_none());
        let probe = JoinSide { input: Node::once(), keys: outer_keys, keep: false, slots: Vec::new() };
        let build = JoinSide { input, keys, keep: false, slots: Vec::new() };
        let (condition, output) = (Expr::all(conditions), JoinOutput::Pairs);
        Node::new(Op::HashJoin(HashJoin { probe, build, condition, output, depends_on: Vec::new() }), rows, rows + 1.0)
    }

    /// Only comparisons, which cannot fail or leak, may see the rows that a security barrier hides.
    fn can_push(&self, condition: &Expr, row: Slot, is_barrier: bool) -> bool {
        !self.is_volatile(condition)
            && !condition.contains(&mut |part| match part {
                Expr::Subplan { .. } => true,
                Expr::Column(slot, _) => *slot == row,
                Expr::Call(call) => is_barrier && call.comparison().is_none(),
                Expr::Const(_) | Expr::Param(..) => false,
                _ => is_barrier,
            })
    }

    /// Moves a condition on a query's columns inside it, if that gives the same rows.
    fn push_down(&self, query: &mut Query, condition: &Expr) -> bool {
        if query.limit.is_some() || query.offset.is_some() || self.env.check_interrupts().is_err() {
            return false;
        }
        match &mut query.body {
            Body::Select(select) => self.push_into_select(select, condition),
            // The inputs only get a head start: the condition is still checked outside.
            Body::SetOperation(operation) if operation.operator == SetOperator::Union && operation.all => {
                for input in [&mut operation.left, &mut operation.right] {
                    let mut inner = condition.clone();
                    substitute(
                        &mut inner,
                        &query.columns.iter().map(|column| column.slot).zip(input.values.iter().cloned()).collect(),
                    );
                    self.push_down(&mut input.query, &inner);
                }
                false
            }
            _ => false,
        }
    }

    fn push_into_select(&self, select: &mut Select, condition: &Expr) -> bool {
        let read = self.reads(condition);
        let mut definitions = HashMap::default();
        for target in select.targets.iter_mut().filter(|target| read.contains(target.slot)) {
            let is_shared_by_peers = select
                .windows
                .iter()
                .all(|window| window.calls.is_empty() || window.partition_by.contains(&target.expr));
            let is_kept =
                !matches!(&select.distinct, Distinct::On(keys) if !keys.iter().any(|key| key.expr == target.column()));
            let has_subquery = target.expr.contains(&mut |part| matches!(part, Expr::Subquery(_)));
            if !is_shared_by_peers
                || !is_kept
                || has_subquery
                || target.expr.returns_set()
                || self.is_volatile(&target.expr)
            {
                return false;
            }
            definitions.insert(target.slot, target.expr.clone());
        }
        let mut inner = condition.clone();
        substitute(&mut inner, &definitions);
        let mut parts = 0;
        inner.each(&mut |_| parts += 1);
        if parts > MAX_PUSHED_PARTS {
            return false;
        }
        let mut clause = &mut select.filter;
        if let Some(grouping) = &mut select.grouping {
            let results: SlotSet = grouping
                .aggregates
                .iter()
                .map(|aggregate| aggregate.slot)
                .chain(grouping.masks.iter().map(|mask| mask.0))
                .collect();
            let is_plain = |key: &Computed| matches!(key.expr, Expr::Column(..));
            if grouping.sets.len() == 1
                && !grouping.keys.is_empty()
                && grouping.keys.iter().all(is_plain)
                && !self.reads(&inner).intersects(&results)
            {
                substitute(&mut inner, &grouping.keys.iter().map(|key| (key.slot, key.expr.clone())).collect());
            } else {
                clause = &mut select.having;
            }
        }
        *clause = Expr::all(clause.take().into_iter().chain([inner]).collect());
        true
    }

    /// A stored relation, with its partitions if it has any.
    pub(super) fn relation(
        &mut self,
        source: &Source,
        conditions: Vec<Expr>,
        wanted: Option<&Wanted>,
    ) -> Result<Scanned> {
        let SourceKind::Relation { oid, only } = source.kind else { return Err(crate::ast::malformed()) };
        let table = self.catalog.relation(oid)?;
        let conditions = [self.guards(source)?, conditions].concat();
        let row = RowSlots { whole: None, ..RowSlots::of(source, table) };
        if only && table.partition_key.is_some() {
            return Ok(append(Vec::new()));
        }
        self.scan_tree(source, row, &conditions, wanted)
    }

    fn scan_tree(
        &mut self,
        source: &Source,
        row: RowSlots,
        conditions: &[Expr],
        wanted: Option<&Wanted>,
    ) -> Result<Scanned> {
        let Some(key) = &row.table.partition_key else {
            // Of several partitions, the last one planned speaks for all in joins.
            self.state
                .origins
                .extend(row.columns.iter().map(|(attribute, slot)| (*slot, (row.table.clone(), *attribute))));
            return self.scan(source, row, self.whole_row(source), conditions, wanted);
        };
        let restrictions = self.restrictions(conditions, &provided_by(source));
        let tests_of = |column: &Expr| {
            let column = over_slots(column, &row);
            let own = restrictions.iter().filter(|found| found.key == column.unlabelled());
            own.filter_map(|found| found.limit.as_test()).collect::<Vec<_>>()
        };
        let tests: Vec<_> = key.keys.iter().map(tests_of).collect();
        let known = |test: &KeyTest| Some((test.comparison, test.constants()?.into_iter().cloned().collect()));
        let keys = WantedKeys::new(&tests.iter().map(|own| own.iter().filter_map(known).collect()).collect::<Vec<_>>());
        let is_settled = tests.iter().flatten().all(|test| test.constants().is_some());
        let mut partitions: Vec<&Arc<Relation>> = self.catalog.partitions(row.table.oid).collect();
        partitions.sort_by(|a, b| crate::plan::bound_order(a, b));
        let usage =
            self.state.requirements.locks.iter().filter(|lock| lock.0 == row.table.oid).map(|lock| lock.1).max();
        let mut parts = Vec::new();
        for partition in partitions {
            self.env.check_interrupts()?;
            if !keys.may_be_in(self.catalog, partition) {
                continue;
            }
            self.state.requirements.locks.push((partition.oid, usage.unwrap_or(TableUse::Read)));
            // Under a LIMIT, the first rows of each partition are enough for the sort above.
            let wanted = wanted.filter(|wanted| wanted.limit.is_some());
            let mut part = self.scan_tree(source, row.of_partition(partition), conditions, wanted)?;
            if let Some(wanted) = wanted.filter(|_| part.is_ordered) {
                part.node = first_rows(part.node, wanted);
            }
            if !is_settled {
                part.node = part.node.under(0.0, |input| Op::Prune {
                    input,
                    partition: partition.clone(),
                    tests: tests.clone(),
                });
            }
            parts.push(part);
        }
        Ok(append(parts))
    }
}

fn append(parts: Vec<Scanned>) -> Scanned {
    let is_selective = parts.iter().all(|part| part.is_selective);
    let probes = parts.iter().fold(SlotSet::default(), |all, part| all.union(&part.probes));
    let (rows, cost) = parts.iter().fold((0.0, 0.0), |sum, part| (sum.0 + part.node.rows, sum.1 + part.node.cost));
    let inputs = parts.into_iter().map(|part| part.node).collect();
    Scanned { node: Node::new(Op::Append { inputs }, rows, cost), is_ordered: false, probes, is_selective }
}
