//! A transaction: its snapshot, its private writes, its locks and its savepoints.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use tarn_format::change::{Change, Position};
use tarn_format::{Lsn, RowId, StorageId, key};

use crate::attachment::Session;
use crate::sequence::{SequenceOptions, SequenceState};
use crate::snapshot::Snapshot;
use crate::span::Span;
use crate::writes::{ReadSet, WriteSet};
use crate::{AdvisoryKey, Database, Error, LockMode, LockScope, Notification, Result, View, Wait, is_temporary};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Isolation {
    /// A snapshot per view.
    #[default]
    ReadCommitted,
    /// One snapshot. The caller raises 40001 when a row it locks has changed since.
    RepeatableRead,
    /// As repeatable read, and a commit that writes fails if anything it read has changed since.
    Serializable,
}

/// A handle; clones share the transaction. When the last handle and view are gone, an open transaction rolls back.
#[derive(Clone)]
pub struct Transaction(pub(crate) Rc<State>);

pub(crate) struct State {
    pub session: Rc<Session>,
    isolation: Cell<Isolation>,
    is_open: Cell<bool>,
    /// Rises with each view and savepoint. A view sees the writes made before it rose to the view's number.
    command: Cell<u32>,
    has_taken_snapshot: Cell<bool>,
    logged_changes: Cell<u32>,
    /// The one snapshot of the two higher levels.
    pub snapshot: RefCell<Option<Snapshot>>,
    pub writes: RefCell<WriteSet>,
    pub reads: RefCell<ReadSet>,
    pub retired: RefCell<Vec<StorageId>>,
    pub notifications: RefCell<Vec<Notification>>,
}

/// A point to roll back to, any number of times. Releasing it is forgetting it.
#[derive(Clone, Copy, Debug)]
pub struct Savepoint {
    command: u32,
    locks: usize,
    retired: usize,
    notifications: usize,
}

impl Transaction {
    pub(crate) fn begin(session: Rc<Session>, isolation: Isolation) -> Self {
        assert!(!session.in_transaction.replace(true), "a session runs one transaction at a time");
        session.database.sleep.open_transactions.fetch_add(1, Ordering::SeqCst);
        Self(Rc::new(State {
            session,
            isolation: Cell::new(isolation),
            is_open: Cell::new(true),
            command: Cell::new(1),
            has_taken_snapshot: Cell::new(false),
            logged_changes: Cell::new(0),
            snapshot: RefCell::default(),
            writes: RefCell::default(),
            reads: RefCell::default(),
            retired: RefCell::default(),
            notifications: RefCell::default(),
        }))
    }

    pub fn database(&self) -> &Database {
        &self.0.session.database
    }

    pub fn isolation(&self) -> Isolation {
        self.0.isolation.get()
    }

    /// Allowed until the first [`view`](Self::view).
    pub fn set_isolation(&self, isolation: Isolation) {
        assert!(!self.has_taken_snapshot() || isolation == self.isolation(), "the level is fixed by the first view");
        self.0.isolation.set(isolation);
    }

    pub fn has_taken_snapshot(&self) -> bool {
        self.0.has_taken_snapshot.get()
    }

    /// What a new statement reads: the level's snapshot, and every write that this transaction has made so far.
    pub fn view(&self) -> Result<View> {
        self.0.has_taken_snapshot.set(true);
        let fixed = self.0.snapshot.borrow().clone();
        let snapshot = fixed.map_or_else(|| self.0.session.snapshot(), Ok)?;
        if self.isolation() != Isolation::ReadCommitted {
            self.0.snapshot.borrow_mut().get_or_insert_with(|| snapshot.clone());
        }
        View::new(self.clone(), snapshot, self.isolation() == Isolation::Serializable)
    }

    /// The newest commits and every write so far, whatever the level. For constraint checks and index builds.
    pub fn latest(&self) -> Result<View> {
        View::new(self.clone(), self.0.session.snapshot()?, false)
    }

    /// One key of [`latest`](Self::latest).
    pub fn get_latest(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.read(key, u32::MAX, || self.database().get(&self.0.session.snapshot()?, key))
    }

    /// The transaction's own version from before command `limit`, or else the committed one.
    pub(crate) fn read(
        &self,
        key: &[u8],
        limit: u32,
        read_committed: impl FnOnce() -> Result<Option<Bytes>>,
    ) -> Result<Option<Bytes>> {
        let writes = self.0.writes.borrow();
        if let Some(write) = writes.get(key, limit)? {
            return Ok(write.value);
        }
        match key::storage(key) {
            storage if is_temporary(storage) => Ok(self.0.session.temporary.borrow().get(key)),
            storage if writes.created(storage) => Ok(None),
            _ => read_committed(),
        }
    }

    /// Writes a key. The caller has locked it, unless it is a new row or otherwise out of others' reach.
    ///
    /// Only views made afterwards see the write. A statement that changes rows writes through its [`View`].
    pub fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.write(key, Some(value), 0)
    }

    pub fn delete(&self, key: &[u8]) -> Result<()> {
        self.write(key, None, 0)
    }

    pub(crate) fn write(&self, key: &[u8], value: Option<&[u8]>, author: u32) -> Result<()> {
        assert!(self.0.is_open.get(), "a finished transaction is written to");
        let write = tarn_format::run::Write { key, value, command: self.0.command.get(), author };
        self.0.writes.borrow_mut().push(write, &self.0.session)
    }

    /// Adds a change for the readers of its table's stream.
    pub fn log_change(&self, change: &Change) -> Result<()> {
        let number = self.0.logged_changes.get();
        if number == Position::END_OF_COMMIT {
            return Err(Error::LimitExceeded("a transaction cannot put more than 2^32-1 changes in streams"));
        }
        self.0.logged_changes.set(number + 1);
        self.put(&key::join(StorageId::CHANGES, &number.to_be_bytes()), &change.encode())
    }

    /// Whether a commit would log any key or retirement.
    pub fn has_written(&self) -> bool {
        self.0.writes.borrow().has_logged_writes() || self.0.retired.borrow().iter().any(|id| !is_temporary(*id))
    }

    /// A new, empty storage id for a table, index or sequence. Until the commit it needs no locks or shared reads.
    pub fn create_storage(&self, temporary: bool) -> StorageId {
        let storage = match temporary {
            true => self.0.session.temporary.borrow_mut().allocate_storage(),
            false => self.database().counters.allocate_storage(),
        };
        self.0.writes.borrow_mut().create(storage);
        storage
    }

    /// At the commit, discards the storage's keys, row id counter and sequence state.
    pub fn retire_storage(&self, storage: StorageId) {
        self.0.retired.borrow_mut().push(storage);
    }

    /// An OID that this database has not handed out before.
    pub fn allocate_oid(&self) -> Result<u32> {
        self.database().counters.allocate_oid()
    }

    /// The first of `count` consecutive row ids, above all that the table has used. Ids start at 1.
    pub fn allocate_row_ids(&self, table: StorageId, count: u64) -> Result<RowId> {
        self.0.writes.borrow_mut().allocate_row_ids(table, count, &self.0.session)
    }

    /// The sequence's next value, or `None` once it is exhausted. No rollback or crash makes it return one twice.
    pub fn next_sequence_value(&self, sequence: StorageId, options: &SequenceOptions) -> Result<Option<i64>> {
        self.with_sequence(sequence, |sequence, log| sequence.next(options, log))
    }

    /// Takes effect at once and is never rolled back. To restart a sequence transactionally, give it new storage.
    pub fn set_sequence(&self, sequence: StorageId, state: SequenceState) -> Result<()> {
        self.with_sequence(sequence, |sequence, log| sequence.set(state, log))
    }

    /// `None` if the sequence has been neither used nor set.
    pub fn sequence_state(&self, sequence: StorageId) -> Result<Option<SequenceState>> {
        self.with_sequence(sequence, |sequence, _| Ok(sequence.state()))
    }

    /// How many more values the sequence can give before it writes to the log again.
    pub fn sequence_reserve(&self, sequence: StorageId) -> Result<u32> {
        self.with_sequence(sequence, |sequence, _| Ok(sequence.reserved()))
    }

    /// Locks a table or other object until the transaction ends. False means busy, with [`Wait::Never`].
    pub fn lock_object(&self, oid: u32, mode: LockMode, wait: Wait) -> Result<bool> {
        self.0.session.locker.borrow_mut().lock_object(oid, mode, wait)
    }

    /// Locks any key exclusively, such as a unique index entry or a catalog name, waiting if need be.
    ///
    /// With `table`, on which the caller holds ROW SHARE or more, too many such locks become one lock on the table.
    pub fn lock_key(&self, table: Option<u32>, key: &[u8]) -> Result<()> {
        self.lock_key_in_mode(table, key, LockMode::AccessExclusive, Wait::Block).map(drop)
    }

    pub(crate) fn lock_key_in_mode(&self, table: Option<u32>, key: &[u8], mode: LockMode, wait: Wait) -> Result<bool> {
        if self.is_private(key::storage(key)) {
            return Ok(true);
        }
        let mut locker = self.0.session.locker.borrow_mut();
        let outcome = locker.lock_key(table, key, mode, wait);
        self.0.session.depends_on.set(locker.follows);
        outcome
    }

    /// `mode` is `Share` or `Exclusive`. False means busy, with [`Wait::Never`].
    pub fn lock_advisory(&self, key: AdvisoryKey, mode: LockMode, scope: LockScope, wait: Wait) -> Result<bool> {
        self.0.session.locker.borrow_mut().lock_advisory(key, mode, scope, wait)
    }

    /// Undoes one session-scoped [`lock_advisory`](Self::lock_advisory). False if there was none.
    pub fn unlock_advisory(&self, key: AdvisoryKey, mode: LockMode) -> bool {
        self.0.session.locker.borrow_mut().unlock_advisory(key, mode)
    }

    pub fn unlock_all_advisory(&self) {
        self.0.session.locker.borrow_mut().unlock_all_advisory();
    }

    /// Queues a notification for the commit, which sends equal ones once.
    pub fn notify(&self, channel: &str, payload: &str) {
        let notification =
            Notification { channel: channel.into(), payload: payload.into(), sender_pid: self.0.session.pid };
        self.0.notifications.borrow_mut().push(notification);
    }

    pub fn savepoint(&self) -> Result<Savepoint> {
        Ok(Savepoint {
            command: self.next_command()?,
            locks: self.0.session.locker.borrow().mark(),
            retired: self.0.retired.borrow().len(),
            notifications: self.0.notifications.borrow().len(),
        })
    }

    /// Undoes the writes, and releases the locks, that came after the savepoint.
    pub fn rollback_to(&self, savepoint: Savepoint) {
        if self.0.is_open.get() {
            self.0.writes.borrow_mut().undo_from(savepoint.command);
            self.0.retired.borrow_mut().truncate(savepoint.retired);
            self.0.notifications.borrow_mut().truncate(savepoint.notifications);
            self.0.session.locker.borrow_mut().release_after(savepoint.locks);
        }
    }

    /// Returns once the writes are durable and visible, with their LSN if any were logged.
    ///
    /// After any error but [`Error::OutcomeUnknown`] the transaction has been rolled back.
    pub fn commit(&self) -> Result<Option<Lsn>> {
        assert!(self.0.is_open.get(), "a finished transaction is committed");
        let outcome = crate::commit::commit(&self.0);
        self.0.finish();
        outcome
    }

    /// Does nothing if the transaction has already ended.
    pub fn rollback(&self) {
        self.0.finish();
    }

    pub(crate) fn next_command(&self) -> Result<u32> {
        let command = self.0.command.get() + 1;
        if command == u32::MAX {
            return Err(Error::LimitExceeded("cannot have more than 2^32-2 commands in a transaction"));
        }
        self.0.command.set(command);
        Ok(command)
    }

    /// Whether no other session can reach the storage.
    pub(crate) fn is_private(&self, storage: StorageId) -> bool {
        is_temporary(storage) || self.0.writes.borrow().created(storage)
    }

    pub(crate) fn note_read(&self, span: Span) {
        self.0.reads.borrow_mut().add(span);
    }
}

impl State {
    fn finish(&self) {
        if self.is_open.replace(false) {
            self.session.locker.borrow_mut().release_after(0);
            self.session.in_transaction.set(false);
            self.snapshot.take();
            self.writes.take();
            self.session.database.sleep.open_transactions.fetch_sub(1, Ordering::SeqCst);
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.finish();
    }
}
