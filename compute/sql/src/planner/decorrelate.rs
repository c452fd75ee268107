//! Turns subqueries into joins, for the columnar engine, which cannot run a subquery once for each row.
//!
//! `EXISTS`, `NOT EXISTS` and `IN` among a query's conditions become semijoins and antijoins. An aggregate over the
//! rows that match the outer one becomes a left join with the aggregates of all groups.

use foldhash::HashMap;
use tarn_types::{Comparison, Type, Value, oid};

use super::Planner;
use super::properties::{conjuncts, free_slots, own_slots, substitute};
use super::semijoin::{as_search, is_positive};
use crate::expr::{CastMethod, Expr, Slot, Subquery, SubqueryKind, Test};
use crate::plan::{JoinOutput, SlotSet};
use crate::query::*;
use crate::walk::Walk;

/// A query that reads nothing from outside itself, and the conditions on which to join it.
struct Detached {
    query: Query,
    on: Vec<Expr>,
}

impl Planner<'_> {
    pub(super) fn decorrelate(&mut self, select: &mut Select) {
        let (own, mut conditions) = (own_slots(select), conjuncts(select.filter.take()));
        select.from.iter_mut().for_each(|item| hoist_subqueries(item, &mut conditions));
        conditions.retain(|condition| match self.as_semijoin(condition, &own) {
            Some((detached, output)) => {
                self.attach(&mut select.from, detached, output);
                false
            }
            None => true,
        });
        let targets = select.targets.iter_mut().filter(|_| select.grouping.is_none()).map(|target| &mut target.expr);
        for expr in conditions.iter_mut().chain(targets) {
            self.join_aggregates(expr, &own, &mut select.from);
        }
        select.filter = Expr::all(conditions);
    }

    fn attach(&mut self, from: &mut Vec<FromItem>, Detached { query, on }: Detached, output: JoinOutput) {
        let [row, ..] = [(); 3].map(|()| self.new_slot());
        self.state.join_outputs.insert(row, output);
        let source = Source {
            columns: query.columns.clone(),
            kind: SourceKind::Subquery(Box::new(query)),
            name: "subquery".into(),
            aliased: false,
            column_aliases: 0,
            row,
            row_type: oid::RECORD,
            lateral: false,
        };
        let join = |kind, left, right, on| {
            FromItem::Join(Box::new(Join { kind, left, right, on, using: Vec::new(), spelling: Default::default() }))
        };
        let left = from.drain(..).reduce(|left, right| join(JoinKind::Inner, left, right, None));
        let left = left.expect("the join has a key from one of the sources");
        from.push(join(JoinKind::Left, left, FromItem::Source(Box::new(source)), Expr::all(on)));
    }

    fn as_semijoin(&mut self, condition: &Expr, outer: &SlotSet) -> Option<(Detached, JoinOutput)> {
        let (tested, output) = match condition {
            Expr::Not(inner) => (&**inner, JoinOutput::Unmatched),
            Expr::Test(inner, Test::True) => (&**inner, JoinOutput::Matched),
            other => (other, JoinOutput::Matched),
        };
        let Expr::Subquery(subquery) = tested else { return None };
        let mut subquery = (**subquery).clone();
        if self.has_effects(&mut subquery.query) || self.has_effects(&mut subquery.test) || has_subquery(&subquery.test)
        {
            return None;
        }
        let detached = match (subquery.kind, output) {
            (SubqueryKind::Exists, _) => self.detach_search(subquery.query)?,
            (SubqueryKind::Any, JoinOutput::Matched) if free_slots(&mut subquery.query).is_empty() => {
                Detached { query: subquery.query, on: conjuncts(Some(subquery.test)) }
            }
            (SubqueryKind::Any, JoinOutput::Matched) if subquery.query.limit.is_none() => {
                self.detach_search(as_search(subquery)?.query)?
            }
            _ => return None,
        };
        let inner = detached.query.columns.iter().map(|column| column.slot).collect();
        let has_key = detached.on.iter().any(|condition| self.key_pair(condition, outer, &inner).is_some());
        has_key.then_some((detached, output))
    }

    /// Takes the conditions that read the outer row out of a query of which only the existence of a row matters.
    fn detach_search(&mut self, mut query: Query) -> Option<Detached> {
        let Body::Select(select) = &mut query.body else { return None };
        let is_cut = query.offset.is_some() || query.limit.as_ref().is_some_and(|limit| !is_positive(limit));
        if is_cut || select.check_lockable(LockStrength::Update).is_err() {
            return None;
        }
        let own = own_slots(select);
        let mut on = take_correlated(select, &own)?;
        let mut renamed: HashMap<Slot, Expr> = HashMap::default();
        select.targets.clear();
        on.walk_exprs(|expr| match *expr {
            Expr::Column(slot, _) if own.contains(slot) && !renamed.contains_key(&slot) => {
                let target = Computed { slot: self.new_slot(), expr: expr.clone() };
                renamed.insert(slot, target.column());
                select.targets.push(target);
            }
            _ => {}
        });
        substitute(&mut on, &renamed);
        query.limit = None;
        closed(query).map(|query| Detached { query, on })
    }

    fn join_aggregates(&mut self, expr: &mut Expr, outer: &SlotSet, from: &mut Vec<FromItem>) {
        match expr {
            Expr::Subquery(subquery) if subquery.kind == SubqueryKind::Single => {
                if let Some((detached, value)) = self.detach_aggregate((**subquery).clone(), outer) {
                    self.attach(from, detached, JoinOutput::Pairs);
                    *expr = value;
                }
            }
            _ => expr.each_child_mut(&mut |child| self.join_aggregates(child, outer, from)),
        }
    }

    /// Also gives the subquery's value, in terms of the joined columns.
    fn detach_aggregate(&mut self, subquery: Subquery, outer: &SlotSet) -> Option<(Detached, Expr)> {
        let Subquery { mut query, test: mut value, .. } = subquery;
        if query.limit.is_some() || query.offset.is_some() || self.has_effects(&mut query) {
            return None;
        }
        let Body::Select(select) = &mut query.body else { return None };
        let own = own_slots(select);
        let mut on = take_correlated(select, &own)?;
        let is_one_row = select.having.is_none()
            && select.windows.is_empty()
            && !select.targets.iter().any(|target| target.expr.returns_set() || has_subquery(&target.expr));
        let grouping =
            select.grouping.as_mut().filter(|grouping| grouping.keys.is_empty() && grouping.sets.len() == 1)?;
        if !is_one_row || on.is_empty() || !select.filter.iter().all(is_harmless) {
            return None;
        }
        substitute(&mut value, &select.targets.drain(..).map(|target| (target.slot, target.expr)).collect());
        let mut results = HashMap::default();
        for aggregate in &grouping.aggregates {
            let target = Computed { slot: self.new_slot(), expr: Expr::Column(aggregate.slot, aggregate.call.ty) };
            let result = match aggregate.call.builtin()?.name.as_str() {
                _ if !aggregate.call.args.iter().chain(&aggregate.filter).all(is_harmless) => return None,
                "count" => {
                    Expr::Coalesce(vec![target.column(), Expr::constant(Value::Int(0), oid::INT8)], Type::of(oid::INT8))
                }
                // These are NULL over no rows, as the join's padding is.
                "sum" | "avg" | "min" | "max" | "bool_and" | "bool_or" => target.column(),
                _ => return None,
            };
            results.insert(aggregate.slot, result);
            select.targets.push(target);
        }
        substitute(&mut value, &results);
        for condition in &mut on {
            self.key_pair(condition, outer, &own)?;
            let Expr::Call(call) = condition else { return None };
            let inside = call.args.iter_mut().find(|argument| self.reads(argument).intersects(&own))?;
            if !is_harmless(inside) {
                return None;
            }
            let key = Computed { slot: self.new_slot(), expr: inside.take() };
            let target = Computed { slot: self.new_slot(), expr: key.column() };
            *inside = target.column();
            grouping.keys.push(key);
            select.targets.push(target);
        }
        grouping.sets = vec![(0..grouping.keys.len()).collect()];
        closed(query).map(|query| (Detached { query, on }, value))
    }
}

/// Moves the conditions with subqueries from inner joins to the query's own.
fn hoist_subqueries(item: &mut FromItem, conditions: &mut Vec<Expr>) {
    if let FromItem::Join(join) = item
        && join.kind == JoinKind::Inner
    {
        let mut on = conjuncts(join.on.take());
        conditions.extend(on.extract_if(.., |condition| has_subquery(condition)));
        join.on = Expr::all(on);
        hoist_subqueries(&mut join.left, conditions);
        hoist_subqueries(&mut join.right, conditions);
    }
}

fn take_correlated(select: &mut Select, own: &SlotSet) -> Option<Vec<Expr>> {
    let mut local = conjuncts(select.filter.take());
    let correlated: Vec<Expr> = local.extract_if(.., |condition| !free_slots(condition).is_subset(own)).collect();
    select.filter = Expr::all(local);
    (!correlated.iter().any(has_subquery)).then_some(correlated)
}

/// Makes a query return its targets in any order, if it no longer reads anything from outside.
fn closed(mut query: Query) -> Option<Query> {
    let column =
        |target: &Computed| Output { slot: target.slot, name: "key".into(), ty: target.expr.ty(), origin: None };
    let Body::Select(select) = &mut query.body else { return None };
    select.distinct = Distinct::No;
    (query.columns, query.order_by) = (select.targets.iter().map(column).collect(), Vec::new());
    free_slots(&mut query).is_empty().then_some(query)
}

fn has_subquery(expr: &Expr) -> bool {
    expr.contains(&mut |part| matches!(part, Expr::Subquery(_)))
}

/// Whether an expression may be computed for rows that the query as written would never have looked at.
pub(super) fn is_harmless(expr: &Expr) -> bool {
    let is_widening = |from: Type, to: Type| {
        matches!(from.oid, oid::INT2 | oid::INT4 | oid::INT8)
            && matches!(to.oid, oid::INT8 | oid::NUMERIC | oid::FLOAT8)
    };
    // It is computed once, before any row is read.
    if !expr.contains(&mut |part| {
        matches!(part, Expr::Column(..) | Expr::Operand(_) | Expr::Subquery(_) | Expr::Subplan { .. })
    }) {
        return true;
    }
    let mut is_safe = match expr {
        Expr::Call(call) | Expr::Quantified { call, .. } => {
            match call.builtin().map(|function| function.0.name.as_str()) {
                Some("+" | "-" | "*") => call.ty.oid == oid::NUMERIC,
                Some("~~" | "!~~") => call.args[1].as_constant().is_some(),
                name => name.and_then(Comparison::named).is_some(),
            }
        }
        Expr::Cast(cast) => match cast.method {
            CastMethod::Function(_) => is_widening(cast.input.ty(), cast.ty),
            _ => cast.method == CastMethod::Relabel,
        },
        Expr::Column(..) | Expr::Operand(_) | Expr::Test(..) | Expr::Collate(..) => true,
        Expr::And(_) | Expr::Or(_) | Expr::Not(_) | Expr::Case(_) | Expr::Coalesce(..) => true,
        _ => false,
    };
    expr.each_child(&mut |child| is_safe = is_safe && is_harmless(child));
    is_safe
}

/// What `(a AND b) OR (c AND d)` requires of one table alone, such as `a OR c`.
pub(super) fn implied_by(condition: &Expr, is_local: &impl Fn(&Expr) -> bool) -> Option<Expr> {
    let Expr::Or(branches) = condition else { return None };
    let local_part = |branch: &Expr| {
        let mut terms = conjuncts(Some(branch.clone()));
        terms.retain(|term| is_local(term) && is_harmless(term));
        Expr::all(terms)
    };
    branches.iter().map(local_part).collect::<Option<_>>().map(Expr::Or)
}
