//! Deletes what no retained base needs: checkpoints and their files, tables' objects, old history, and runs.
//!
//! Deleting late costs space and deleting early costs data. So the log says what must stay, which it does only while
//! it holds the bucket, and we act on that answer after a delay. A deletion that is cut short is finished by the next.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use slatedb::admin::Admin;
use slatedb::config::{DbReaderOptions, GarbageCollectorDirectoryOptions, GarbageCollectorOptions};
use slatedb::{DbReader, DbReaderMode};
use tarn_format::{DatabaseId, Generation, Lsn, RunId};
use tarn_platform::log::Retention;
use tarn_platform::{Bucket, ObjectPath, history, layout};
use uuid::Uuid;

use crate::fold::MAX_RETRIES;
use crate::{Node, StorageError, tables};

/// How a SlateDB checkpoint says which base it is. A fold that died before publishing leaves one more of a generation.
#[derive(Clone, Copy)]
pub(crate) struct CheckpointName {
    pub generation: Generation,
    pub lsn: Lsn,
}

impl fmt::Display for CheckpointName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "base {} at {}", self.generation, self.lsn)
    }
}

impl CheckpointName {
    fn parse(name: &str) -> Option<Self> {
        let (generation, lsn) = name.strip_prefix("base ")?.split_once(" at ")?;
        Some(Self { generation: Generation(generation.parse().ok()?), lsn: Lsn(lsn.parse().ok()?) })
    }
}

pub(crate) async fn collect(node: Arc<Node>, database: DatabaseId) -> Result<(), StorageError> {
    let retention = node.log.progress(database).await?.retention;
    if retention.from == Generation(0) {
        return Ok(());
    }
    tokio::time::sleep(node.delays.deletion).await;

    // Before the checkpoints, so that a version hint is never seen without the checkpoint that it was written after.
    let table_objects = node.bucket.list(&layout::tables(database)).await?;
    let admin = Admin::builder(layout::base(database), node.bucket.store()).build();
    let checkpoints = admin.list_checkpoints(None).await?.into_iter();
    let bases: Vec<_> =
        checkpoints.filter_map(|found| Some((CheckpointName::parse(&found.name?)?, found.id))).collect();
    for (_, checkpoint) in bases.iter().filter(|(name, _)| !retention.keeps(name.generation)) {
        node.bucket.delete(&layout::wake(database, *checkpoint)).await?;
        admin.delete_checkpoint(*checkpoint).await?;
    }
    admin.run_gc_once(slatedb_options(node.delays.deletion)).await?;
    let kept: Vec<_> = bases.iter().copied().filter(|(name, _)| retention.keeps(name.generation)).collect();
    if kept.iter().any(|(name, _)| name.generation == retention.from) {
        collect_tables(&node.bucket, database, table_objects, &kept).await?;
    }

    let oldest = bases.iter().filter(|(name, _)| name.generation == retention.oldest());
    let folded_everywhere = oldest.map(|(name, _)| name.lsn).min().unwrap_or(Lsn(0));
    collect_history_and_runs(&node.bucket, database, &retention, folded_everywhere).await
}

/// `objects` are in the database's own folder, so a branch deletes nothing of its parent's. `kept` has the newest
/// checkpoint, published or not. Every later base descends from it, and adds only objects written for a later LSN.
async fn collect_tables(
    bucket: &Bucket,
    database: DatabaseId,
    mut objects: Vec<ObjectPath>,
    kept: &[(CheckpointName, Uuid)],
) -> Result<(), StorageError> {
    let newest = kept.iter().map(|(name, _)| name.lsn).max();
    let is_hint = |path: &ObjectPath| {
        layout::parse_table(path).is_some_and(|table| *path == layout::iceberg_version_hint(database, table))
    };
    objects.retain(|path| is_hint(path) || layout::parse_written_for(path).is_some_and(|lsn| Some(lsn) <= newest));
    for (_, checkpoint) in kept.iter().rev() {
        if objects.is_empty() {
            break;
        }
        let listed = listed_objects(bucket, database, *checkpoint).await?;
        let tables: HashSet<_> = listed.iter().map(layout::parse_table).collect();
        objects.retain(|path| !(listed.contains(path) || is_hint(path) && tables.contains(&layout::parse_table(path))));
    }
    Ok(bucket.delete_all(objects).await?)
}

async fn listed_objects(
    bucket: &Bucket,
    database: DatabaseId,
    checkpoint: Uuid,
) -> Result<HashSet<ObjectPath>, StorageError> {
    let options =
        DbReaderOptions { skip_wal_replay: true, object_store_max_retries: MAX_RETRIES, ..Default::default() };
    let base = DbReader::builder(layout::base(database), bucket.store())
        .with_reader_mode(DbReaderMode::Checkpoint(checkpoint))
        .with_options(options)
        .with_db_cache_disabled()
        .build()
        .await?;
    let (prefix, mut paths) = (tables::object_keys(), HashSet::new());
    let mut keys = base.scan_prefix_with_options(&prefix, .., &tables::read_ahead()).await?;
    while let Some(entry) = keys.next().await? {
        paths.insert(String::from_utf8_lossy(&entry.key[prefix.len()..]).as_ref().into());
    }
    Ok(paths)
}

async fn collect_history_and_runs(
    bucket: &Bucket,
    database: DatabaseId,
    retention: &Retention,
    folded_everywhere: Lsn,
) -> Result<(), StorageError> {
    let (mut spent_stretches, mut spent_runs, mut needed_runs) = (Vec::new(), HashSet::new(), HashSet::new());
    for stored in history::list(bucket, database).await? {
        let is_spent = stored.last <= folded_everywhere;
        if stored.run_count > 0 {
            let runs = if is_spent { &mut spent_runs } else { &mut needed_runs };
            runs.extend(stored.read(bucket).await?.runs());
        }
        spent_stretches.extend(is_spent.then_some(stored.path));
    }
    let mut runs = bucket.list(&layout::runs(database)).await?;
    runs.retain(|path| {
        let is_orphan = |run: RunId| !needed_runs.contains(&run) && run.epoch < retention.settled_before;
        layout::parse_run(path).is_some_and(|run| spent_runs.contains(&run) || is_orphan(run))
    });
    // Runs first, as the history is what tells that they are spent.
    bucket.delete_all(runs).await?;
    Ok(bucket.delete_all(spent_stretches).await?)
}

fn slatedb_options(min_age: Duration) -> GarbageCollectorOptions {
    let folder = Some(GarbageCollectorDirectoryOptions { interval: None, min_age, dry_run: false });
    GarbageCollectorOptions {
        manifest_options: folder,
        compacted_options: folder,
        compactions_options: folder,
        wal_options: folder,
        // Each open leaves one. They guard SlateDB's own log, which is off; the manifest is what fences a writer.
        wal_fence_options: folder,
        object_store_max_retries: MAX_RETRIES,
        ..GarbageCollectorOptions::default()
    }
}
