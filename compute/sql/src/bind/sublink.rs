//! Subqueries inside expressions.

use tarn_types::{Result, Type, bail, oid};

use super::Binder;
use super::select::Unknowns;
use crate::ast::{self, NodeEnum, NodeExt, SubLinkType};
use crate::expr::{Expr, Subquery, SubqueryKind};
use crate::query::{Output, Query};

impl Binder<'_> {
    pub(super) fn sublink(&mut self, link: &ast::SubLink) -> Result<Expr> {
        let operator = ast::names(&link.oper_name).pop().unwrap_or("=");
        let kind = match link.sub_link_type() {
            SubLinkType::ExistsSublink => {
                let query = self.subquery(link)?;
                return Ok(subquery(SubqueryKind::Exists, query, Expr::boolean(true), Type::of(oid::BOOL)));
            }
            SubLinkType::AnySublink => {
                return self.compare_with_subquery(SubqueryKind::Any, operator, link.testexpr.required()?, link);
            }
            SubLinkType::AllSublink => {
                return self.compare_with_subquery(SubqueryKind::All, operator, link.testexpr.required()?, link);
            }
            SubLinkType::ArraySublink => SubqueryKind::Array,
            _ => SubqueryKind::Single,
        };
        let query = self.subquery(link)?;
        let [column] = &query.columns[..] else { bail!(SYNTAX_ERROR, "subquery must return only one column") };
        let stacks = self.env.element_type(column.ty.oid).is_some() && self.env.array_type(column.ty.oid).is_none();
        let ty = if kind == SubqueryKind::Array && !stacks { self.array_of(column.ty)? } else { column.ty };
        let value = column.expr();
        Ok(subquery(kind, query, value, ty))
    }

    pub(super) fn subquery(&mut self, link: &ast::SubLink) -> Result<Query> {
        if !self.clause().allows_subqueries() {
            bail!(FEATURE_NOT_SUPPORTED, "cannot use subquery in {}", self.clause().describe().trim_end_matches('s'));
        }
        self.without_recursion("a subquery", |binder| binder.query(link.subselect.required()?, Unknowns::Text))
    }

    pub(super) fn compare_with_subquery(
        &mut self,
        kind: SubqueryKind,
        operator: &str,
        left: &NodeEnum,
        link: &ast::SubLink,
    ) -> Result<Expr> {
        let query = self.subquery(link)?;
        let left = match self.expr(left)? {
            Expr::Row(row) => row.fields,
            single => vec![single],
        };
        if left.len() != query.columns.len() {
            bail!(
                SYNTAX_ERROR,
                "subquery has too {} columns",
                if left.len() < query.columns.len() { "many" } else { "few" }
            );
        }
        let test = self.compare_rows(operator, left, query.columns.iter().map(Output::expr).collect())?;
        if test.returns_set() {
            bail!(DATATYPE_MISMATCH, "row comparison operator must not return a set");
        }
        Ok(subquery(kind, query, test, Type::of(oid::BOOL)))
    }
}

pub(super) fn subquery(kind: SubqueryKind, query: Query, test: Expr, ty: Type) -> Expr {
    Expr::Subquery(Box::new(Subquery { kind, query, test, ty }))
}
