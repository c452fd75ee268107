//! Routines in SQL: a list of statements, the last of which gives the result.

use std::rc::Rc;

use tarn_sql::ast::NodeEnum;
use tarn_sql::bind::{Binder, Coercion, NameConflict, Variables, can_coerce, is_polymorphic};
use tarn_sql::catalog::{Routine, Volatility};
use tarn_sql::expr::Expr;
use tarn_sql::query::{Body as QueryBody, Output};
use tarn_types::{Result, Type, TypeCatalog, Value, format_type, oid};

use super::signature::{Signature, fields_of};
use super::{Invocation, leaving, not_in_stable_routine, procedure};
use crate::Context;
use crate::eval::{convert, evaluate};
use crate::execution::Execution;
use crate::prepare::{self, Prepared};

pub(super) struct Body(Vec<Statement>);

enum Statement {
    /// With its syntax, unless it was bound when the routine was defined.
    Planned(Box<Prepared>, Option<Rc<NodeEnum>>),
    Command(Box<NodeEnum>),
}

impl Body {
    pub fn new(routine: &Routine) -> Result<Self> {
        if let Some(bound) = &routine.bound_body {
            return Ok(Self(
                bound
                    .statements
                    .iter()
                    .map(|query| Statement::Planned(Box::new(Prepared::from_bound(query.clone())), None))
                    .collect(),
            ));
        }
        let statements = prepare::parse(&routine.source).map_err(leaving)?.into_iter().map(|statement| {
            if !prepare::is_plannable(&statement.node) {
                return Statement::Command(Box::new(statement.node));
            }
            let node = Rc::new(statement.node);
            Statement::Planned(Box::new(Prepared::lazy(node.clone())), Some(node))
        });
        Ok(Self(statements.collect()))
    }

    /// Binds each statement and checks the result, unless that takes knowing the arguments' types.
    pub fn validate(&self, cx: &Context, signature: &Signature) -> Result<()> {
        let routine = &signature.routine;
        if routine.inputs().any(|input| is_polymorphic(input.ty)) {
            return Ok(());
        }
        let mut last =
            routine.bound_body.iter().flat_map(|body| &body.statements).last().map(|query| query.tree.clone());
        for statement in &self.0 {
            match statement {
                Statement::Planned(_, Some(node)) => {
                    last = Some(Binder::new(cx).with_variables(Some(&Inputs(signature))).statement(node)?.query.tree);
                }
                Statement::Planned(_, None) => {}
                Statement::Command(_) => last = None,
            }
        }
        let returns_rows =
            |query: &tarn_sql::query::Query| !matches!(query.body, QueryBody::Modify(_)) || !query.columns.is_empty();
        match last.filter(returns_rows) {
            _ if signature.result.oid == oid::VOID => Ok(()),
            Some(query) => is_whole_result(cx, signature, &query.columns).map(drop),
            None => Err(no_result(cx, signature)),
        }
    }

    pub fn run(&self, signature: &Signature, args: &[Value], mut invocation: Invocation) -> Result<Value> {
        let routine = &signature.routine;
        let inputs: Vec<_> = routine
            .arguments()
            .zip(args)
            .filter(|(parameter, _)| parameter.is_input())
            .map(|(_, value)| value.clone())
            .collect();
        let mut result = None;
        for (statement, number) in self.0.iter().zip(1..) {
            let gives_result = number == self.0.len() && (signature.result.oid != oid::VOID || routine.returns_set);
            let outcome = statement.run(signature, &inputs, &mut invocation, gives_result);
            result = outcome.map_err(|error| {
                leaving(error).context(format_args!("SQL function \"{}\" statement {number}", routine.name))
            })?;
        }
        match result {
            _ if signature.result.oid == oid::VOID => Ok(Value::Null),
            Some(value) => Ok(value),
            None => Err(no_result(&Context::new(invocation.session)?, signature)),
        }
    }
}

impl Statement {
    /// `None` if it was not asked for the result, or cannot give one.
    fn run(
        &self,
        signature: &Signature,
        inputs: &[Value],
        invocation: &mut Invocation,
        gives_result: bool,
    ) -> Result<Option<Value>> {
        let (session, is_volatile) = (invocation.session, signature.routine.volatility == Volatility::Volatile);
        let prepared = match self {
            Self::Planned(prepared, _) => prepared,
            Self::Command(_) if !is_volatile => return Err(not_in_stable_routine("this command")),
            Self::Command(node) if let NodeEnum::CallStmt(call) = &**node => {
                let call = procedure::bind(&Context::new(session)?, call, &Inputs(signature))?;
                return session.atomically(|| procedure::perform(session, &call, inputs)).map(|_| None);
            }
            Self::Command(node) => {
                let types = signature.parameters().filter(|(parameter, _)| parameter.is_input()).map(|(_, ty)| ty.oid);
                let parameters: Vec<_> = types.zip(inputs.iter().cloned()).collect();
                return session
                    .atomically(|| session.run_nested(node, &signature.routine.source, &parameters))
                    .map(|_| None);
            }
        };
        let (cx, plan) = prepared.ready_in(session, Some(&Inputs(signature)), None)?;
        if let Some(command) = plan.requirements.writes.filter(|_| !is_volatile) {
            return Err(not_in_stable_routine(command));
        }
        let start = || Execution::start_in(&cx, plan.clone(), inputs.to_vec(), invocation.view, None);
        if !gives_result || !plan.returns_rows {
            return start()?.fetch(session, None, &mut |_, _| Ok(())).map(|_| None);
        }
        let is_whole = signature.result.oid == oid::VOID || is_whole_result(&cx, signature, &plan.columns)?;
        let result = |row: &[Value]| match &signature.fields {
            _ if signature.result.oid == oid::VOID => Ok(Value::Null),
            _ if is_whole => convert(&cx, row[0].clone(), plan.columns[0].ty, signature.result),
            None => Ok(Value::record(oid::RECORD, fields_of(&plan.columns), row.to_vec())),
            Some(fields) => {
                let columns = row.iter().zip(&plan.columns).zip(fields.iter());
                let values = columns.map(|((value, column), field)| convert(&cx, value.clone(), column.ty, field.ty));
                let base = cx.base_type(signature.result);
                convert(
                    &cx,
                    Value::record(base.oid, fields.clone(), values.collect::<Result<_>>()?),
                    base,
                    signature.result,
                )
            }
        };
        let mut first = Value::Null;
        match (
            &mut invocation.rows,
            plan.lone_expression()
                .filter(|_| is_volatile || invocation.view.is_none() || plan.requirements.routines.is_empty()),
        ) {
            (None, Some(expr)) => first = result(&[evaluate(&cx, expr, &[], inputs)?])?,
            (None, None) => {
                _ = start()?.fetch(session, Some(1), &mut |row, _| result(row).map(|value| first = value))?
            }
            (Some(rows), _) => _ = start()?.fetch(session, None, &mut |row, _| rows.push(&[result(row)?]))?,
        }
        Ok(Some(first))
    }
}

/// Whether the only column is the result, as opposed to each column being a field of it. Fails if neither fits.
fn is_whole_result(cx: &Context, signature: &Signature, columns: &[Output]) -> Result<bool> {
    let fits = |column: &Output, ty: Type| can_coerce(cx, column.ty.oid, ty.oid, Coercion::Assignment);
    let name = |ty| format_type(ty, cx);
    let detail = match (columns, &signature.fields) {
        ([only], _) if fits(only, signature.result) && !signature.routine.procedure => return Ok(true),
        ([only], _) if !signature.returns_row() => format!("Actual return type is {}.", name(only.ty)),
        _ if !signature.returns_row() => "Final statement must return exactly one column.".to_owned(),
        (_, None) => return Ok(false),
        (_, Some(fields)) if columns.len() != fields.len() => {
            format!(
                "Final statement returns too {} columns.",
                if columns.len() < fields.len() { "few" } else { "many" }
            )
        }
        (_, Some(fields)) => match columns.iter().zip(fields.iter()).find(|(column, field)| !fits(column, field.ty)) {
            Some((column, field)) => format!(
                "Final statement returns {} instead of {} for \"{}\".",
                name(column.ty),
                name(field.ty),
                field.name
            ),
            None => return Ok(false),
        },
    };
    Err(mismatch(cx, signature).detail(detail))
}

fn mismatch(cx: &Context, signature: &Signature) -> tarn_types::Error {
    err!(
        INVALID_FUNCTION_DEFINITION,
        "return type mismatch in function declared to return {}",
        format_type(signature.result, cx)
    )
}

fn no_result(cx: &Context, signature: &Signature) -> tarn_types::Error {
    mismatch(cx, signature).detail("The last statement must be a query, or a change of rows with RETURNING.")
}

/// The input parameters, by name or number. A column of the same name wins.
struct Inputs<'a>(&'a Signature);

impl Inputs<'_> {
    fn all(&self) -> impl Iterator<Item = (&str, Expr)> {
        let inputs = self.0.parameters().filter(|(parameter, _)| parameter.is_input());
        inputs.zip(0..).map(|((parameter, ty), index)| (parameter.name.as_str(), Expr::Param(index, ty)))
    }
}

impl Variables for Inputs<'_> {
    fn resolve(&self, parts: &[&str]) -> Result<Option<(Expr, usize)>> {
        let named =
            |used: usize| self.all().find(|(name, _)| parts.get(used - 1) == Some(name)).map(|(_, expr)| (expr, used));
        Ok(named(2).filter(|_| self.0.routine.name == parts[0]).or_else(|| named(1)))
    }

    fn positional(&self, number: u32) -> Result<Option<Expr>> {
        Ok(number.checked_sub(1).and_then(|index| self.all().nth(index as usize)).map(|(_, expr)| expr))
    }

    fn on_conflict(&self) -> NameConflict {
        NameConflict::Column
    }
}
