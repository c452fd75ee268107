//! Chooses the order and the method of joins.
//!
//! From each plausible first member it greedily adds the one that is cheapest to join next, and keeps the best such
//! order. A nested loop is chosen only into an index or for a lateral reference, so a bad estimate cannot make a join
//! on equal keys quadratic.

use tarn_types::{Comparison, Result};

use super::Planner;
use super::access::Wanted;
use super::decorrelate::implied_by;
use super::from::{Group, Member, Part};
use super::query::project;
use crate::expr::Expr;
use crate::plan::{HashJoin, JoinOutput, JoinSide, Node, Op, SlotSet};
use crate::query::{Computed, Source, SourceKind};

/// With more members than this, only the smallest few are tried first.
const MAX_STARTS: usize = 8;
const BUILD_COST: f64 = 1.0;
const PROBE_COST: f64 = 0.4;

struct Condition {
    expr: Expr,
    /// Only those that the group's members fill.
    slots: SlotSet,
    selectivity: f64,
    is_key: bool,
}

struct Input {
    /// The member under the conditions that concern it alone.
    node: Option<Node>,
    rows: f64,
    cost: f64,
    /// For a table, what is needed to plan it again with more conditions.
    table: Option<(Box<Source>, Vec<Expr>)>,
    provides: SlotSet,
    /// The other members' slots that must be there first.
    requires: SlotSet,
    is_lateral: bool,
    on: Option<Vec<Condition>>,
    output: JoinOutput,
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Lateral,
    Index,
    Hash,
}

#[derive(Clone, Copy)]
struct Step {
    input: usize,
    method: Method,
    /// For everything joined so far.
    rows: f64,
    cost: f64,
}

/// The members of a group and the conditions between them.
struct Problem {
    inputs: Vec<Input>,
    conditions: Vec<Condition>,
}

impl Problem {
    /// The conditions that joining an input makes possible.
    fn newly_possible<'p>(
        &'p self,
        joined: &SlotSet,
        input: &'p Input,
    ) -> impl Iterator<Item = &'p Condition> + use<'p> {
        let all = joined.union(&input.provides);
        self.conditions
            .iter()
            .filter(move |condition| condition.slots.intersects(&input.provides) && condition.slots.is_subset(&all))
    }

    /// The conditions of the join itself.
    fn joining<'p>(&'p self, joined: &SlotSet, input: &'p Input) -> Vec<&'p Condition> {
        input.on.as_ref().map_or_else(|| self.newly_possible(joined, input).collect(), |on| on.iter().collect())
    }
}

impl Planner<'_> {
    /// Returns the rows of a group, and whether they come in the wanted order.
    pub(super) fn join(&mut self, group: Group, wanted: Option<&Wanted>) -> Result<(Node, bool)> {
        self.env.check_interrupts()?;
        let (all, Group { mut members, conditions, marker }) = (group.provides(), group);
        // With a lone value outside the join, as `q` in `FROM docs, to_tsquery(…) q`, an index can rank by it.
        if let Some(wanted) = wanted.filter(|wanted| wanted.ranks_among.is_some() && members.len() > 1)
            && let Some(position) = members.iter().position(|member| self.is_ranked_by(member, wanted, &all))
        {
            let (lone, mut wanted) = (members.remove(position), wanted.clone());
            wanted.ranks_among = wanted.ranks_among.map(|joined| joined.without(&lone.provides));
            let (inner, is_ordered) = self.join(Group { members, conditions, marker }, Some(&wanted))?;
            let (outer, estimate) = (self.part(lone.part, Vec::new(), None)?.0, (inner.rows, inner.cost));
            return Ok((nested_loop(outer, inner, Vec::new(), false, estimate), is_ordered));
        }
        let (unrelated, related): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|expr| !self.reads(expr).intersects(&all));
        let (each_row, once): (Vec<_>, Vec<_>) = unrelated.into_iter().partition(|expr| self.is_volatile(expr));
        let unlimited = wanted.filter(|_| !each_row.is_empty()).map(|wanted| Wanted { limit: None, ..wanted.clone() });
        let wanted = unlimited.as_ref().or(wanted);
        let (mut node, is_ordered) = match &members[..] {
            [] => (Node::once(), wanted.is_some()),
            [Member { optional: None, .. }] => self.part(members.remove(0).part, related, wanted)?,
            _ => {
                let problem = self.problem(members, related, &all)?;
                self.solve(problem, wanted)?
            }
        };
        if !once.is_empty() {
            let (outer, rows, cost) = (self.filter(Node::once(), once), node.rows, node.cost);
            node = nested_loop(outer, node, Vec::new(), false, (rows, cost));
        }
        let marks = marker.map(|slot| Computed { slot, expr: Expr::boolean(true) });
        Ok((project(self.filter(node, each_row), marks.into_iter().collect()), is_ordered))
    }

    /// Whether a member is one row of values, which the first of the wanted keys is computed from.
    fn is_ranked_by(&self, member: &Member, wanted: &Wanted, all: &SlotSet) -> bool {
        let Member { part: Part::Source(source), optional: None, provides } = member else { return false };
        let SourceKind::Functions { calls, .. } = &source.kind else { return false };
        calls.iter().all(|call| !call.expr.returns_set() && !self.reads(&call.expr).intersects(all))
            && wanted.keys.first().is_some_and(|key| self.reads(&key.expr).intersects(provides))
    }

    fn part(&mut self, part: Part, conditions: Vec<Expr>, wanted: Option<&Wanted>) -> Result<(Node, bool)> {
        match part {
            Part::Source(source) => self.source(*source, conditions, wanted),
            Part::Group(mut group) => {
                group.conditions.extend(conditions);
                self.join(group, None)
            }
            Part::Full { left, right, on } => {
                let slots = (left.provides(), right.provides());
                let (left, right) = (self.join(left, None)?.0, self.join(right, None)?.0);
                let rows = (left.rows * right.rows * self.selectivity_of_all(on.iter())).max(left.rows).max(right.rows);
                let cost = left.cost + right.cost + left.rows + right.rows + rows;
                let node = self.hash_join(
                    (left, &slots.0, true),
                    (right, &slots.1, true),
                    on,
                    JoinOutput::Pairs,
                    (rows, cost),
                );
                Ok((self.filter(node, conditions), false))
            }
        }
    }

    fn problem(&mut self, members: Vec<Member>, mut conditions: Vec<Expr>, all: &SlotSet) -> Result<Problem> {
        let mut inputs = Vec::with_capacity(members.len());
        for Member { part, provides, mut optional } in members {
            let is_local = |expr: &Expr| {
                let slots = self.reads(expr).intersection(all);
                !slots.is_empty() && slots.is_subset(&provides)
            };
            let applying = optional.as_mut().unwrap_or(&mut conditions);
            let mut local: Vec<Expr> = applying.extract_if(.., |expr| is_local(expr)).collect();
            if self.state.for_columns {
                let is_own = |expr: &Expr| is_local(expr) && !self.is_volatile(expr);
                local.extend(applying.iter().filter_map(|condition| implied_by(condition, &is_own)));
            }
            let output = match &part {
                Part::Source(source) => self.state.join_outputs.get(&source.row).copied(),
                _ => None,
            };
            let table = match &part {
                Part::Source(source) if source.relation().is_some() => Some((source.clone(), local.clone())),
                _ => None,
            };
            let mut node = self.part(part, local, None)?.0;
            let mut requires = if table.is_some() {
                SlotSet::default()
            } else {
                self.finish(&mut node, &provides)?.free.intersection(all)
            };
            let is_lateral = !requires.is_empty();
            let on = optional.map(|on| on.into_iter().map(|expr| self.condition(expr, all)).collect::<Vec<_>>());
            on.iter().flatten().for_each(|condition| requires.add(&condition.slots.without(&provides)));
            inputs.push(Input {
                rows: node.rows,
                cost: node.cost,
                node: Some(node),
                table,
                provides,
                requires,
                is_lateral,
                on,
                output: output.unwrap_or(JoinOutput::Pairs),
            });
        }
        // With only nullable members there is still one row to start from.
        if !inputs.iter().any(|input| input.on.is_none() && input.requires.is_empty()) {
            let (provides, requires) = Default::default();
            inputs.push(Input {
                node: Some(Node::once()),
                rows: 1.0,
                cost: 0.0,
                table: None,
                provides,
                requires,
                is_lateral: false,
                on: None,
                output: JoinOutput::Pairs,
            });
        }
        Ok(Problem { inputs, conditions: conditions.into_iter().map(|expr| self.condition(expr, all)).collect() })
    }

    fn condition(&mut self, expr: Expr, all: &SlotSet) -> Condition {
        let is_key = matches!(&expr, Expr::Call(call) if call.comparison() == Some(Comparison::Equal));
        Condition { slots: self.reads(&expr).intersection(all), selectivity: self.selectivity(&expr), is_key, expr }
    }

    fn solve(&mut self, mut problem: Problem, wanted: Option<&Wanted>) -> Result<(Node, bool)> {
        let inputs = &problem.inputs;
        let mut starts: Vec<usize> = (0..inputs.len())
            .filter(|index| inputs[*index].on.is_none() && inputs[*index].requires.is_empty())
            .collect();
        if starts.len() > MAX_STARTS {
            starts.sort_by(|a, b| inputs[*a].rows.total_cmp(&inputs[*b].rows));
            starts.truncate(2);
        }
        let mut best: Option<(f64, Vec<Step>, Option<Node>)> = None;
        for input in starts {
            let mut firsts = vec![None];
            if let (Some(wanted), Some((source, local))) = (wanted, &inputs[input].table)
                && let (node, true) = self.source(
                    (**source).clone(),
                    local.clone(),
                    Some(&Wanted { rows: 1.0, limit: None, ..wanted.clone() }),
                )?
            {
                firsts.push(Some(node));
            }
            for ordered in firsts {
                let cost = ordered.as_ref().map_or(inputs[input].cost, |node| node.cost);
                let first = Step { input, method: Method::Hash, rows: inputs[input].rows, cost };
                let Some(steps) = self.greedy(&problem, first, ordered.is_some())? else { continue };
                let last = steps[steps.len() - 1];
                let cost = wanted.map_or(last.cost, |wanted| wanted.cost(last.rows, last.cost, ordered.is_some()));
                if best.as_ref().is_none_or(|best| cost < best.0 * 0.999) {
                    best = Some((cost, steps, ordered));
                }
            }
        }
        let (_, steps, ordered) = best
            .ok_or_else(|| tarn_types::Error::unsupported("this combination of lateral references and outer joins"))?;
        let is_ordered = ordered.is_some();
        if is_ordered {
            problem.inputs[steps[0].input].node = ordered;
        }
        Ok((self.build(problem, &steps)?, is_ordered))
    }

    /// With `keeps_order`, uses only nested loops, and gives `None` if that is not possible.
    fn greedy(&mut self, problem: &Problem, first: Step, keeps_order: bool) -> Result<Option<Vec<Step>>> {
        let (mut steps, mut joined) = (vec![first], problem.inputs[first.input].provides.clone());
        let mut remaining: Vec<usize> = (0..problem.inputs.len()).filter(|index| *index != first.input).collect();
        while !remaining.is_empty() {
            self.env.check_interrupts()?;
            let mut best: Option<((bool, f64), Step)> = None;
            for index in remaining.iter().copied().filter(|index| problem.inputs[*index].requires.is_subset(&joined)) {
                let input = &problem.inputs[index];
                let is_product = !input.is_lateral && input.rows > 1.0 && problem.joining(&joined, input).is_empty();
                let step = self.step(problem, &joined, steps[steps.len() - 1], index, keeps_order)?;
                // Where every table is read whole anyway, only the size of the result tells one step from another.
                let rank = |step: &Step| step.rows + if self.state.for_columns { 0.01 * input.rows } else { step.cost };
                if let Some(step) = step.filter(|step| best.is_none_or(|best| (is_product, rank(step)) < best.0)) {
                    best = Some(((is_product, rank(&step)), step));
                }
            }
            let Some((_, step)) = best else { return Ok(None) };
            remaining.retain(|index| *index != step.input);
            joined.add(&problem.inputs[step.input].provides);
            steps.push(step);
        }
        Ok(Some(steps))
    }

    fn step(
        &mut self,
        problem: &Problem,
        joined: &SlotSet,
        before: Step,
        index: usize,
        keeps_order: bool,
    ) -> Result<Option<Step>> {
        let input = &problem.inputs[index];
        let conditions = problem.joining(joined, input);
        let pairs = before.rows * input.rows;
        // Conditions between two tables are seldom independent, so each further one counts for less.
        let mut selectivities: Vec<f64> = conditions.iter().map(|condition| condition.selectivity).collect();
        selectivities.sort_by(f64::total_cmp);
        let matches = selectivities
            .iter()
            .zip(0..)
            .fold(pairs, |rows, (selectivity, rank)| rows * selectivity.powf(0.5f64.powi(rank)));
        let rows = match input.output {
            JoinOutput::Pairs => matches.max(if input.on.is_some() { before.rows } else { 1.0 }),
            JoinOutput::Matched => matches.min(0.9 * before.rows).max(1.0),
            JoinOutput::Unmatched => (before.rows - matches).max(0.5 * before.rows).max(1.0),
        };
        let step = |method, cost: f64| Step { input: index, method, rows, cost: before.cost + cost + 0.1 * rows };
        if input.is_lateral {
            return Ok(Some(step(Method::Lateral, before.rows * input.cost)));
        }
        let compared = if conditions.iter().any(|condition| condition.is_key) { 0.0 } else { 0.2 * pairs };
        let (small, large) = (before.rows.min(input.rows), before.rows.max(input.rows));
        let hash =
            (!keeps_order).then(|| step(Method::Hash, input.cost + BUILD_COST * small + PROBE_COST * large + compared));
        let indexed = self.lookup(input, &conditions, joined)?.map(|node| step(Method::Index, before.rows * node.cost));
        Ok(hash.into_iter().chain(indexed).min_by(|a, b| a.cost.total_cmp(&b.cost)))
    }

    /// A scan of a table that uses the joined slots to find its rows, if there is one.
    fn lookup(&mut self, input: &Input, conditions: &[&Condition], joined: &SlotSet) -> Result<Option<Node>> {
        let is_wanted = !conditions.is_empty() && !self.state.for_columns;
        let Some((source, local)) = input.table.as_ref().filter(|_| is_wanted) else { return Ok(None) };
        let all = local.iter().chain(conditions.iter().map(|condition| &condition.expr)).cloned().collect();
        let scanned = self.relation(source, all, None)?;
        Ok(scanned.probes.intersects(joined).then_some(scanned.node))
    }

    fn build(&mut self, mut problem: Problem, steps: &[Step]) -> Result<Node> {
        let mut nodes: Vec<Option<Node>> = problem.inputs.iter_mut().map(|input| input.node.take()).collect();
        let mut take = |index: usize| nodes[index].take().expect("each member is joined once");
        let (mut node, mut joined) = (take(steps[0].input), problem.inputs[steps[0].input].provides.clone());
        for step in &steps[1..] {
            let (input, estimate) = (&problem.inputs[step.input], (step.rows, step.cost));
            let (conditions, keep) = (problem.joining(&joined, input), input.on.is_some());
            let exprs = conditions.iter().map(|condition| condition.expr.clone()).collect();
            node = match step.method {
                Method::Lateral => nested_loop(node, take(step.input), exprs, keep, estimate),
                Method::Index => {
                    let inner = self.lookup(input, &conditions, &joined)?.expect("the step was costed with this scan");
                    nested_loop(node, inner, Vec::new(), keep, estimate)
                }
                Method::Hash => {
                    let left = (node, &joined, keep && input.output == JoinOutput::Pairs);
                    self.hash_join(left, (take(step.input), &input.provides, false), exprs, input.output, estimate)
                }
            };
            if keep {
                node = self.filter(
                    node,
                    problem.newly_possible(&joined, input).map(|condition| condition.expr.clone()).collect(),
                );
            }
            joined.add(&input.provides);
        }
        Ok(node)
    }

    /// Each side is a node, the slots it fills, and whether its unmatched rows are kept.
    fn hash_join(
        &self,
        left: (Node, &SlotSet, bool),
        right: (Node, &SlotSet, bool),
        conditions: Vec<Expr>,
        output: JoinOutput,
        estimate: (f64, f64),
    ) -> Node {
        let (mut left_keys, mut right_keys, mut rest) = (Vec::new(), Vec::new(), Vec::new());
        for condition in conditions {
            match self.key_pair(&condition, left.1, right.1) {
                Some((left, right)) => {
                    left_keys.push(left.clone());
                    right_keys.push(right.clone());
                }
                None => rest.push(condition),
            }
        }
        let mut probe = JoinSide { input: left.0, keys: left_keys, keep: left.2, slots: Vec::new() };
        let mut build = JoinSide { input: right.0, keys: right_keys, keep: right.2, slots: Vec::new() };
        // Between small inputs it makes no difference, and rows come in the order that the query suggests.
        if output == JoinOutput::Pairs && build.input.rows > 2.0 * probe.input.rows + 100.0 {
            std::mem::swap(&mut probe, &mut build);
        }
        Node::new(
            Op::HashJoin(HashJoin { probe, build, condition: Expr::all(rest), output, depends_on: Vec::new() }),
            estimate.0,
            estimate.1,
        )
    }

    /// If a condition equates something of the left with something of the right, those two.
    pub(super) fn key_pair<'e>(
        &self,
        condition: &'e Expr,
        left: &SlotSet,
        right: &SlotSet,
    ) -> Option<(&'e Expr, &'e Expr)> {
        let Expr::Call(call) = condition else { return None };
        let ([a, b], Some(Comparison::Equal), false) = (&call.args[..], call.comparison(), self.is_volatile(condition))
        else {
            return None;
        };
        let sides = |expr| {
            let slots = self.reads(expr);
            (slots.intersects(left), slots.intersects(right))
        };
        match (sides(a), sides(b)) {
            ((true, false), (false, true)) => Some((a, b)),
            ((false, true), (true, false)) => Some((b, a)),
            _ => None,
        }
    }
}

fn nested_loop(outer: Node, inner: Node, conditions: Vec<Expr>, keep_outer: bool, (rows, cost): (f64, f64)) -> Node {
    Node::new(
        Op::NestedLoop { outer, inner, condition: Expr::all(conditions), keep_outer, inner_slots: Vec::new() },
        rows,
        cost,
    )
}
