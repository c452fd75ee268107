//! Runs a routine's expressions and its statements of SQL.

use std::rc::Rc;
use std::sync::Arc;

use tarn_sql::ast::{self, CallStmt, NodeEnum, NodeExt};
use tarn_sql::bind::Binder;
use tarn_sql::catalog::Volatility;
use tarn_sql::expr::Expr;
use tarn_sql::plan::Plan;
use tarn_sql::query::Command;
use tarn_types::{Error, Field, Oid, Result, Type, Value, oid, output_string, sqlstate};

use super::names::Visible;
use super::run::Run;
use super::tree::{Destination, Query, Source, Target};
use crate::Context;
use crate::eval::{convert, evaluate};
use crate::execution::{Execution, Table};
use crate::lexer::tokenize;
use crate::prepare::{self, Prepared};
use crate::routine::signature::fields_of;
use crate::routine::{not_in_stable_routine, procedure};
use crate::session::Session;
use crate::spill::RowBuffer;

/// How far a loop reads ahead of its body.
const BATCH_ROWS: u64 = 50;

/// A statement that has begun, and the rows that it gives.
pub(super) struct Started {
    pub fields: Arc<[Field]>,
    returns_rows: bool,
    /// `None` for a statement without a plan.
    command: Option<Command>,
    /// Until its last row has been read.
    pub execution: Option<Execution>,
    buffer: RowBuffer,
    taken: usize,
    /// The rows read from it, or for a statement that returns none, those that it changed.
    count: u64,
}

impl Started {
    fn planned(session: &Session, execution: Execution) -> Self {
        let (plan, buffer) = (execution.plan(), RowBuffer::new(session));
        let (fields, returns_rows, command) = (fields_of(&plan.columns), plan.returns_rows, Some(plan.command));
        let count = if returns_rows { 0 } else { execution.rows_changed() };
        Self { fields, returns_rows, command, execution: returns_rows.then_some(execution), buffer, taken: 0, count }
    }

    fn finished(session: &Session, count: u64, table: Option<Table>) -> Result<Self> {
        let (mut buffer, returns_rows) = (RowBuffer::new(session), table.is_some());
        table.iter().flat_map(|table| &table.rows).try_for_each(|row| buffer.push(row))?;
        let fields = Field::list(table.map(|table| table.columns).unwrap_or_default());
        Ok(Self { fields, returns_rows, command: None, execution: None, buffer, taken: 0, count })
    }

    pub fn read_ahead(&mut self, session: &Session, limit: Option<u64>) -> Result<()> {
        let Some(execution) = &mut self.execution else { return Ok(()) };
        let read = execution.fetch(session, limit, &mut |row, _| self.buffer.push(row))?;
        self.count += read;
        self.execution.take_if(|_| Some(read) != limit);
        Ok(())
    }

    pub fn next(&mut self, session: &Session) -> Result<Option<Vec<Value>>> {
        if self.taken == self.buffer.len() {
            self.buffer.clear();
            self.taken = 0;
            self.read_ahead(session, Some(BATCH_ROWS))?;
        }
        self.take()
    }

    /// The next of the rows that have been read ahead.
    fn take(&mut self) -> Result<Option<Vec<Value>>> {
        if self.taken == self.buffer.len() {
            return Ok(None);
        }
        self.taken += 1;
        Ok(Some(self.buffer.get(self.taken - 1)?.to_vec()))
    }

    /// Runs it to its end, and returns its count of rows.
    pub fn drain(mut self, session: &Session) -> Result<u64> {
        let rest = self.execution.as_mut().map(|execution| execution.fetch(session, None, &mut |_, _| Ok(())));
        Ok(self.count + rest.transpose()?.unwrap_or(0))
    }
}

impl<'a> Run<'a> {
    fn visible<'v>(&'v self, query: &'v Query) -> Visible<'v> {
        Visible { program: self.program, query, values: &self.values }
    }

    fn ready(&self, query: &Query, prepared: &Prepared) -> Result<(Context<'a>, Rc<Plan>)> {
        let visible = self.visible(query);
        if visible.has_changed_shape() {
            query.shapes.take();
            prepared.forget();
        }
        self.ready_with(prepared, Some(&visible))
    }

    fn ready_with(
        &self,
        prepared: &Prepared,
        variables: Option<&dyn tarn_sql::bind::Variables>,
    ) -> Result<(Context<'a>, Rc<Plan>)> {
        let transitions = self.invocation.trigger.and_then(|call| call.transitions.as_ref());
        let (cx, plan) =
            prepared.ready_in(self.session, variables, transitions.map(|transitions| &transitions.names))?;
        match plan.requirements.writes {
            Some(command) if !self.is_volatile() => Err(not_in_stable_routine(command)),
            _ => Ok((cx, plan)),
        }
    }

    fn is_volatile(&self) -> bool {
        self.signature.routine.volatility == Volatility::Volatile
    }

    fn execute(&self, cx: &Context, plan: Rc<Plan>, parameters: Vec<Value>) -> Result<Execution> {
        let transitions = self.invocation.trigger.and_then(|call| call.transitions.clone());
        Execution::start_in(cx, plan, parameters, self.invocation.view, transitions)
    }

    pub fn ready_expression(&self, query: &Query) -> Result<(Context<'a>, Rc<Plan>)> {
        self.ready(query, query.prepared.as_deref().ok_or_else(ast::malformed)?)
    }

    /// What a plan computes, if that needs neither operators nor the caller's snapshot.
    pub fn lone_expression<'p>(&self, plan: &'p Plan) -> Option<&'p Expr> {
        plan.lone_expression().filter(|_| self.invocation.view.is_none() || plan.requirements.routines.is_empty())
    }

    /// An expression's value and type, with the context that it was computed in.
    pub fn evaluate(&self, query: &Query) -> Result<(Context<'a>, Value, Type)> {
        let (cx, plan) = self.ready_expression(query)?;
        let [column] = &plan.columns[..] else { bail!(SYNTAX_ERROR, "query returned {} columns", plan.columns.len()) };
        let mut value = Value::Null;
        match self.lone_expression(&plan) {
            Some(expr) => value = evaluate(&cx, expr, &[], &self.values)?,
            None => {
                let mut keep = |row: &[Value], _: &Context| {
                    value = row[0].clone();
                    Ok(())
                };
                if self.execute(&cx, plan.clone(), self.values.clone())?.fetch(self.session, Some(2), &mut keep)? > 1 {
                    bail!(CARDINALITY_VIOLATION, "query returned more than one row");
                }
            }
        }
        Ok((cx, value, column.ty))
    }

    pub fn holds(&self, condition: &Query) -> Result<bool> {
        let (cx, value, ty) = self.evaluate(condition)?;
        Ok(convert(&cx, value, ty, Type::of(oid::BOOL))?.is_true())
    }

    /// `what` names it if it is NULL.
    pub fn integer(&self, query: &Query, what: &str) -> Result<i64> {
        let (cx, value, ty) = self.evaluate(query)?;
        let value = convert(&cx, value, ty, Type::of(oid::INT4))?;
        value.non_null().map(Value::as_int).ok_or_else(|| err!(NULL_VALUE_NOT_ALLOWED, "{what} cannot be null"))
    }

    pub fn text(&self, query: &Query) -> Result<Option<String>> {
        let (cx, value, ty) = self.evaluate(query)?;
        Ok(value.non_null().map(|value| output_string(value, ty.oid, &cx)))
    }

    /// Starts something that must return rows.
    pub fn start_source(&self, source: &Source) -> Result<Started> {
        let started = self.start_any(source)?;
        if !started.returns_rows {
            bail!(INVALID_CURSOR_DEFINITION, "cannot open a statement that returns no rows as a cursor");
        }
        Ok(started)
    }

    fn start_any(&self, source: &Source) -> Result<Started> {
        match source {
            Source::Fixed(query) => self.start(query).map_err(|error| in_statement(error, &query.text)),
            Source::Dynamic { text, using } => {
                let sql = self
                    .text(text)?
                    .ok_or_else(|| err!(NULL_VALUE_NOT_ALLOWED, "query string argument of EXECUTE is null"))?;
                let parameters = using.iter().map(|value| self.evaluate(value).map(|(_, value, ty)| (ty.oid, value)));
                let parameters = parameters.collect::<Result<Vec<_>>>()?;
                self.session
                    .atomically(|| self.start_text(&sql, &parameters))
                    .map_err(|error| in_statement(error, &sql))
            }
        }
    }

    pub fn start(&self, query: &Query) -> Result<Started> {
        let Some(prepared) = &query.prepared else { return self.run_command(query) };
        let renamed = self.with_cursor_name(query)?.map(|node| Prepared::lazy(Rc::new(node)));
        let (cx, plan) = self.ready(query, renamed.as_ref().unwrap_or(prepared))?;
        Ok(Started::planned(self.session, self.execute(&cx, plan, self.values.clone())?))
    }

    /// In `WHERE CURRENT OF`, a variable stands for the cursor whose name it holds.
    fn with_cursor_name(&self, query: &Query) -> Result<Option<NodeEnum>> {
        let condition = match &*query.node {
            NodeEnum::UpdateStmt(update) => update.where_clause.get(),
            NodeEnum::DeleteStmt(delete) => delete.where_clause.get(),
            _ => None,
        };
        let Some(NodeEnum::CurrentOfExpr(current)) = condition else { return Ok(None) };
        let Some((variable, _)) =
            self.program.names.find(query.scope, &[&current.cursor_name], &self.program.variables)
        else {
            return Ok(None);
        };
        let mut current = current.clone();
        current.cursor_name = self.cursor_name(variable)?.to_string();
        let (mut node, condition) =
            (NodeEnum::clone(&query.node), Some(Box::new(ast::node(NodeEnum::CurrentOfExpr(current)))));
        match &mut node {
            NodeEnum::UpdateStmt(update) => update.where_clause = condition,
            NodeEnum::DeleteStmt(delete) => delete.where_clause = condition,
            _ => {}
        }
        Ok(Some(node))
    }

    /// Runs each statement of the text, and leaves the last one's rows to be read.
    fn start_text(&self, sql: &str, parameters: &[(Oid, Value)]) -> Result<Started> {
        let mut last = Started::finished(self.session, 0, None)?;
        for statement in prepare::parse(sql)? {
            last.drain(self.session)?;
            if !prepare::is_plannable(&statement.node) {
                if matches!(statement.node, NodeEnum::SelectStmt(_)) {
                    return Err(Error::unsupported("EXECUTE of SELECT ... INTO")
                        .hint("Use EXECUTE ... INTO or EXECUTE CREATE TABLE ... AS."));
                }
                last = self.run_nested(&statement.node, sql, parameters)?;
                continue;
            }
            let types: Vec<_> = parameters.iter().map(|(oid, _)| *oid).collect();
            let (cx, plan) = self.ready_with(&Prepared::lazy(Rc::new(statement.node)), Some(&Numbered(&types)))?;
            last = Started::planned(
                self.session,
                self.execute(&cx, plan, parameters.iter().map(|(_, value)| value.clone()).collect())?,
            );
        }
        Ok(last)
    }

    fn run_nested(&self, node: &NodeEnum, sql: &str, parameters: &[(Oid, Value)]) -> Result<Started> {
        if !self.is_volatile() {
            return Err(not_in_stable_routine("this command"));
        }
        let (count, table) = self.session.run_nested(node, sql, parameters)?;
        Started::finished(self.session, count, table)
    }

    /// A command has no access to variables, so those that a query inside it names are passed as parameters. Binding
    /// the query finds them: each is a name that no table provides.
    fn run_command(&self, query: &Query) -> Result<Started> {
        let (mut sql, mut node, mut parameters) = (query.text.clone(), query.node.clone(), Vec::<(Oid, Value)>::new());
        while let Some(inner) = inner_query(&node) {
            let (cx, types) =
                (Context::new(self.session)?, parameters.iter().map(|(oid, _)| Type::of(*oid)).collect::<Vec<_>>());
            let is_missing = |error: &Error| {
                matches!(
                    error.state,
                    sqlstate::UNDEFINED_COLUMN | sqlstate::UNDEFINED_TABLE | sqlstate::UNDEFINED_PARAMETER
                )
            };
            let missing = Binder::new(&cx).with_parameters(&types, false).statement(inner).err().filter(is_missing);
            let Some(start) = missing.and_then(|error| error.position) else { break };
            let tokens = tokenize(&sql[start..])?;
            let count =
                1 + 2 * tokens[1..].chunks_exact(2).take_while(|pair| pair[0].is(".") && pair[1].is_name()).count();
            let written = start..start + tokens[count - 1].span.end;
            let Some(NodeEnum::SelectStmt(select)) =
                prepare::parse(&format!("SELECT {}", &sql[written.clone()]))?.pop().map(|parsed| parsed.node)
            else {
                break;
            };
            let name =
                nodes!(ResTarget, select.target_list).find_map(|target| target.val.get()).ok_or_else(ast::malformed)?;
            let visible = self.visible(query);
            let Ok(variable) = Binder::new(&cx).with_variables(Some(&visible)).expression(name, Default::default())
            else {
                break;
            };
            parameters.push((variable.ty().oid, evaluate(&cx, &variable, &[], &self.values)?));
            // As a subquery, it keeps the name that a column made from it must have.
            let (number, label) = (parameters.len(), tarn_types::quote_identifier(&tokens[count - 1].text));
            sql.replace_range(written, &format!("(SELECT ${number} AS {label})"));
            node = Rc::new(prepare::parse(&sql)?.pop().ok_or_else(ast::malformed)?.node);
        }
        self.run_nested(&node, &sql, &parameters)
    }

    pub fn run_sql(&mut self, source: &Source, into: Option<&Destination>) -> Result<()> {
        if let (Source::Fixed(query), None) = (source, into)
            && let NodeEnum::CallStmt(call) = &*query.node
        {
            return self.call(query, call);
        }
        let (mut started, is_fixed) = (self.start_any(source)?, matches!(source, Source::Fixed(_)));
        let sets_found = is_fixed && started.command.is_some();
        match into {
            None if is_fixed && started.returns_rows => {
                let error = err!(SYNTAX_ERROR, "query has no destination for result data");
                return Err(error.hint("If you want to discard the results of a SELECT, use PERFORM instead."));
            }
            None => self.row_count = started.drain(self.session)?,
            Some(_) if !started.returns_rows => bail!(SYNTAX_ERROR, "INTO used with a command that cannot return data"),
            Some(into) => {
                let wants_one =
                    into.is_strict || is_fixed && started.command.is_some_and(|command| command != Command::Select);
                started.read_ahead(self.session, is_fixed.then_some(if wants_one { 2 } else { 1 }))?;
                let row = started.take()?;
                if row.is_none() && into.is_strict {
                    bail!(NO_DATA_FOUND, "query returned no rows");
                }
                if wants_one && started.take()?.is_some() {
                    return Err(err!(TOO_MANY_ROWS, "query returned more than one row")
                        .hint("Make sure the query returns a single row, or use LIMIT 1."));
                }
                self.assign_row(&into.targets, &started.fields, row.as_deref())?;
                self.row_count = started.count;
            }
        }
        if sets_found {
            self.set_found(self.row_count > 0);
        }
        Ok(())
    }

    /// The procedure's output parameters go back into the variables that were passed for them.
    fn call(&mut self, query: &Query, statement: &CallStmt) -> Result<()> {
        let cx = Context::new(self.session)?;
        let call = procedure::bind(&cx, statement, &self.visible(query))?;
        let callee = procedure::callee(&cx, &call)?;
        let outputs = callee.arguments().zip(&call.args).filter(|(parameter, _)| parameter.is_output());
        let targets = outputs.map(|(parameter, mut argument)| {
            while let Expr::Cast(cast) = argument {
                argument = &cast.input;
            }
            match argument {
                Expr::Param(index, _) if self.program.variables[*index as usize].is_constant => {
                    bail!(
                        ERROR_IN_ASSIGNMENT,
                        "variable \"{}\" is declared CONSTANT",
                        self.program.variables[*index as usize].name
                    )
                }
                Expr::Param(index, _) => Ok(Target::whole(*index as usize)),
                _ => bail!(
                    SYNTAX_ERROR,
                    "procedure parameter \"{}\" is an output parameter but corresponding argument is not writable",
                    parameter.name
                ),
            }
        });
        let targets = targets.collect::<Result<Vec<_>>>()?;
        if let Value::Record(row) = procedure::perform(self.session, &call, &self.values)? {
            let cx = Context::new(self.session)?;
            for ((target, value), field) in targets.iter().zip(&row.values).zip(row.fields.iter()) {
                self.assign(&cx, target, value.clone(), field.ty)?;
            }
        }
        Ok(())
    }
}

fn inner_query(command: &NodeEnum) -> Option<&NodeEnum> {
    let inner = match command {
        NodeEnum::ExplainStmt(explain) => explain.query.get(),
        NodeEnum::DeclareCursorStmt(declare) => declare.query.get(),
        NodeEnum::CreateTableAsStmt(create) => create.query.get(),
        _ => None,
    }?;
    if prepare::is_plannable(inner) { Some(inner) } else { inner_query(inner) }
}

fn in_statement(error: Error, sql: &str) -> Error {
    error.context(format_args!("SQL statement \"{sql}\""))
}

/// The `USING` values of an `EXECUTE`, by their types.
struct Numbered<'a>(&'a [Oid]);

impl tarn_sql::bind::Variables for Numbered<'_> {
    fn resolve(&self, _: &[&str]) -> Result<Option<(Expr, usize)>> {
        Ok(None)
    }

    fn positional(&self, number: u32) -> Result<Option<Expr>> {
        Ok(number.checked_sub(1).and_then(|index| Some(Expr::Param(index, Type::of(*self.0.get(index as usize)?)))))
    }

    fn on_conflict(&self) -> tarn_sql::bind::NameConflict {
        tarn_sql::bind::NameConflict::Column
    }
}
