//! `DECLARE`, `FETCH`, `MOVE` and `CLOSE`, for clients and for routines.

use std::rc::Rc;

use tarn_format::RowId;
use tarn_sql::ast::{DeclareCursorStmt, FetchDirection, NodeEnum, NodeExt};
use tarn_sql::catalog::Relation;
use tarn_sql::plan::Plan;
use tarn_sql::query::Command;
use tarn_types::{ArcStr, Error, Oid, Result, Value, bail, err};

use super::output::{Destination, plan_columns};
use super::portal::{Options, Portal, Shape, Stage};
use super::rows::Rows;
use super::transaction_commands::outside_block;
use super::{Session, WireFormat};
use crate::context::Context;
use crate::execution::{Execution, Table};
use crate::prepare::Prepared;

/// The grammar's bits in `DeclareCursorStmt::options`.
const BINARY: i32 = 0x1;
const SCROLL: i32 = 0x2;
const NO_SCROLL: i32 = 0x4;
const INSENSITIVE: i32 = 0x8;
const ASENSITIVE: i32 = 0x10;
const HOLD: i32 = 0x20;

impl Session {
    pub(super) fn declare(&self, statement: &DeclareCursorStmt, sql: &str, parameters: &[(Oid, Value)]) -> Result<()> {
        let has = |bits: i32| statement.options & bits == bits;
        for (bits, words) in
            [(SCROLL | NO_SCROLL, "SCROLL and NO SCROLL"), (INSENSITIVE | ASENSITIVE, "ASENSITIVE and INSENSITIVE")]
        {
            if has(bits) {
                bail!(INVALID_CURSOR_DEFINITION, "cannot specify both {words}");
            }
        }
        if has(HOLD) {
            self.refuse_if_restricted("create a cursor WITH HOLD")?;
        }
        let query = statement.query.required()?;
        let locks_rows = matches!(query, NodeEnum::SelectStmt(select) if !select.locking_clause.is_empty());
        if matches!(query, NodeEnum::SelectStmt(select) if select.into_clause.is_some()) {
            bail!(SYNTAX_ERROR, "SELECT ... INTO is not allowed here");
        }
        let (types, values): (Vec<_>, Vec<_>) = parameters.iter().cloned().unzip();
        let prepared = prepare_given(self, Rc::new(query.clone()), &types)?;
        match [(HOLD, "WITH HOLD"), (SCROLL, "SCROLL"), (INSENSITIVE, "INSENSITIVE")]
            .into_iter()
            .find(|(bit, _)| has(*bit))
        {
            Some((INSENSITIVE, _)) if locks_rows => {
                bail!(INVALID_CURSOR_DEFINITION, "an INSENSITIVE cursor cannot lock rows")
            }
            Some((_, kind)) if locks_rows => {
                return Err(Error::unsupported(format_args!("locking rows in a {kind} cursor")));
            }
            _ => {}
        }
        if !has(HOLD) && !self.in_transaction_block() {
            return Err(outside_block("DECLARE CURSOR"));
        }
        self.portals.check_free(&statement.portalname)?;
        let (cx, plan) = prepared.ready(self)?;
        if changes_rows(&plan) {
            bail!(FEATURE_NOT_SUPPORTED, "DECLARE CURSOR must not contain data-modifying statements in WITH");
        }
        let options =
            Options { is_holdable: has(HOLD), is_scrollable: !has(NO_SCROLL) && !locks_rows, is_binary: has(BINARY) };
        self.add_cursor(
            &cx,
            statement.portalname.as_str().into(),
            sql.into(),
            Execution::start(&cx, plan, values)?,
            options,
        );
        Ok(())
    }

    /// Opens a routine's cursor, and returns its name, which is made up if none is given.
    pub fn open_cursor(&self, name: Option<&str>, execution: Execution, scroll: Option<bool>) -> Result<ArcStr> {
        let mut made_up =
            (self.statements.next_cursor_number()..).map(|number| arcstr::format!("<unnamed portal {number}>"));
        let name = match name {
            Some("") => bail!(INVALID_CURSOR_NAME, "invalid cursor name: must not be empty"),
            Some(name) => name.into(),
            None => made_up.find(|name| self.portals.get(name).is_none()).expect("the numbers do not end"),
        };
        self.portals.check_free(&name)?;
        let is_scrollable = scroll.unwrap_or(execution.plan().requirements.writes.is_none());
        let options = Options { is_scrollable, ..Options::default() };
        self.add_cursor(&Context::new(self)?, name.clone(), ArcStr::new(), execution, options);
        Ok(name)
    }

    fn add_cursor(&self, cx: &Context, name: ArcStr, sql: ArcStr, execution: Execution, options: Options) {
        let columns = plan_columns(cx, &execution.plan().columns);
        let layout = columns.iter().map(|column| (column.ty.oid, options.format())).collect();
        let stage = Stage::Reading(Rows::of(self, execution, options.is_scrollable), None);
        self.add_portal(name, sql, Shape { columns: Some(columns.into()), layout, options }, stage);
    }

    /// Returns how many rows it passed, and those rows unless it only moves.
    pub fn fetch_cursor(
        &self,
        name: &str,
        direction: FetchDirection,
        count: i64,
        only_move: bool,
    ) -> Result<(u64, Table)> {
        let mut table = None;
        let mut destination = Destination::Table(&mut table);
        let count = self.fetch(name, direction, count, (!only_move).then_some(&mut destination))?;
        Ok((count, table.unwrap_or(Table { columns: Vec::new(), rows: Vec::new() })))
    }

    /// With no destination, it only moves.
    pub(super) fn fetch(
        &self,
        name: &str,
        direction: FetchDirection,
        count: i64,
        mut destination: Option<&mut Destination>,
    ) -> Result<u64> {
        let portal = self.cursor(name)?;
        let Some(columns) = &portal.columns else { bail!(INVALID_CURSOR_STATE, "cursor \"{name}\" returns no rows") };
        if let Some(destination) = &mut destination {
            destination.start(self, columns, portal.options.format());
        }
        portal.run(|stage| match self.start_portal(stage)? {
            Stage::Reading(mut rows, done) => {
                let passed = match destination {
                    Some(destination) => {
                        rows.fetch(self, direction, count, &mut |row, cx| destination.send(row, cx))?
                    }
                    None if count == 0 && direction != FetchDirection::FetchAbsolute => rows.is_on_row().into(),
                    None => rows.fetch(self, direction, count, &mut |_, _| Ok(()))?,
                };
                Ok((Stage::Reading(rows, done), passed))
            }
            stage => Ok((stage, 0)),
        })
    }

    /// Keeps a cursor open, whatever becomes of the transaction, until it is closed by name.
    pub fn hold_cursor(&self, name: &str) {
        self.portals.get(name).iter().for_each(|portal| portal.is_pinned.set(true));
    }

    pub fn close_cursor(&self, name: &str) -> Result<()> {
        self.cursor(name)?;
        self.portals.remove(name);
        Ok(())
    }

    /// The row of `table` that `WHERE CURRENT OF` means.
    pub fn current_of(&self, cursor: &str, table: &Relation) -> Result<Option<RowId>> {
        let row = self.cursor(cursor)?.with_rows(|rows| rows.current_row(cursor, table.oid));
        row.ok_or_else(|| err!(INVALID_CURSOR_STATE, "cursor \"{cursor}\" is not positioned on a row"))?
    }

    /// Whether a portal is still reading from a table, which DDL must then leave alone.
    pub fn has_open_cursor_on(&self, table: Oid) -> bool {
        let uses =
            |execution: &Execution| execution.plan().requirements.locks.iter().any(|(locked, _)| *locked == table);
        self.portals
            .named()
            .iter()
            .any(|portal| portal.with_rows(|rows| rows.execution.as_ref().is_some_and(uses)) == Some(true))
    }

    fn cursor(&self, name: &str) -> Result<Rc<Portal>> {
        let portal = self.portals.get(name).filter(|_| !name.is_empty());
        portal.ok_or_else(|| err!(INVALID_CURSOR_NAME, "cursor \"{name}\" does not exist"))
    }
}

impl Options {
    fn format(self) -> WireFormat {
        if self.is_binary { WireFormat::Binary } else { WireFormat::Text }
    }
}

pub(super) fn changes_rows(plan: &Plan) -> bool {
    plan.command != Command::Select || plan.ctes.iter().any(|cte| cte.modifies)
}

/// Prepares a query inside another statement, which has exactly the parameters of these types.
fn prepare_given(session: &Session, query: Rc<NodeEnum>, types: &[Oid]) -> Result<Prepared> {
    if types.is_empty() {
        return Prepared::without_parameters(session, query);
    }
    let prepared = Prepared::new(session, query, types)?;
    if prepared.parameter_types.len() > types.len() {
        bail!(UNDEFINED_PARAMETER, "there is no parameter ${}", prepared.parameter_types.len());
    }
    Ok(prepared)
}
