//! The SQL standard's JSON constructors, predicates and query functions, each bound as a call of a built-in.

use tarn_types::{Error, Oid, Result, Type, Value, bail, oid};

use super::call::{Arguments, Resolved};
use super::coerce::category;
use super::json_table::{boxed, names, node};
use super::{Binder, resolve_type};
use crate::ast::{self, JsonBehaviorType, JsonExprOp, JsonFormatType, JsonValueType, JsonWrapper, NodeEnum, NodeExt};
use crate::catalog::Name;
use crate::expr::Expr;

/// The name that the result column of such a construct gets.
pub(super) fn construct_name(node: &NodeEnum) -> Option<&'static str> {
    Some(match node {
        NodeEnum::JsonObjectConstructor(_) => "json_object",
        NodeEnum::JsonArrayConstructor(_) | NodeEnum::JsonArrayQueryConstructor(_) => "json_array",
        NodeEnum::JsonObjectAgg(_) => "json_objectagg",
        NodeEnum::JsonArrayAgg(_) => "json_arrayagg",
        NodeEnum::JsonParseExpr(_) => "json",
        NodeEnum::JsonScalarExpr(_) => "json_scalar",
        NodeEnum::JsonSerializeExpr(_) => "json_serialize",
        NodeEnum::JsonFuncExpr(function) => match function.op() {
            JsonExprOp::JsonExistsOp => "json_exists",
            JsonExprOp::JsonQueryOp => "json_query",
            _ => "json_value",
        },
        _ => return None,
    })
}

fn text(text: &str) -> Expr {
    Expr::constant(Value::from(text), oid::TEXT)
}

fn is_json_format(format: Option<&ast::JsonFormat>) -> bool {
    format.is_some_and(|format| format.format_type() == JsonFormatType::JsFormatJson)
}

impl Binder<'_> {
    pub(super) fn sql_json(&mut self, construct: &NodeEnum) -> Result<Expr> {
        match construct {
            NodeEnum::JsonObjectConstructor(object) => {
                let mut items = Vec::new();
                for pair in nodes!(JsonKeyValue, object.exprs) {
                    items.extend(self.json_pair(pair)?);
                }
                self.json_constructor("object", [object.absent_on_null, object.unique], items, object.output.as_ref())
            }
            NodeEnum::JsonArrayConstructor(array) => {
                let items =
                    nodes!(JsonValueExpr, array.exprs).map(|item| self.json_item(Some(item))).collect::<Result<_>>()?;
                self.json_constructor("array", [array.absent_on_null, false], items, array.output.as_ref())
            }
            NodeEnum::JsonArrayQueryConstructor(array) => self.expr(&aggregating_subquery(array)),
            NodeEnum::JsonObjectAgg(aggregate) => {
                let pair = self.json_pair(aggregate.arg.as_deref().ok_or_else(ast::malformed)?)?;
                let name = if aggregate.unique { "object_agg_unique" } else { "object_agg" };
                self.json_aggregate(name, aggregate.absent_on_null, pair.into(), aggregate.constructor.as_deref())
            }
            NodeEnum::JsonArrayAgg(aggregate) => {
                let item = self.json_item(aggregate.arg.as_deref())?;
                self.json_aggregate("agg", aggregate.absent_on_null, vec![item], aggregate.constructor.as_deref())
            }
            NodeEnum::JsonParseExpr(parse) => {
                let json = self.json_document(parse.expr.as_deref(), oid::JSON)?;
                if parse.unique_keys { self.builtin_call("sql_json_unique", vec![json]) } else { Ok(json) }
            }
            NodeEnum::JsonScalarExpr(scalar) => {
                let value = self.expr(scalar.expr.required()?).and_then(|value| self.settle(value))?;
                self.builtin_call("to_json", vec![value])
            }
            NodeEnum::JsonSerializeExpr(serialize) => {
                let json = self.json_document(serialize.expr.as_deref(), oid::JSON)?;
                let ty = self.json_output(serialize.output.as_ref(), oid::TEXT)?;
                if ty.oid != oid::BYTEA && category(self.env, ty.oid).0 != 'S' {
                    bail!(
                        DATATYPE_MISMATCH,
                        "cannot use type {} in RETURNING clause of JSON_SERIALIZE()",
                        self.type_name(ty.oid)
                    );
                }
                self.json_returning(json, ty)
            }
            NodeEnum::JsonIsPredicate(predicate) => self.is_json(predicate),
            NodeEnum::JsonFuncExpr(function) => self.json_query(function).map_err(|error| error.at(function.location)),
            _ => Err(ast::malformed()),
        }
    }

    fn json_pair(&mut self, pair: &ast::JsonKeyValue) -> Result<[Expr; 2]> {
        Ok([self.expr(pair.key.required()?)?, self.json_item(pair.value.as_deref())?])
    }

    /// A value to be put in a document, which with `FORMAT JSON` is a document itself.
    fn json_item(&mut self, item: Option<&ast::JsonValueExpr>) -> Result<Expr> {
        let item = item.ok_or_else(ast::malformed)?;
        let value = self.expr(item.raw_expr.required()?).and_then(|value| self.settle(value))?;
        if !is_json_format(item.format.as_ref()) || matches!(value.ty().oid, oid::JSON | oid::JSONB) {
            return Ok(value);
        }
        let encoding = item.format.as_ref().map(ast::JsonFormat::encoding);
        if encoding.is_some_and(|encoding| encoding != ast::JsonEncoding::JsEncDefault) && value.ty().oid != oid::BYTEA
        {
            bail!(DATATYPE_MISMATCH, "JSON ENCODING clause is only allowed for bytea input type");
        }
        let text = self.json_text(value, "FORMAT JSON")?;
        self.explicit_cast(text, Type::of(oid::JSON))
    }

    fn json_text(&mut self, value: Expr, construct: &str) -> Result<Expr> {
        match self.env.base_oid(value.ty().oid) {
            oid::BYTEA => self.builtin_call("convert_from", vec![value, text("UTF8")]),
            ty if matches!(ty, oid::JSON | oid::JSONB | oid::UNKNOWN) || category(self.env, ty).0 == 'S' => {
                self.explicit_cast(value, Type::of(oid::TEXT))
            }
            ty => bail!(DATATYPE_MISMATCH, "cannot use type {} in {construct}", self.type_name(ty)),
        }
    }

    fn json_document(&mut self, item: Option<&ast::JsonValueExpr>, ty: Oid) -> Result<Expr> {
        let value = self.json_item(item)?;
        let value = if value.ty().oid == oid::BYTEA { self.json_text(value, "")? } else { value };
        self.explicit_cast(value, Type::of(ty))
    }

    fn json_output(&self, output: Option<&ast::JsonOutput>, default: Oid) -> Result<Type> {
        let Some(output) = output else { return Ok(Type::of(default)) };
        let ty = resolve_type(self.env, output.type_name.as_ref().ok_or_else(ast::malformed)?)?;
        let format = output.returning.as_ref().and_then(|returning| returning.format.as_ref());
        match format.map(ast::JsonFormat::encoding) {
            _ if category(self.env, ty.oid).0 == 'P' => {
                Err(Error::unsupported("returning a pseudo-type from an SQL/JSON function"))
            }
            Some(ast::JsonEncoding::JsEncUtf16 | ast::JsonEncoding::JsEncUtf32) => {
                Err(Error::unsupported("a JSON encoding other than UTF8"))
            }
            Some(ast::JsonEncoding::JsEncUtf8) if ty.oid != oid::BYTEA => {
                Err(Error::unsupported("a JSON encoding for a type other than bytea"))
            }
            _ => Ok(ty),
        }
    }

    fn json_returning(&mut self, json: Expr, ty: Type) -> Result<Expr> {
        if ty.oid != oid::BYTEA {
            let assigned = self.coerce(json.clone(), ty, super::Coercion::Assignment)?;
            return assigned.map_or_else(|| self.explicit_cast(json, ty), Ok);
        }
        let printed = self.json_text(json, "")?;
        self.builtin_call("convert_to", vec![printed, text("UTF8")])
    }

    /// The result's type, and which of `json` and `jsonb` is built for it.
    fn json_result(&self, items: &[Expr], output: Option<&ast::JsonOutput>) -> Result<(Type, &'static str)> {
        let any_binary = items.iter().any(|item| item.ty().oid == oid::JSONB);
        let ty = self.json_output(output, if any_binary { oid::JSONB } else { oid::JSON })?;
        Ok((ty, if ty.oid == oid::JSONB { "jsonb" } else { "json" }))
    }

    fn json_constructor(
        &mut self,
        kind: &str,
        options: [bool; 2],
        items: Vec<Expr>,
        output: Option<&ast::JsonOutput>,
    ) -> Result<Expr> {
        let (ty, built) = self.json_result(&items, output)?;
        let arguments = options.map(Expr::boolean).into_iter().chain(items).collect();
        let json = self.builtin_call(&format!("sql_{built}_{kind}"), arguments)?;
        self.json_returning(json, ty)
    }

    fn json_aggregate(
        &mut self,
        name: &str,
        absent_on_null: bool,
        values: Vec<Expr>,
        clauses: Option<&ast::JsonAggConstructor>,
    ) -> Result<Expr> {
        let clauses = clauses.ok_or_else(ast::malformed)?;
        let (ty, built) = self.json_result(&values, clauses.output.as_ref())?;
        let name = format!("{built}_{name}{}", if absent_on_null { "_strict" } else { "" });
        let name = Name { schema: Some("pg_catalog"), name: &name };
        let Resolved::Call(call) = self.resolve_function(name, Arguments { values, ..Arguments::default() })? else {
            return Err(ast::malformed());
        };
        let ast::JsonAggConstructor { agg_filter, agg_order, over, .. } = clauses.clone();
        let json = self.aggregate_call(call, &ast::FuncCall { agg_filter, agg_order, over, ..Default::default() })?;
        self.json_returning(json, ty)
    }

    fn is_json(&mut self, predicate: &ast::JsonIsPredicate) -> Result<Expr> {
        let value =
            self.expr(predicate.expr.required()?).and_then(|value| self.json_text(value, "IS JSON predicate"))?;
        let kind = match predicate.item_type() {
            JsonValueType::JsTypeObject => "object",
            JsonValueType::JsTypeArray => "array",
            JsonValueType::JsTypeScalar => "scalar",
            _ => "value",
        };
        self.builtin_call("sql_is_json", vec![value, text(kind), Expr::boolean(predicate.unique_keys)])
    }

    fn json_query(&mut self, function: &ast::JsonFuncExpr) -> Result<Expr> {
        let (name, default) = match function.op() {
            JsonExprOp::JsonExistsOp => ("sql_json_exists", oid::BOOL),
            JsonExprOp::JsonQueryOp => ("sql_json_query", oid::JSONB),
            _ => ("sql_json_value", oid::TEXT),
        };
        let ty = self.json_output(function.output.as_ref(), default)?;
        let document = self.json_document(function.context_item.as_deref(), oid::JSONB)?;
        let path = self
            .expr(function.pathspec.required()?)
            .and_then(|path| self.explicit_cast(path, Type::of(oid::JSONPATH)))?;
        let raises = |behavior: &Option<Box<ast::JsonBehavior>>| {
            behavior.as_ref().is_some_and(|behavior| behavior.btype() == JsonBehaviorType::JsonBehaviorError)
        };
        let (wrapper, omit_quotes) = (function.wrapper(), function.quotes() == ast::JsonQuotes::JsQuotesOmit);
        if omit_quotes && matches!(wrapper, JsonWrapper::JswUnconditional | JsonWrapper::JswConditional) {
            bail!(SYNTAX_ERROR, "SQL/JSON QUOTES behavior must not be specified when WITH WRAPPER is used");
        }
        let options = [
            ("error_on_empty", raises(&function.on_empty)),
            ("error_on_error", raises(&function.on_error)),
            ("wrap", wrapper == JsonWrapper::JswUnconditional),
            ("wrap_several", wrapper == JsonWrapper::JswConditional),
            ("omit_quotes", omit_quotes),
        ];
        let options: Vec<_> = options.into_iter().filter(|option| option.1).map(|option| option.0).collect();
        let mut arguments = vec![document, path, text(&options.join(" "))];
        for behavior in [&function.on_empty, &function.on_error] {
            arguments.push(self.json_fallback(function.op(), behavior.as_deref(), ty)?);
        }
        for variable in nodes!(JsonArgument, function.passing) {
            arguments.extend([text(&variable.name), self.json_item(variable.val.as_deref())?]);
        }
        self.builtin_call(name, arguments).and_then(|result| self.explicit_cast(result, ty))
    }

    /// The value of an `ON EMPTY` or `ON ERROR` clause.
    fn json_fallback(&mut self, function: JsonExprOp, behavior: Option<&ast::JsonBehavior>, ty: Type) -> Result<Expr> {
        use JsonBehaviorType::*;
        let literal = |text: &str| Expr::constant(Value::from(text), oid::UNKNOWN);
        let value = match (function, behavior.map(ast::JsonBehavior::btype)) {
            (JsonExprOp::JsonExistsOp, None | Some(JsonBehaviorFalse)) => Expr::boolean(false),
            (JsonExprOp::JsonExistsOp, Some(JsonBehaviorTrue)) => Expr::boolean(true),
            (JsonExprOp::JsonExistsOp, Some(JsonBehaviorUnknown)) | (_, None | Some(JsonBehaviorError)) => {
                Expr::null(ty)
            }
            (JsonExprOp::JsonQueryOp | JsonExprOp::JsonValueOp, Some(JsonBehaviorNull)) => Expr::null(ty),
            (JsonExprOp::JsonQueryOp, Some(JsonBehaviorEmptyArray)) => literal("[]"),
            (JsonExprOp::JsonQueryOp, Some(JsonBehaviorEmptyObject)) => literal("{}"),
            (JsonExprOp::JsonQueryOp | JsonExprOp::JsonValueOp, Some(JsonBehaviorDefault)) => {
                self.expr(behavior.ok_or_else(ast::malformed)?.expr.required()?)?
            }
            _ => bail!(SYNTAX_ERROR, "invalid ON EMPTY or ON ERROR behavior"),
        };
        self.explicit_cast(value, ty)
    }
}

/// `JSON_ARRAY(query)` as `(SELECT JSON_ARRAYAGG(a) FROM (query) AS q(a))`.
fn aggregating_subquery(array: &ast::JsonArrayQueryConstructor) -> NodeEnum {
    let reference = node(NodeEnum::ColumnRef(ast::ColumnRef { fields: names(["a"]), location: array.location }));
    let aggregate = ast::JsonArrayAgg {
        constructor: Some(Box::new(ast::JsonAggConstructor { output: array.output.clone(), ..Default::default() })),
        arg: Some(Box::new(ast::JsonValueExpr {
            raw_expr: Some(Box::new(reference)),
            formatted_expr: None,
            format: array.format,
        })),
        absent_on_null: array.absent_on_null,
    };
    let target = ast::ResTarget { val: boxed(NodeEnum::JsonArrayAgg(Box::new(aggregate))), ..Default::default() };
    let alias = ast::Alias { aliasname: "q".to_owned(), colnames: names(["a"]) };
    let source = ast::RangeSubselect { lateral: false, subquery: array.query.clone(), alias: Some(alias) };
    let select = ast::SelectStmt {
        target_list: vec![node(NodeEnum::ResTarget(Box::new(target)))],
        from_clause: vec![node(NodeEnum::RangeSubselect(Box::new(source)))],
        op: ast::SetOperation::SetopNone.into(),
        ..Default::default()
    };
    NodeEnum::SubLink(Box::new(ast::SubLink {
        sub_link_type: ast::SubLinkType::ExprSublink.into(),
        subselect: boxed(NodeEnum::SelectStmt(Box::new(select))),
        ..Default::default()
    }))
}
