//! Traversal of expressions and bound queries.

use crate::expr::{Call, CastMethod, Expr, Slot};
use crate::query::*;

/// What a walk meets. Each is reported after everything inside it, so replacing one does not revisit it.
pub enum Item<'a> {
    Expr(&'a mut Expr),
    Query(&'a mut Query),
    Source(&'a mut Source),
    /// Any slot that is not in an `Expr::Column`.
    Slot(&'a mut Slot),
}

type Visit<'v> = &'v mut dyn FnMut(Item);

pub trait Walk {
    /// Visits everything inside, subqueries included.
    fn walk(&mut self, visit: Visit);

    fn walk_exprs(&mut self, mut visit: impl FnMut(&mut Expr))
    where
        Self: Sized,
    {
        self.walk(&mut |item| {
            if let Item::Expr(expr) = item {
                visit(expr);
            }
        });
    }

    /// Renumbers the slots of a stored tree so that it can be placed in a statement.
    fn shift_slots(&mut self, by: u32)
    where
        Self: Sized,
    {
        self.walk(&mut |item| {
            if let Item::Slot(slot) | Item::Expr(Expr::Column(slot, _)) = item {
                slot.0 += by;
            }
        });
    }
}

/// Defines the shared and the mutable form of visiting an expression's direct operands.
macro_rules! each_child {
    ($name:ident, $iter:ident $(, $mutable:tt)?) => {
        /// Visits the direct operands. It does not enter a subquery, only its test.
        pub fn $name<'a>(&'a $($mutable)? self, visit: &mut dyn FnMut(&'a $($mutable)? Expr)) {
            match self {
                Self::Const(_) | Self::Column(..) | Self::Attribute(..) | Self::Param(..) => {}
                Self::Operand(_) | Self::NextValue(..) | Self::Default(_) => {}
                Self::Call(call) | Self::Distinct(call) | Self::NullIf(call) | Self::Quantified { call, .. } => {
                    call.args.$iter().for_each(visit);
                }
                Self::And(args)
                | Self::Or(args)
                | Self::Coalesce(args, _)
                | Self::Extreme { args, .. }
                | Self::Array { elements: args, .. }
                | Self::Subplan { args, .. } => args.$iter().for_each(visit),
                Self::Not(inner) | Self::Test(inner, _) | Self::Collate(inner, _) => visit(inner),
                Self::Cast(cast) => {
                    visit(&$($mutable)? cast.input);
                    if let CastMethod::Elements(element) = &$($mutable)? cast.method {
                        visit(element);
                    }
                }
                Self::RowCompare(calls) => calls.$iter().flat_map(|call| call.args.$iter()).for_each(visit),
                Self::Case(case) => {
                    let arms = case.arms.$iter().flat_map(|(when, then)| [when, then]);
                    case.operand.$iter().chain(arms).chain([&$($mutable)? case.otherwise]).for_each(visit);
                }
                Self::Row(row) => row.fields.$iter().for_each(visit),
                Self::Field(field) => visit(&$($mutable)? field.record),
                Self::Subscript(subscript) => {
                    visit(&$($mutable)? subscript.container);
                    let bounds = subscript.indexes.$iter().flat_map(|index| index.lower.$iter().chain(index.upper.$iter()));
                    bounds.for_each(visit);
                }
                Self::Store(store) => {
                    visit(&$($mutable)? store.place);
                    visit(&$($mutable)? store.value);
                }
                Self::Subquery(subquery) => visit(&$($mutable)? subquery.test),
            }
        }
    };
}

impl Expr {
    each_child!(each_child, iter);
    each_child!(each_child_mut, iter_mut, mut);

    /// Visits the expression and its operands at any depth, but not the queries inside it.
    pub fn each<'a>(&'a self, visit: &mut dyn FnMut(&'a Expr)) {
        visit(self);
        self.each_child(&mut |child| child.each(visit));
    }

    /// Whether the expression or an operand at any depth passes the test. Queries inside it are not entered.
    pub fn contains(&self, test: &mut dyn FnMut(&Expr) -> bool) -> bool {
        let mut found = test(self);
        self.each_child(&mut |child| found = found || child.contains(test));
        found
    }

    pub fn returns_set(&self) -> bool {
        self.contains(&mut |expr| matches!(expr, Self::Call(call) if call.returns_set))
    }

    /// Runs a fallible change on each direct operand.
    pub fn try_each_child<E>(&mut self, mut change: impl FnMut(&mut Expr) -> Result<(), E>) -> Result<(), E> {
        let mut result = Ok(());
        self.each_child_mut(&mut |child| {
            if result.is_ok() {
                result = change(child);
            }
        });
        result
    }
}

impl Walk for Expr {
    fn walk(&mut self, visit: Visit) {
        if let Self::Subquery(subquery) = self {
            subquery.query.walk(visit);
        }
        self.each_child_mut(&mut |child| child.walk(visit));
        visit(Item::Expr(self));
    }
}

impl Walk for Slot {
    fn walk(&mut self, visit: Visit) {
        visit(Item::Slot(self));
    }
}

impl<T: Walk> Walk for Vec<T> {
    fn walk(&mut self, visit: Visit) {
        self.iter_mut().for_each(|item| item.walk(visit));
    }
}

impl<T: Walk> Walk for Option<T> {
    fn walk(&mut self, visit: Visit) {
        self.iter_mut().for_each(|item| item.walk(visit));
    }
}

macro_rules! walk_fields {
    ($($ty:ty { $($field:ident),* })*) => {$(
        impl Walk for $ty {
            fn walk(&mut self, visit: Visit) {
                $(self.$field.walk(visit);)*
            }
        }
    )*};
}

walk_fields! {
    Call { args }
    Output { slot }
    SortKey { expr }
    Computed { slot, expr }
    Aggregate { slot, call, order_by, filter }
    Window { partition_by, order_by, frame, calls }
    Frame { start, end }
    RowLock { source }
    Select { from, filter, grouping, having, windows, targets, distinct, locks }
    SetInput { query, values }
    SetOperation { left, right }
    Cte { id, query, traversal }
    Traversal { cycle }
    Cycle { goes_on }
    TableFunction { expr }
    Join { left, right, on }
    Modify { target, from, filter, cursor, actions, on_conflict, returning }
    Returning { current, old, new, action, targets }
}

impl Walk for Query {
    fn walk(&mut self, visit: Visit) {
        self.with.walk(visit);
        match &mut self.body {
            Body::Select(select) => select.walk(visit),
            Body::Values(rows) => rows.walk(visit),
            Body::SetOperation(operation) => operation.walk(visit),
            Body::Modify(modify) => modify.walk(visit),
        }
        self.columns.walk(visit);
        self.order_by.walk(visit);
        self.offset.walk(visit);
        self.limit.walk(visit);
        visit(Item::Query(self));
    }
}

impl Walk for Distinct {
    fn walk(&mut self, visit: Visit) {
        if let Self::On(keys) = self {
            keys.walk(visit);
        }
    }
}

impl Walk for Grouping {
    fn walk(&mut self, visit: Visit) {
        self.keys.walk(visit);
        self.aggregates.walk(visit);
        self.masks.iter_mut().for_each(|(slot, _)| slot.walk(visit));
    }
}

impl Walk for FrameBound {
    fn walk(&mut self, visit: Visit) {
        if let Self::Offset { offset, shifted, .. } = self {
            offset.walk(visit);
            shifted.walk(visit);
        }
    }
}

impl Walk for FromItem {
    fn walk(&mut self, visit: Visit) {
        match self {
            Self::Source(source) => source.walk(visit),
            Self::Join(join) => join.walk(visit),
        }
    }
}

impl Walk for Source {
    fn walk(&mut self, visit: Visit) {
        match &mut self.kind {
            SourceKind::Relation { .. } | SourceKind::Transition { .. } => {}
            SourceKind::Subquery(query) => query.walk(visit),
            SourceKind::Functions { calls, .. } => calls.walk(visit),
            SourceKind::Cte { id, .. } => id.walk(visit),
        }
        self.columns.walk(visit);
        self.row.walk(visit);
        visit(Item::Source(self));
    }
}

impl Walk for Action {
    fn walk(&mut self, visit: Visit) {
        self.condition.walk(visit);
        self.shared.walk(visit);
        self.assignments.iter_mut().for_each(|(_, value)| value.walk(visit));
    }
}

impl Walk for OnConflict {
    fn walk(&mut self, visit: Visit) {
        if let Arbiter::Inferred { keys, predicate } = &mut self.arbiter {
            keys.walk(visit);
            predicate.walk(visit);
        }
        self.excluded.walk(visit);
        self.update.walk(visit);
    }
}
