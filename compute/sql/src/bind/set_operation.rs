//! UNION, INTERSECT and EXCEPT.

use tarn_types::{Result, Type, bail, err, oid};

use super::Binder;
use super::scope::{Entry, ScopeColumn};
use super::select::{Targets, Unknowns, strength};
use crate::ast;
use crate::expr::Expr;
use crate::query::{Body, Computed, Output, Query, SetInput, SetOperation, SetOperator};

impl Binder<'_> {
    /// `recursive` is the index of the CTE that this operation defines, if its right side may read it.
    pub(super) fn set_operation(&mut self, node: &ast::SelectStmt, recursive: Option<usize>) -> Result<Query> {
        let (Some(left), Some(right)) = (&node.larg, &node.rarg) else { return Err(ast::malformed()) };
        if let Some(clause) =
            [node, left, right].iter().find_map(|part| nodes!(LockingClause, part.locking_clause).next())
        {
            bail!(FEATURE_NOT_SUPPORTED, "{} is not allowed with UNION/INTERSECT/EXCEPT", strength(clause).keywords());
        }
        let (operator, keyword) = match node.op() {
            ast::SetOperation::SetopIntersect => (SetOperator::Intersect, "INTERSECT"),
            ast::SetOperation::SetopExcept => (SetOperator::Except, "EXCEPT"),
            _ => (SetOperator::Union, "UNION"),
        };
        let input = |binder: &mut Self, side: &ast::SelectStmt, may_recurse: bool| {
            let bind = |binder: &mut Self| binder.select_statement(side, Unknowns::Keep);
            if may_recurse { bind(binder) } else { binder.without_recursion(keyword, bind) }
        };
        let mut left = input(self, left, operator == SetOperator::Union || !node.all)?;
        if let Some(cte) = recursive {
            self.open_recursion(cte, &left.columns)?;
        }
        let mut right =
            input(self, right, operator == SetOperator::Union || operator == SetOperator::Intersect && !node.all)?;
        if left.columns.len() != right.columns.len() {
            bail!(SYNTAX_ERROR, "each {keyword} query must have the same number of columns");
        }
        let (mut targets, mut left_values, mut right_values) = (Targets::default(), Vec::new(), Vec::new());
        for index in 0..left.columns.len() {
            let common = self.choose_type(keyword, &[left.columns[index].ty.oid, right.columns[index].ty.oid])?;
            let mut first = self.typed_output(&mut left, index, Type::of(common))?;
            let mut second = self.typed_output(&mut right, index, Type::of(common))?;
            let ty = self.unify(keyword, &mut [&mut first, &mut second])?;
            if !node.all || operator != SetOperator::Union {
                self.require_equality(ty.oid)?;
            }
            let column = Output { slot: self.new_slot(), name: left.columns[index].name.clone(), ty, origin: None };
            if let Some(shape) = self.shapes.get(&left.columns[index].slot).cloned() {
                self.shapes.insert(column.slot, shape);
            }
            targets.computed.push(Computed { slot: column.slot, expr: column.expr() });
            targets.columns.push(column);
            left_values.push(first);
            right_values.push(second);
        }
        let visible =
            targets.columns.iter().map(|c| ScopeColumn { name: c.name.clone(), expr: c.expr(), origin: None });
        self.level().entries.push(Entry::new(None, visible.collect(), None));
        let order_by = self.order_by(&node.sort_clause, &mut targets)?;
        self.level().entries.pop();
        if targets.computed.len() > targets.columns.len() {
            return Err(err!(FEATURE_NOT_SUPPORTED, "invalid UNION/INTERSECT/EXCEPT ORDER BY clause")
                .detail("Only result column names can be used, not expressions or functions."));
        }
        let (left, right) =
            (SetInput { query: left, values: left_values }, SetInput { query: right, values: right_values });
        let operation = SetOperation { operator, all: node.all, left, right };
        Ok(Query { order_by, ..Query::new(Body::SetOperation(Box::new(operation)), targets.columns) })
    }

    /// An output column of a query. If it is an untyped literal or parameter, it first takes the given type.
    pub(super) fn typed_output(&mut self, query: &mut Query, index: usize, ty: Type) -> Result<Expr> {
        if let (oid::UNKNOWN, Body::Select(select)) = (query.columns[index].ty.oid, &mut query.body) {
            let target = &mut select.targets[index].expr;
            *target = self.implicit(target.take(), ty.oid)?;
            query.columns[index].ty = target.ty();
        }
        Ok(query.columns[index].expr())
    }
}
