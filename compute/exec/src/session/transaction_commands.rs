//! `BEGIN`, `COMMIT`, `ROLLBACK`, savepoints, and a transaction's mode.

use tarn_sql::ast::{Node, NodeEnum, TransactionStmt, TransactionStmtKind as Kind};
use tarn_types::{Error, Result, bail, err};

use super::settings::{Scope, show_flag};
use super::transaction::{Block, in_failed_block};
use super::{Session, Severity, option_text};

impl Session {
    /// Returns the command's tag.
    pub(super) fn control_transaction(&self, statement: &TransactionStmt) -> Result<&'static str> {
        let name = statement.savepoint_name.as_str();
        match statement.kind() {
            Kind::TransStmtBegin => self.begin_block(&statement.options).map(|()| "BEGIN"),
            Kind::TransStmtStart => self.begin_block(&statement.options).map(|()| "START TRANSACTION"),
            Kind::TransStmtCommit => self.end_block("COMMIT", statement.chain),
            Kind::TransStmtRollback => self.end_block("ROLLBACK", statement.chain),
            Kind::TransStmtSavepoint => {
                self.require_explicit_block("SAVEPOINT")?;
                let mark = self.mark()?;
                self.with_open(|open| open.savepoints.push((name.to_owned(), mark)));
                Ok("SAVEPOINT")
            }
            Kind::TransStmtRelease => {
                let position = self.find_savepoint("RELEASE SAVEPOINT", name)?;
                self.with_open(|open| {
                    open.mode.is_read_only = open.savepoints[position].1.mode.is_read_only;
                    open.savepoints.truncate(position);
                });
                Ok("RELEASE")
            }
            Kind::TransStmtRollbackTo => {
                let position = self.find_savepoint("ROLLBACK TO SAVEPOINT", name)?;
                self.roll_back_to(self.with_open(|open| {
                    open.savepoints.truncate(position + 1);
                    open.savepoints[position].1.clone()
                }));
                self.transactions.block.set(Block::Explicit);
                Ok("ROLLBACK")
            }
            _ => Err(Error::unsupported("two-phase commit")),
        }
    }

    fn begin_block(&self, modes: &[Node]) -> Result<()> {
        self.with_open(|_| ());
        if self.transactions.block.replace(Block::Explicit) == Block::Explicit {
            self.notice(Severity::Warning, err!(ACTIVE_SQL_TRANSACTION, "there is already a transaction in progress"));
        }
        self.set_modes(modes, "", Scope::Local)
    }

    fn end_block(&self, command: &'static str, chain: bool) -> Result<&'static str> {
        let block = self.block();
        if matches!(block, Block::None | Block::Implicit) {
            if chain {
                bail!(NO_ACTIVE_SQL_TRANSACTION, "{command} AND CHAIN can only be used in transaction blocks");
            }
            self.notice(Severity::Warning, err!(NO_ACTIVE_SQL_TRANSACTION, "there is no transaction in progress"));
        }
        let next_mode = chain.then(|| {
            let outermost = self.with_open(|open| open.savepoints.first().map_or(open.mode, |(_, mark)| mark.mode));
            self.transactions.failed_mode.get().unwrap_or(outermost)
        });
        let commits = command == "COMMIT" && block != Block::Failed;
        match commits {
            true => self.commit()?,
            false => self.roll_back(),
        }
        if chain {
            self.begin_next(next_mode);
            self.transactions.block.set(Block::Explicit);
        }
        Ok(if commits { "COMMIT" } else { "ROLLBACK" })
    }

    fn require_explicit_block(&self, command: &str) -> Result<()> {
        match self.block() {
            Block::Explicit | Block::Failed => Ok(()),
            Block::None | Block::Implicit => Err(outside_block(command)),
        }
    }

    fn find_savepoint(&self, command: &str, name: &str) -> Result<usize> {
        self.require_explicit_block(command)?;
        let position = self.with_open(|open| open.savepoints.iter().rposition(|(known, _)| known == name));
        position.ok_or_else(|| err!(INVALID_SAVEPOINT_SPECIFICATION, "savepoint \"{name}\" does not exist"))
    }

    /// A failed block accepts only what can end the failure.
    #[inline]
    pub(super) fn check_accepts(&self, statement: &NodeEnum) -> Result<()> {
        let ends_failure = |statement: &TransactionStmt| {
            matches!(statement.kind(), Kind::TransStmtCommit | Kind::TransStmtRollback | Kind::TransStmtRollbackTo)
        };
        match statement {
            _ if self.block() != Block::Failed => Ok(()),
            NodeEnum::TransactionStmt(statement) if ends_failure(statement) => Ok(()),
            _ => Err(in_failed_block()),
        }
    }

    /// Applies a list such as `ISOLATION LEVEL SERIALIZABLE, READ ONLY` to the settings whose names start with `prefix`.
    pub(super) fn set_modes(&self, modes: &[Node], prefix: &str, scope: Scope) -> Result<()> {
        nodes!(DefElem, modes)
            .try_for_each(|mode| self.set(&format!("{prefix}{}", mode.defname), option_text(mode).as_deref(), scope))
    }

    /// The value of one of the settings that are the open transaction's mode.
    pub(super) fn mode_setting(&self, key: &str) -> Option<&'static str> {
        let mode = || self.with_open(|open| open.mode);
        match key {
            "transaction_isolation" => Some(mode().level),
            "transaction_read_only" => Some(show_flag(mode().is_read_only)),
            "transaction_deferrable" => Some(show_flag(mode().is_deferrable)),
            _ => None,
        }
    }

    /// Changes such a setting to a value that has been checked.
    pub(super) fn change_mode(&self, key: &str, value: &str) -> Result<()> {
        let (before, has_savepoints) = self.with_open(|open| (open.mode, !open.savepoints.is_empty()));
        let (transaction, after) = (self.transaction(), before.with(key, value));
        if let Some(reason) = self.confinement().filter(|_| !after.is_read_only) {
            bail!(FEATURE_NOT_SUPPORTED, "cannot set transaction read-write mode {reason}");
        }
        let restricted = match key {
            "transaction_isolation" if after != before => Some("the transaction's isolation level"),
            "transaction_read_only" if before.is_read_only && !after.is_read_only => {
                Some("transaction read-write mode")
            }
            "transaction_deferrable" => Some("whether the transaction is deferrable"),
            _ => None,
        };
        if let Some(what) = restricted {
            if transaction.has_taken_snapshot() {
                bail!(ACTIVE_SQL_TRANSACTION, "{what} must be set before any query");
            }
            if has_savepoints || self.transactions.atomic_sections.get() > 0 {
                bail!(ACTIVE_SQL_TRANSACTION, "{what} cannot be set in a subtransaction");
            }
        }
        transaction.set_isolation(after.isolation());
        self.with_open(|open| open.mode = after);
        Ok(())
    }
}

pub(super) fn outside_block(command: &str) -> Error {
    err!(NO_ACTIVE_SQL_TRANSACTION, "{command} can only be used in transaction blocks")
}
