//! The extended query protocol: parse, bind, describe and execute as separate steps, in one transaction until a sync.

use std::fmt::Write;
use std::rc::Rc;

use tarn_sql::ast::NodeEnum;
use tarn_types::{Env, Oid, Result, Type, TypeCatalog, TypeKind, Value, bail, err};

use super::cursor::changes_rows;
use super::output::{Destination, completion};
use super::portal::{Bound, Options, Portal, Shape, Stage};
use super::rows::Rows;
use super::statement::{Cached, MAX_CACHED_BYTES, Statement};
use super::transaction::{Block, in_failed_block};
use super::{ResultColumn, RowLayout, Session, WireFormat};
use crate::context::{Context, check};
use crate::execution::Execution;
use crate::spill::RowBuffer;
use crate::utility::Done;

/// A Bind message. A list of formats is empty for all text, has one entry for all, or has one for each.
pub struct Binding<'a> {
    pub portal: &'a str,
    pub statement: &'a str,
    pub parameter_formats: &'a [WireFormat],
    pub parameters: &'a [Option<&'a [u8]>],
    pub result_formats: &'a [WireFormat],
}

/// The columns and their formats, or `None` for a statement that returns no rows.
pub type Description<'a> = Option<(&'a [ResultColumn], &'a RowLayout)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Complete,
    /// The limit on rows was reached, and the portal can go on.
    Suspended,
}

impl Session {
    pub fn parse(&self, name: &str, sql: &str, declared: &[Oid]) -> Result<()> {
        self.start_request(sql);
        let statement = if name.is_empty() && sql.len() <= MAX_CACHED_BYTES && self.block() != Block::Failed {
            self.statements.unnamed.take();
            let mut key = self.statements.key.take();
            let statement = self.parse_cached(sql, declared, &mut key);
            self.statements.key.set(key);
            statement
        } else {
            self.parse_one(sql).and_then(|node| self.statement(sql.into(), node, Some(declared))).map(Rc::new)
        };
        self.statements.add(name, statement.map_err(|error| self.failure(error, sql))?)
    }

    /// Many drivers prepare each statement anew, unnamed, every time they run it.
    fn parse_cached(&self, sql: &str, declared: &[Oid], key: &mut String) -> Result<Rc<Statement>> {
        key.clear();
        declared.iter().try_for_each(|oid| write!(key, "\0{oid}")).expect("a string takes any text");
        key.extend(["\0\0", sql]);
        let stamp = self.stamp()?;
        let node = match self.statements.cached(key) {
            Some(Cached::Ready(statement, bound_at)) if bound_at == stamp => return Ok(statement),
            Some(Cached::Ready(statement, _)) => statement.node.clone(),
            _ => self.parse_one(sql)?,
        };
        let statement = Rc::new(self.statement(sql.into(), node, Some(declared))?);
        self.statements.remember(key, Cached::Ready(statement.clone(), stamp));
        Ok(statement)
    }

    pub(super) fn parse_one(&self, sql: &str) -> Result<Option<Rc<NodeEnum>>> {
        let mut statements = super::own_statements::parse(sql)?;
        if statements.len() > 1 {
            bail!(SYNTAX_ERROR, "cannot insert multiple commands into a prepared statement");
        }
        statements
            .pop()
            .map(|statement| self.check_accepts(&statement.node).map(|()| Rc::new(statement.node)))
            .transpose()
    }

    pub fn bind(&self, binding: &Binding) -> Result<()> {
        let statement = self.statements.get(binding.statement)?;
        self.start_request(&statement.sql);
        self.bind_statement(&statement, binding).map_err(|error| self.failure(error, &statement.sql))?;
        self.end_bind(&self.portal(binding.portal)?.call, statement);
        Ok(())
    }

    fn bind_statement(&self, statement: &Rc<Statement>, binding: &Binding) -> Result<()> {
        check()?;
        let (given, formats, wanted) =
            (binding.parameters.len(), binding.parameter_formats.len(), statement.parameter_types.len());
        if formats > 1 && formats != given {
            bail!(PROTOCOL_VIOLATION, "bind message has {formats} parameter formats but {given} parameters");
        }
        if given != wanted {
            let name = binding.statement;
            bail!(
                PROTOCOL_VIOLATION,
                "bind message supplies {given} parameters, but prepared statement \"{name}\" requires {wanted}"
            );
        }
        statement.node.iter().try_for_each(|node| self.check_accepts(node))?;
        self.count_statement(statement.node.as_deref())?;
        match binding.portal {
            "" => _ = self.portals.remove(""),
            name => self.portals.check_free(name)?,
        }
        statement.executions.set(statement.executions.get() + 1);
        let bound = |parameters, plan| Stage::Bound(Bound { statement: statement.clone(), parameters, plan });
        let (columns, stage) = match &statement.planned {
            Some(planned) => {
                let (cx, plan) = planned.ready(self)?;
                let parameters = read_parameters(&cx, &statement.parameter_types, binding)?;
                // A query sees the database as it is now. A change waits for Execute.
                let stage = match changes_rows(&plan) {
                    true => bound(parameters, Some((plan, cx.catalog.version()))),
                    false => Stage::Reading(Rows::of(self, Execution::start(&cx, plan, parameters)?, false), None),
                };
                (planned.columns.clone(), stage)
            }
            None if given == 0 => (self.command_columns(statement)?, bound(Vec::new(), None)),
            None => {
                let parameters = read_parameters(&Context::new(self)?, &statement.parameter_types, binding)?;
                (self.command_columns(statement)?, bound(parameters, None))
            }
        };
        let layout = columns.as_ref().map(|columns| layout(columns, binding.result_formats)).transpose()?;
        let shape = Shape { columns, layout: layout.unwrap_or_default(), options: Options::default() };
        self.add_portal(binding.portal.into(), statement.sql.clone(), shape, stage);
        Ok(())
    }

    /// Gives `reply` the types of the parameters, and the columns.
    pub fn describe_statement(&self, name: &str, reply: impl FnOnce(&[Oid], Description)) -> Result<()> {
        let statement = self.statements.get(name)?;
        let columns = match &statement.planned {
            Some(planned) => planned.columns.clone(),
            None => self.command_columns(&statement).map_err(|error| self.failure(error, &statement.sql))?,
        };
        self.check_describable(&columns)?;
        if let Some(planned) = statement.planned.as_ref().filter(|_| columns.is_some()) {
            let now = planned.prepared.columns(self).map_err(|error| self.failure(error, &statement.sql))?;
            planned.check_unchanged(&now.unwrap_or_default())?;
        }
        reply(&statement.parameter_types, columns.as_deref().zip(Some(&RowLayout::new())));
        Ok(())
    }

    pub fn describe_portal(&self, name: &str, reply: impl FnOnce(Description)) -> Result<()> {
        let portal = self.portal(name)?;
        self.check_describable(&portal.columns)?;
        reply(portal.columns.as_deref().zip(Some(&portal.layout)));
        Ok(())
    }

    fn check_describable(&self, columns: &Option<Rc<[ResultColumn]>>) -> Result<()> {
        if columns.is_some() && self.block() == Block::Failed { Err(in_failed_block()) } else { Ok(()) }
    }

    pub fn execute(&self, name: &str, max_rows: Option<u64>) -> Result<Progress> {
        let portal = self.portal(name)?;
        self.start_request(&portal.sql);
        let progress = portal.run(|stage| self.advance(&portal, stage, max_rows));
        progress.inspect(|_| self.end_execute(&portal.call)).map_err(|error| self.failure(error, &portal.sql))
    }

    fn advance(&self, portal: &Portal, stage: Stage, max_rows: Option<u64>) -> Result<(Stage, Progress)> {
        let mut destination = Destination::Bound(&portal.layout);
        let stage = match stage {
            Stage::Bound(bound)
                if bound.statement.planned.is_none() && (max_rows.is_none() || portal.columns.is_none()) =>
            {
                portal.call.rows.set(self.execute_command(bound, &mut destination)?);
                return Ok((Stage::Finished, Progress::Complete));
            }
            _ if self.block() == Block::Failed => return Err(in_failed_block()),
            stage => self.start_portal(stage)?,
        };
        let Stage::Reading(mut rows, command) = stage else {
            bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "portal \"{}\" cannot be run", portal.name);
        };
        let limit = max_rows.unwrap_or(u64::MAX);
        let sent = match portal.columns {
            Some(_) => rows.forward(self, limit, &mut |row, cx| destination.send(row, cx))?,
            None => 0,
        };
        portal.call.rows.set(sent);
        self.join_pipeline();
        if sent == limit {
            return Ok((Stage::Reading(rows, command), Progress::Suspended));
        }
        match (&command, &rows.execution) {
            (Some(done), _) => self.complete(&done.tag, done.rows.map(|_| sent))?,
            (None, Some(execution)) => {
                let done = completion(execution, sent);
                portal.call.rows.set(done.rows.unwrap_or(sent));
                self.complete(&done.tag, done.rows)?;
            }
            (None, None) => self.complete("SELECT", Some(sent))?,
        }
        Ok((if portal.columns.is_some() { Stage::Reading(rows, command) } else { Stage::Finished }, Progress::Complete))
    }

    /// Runs whatever a portal that is only bound must run before it can be read.
    pub(super) fn start_portal(&self, stage: Stage) -> Result<Stage> {
        let Stage::Bound(bound) = stage else { return Ok(stage) };
        let (Some(planned), Some((plan, catalog_version))) = (&bound.statement.planned, &bound.plan) else {
            let mut buffer = RowBuffer::new(self);
            let done = self.run_bound_command(bound, &mut Destination::Buffer(&mut buffer))?;
            return Ok(Stage::Reading(Rows::buffered(buffer), done));
        };
        let cx = Context::new(self)?;
        let is_current = cx.catalog.version() == *catalog_version && !self.is_read_only();
        let (cx, plan) = if is_current { (cx, plan.clone()) } else { planned.ready(self)? };
        Ok(Stage::Reading(Rows::of(self, Execution::start(&cx, plan, bound.parameters)?, false), None))
    }

    /// Returns its count of rows.
    fn execute_command(&self, bound: Bound, destination: &mut Destination) -> Result<u64> {
        let node = bound.statement.node.clone();
        let (Some(done), Some(node)) = (self.run_bound_command(bound, destination)?, node) else {
            self.client.empty_query();
            return Ok(0);
        };
        match *node {
            NodeEnum::TransactionStmt(_) => {}
            // What cannot share a transaction cannot wait for the rest of the pipeline either.
            _ if self.block() == Block::None && stands_alone(&node) => self.commit()?,
            _ => self.join_pipeline(),
        }
        self.complete(&done.tag, done.rows)?;
        Ok(done.rows.unwrap_or(0))
    }

    /// `None` for an empty statement.
    fn run_bound_command(&self, bound: Bound, destination: &mut Destination) -> Result<Option<Done>> {
        let Bound { statement, parameters, .. } = bound;
        let Some(node) = &statement.node else { return Ok(None) };
        self.check_accepts(node)?;
        let parameters: Vec<_> = statement.parameter_types.iter().copied().zip(parameters).collect();
        self.run_command(node, &statement.sql, &parameters, destination).map(Some)
    }

    /// Whatever runs next, before a sync, shares this statement's transaction.
    fn join_pipeline(&self) {
        if self.block() == Block::None {
            self.transactions.block.set(Block::Implicit);
        }
    }

    /// Commits, unless the client has begun a block.
    pub fn sync(&self) -> Result<()> {
        match self.block() {
            Block::None | Block::Implicit => {
                self.govern_commit();
                self.commit()
            }
            Block::Explicit | Block::Failed => Ok(()),
        }
    }

    /// Closing what does not exist is no error.
    pub fn close_statement(&self, name: &str) {
        self.statements.remove(name).ok();
    }

    pub fn close_portal(&self, name: &str) {
        self.portals.remove(name);
    }

    fn portal(&self, name: &str) -> Result<Rc<Portal>> {
        self.portals.get(name).ok_or_else(|| err!(INVALID_CURSOR_NAME, "portal \"{name}\" does not exist"))
    }
}

fn stands_alone(node: &NodeEnum) -> bool {
    match node {
        NodeEnum::CreatedbStmt(_) | NodeEnum::DropdbStmt(_) => true,
        NodeEnum::VacuumStmt(vacuum) => vacuum.is_vacuumcmd,
        NodeEnum::IndexStmt(index) => index.concurrent,
        NodeEnum::DropStmt(drop) => drop.concurrent,
        NodeEnum::DiscardStmt(discard) => discard.target() == tarn_sql::ast::DiscardMode::DiscardAll,
        _ => false,
    }
}

fn format_at(formats: &[WireFormat], position: usize) -> WireFormat {
    formats.get(position).or(formats.first()).copied().unwrap_or_default()
}

fn layout(columns: &[ResultColumn], formats: &[WireFormat]) -> Result<RowLayout> {
    if formats.len() > 1 && formats.len() != columns.len() {
        bail!(
            PROTOCOL_VIOLATION,
            "bind message has {} result formats but query has {} columns",
            formats.len(),
            columns.len()
        );
    }
    Ok(columns.iter().enumerate().map(|(position, column)| (column.ty.oid, format_at(formats, position))).collect())
}

fn read_parameters(cx: &Context, types: &[Oid], binding: &Binding) -> Result<Vec<Value>> {
    let mut values = Vec::with_capacity(types.len());
    for (position, (bytes, oid)) in binding.parameters.iter().zip(types).enumerate() {
        let value = read_value(cx, *bytes, Type::of(*oid), format_at(binding.parameter_formats, position));
        values
            .push(value.map_err(|error| super::unlocated(error).context(format_args!("parameter ${}", position + 1)))?);
    }
    Ok(values)
}

/// A value as a client sends it, for a parameter or in a COPY.
#[inline]
pub(crate) fn read_value(cx: &Context, bytes: Option<&[u8]>, ty: Type, format: WireFormat) -> Result<Value> {
    match (bytes, format) {
        (Some(bytes), WireFormat::Text) => tarn_types::input(tarn_types::utf8(bytes)?, ty, cx),
        (Some(bytes), WireFormat::Binary) => tarn_types::receive(bytes, ty, cx),
        (None, _) => {
            let mut oid = ty.oid;
            while let TypeKind::Domain { base } = cx.type_info(oid)?.kind {
                cx.check_domain(&Value::Null, oid)?;
                oid = base.oid;
            }
            Ok(Value::Null)
        }
    }
}
