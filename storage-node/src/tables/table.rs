//! One table's part in a fold: each written row makes its old position stale, and gets a new one unless it is deleted.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use slatedb::WriteBatch;
use tarn_columnar::{DataFile, Listing};
use tarn_format::{StorageId, TableLayout, Versioned, key};

use super::output::Output;
use super::{Fold, RowWrite, merge, object_keys};
use crate::StorageError;
use crate::iceberg::{self, Version};

/// What a base holds about each table that has a layout.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Header {
    pub storage: StorageId,
    /// As of the stored position, which the layout's own key may be past after a crash.
    pub layout: Arc<TableLayout>,
    /// The ids of the rows, while they are too few for Parquet. A table that has Parquet keeps it.
    few_rows: Option<RoaringTreemap>,
    /// The files or the layout have changed since they were last readied for a base.
    is_unready: bool,
    pub iceberg: Option<Version>,
    /// The share of its Parquet files that live rows take.
    pub parquet_bytes: u64,
}

impl Versioned for Header {
    const MAGIC: [u8; 4] = *b"TTAB";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "a base's record of a table";
}

pub(super) struct Table {
    pub header: Header,
    files: Vec<Arc<DataFile>>,
    is_loaded: bool,
    /// What SlateDB holds.
    stored_header: Option<Header>,
    stored_files: Vec<Arc<DataFile>>,
    /// Whether it may differ from that.
    is_touched: bool,
    /// In the order of the log.
    noted: Vec<RowWrite>,
    output: Output,
    /// Positions that went stale in this fold.
    staled_rows: u64,
}

impl Header {
    /// The start of every header's key.
    pub(super) fn keys() -> Vec<u8> {
        key::join(StorageId::BASE_METADATA, b"table/")
    }

    fn key(&self) -> Vec<u8> {
        [&Self::keys()[..], &key::prefix(self.storage)].concat()
    }

    /// What the index of tables says of it.
    fn naming(&self) -> Option<(&str, &str, &str)> {
        Some((&self.layout.schema, &self.layout.name, &self.iceberg.as_ref()?.location))
    }

    fn objects(&self, files: &[Arc<DataFile>]) -> BTreeSet<String> {
        let data = files.iter().map(|file| file.path().into());
        let deletes = files.iter().filter_map(|file| Some(file.deletes.as_ref()?.path.clone()));
        data.chain(deletes).chain(self.iceberg.iter().flat_map(|version| version.objects.clone())).collect()
    }
}

impl Table {
    pub(super) fn stored(header: Header) -> Self {
        Self {
            is_loaded: header.few_rows.is_some(),
            stored_header: Some(header.clone()),
            header,
            files: Vec::new(),
            stored_files: Vec::new(),
            is_touched: false,
            noted: Vec::new(),
            output: Output::default(),
            staled_rows: 0,
        }
    }

    /// The storage may have rows from before it had a layout.
    pub(super) async fn create(
        fold: &Fold,
        storage: StorageId,
        layout: TableLayout,
        needs_parquet: bool,
    ) -> Result<Self, StorageError> {
        let (mut ids, mut rows) = (RoaringTreemap::new(), fold.scan(key::prefix(storage)).await?);
        while ids.len() < fold.limits.parquet_min_rows
            && let Some(row) = rows.next().await?
        {
            ids.extend(key::row_id(&row.key).map(|row| row.0));
        }
        let (layout, few_rows) = (layout.into(), Some(ids));
        let header = Header { storage, layout, few_rows, is_unready: false, iceberg: None, parquet_bytes: 0 };
        let mut table = Self { stored_header: None, is_touched: true, ..Self::stored(header) };
        if needs_parquet || table.has_outgrown(fold) {
            table.convert(fold).await?;
        }
        Ok(table)
    }

    pub(super) fn has_parquet(&self) -> bool {
        self.header.few_rows.is_none()
    }

    pub(super) fn output_bytes(&self) -> usize {
        self.output.memory_bytes()
    }

    /// Rows that are noted already will get the new layout, which loses only the cells of dropped columns.
    pub(super) async fn change_layout(&mut self, fold: &Fold, layout: TableLayout) -> Result<(), StorageError> {
        let old = &self.header.layout;
        if **old != layout {
            assert_eq!(old.is_columnar, layout.is_columnar, "storage {} changed its kind", self.header.storage);
            self.close_files(fold).await?;
            (self.header.layout, self.header.is_unready, self.is_touched) = (layout.into(), self.has_parquet(), true);
        }
        Ok(())
    }

    pub(super) fn note(&mut self, write: RowWrite) {
        self.is_touched = true;
        match (&mut self.header.few_rows, write) {
            (Some(ids), (id, Some(_))) => drop(ids.insert(id)),
            (Some(ids), (id, None)) => drop(ids.remove(id)),
            (None, write) => self.noted.push(write),
        }
    }

    /// SlateDB must hold the noted writes.
    pub(super) async fn encode(&mut self, fold: &Fold) -> Result<(), StorageError> {
        if self.has_outgrown(fold) {
            return self.convert(fold).await;
        }
        let mut writes = std::mem::take(&mut self.noted);
        // The sort is stable, so of a row's writes the last comes first, and stays.
        writes.reverse();
        writes.sort_by_key(|(id, _)| *id);
        writes.dedup_by_key(|(id, _)| *id);
        let Some((first, _)) = writes.first() else { return Ok(()) };

        self.load(fold).await?;
        if !self.output.is_before(*first) {
            self.close_files(fold).await?;
        }
        let ids = RoaringTreemap::from_sorted_iter(writes.iter().map(|(id, _)| *id)).expect("the ids were sorted");
        self.mark_stale(&ids).await;
        for (id, row) in writes {
            if let Some(row) = row {
                self.output.push(fold, &self.header.layout, id, &row, &mut self.files).await?;
                self.header.is_unready = true;
            }
        }
        crate::budget::pace().await;
        Ok(())
    }

    pub(super) async fn close_files(&mut self, fold: &Fold) -> Result<(), StorageError> {
        self.output.close(fold, &mut self.files).await
    }

    /// Keeps only what [`Table::stage_removal`] needs.
    pub(super) async fn retire(mut self, fold: &Fold) -> Result<Self, StorageError> {
        self.load(fold).await?;
        Ok(Self { noted: Vec::new(), output: Output::default(), ..self })
    }

    pub(super) fn is_unsettled(&self, fold: &Fold) -> bool {
        self.is_touched || self.header.is_unready || self.has_outgrown(fold) || self.has_moved(fold)
    }

    pub(super) async fn settle(&mut self, fold: &Fold, final_commit_time_us: Option<i64>) -> Result<(), StorageError> {
        self.is_touched = true;
        self.encode(fold).await?;
        self.close_files(fold).await?;
        let has_moved = self.has_moved(fold);
        if let Some(commit_time_us) = final_commit_time_us
            && (self.header.is_unready || has_moved)
        {
            self.load(fold).await?;
            let layout = &self.header.layout;
            merge::tidy(fold, layout, &mut self.files, std::mem::take(&mut self.staled_rows)).await?;
            if has_moved {
                // They name their data files by URL.
                self.files.iter_mut().for_each(|file| Arc::make_mut(file).deletes = None);
            }
            self.header.iceberg = Some(iceberg::write_version(fold, layout, &mut self.files, commit_time_us).await?);
            self.header.is_unready = false;
        }
        Ok(())
    }

    /// Adds what has changed to the batch, and returns whether that concerns the index of tables.
    pub(super) fn stage(&mut self, batch: &mut WriteBatch) -> bool {
        if !std::mem::take(&mut self.is_touched) {
            return false;
        }
        assert!(self.noted.is_empty() && self.output.is_before(0), "a listing is stored with all its rows");
        let storage = self.header.storage;
        let mut gone: HashMap<_, _> = self.stored_files.iter().map(|file| (file.id, file)).collect();
        for file in &self.files {
            if gone.remove(&file.id).is_none_or(|stored| !Arc::ptr_eq(stored, file)) {
                batch.put(file.key(storage), file.seal());
            }
        }
        gone.values().for_each(|file| batch.delete(file.key(storage)));

        let (old, new) = (self.stored_objects(), self.header.objects(&self.files));
        old.difference(&new).for_each(|path| batch.delete(object_key(path)));
        new.difference(&old).for_each(|path| batch.put(object_key(path), []));

        if let Some(ids) = &mut self.header.few_rows {
            ids.optimize();
        }
        if self.is_loaded {
            let live_bytes = |file: &Arc<DataFile>| file.size_bytes * file.live_rows() / file.rows.len().max(1);
            self.header.parquet_bytes = self.files.iter().map(live_bytes).sum();
        }
        let stored = self.stored_header.replace(self.header.clone());
        if stored.as_ref() != Some(&self.header) {
            batch.put(self.header.key(), self.header.seal());
        }
        if self.has_parquet() && stored.as_ref().is_none_or(|stored| stored.few_rows.is_some()) {
            batch.put(Listing::key(storage), []);
        }
        self.stored_files = self.files.clone();
        stored.as_ref().and_then(Header::naming) != self.header.naming()
    }

    /// Like [`Table::stage`], for a table that is retired.
    pub(super) fn stage_removal(self, batch: &mut WriteBatch) -> bool {
        let Some(stored) = &self.stored_header else { return false };
        self.stored_files.iter().for_each(|file| batch.delete(file.key(stored.storage)));
        self.stored_objects().iter().for_each(|path| batch.delete(object_key(path)));
        batch.delete(Listing::key(stored.storage));
        batch.delete(stored.key());
        stored.naming().is_some()
    }

    fn stored_objects(&self) -> BTreeSet<String> {
        self.stored_header.as_ref().map(|header| header.objects(&self.stored_files)).unwrap_or_default()
    }

    fn has_outgrown(&self, fold: &Fold) -> bool {
        self.header.few_rows.as_ref().is_some_and(|ids| ids.len() >= fold.limits.parquet_min_rows)
    }

    /// The bucket has a new URL, or this is a branch that still has its parent's Iceberg table.
    fn has_moved(&self, fold: &Fold) -> bool {
        let location = || iceberg::location(fold, self.header.layout.table);
        self.header.iceberg.as_ref().is_some_and(|version| version.location != location())
    }

    async fn load(&mut self, fold: &Fold) -> Result<(), StorageError> {
        if !self.is_loaded {
            let marker = Listing::key(self.header.storage);
            let mut entries = fold.scan(&marker).await?;
            while let Some(entry) = entries.next().await? {
                if entry.key != marker {
                    self.files.push(Arc::new(DataFile::unseal(&entry.value)?));
                }
            }
            (self.stored_files, self.is_loaded) = (self.files.clone(), true);
        }
        Ok(())
    }

    /// Starts the table's Parquet with the rows in SlateDB. After a crash some of them may be from later in the log,
    /// but those very rows are then written again before there is a base.
    async fn convert(&mut self, fold: &Fold) -> Result<(), StorageError> {
        (self.header.few_rows, self.header.is_unready) = (None, true);
        let mut rows = fold.scan(key::prefix(self.header.storage)).await?;
        while let Some(row) = rows.next().await? {
            if let Some(id) = key::row_id(&row.key) {
                self.output.push(fold, &self.header.layout, id.0, &row.value, &mut self.files).await?;
            }
        }
        Ok(())
    }

    /// A file that is left with no live row goes at once.
    async fn mark_stale(&mut self, ids: &RoaringTreemap) {
        for file in &mut self.files {
            let mut was_changed = false;
            for id in &file.rows & ids {
                let position = file.position(id).expect("the row is in the file");
                if !file.stale.contains(position) {
                    Arc::make_mut(file).stale.insert(position);
                    self.staled_rows += 1;
                    was_changed = true;
                }
            }
            if was_changed {
                self.header.is_unready = true;
                Arc::make_mut(file).stale.optimize();
                crate::budget::pace().await;
            }
        }
        self.files.retain(|file| file.live_rows() > 0);
    }
}

fn object_key(path: &str) -> Vec<u8> {
    [&object_keys(), path.as_bytes()].concat()
}
