//! Runs a compiled routine: its blocks, branches and loops, and the making of its result.

use std::sync::Arc;

use tarn_sql::catalog::TriggerMoment;
use tarn_types::{Array, Error, Field, Result, Type, TypeCatalog, Value, format_type, oid, sqlstate};

use super::tree::{Action, Block, LabelId, Loop, Program, Query, Source, Statement, Target, VariableId};
use crate::context::{Context, check, check_stack};
use crate::eval::{convert, record_as};
use crate::modify::TriggerCall;
use crate::routine::signature::Signature;
use crate::routine::{Invocation, leaving};
use crate::session::Session;
use crate::table;

pub(super) struct Run<'a> {
    pub program: &'a Program,
    pub signature: &'a Signature,
    pub session: &'a Session,
    pub invocation: Invocation<'a>,
    /// By variable.
    pub values: Vec<Value>,
    pub row_count: u64,
    /// The error whose handler is running.
    pub handled: Option<Error>,
    /// The line and the kind of the statement that is running, or that failed.
    pub place: (u32, &'static str),
}

/// Where to go on after a statement.
pub(super) enum Flow {
    Next,
    Exit(LabelId),
    Continue(LabelId),
    Return(Value),
}

impl Program {
    pub(in crate::routine) fn run(
        &self,
        signature: &Signature,
        args: &[Value],
        invocation: Invocation,
    ) -> Result<Value> {
        let Invocation { session, view, rows, trigger } = invocation;
        let (invocation, values) =
            (Invocation { session, view, rows, trigger }, vec![Value::Null; self.variables.len()]);
        let mut run = Run {
            program: self,
            signature,
            session,
            invocation,
            values,
            row_count: 0,
            handled: None,
            place: (0, "function entry"),
        };
        let routine = &signature.routine;
        let passed = routine
            .parameters
            .iter()
            .zip(&mut run.values)
            .filter(|(parameter, _)| routine.procedure || parameter.is_input());
        passed.zip(args).for_each(|((_, place), value)| *place = value.clone());
        run.values[self.found] = false.into();
        if let Some((first, call)) = self.first_of_trigger.zip(trigger) {
            run.values[first..]
                .iter_mut()
                .zip(trigger_values(&Context::new(session)?, call))
                .for_each(|(place, value)| *place = value);
        }
        let result = run.block(&self.body).and_then(|flow| match flow {
            Flow::Return(value) => Ok(value),
            _ => run.implicit_result(),
        });
        result.map_err(|error| run.with_context(error))
    }
}

fn trigger_values(cx: &Context, call: &TriggerCall) -> [Value; 12] {
    let (table, trigger) = (call.table, call.trigger);
    let row = |row: Option<&[Value]>| row.map(|row| table::to_record(table, row)).into();
    let moment = match trigger.moment {
        TriggerMoment::Before => "BEFORE",
        TriggerMoment::After => "AFTER",
        TriggerMoment::InsteadOf => "INSTEAD OF",
    };
    let arguments = Array::starting_at(0, trigger.arguments.iter().map(Value::from).collect());
    [
        row(call.new),
        row(call.old),
        (&trigger.name).into(),
        moment.into(),
        if trigger.for_each_row { "ROW" } else { "STATEMENT" }.into(),
        ["INSERT", "UPDATE", "DELETE", "TRUNCATE"][call.event as usize].into(),
        table.oid.into(),
        (&table.name).into(),
        (&table.name).into(),
        cx.catalog.schema_name(table.schema).into(),
        trigger.arguments.len().into(),
        (!trigger.arguments.is_empty()).then_some(arguments).into(),
    ]
}

impl Run<'_> {
    pub fn context_line(&self) -> String {
        format!("PL/pgSQL function {} line {} at {}", self.program.name, self.place.0, self.place.1)
    }

    fn with_context(&self, error: Error) -> Error {
        leaving(error).context(self.context_line())
    }

    pub fn set_found(&mut self, found: bool) {
        self.values[self.program.found] = found.into();
    }

    fn block(&mut self, block: &Block) -> Result<Flow> {
        for (variable, initial) in &block.declared {
            self.place = (block.line, "the initialization of a variable");
            self.values[*variable] = Value::Null;
            let declared = self.program.variables[*variable].ty;
            match initial {
                Some(initial) => self.assign_result(&Target::whole(*variable), initial)?,
                None if tarn_types::builtin_type(declared.oid).is_some() => {}
                // A domain may refuse NULL.
                None => {
                    let cx = Context::new(self.session)?;
                    convert(&cx, Value::Null, cx.base_type(declared), declared)?;
                }
            }
        }
        let session = self.session;
        let flow = match &block.handlers {
            None => self.statements(&block.body)?,
            Some(handlers) => match session.subtransaction(|| self.statements(&block.body)) {
                Ok(flow) => flow,
                Err(error) => {
                    let is_ordinary = !matches!(error.state, sqlstate::QUERY_CANCELED | sqlstate::ASSERT_FAILURE);
                    let catches = |conditions: &[Option<_>]| {
                        conditions
                            .iter()
                            .any(|condition| condition.map_or(is_ordinary, |state| error.state.matches(state)))
                    };
                    let arm = handlers.arms.iter().find(|(conditions, _)| catches(conditions));
                    let may_go_on = !session.must_end() && session.overtime().is_none();
                    let Some((_, body)) = arm.filter(|_| may_go_on) else { return Err(error) };
                    self.values[handlers.state] = error.state.as_str().into();
                    self.values[handlers.state + 1] = (&error.message).into();
                    let outer = self.handled.replace(self.with_context(error));
                    let flow = self.statements(body);
                    self.handled = outer;
                    flow?
                }
            },
        };
        Ok(if matches!(flow, Flow::Exit(label) if label == block.label) { Flow::Next } else { flow })
    }

    fn statements(&mut self, statements: &[Statement]) -> Result<Flow> {
        check_stack()?;
        check()?;
        for statement in statements {
            self.place = (statement.line, statement.keyword);
            match self.perform(&statement.action)? {
                Flow::Next => {}
                flow => return Ok(flow),
            }
        }
        Ok(Flow::Next)
    }

    fn perform(&mut self, action: &Action) -> Result<Flow> {
        match action {
            Action::Nothing => {}
            Action::Block(block) => return self.block(block),
            Action::Assign(target, value) => self.assign_result(target, value)?,
            Action::Branch { operand, arms, otherwise } => {
                return self.branch(operand.as_ref(), arms, otherwise.as_deref());
            }
            Action::Loop { label, kind, body } => return self.repeat(kind, &Body { label: *label, statements: body }),
            Action::Leave { label, continues, when } => {
                if when.as_ref().map_or(Ok(true), |when| self.holds(when))? {
                    return Ok(if *continues { Flow::Continue(*label) } else { Flow::Exit(*label) });
                }
            }
            Action::Return(Some(value)) => return self.result_of(value).map(Flow::Return),
            Action::Return(None) => return self.implicit_result().map(Flow::Return),
            Action::ReturnNext(value) => {
                let value = value.as_ref().map_or_else(|| Ok(self.outputs()), |value| self.result_of(value))?;
                self.deliver(value)?;
            }
            Action::ReturnQuery(source) => self.return_query(source)?,
            Action::Raise(raise) => self.raise(raise)?,
            Action::Assert { condition, message } => self.assert(condition, message.as_ref())?,
            Action::Diagnostics { is_stacked, items } => self.get_diagnostics(*is_stacked, items)?,
            Action::Sql { source, into } => self.run_sql(source, into.as_ref())?,
            Action::Perform(query) => {
                self.row_count = self.start(query)?.drain(self.session)?;
                self.set_found(self.row_count > 0);
            }
            Action::Open { cursor, opening } => _ = self.open_cursor(*cursor, opening)?,
            Action::Fetch { cursor, direction, count, into } => {
                self.fetch(*cursor, *direction, count, into.as_deref())?
            }
            Action::Close(cursor) => self.session.close_cursor(&self.cursor_name(*cursor)?)?,
            Action::EndTransaction { commits, chains } => self.session.end_transaction_in_routine(*commits, *chains)?,
        }
        Ok(Flow::Next)
    }

    fn branch(
        &mut self,
        operand: Option<&(VariableId, Query)>,
        arms: &[(Query, Vec<Statement>)],
        otherwise: Option<&[Statement]>,
    ) -> Result<Flow> {
        if let Some((variable, operand)) = operand {
            let (_, value, ty) = self.evaluate(operand)?;
            self.values[*variable] = Value::record(oid::RECORD, Field::list([("value", ty)]), vec![value]);
        }
        for (condition, body) in arms {
            if self.holds(condition)? {
                return self.statements(body);
            }
        }
        self.statements(
            otherwise
                .ok_or_else(|| err!(CASE_NOT_FOUND, "case not found").hint("CASE statement is missing ELSE part."))?,
        )
    }

    fn repeat(&mut self, kind: &Loop, body: &Body) -> Result<Flow> {
        match kind {
            Loop::While(condition) => {
                let found = |run: &mut Self| condition.as_ref().map_or(Ok(true), |condition| run.holds(condition));
                self.rounds(body, found).map(|(flow, _)| flow)
            }
            Loop::Integers { counter, from, to, step, is_reverse } => {
                let (mut next, last) =
                    (self.integer(from, "lower bound of FOR loop")?, self.integer(to, "upper bound of FOR loop")?);
                let step = step.as_ref().map_or(Ok(1), |step| self.integer(step, "BY value of FOR loop"))?;
                if step <= 0 {
                    bail!(INVALID_PARAMETER_VALUE, "BY value of FOR loop must be greater than zero");
                }
                self.for_each(body, |run| {
                    let is_within = if *is_reverse { next >= last } else { next <= last };
                    (run.values[*counter], next) = (next.into(), if *is_reverse { next - step } else { next + step });
                    Ok(is_within)
                })
            }
            Loop::Rows { into, source } => {
                let mut rows = self.start_source(source)?;
                // The query cannot outlive a commit in the loop's body.
                if self.program.may_commit {
                    rows.read_ahead(self.session, None)?;
                }
                let mut is_first = true;
                self.for_each(body, |run| match rows.next(run.session)? {
                    None if !is_first => Ok(false),
                    row => {
                        is_first = false;
                        run.assign_row(into, &rows.fields, row.as_deref()).map(|()| row.is_some())
                    }
                })
            }
            Loop::Cursor { row, cursor, opening } => self.loop_over_cursor(*row, *cursor, opening, body),
            Loop::Elements { into, slice, array } => self.loop_over_array(into, *slice, array, body),
        }
    }

    /// Runs the body while `advance` says that there is more. Also says whether it ran at all.
    fn rounds(&mut self, body: &Body, mut advance: impl FnMut(&mut Self) -> Result<bool>) -> Result<(Flow, bool)> {
        let (place, mut has_run) = (self.place, false);
        while advance(self)? {
            has_run = true;
            match self.statements(body.statements)? {
                Flow::Next => {}
                Flow::Continue(label) if label == body.label => {}
                Flow::Exit(label) if label == body.label => break,
                flow => return Ok((flow, true)),
            }
            self.place = place;
        }
        Ok((Flow::Next, has_run))
    }

    /// As [`rounds`](Self::rounds), for the loops that set `FOUND`.
    pub fn for_each(&mut self, body: &Body, advance: impl FnMut(&mut Self) -> Result<bool>) -> Result<Flow> {
        let (flow, has_run) = self.rounds(body, advance)?;
        self.set_found(has_run);
        Ok(flow)
    }

    fn loop_over_array(&mut self, into: &[Target], slice: usize, array: &Query, body: &Body) -> Result<Flow> {
        let (cx, value, ty) = self.evaluate(array)?;
        let value =
            value.non_null().ok_or_else(|| err!(NULL_VALUE_NOT_ALLOWED, "FOREACH expression must not be null"))?;
        let Some(element) = cx.element_type(ty.oid).map(Type::of) else {
            bail!(DATATYPE_MISMATCH, "FOREACH expression must yield an array, not type {}", format_type(ty, &cx));
        };
        let Array { dimensions, elements } = value.as_array();
        let Some(outer) = dimensions.len().checked_sub(slice) else {
            bail!(ARRAY_SUBSCRIPT_ERROR, "slice dimension ({slice}) is out of the valid range 0..{}", dimensions.len());
        };
        let takes_array =
            matches!(into, [only] if cx.element_type(self.program.variables[only.variable].ty.oid).is_some());
        if into[0].steps.is_empty() && takes_array != (slice > 0) {
            bail!(DATATYPE_MISMATCH, "a FOREACH loop's variable must be of an array type with SLICE, and only then");
        }
        let mut parts =
            elements.chunks(dimensions[outer..].iter().map(|dimension| dimension.length as usize).product());
        self.for_each(body, |run| {
            let Some(part) = parts.next() else { return Ok(false) };
            match (into, &part[0]) {
                ([only], _) if slice > 0 => run.assign(
                    &cx,
                    only,
                    Array::new(dimensions[outer..].to_vec(), part.to_vec())?.into(),
                    cx.base_type(ty),
                )?,
                ([only], value) => run.assign(&cx, only, value.clone(), element)?,
                (_, Value::Record(record)) => run.assign_row(into, &record.fields, Some(&record.values))?,
                (_, Value::Null) => run.assign_row(into, &Arc::default(), None)?,
                _ => bail!(DATATYPE_MISMATCH, "cannot assign non-composite value to a row variable"),
            }
            Ok(true)
        })
    }

    /// What a routine gives that ends without a value.
    fn implicit_result(&self) -> Result<Value> {
        let routine = &self.signature.routine;
        match routine.parameters.iter().any(|parameter| parameter.is_output()) {
            _ if routine.returns_set => Ok(Value::Null),
            true => Ok(self.outputs()),
            false if routine.returns == oid::VOID => Ok(Value::VOID),
            false => bail!(FUNCTION_EXECUTED_NO_RETURN_STATEMENT, "control reached end of function without RETURN"),
        }
    }

    fn outputs(&self) -> Value {
        let (routine, fields) = (&self.signature.routine, &self.signature.fields);
        let outputs = routine.parameters.iter().zip(&self.values).filter(|(parameter, _)| parameter.is_output());
        let mut values: Vec<_> = outputs.map(|(_, value)| value.clone()).collect();
        match fields.as_ref().filter(|_| values.len() > 1 || routine.procedure) {
            Some(fields) => Value::record(oid::RECORD, fields.clone(), values),
            None => values.pop().unwrap_or_default(),
        }
    }

    /// An expression's value as the routine's result type.
    fn result_of(&self, query: &Query) -> Result<Value> {
        let (cx, value, from) = self.evaluate(query)?;
        let (result, fields) = match self.invocation.trigger {
            Some(call) if call.trigger.moment == TriggerMoment::After => return Ok(Value::Null),
            Some(call) if from.oid == call.table.row_type => return Ok(value),
            Some(call) => (Type::of(call.table.row_type), Some(call.table.fields())),
            None if self.signature.returns_row() => (self.signature.result, self.signature.fields.clone()),
            None => return convert(&cx, value, from, self.signature.result),
        };
        let base = cx.base_type(result);
        let row = match (&value, fields) {
            (Value::Record(record), Some(fields)) if record.type_oid != base.oid => {
                check_structure(
                    &cx,
                    &record.fields,
                    &fields,
                    "returned record type does not match expected record type",
                )?;
                record_as(&cx, record, base)?
            }
            (Value::Null | Value::Record(_), _) => value,
            _ => bail!(DATATYPE_MISMATCH, "cannot return non-composite value from function returning composite type"),
        };
        convert(&cx, row, base, result)
    }

    fn deliver(&mut self, value: Value) -> Result<()> {
        self.invocation.rows.as_mut().expect("a function that returns a set has somewhere to put it").push(&[value])
    }

    fn return_query(&mut self, source: &Source) -> Result<()> {
        let (signature, mut rows) = (self.signature, self.start_source(source)?);
        let cx = Context::new(self.session)?;
        let fields = match &signature.fields {
            Some(fields) => fields.clone(),
            None if signature.returns_row() => rows.fields.clone(),
            None => Field::list([("", signature.result)]),
        };
        check_structure(&cx, &rows.fields, &fields, "structure of query does not match function result type")?;
        self.row_count = 0;
        while let Some(mut row) = rows.next(self.session)? {
            let type_oid = cx.base_oid(signature.result.oid);
            self.deliver(if signature.returns_row() {
                Value::record(type_oid, fields.clone(), row)
            } else {
                row.swap_remove(0)
            })?;
            self.row_count += 1;
        }
        self.set_found(self.row_count > 0);
        Ok(())
    }
}

pub(super) struct Body<'a> {
    label: LabelId,
    statements: &'a [Statement],
}

/// A row is returned as it is, so its types must be exactly those expected.
fn check_structure(cx: &Context, found: &[Field], expected: &[Field], message: &str) -> Result<()> {
    let differs = |(found, expected): (&Field, &Field)| {
        found.ty.oid != expected.ty.oid || expected.ty.typmod >= 0 && found.ty != expected.ty
    };
    let detail = match found.iter().zip(expected).position(differs) {
        Some(at) => {
            let (found, expected) = (format_type(found[at].ty, cx), format_type(expected[at].ty, cx));
            format!("Returned type {found} does not match expected type {expected} in column {}.", at + 1)
        }
        None if found.len() != expected.len() => {
            format!(
                "Number of returned columns ({}) does not match expected column count ({}).",
                found.len(),
                expected.len()
            )
        }
        None => return Ok(()),
    };
    Err(err!(DATATYPE_MISMATCH, "{message}").detail(detail))
}
