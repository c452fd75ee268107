//! Stacks the operators of one query: FROM, grouping, windows, sorting, locking, DISTINCT and LIMIT.

use tarn_types::{Result, Value, bail};

use super::Planner;
use super::access::Wanted;
use super::from::Group;
use super::properties::{conjuncts, free_slots, own_exprs};
use super::semijoin::mark_conditions;
use crate::bind::Binder;
use crate::catalog::RelationKind;
use crate::expr::{Callee, Expr, Slot, Test};
use crate::plan::{Node, Op, Path, Ranked, RowSlots, Scan};
use crate::query::*;

/// How many rows a LIMIT is assumed to want when its value is not yet known.
const UNKNOWN_LIMIT: f64 = 100.0;
const MAX_PRESORTED_KEYS: usize = 3;
pub(super) const ROWS_PER_SET: f64 = 100.0;

impl Planner<'_> {
    pub(super) fn query(&mut self, mut query: Query) -> Result<Node> {
        let outer = self.state.for_columns;
        self.state.for_columns = outer && free_slots(&mut query).is_empty();
        let node = self.stack(query);
        self.state.for_columns = outer;
        node
    }

    fn stack(&mut self, mut query: Query) -> Result<Node> {
        self.env.check_interrupts()?;
        std::mem::take(&mut query.with).into_iter().try_for_each(|cte| self.cte(cte))?;
        if let (true, Body::Select(select)) = (self.state.for_columns, &mut query.body) {
            self.decorrelate(select);
        }
        match &mut query.body {
            Body::Select(select) => select.filter.iter_mut().for_each(mark_conditions),
            Body::Modify(modify) => modify.filter.iter_mut().for_each(mark_conditions),
            Body::Values(_) | Body::SetOperation(_) => {}
        }
        own_exprs(&mut query).into_iter().try_for_each(|expr| self.prepare(expr))?;
        let Query { body, columns, order_by, offset, limit, with_ties, .. } = query;
        let slots: Vec<Slot> = columns.iter().map(|column| column.slot).collect();
        let bound: Vec<Expr> = limit.iter().chain(&offset).filter(|_| limit.is_some() && !with_ties).cloned().collect();
        let node = match body {
            Body::Select(select) => self.select(*select, &order_by, &bound)?,
            Body::Values(rows) => {
                let count = rows.len() as f64;
                Node::new(Op::Values { slots, rows }, count, count * 0.1)
            }
            Body::SetOperation(operation) => {
                sort(self.set_operation(*operation, &columns)?, order_by.clone(), bound.clone())
            }
            Body::Modify(modify) => self.modify(*modify)?,
        };
        if limit.is_none() && offset.is_none() {
            return Ok(node);
        }
        let ties = order_by.iter().filter(|_| with_ties).map(|key| key.expr.clone()).collect();
        let (rows, ranking) = (node.rows.min(rows_wanted(&bound)), ranking(&node).map(|path| path.is_approximate));
        let cost = if ranking.is_some() { node.cost * rows / node.rows } else { node.cost };
        let first = Node::new(Op::Limit { input: node, offset, limit, ties }, rows, cost);
        // An approximate search finds some rows later than it should.
        Ok(if ranking == Some(true) { sort(first, order_by, Vec::new()) } else { first })
    }

    pub(super) fn set_input(&mut self, input: SetInput, slots: &[Slot]) -> Result<Node> {
        let items: Vec<_> = slots.iter().zip(input.values).map(|(slot, expr)| Computed { slot: *slot, expr }).collect();
        let node = self.query(input.query)?;
        self.inherit_origins(&items);
        Ok(project(node, items))
    }

    fn set_operation(&mut self, operation: SetOperation, columns: &[Output]) -> Result<Node> {
        let SetOperation { operator, all, left, right } = operation;
        let slots: Vec<Slot> = columns.iter().map(|column| column.slot).collect();
        let (left, right) = (self.set_input(left, &slots)?, self.set_input(right, &slots)?);
        let (left_rows, both_rows, cost) = (left.rows, left.rows + right.rows, left.cost + right.cost);
        let keys = || columns.iter().map(|column| Computed { slot: column.slot, expr: column.expr() }).collect();
        if operator != SetOperator::Union {
            // The row executor then has fewer rows to compare.
            let is_reduced = self.state.for_columns && !all;
            let [left, right] =
                [left, right].map(|input| if is_reduced { self.distinct(input, keys()) } else { input });
            let cost = if is_reduced { left.cost + right.cost + left.rows + right.rows - both_rows } else { cost };
            return Ok(Node::new(Op::SetOperation { operator, all, left, right, slots }, left_rows, cost + both_rows));
        }
        let both = Node::new(Op::Append { inputs: vec![left, right] }, both_rows, cost);
        Ok(if all { both } else { self.distinct(both, keys()) })
    }

    fn select(&mut self, select: Select, order_by: &[SortKey], bound: &[Expr]) -> Result<Node> {
        let has_windows = select.windows.iter().any(|window| !window.calls.is_empty());
        let is_streamed = select.grouping.is_none()
            && !self.state.for_columns
            && select.distinct != Distinct::All
            && !select.targets.iter().any(|target| target.expr.returns_set());
        let Select { mut targets, from, filter, mut grouping, having, mut windows, distinct, locks } = select;
        let grouped = grouping.iter_mut().flat_map(|grouping| &mut grouping.aggregates);
        grouped
            .chain(windows.iter_mut().flat_map(|window| &mut window.calls))
            .try_for_each(|call| self.unfold_aggregate(call))?;
        let group = Group::new(from, conjuncts(filter));
        let locked = self.locked_rows(&group, &locks)?;
        let recheck = if locked.is_empty() { None } else { self.recheck(&group)? };
        let (mut keys, unique) = match &distinct {
            Distinct::On(keys) => (keys.clone(), keys.iter().map(|key| key.expr.clone()).collect()),
            _ => (Vec::new(), Vec::new()),
        };
        keys.extend(order_by.iter().filter(|key| !unique.contains(&key.expr)).cloned());
        let definition = |key: &SortKey| {
            let target = targets.iter().find(|target| matches!(key.expr, Expr::Column(slot, _) if slot == target.slot));
            SortKey { expr: target.map_or(&key.expr, |target| &target.expr).clone(), ..*key }
        };
        let limit = if let ([limit], [], []) = (bound, &locked[..], &unique[..]) { Some(limit.clone()) } else { None };
        let (rows, definitions) = (rows_wanted(bound), keys.iter().map(definition).collect());
        let ranks_among = (rows.is_finite() && unique.is_empty()).then(|| group.provides());
        let wanted = Wanted { keys: definitions, rows, any_nulls: false, limit, ranks_among };
        // The number of a row in the query's own order depends only on the rows before it.
        let only_counts = |window: &Window| {
            let counts = |call: &Aggregate| {
                call.call.builtin().is_some_and(|it| matches!(&*it.name, "row_number" | "rank" | "dense_rank"))
            };
            let is_in_order = window.partition_by.is_empty()
                && window.order_by.iter().map(definition).eq(wanted.keys.iter().cloned());
            window.calls.is_empty() || is_in_order && window.calls.iter().all(counts)
        };
        let is_counted = has_windows && windows.iter().all(only_counts) && wanted.limit.is_some();
        let (mut node, presorted) = match grouping {
            Some(grouping) => (self.grouped(group, grouping)?, 0),
            None if is_streamed && !keys.is_empty() && !has_windows => self.join_in_order(group, wanted)?,
            None if is_streamed && !keys.is_empty() && is_counted => match self.join(group, Some(&wanted))? {
                (input, true) => (first_rows(input, &wanted), 0),
                (input, false) => (input, 0),
            },
            None => (self.join(group, None)?.0, 0),
        };
        node = self.filter(node, conjuncts(having));
        for window in windows.into_iter().filter(|window| !window.calls.is_empty()) {
            node = self.window(node, window);
        }
        self.inherit_origins(&targets);
        let is_key =
            |target: &Computed| keys.iter().any(|key| matches!(key.expr, Expr::Column(slot, _) if slot == target.slot));
        // Whatever is not sorted by is computed last, and so only for the rows that are returned.
        let expands_late =
            !order_by.is_empty() && !targets.iter().any(|target| is_key(target) && target.expr.returns_set());
        if distinct == Distinct::All || !expands_late {
            node = self.expand(node, targets.iter_mut().map(|target| &mut target.expr).collect());
        }
        if distinct == Distinct::All {
            return Ok(sort(self.distinct(node, targets), keys, bound.to_vec()));
        }
        let (early, mut late): (Vec<_>, Vec<_>) = targets.into_iter().partition(is_key);
        if !locked.is_empty() {
            late.extend(early.iter().filter(|target| !self.is_volatile(&target.expr)).cloned());
        }
        node = project(node, early);
        if presorted < keys.len() {
            let is_last_cut =
                locked.is_empty() && unique.is_empty() && !late.iter().any(|target| target.expr.returns_set());
            node = sort_from(node, keys, presorted, bound.iter().filter(|_| is_last_cut).cloned().collect());
        }
        if !locked.is_empty() {
            node = node.under(2.0, |input| Op::Lock { input, rows: locked, recheck });
        }
        if !unique.is_empty() {
            let (rows, cost) = (self.group_count(unique.iter(), node.rows), node.cost + 0.2 * node.rows);
            node = Node::new(Op::Unique { input: node, keys: unique }, rows, cost);
        }
        node = self.expand(node, late.iter_mut().map(|target| &mut target.expr).collect());
        Ok(project(node, late))
    }

    /// Lets joins above find the statistics of columns that are passed on as they are.
    fn inherit_origins(&mut self, items: &[Computed]) {
        for item in items.iter().filter(|_| self.state.for_columns) {
            if let Expr::Column(slot, _) = item.expr.unlabelled()
                && let Some(origin) = self.state.origins.get(slot).cloned()
            {
                self.state.origins.insert(item.slot, origin);
            }
        }
    }

    fn unfold_aggregate(&mut self, aggregate: &mut Aggregate) -> Result<()> {
        if let Callee::Routine(oid) = aggregate.call.callee
            && let routine = self.catalog.routine(oid)?
            && let Some(definition) = &routine.aggregate
        {
            self.state.requirements.routines.push(oid);
            aggregate.folding = Some(Box::new(Binder::new(self.env).folding(routine, definition, &aggregate.call)?));
        }
        Ok(())
    }

    /// Returns the rows of a group, and by how many of the wanted keys they are in order.
    fn join_in_order(&mut self, group: Group, mut wanted: Wanted) -> Result<(Node, usize)> {
        // A search index ranks by a call, and how many rows it would match is only a guess.
        let may_rank = wanted.ranks_among.is_some() && matches!(wanted.keys[0].expr.unlabelled(), Expr::Call(_));
        let is_of_tables = group.sources().iter().all(|(source, _)| {
            source.relation().is_some() || may_rank && matches!(source.kind, SourceKind::Functions { .. })
        });
        let spare = (is_of_tables && wanted.rows.is_finite() && wanted.keys.len() > 1).then(|| group.clone());
        let (node, is_ordered) = self.join(group, Some(&wanted))?;
        let Some(group) = spare.filter(|_| !is_ordered && (may_rank || node.rows > wanted.rows)) else {
            return Ok((node, if is_ordered { wanted.keys.len() } else { 0 }));
        };
        // For the first few rows, an index on the leading keys leaves little to sort.
        wanted.limit = None;
        for count in (1..wanted.keys.len().min(MAX_PRESORTED_KEYS + 1)).rev() {
            wanted.keys.truncate(count);
            if let (partly, true) = self.join(group.clone(), Some(&wanted))? {
                return Ok((partly, count));
            }
        }
        Ok((node, 0))
    }

    fn locked_rows(&self, group: &Group, locks: &[RowLock]) -> Result<Vec<(RowLock, RowSlots)>> {
        let mut rows = Vec::new();
        for (source, nullable) in group.sources() {
            let (Some(lock), Some(table)) = (locks.iter().find(|lock| lock.source == source.row), source.relation())
            else {
                continue;
            };
            if nullable {
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "{} cannot be applied to the nullable side of an outer join",
                    lock.strength.keywords()
                );
            }
            let table = self.catalog.relation(table)?;
            rows.extend((table.kind == RelationKind::Table).then(|| (*lock, RowSlots::of(source, table))));
        }
        Ok(rows)
    }

    /// What a joined row must still satisfy after one of its parts was replaced by a newer version.
    pub(super) fn recheck(&mut self, group: &Group) -> Result<Option<Expr>> {
        let mut terms = Vec::new();
        for (source, _) in group.sources().into_iter().filter(|(_, nullable)| !nullable) {
            terms.extend(self.guards(source)?);
        }
        terms.extend(group.conditions.iter().cloned());
        Ok(Expr::all(terms))
    }

    fn grouped(&mut self, group: Group, mut grouping: Grouping) -> Result<Node> {
        let input = match self.extremes(&group, &grouping)? {
            Some(ends) => ends,
            None => self.join(group, None)?.0,
        };
        let input = self.expand(input, grouping.keys.iter_mut().map(|key| &mut key.expr).collect());
        Ok(self.aggregate(input, grouping))
    }

    /// For `min` and `max` alone: just the rows at the ends of indexes, if there are such indexes.
    fn extremes(&mut self, group: &Group, grouping: &Grouping) -> Result<Option<Node>> {
        let is_table = matches!(&group.sources()[..], [(source, _)] if source.relation().is_some());
        if !is_table || !grouping.keys.is_empty() || grouping.aggregates.is_empty() {
            return Ok(None);
        }
        let mut inputs = Vec::new();
        for aggregate in &grouping.aggregates {
            let name = aggregate.call.builtin().map_or("", |function| function.0.name.as_str());
            if !matches!(name, "min" | "max") || aggregate.filter.is_some() {
                return Ok(None);
            }
            let (value, mut group) = (&aggregate.call.args[0], group.clone());
            group.conditions.push(value.clone().test(Test::NotNull));
            let key = SortKey { expr: value.clone(), descending: name == "max", nulls_first: false };
            let (input, true) = self.join(
                group,
                Some(&Wanted { keys: vec![key], rows: 1.0, any_nulls: true, limit: None, ranks_among: None }),
            )?
            else {
                return Ok(None);
            };
            let first = Op::Limit { input, offset: None, limit: Some(Expr::integer(1)), ties: Vec::new() };
            inputs.push(Node::new(first, 1.0, 10.0));
        }
        let count = inputs.len() as f64;
        Ok(Some(Node::new(Op::Append { inputs }, count, 10.0 * count)))
    }

    fn distinct(&mut self, input: Node, keys: Vec<Computed>) -> Node {
        // Without columns there is at most one distinct row, where a grouping would always give one.
        if keys.is_empty() {
            return input.under(0.0, |input| Op::Unique { input, keys: Vec::new() });
        }
        self.aggregate(input, Grouping { sets: vec![(0..keys.len()).collect()], keys, ..Grouping::default() })
    }

    fn aggregate(&mut self, input: Node, grouping: Grouping) -> Node {
        let rows = grouping
            .sets
            .iter()
            .map(|set| self.group_count(set.iter().map(|key| &grouping.keys[*key].expr), input.rows))
            .sum();
        let cost = input.cost + input.rows * grouping.sets.len() as f64 * 0.5;
        self.inherit_origins(&grouping.keys);
        Node::new(Op::Aggregate { input, grouping, slots: Vec::new() }, rows, cost)
    }

    fn window(&mut self, input: Node, mut window: Window) -> Node {
        let mut keys: Vec<&mut Expr> =
            window.partition_by.iter_mut().chain(window.order_by.iter_mut().map(|key| &mut key.expr)).collect();
        let input = self.expand(input, keys.iter_mut().map(|key| &mut **key).collect());
        // The sort and the window must see one value of a volatile key.
        let mut items = Vec::new();
        for key in keys.into_iter().filter(|key| !matches!(key, Expr::Column(..))) {
            items.push(Computed { slot: self.new_slot(), expr: key.take() });
            *key = items[items.len() - 1].column();
        }
        let partition = window.partition_by.iter().map(|expr| SortKey {
            expr: expr.clone(),
            descending: false,
            nulls_first: false,
        });
        let keys = partition.chain(window.order_by.iter().cloned()).collect();
        sort(project(input, items), keys, Vec::new()).under(1.0, |input| Op::Window {
            input,
            window,
            slots: Vec::new(),
        })
    }

    /// Moves set-returning calls out of expressions and into operators, the innermost first.
    pub(super) fn expand(&mut self, mut node: Node, mut exprs: Vec<&mut Expr>) -> Node {
        while exprs.iter().any(|expr| expr.returns_set()) {
            let mut items = Vec::new();
            exprs.iter_mut().for_each(|expr| self.extract_sets(expr, &mut items));
            let (rows, cost) = (node.rows * ROWS_PER_SET, node.cost + node.rows * ROWS_PER_SET * 0.2);
            node = Node::new(Op::Expand { input: node, items }, rows, cost);
        }
        node
    }

    fn extract_sets(&mut self, expr: &mut Expr, items: &mut Vec<Computed>) {
        let mut holds_sets = false;
        expr.each_child(&mut |child| holds_sets |= child.returns_set());
        if holds_sets {
            expr.each_child_mut(&mut |child| self.extract_sets(child, items));
        } else if expr.returns_set() {
            let same = items.iter().position(|item| item.expr == *expr && !self.is_volatile(expr));
            let index = same.unwrap_or_else(|| {
                items.push(Computed { slot: self.new_slot(), expr: expr.clone() });
                items.len() - 1
            });
            *expr = items[index].column();
        }
    }

    pub(super) fn filter(&mut self, input: Node, conditions: Vec<Expr>) -> Node {
        let rows = if input.rows > 1.0 { input.rows * self.selectivity_of_all(conditions.iter()) } else { 1.0 };
        let cost = input.cost + 0.2 * input.rows * conditions.len() as f64;
        match Expr::all(conditions) {
            Some(condition) => Node::new(Op::Filter { input, condition }, rows, cost),
            None => input,
        }
    }
}

/// Cuts rows that are in the wanted order at its limit.
pub(super) fn first_rows(input: Node, wanted: &Wanted) -> Node {
    let (rows, cost) = (input.rows.min(wanted.rows), wanted.cost(input.rows, input.cost, true));
    Node::new(Op::Limit { input, offset: None, limit: wanted.limit.clone(), ties: Vec::new() }, rows, cost)
}

/// The search that gives a node's rows their order, if one does.
fn ranking(node: &Node) -> Option<&Ranked> {
    match &*node.op {
        Op::Scan(Scan { path: Path::Ranked(path), .. }) => Some(path),
        Op::Sort { presorted: 0, .. } => None,
        _ => node.inputs().into_iter().filter_map(ranking).max_by_key(|path| path.is_approximate),
    }
}

pub(super) fn project(input: Node, items: Vec<Computed>) -> Node {
    if items.is_empty() { input } else { input.under(0.1, |input| Op::Project { input, items }) }
}

pub(super) fn sort_cost(rows: f64) -> f64 {
    0.5 + 0.1 * rows.max(2.0).log2()
}

fn sort(input: Node, keys: Vec<SortKey>, bound: Vec<Expr>) -> Node {
    sort_from(input, keys, 0, bound)
}

fn sort_from(input: Node, keys: Vec<SortKey>, presorted: usize, bound: Vec<Expr>) -> Node {
    if keys.is_empty() {
        return input;
    }
    let cost_per_row = sort_cost(input.rows);
    input.under(cost_per_row, |input| Op::Sort { input, keys, bound, presorted, slots: Vec::new() })
}

fn rows_wanted(bound: &[Expr]) -> f64 {
    let count = |expr: &Expr| match expr.as_constant() {
        Some(Value::Int(count)) => *count as f64,
        Some(_) => f64::INFINITY,
        None => UNKNOWN_LIMIT,
    };
    if bound.is_empty() { f64::INFINITY } else { bound.iter().map(count).sum() }
}
