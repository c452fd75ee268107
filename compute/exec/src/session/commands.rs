//! Sends each statement that is not a query or a change of rows to the code that runs it.

use std::rc::Rc;

use tarn_sql::ast::{DiscardMode, NodeEnum};
use tarn_types::{Error, Oid, Result, Value, bail};

use super::listen::Subscription;
use super::output::{Destination, named_columns};
use super::set::show_columns;
use super::settings::Scope;
use super::statement::Statement;
use super::transaction::{Block, within};
use super::{ResultColumn, Session, own_statements};
use crate::context::{Context, check_stack};
use crate::execution::{Execution, Table};
use crate::utility::{self, Done};
use crate::{access, copy, explain, modify, routine, store};

impl Session {
    /// Runs such a statement for a routine, and returns its count of rows and the rows.
    pub fn run_nested(
        &self,
        statement: &NodeEnum,
        sql: &str,
        parameters: &[(Oid, Value)],
    ) -> Result<(u64, Option<Table>)> {
        check_stack()?;
        match statement {
            NodeEnum::TransactionStmt(_) => {
                return Err(Error::unsupported("this transaction command inside a routine"));
            }
            NodeEnum::CopyStmt(_) => return Err(Error::unsupported("COPY inside a routine")),
            NodeEnum::PrepareStmt(_)
            | NodeEnum::DeallocateStmt(_)
            | NodeEnum::DiscardStmt(_)
            | NodeEnum::ListenStmt(_)
            | NodeEnum::UnlistenStmt(_)
            | NodeEnum::ClosePortalStmt(_) => self.refuse_if_restricted("change the session's state")?,
            _ => {}
        }
        let mut table = None;
        let run = || self.run_command(statement, sql, parameters, &mut Destination::Table(&mut table));
        let done = within(&self.transactions.nested_statements, run)?;
        Ok((done.rows.or(table.as_ref().map(|table| table.rows.len() as u64)).unwrap_or(0), table))
    }

    pub(super) fn run_command(
        &self,
        node: &NodeEnum,
        sql: &str,
        parameters: &[(Oid, Value)],
        destination: &mut Destination,
    ) -> Result<Done> {
        let counted = |tag: &'static str, rows| Done { tag: tag.into(), rows: Some(rows) };
        let tag = match node {
            NodeEnum::TransactionStmt(statement) => self.control_transaction(statement)?,
            NodeEnum::VariableSetStmt(statement) => self.run_set(statement)?,
            NodeEnum::VariableShowStmt(show) => {
                destination.send_table(self, &self.show(&show.name)?).map(|()| "SHOW")?
            }
            NodeEnum::ConstraintsSetStmt(statement) => {
                modify::set_constraints(self, statement).map(|()| "SET CONSTRAINTS")?
            }
            NodeEnum::DiscardStmt(statement) => self.discard(statement.target())?,
            NodeEnum::PrepareStmt(statement) => self.prepare_named(statement, sql).map(|()| "PREPARE")?,
            NodeEnum::ExecuteStmt(execute) => {
                let (statement, values) = self.statement_to_execute(execute, parameters)?;
                let (cx, plan) = statement.ready_elsewhere(self)?;
                return destination.send_all(&cx, Execution::start(&cx, plan, values)?);
            }
            NodeEnum::DeallocateStmt(statement) if statement.isall => {
                self.statements.named.take();
                "DEALLOCATE ALL"
            }
            NodeEnum::DeallocateStmt(statement) => self.statements.remove(&statement.name).map(|()| "DEALLOCATE")?,
            NodeEnum::DeclareCursorStmt(statement) => {
                self.declare(statement, sql, parameters).map(|()| "DECLARE CURSOR")?
            }
            NodeEnum::FetchStmt(fetch) => {
                let passed = self.fetch(
                    &fetch.portalname,
                    fetch.direction(),
                    fetch.how_many,
                    (!fetch.ismove).then_some(destination),
                )?;
                return Ok(counted(if fetch.ismove { "MOVE" } else { "FETCH" }, passed));
            }
            NodeEnum::ClosePortalStmt(close) if close.portalname.is_empty() => {
                self.portals.clear();
                "CLOSE CURSOR ALL"
            }
            NodeEnum::ClosePortalStmt(close) => self.close_cursor(&close.portalname).map(|()| "CLOSE CURSOR")?,
            NodeEnum::NotifyStmt(notify) => self.notify(&notify.conditionname, &notify.payload).map(|()| "NOTIFY")?,
            NodeEnum::ListenStmt(listen) => {
                self.refuse_if_confined("LISTEN")?;
                self.change_subscription(Subscription::Listen(listen.conditionname.clone()));
                "LISTEN"
            }
            NodeEnum::UnlistenStmt(unlisten) => {
                self.change_subscription(match unlisten.conditionname.as_str() {
                    "" => Subscription::UnlistenAll,
                    channel => Subscription::Unlisten(channel.to_owned()),
                });
                "UNLISTEN"
            }
            NodeEnum::CheckPointStmt(_) => self.checkpoint().map(|()| "CHECKPOINT")?,
            NodeEnum::CopyStmt(statement) => return Ok(counted("COPY", copy::run(self, statement)?)),
            NodeEnum::ExplainStmt(statement) => {
                destination.send_table(self, &explain::run(self, statement, parameters)?)?;
                "EXPLAIN"
            }
            NodeEnum::CallStmt(statement) => {
                let table = self.allowing_commits(|| routine::call(self, statement, parameters))?;
                table.iter().try_for_each(|table| destination.send_table(self, table))?;
                "CALL"
            }
            NodeEnum::DoStmt(statement) => {
                self.allowing_commits(|| routine::run_block(self, statement)).map(|()| "DO")?
            }
            NodeEnum::String(text) => return own_statements::run(self, &text.sval, destination),
            _ => return utility::run(self, node, sql, parameters),
        };
        Ok(Done { tag: tag.into(), rows: None })
    }

    /// The columns that a statement without a plan would return now.
    pub(super) fn command_columns(&self, statement: &Statement) -> Result<Option<Rc<[ResultColumn]>>> {
        let columns = match statement.node.as_deref() {
            Some(NodeEnum::VariableShowStmt(show)) => Some(show_columns(&show.name)),
            Some(NodeEnum::String(text)) => own_statements::columns(&text.sval)?,
            Some(NodeEnum::ExplainStmt(explained)) => Some(explain::columns(explained)),
            Some(NodeEnum::CallStmt(call)) => {
                routine::call_columns(self, call, &mut statement.parameter_types.clone())?
            }
            Some(NodeEnum::FetchStmt(fetch)) if !fetch.ismove => {
                return Ok(self.portals.get(&fetch.portalname).and_then(|portal| portal.columns.clone()));
            }
            Some(NodeEnum::ExecuteStmt(execute)) => {
                let executed = self.statements.get(&execute.name).ok();
                return Ok(executed.and_then(|executed| executed.planned.as_ref()?.columns.clone()));
            }
            _ => None,
        };
        columns.map(|columns| Ok(named_columns(&Context::new(self)?, &columns).into())).transpose()
    }

    /// A routine may end the transaction only if nothing but its own statement is in it.
    fn allowing_commits<T>(&self, run: impl FnOnce() -> T) -> T {
        if self.transactions.nested_statements.get() > 0 {
            return run();
        }
        self.transactions.routine_may_commit.set(self.block() == Block::None);
        let outcome = run();
        self.transactions.routine_may_commit.set(false);
        outcome
    }

    fn discard(&self, what: DiscardMode) -> Result<&'static str> {
        Ok(match what {
            DiscardMode::DiscardPlans => {
                self.statements.forget_cached();
                "DISCARD PLANS"
            }
            DiscardMode::DiscardSequences => {
                self.state.sequences.clear();
                "DISCARD SEQUENCES"
            }
            DiscardMode::DiscardTemp => store::discard_temporary(self).map(|()| "DISCARD TEMP")?,
            _ if self.in_transaction_block() => {
                bail!(ACTIVE_SQL_TRANSACTION, "DISCARD ALL cannot run inside a transaction block")
            }
            _ => {
                self.portals.clear();
                self.set("session_authorization", None, Scope::Session)?;
                self.reset_all();
                self.statements.named.take();
                self.change_subscription(Subscription::UnlistenAll);
                self.transaction().unlock_all_advisory();
                self.state.sequences.clear();
                store::discard_temporary(self)?;
                "DISCARD ALL"
            }
        })
    }

    fn checkpoint(&self) -> Result<()> {
        if !access::has_privileges_of(&Context::new(self)?, self.current_role(), access::CHECKPOINT) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to execute CHECKPOINT command");
        }
        self.expire(&crate::expiry::tables_with_retention(&Context::new(self)?.catalog))?;
        Ok(self.database.database.checkpoint()?)
    }
}
