//! Applies archived records to a database's SlateDB, and publishes the result as a base.
//!
//! SlateDB may flush at any moment, so after a crash its files can hold part of what follows the LSN stored in them.
//! That is harmless: applying records twice in order gives the same map, and a checkpoint is taken only at the end of
//! the archive, which no earlier attempt can have passed. Parquet cannot be applied twice, so its listings change only
//! together with the stored LSN.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use slatedb::config::{CheckpointOptions, CheckpointScope, CloseOptions, Settings};
use slatedb::{Db, WriteBatch};
use tarn_format::{DatabaseId, FormatError, Generation, Item, Lsn, Publication, RunId, StorageId, key};
use tarn_platform::base::write_wake_object;
use tarn_platform::history::{self, Stretch};
use tarn_platform::log::Progress;
use tarn_platform::run::Run;
use tarn_platform::{BucketError, layout, metrics};
use tokio::sync::Semaphore;

use crate::collect::CheckpointName;
use crate::retired::Retired;
use crate::tables::{Fold, Tables};
use crate::{Node, StorageError, budget};

const STRETCH_BYTES: usize = 16 << 20;
/// Records are held in memory until their rows are in Parquet. Settling more often would make more files.
const UNSETTLED_MEMTABLES: usize = 2;
/// Repeated writes to a key within a batch cost SlateDB only one.
const BATCH_BYTES: usize = 2 << 20;
/// High, as a bulk load makes many files that hardly overlap, and must not wait for them to be compacted.
const MAX_LEVEL_0_FILES: usize = 100_000;
/// Even a small file is worth a filter: most reads pass over several of them.
pub(crate) const MIN_FILTER_KEYS: u32 = 1;
/// Past these, a request fails and the chore is tried again later.
pub(crate) const MAX_RETRIES: Option<u32> = Some(2);

pub(crate) struct Folder {
    node: Arc<Node>,
    database: DatabaseId,
    pub db: Arc<Db>,
    pub retired: Retired,
    tables: Tables,
    position: Position,
    /// Of the records since the position was stored.
    unsettled_bytes: usize,
    batch: WriteBatch,
    batch_bytes: usize,
    /// Whether something was retired since `retired` was last measured.
    has_retired: bool,
    /// The first and the last record whose deletions may not have been merged with the rows that they delete.
    unmerged: Option<(Lsn, Lsn)>,
    has_published: bool,
}

/// The last record that has been applied whole.
#[derive(Clone, Copy, Default)]
struct Position {
    lsn: Lsn,
    commit_time_us: i64,
}

impl Folder {
    /// Fences any other writer of these files.
    pub(crate) async fn open(node: Arc<Node>, database: DatabaseId) -> Result<Self, StorageError> {
        let settings = Settings {
            wal_enabled: false,
            flush_interval: None,
            // Compaction, the only other writer that matters, is followed by a refresh.
            manifest_poll_interval: Duration::from_secs(600),
            min_filter_keys: MIN_FILTER_KEYS,
            l0_sst_size_bytes: node.limits.memtable_bytes,
            max_unflushed_bytes: 2 * node.limits.memtable_bytes,
            l0_max_ssts: MAX_LEVEL_0_FILES,
            l0_max_ssts_per_key: MAX_LEVEL_0_FILES,
            l0_flush_parallelism: 1,
            compactor_options: None,
            garbage_collector_options: None,
            object_store_max_retries: MAX_RETRIES,
            ..Settings::default()
        };
        let builder = Db::builder(layout::base(database), node.bucket.store());
        let db = Arc::new(builder.with_settings(settings).with_db_cache_disabled().build().await?);
        match tokio::try_join!(Position::load(&db), Retired::load(&db), Tables::load(&db)) {
            Ok((position, retired, tables)) => Ok(Self {
                node,
                database,
                db,
                has_retired: !retired.is_empty(),
                retired,
                tables,
                position,
                unsettled_bytes: 0,
                batch: WriteBatch::new(),
                batch_bytes: 0,
                unmerged: None,
                has_published: false,
            }),
            Err(error) => {
                close(&db).await;
                Err(error)
            }
        }
    }

    pub(crate) async fn fold_and_publish(&mut self, progress: Progress) -> Result<(), StorageError> {
        let (published, generation) =
            progress.publication.as_ref().map_or((Lsn(0), Generation(0)), |base| (base.lsn, base.generation));
        if !(published..=progress.archived).contains(&self.position.lsn) {
            return Err(StorageError::Mismatch { stored: self.position.lsn, published, archived: progress.archived });
        }
        if !self.has_published {
            // What an interrupted fold has applied may have deleted rows too.
            let first = progress.publication.as_ref().and_then(|base| base.unmerged_from);
            let first = first.or((self.position.lsn > published).then_some(published.next()));
            self.unmerged = first.map(|first| (first, self.position.lsn));
        }
        let fold = Fold {
            db: self.db.clone(),
            bucket: self.node.bucket.clone(),
            database: self.database,
            lsn: progress.archived,
            limits: self.node.limits,
            merging: Semaphore::new(1),
        };
        while self.position.lsn < progress.archived {
            let previous = self.position.lsn;
            let mut records = self.node.log.read(self.database, previous, STRETCH_BYTES).await?;
            records.truncate((progress.archived.0 - previous.0) as usize);
            let stretch = Stretch { previous, records };
            // A read is never partly inherited, and an ancestor keeps what it has lent.
            let ancestor = progress.lineage.author(previous.next());
            if ancestor.is_none() {
                history::write(&self.node.bucket.uncached(), self.database, &stretch).await?;
            }
            self.apply(&fold, &stretch, ancestor.unwrap_or(self.database)).await?;
        }

        let name = CheckpointName { generation: generation.next(), lsn: self.position.lsn };
        let options = CheckpointOptions { name: Some(name.to_string()), ..CheckpointOptions::default() };
        let checkpoint = self.db.create_checkpoint(CheckpointScope::All, &options).await?;
        let manifest = self.db.manifest();
        if std::mem::take(&mut self.has_retired) {
            self.retired.measure(&manifest, &self.node.bucket, self.database).await?;
        }
        let sorted_bytes: u64 = manifest.all_sst_views().map(|view| view.estimate_size()).sum();
        let publication = Publication {
            database: self.database,
            generation: name.generation,
            lsn: name.lsn,
            commit_time_us: self.position.commit_time_us,
            incarnation: progress.incarnation,
            checkpoint: checkpoint.id,
            size_bytes: sorted_bytes.saturating_sub(self.retired.dead_bytes(&manifest)) + self.tables.parquet_bytes(),
            unmerged_from: self.unmerged.map(|(first, _)| first),
        };
        write_wake_object(&self.node.bucket, &publication, checkpoint.manifest_id, progress.publication.as_ref())
            .await?;
        self.tables.announce(&fold, published).await?;
        // The index is as long as the list of databases, so most folds leave it to control's.
        if self.database == DatabaseId::CONTROL || self.tables.has_parquet() {
            self.node.databases.refresh(&self.node.bucket).await?;
        }
        let size_bytes = publication.size_bytes;
        self.node.log.publish(self.database, publication).await?;
        self.node.bucket.meters().of(self.database).note_stored(size_bytes);
        self.has_published = true;
        metrics::BASES_PUBLISHED.add(1);
        Ok(())
    }

    /// The last record whose deletions still take room, if any do.
    pub(crate) fn last_unmerged(&self) -> Option<Lsn> {
        self.unmerged.map(|(_, last)| last)
    }

    /// Every file that held records up to `through` has been merged with all the older ones.
    pub(crate) fn note_merged(&mut self, through: Lsn) {
        self.unmerged = self.last_unmerged().filter(|last| *last > through).map(|last| (through.next(), last));
    }

    pub(crate) async fn close(self) {
        close(&self.db).await;
    }

    async fn apply(&mut self, fold: &Fold, stretch: &Stretch, author: DatabaseId) -> Result<(), StorageError> {
        // Noted first, so that a table which was filled and then dropped is never folded.
        let retirements = stretch.records.iter().flat_map(|record| record.items()).filter_map(|item| match item {
            Item::Retire(storage) => Some(storage),
            _ => None,
        });
        let retired = self.retired.extend(retirements);
        let is_left_out = |storage| storage == StorageId::CHANGES || retired.contains(&storage);
        for record in &stretch.records {
            let layouts = Tables::layouts(record)?;
            if !layouts.is_empty() {
                self.write_batch().await?;
                self.tables.adopt(fold, record, layouts).await?;
            }
            let mut has_runs = false;
            for item in record.items() {
                if let Item::Run(run) = item {
                    self.apply_run(fold, author, run, is_left_out).await?;
                    has_runs = true;
                }
            }
            for item in record.items() {
                match item {
                    Item::Put { key, .. } | Item::Delete { key } if is_left_out(key::storage(key)) => {}
                    Item::Put { key, value } => self.stage(record.bytes(), key, Some(value)),
                    Item::Delete { key } => self.stage(record.bytes(), key, None),
                    Item::Retire(storage) => {
                        self.batch.put(Retired::marker(storage), []);
                        self.has_retired = true;
                        self.tables.retire(fold, storage).await?;
                    }
                    Item::Run(_) | Item::Notify { .. } => {}
                }
                if self.batch_bytes >= BATCH_BYTES {
                    self.write_batch().await?;
                }
            }
            self.position = Position { lsn: self.position.lsn.next(), commit_time_us: record.commit_time_us() };
            self.unsettled_bytes += record.bytes().len();
            let is_full = self.unsettled_bytes >= UNSETTLED_MEMTABLES * fold.limits.memtable_bytes;
            // After runs, so that a restart does not fold a bulk load again.
            if has_runs || is_full || self.position.lsn == fold.lsn {
                self.settle(fold).await?;
            }
        }
        Ok(())
    }

    /// Stores the position, in one batch with the listings of the Parquet that holds everything up to it.
    async fn settle(&mut self, fold: &Fold) -> Result<(), StorageError> {
        self.write_batch().await?;
        let final_commit_time_us = (self.position.lsn == fold.lsn).then_some(self.position.commit_time_us);
        self.tables.settle(fold, final_commit_time_us, &mut self.batch).await?;
        self.position.stage(&mut self.batch);
        self.unsettled_bytes = 0;
        self.write_batch().await
    }

    async fn apply_run(
        &mut self,
        fold: &Fold,
        author: DatabaseId,
        id: RunId,
        is_left_out: impl Fn(StorageId) -> bool,
    ) -> Result<(), StorageError> {
        let run = Run::open(&self.node.bucket.uncached(), author, id).await?;
        let storage = key::storage(run.index.first_key());
        if is_left_out(storage) {
            return Ok(());
        }
        self.tables.make_room_for(fold, storage).await?;
        for blocks in run.reads() {
            for block in run.read(blocks).await? {
                Run::final_writes(&block).for_each(|write| self.stage(block.bytes(), write.key, write.value));
            }
            // Its keys do not repeat, so there is nothing to gain from a larger batch.
            self.write_batch().await?;
            self.tables.encode(fold, storage).await?;
        }
        Ok(())
    }

    /// `key` and `value` are parts of `source`.
    fn stage(&mut self, source: &Bytes, key: &[u8], value: Option<&[u8]>) {
        metrics::FOLDED_KEYS.add(1);
        if !self.tables.note(source, key, value) {
            return;
        }
        self.batch_bytes += key.len() + value.map_or(0, <[u8]>::len);
        match value {
            Some(value) => self.batch.put_bytes(source.slice_ref(key), source.slice_ref(value)),
            None => self.batch.delete(key),
        }
        if value.is_none() && key::storage(key) >= StorageId::FIRST_USER {
            let lsn = self.position.lsn.next();
            self.unmerged.get_or_insert((lsn, lsn)).1 = lsn;
        }
    }

    async fn write_batch(&mut self) -> Result<(), StorageError> {
        self.batch_bytes = 0;
        if !self.batch.is_empty() {
            self.db.write(std::mem::take(&mut self.batch)).await?;
            budget::pace().await;
        }
        Ok(())
    }
}

/// Whatever is unflushed will be folded again.
async fn close(db: &Db) {
    if let Err(error) = db.close_with_options(CloseOptions::default().with_flush_type(None)).await {
        tracing::debug!("a base was not closed cleanly: {error}");
    }
}

impl Position {
    fn key() -> Vec<u8> {
        key::join(StorageId::BASE_METADATA, b"position")
    }

    async fn load(db: &Db) -> Result<Self, StorageError> {
        let Some(stored) = db.get(Self::key()).await? else { return Ok(Self::default()) };
        let ([lsn, time], []) = stored.as_chunks() else {
            return Err(BucketError::from(FormatError::Damaged { what: "a base's log position" }).into());
        };
        Ok(Self { lsn: Lsn(u64::from_be_bytes(*lsn)), commit_time_us: i64::from_be_bytes(*time) })
    }

    fn stage(self, batch: &mut WriteBatch) {
        batch.put(Self::key(), [self.lsn.0.to_be_bytes(), self.commit_time_us.to_be_bytes()].concat());
    }
}
