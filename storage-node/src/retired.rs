//! Storage ids whose tables and indexes are gone. SlateDB has no range delete, so compaction drops their keys.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use slatedb::manifest::SsTableId;
use slatedb::{
    CompactionFilter, CompactionFilterDecision, CompactionFilterError, CompactionFilterSupplier, CompactionJobContext,
    Db, RowEntry, SstReader, VersionedManifest,
};
use tarn_format::{DatabaseId, StorageId, key};
use tarn_platform::{Bucket, layout};

use crate::StorageError;

const MARKER_SUFFIX: &[u8] = b"retired/";

#[derive(Clone)]
pub(crate) struct Retired {
    storages: Arc<Mutex<Arc<HashSet<StorageId>>>>,
    /// Roughly how much of each file they take. Files written since the last retirement are absent.
    dead_bytes: Arc<Mutex<HashMap<SsTableId, u64>>>,
}

impl Retired {
    pub(crate) async fn load(db: &Db) -> Result<Self, StorageError> {
        let mut markers = db.scan_prefix(key::join(StorageId::BASE_METADATA, MARKER_SUFFIX), ..).await?;
        let mut retired = HashSet::new();
        while let Some(marker) = markers.next().await? {
            retired.extend(Self::marked_by(&marker.key));
        }
        Ok(Self { storages: Arc::new(Mutex::new(Arc::new(retired))), dead_bytes: Arc::default() })
    }

    /// The key that records a retirement in the base.
    pub(crate) fn marker(storage: StorageId) -> Vec<u8> {
        key::join(StorageId::BASE_METADATA, &[MARKER_SUFFIX, &key::prefix(storage)].concat())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.current().is_empty()
    }

    fn current(&self) -> Arc<HashSet<StorageId>> {
        self.storages.lock().clone()
    }

    pub(crate) fn extend(&self, storages: impl Iterator<Item = StorageId>) -> Arc<HashSet<StorageId>> {
        let mut retired = self.storages.lock();
        Arc::make_mut(&mut retired).extend(storages);
        retired.clone()
    }

    pub(crate) fn dead_bytes(&self, manifest: &VersionedManifest) -> u64 {
        let dead_bytes = self.dead_bytes.lock();
        manifest.all_sst_views().filter_map(|view| dead_bytes.get(&view.sst.id)).sum()
    }

    /// Reads the index of each file in which a retired table or index meets another.
    pub(crate) async fn measure(
        &self,
        manifest: &VersionedManifest,
        bucket: &Bucket,
        database: DatabaseId,
    ) -> Result<(), StorageError> {
        let (retired, mut measured) = (self.current(), HashMap::new());
        for file in manifest.all_sst_views().map(|view| view.sst.clone()).collect::<Vec<_>>() {
            let (Some(first), Some(last)) = (&file.info.first_entry, &file.info.last_entry) else { continue };
            let span = key::storage(first)..=key::storage(last);
            let inside: Vec<_> = retired.iter().copied().filter(|storage| span.contains(storage)).collect();
            if inside.is_empty() {
                continue;
            }
            if span.start() == span.end() {
                measured.insert(file.id, file.estimate_size());
                continue;
            }
            let ancestor = manifest.external_dbs().iter().find(|ancestor| ancestor.sst_ids.contains(&file.id));
            let folder = ancestor.map_or_else(|| layout::base(database), |ancestor| ancestor.path.as_str().into());
            let files = SstReader::new(folder, bucket.store(), None, None);
            let index = files.open_with_handle(file.clone())?.index().await?;
            let offset_of = |storage| {
                let block = index.partition_point(|first_key| first_key < &key::prefix(storage)[..]);
                index.get(block.min(index.len().saturating_sub(1))).map_or(0, |(offset, _)| offset)
            };
            measured
                .insert(file.id, inside.iter().map(|storage| offset_of(storage.next()) - offset_of(*storage)).sum());
        }
        *self.dead_bytes.lock() = measured;
        Ok(())
    }

    fn marked_by(marker: &[u8]) -> Option<StorageId> {
        let suffix = (key::storage(marker) == StorageId::BASE_METADATA).then(|| key::suffix(marker))?;
        suffix.strip_prefix(MARKER_SUFFIX).map(key::storage)
    }
}

#[async_trait]
impl CompactionFilterSupplier for Retired {
    async fn create_compaction_filter(
        &self,
        job: &CompactionJobContext,
    ) -> Result<Box<dyn CompactionFilter>, CompactionFilterError> {
        Ok(Box::new(Filter { retired: self.current(), reaches_oldest: job.is_dest_last_run }))
    }
}

struct Filter {
    retired: Arc<HashSet<StorageId>>,
    reaches_oldest: bool,
}

#[async_trait]
impl CompactionFilter for Filter {
    async fn filter(&mut self, entry: &RowEntry) -> Result<CompactionFilterDecision, CompactionFilterError> {
        // A marker is newer than the keys it condemns, so a compaction that takes in the marker and everything older
        // leaves it nothing to do.
        let storage =
            Retired::marked_by(&entry.key).filter(|_| self.reaches_oldest).unwrap_or(key::storage(&entry.key));
        Ok(if self.retired.contains(&storage) {
            CompactionFilterDecision::Drop
        } else {
            CompactionFilterDecision::Keep
        })
    }

    async fn on_compaction_end(&mut self) -> Result<(), CompactionFilterError> {
        Ok(())
    }
}
