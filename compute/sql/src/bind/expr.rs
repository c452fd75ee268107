//! Binds an expression, handing calls, operators and subqueries to their own modules.

use arcstr::ArcStr;
use tarn_types::{Error, Oid, Result, Type, Value, bail, err, input, oid};

use super::{Binder, MAX_PARAMETERS, resolve_collation, resolve_type};
use crate::ast::{self, BoolExprType, BoolTestType, Locate, NodeEnum, NodeExt, SqlValueFunctionOp, Val};
use crate::expr::{Case, CastMethod, Expr, Row, Test};

const MAX_ROW_FIELDS: usize = 1664;

impl Binder<'_> {
    pub(super) fn expr(&mut self, node: &NodeEnum) -> Result<Expr> {
        self.count_parts(1)?;
        match node {
            NodeEnum::AConst(constant) => self.literal(constant).at(constant.location),
            NodeEnum::ColumnRef(column) => self.column_reference(column).at(column.location),
            NodeEnum::ParamRef(parameter) => self.parameter(parameter.number).at(parameter.location),
            NodeEnum::AExpr(operator) => self.operator_expr(operator).at(operator.location),
            NodeEnum::FuncCall(call) => self.function_call(call).at(call.location),
            NodeEnum::TypeCast(cast) => self.type_cast(cast).at(cast.location),
            NodeEnum::BoolExpr(logic) => self.logic(logic),
            NodeEnum::NullTest(test) => self.null_test(test),
            NodeEnum::BooleanTest(test) => self.boolean_test(test).at(test.location),
            NodeEnum::CaseExpr(case) => self.case(case).at(case.location),
            NodeEnum::CoalesceExpr(coalesce) => self.coalesce(coalesce).at(coalesce.location),
            NodeEnum::MinMaxExpr(extreme) => self.extreme(extreme).at(extreme.location),
            NodeEnum::AArrayExpr(array) => self.array(array, None).at(array.location),
            NodeEnum::RowExpr(row) => self.row(row).at(row.location),
            NodeEnum::AIndirection(path) => {
                self.indirection(path.arg.required()?, &path.indirection).at(ast::location(node))
            }
            NodeEnum::SubLink(link) => self.sublink(link).at(link.location),
            NodeEnum::CollateClause(collate) => self.collate(collate).at(collate.location),
            NodeEnum::SqlvalueFunction(function) => self.value_function(function),
            NodeEnum::GroupingFunc(grouping) => self.grouping_mask(grouping).at(grouping.location),
            NodeEnum::MergeSupportFunc(function) => self.merge_action().at(function.location),
            NodeEnum::JsonIsPredicate(_) => self.sql_json(node),
            other if super::sql_json::construct_name(other).is_some() => self.sql_json(other),
            other => Err(refusal(other)),
        }
    }

    /// Binds a list in which `t.*` stands for several items.
    pub(super) fn expr_list(&mut self, nodes: &[ast::Node]) -> Result<Vec<Expr>> {
        let mut list = Vec::with_capacity(nodes.len());
        for node in nodes {
            match self.expand_star(node.required()?)? {
                Some(columns) => list.extend(columns.into_iter().map(|column| column.expr)),
                None => list.push(self.expr(node.required()?)?),
            }
        }
        Ok(list)
    }

    /// Binds an expression that must be boolean. `construct` names it in messages.
    pub fn condition(&mut self, node: &NodeEnum, clause: super::Clause, construct: &str) -> Result<Expr> {
        self.within(clause, |binder| binder.boolean(node, construct))
    }

    fn boolean(&mut self, node: &NodeEnum, construct: &str) -> Result<Expr> {
        let expr = self.expr(node)?;
        self.argument_of(construct, expr, oid::BOOL).map_err(|error| error.at(ast::location(node)))
    }

    fn literal(&mut self, constant: &ast::AConst) -> Result<Expr> {
        let read = |text: &str, ty: Oid| input(text, Type::of(ty), self.env).map(|value| Expr::constant(value, ty));
        match &constant.val {
            None => Ok(Expr::null(Type::of(oid::UNKNOWN))),
            Some(Val::Ival(integer)) => Ok(Expr::integer(integer.ival)),
            Some(Val::Boolval(boolean)) => Ok(Expr::boolean(boolean.boolval)),
            Some(Val::Bsval(bits)) => read(&bits.bsval, oid::BIT),
            // Integers too large for the lexer arrive here too, and take the smallest type that holds them.
            Some(Val::Fval(number)) => read(&number.fval, oid::INT4)
                .or_else(|_| read(&number.fval, oid::INT8))
                .or_else(|_| read(&number.fval, oid::NUMERIC)),
            Some(Val::Sval(string)) => {
                let text = ArcStr::from(&string.sval);
                self.literals.push((text.clone(), constant.location));
                Ok(Expr::constant(Value::Text(text), oid::UNKNOWN))
            }
        }
    }

    fn parameter(&mut self, number: i32) -> Result<Expr> {
        let missing = || err!(UNDEFINED_PARAMETER, "there is no parameter ${number}");
        let index = usize::try_from(number - 1).ok().filter(|index| *index < MAX_PARAMETERS).ok_or_else(missing)?;
        if let Some(variables) = self.variables {
            return variables.positional(number as u32)?.ok_or_else(missing);
        }
        if self.infer_parameters && index >= self.parameters.len() {
            self.parameters.resize(index + 1, Type::of(oid::UNKNOWN));
        }
        Ok(Expr::Param(index as u32, *self.parameters.get(index).ok_or_else(missing)?))
    }

    fn type_cast(&mut self, cast: &ast::TypeCast) -> Result<Expr> {
        let to = resolve_type(self.env, cast.type_name.as_ref().ok_or_else(ast::malformed)?)?;
        let base = self.env.base_type(to);
        let value = match cast.arg.required()? {
            NodeEnum::AArrayExpr(array) if self.env.element_type(base.oid).is_some() => {
                self.array(array, Some(base))?
            }
            other => self.expr(other)?,
        };
        self.explicit_cast(value, to)
    }

    fn logic(&mut self, logic: &ast::BoolExpr) -> Result<Expr> {
        let mut terms = |construct| -> Result<Vec<Expr>> {
            logic.args.iter().map(|term| self.boolean(term.required()?, construct)).collect()
        };
        Ok(match logic.boolop() {
            BoolExprType::AndExpr => Expr::And(terms("AND")?),
            BoolExprType::OrExpr => Expr::Or(terms("OR")?),
            _ => Expr::Not(Box::new(terms("NOT")?.remove(0))),
        })
    }

    fn null_test(&mut self, test: &ast::NullTest) -> Result<Expr> {
        let value = self.expr(test.arg.required()?)?;
        let kind = match (test.nulltesttype() == ast::NullTestType::IsNull, self.is_composite(value.ty().oid)) {
            (true, false) => Test::Null,
            (false, false) => Test::NotNull,
            (true, true) => Test::AllNull,
            (false, true) => Test::NoneNull,
        };
        Ok(value.test(kind))
    }

    fn boolean_test(&mut self, test: &ast::BooleanTest) -> Result<Expr> {
        let (kind, construct) = match test.booltesttype() {
            BoolTestType::IsTrue => (Test::True, "IS TRUE"),
            BoolTestType::IsNotTrue => (Test::NotTrue, "IS NOT TRUE"),
            BoolTestType::IsFalse => (Test::False, "IS FALSE"),
            BoolTestType::IsNotFalse => (Test::NotFalse, "IS NOT FALSE"),
            BoolTestType::IsUnknown => (Test::Unknown, "IS UNKNOWN"),
            _ => (Test::NotUnknown, "IS NOT UNKNOWN"),
        };
        Ok(self.boolean(test.arg.required()?, construct)?.test(kind))
    }

    fn case(&mut self, case: &ast::CaseExpr) -> Result<Expr> {
        let operand = case.arg.get().map(|node| self.expr(node).and_then(|value| self.settle(value))).transpose()?;
        let mut arms = Vec::with_capacity(case.args.len());
        for arm in nodes!(CaseWhen, case.args) {
            let mut when = self.expr(arm.expr.required()?)?;
            if let Some(operand) = &operand {
                when = self.binary("=", Expr::Operand(operand.ty()), when).at(arm.location)?;
            }
            arms.push((self.argument_of("CASE/WHEN", when, oid::BOOL)?, self.expr(arm.result.required()?)?));
        }
        let mut otherwise =
            case.defresult.get().map_or(Ok(Expr::null(Type::of(oid::UNKNOWN))), |node| self.expr(node))?;
        let mut results: Vec<&mut Expr> =
            [&mut otherwise].into_iter().chain(arms.iter_mut().map(|arm| &mut arm.1)).collect();
        let ty = self.unify("CASE", &mut results)?;
        without_sets("CASE", Expr::Case(Box::new(Case { operand, arms, otherwise, ty })))
    }

    fn unified(&mut self, construct: &str, nodes: &[ast::Node]) -> Result<(Vec<Expr>, Type)> {
        let mut args = nodes.iter().map(|node| self.expr(node.required()?)).collect::<Result<Vec<_>>>()?;
        let ty = self.unify(construct, &mut args.iter_mut().collect::<Vec<_>>())?;
        Ok((args, ty))
    }

    fn coalesce(&mut self, coalesce: &ast::CoalesceExpr) -> Result<Expr> {
        let (args, ty) = self.unified("COALESCE", &coalesce.args)?;
        without_sets("COALESCE", Expr::Coalesce(args, ty))
    }

    fn extreme(&mut self, extreme: &ast::MinMaxExpr) -> Result<Expr> {
        let greatest = extreme.op() == ast::MinMaxOp::IsGreatest;
        let (args, ty) = self.unified(if greatest { "GREATEST" } else { "LEAST" }, &extreme.args)?;
        self.require_ordering(ty.oid)?;
        Ok(Expr::Extreme { greatest, args, ty })
    }

    /// `target` is the array type that the constructor is being cast to, which then types its elements.
    fn array(&mut self, array: &ast::AArrayExpr, target: Option<Type>) -> Result<Expr> {
        self.env.check_interrupts()?;
        let mut elements = Vec::with_capacity(array.elements.len());
        for element in &array.elements {
            elements.push(match element.required()? {
                NodeEnum::AArrayExpr(inner) => self.array(inner, target)?,
                other => self.expr(other)?,
            });
        }
        let is_array =
            |ty| self.env.type_info(ty).is_ok_and(|info| info.element != oid::INVALID && info.array == oid::INVALID);
        let nested = elements.iter().any(|element| is_array(element.ty().oid));
        if let Some(ty) = target {
            let item = if nested { ty } else { Type { oid: self.env.element_type(ty.oid).unwrap_or(ty.oid), ..ty } };
            let elements =
                elements.into_iter().map(|element| self.explicit_cast(element, item)).collect::<Result<_>>()?;
            return Ok(Expr::Array { elements, nested, ty });
        }
        if elements.is_empty() {
            return Err(err!(INDETERMINATE_DATATYPE, "cannot determine type of empty array")
                .hint("Explicitly cast to the desired type, for example ARRAY[]::integer[]."));
        }
        let item = self.unify("ARRAY", &mut elements.iter_mut().collect::<Vec<_>>())?;
        let ty = if nested { item } else { self.array_of(item)? };
        Ok(Expr::Array { elements, nested, ty })
    }

    pub(super) fn array_of(&self, element: Type) -> Result<Type> {
        match self.env.array_type(element.oid) {
            Some(oid) => Ok(Type { oid, ..element }),
            None => bail!(UNDEFINED_OBJECT, "could not find array type for data type {}", self.type_name(element.oid)),
        }
    }

    fn row(&mut self, row: &ast::RowExpr) -> Result<Expr> {
        let fields = self.expr_list(&row.args)?;
        if fields.len() > MAX_ROW_FIELDS {
            bail!(TOO_MANY_COLUMNS, "ROW expressions can have at most {MAX_ROW_FIELDS} entries");
        }
        Ok(anonymous_row(fields))
    }

    fn collate(&mut self, collate: &ast::CollateClause) -> Result<Expr> {
        let value = self.expr(collate.arg.required()?)?;
        let name = resolve_collation(self.env, &collate.collname, value.ty())?;
        Ok(Expr::Collate(Box::new(value), name))
    }

    fn value_function(&mut self, function: &ast::SqlValueFunction) -> Result<Expr> {
        let mut expr = self.builtin_call(value_function_name(function.op()), Vec::new())?;
        if let Expr::Call(call) = &mut expr {
            call.sql_syntax = true;
        }
        if function.typmod < 0 {
            return Ok(expr);
        }
        let ty = Type { typmod: function.typmod.min(6), ..expr.ty() };
        Ok(expr.cast(ty, CastMethod::Typmod { explicit: true }))
    }

    fn merge_action(&self) -> Result<Expr> {
        let returning = self.levels.iter().rev().find(|level| level.clause == super::Clause::MergeReturning);
        match returning.and_then(|level| level.merge_action) {
            Some(slot) => Ok(Expr::Column(slot, Type::of(oid::TEXT))),
            None => bail!(SYNTAX_ERROR, "MERGE_ACTION() can only be used in the RETURNING list of a MERGE command"),
        }
    }
}

pub(super) fn anonymous_row(fields: Vec<Expr>) -> Expr {
    let names = (1..=fields.len()).map(|number| arcstr::format!("f{number}")).collect();
    Expr::Row(Box::new(Row { fields, attributes: Vec::new(), names, ty: Type::of(oid::RECORD) }))
}

/// The built-in function behind a keyword such as `CURRENT_DATE`, which is also its column's name.
pub(super) fn value_function_name(op: SqlValueFunctionOp) -> &'static str {
    use SqlValueFunctionOp::*;
    match op {
        SvfopCurrentDate => "current_date",
        SvfopCurrentTime | SvfopCurrentTimeN => "current_time",
        SvfopCurrentTimestamp | SvfopCurrentTimestampN => "current_timestamp",
        SvfopLocaltime | SvfopLocaltimeN => "localtime",
        SvfopLocaltimestamp | SvfopLocaltimestampN => "localtimestamp",
        SvfopCurrentRole => "current_role",
        SvfopCurrentUser => "current_user",
        SvfopUser => "user",
        SvfopSessionUser => "session_user",
        SvfopCurrentCatalog => "current_catalog",
        _ => "current_schema",
    }
}

fn without_sets(construct: &str, expr: Expr) -> Result<Expr> {
    if expr.returns_set() {
        return Err(err!(FEATURE_NOT_SUPPORTED, "set-returning functions are not allowed in {construct}")
            .hint("You might be able to move the set-returning function into a LATERAL FROM item."));
    }
    Ok(expr)
}

#[cold]
fn refusal(node: &NodeEnum) -> Error {
    match node {
        NodeEnum::SetToDefault(default) => {
            err!(SYNTAX_ERROR, "DEFAULT is not allowed in this context").at(default.location)
        }
        NodeEnum::XmlExpr(_) | NodeEnum::XmlSerialize(_) => Error::unsupported("XML"),
        NodeEnum::CurrentOfExpr(_) => Error::unsupported("WHERE CURRENT OF here"),
        _ => Error::unsupported("this kind of expression"),
    }
}
