//! Prepared statements, named or not, and the cache that spares a repeated statement its parsing and planning.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use hashbrown::HashMap;
use tarn_sql::ast::{ExecuteStmt, NodeEnum, NodeExt, PrepareStmt};
use tarn_sql::bind::resolve_type;
use tarn_sql::plan::Plan;
use tarn_sql::query::Output;
use tarn_types::{ArcStr, Error, Oid, Result, Value, bail, err, oid};

use super::calls::Tracking;
use super::output::plan_columns;
use super::{ResultColumn, Session, unlocated};
use crate::context::Context;
use crate::prepare::{self, Prepared};
use crate::{eval, routine, store};

/// The message for a prepared statement that DDL has given other columns.
pub const RESULT_TYPE_CHANGED: &str = "cached plan must not change result type";
/// A full cache forgets the half that was used longest ago.
const CACHED_STATEMENTS: usize = 256;
/// Longer statements are rarely repeated.
pub(super) const MAX_CACHED_BYTES: usize = 8 << 10;

pub(super) struct Statement {
    pub sql: ArcStr,
    /// `None` if the text holds no command.
    pub node: Option<Rc<NodeEnum>>,
    /// For a query or a change of rows.
    pub planned: Option<Planned>,
    pub parameter_types: Vec<Oid>,
    pub prepared_at: i64,
    pub is_from_sql: bool,
    pub executions: Cell<i64>,
    pub tracking: Tracking,
}

pub(super) struct Planned {
    pub prepared: Rc<Prepared>,
    /// What it returned when it was prepared. The client relies on that.
    pub outputs: Vec<Output>,
    pub columns: Option<Rc<[ResultColumn]>>,
}

impl Planned {
    #[inline]
    pub fn ready<'s>(&self, session: &'s Session) -> Result<(Context<'s>, Rc<Plan>)> {
        let (cx, plan) = self.prepared.ready(session)?;
        let now = if plan.returns_rows { &plan.columns[..] } else { &[] };
        self.check_unchanged(now)?;
        Ok((cx, plan))
    }

    pub fn check_unchanged(&self, now: &[Output]) -> Result<()> {
        let is_same = |(then, now): (&Output, &Output)| then.ty == now.ty && then.name == now.name;
        if self.outputs.len() != now.len() || !self.outputs.iter().zip(now).all(is_same) {
            bail!(FEATURE_NOT_SUPPORTED, "{RESULT_TYPE_CHANGED}");
        }
        Ok(())
    }
}

/// What a statement's parameter and result types depend on, besides its text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    catalog_version: u64,
    settings_version: u64,
}

/// What the cache knows about one text.
#[derive(Clone)]
pub(super) enum Cached {
    /// A shape of statement, and how often it has come.
    Seen(u8),
    /// A shape that does not work with parameters in place of its literals, or is worth planning each time.
    Unliftable(Stamp),
    Ready(Rc<Statement>, Stamp),
}

#[derive(Default)]
pub(super) struct Statements {
    pub unnamed: RefCell<Option<Rc<Statement>>>,
    pub named: RefCell<HashMap<String, Rc<Statement>>>,
    /// With the time of each one's last use.
    cache: RefCell<HashMap<String, (Cached, Cell<u64>)>>,
    lookups: Cell<u64>,
    /// Where keys are put together.
    pub key: Cell<String>,
    cursors_named: Cell<u64>,
}

impl Statements {
    pub fn get(&self, name: &str) -> Result<Rc<Statement>> {
        let found =
            if name.is_empty() { self.unnamed.borrow().clone() } else { self.named.borrow().get(name).cloned() };
        found.ok_or_else(|| no_such_statement(name))
    }

    pub fn add(&self, name: &str, statement: Rc<Statement>) -> Result<()> {
        if name.is_empty() {
            self.unnamed.replace(Some(statement));
        } else if self.named.borrow_mut().try_insert(name.to_owned(), statement).is_err() {
            bail!(DUPLICATE_PREPARED_STATEMENT, "prepared statement \"{name}\" already exists");
        }
        Ok(())
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let removed = if name.is_empty() { self.unnamed.take() } else { self.named.borrow_mut().remove(name) };
        removed.map(drop).ok_or_else(|| no_such_statement(name))
    }

    pub fn cached(&self, key: &str) -> Option<Cached> {
        self.lookups.set(self.lookups.get() + 1);
        let cache = self.cache.borrow();
        let (cached, used_at) = cache.get(key)?;
        used_at.set(self.lookups.get());
        Some(cached.clone())
    }

    pub fn remember(&self, key: &str, cached: Cached) {
        let mut cache = self.cache.borrow_mut();
        if cache.len() >= CACHED_STATEMENTS {
            let mut times: Vec<_> = cache.values().map(|(_, used_at)| used_at.get()).collect();
            let median = *times.select_nth_unstable(CACHED_STATEMENTS / 2).1;
            cache.retain(|_, (_, used_at)| used_at.get() > median);
        }
        cache.insert(key.to_owned(), (cached, Cell::new(self.lookups.get())));
    }

    pub fn forget_cached(&self) {
        self.cache.take();
    }

    pub fn next_cursor_number(&self) -> u64 {
        self.cursors_named.set(self.cursors_named.get() + 1);
        self.cursors_named.get()
    }
}

impl Session {
    pub(super) fn stamp(&self) -> Result<Stamp> {
        Ok(Stamp { catalog_version: store::catalog(self)?.version(), settings_version: self.settings_version() })
    }

    /// Binds a statement. With no `declared` types it may have no parameters.
    pub(super) fn statement(
        &self,
        sql: ArcStr,
        node: Option<Rc<NodeEnum>>,
        declared: Option<&[Oid]>,
    ) -> Result<Statement> {
        let (mut parameter_types, mut planned) = (declared.unwrap_or_default().to_vec(), None);
        match (&node, declared) {
            (Some(node), _) if prepare::is_plannable(node) => {
                let prepared = match declared {
                    Some(declared) => Prepared::new(self, node.clone(), declared)?,
                    None => Prepared::without_parameters(self, node.clone())?,
                };
                let (cx, outputs) = (Context::new(self)?, prepared.columns(self)?);
                let columns = outputs.as_ref().map(|outputs| plan_columns(&cx, outputs).into());
                parameter_types.clone_from(&prepared.parameter_types);
                planned = Some(Planned { prepared: Rc::new(prepared), outputs: outputs.unwrap_or_default(), columns });
            }
            (Some(node), Some(_)) => self.infer_utility_parameters(node, &mut parameter_types)?,
            _ => {}
        }
        let (prepared_at, executions, tracking) = (self.statement_timestamp(), Cell::new(0), Tracking::default());
        Ok(Statement { sql, node, planned, parameter_types, prepared_at, is_from_sql: false, executions, tracking })
    }

    fn infer_utility_parameters(&self, node: &NodeEnum, types: &mut Vec<Oid>) -> Result<()> {
        let inner = match node {
            NodeEnum::ExplainStmt(explain) => explain.query.get(),
            NodeEnum::DeclareCursorStmt(declare) => declare.query.get(),
            NodeEnum::CreateTableAsStmt(create) => create.query.get(),
            NodeEnum::CallStmt(call) => return routine::call_columns(self, call, types).map(drop),
            _ => None,
        };
        let selected_into = match node {
            NodeEnum::SelectStmt(select) if select.into_clause.is_some() => {
                Some(NodeEnum::SelectStmt(Box::new(tarn_sql::ast::SelectStmt {
                    into_clause: None,
                    ..(**select).clone()
                })))
            }
            _ => None,
        };
        match inner.or(selected_into.as_ref()) {
            Some(query) if prepare::is_plannable(query) => {
                *types = Prepared::new(self, Rc::new(query.clone()), types)?.parameter_types.clone()
            }
            Some(other) => self.infer_utility_parameters(other, types)?,
            None => {}
        }
        match types.iter().position(|oid| matches!(*oid, oid::INVALID | oid::UNKNOWN)) {
            Some(index) => bail!(INDETERMINATE_DATATYPE, "could not determine data type of parameter ${}", index + 1),
            None => Ok(()),
        }
    }

    /// `PREPARE`.
    pub(super) fn prepare_named(&self, statement: &PrepareStmt, sql: &str) -> Result<()> {
        let (cx, node) = (Context::new(self)?, statement.query.required()?);
        if !prepare::is_plannable(node) {
            return Err(Error::unsupported("PREPARE of SELECT INTO"));
        }
        let declared = nodes!(TypeName, statement.argtypes).map(|name| Ok(resolve_type(&cx, name)?.oid));
        let declared = declared.collect::<Result<Vec<_>>>()?;
        let prepared = self.statement(sql.into(), Some(Rc::new(node.clone())), Some(&declared))?;
        self.statements.add(&statement.name, Rc::new(Statement { is_from_sql: true, ..prepared }))
    }

    /// The statement that `EXECUTE` names, and the values of its arguments.
    pub fn prepared_statement(
        &self,
        execute: &ExecuteStmt,
        parameters: &[(Oid, Value)],
    ) -> Result<(Rc<Prepared>, Vec<Value>)> {
        let (statement, values) = self.statement_to_execute(execute, parameters)?;
        let planned = statement.planned.as_ref().ok_or_else(not_executable)?;
        Ok((planned.prepared.clone(), values))
    }

    pub(super) fn statement_to_execute(
        &self,
        execute: &ExecuteStmt,
        parameters: &[(Oid, Value)],
    ) -> Result<(Rc<Statement>, Vec<Value>)> {
        let (cx, statement) = (Context::new(self)?, self.statements.get(&execute.name)?);
        let (expected, given) = (statement.parameter_types.len(), execute.params.len());
        if expected != given && expected > 0 {
            let error = err!(SYNTAX_ERROR, "wrong number of parameters for prepared statement \"{}\"", execute.name);
            return Err(error.detail(format!("Expected {expected} parameters but got {given}.")));
        }
        let arguments = execute.params.iter().zip(&statement.parameter_types);
        let values =
            arguments.map(|(argument, oid)| eval::evaluate_argument(&cx, argument.required()?, *oid, parameters));
        let values = values.collect::<Result<_>>()?;
        statement.executions.set(statement.executions.get() + 1);
        Ok((statement, values))
    }
}

impl Statement {
    /// For `EXECUTE`, whose own text is not this one's.
    pub fn ready_elsewhere<'s>(&self, session: &'s Session) -> Result<(Context<'s>, Rc<Plan>)> {
        self.planned.as_ref().ok_or_else(not_executable)?.ready(session).map_err(unlocated)
    }
}

fn not_executable() -> Error {
    Error::unsupported("EXECUTE of a statement that is not a query or a change of rows")
}

fn no_such_statement(name: &str) -> Error {
    match name {
        "" => err!(INVALID_SQL_STATEMENT_NAME, "unnamed prepared statement does not exist"),
        name => err!(INVALID_SQL_STATEMENT_NAME, "prepared statement \"{name}\" does not exist"),
    }
}
