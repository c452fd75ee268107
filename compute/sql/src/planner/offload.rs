//! Chooses the parts of a plan that the columnar engine runs.
//!
//! A part is a largest subtree whose operators and expressions the engine has, down to scans of whole tables. Any other
//! small input is *fed* to it by the row executor. The subtree stays a valid plan for the row executor, which runs it
//! if the engine declines when the statement starts.

use tarn_types::{Body, Type, TypeCatalog, TypeKind, Volatility, builtin_type, oid};

use super::properties::conjuncts;
use super::{Executor, Planner};
use crate::builtin::Builtin;
use crate::catalog::RelationKind;
use crate::expr::{Call, CastMethod, Expr};
use crate::plan::{Node, Op, Path, Plan, Subplan, is_fixed};
use crate::query::Aggregate;

/// What work costs in the engine, against one in the row executor.
pub(super) const COLUMNAR_SHARE: f64 = 0.04;
const STARTUP_COST: f64 = 3000.0;
/// For each row that the engine hands back.
const TRANSFER_COST: f64 = 0.3;
const MAX_FED_ROWS: f64 = 500_000.0;
/// The engine reads the input once for each.
const MAX_GROUPING_SETS: usize = 16;
/// The engine recurses over a plan on ordinary stacks.
const MAX_DEPTH: usize = 100;

impl Planner<'_> {
    /// For a node that reads no slot from outside itself.
    pub(super) fn offload(&self, node: &mut Node) {
        self.split_filters(node);
        self.mark(node);
    }

    /// Keeps a condition that the engine lacks from holding back the others.
    fn split_filters(&self, node: &mut Node) {
        node.inputs_mut().into_iter().for_each(|input| self.split_filters(input));
        let Op::Filter { input, condition } = &mut *node.op else { return };
        if self.is_portable(condition, 0) {
            return;
        }
        let (mut first, mut rest) = (Vec::new(), Vec::new());
        for term in conjuncts(Some(condition.take())) {
            // An earlier term may be there to keep a later one from failing, or a policy that hides rows from it.
            let goes_first = self.is_portable(&term, 0) && (rest.is_empty() || self.only_compares(&term));
            if goes_first { first.push(term) } else { rest.push(term) }
        }
        *condition = Expr::all(rest).expect("some term is not portable");
        if let Some(condition) = Expr::all(first) {
            let (rows, cost) = ((node.rows * input.rows).sqrt(), input.cost);
            *input = Node::new(Op::Filter { input: input.take(), condition }, rows, cost);
        }
    }

    /// Whether an expression can fail on no row, and so tells nothing of one.
    fn only_compares(&self, expr: &Expr) -> bool {
        let mut is_comparison = match expr {
            _ if is_fixed(expr, &self.state.subplans) => return true,
            Expr::Call(call) | Expr::Quantified { call, .. } => call.comparison().is_some(),
            Expr::Cast(cast) => cast.method == CastMethod::Relabel,
            _ => matches!(expr, Expr::Column(..) | Expr::Test(..) | Expr::And(_) | Expr::Or(_) | Expr::Not(_)),
        };
        expr.each_child(&mut |child| is_comparison = is_comparison && self.only_compares(child));
        is_comparison
    }

    fn mark(&self, node: &mut Node) {
        // The row executor computes the last projection, and so only for the rows that are fetched.
        let is_lazy = matches!(*node.op, Op::Project { .. } | Op::Limit { .. } | Op::Prune { .. });
        let is_worthwhile = self.state.executor == Executor::Columnar || node.cost > 2.0 * STARTUP_COST;
        if !is_lazy && is_worthwhile && self.fits(node, 0) {
            self.mark_feeds(node, 0);
            let (rows, cost) = (node.rows, STARTUP_COST + COLUMNAR_SHARE * node.cost + TRANSFER_COST * node.rows);
            *node = Node::new(Op::Columnar { input: node.take(), slots: Vec::new() }, rows, cost);
            return;
        }
        let before: f64 = node.inputs().iter().map(|input| input.cost).sum();
        match &mut *node.op {
            Op::NestedLoop { outer, inner, .. } if is_gate(outer) => self.mark(inner),
            Op::NestedLoop { outer, .. } => self.mark(outer),
            Op::Recursive { .. } => {}
            _ => node.inputs_mut().into_iter().for_each(|input| self.mark(input)),
        }
        node.cost = (node.cost - before).max(0.0) + node.inputs().iter().map(|input| input.cost).sum::<f64>();
    }

    fn mark_feeds(&self, node: &mut Node, depth: usize) {
        for input in node.inputs_mut() {
            if self.fits(input, depth + 1) {
                self.mark_feeds(input, depth + 1);
            } else {
                self.mark(input);
                *input = input.take().under(TRANSFER_COST, |input| Op::Feed { input, slots: Vec::new() });
            }
        }
    }

    fn fits(&self, node: &Node, depth: usize) -> bool {
        let has_operator = match &*node.op {
            _ if depth > MAX_DEPTH => false,
            Op::Scan(scan) => {
                let is_stored = matches!(scan.row.table.kind, RelationKind::Table | RelationKind::MaterializedView);
                return is_stored && matches!(scan.path, Path::All) && scan.row.whole.is_none();
            }
            Op::Filter { condition, .. } => self.is_portable(condition, 0),
            Op::Prune { .. } | Op::Append { .. } => true,
            Op::Project { items, .. } => self.are_portable(items.iter().map(|item| &item.expr)),
            Op::HashJoin(join) => {
                self.are_portable(join.probe.keys.iter().chain(&join.build.keys).chain(&join.condition))
            }
            Op::Sort { keys, presorted: 0, .. } => self.are_portable(keys.iter().map(|key| &key.expr)),
            Op::Limit { ties, .. } => ties.is_empty(),
            Op::Aggregate { grouping, .. } => {
                grouping.sets.len() <= MAX_GROUPING_SETS
                    && self.are_portable(grouping.keys.iter().map(|key| &key.expr))
                    && grouping.aggregates.iter().all(|aggregate| self.is_portable_aggregate(aggregate))
            }
            _ => false,
        };
        let mut reaches_table = false;
        has_operator
            && node.inputs().into_iter().all(|input| {
                let fits = self.fits(input, depth + 1);
                reaches_table |= fits;
                // A feed is read to its end, and read again if the engine declines.
                fits || !self.state.is_volatile && input.rows <= MAX_FED_ROWS
            })
            && reaches_table
    }

    fn are_portable<'e>(&self, mut exprs: impl Iterator<Item = &'e Expr>) -> bool {
        exprs.all(|expr| self.is_portable(expr, 0))
    }

    fn is_portable_aggregate(&self, aggregate: &Aggregate) -> bool {
        let (arguments, keys) = (&aggregate.call.args, aggregate.order_by.iter().map(|key| &key.expr));
        let has_body = match aggregate.call.builtin().map(|function| function.body) {
            Some(Body::Aggregate(_)) => true,
            Some(Body::OrderedSet(_)) => {
                arguments[..arguments.len() - keys.len()].iter().all(|direct| is_fixed(direct, &self.state.subplans))
            }
            _ => false,
        };
        has_body
            && self.has_plain_types(&aggregate.call)
            && self.are_portable(arguments.iter().chain(keys).chain(&aggregate.filter))
    }

    /// Whether the engine can compute an expression on its own threads, which have no session.
    fn is_portable(&self, expr: &Expr, depth: usize) -> bool {
        if is_fixed(expr, &self.state.subplans) {
            return !self.is_volatile(expr);
        }
        let is_pure =
            |function: Builtin| matches!(function.body, Body::Scalar(_)) && function.volatility != Volatility::Volatile;
        let mut is_portable = match expr {
            _ if depth > MAX_DEPTH => false,
            Expr::Column(..) | Expr::Operand(_) | Expr::Collate(..) | Expr::Test(..) => true,
            Expr::And(_) | Expr::Or(_) | Expr::Not(_) | Expr::Case(_) | Expr::Coalesce(..) | Expr::Extreme { .. } => {
                true
            }
            Expr::Call(call) | Expr::Distinct(call) | Expr::NullIf(call) | Expr::Quantified { call, .. } => {
                call.builtin().is_some_and(is_pure) && (call.comparison().is_some() || self.has_plain_types(call))
            }
            Expr::Cast(cast) => {
                let is_plain =
                    self.is_plain(cast.input.ty()) && self.is_plain(cast.ty) && builtin_type(cast.ty.oid).is_some();
                match cast.method {
                    CastMethod::Relabel | CastMethod::Typmod { .. } => true,
                    CastMethod::Function(function) => is_plain && is_pure(function),
                    CastMethod::Text => is_plain,
                    _ => false,
                }
            }
            Expr::Subplan { index, args, .. } => {
                args.len() == 1 && self.state.subplans[*index as usize].depends_on.is_empty()
            }
            _ => false,
        };
        expr.each_child(&mut |child| is_portable = is_portable && self.is_portable(child, depth + 1));
        is_portable
    }

    fn has_plain_types(&self, call: &Call) -> bool {
        !call.variadic && call.arg_types.iter().chain([&call.ty]).all(|ty| self.is_plain(*ty))
    }

    /// Whether values of a type are read and printed without looking up names or checking constraints.
    fn is_plain(&self, ty: Type) -> bool {
        let base = self.catalog.base_oid(ty.oid);
        self.catalog.type_info(base).is_ok_and(|info| match info.kind {
            TypeKind::Array => self.is_plain(Type::of(info.element)),
            TypeKind::Composite { .. } => false,
            TypeKind::Pseudo => base == oid::UNKNOWN,
            _ => builtin_type(base).is_none() || !(info.name.starts_with("reg") || base == oid::ACLITEM),
        })
    }
}

/// One row or none, by a condition that reads no table.
fn is_gate(node: &Node) -> bool {
    matches!(&*node.op, Op::Filter { input, .. } if matches!(&*input.op, Op::Values { slots, .. } if slots.is_empty()))
}

/// About what it costs to run a plan, with its subqueries, as far as its rows are wanted.
pub(super) fn work(plan: &Plan) -> f64 {
    // A correlated subquery counts here too: its cost for each row leaves out the hash tables that it builds once.
    let once = plan.subplans.iter().map(|subplan| &subplan.root);
    let roots = once.chain(plan.ctes.iter().map(|cte| &cte.root)).chain([&plan.root]);
    roots.map(|root| node_work(root, &plan.subplans)).sum()
}

fn node_work(node: &Node, subplans: &[Subplan]) -> f64 {
    let for_each_row = |expr: &Expr| {
        let mut cost = 0.0;
        expr.each(&mut |part| match part {
            Expr::Subplan { index, .. } if !subplans[*index as usize].depends_on.is_empty() => {
                cost += subplans[*index as usize].root.cost;
            }
            _ => {}
        });
        cost
    };
    let own = match &*node.op {
        Op::Columnar { input, .. } => return node.cost + fed_work(input, subplans),
        Op::Limit { input, .. } if is_streamed(input) => return node_work(input, subplans) * node.rows / input.rows,
        Op::Filter { input, condition } => input.rows * for_each_row(condition),
        Op::Project { input, items } => input.rows * items.iter().map(|item| for_each_row(&item.expr)).sum::<f64>(),
        _ => 0.0,
    };
    let inputs = node.inputs().into_iter();
    let (cost, work) = inputs.fold((0.0, 0.0), |sum, input| (sum.0 + input.cost, sum.1 + node_work(input, subplans)));
    own + (node.cost - cost).max(0.0) + work
}

fn fed_work(node: &Node, subplans: &[Subplan]) -> f64 {
    match &*node.op {
        Op::Feed { input, .. } => node_work(input, subplans),
        _ => node.inputs().into_iter().map(|input| fed_work(input, subplans)).sum(),
    }
}

/// Whether a node's first rows come before it has done most of its work.
fn is_streamed(node: &Node) -> bool {
    match &*node.op {
        Op::Sort { presorted: 0, .. } | Op::Aggregate { .. } | Op::SetOperation { .. } | Op::Columnar { .. } => false,
        Op::HashJoin(join) => is_streamed(&join.probe.input) && join.build.input.cost < 0.1 * node.cost,
        _ => node.inputs().into_iter().all(is_streamed),
    }
}

/// Whether a plan returns a table as it is. People expect its rows in the order in which they were stored.
pub(super) fn is_plain_read(node: &Node) -> bool {
    matches!(*node.op, Op::Scan(_) | Op::Project { .. } | Op::Limit { .. } | Op::Append { .. } | Op::Modify(_))
        && node.inputs().into_iter().all(is_plain_read)
}
