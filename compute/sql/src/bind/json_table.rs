//! `JSON_TABLE`, rewritten as the lateral subquery that it stands for.
//!
//! Each path gives numbered items, and each column is a `JSON_VALUE`, `JSON_QUERY` or `JSON_EXISTS` of an item.
//! Nested paths are outer-joined to their parent, and siblings are joined on false so that their rows stay apart.

use pg_query::protobuf::String as Text;
use tarn_types::{Json, Result, bail, oid};

use super::coerce::category;
use super::{Binder, resolve_type};
use crate::ast::{self, JoinType, JsonBehaviorType, JsonExprOp, JsonTableColumnType, JsonWrapper, NodeEnum, Val};

const ITEM: &str = "item";
const NUMBER: &str = "number";

struct Rewrite<'a> {
    binder: &'a Binder<'a>,
    table: &'a ast::JsonTable,
    /// Of the columns and paths so far, which must all differ.
    names: Vec<&'a str>,
    targets: Vec<ast::Node>,
    sources: usize,
}

impl Binder<'_> {
    pub(super) fn json_table(&self, table: &ast::JsonTable) -> Result<NodeEnum> {
        use JsonBehaviorType::{JsonBehaviorEmptyArray, JsonBehaviorError};
        if table
            .on_error
            .as_ref()
            .is_some_and(|behavior| !matches!(behavior.btype(), JsonBehaviorError | JsonBehaviorEmptyArray))
        {
            bail!(SYNTAX_ERROR, "invalid ON ERROR behavior");
        }
        let mut rewrite = Rewrite { binder: self, table, names: Vec::new(), targets: Vec::new(), sources: 0 };
        let from = rewrite.rows(table.context_item.clone(), table.pathspec.as_deref(), &table.columns)?;
        let op = ast::SetOperation::SetopNone.into();
        let select =
            ast::SelectStmt { target_list: rewrite.targets, from_clause: vec![node(from)], op, ..Default::default() };
        Ok(NodeEnum::RangeSubselect(Box::new(ast::RangeSubselect {
            lateral: true,
            subquery: boxed(NodeEnum::SelectStmt(Box::new(select))),
            alias: table
                .alias
                .clone()
                .or(Some(ast::Alias { aliasname: "json_table".to_owned(), colnames: Vec::new() })),
        })))
    }
}

impl<'a> Rewrite<'a> {
    fn claim(&mut self, name: &'a str) -> Result<()> {
        if !name.is_empty() && self.names.contains(&name) {
            bail!(DUPLICATE_ALIAS, "duplicate JSON_TABLE column or path name: {name}");
        }
        self.names.push(name);
        Ok(())
    }

    /// The FROM item for one path and those nested in it. Their columns are added to the targets.
    fn rows(
        &mut self,
        document: Option<Box<ast::JsonValueExpr>>,
        path: Option<&'a ast::JsonTablePathSpec>,
        columns: &'a [ast::Node],
    ) -> Result<NodeEnum> {
        self.binder.env.check_interrupts()?;
        let path = path.ok_or_else(ast::malformed)?;
        self.claim(&path.name)?;
        self.sources += 1;
        let alias = format!("json_path_{}", self.sources);
        let (nested, own): (Vec<_>, Vec<_>) =
            nodes!(JsonTableColumn, columns).partition(|column| column.coltype() == JsonTableColumnType::JtcNested);
        if own.iter().filter(|column| column.coltype() == JsonTableColumnType::JtcForOrdinality).count() > 1 {
            bail!(SYNTAX_ERROR, "only one FOR ORDINALITY column is allowed");
        }
        for column in own {
            self.claim(&column.name)?;
            let target = ast::ResTarget {
                name: column.name.clone(),
                val: boxed(self.column(column, &alias)?),
                ..Default::default()
            };
            self.targets.push(node(NodeEnum::ResTarget(Box::new(target))));
        }
        let mut children = None;
        for column in nested {
            let child = self.rows(item_of(&alias), column.pathspec.as_deref(), &column.columns)?;
            children = Some(match children {
                Some(earlier) => join(JoinType::JoinFull, earlier, child),
                None => child,
            });
        }
        let items = self.items(document, path, alias);
        Ok(match children {
            Some(children) => join(JoinType::JoinLeft, items, children),
            None => items,
        })
    }

    /// `jsonb_array_elements(JSON_QUERY(document, path WITH WRAPPER)) WITH ORDINALITY`.
    fn items(
        &self,
        document: Option<Box<ast::JsonValueExpr>>,
        path: &ast::JsonTablePathSpec,
        alias: String,
    ) -> NodeEnum {
        let all = ast::JsonFuncExpr {
            op: JsonExprOp::JsonQueryOp.into(),
            context_item: document,
            pathspec: path.string.clone(),
            passing: self.table.passing.clone(),
            on_error: self.table.on_error.clone(),
            wrapper: JsonWrapper::JswUnconditional.into(),
            location: path.location,
            ..Default::default()
        };
        let call = call("jsonb_array_elements", NodeEnum::JsonFuncExpr(Box::new(all)));
        NodeEnum::RangeFunction(ast::RangeFunction {
            lateral: true,
            ordinality: true,
            functions: vec![node(NodeEnum::List(ast::List { items: vec![node(call), ast::Node::default()] }))],
            alias: Some(ast::Alias { aliasname: alias, colnames: names([ITEM, NUMBER]) }),
            ..Default::default()
        })
    }

    fn column(&self, column: &ast::JsonTableColumn, alias: &str) -> Result<NodeEnum> {
        let Some(type_name) = &column.type_name else { return Ok(call("int4", reference(alias, NUMBER))) };
        let ty = self.binder.env.base_type(resolve_type(self.binder.env, type_name)?).oid;
        let takes_documents = matches!(ty, oid::JSON | oid::JSONB)
            || matches!(category(self.binder.env, ty).0, 'A' | 'C')
            || column.wrapper() != JsonWrapper::JswUnspec
            || column.quotes() != ast::JsonQuotes::JsQuotesUnspec;
        let op = match column.coltype() {
            JsonTableColumnType::JtcExists => JsonExprOp::JsonExistsOp,
            JsonTableColumnType::JtcRegular if !takes_documents => JsonExprOp::JsonValueOp,
            _ => JsonExprOp::JsonQueryOp,
        };
        let by_name = || constant(Val::Sval(Text { sval: format!("$.{}", Json::String(column.name.as_str().into())) }));
        let is_test = op == JsonExprOp::JsonExistsOp;
        let value = NodeEnum::JsonFuncExpr(Box::new(ast::JsonFuncExpr {
            op: op.into(),
            context_item: item_of(alias),
            pathspec: column.pathspec.as_ref().map_or_else(by_name, |path| path.string.clone()),
            passing: self.table.passing.clone(),
            output: (!is_test).then(|| ast::JsonOutput { type_name: Some(type_name.clone()), returning: None }),
            on_empty: column.on_empty.clone(),
            on_error: column.on_error.clone(),
            wrapper: column.wrapper,
            quotes: column.quotes,
            location: column.location,
            ..Default::default()
        }));
        if !is_test {
            return Ok(value);
        }
        let arg = boxed(if matches!(ty, oid::BOOL | oid::INT4) { value } else { call("text", value) });
        Ok(NodeEnum::TypeCast(Box::new(ast::TypeCast {
            arg,
            type_name: Some(type_name.clone()),
            location: column.location,
        })))
    }
}

pub(super) fn node(node: NodeEnum) -> ast::Node {
    ast::Node { node: Some(node) }
}

pub(super) fn boxed(content: NodeEnum) -> Option<Box<ast::Node>> {
    Some(Box::new(node(content)))
}

pub(super) fn names<const N: usize>(names: [&str; N]) -> Vec<ast::Node> {
    names.map(|name| node(NodeEnum::String(Text { sval: name.to_owned() }))).into()
}

fn constant(value: Val) -> Option<Box<ast::Node>> {
    boxed(NodeEnum::AConst(ast::AConst { isnull: false, location: -1, val: Some(value) }))
}

fn reference(alias: &str, column: &str) -> NodeEnum {
    NodeEnum::ColumnRef(ast::ColumnRef { fields: names([alias, column]), location: -1 })
}

fn item_of(alias: &str) -> Option<Box<ast::JsonValueExpr>> {
    Some(Box::new(ast::JsonValueExpr { raw_expr: boxed(reference(alias, ITEM)), ..Default::default() }))
}

fn call(name: &str, argument: NodeEnum) -> NodeEnum {
    let call = ast::FuncCall {
        funcname: names(["pg_catalog", name]),
        args: vec![node(argument)],
        location: -1,
        ..Default::default()
    };
    NodeEnum::FuncCall(Box::new(call))
}

fn join(kind: JoinType, left: NodeEnum, right: NodeEnum) -> NodeEnum {
    let quals = constant(Val::Boolval(ast::Boolean { boolval: kind == JoinType::JoinLeft }));
    NodeEnum::JoinExpr(Box::new(ast::JoinExpr {
        jointype: kind.into(),
        larg: boxed(left),
        rarg: boxed(right),
        quals,
        ..Default::default()
    }))
}
