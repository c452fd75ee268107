//! Keeps a database's tables as Parquet, in step with its folds.
//!
//! What is known of the tables changes in SlateDB only in the batch that also stores the log position. So whatever a
//! dead fold has flushed, the listings are exactly those of the stored position, and the next fold goes on from there.
//! The files that the dead one wrote past it are in no listing.
//!
//! Each object's name has the LSN that its fold was heading for, and a fold writes objects only while its position is
//! short of that. So once a base has reached an LSN, no object of that LSN or an earlier one can still join a listing.
//! Collection relies on this.

mod merge;
mod output;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use slatedb::config::ScanOptions;
use slatedb::{Db, DbIterator, WriteBatch};
use tarn_columnar::ColumnarTables;
use tarn_format::{DatabaseId, FormatError, Item, Lsn, Record, StorageId, TableLayout, Versioned, key};
use tarn_platform::{Bucket, layout};
use tokio::sync::Semaphore;

use self::table::{Header, Table};
use crate::{FoldLimits, StorageError, iceberg};

/// Beyond those of the table that is being written.
const MAX_IDLE_OUTPUT_BYTES: usize = 32 << 20;
const CONCURRENT_TABLES: usize = 8;
const READ_AHEAD_BYTES: usize = 1 << 20;

pub(crate) struct Tables {
    tables: BTreeMap<StorageId, Table>,
    /// Their keys are deleted with the next position.
    retired: Vec<Table>,
    stored_columnar: ColumnarTables,
    /// The LSN of the last fold that changed which names the Iceberg tables have.
    renamed_for: Lsn,
}

/// One fold: where it writes, and the base that it is making.
pub(crate) struct Fold {
    pub db: Arc<Db>,
    pub bucket: Bucket,
    pub database: DatabaseId,
    pub lsn: Lsn,
    pub limits: FoldLimits,
    /// One table merges at a time, which bounds memory.
    pub merging: Semaphore,
}

/// A row's id, and the row unless it is deleted.
type RowWrite = (u64, Option<Bytes>);

impl Tables {
    /// A table's files are loaded only once it changes.
    pub(crate) async fn load(db: &Db) -> Result<Self, StorageError> {
        let (mut tables, mut renamed_for) = (BTreeMap::new(), Lsn(0));
        let mut entries = db.scan_prefix_with_options(Header::keys(), .., &read_ahead()).await?;
        while let Some(entry) = entries.next().await? {
            if entry.key == renamed_key() {
                let stored = entry.value[..].try_into().or(Err(FormatError::Damaged { what: "a base's tables" }))?;
                renamed_for = Lsn(u64::from_be_bytes(stored));
            } else {
                let header = Header::unseal(&entry.value)?;
                tables.insert(header.storage, Table::stored(header));
            }
        }
        let stored_columnar = columnar(&tables);
        Ok(Self { tables, retired: Vec::new(), stored_columnar, renamed_for })
    }

    pub(crate) fn has_parquet(&self) -> bool {
        self.tables.values().any(Table::has_parquet)
    }

    pub(crate) fn parquet_bytes(&self) -> u64 {
        self.tables.values().map(|table| table.header.parquet_bytes).sum()
    }

    /// The layouts that a record writes. One that it deletes stays in force until the storage is retired.
    pub(crate) fn layouts(record: &Record) -> Result<Vec<(StorageId, TableLayout)>, FormatError> {
        let layouts = record.items().filter_map(|item| match item {
            Item::Put { key, value } if key::storage(key) == StorageId::LAYOUTS => {
                Some(TableLayout::unseal(value).map(|layout| (key::storage(key::suffix(key)), layout)))
            }
            _ => None,
        });
        layouts.collect()
    }

    /// Comes before the record's rows. SlateDB must hold all earlier writes.
    pub(crate) async fn adopt(
        &mut self,
        fold: &Fold,
        record: &Record,
        layouts: Vec<(StorageId, TableLayout)>,
    ) -> Result<(), StorageError> {
        // An Iceberg table has readers, so it goes on when TRUNCATE or a rewrite gives it new storage.
        let continued: BTreeSet<_> = (record.items())
            .filter_map(|item| if let Item::Retire(storage) = item { self.tables.get(&storage) } else { None })
            .filter(|table| table.has_parquet())
            .map(|table| table.header.layout.table)
            .collect();
        for (storage, layout) in layouts {
            match self.tables.get_mut(&storage) {
                Some(table) => table.change_layout(fold, layout).await?,
                None => {
                    let needs_parquet = layout.is_columnar || continued.contains(&layout.table);
                    self.tables.insert(storage, Table::create(fold, storage, layout, needs_parquet).await?);
                }
            }
        }
        Ok(())
    }

    /// Notes a write of a record, whose `value` is part of `source`. Returns whether SlateDB needs it too.
    pub(crate) fn note(&mut self, source: &Bytes, key: &[u8], value: Option<&[u8]>) -> bool {
        let Some((table, row)) = self.tables.get_mut(&key::storage(key)).zip(key::row_id(key)) else { return true };
        table.note((row.0, value.map(|value| source.slice_ref(value))));
        !table.header.layout.is_columnar
    }

    /// Encodes what has been noted of a table, so that a run need not be held whole. SlateDB must hold the same writes.
    pub(crate) async fn encode(&mut self, fold: &Fold, storage: StorageId) -> Result<(), StorageError> {
        match self.tables.get_mut(&storage) {
            Some(table) => table.encode(fold).await,
            None => Ok(()),
        }
    }

    /// Closes other tables' files if they take too much memory. The runs of one load still end up in the same files.
    pub(crate) async fn make_room_for(&mut self, fold: &Fold, storage: StorageId) -> Result<(), StorageError> {
        if !self.tables.contains_key(&storage) {
            return Ok(());
        }
        let mut idle_bytes = 0;
        for table in self.tables.values_mut().filter(|table| table.header.storage != storage) {
            if idle_bytes + table.output_bytes() > MAX_IDLE_OUTPUT_BYTES {
                table.close_files(fold).await?;
            }
            idle_bytes += table.output_bytes();
        }
        Ok(())
    }

    pub(crate) async fn retire(&mut self, fold: &Fold, storage: StorageId) -> Result<(), StorageError> {
        if let Some(table) = self.tables.remove(&storage) {
            self.retired.push(table.retire(fold).await?);
        }
        Ok(())
    }

    /// Puts every noted row in the bucket, and the changes to the listings in the batch that will store the position.
    /// SlateDB must hold all the writes. At the end of a fold, which has a commit time, it readies them for a base too.
    pub(crate) async fn settle(
        &mut self,
        fold: &Fold,
        final_commit_time_us: Option<i64>,
        batch: &mut WriteBatch,
    ) -> Result<(), StorageError> {
        let due = self.tables.values_mut().filter(|table| table.is_unsettled(fold));
        let work: Vec<_> = due.map(|table| table.settle(fold, final_commit_time_us)).collect();
        stream::iter(work).buffer_unordered(CONCURRENT_TABLES).try_collect::<()>().await?;

        let mut is_renamed = false;
        for table in self.retired.drain(..) {
            is_renamed |= table.stage_removal(batch);
        }
        for table in self.tables.values_mut() {
            is_renamed |= table.stage(batch);
        }
        if is_renamed {
            self.renamed_for = fold.lsn;
            batch.put(renamed_key(), fold.lsn.0.to_be_bytes());
        }
        let columnar = columnar(&self.tables);
        if columnar != self.stored_columnar {
            batch.put(ColumnarTables::key(), columnar.seal());
            self.stored_columnar = columnar;
        }
        Ok(())
    }

    /// Points Iceberg's readers at what has changed since the published base. It comes after the checkpoint, which
    /// keeps those objects, and before the publication, so that it is done again if the fold dies.
    pub(crate) async fn announce(&self, fold: &Fold, published: Lsn) -> Result<(), StorageError> {
        let versions = (self.tables.values())
            .filter_map(|table| Some((&*table.header.layout, table.header.iceberg.as_ref()?)))
            .collect::<Vec<_>>();
        let hints: Vec<_> = (versions.iter().filter(|(_, version)| version.lsn > published))
            .map(|(layout, version)| iceberg::write_hint(fold, layout.table, version))
            .collect();
        stream::iter(hints).buffer_unordered(CONCURRENT_TABLES).try_collect::<()>().await?;
        if self.renamed_for > published {
            fold.bucket.put(&layout::table_index(fold.database), iceberg::table_index(&versions)).await?;
        }
        Ok(())
    }
}

/// A base has one key, with this start and then its path, for each object of its tables. They say again what the
/// listings say, in few enough bytes for every collection to read.
pub(crate) fn object_keys() -> Vec<u8> {
    key::join(StorageId::BASE_METADATA, b"object/")
}

pub(crate) fn read_ahead() -> ScanOptions {
    ScanOptions { read_ahead_bytes: READ_AHEAD_BYTES, ..ScanOptions::default() }
}

impl Fold {
    async fn scan(&self, prefix: impl AsRef<[u8]> + Send) -> Result<DbIterator, StorageError> {
        Ok(self.db.scan_prefix_with_options(prefix, .., &read_ahead()).await?)
    }
}

/// Among the headers' keys, so that one scan finds both.
fn renamed_key() -> Vec<u8> {
    Header::keys()
}

fn columnar(tables: &BTreeMap<StorageId, Table>) -> ColumnarTables {
    let columnar = tables.iter().filter(|(_, table)| table.header.layout.is_columnar);
    ColumnarTables(columnar.map(|(storage, _)| *storage).collect())
}
