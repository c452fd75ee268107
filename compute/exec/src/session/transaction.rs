//! The session's transaction: it begins when first needed, and everything the session owns commits or rolls back with it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tarn_platform::usage::{self, Count};
use tarn_txn::{Savepoint, Transaction};
use tarn_types::{Error, Result, bail, err};

use super::Session;
use super::settings::{Mode, Settings};
use crate::{incremental, modify, store};

/// How far the transaction reaches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Block {
    /// One statement.
    #[default]
    None,
    /// The statements of one query string, or of one pipeline.
    Implicit,
    /// From `BEGIN` on.
    Explicit,
    /// An explicit block after an error, which accepts only its end or a rollback to a savepoint.
    Failed,
}

#[derive(Default)]
pub(super) struct Transactions {
    pub block: Cell<Block>,
    pub open: RefCell<Option<Open>>,
    /// How many statements inside routines enclose the running code.
    pub nested_statements: Cell<u32>,
    /// How many exception blocks and functions' `SET` clauses do. None of them can outlast a commit.
    pub atomic_sections: Cell<u32>,
    /// The client's statement is a `CALL` or `DO` that is alone in its transaction.
    pub routine_may_commit: Cell<bool>,
    /// The mode of the block's transaction if that has failed, for `AND CHAIN`.
    pub failed_mode: Cell<Option<Mode>>,
}

pub(super) struct Open {
    pub transaction: Transaction,
    pub started_at: i64,
    pub mode: Mode,
    pub savepoints: Vec<(String, Mark)>,
    id: Option<i64>,
    settings: Rc<Settings>,
    portals: u64,
}

/// Everything that a rollback to a savepoint restores.
#[derive(Clone)]
pub(super) struct Mark {
    savepoint: Savepoint,
    catalog: store::OverlayMark,
    deferred: modify::DeferredMark,
    settings: Rc<Settings>,
    pub mode: Mode,
    tenant_changes: usize,
    written_bytes: u64,
    channels: usize,
    portals: u64,
}

impl Session {
    pub fn transaction(&self) -> Transaction {
        self.with_open(|open| open.transaction.clone())
    }

    pub fn transaction_timestamp(&self) -> i64 {
        self.with_open(|open| open.started_at)
    }

    pub fn is_read_only(&self) -> bool {
        self.with_open(|open| open.mode.is_read_only)
    }

    pub fn is_on_replica(&self) -> bool {
        self.database.database.is_replica()
    }

    /// Why the session can never write, if it cannot.
    pub(super) fn confinement(&self) -> Option<&'static str> {
        let is_viewer = self.backend.role == super::Login::VIEWER;
        is_viewer.then_some("as a viewer").or(self.is_on_replica().then_some("on a read replica"))
    }

    /// For what other read-only transactions may do.
    pub(crate) fn refuse_if_confined(&self, command: &str) -> Result<()> {
        if let Some(reason) = self.confinement() {
            bail!(READ_ONLY_SQL_TRANSACTION, "cannot execute {command} {reason}");
        }
        Ok(())
    }

    /// Whether the transaction reaches beyond the running statement.
    pub fn in_transaction_block(&self) -> bool {
        self.block() != Block::None || self.transactions.nested_statements.get() > 0
    }

    /// The number that `txid_current` shows. It is made at the first call that may `assign` it.
    pub fn transaction_id(&self, assign: bool) -> Option<i64> {
        let allocate = || self.database_state().allocate_transaction_id(self.node.clock().wall_us());
        self.with_open(|open| if assign { Some(*open.id.get_or_insert_with(allocate)) } else { open.id })
    }

    pub(super) fn block(&self) -> Block {
        self.transactions.block.get()
    }

    pub(super) fn transaction_started_at(&self) -> Option<i64> {
        self.transactions.open.borrow().as_ref().map(|open| open.started_at)
    }

    /// Begins a transaction if none is open. `action` must not call back into the transaction.
    #[inline]
    pub(super) fn with_open<T>(&self, action: impl FnOnce(&mut Open) -> T) -> T {
        action(self.transactions.open.borrow_mut().get_or_insert_with(|| self.begin(None)))
    }

    fn begin(&self, mode: Option<Mode>) -> Open {
        let settings = self.settings.borrow().clone();
        let mut mode = mode.unwrap_or(settings.default_mode);
        mode.is_read_only |= self.confinement().is_some();
        Open {
            transaction: self.attachment.begin(mode.isolation()),
            started_at: self.statement_timestamp(),
            mode,
            savepoints: Vec::new(),
            id: None,
            settings,
            portals: self.portals.mark(),
        }
    }

    /// Begins the transaction that follows one which has just ended.
    pub(super) fn begin_next(&self, mode: Option<Mode>) {
        self.transactions.open.replace(Some(Open { started_at: self.now(), ..self.begin(mode) }));
    }

    /// Ends the transaction and its block. If that fails, it has been rolled back.
    pub(super) fn commit(&self) -> Result<()> {
        let is_open = self.transactions.open.borrow().is_some();
        let outcome = if is_open { self.make_durable() } else { Ok(()) };
        self.finish(outcome.is_ok());
        outcome.map_err(|error| self.client().err().unwrap_or(error))
    }

    fn make_durable(&self) -> Result<()> {
        modify::run_deferred(self)?;
        while self.hold_cursors()? {
            modify::run_deferred(self)?;
        }
        incremental::apply(self)?;
        store::before_commit(self)?;
        self.claim_storage()?;
        self.apply_tenant_changes()?;
        // Before the commit, so that the session hears what it has sent itself.
        self.subscribe();
        self.transaction().commit()?;
        Ok(())
    }

    /// Ends the transaction, if one is open, and its block.
    pub(super) fn roll_back(&self) {
        self.finish(false);
    }

    fn finish(&self, is_committed: bool) {
        self.transactions.block.set(Block::None);
        self.transactions.failed_mode.set(None);
        if self.transactions.open.borrow().is_none() {
            return;
        }
        self.note_use();
        self.transaction().rollback();
        store::end_transaction(self, is_committed);
        let open = self.transactions.open.take().expect("the transaction is still there");
        self.state.deferred.clear();
        self.state.incremental.clear();
        self.state.marked.end_transaction(self, is_committed);
        self.governor.written_bytes.set(0);
        self.settle_channels(is_committed);
        if is_committed {
            self.portals.keep_holdable();
            drop(open);
            if self.settings.borrow().has_local_values() {
                self.change_settings(Settings::end_transaction);
            }
        } else {
            self.portals.roll_back(open.portals);
            self.roles.roll_back(0);
            self.restore_settings(open.settings);
        }
    }

    pub(super) fn mark(&self) -> Result<Mark> {
        incremental::apply(self)?;
        Ok(Mark {
            savepoint: self.transaction().savepoint()?,
            catalog: self.state.catalog.mark(),
            deferred: self.state.deferred.mark(),
            settings: self.settings.borrow().clone(),
            mode: self.with_open(|open| open.mode),
            tenant_changes: self.roles.mark(),
            written_bytes: self.governor.written_bytes.get(),
            channels: self.channels.borrow().mark(),
            portals: self.portals.mark(),
        })
    }

    pub(super) fn roll_back_to(&self, mark: Mark) {
        self.portals.roll_back(mark.portals);
        self.transaction().rollback_to(mark.savepoint);
        self.state.catalog.roll_back(mark.catalog);
        self.state.deferred.roll_back(mark.deferred);
        self.state.incremental.clear();
        self.restore_settings(mark.settings);
        self.with_open(|open| open.mode = mark.mode);
        self.roles.roll_back(mark.tenant_changes);
        self.governor.written_bytes.set(mark.written_bytes);
        self.channels.borrow_mut().roll_back(mark.channels);
    }

    fn restore_settings(&self, saved: Rc<Settings>) {
        if !Rc::ptr_eq(&saved, &self.settings.borrow()) {
            self.change_settings(|settings| settings.roll_back(saved));
        }
    }

    /// Undoes the failed statement, and with it the innermost savepoint's or the transaction's work. Its locks go at
    /// once, without waiting for the client to say `ROLLBACK`.
    pub fn abort(&self) {
        usage::count(Count::Errors, 1);
        // A panic skips the code that would have restored these.
        self.roles.return_borrowed();
        self.state.routines.reset_depth();
        self.transactions.nested_statements.set(0);
        self.transactions.atomic_sections.set(0);
        self.transactions.routine_may_commit.set(false);
        if !matches!(self.block(), Block::Explicit | Block::Failed) {
            return self.roll_back();
        }
        let (mode, innermost) =
            self.with_open(|open| (open.mode, open.savepoints.last().map(|(_, mark)| mark.clone())));
        let mode = self.transactions.failed_mode.get().unwrap_or(mode);
        match innermost {
            Some(mark) => self.roll_back_to(mark),
            None => {
                self.roll_back();
                self.transactions.failed_mode.set(Some(mode));
            }
        }
        self.transactions.block.set(Block::Failed);
    }

    /// Runs `body` under a savepoint, which is rolled back if it fails.
    pub fn subtransaction<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let mark = self.mark()?;
        let is_read_only = mark.mode.is_read_only;
        let outcome = within(&self.transactions.atomic_sections, body);
        self.with_open(|open| open.mode.is_read_only = is_read_only);
        outcome.inspect_err(|_| self.roll_back_to(mark))
    }

    /// Runs code that must not end the transaction, such as a function.
    pub fn atomically<T>(&self, body: impl FnOnce() -> T) -> T {
        let may_commit = self.transactions.routine_may_commit.replace(false);
        let outcome = body();
        self.transactions.routine_may_commit.set(may_commit);
        outcome
    }

    /// `COMMIT` or `ROLLBACK` in a procedure or a `DO` block.
    pub fn end_transaction_in_routine(&self, commit: bool, chain: bool) -> Result<()> {
        let transactions = &self.transactions;
        let is_atomic = transactions.atomic_sections.get() > 0 || self.roles.borrowed.get().is_some();
        if is_atomic || !transactions.routine_may_commit.get() {
            bail!(INVALID_TRANSACTION_TERMINATION, "invalid transaction termination");
        }
        let mode = self.with_open(|open| open.mode);
        if !commit {
            // The cursors of running loops outlast a rollback too.
            self.atomically(|| self.hold_cursors())?;
        }
        let outcome = if commit { self.atomically(|| self.commit()) } else { Ok(()) };
        self.roll_back();
        self.begin_next(chain.then_some(mode));
        outcome
    }
}

/// Counts `body` as running.
pub(super) fn within<T>(depth: &Cell<u32>, body: impl FnOnce() -> T) -> T {
    depth.set(depth.get() + 1);
    let outcome = body();
    depth.set(depth.get() - 1);
    outcome
}

pub(super) fn in_failed_block() -> Error {
    err!(IN_FAILED_SQL_TRANSACTION, "current transaction is aborted, commands ignored until end of transaction block")
}
