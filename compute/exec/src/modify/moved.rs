//! Remembers the rows that have left a partition for another.
//!
//! To a statement that waited for such a row it looks deleted. Skipping it would lose that statement's change, so the
//! statement must fail instead. Only running transactions can meet one, so memory is enough.

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tarn_format::{RowId, StorageId};

/// Past this many, any row of the partition may have moved. The cost is a retry that was not needed.
const MAX_ROWS_PER_PARTITION: usize = 10_000;

#[derive(Default)]
pub struct MovedRows(Mutex<HashMap<StorageId, Option<HashSet<RowId>>>>);

impl MovedRows {
    pub(super) fn note(&self, partition: StorageId, row: RowId) {
        let mut partitions = self.0.lock();
        let rows = partitions.entry(partition).or_insert_with(|| Some(HashSet::default()));
        rows.take_if(|rows| rows.insert(row) && rows.len() > MAX_ROWS_PER_PARTITION);
    }

    pub fn may_include(&self, partition: StorageId, row: RowId) -> bool {
        self.0.lock().get(&partition).is_some_and(|rows| rows.as_ref().is_none_or(|rows| rows.contains(&row)))
    }
}
