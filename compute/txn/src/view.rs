//! What one statement reads: a snapshot, and the transaction's writes from before the statement began.

use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use tarn_format::{DatabaseId, Direction, Generation, Lsn, StorageId, key};
use tarn_platform::{Base, fiber};

use crate::snapshot::Snapshot;
use crate::span::Span;
use crate::{Cursor, MAX_KEY_BYTES, Result, RowLockMode, Transaction, Wait, is_temporary};

/// How many keys are prefetched at a time.
pub const PREFETCH_KEYS: usize = 64;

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

/// The base under a view of one storage. It can be read from any thread for as long as the view lives.
pub struct Folded {
    pub database: DatabaseId,
    pub generation: Generation,
    /// `None` if no base can hold any of the storage's keys.
    pub base: Option<Arc<dyn Base>>,
    /// The storage's content is what it was after this commit. `None` if the transaction has written to it, or
    /// that commit may yet be lost, and its LSN given to another.
    pub version: Option<Lsn>,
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

    /// Whether [`get`](Self::get) is sure not to read the base.
    pub fn is_cached(&self, key: &[u8]) -> bool {
        self.transaction.is_private(key::storage(key)) || self.transaction.database().committed.has(&self.snapshot, key)
    }

    /// Reads keys from the base all at once, so that getting them one by one takes no more round trips to the bucket.
    pub fn prefetch(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<()> {
        self.warm(keys, |key| Span::through(key, key))
    }

    /// The same, for scans that start at these keys.
    pub fn prefetch_scans(&self, starts: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<()> {
        self.warm(starts, |start| Span::within(key::storage(start), Bound::Included(start), Bound::Unbounded))
    }

    fn warm(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>, span: fn(&[u8]) -> Span) -> Result<()> {
        let Some(base) = &self.snapshot.generation.base else { return Ok(()) };
        let missing =
            keys.into_iter().filter(|key| key.as_ref().len() <= MAX_KEY_BYTES && !self.is_cached(key.as_ref()));
        let spans: Vec<Span> = missing.map(|key| span(key.as_ref())).collect();
        // A failure is left for the real read to meet.
        let read =
            async |span: &Span| base.scan(span.to_range(), Direction::Forward).await.ok()?.next_batch(1).await.ok();
        for spans in spans.chunks(PREFETCH_KEYS).filter(|spans| spans.len() > 1) {
            fiber::wait_interruptibly(join_all(spans.iter().map(read)))?;
        }
        Ok(())
    }

    /// For a reader that takes a storage from the base itself, and [`changes`](Self::changes) on top. It counts as
    /// having read every key.
    pub fn folded(&self, storage: StorageId) -> Folded {
        let (database, generation) = (self.transaction.database(), &self.snapshot.generation);
        let is_shared = !is_temporary(storage) && !self.transaction.is_private(storage);
        if is_shared && self.tracks_reads {
            self.transaction.note_read(Span::of(storage));
        }
        let is_untouched = is_shared && self.transaction.0.writes.borrow().storage(storage).is_none();
        let version = is_untouched.then(|| database.committed.last_written(storage).min(self.snapshot.lsn));
        Folded {
            database: database.id(),
            generation: generation.number,
            base: generation.base.clone().filter(|_| is_shared),
            version: version.filter(|version| *version <= database.lsn()),
        }
    }

    /// Every key of `storage` that was written after the base, ascending. Read it with [`Cursor::next_write`].
    pub fn changes(&self, storage: StorageId) -> Cursor {
        Cursor::over(self, storage, Span::of(storage), Direction::Forward, false)
    }

    /// Fails if the snapshot has expired, after which its base may be deleted.
    pub fn check(&self) -> Result<()> {
        self.snapshot.check()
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
        let session = &self.transaction.0.session;
        Ok(match session.database.committed.get_newer(&self.snapshot, session.horizon(), key)? {
            None => LockedRow::Unchanged,
            Some(Some(value)) => LockedRow::Changed(value),
            Some(None) => LockedRow::Deleted,
        })
    }
}
