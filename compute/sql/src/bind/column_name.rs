//! The name that a result column gets when the query gives it none.

use crate::ast::{self, AExprKind, MinMaxOp, NodeEnum, NodeExt, SubLinkType};

pub fn column_name(node: &NodeEnum) -> Option<&str> {
    suggest(node).map(|(name, _)| name)
}

/// A name, and whether it is strong enough to survive a cast or a CASE around it.
fn suggest(node: &NodeEnum) -> Option<(&str, bool)> {
    fn strong(name: &str) -> Option<(&str, bool)> {
        Some((name, true))
    }
    fn last(list: &[ast::Node]) -> Option<&str> {
        list.iter().rev().find_map(NodeExt::text)
    }
    fn inner_or<'a>(inner: Option<&'a NodeEnum>, weak: &'a str) -> Option<(&'a str, bool)> {
        inner.and_then(suggest).filter(|found| found.1).or(Some((weak, false)))
    }
    match node {
        NodeEnum::ColumnRef(column) => strong(last(&column.fields)?),
        NodeEnum::AIndirection(path) => last(&path.indirection).map_or_else(|| suggest(path.arg.get()?), strong),
        NodeEnum::FuncCall(call) => strong(last(&call.funcname)?),
        NodeEnum::AExpr(operator) if operator.kind() == AExprKind::AexprNullif => strong("nullif"),
        NodeEnum::TypeCast(cast) => inner_or(cast.arg.get(), last(&cast.type_name.as_ref()?.names)?),
        NodeEnum::CollateClause(collate) => suggest(collate.arg.get()?),
        NodeEnum::CaseExpr(case) => inner_or(case.defresult.get(), "case"),
        NodeEnum::GroupingFunc(_) => strong("grouping"),
        NodeEnum::MergeSupportFunc(_) => strong("merge_action"),
        NodeEnum::AArrayExpr(_) => strong("array"),
        NodeEnum::RowExpr(_) => strong("row"),
        NodeEnum::CoalesceExpr(_) => strong("coalesce"),
        NodeEnum::MinMaxExpr(extreme) => {
            strong(if extreme.op() == MinMaxOp::IsGreatest { "greatest" } else { "least" })
        }
        NodeEnum::SqlvalueFunction(function) => strong(super::expr::value_function_name(function.op())),
        NodeEnum::SubLink(link) => match link.sub_link_type() {
            SubLinkType::ExistsSublink => strong("exists"),
            SubLinkType::ArraySublink => strong("array"),
            SubLinkType::ExprSublink => match link.subselect.get()? {
                NodeEnum::SelectStmt(select) => strong(first_column(select).unwrap_or("?column?")),
                _ => None,
            },
            _ => None,
        },
        other => strong(super::sql_json::construct_name(other)?),
    }
}

fn first_column(select: &ast::SelectStmt) -> Option<&str> {
    if let Some(left) = &select.larg {
        return first_column(left);
    }
    if !select.values_lists.is_empty() {
        return Some("column1");
    }
    let target = nodes!(ResTarget, select.target_list).next()?;
    if target.name.is_empty() { column_name(target.val.get()?) } else { Some(&target.name) }
}
