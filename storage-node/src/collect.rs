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
use tarn_format::{DatabaseId, Generation, Lsn};
use tarn_platform::log::Retention;
use tarn_platform::{Bucket, BucketError, ObjectPath, history, layout};
use uuid::Uuid;

use crate::fold::MAX_RETRIES;
use crate::{Node, StorageError, inherit, tables};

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
    let progress = node.log.progress(database).await?;
    let has_own_base = progress.publication.is_some_and(|base| base.database == database);
    if has_own_base && progress.retention.from > Generation(0) {
        tokio::time::sleep(node.delays.deletion).await;
        let _turn = node.collections.acquire().await;
        let kept = delete_garbage(&node, database, &progress.retention).await?;
        let may_detach = !progress.lineage.ancestors.is_empty() && !progress.retention.keeps(Generation(0));
        if may_detach && stands_alone(&node.bucket, database, &kept).await? {
            node.log.detach(database).await?;
        }
    }
    Ok(node.log.collected(database, progress.releases).await?)
}

/// Returns the bases that stay.
async fn delete_garbage(
    node: &Node,
    database: DatabaseId,
    retention: &Retention,
) -> Result<Vec<(CheckpointName, Uuid)>, StorageError> {
    // Before the checkpoints, so that a version hint is never seen without the checkpoint that it was written after.
    let table_objects = node.bucket.list(&layout::tables(database)).await?;
    let admin = inherit::admin(&node.bucket, database);
    let checkpoints = admin.list_checkpoints(None).await?.into_iter();
    let bases = checkpoints.filter_map(|found| Some((CheckpointName::parse(&found.name?)?, found.id)));
    let (kept, spent): (Vec<_>, Vec<_>) = bases.partition(|(name, _)| retention.keeps(name.generation));
    for (_, checkpoint) in spent {
        node.bucket.delete(&layout::wake(database, checkpoint)).await?;
        admin.delete_checkpoint(checkpoint).await?;
    }
    admin.run_gc_once(slatedb_options(node.delays.deletion)).await?;

    let folded_everywhere = if retention.is_only_loans() {
        delete_files_of_no_checkpoint(&node.bucket, database, &admin).await?;
        collect_tables(&node.bucket, database, table_objects, &kept, Some(Lsn(u64::MAX))).await?;
        node.bucket.delete(&layout::table_index(database)).await?;
        Lsn(u64::MAX)
    } else {
        if kept.iter().any(|(name, _)| name.generation == retention.from) {
            let newest = kept.iter().map(|(name, _)| name.lsn).max();
            collect_tables(&node.bucket, database, table_objects, &kept, newest).await?;
        }
        let oldest = kept.iter().filter(|(name, _)| name.generation == retention.oldest());
        oldest.map(|(name, _)| name.lsn).min().unwrap_or(Lsn(0))
    };
    collect_history_and_runs(&node.bucket, database, retention, folded_everywhere).await?;
    Ok(kept)
}

/// For a dropped database, whose newest files SlateDB's own collector would keep.
async fn delete_files_of_no_checkpoint(
    bucket: &Bucket,
    database: DatabaseId,
    admin: &Admin,
) -> Result<(), StorageError> {
    let (mut files, mut needed) = (bucket.list(&layout::base(database).join("compacted")).await?, HashSet::new());
    for checkpoint in admin.list_checkpoints(None).await? {
        let manifest = admin.read_manifest(Some(checkpoint.manifest_id)).await?;
        let manifest = manifest.ok_or_else(|| BucketError::NotFound(format!("manifest {}", checkpoint.manifest_id)))?;
        needed.extend(manifest.all_sst_views().map(|view| view.sst.id.value()));
    }
    files.retain(|path| {
        let id = path.filename().and_then(|name| name.strip_suffix(".sst")?.parse().ok());
        id.is_some_and(|id| !needed.contains(&id))
    });
    Ok(bucket.delete_all(files).await?)
}

/// Whether a branch has rewritten all that it inherited. No later base can bring any of it back.
async fn stands_alone(
    bucket: &Bucket,
    database: DatabaseId,
    kept: &[(CheckpointName, Uuid)],
) -> Result<bool, StorageError> {
    // SlateDB forgets an ancestor only once no checkpoint has a file of it.
    let manifest = inherit::admin(bucket, database).read_manifest(None).await?;
    if manifest.is_none_or(|manifest| !manifest.external_dbs().is_empty()) {
        return Ok(false);
    }
    for (_, checkpoint) in kept {
        let objects = listed_objects(bucket, database, *checkpoint).await?;
        if !objects.iter().all(|path| path.prefix_matches(&layout::database(database))) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// `objects` are in the database's own folder, so a branch deletes nothing of its parent's. `newest` is the LSN of
/// the newest checkpoint, published or not. Every later base descends from it, and adds only objects written for a later LSN.
async fn collect_tables(
    bucket: &Bucket,
    database: DatabaseId,
    mut objects: Vec<ObjectPath>,
    kept: &[(CheckpointName, Uuid)],
    newest: Option<Lsn>,
) -> Result<(), StorageError> {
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
    let is_needed = |previous: Lsn, last: Lsn| {
        last > folded_everywhere || retention.loans.iter().any(|loan| last > loan.after && previous < loan.through)
    };
    let marks = history::list_runs(bucket, database).await?;
    let (needed, spent): (Vec<_>, Vec<_>) =
        marks.into_iter().partition(|mark| is_needed(Lsn(mark.lsn.0 - 1), mark.lsn));
    let [needed_runs, spent_runs] =
        [&needed, &spent].map(|marks| marks.iter().map(|mark| mark.run).collect::<HashSet<_>>());
    let mut runs = bucket.list(&layout::runs(database)).await?;
    runs.retain(|path| {
        let run = layout::parse_run(path).filter(|run| !needed_runs.contains(run));
        run.is_some_and(|run| spent_runs.contains(&run) || run.epoch < retention.settled_before)
    });
    // Runs first, as their marks are what tells that they are spent.
    bucket.delete_all(runs).await?;
    let stretches = history::list(bucket, database).await?.into_iter();
    let stretches = stretches.filter(|stored| !is_needed(stored.previous, stored.last)).map(|stored| stored.path);
    Ok(bucket.delete_all(stretches.chain(spent.into_iter().map(|mark| mark.path)).collect()).await?)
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
