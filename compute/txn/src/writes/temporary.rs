//! The committed contents of a session's temporary tables, which stay in its memory and are never logged.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use hashbrown::HashMap;
use tarn_format::run::Write;
use tarn_format::{RowId, StorageId, key};
use tarn_platform::fiber;
use tarn_platform::memory::Reservation;

use super::{MemoryTable, WriteSet};
use crate::sequence::Sequence;
use crate::{FIRST_TEMPORARY_STORAGE, is_temporary};

#[derive(Default)]
pub(crate) struct Temporary {
    storages: HashMap<StorageId, TemporaryStorage>,
    storages_allocated: u64,
    size_bytes: usize,
    memory: Reservation,
}

#[derive(Default)]
struct TemporaryStorage {
    table: Rc<RefCell<MemoryTable>>,
    /// The table's size when it last held only live keys.
    compacted_bytes: usize,
    row_ids_used: u64,
    sequence: Sequence,
}

impl Temporary {
    pub fn allocate_storage(&mut self) -> StorageId {
        self.storages_allocated += 1;
        StorageId(FIRST_TEMPORARY_STORAGE.0 + self.storages_allocated)
    }

    pub fn allocate_row_ids(&mut self, table: StorageId, count: u64) -> RowId {
        let used = &mut self.storages.entry(table).or_default().row_ids_used;
        *used += count;
        RowId(*used - count + 1)
    }

    pub fn sequence(&mut self, sequence: StorageId) -> &mut Sequence {
        &mut self.storages.entry(sequence).or_default().sequence
    }

    pub fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.table(key::storage(key))?.borrow().get(key, u32::MAX)?.value.map(Bytes::copy_from_slice)
    }

    pub fn table(&self, storage: StorageId) -> Option<&Rc<RefCell<MemoryTable>>> {
        self.storages.get(&storage).map(|storage| &storage.table)
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn commit(&mut self, writes: &WriteSet, retired: &[StorageId]) {
        for (id, writes) in writes.iter().filter(|(id, _)| is_temporary(*id)) {
            let storage = self.storages.entry(id).or_default();
            let mut table = storage.table.borrow_mut();
            self.size_bytes -= table.size_bytes();
            for write in writes.memory.borrow().newest_writes() {
                fiber::pause();
                table.push(Write { command: 0, ..write });
            }
            if table.size_bytes() > 2 * storage.compacted_bytes {
                let bloated = std::mem::take(&mut *table);
                for write in bloated.newest_writes().filter(|write| write.value.is_some()) {
                    fiber::pause();
                    table.push(write);
                }
                storage.compacted_bytes = table.size_bytes();
            }
            self.size_bytes += table.size_bytes();
        }
        for storage in retired.iter().filter_map(|id| self.storages.remove(id)) {
            self.size_bytes -= storage.table.borrow().size_bytes();
        }
        if self.memory.bytes() != self.size_bytes {
            self.memory.settle_at(self.size_bytes);
        }
    }
}
