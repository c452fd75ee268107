//! Facts about expressions: what they read, how stable they are, and what NULL does to them.

use foldhash::HashMap;
use tarn_types::Value;

use super::Planner;
use crate::catalog::{Catalog, Volatility};
use crate::expr::{Call, Callee, CastMethod, Expr, Slot, Test};
use crate::plan::SlotSet;
use crate::query::*;
use crate::walk::{Item, Walk};

/// The least stable thing that an expression does. A subquery counts as stable, and is not entered.
pub fn volatility(expr: &Expr, catalog: &Catalog) -> Volatility {
    let mut worst = Volatility::Immutable;
    expr.each(&mut |part| worst = worst.max(own_volatility(part, catalog)));
    worst
}

pub(super) fn is_itself_volatile(expr: &Expr, catalog: &Catalog) -> bool {
    own_volatility(expr, catalog) == Volatility::Volatile
}

fn own_volatility(expr: &Expr, catalog: &Catalog) -> Volatility {
    let of_call = |call: &Call| match call.callee {
        // Joining a string to something else is as stable as that thing's text form.
        Callee::Builtin(function) if function.name == "||" && function.args.contains(&tarn_types::oid::ANYNONARRAY) => {
            let is_stable = call.arg_types.iter().any(|ty| depends_on_settings(ty.oid, catalog));
            if is_stable { Volatility::Stable } else { Volatility::Immutable }
        }
        Callee::Builtin(function) => function.volatility.into(),
        Callee::Routine(oid) => catalog.find_routine(oid).map_or(Volatility::Volatile, |routine| routine.volatility),
    };
    match expr {
        Expr::Call(call) | Expr::Distinct(call) | Expr::NullIf(call) | Expr::Quantified { call, .. } => of_call(call),
        Expr::RowCompare(calls) => calls.iter().map(of_call).max().unwrap_or(Volatility::Immutable),
        Expr::Cast(cast) => match &cast.method {
            CastMethod::Function(function) => function.volatility.into(),
            CastMethod::Text if [cast.ty, cast.input.ty()].iter().any(|ty| depends_on_settings(ty.oid, catalog)) => {
                Volatility::Stable
            }
            _ => Volatility::Immutable,
        },
        Expr::NextValue(..) => Volatility::Volatile,
        Expr::Subquery(_) | Expr::Subplan { .. } => Volatility::Stable,
        _ => Volatility::Immutable,
    }
}

/// Whether a type's text form can change with the settings or the catalog.
fn depends_on_settings(ty: tarn_types::Oid, catalog: &Catalog) -> bool {
    use tarn_types::TypeCatalog;
    catalog.type_info(catalog.base_oid(ty)).is_ok_and(|info| {
        matches!(info.category, 'D' | 'T' | 'A' | 'C' | 'E' | 'R' | 'P') || info.name.starts_with("reg")
    })
}

/// Whether the expression is NULL whenever all of the slots are.
fn is_null_with(expr: &Expr, slots: &SlotSet) -> bool {
    match expr {
        Expr::Column(slot, _) => slots.contains(*slot),
        Expr::Call(call) => {
            call.builtin().is_some_and(|function| function.strict)
                && call.args.iter().any(|argument| is_null_with(argument, slots))
        }
        Expr::Cast(cast) => {
            !matches!(cast.method, CastMethod::Function(function) if !function.strict)
                && is_null_with(&cast.input, slots)
        }
        Expr::Not(inner) | Expr::Collate(inner, _) => is_null_with(inner, slots),
        _ => false,
    }
}

/// Whether a condition cannot be true when all of the slots are NULL.
pub(super) fn rejects_nulls(condition: &Expr, slots: &SlotSet) -> bool {
    match condition {
        Expr::And(terms) => terms.iter().any(|term| rejects_nulls(term, slots)),
        Expr::Or(terms) => terms.iter().all(|term| rejects_nulls(term, slots)),
        Expr::Test(inner, Test::True) => rejects_nulls(inner, slots),
        Expr::Test(inner, Test::NotNull | Test::False) => is_null_with(inner, slots),
        Expr::Quantified { call, all: false } => call.comparison().is_some() && is_null_with(&call.args[0], slots),
        Expr::Const(constant) => matches!(constant.value, Value::Null | Value::Bool(false)),
        other => is_null_with(other, slots),
    }
}

/// Replaces slots by expressions, in subqueries too.
pub(super) fn substitute(tree: &mut impl Walk, definitions: &HashMap<Slot, Expr>) {
    tree.walk_exprs(|expr| {
        if let Expr::Column(slot, _) = expr
            && let Some(definition) = definitions.get(slot)
        {
            *expr = definition.clone();
        }
    });
}

pub(super) fn conjuncts(condition: Option<Expr>) -> Vec<Expr> {
    let mut terms = Vec::new();
    condition.into_iter().for_each(|condition| condition.into_conjuncts(&mut terms));
    terms
}

/// The slots that a tree reads and nothing in it fills, before its subqueries are planned.
pub(super) fn free_slots(tree: &mut impl Walk) -> SlotSet {
    let (mut read, mut filled) = (SlotSet::default(), SlotSet::default());
    tree.walk(&mut |item| match item {
        Item::Expr(Expr::Column(slot, _)) => read.insert(*slot),
        Item::Slot(slot) => filled.insert(*slot),
        Item::Source(source) => filled.add(&provided_by(source)),
        Item::Expr(_) | Item::Query(_) => {}
    });
    read.without(&filled)
}

/// Every slot that a source can fill.
pub(super) fn provided_by(source: &Source) -> SlotSet {
    source.columns.iter().map(|column| column.slot).chain([source.row, source.row_id(), source.table_oid()]).collect()
}

/// Every slot that a query's FROM clause can fill.
pub(super) fn own_slots(select: &Select) -> SlotSet {
    let mut own = SlotSet::default();
    select.from.iter().for_each(|item| item.each_source(&mut |source| own.add(&provided_by(source))));
    own
}

impl Planner<'_> {
    /// The slots that an expression reads, once its subqueries are planned.
    pub(super) fn reads(&self, expr: &Expr) -> SlotSet {
        let mut slots = SlotSet::default();
        self.add_reads(expr, &mut slots);
        slots
    }

    pub(super) fn add_reads(&self, expr: &Expr, slots: &mut SlotSet) {
        expr.each(&mut |part| match part {
            Expr::Column(slot, _) => slots.insert(*slot),
            Expr::Subplan { index, .. } => {
                slots.extend(self.state.subplans[*index as usize].depends_on.iter().copied())
            }
            _ => {}
        });
    }

    /// For an expression whose subqueries are planned.
    pub(super) fn is_volatile(&self, expr: &Expr) -> bool {
        expr.contains(&mut |part| match part {
            Expr::Subplan { index, .. } => !self.state.subplans[*index as usize].repeatable,
            other => own_volatility(other, self.catalog) == Volatility::Volatile,
        })
    }

    /// Whether running a tree twice, or for fewer rows, could make a difference.
    pub(super) fn has_effects(&self, tree: &mut impl Walk) -> bool {
        let mut found = false;
        tree.walk(&mut |item| match item {
            Item::Expr(expr) => found |= own_volatility(expr, self.catalog) == Volatility::Volatile,
            Item::Query(query) => {
                found |=
                    query.command() != Command::Select || query.select().is_some_and(|select| !select.locks.is_empty());
            }
            Item::Source(_) | Item::Slot(_) => {}
        });
        found
    }
}

/// The expressions of one level of a query, without those of the queries inside it.
pub(super) fn own_exprs(query: &mut Query) -> Vec<&mut Expr> {
    let mut exprs: Vec<&mut Expr> = query.offset.iter_mut().chain(&mut query.limit).collect();
    match &mut query.body {
        Body::Values(rows) => exprs.extend(rows.iter_mut().flatten()),
        Body::SetOperation(operation) => {
            exprs.extend(operation.left.values.iter_mut().chain(&mut operation.right.values))
        }
        Body::Select(select) => {
            select.from.iter_mut().for_each(|item| item_exprs(item, &mut exprs));
            exprs.extend(select.filter.iter_mut().chain(&mut select.having));
            exprs.extend(select.targets.iter_mut().map(|target| &mut target.expr));
            if let Some(grouping) = &mut select.grouping {
                exprs.extend(grouping.keys.iter_mut().map(|key| &mut key.expr));
                exprs.extend(grouping.aggregates.iter_mut().flat_map(aggregate_exprs));
            }
            exprs.extend(select.windows.iter_mut().flat_map(window_exprs));
        }
        Body::Modify(modify) => {
            modify.from.iter_mut().for_each(|item| item_exprs(item, &mut exprs));
            exprs.extend(modify.filter.iter_mut().chain(&mut modify.cursor));
            let on_conflict = modify.on_conflict.iter_mut().flat_map(|conflict| &mut conflict.update);
            for action in modify.actions.iter_mut().chain(on_conflict) {
                exprs.extend(action.condition.iter_mut().chain(action.shared.iter_mut().map(|row| &mut row.expr)));
                exprs.extend(action.assignments.iter_mut().map(|assignment| &mut assignment.1));
            }
            let returned = modify.returning.iter_mut().flat_map(|returning| &mut returning.targets);
            exprs.extend(returned.map(|target| &mut target.expr));
        }
    }
    exprs
}

fn item_exprs<'a>(item: &'a mut FromItem, exprs: &mut Vec<&'a mut Expr>) {
    match item {
        FromItem::Source(source) => {
            if let SourceKind::Functions { calls, .. } = &mut source.kind {
                exprs.extend(calls.iter_mut().map(|call| &mut call.expr));
            }
        }
        FromItem::Join(join) => {
            item_exprs(&mut join.left, exprs);
            item_exprs(&mut join.right, exprs);
            exprs.extend(&mut join.on);
        }
    }
}

pub(super) fn aggregate_exprs(aggregate: &mut Aggregate) -> impl Iterator<Item = &mut Expr> {
    let keys = aggregate.order_by.iter_mut().map(|key| &mut key.expr);
    aggregate.call.args.iter_mut().chain(keys).chain(&mut aggregate.filter)
}

pub(super) fn window_exprs(window: &mut Window) -> Vec<&mut Expr> {
    let mut exprs: Vec<&mut Expr> = window.partition_by.iter_mut().collect();
    exprs.extend(window.order_by.iter_mut().map(|key| &mut key.expr));
    exprs.extend(window.calls.iter_mut().flat_map(aggregate_exprs));
    for bound in [&mut window.frame.start, &mut window.frame.end] {
        if let FrameBound::Offset { offset, shifted, .. } = bound {
            exprs.extend([offset].into_iter().chain(shifted));
        }
    }
    exprs
}
