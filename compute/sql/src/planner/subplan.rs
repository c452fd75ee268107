//! Plans the subqueries inside expressions, and CTEs.

use tarn_types::{Comparison, Result};

use super::Planner;
use super::properties::conjuncts;
use crate::expr::{Expr, Subquery, SubqueryKind, Test};
use crate::plan::{CtePlan, Node, Op, SlotSet, Subplan};
use crate::query::{Body, Command, Cte, Distinct, Query};

/// How many rounds a recursion is assumed to take.
const RECURSION_ROUNDS: f64 = 10.0;

impl Planner<'_> {
    /// Makes an expression ready to run.
    pub(super) fn prepare(&mut self, expr: &mut Expr) -> Result<()> {
        self.fold(expr)?;
        self.plan_subqueries(expr)
    }

    fn plan_subqueries(&mut self, expr: &mut Expr) -> Result<()> {
        let reversible = match expr {
            Expr::Subquery(subquery) => Some(subquery).filter(|subquery| subquery.kind == SubqueryKind::Exists),
            Expr::Test(inner, Test::True) => match &mut **inner {
                Expr::Subquery(subquery) if subquery.kind == SubqueryKind::Any => Some(subquery),
                _ => None,
            },
            _ => None,
        };
        if let Some(planned) = reversible.map(|subquery| self.semijoin(subquery)).transpose()?.flatten() {
            *expr = planned.test(Test::True);
            return Ok(());
        }
        expr.try_each_child(|child| self.plan_subqueries(child))?;
        if matches!(expr, Expr::Subquery(_))
            && let Expr::Subquery(subquery) = expr.take()
        {
            *expr = self.subplan(*subquery)?;
        }
        Ok(())
    }

    pub(super) fn subplan(&mut self, subquery: Subquery) -> Result<Expr> {
        let Subquery { kind, mut query, mut test, ty } = subquery;
        if kind == SubqueryKind::Exists {
            keep_only_existence(&mut query);
        }
        let has_effects = self.has_effects(&mut query) || self.is_volatile(&test);
        let outputs: SlotSet = query.columns.iter().map(|column| column.slot).collect();
        let mut root = self.query(query)?;
        let mut free = self.finish(&mut root, &self.reads(&test))?.free;
        let is_correlated = !free.is_empty();
        let pairs = (kind == SubqueryKind::Any && !is_correlated).then(|| self.equalities(&test, &outputs)).flatten();
        let (args, hashed): (Vec<Expr>, Vec<Expr>) = pairs.unwrap_or_default().into_iter().unzip();
        if !hashed.is_empty() {
            test = Expr::boolean(true);
        }
        free.add(&self.reads(&test).without(&outputs));
        let (depends_on, repeatable) = (free.to_vec(), !has_effects || free.is_empty());
        self.state.subplans.push(Subplan { root, kind, test, hashed, depends_on, repeatable, alternative: None });
        Ok(Expr::Subplan { index: self.state.subplans.len() as u32 - 1, args, ty })
    }

    /// If a test only equates outside values with the subquery's, each such pair.
    fn equalities(&self, test: &Expr, outputs: &SlotSet) -> Option<Vec<(Expr, Expr)>> {
        let pair = |term: Expr| match term {
            Expr::Call(mut call) if call.comparison() == Some(Comparison::Equal) => {
                let (inside, outside) = (call.args.pop()?, call.args.pop()?);
                (self.reads(&inside).is_subset(outputs) && !self.reads(&outside).intersects(outputs))
                    .then_some((outside, inside))
            }
            _ => None,
        };
        conjuncts(Some(test.clone())).into_iter().map(pair).collect()
    }

    pub(super) fn cte(&mut self, cte: Cte) -> Result<()> {
        let Cte { id, name, mut query, recursive, traversal, .. } = cte;
        let slots: Vec<_> = query.columns.iter().map(|column| column.slot).collect();
        let modifies = query.command() != Command::Select;
        let mut root = match query.body {
            Body::SetOperation(mut union) if recursive => {
                if let (Some(cycle), Body::Select(step)) = (traversal.cycle, &mut union.right.query.body) {
                    step.filter = Expr::all(step.filter.take().into_iter().chain([cycle.goes_on]).collect());
                }
                std::mem::take(&mut query.with).into_iter().try_for_each(|inner| self.cte(inner))?;
                let for_columns = std::mem::take(&mut self.state.for_columns);
                let (initial, step) = (self.set_input(union.left, &slots)?, self.set_input(union.right, &slots)?);
                self.state.for_columns = for_columns;
                let (rows, cost) =
                    (initial.rows + RECURSION_ROUNDS * step.rows, initial.cost + RECURSION_ROUNDS * step.cost);
                Node::new(Op::Recursive { id, all: union.all, initial, step, slots: slots.clone() }, rows, cost)
            }
            _ => self.query(query)?,
        };
        let depends_on = self.finish(&mut root, &slots.iter().copied().collect())?.free.to_vec();
        self.state.cte_indexes.insert(id, self.state.ctes.len());
        self.state.ctes.push(CtePlan { name, root, slots, depends_on, modifies });
        Ok(())
    }
}

/// Neither the values nor the order of rows matter to EXISTS.
fn keep_only_existence(query: &mut Query) {
    if let Body::Select(select) = &mut query.body
        && query.offset.is_none()
        && !query.with_ties
        && select.locks.is_empty()
        && !select.targets.iter().any(|target| target.expr.returns_set())
    {
        (select.targets, select.distinct) = (Vec::new(), Distinct::No);
        (query.columns, query.order_by) = (Vec::new(), Vec::new());
    }
}
