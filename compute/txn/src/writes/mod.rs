//! A transaction's private writes: per storage id, a table in memory over the runs that have spilled from it.

mod memory;
mod reads;
mod temporary;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashMap;
use tarn_format::run::{RunBuilder, Write};
use tarn_format::{Item, RecordBuilder, RowId, StorageId, key};
use tarn_platform::fiber;
use tarn_platform::memory::Reservation;

pub(crate) use memory::{MemoryScan, MemoryTable};
pub(crate) use reads::ReadSet;
pub(crate) use temporary::Temporary;

use crate::attachment::Session;
use crate::counters::Counter;
use crate::runs::OpenRun;
use crate::sequence::Sequence;
use crate::{Database, Error, MAX_KEY_BYTES, Result, is_temporary};

const MAX_VALUE_BYTES: usize = 1 << 30;
/// A commit spills down to this fraction of the budget, which bounds the time it spends in the critical section.
const INLINE_SHARE: usize = 4;
/// While memory is short, writes spill from this size. Once it has run out, they do from the smaller.
const CROWDED_SPILL_BYTES: usize = 2 << 20;
const LEAST_SPILL_BYTES: usize = 128 << 10;

#[derive(Default)]
pub(crate) struct WriteSet {
    storages: HashMap<StorageId, StorageWrites>,
    spillable_bytes: usize,
    temporary_bytes: usize,
    /// For both of those.
    memory: Reservation,
}

#[derive(Default)]
pub(crate) struct StorageWrites {
    /// Cursors share it, and keep reading it after it has spilled.
    pub memory: Rc<RefCell<MemoryTable>>,
    /// Oldest first.
    pub runs: Vec<OwnRun>,
    /// Set if this transaction created the storage.
    pub created: Option<Box<Created>>,
    /// The table's shared counter, once this transaction has drawn from it.
    pub row_ids: Option<Arc<Counter>>,
}

#[derive(Default)]
pub(crate) struct Created {
    pub row_ids_used: u64,
    pub sequence: Sequence,
}

pub(crate) struct OwnRun {
    pub run: Arc<OpenRun>,
    commands: std::ops::RangeInclusive<u32>,
    /// Writes from this command on have been rolled back.
    pub void_from: u32,
}

pub(crate) struct OwnWrite {
    pub value: Option<Bytes>,
    pub command: u32,
    pub author: u32,
}

impl WriteSet {
    pub fn push(&mut self, write: Write<'_>, session: &Session) -> Result<()> {
        if write.key.len() > MAX_KEY_BYTES {
            return Err(Error::KeyTooLong(write.key.len()));
        }
        if write.value.is_some_and(|value| value.len() > MAX_VALUE_BYTES) {
            return Err(Error::LimitExceeded("row is too big: the limit is 1 GiB"));
        }
        let (storage, limits) = (key::storage(write.key), &session.database.environment.limits);
        if is_temporary(storage)
            && self.temporary_bytes + session.temporary.borrow().size_bytes() > limits.temporary_bytes
        {
            return Err(Error::TemporarySpaceFull(limits.temporary_bytes));
        }
        let added_bytes = self.storages.entry(storage).or_default().memory.borrow_mut().push(write);
        if is_temporary(storage) {
            self.temporary_bytes += added_bytes;
        } else if can_spill(storage) {
            self.spillable_bytes += added_bytes;
        } else {
            return Ok(());
        }
        match self.memory.grow(added_bytes) {
            Err(_) if self.spillable_bytes >= LEAST_SPILL_BYTES => self.spill_down_to(0, &session.database),
            Err(refusal) => Err(refusal.into()),
            Ok(()) if self.spillable_bytes > limits.write_set_bytes => {
                self.spill_down_to(limits.write_set_bytes / 2, &session.database)
            }
            Ok(()) if self.memory.should_spill() && self.spillable_bytes >= CROWDED_SPILL_BYTES => {
                self.spill_down_to(CROWDED_SPILL_BYTES / 2, &session.database)
            }
            Ok(()) => Ok(()),
        }
    }

    fn settle_memory(&mut self) {
        self.memory.settle_at(self.spillable_bytes + self.temporary_bytes);
    }

    /// The newest write of `key` from before command `limit`.
    pub fn get(&self, key: &[u8], limit: u32) -> Result<Option<OwnWrite>> {
        let Some(writes) = self.storages.get(&key::storage(key)) else { return Ok(None) };
        if let Some(write) = writes.memory.borrow().get(key, limit) {
            let value = write.value.map(Bytes::copy_from_slice);
            return Ok(Some(OwnWrite { value, command: write.command, author: write.author }));
        }
        for own in writes.runs.iter().rev() {
            if let Some(write) = own.run.get(key, limit.min(own.void_from))? {
                return Ok(Some(write));
            }
        }
        Ok(None)
    }

    pub fn storage(&self, storage: StorageId) -> Option<&StorageWrites> {
        self.storages.get(&storage)
    }

    pub fn iter(&self) -> impl Iterator<Item = (StorageId, &StorageWrites)> {
        self.storages.iter().map(|(storage, writes)| (*storage, writes))
    }

    /// The storages that are not temporary.
    pub fn logged(&self) -> impl Iterator<Item = (StorageId, &StorageWrites)> {
        self.iter().filter(|(storage, _)| !is_temporary(*storage))
    }

    pub fn has_logged_writes(&self) -> bool {
        self.logged().any(|(_, writes)| !writes.runs.is_empty() || !writes.memory.borrow().is_empty())
    }

    pub fn create(&mut self, storage: StorageId) {
        self.storages.entry(storage).or_default().created = Some(Box::default());
    }

    pub fn created(&self, storage: StorageId) -> bool {
        self.storage(storage).is_some_and(|writes| writes.created.is_some())
    }

    pub fn created_sequence(&mut self, storage: StorageId) -> Option<&mut Sequence> {
        Some(&mut self.storages.get_mut(&storage)?.created.as_mut()?.sequence)
    }

    pub fn allocate_row_ids(&mut self, table: StorageId, count: u64, session: &Session) -> Result<RowId> {
        if is_temporary(table) {
            return Ok(session.temporary.borrow_mut().allocate_row_ids(table, count));
        }
        let writes = self.storages.entry(table).or_default();
        if let Some(created) = &mut writes.created {
            created.row_ids_used += count;
            return Ok(RowId(created.row_ids_used - count + 1));
        }
        let counter = match &mut writes.row_ids {
            Some(counter) => counter,
            empty => empty.insert(session.database.row_id_counter(table)?),
        };
        Ok(RowId(counter.allocate(count)))
    }

    /// Forgets the writes of `command` and later.
    pub fn undo_from(&mut self, command: u32) {
        for (&storage, writes) in &mut self.storages {
            let freed_bytes = writes.memory.borrow_mut().undo_from(command);
            if is_temporary(storage) {
                self.temporary_bytes -= freed_bytes;
            } else if can_spill(storage) {
                self.spillable_bytes -= freed_bytes;
            }
            writes.runs.retain_mut(|own| {
                own.void_from = own.void_from.min(command);
                *own.commands.start() < own.void_from
            });
        }
        self.settle_memory();
    }

    /// Puts the writes in the form in which they are logged: nothing retired, nothing rolled back, little in memory.
    pub fn settle(&mut self, retired: &[StorageId], database: &Database) -> Result<()> {
        for storage in retired {
            if let Some(writes) = self.storages.remove(storage).filter(|_| can_spill(*storage)) {
                self.spillable_bytes -= writes.memory.borrow().size_bytes();
            }
        }
        for own in self.storages.values_mut().flat_map(|writes| &mut writes.runs) {
            if own.commands.contains(&own.void_from) {
                own.run = own.run.rewrite(own.void_from, database)?;
            }
        }
        self.spill_down_to(database.environment.limits.write_set_bytes / INLINE_SHARE, database)
    }

    /// The keys and values that a settled write set puts in its record, as an upper bound in bytes.
    pub fn inline_bytes(&self) -> usize {
        self.logged().map(|(_, writes)| writes.memory.borrow().size_bytes()).sum()
    }

    pub fn encode(&self, record: &mut RecordBuilder) {
        for (_, writes) in self.logged() {
            for own in &writes.runs {
                record.push(Item::Run(own.run.id()));
            }
            for Write { key, value, .. } in writes.memory.borrow().newest_writes() {
                fiber::pause();
                record.push(value.map_or(Item::Delete { key }, |value| Item::Put { key, value }));
            }
        }
    }

    fn spill_down_to(&mut self, target_bytes: usize, database: &Database) -> Result<()> {
        while self.spillable_bytes > target_bytes {
            let spillable = self.storages.iter_mut().filter(|(storage, _)| can_spill(**storage));
            let (_, writes) = spillable.max_by_key(|(_, writes)| writes.memory.borrow().size_bytes()).expect("writes");
            let memory = writes.memory.borrow();
            let mut builder = RunBuilder::default();
            for write in memory.all_writes() {
                fiber::check()?;
                builder.push(write);
            }
            let run = OpenRun::create(builder, database)?;
            writes.runs.push(OwnRun { run, commands: memory.commands(), void_from: u32::MAX });
            self.spillable_bytes -= memory.size_bytes();
            drop(memory);
            writes.memory = Rc::default();
            self.settle_memory();
        }
        Ok(())
    }
}

/// The catalog stays in the record, where every reader of the log can follow it.
fn can_spill(storage: StorageId) -> bool {
    storage == StorageId::CHANGES || storage >= StorageId::FIRST_USER && !is_temporary(storage)
}
