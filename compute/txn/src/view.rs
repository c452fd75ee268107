//! What one statement reads: a snapshot, and the transaction's writes from before the statement began.

use std::ops::Bound;

use bytes::Bytes;
use tarn_format::{Direction, Lsn, StorageId, key};

use crate::snapshot::Snapshot;
use crate::span::Span;
use crate::{Cursor, Result, RowLockMode, Transaction, Wait};

/// Never changes, whatever is written or committed after it was made. Clones are the same command.
#[derive(Clone)]
pub struct View {
    pub(crate) transaction: Transaction,
    pub(crate) snapshot: Snapshot,
    pub(crate) command: u32,
    pub(crate) tracks_reads: bool,
}

/// How a row stands once it is locked, compared with what the view shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LockedRow {
    Unchanged,
    /// Another transaction has committed this newer version.
    Changed(Bytes),
    /// Another transaction has deleted it.
    Deleted,
    /// This transaction has written it since the view was made.
    OwnWrite {
        /// `None` if it was deleted.
        value: Option<Bytes>,
        /// It was written through this view, and not by a trigger or function that the statement called.
        by_this_command: bool,
    },
    /// Not locked: another transaction holds it, and the request was [`Wait::Never`].
    Busy,
}

impl View {
    pub(crate) fn new(transaction: Transaction, snapshot: Snapshot, tracks_reads: bool) -> Result<Self> {
        Ok(Self { command: transaction.next_command()?, transaction, snapshot, tracks_reads })
    }

    /// A new command on the same snapshot, which sees every write that the transaction has made so far.
    pub fn next_command(&self) -> Result<Self> {
        Self::new(self.transaction.clone(), self.snapshot.clone(), self.tracks_reads)
    }

    pub fn transaction(&self) -> &Transaction {
        &self.transaction
    }

    /// The newest commit that the view shows.
    pub fn lsn(&self) -> Lsn {
        self.snapshot.lsn
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.transaction.read(key, self.command, || {
            if self.tracks_reads {
                self.transaction.note_read(Span::through(key, key));
            }
            self.transaction.database().get(&self.snapshot, key)
        })
    }

    /// The keys of `storage` between two bounds, which are whole keys. Reads nothing until the first `next`.
    pub fn scan(&self, storage: StorageId, start: Bound<&[u8]>, end: Bound<&[u8]>, direction: Direction) -> Cursor {
        Cursor::new(self, storage, Span::within(storage, start, end), direction)
    }

    /// Every key of `storage`, ascending.
    pub fn scan_all(&self, storage: StorageId) -> Cursor {
        Cursor::new(self, storage, Span::of(storage), Direction::Forward)
    }

    /// The keys of `storage` that have been committed since the snapshot, or `None` if they are too many to list.
    pub fn keys_written_since(&self, storage: StorageId) -> Result<Option<Vec<Vec<u8>>>> {
        let keys = self.transaction.database().committed.keys_written_after(self.snapshot.lsn, storage);
        self.snapshot.check().map(|()| keys)
    }

    /// [`Transaction::put`], remembering that this command made the write.
    pub fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.transaction.write(key, Some(value), self.command)
    }

    pub fn delete(&self, key: &[u8]) -> Result<()> {
        self.transaction.write(key, None, self.command)
    }

    /// Locks a row until the transaction ends, and reports its newest version.
    ///
    /// The caller holds ROW SHARE or more on `table`, the OID to which too many row locks escalate.
    pub fn lock_row(&self, table: u32, key: &[u8], mode: RowLockMode, wait: Wait) -> Result<LockedRow> {
        if !self.transaction.lock_key_in_mode(Some(table), key, mode.into(), wait)? {
            return Ok(LockedRow::Busy);
        }
        if let Some(write) = self.transaction.0.writes.borrow().get(key, u32::MAX)? {
            return Ok(match write.command < self.command {
                true => LockedRow::Unchanged,
                false => LockedRow::OwnWrite { value: write.value, by_this_command: write.author == self.command },
            });
        }
        if self.transaction.is_private(key::storage(key)) {
            return Ok(LockedRow::Unchanged);
        }
        Ok(match self.transaction.database().get_newer(&self.snapshot, key)? {
            None => LockedRow::Unchanged,
            Some(Some(value)) => LockedRow::Changed(value),
            Some(None) => LockedRow::Deleted,
        })
    }
}
