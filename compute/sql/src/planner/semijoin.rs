//! Plans EXISTS and IN both ways: as a set that is computed once, and as a search for each outer row.
//!
//! Which is better depends on how many outer rows there are. The executor searches until that has cost as much as the
//! set would, and then switches, so it never does more than twice the better plan's work. The set can also drive an index.

use tarn_types::{Comparison, Result, oid};

use super::Planner;
use super::properties::{conjuncts, own_slots, substitute};
use crate::expr::{Expr, Subquery, SubqueryKind, Test};
use crate::plan::Alternative;
use crate::query::{Body, Computed, LockStrength, Output};
use crate::walk::{Item, Walk};

/// In a condition NULL counts as false. Saying so lets an IN be treated as an EXISTS.
pub(super) fn mark_conditions(condition: &mut Expr) {
    match condition {
        Expr::And(terms) | Expr::Or(terms) => terms.iter_mut().for_each(mark_conditions),
        Expr::Subquery(subquery) if subquery.kind == SubqueryKind::Any => {
            *condition = condition.take().test(Test::True)
        }
        _ => {}
    }
}

impl Planner<'_> {
    /// For an EXISTS, or an IN whose NULL may be taken for false. `None` if there is only one way.
    pub(super) fn semijoin(&mut self, subquery: &mut Subquery) -> Result<Option<Expr>> {
        if !self.is_reversible(subquery) {
            return Ok(None);
        }
        let forms = match subquery.kind {
            SubqueryKind::Exists => self.as_set(subquery.clone()).map(|set| (set, subquery.clone())),
            _ => as_search(subquery.clone()).map(|search| (subquery.clone(), search)),
        };
        let Some((set, search)) = forms else { return Ok(None) };
        let planned = self.subplan(set)?;
        let Expr::Subplan { index: set, ref args, .. } = planned else { return Ok(None) };
        if !args.is_empty()
            && let Expr::Subplan { index, .. } = self.subplan(search)?
        {
            let root = &self.state.subplans[index as usize].root;
            // A search stops at its first row.
            let cost = (root.cost / root.rows).max(root.cost.min(10.0));
            self.state.subplans[set as usize].alternative = Some(Alternative { index, cost });
        }
        Ok(Some(planned))
    }

    /// Subqueries inside would be planned twice at each level, so there may be none.
    fn is_reversible(&self, subquery: &mut Subquery) -> bool {
        let query = &mut subquery.query;
        let mut levels = 0;
        query.walk(&mut |item| {
            levels +=
                usize::from(matches!(item, Item::Query(query) if !query.columns.is_empty() || query.select().is_some()))
        });
        levels == 1
            && (query.limit.is_none()
                || subquery.kind == SubqueryKind::Exists && query.limit.as_ref().is_some_and(is_positive))
            && query.offset.is_none()
            && query.select().is_some_and(|select| select.check_lockable(LockStrength::Update).is_ok())
            && !self.has_effects(query)
            && !self.has_effects(&mut subquery.test)
            && !subquery.test.contains(&mut |part| matches!(part, Expr::Subquery(_) | Expr::Operand(_)))
    }

    /// `EXISTS (… WHERE inner = outer)` as `outer IN (SELECT inner …)`, if nothing else ties it to the outside.
    fn as_set(&mut self, mut subquery: Subquery) -> Option<Subquery> {
        let Body::Select(select) = &mut subquery.query.body else { return None };
        let own = own_slots(select);
        let mut conditions = conjuncts(select.filter.take());
        let mut tests: Vec<Expr> =
            conditions.extract_if(.., |condition| !self.reads(condition).is_subset(&own)).collect();
        (select.filter, select.targets) = (Expr::all(conditions), Vec::new());
        for test in &mut tests {
            let Expr::Call(call) = test else { return None };
            let inside = call.args.iter().position(|argument| self.reads(argument).is_subset(&own))?;
            if call.comparison() != Some(Comparison::Equal) || self.reads(&call.args[1 - inside]).intersects(&own) {
                return None;
            }
            call.args.swap(inside, 1);
            let target = Computed { slot: self.new_slot(), expr: call.args[1].take() };
            call.args[1] = target.column();
            select.targets.push(target);
        }
        let mut is_closed = true;
        select.from.walk_exprs(|expr| is_closed &= !matches!(expr, Expr::Column(slot, _) if !own.contains(*slot)));
        let column =
            |target: &Computed| Output { slot: target.slot, name: "key".into(), ty: target.expr.ty(), origin: None };
        subquery.query.columns = select.targets.iter().map(column).collect();
        (subquery.query.order_by, subquery.query.limit) = (Vec::new(), None);
        Some(Subquery { kind: SubqueryKind::Any, test: Expr::all(tests).filter(|_| is_closed)?, ..subquery })
    }
}

/// `outer IN (SELECT inner …)` as `EXISTS (… WHERE outer = inner)`.
pub(super) fn as_search(mut subquery: Subquery) -> Option<Subquery> {
    let Body::Select(select) = &mut subquery.query.body else { return None };
    let mut test = std::mem::replace(&mut subquery.test, Expr::boolean(true));
    substitute(&mut test, &select.targets.iter().map(|target| (target.slot, target.expr.clone())).collect());
    select.filter = Expr::all(select.filter.take().into_iter().chain([test]).collect());
    Some(Subquery { kind: SubqueryKind::Exists, ty: tarn_types::Type::of(oid::BOOL), ..subquery })
}

pub(super) fn is_positive(count: &Expr) -> bool {
    matches!(count.unlabelled().as_constant(), Some(tarn_types::Value::Int(1..)))
}
