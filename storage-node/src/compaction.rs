//! Merges a base's files. SlateDB's compactor polls the bucket, so it runs only while there is something to merge.
//!
//! New files are merged with every sorted run that is not much larger than what is being merged already. So runs grow
//! geometrically: a read meets a logarithmic number of them, and a key is rewritten a logarithmic number of times.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use slatedb::compactor::{
    CompactionScheduler, CompactionSchedulerSupplier, CompactionSpec, CompactorStateView, SourceId,
};
use slatedb::config::{CompactionWorkerOptions, CompactorOptions};
use slatedb::manifest::SsTableId;
use slatedb::{CompactorBuilder, Db, VersionedManifest};
use tarn_format::DatabaseId;
use tarn_platform::layout;
use tokio::sync::watch;

use crate::fold::{MAX_RETRIES, MIN_FILTER_KEYS};
use crate::retired::Retired;
use crate::{Node, StorageError};

const MIN_NEW_FILES: usize = 4;
/// Each source holds a read buffer, so this bounds a compaction's memory.
const MAX_NEW_FILES: usize = 128;
const RUN_GROWTH: u64 = 2;
/// Everything is merged once one byte in this many belongs to a dropped table.
const BYTES_PER_DEAD_BYTE: u64 = 4;
const MIN_DEAD_BYTES: u64 = 1 << 20;
const FILE_BYTES: usize = 64 << 20;
const FETCH_BYTES: usize = 512 << 10;
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// What makes a merge due, beyond the number of files.
#[derive(Clone)]
pub(crate) struct Goal {
    retired: Retired,
    /// While one of these is left, everything is merged.
    condemned: Arc<HashSet<SsTableId>>,
}

impl Goal {
    pub(crate) fn usual(retired: &Retired) -> Self {
        Self { retired: retired.clone(), condemned: Arc::default() }
    }

    /// Only such a merge is sure to free the room of deleted rows.
    pub(crate) fn and_rewrite_all(self, db: &Db) -> Self {
        Self { condemned: Arc::new(db.manifest().all_sst_views().map(|view| view.sst.id).collect()), ..self }
    }

    pub(crate) fn is_due(&self, db: &Db) -> bool {
        plan(&db.manifest(), self).is_some()
    }

    fn has_condemned(&self, manifest: &VersionedManifest) -> bool {
        manifest.all_sst_views().any(|view| self.condemned.contains(&view.sst.id))
    }
}

/// Returns when nothing more is due, or after one merge if other databases may be waiting for a turn.
///
/// `presence` is dropped after the last write, which for a cancelled compaction is some time after its future.
pub(crate) async fn compact(
    node: Arc<Node>,
    database: DatabaseId,
    db: Arc<Db>,
    goal: Goal,
    presence: watch::Receiver<()>,
) -> Result<(), StorageError> {
    let _turn = node.compactions.acquire().await;
    let worker = CompactionWorkerOptions {
        max_concurrent_compactions: 1,
        max_subcompactions: 1,
        compactions_poll_interval: POLL_INTERVAL,
        max_sst_size: FILE_BYTES,
        max_fetch_tasks: 1,
        bytes_to_fetch: FETCH_BYTES,
        min_filter_keys: MIN_FILTER_KEYS,
        object_store_max_retries: MAX_RETRIES,
        ..CompactionWorkerOptions::default()
    };
    let options = CompactorOptions {
        poll_interval: POLL_INTERVAL,
        max_concurrent_compactions: 1,
        worker: Some(worker),
        // It protects readers of the live manifest, and ours read only checkpoints.
        checkpoint_lifetime: node.delays.deletion / 2,
        object_store_max_retries: MAX_RETRIES,
        ..CompactorOptions::default()
    };
    let compactor = Running(
        CompactorBuilder::new(layout::base(database), node.bucket.store())
            .with_options(options)
            .with_scheduler_supplier(Arc::new(Scheduler(goal.clone())))
            .with_compaction_filter_supplier(Arc::new(goal.retired.clone()))
            .build(),
        presence,
    );
    let finished = async {
        let before = db.manifest();
        let gives_way = |now: VersionedManifest| {
            let has_merged = now.compacted() != before.compacted();
            has_merged && !goal.has_condemned(&now) && node.compactions.available_permits() == 0
        };
        while goal.is_due(&db) && !gives_way(db.manifest()) {
            tokio::time::sleep(POLL_INTERVAL).await;
            db.refresh_manifest().await?;
        }
        Ok(())
    };
    let outcome = tokio::select! {
        outcome = compactor.0.run() => outcome,
        outcome = finished => outcome,
    };
    compactor.0.stop().await.ok();
    Ok(outcome?)
}

/// The compactor's tasks outlive the future that started them, so a cancelled compaction must stop them too.
struct Running(slatedb::compactor::Compactor, watch::Receiver<()>);

impl Drop for Running {
    fn drop(&mut self) {
        let (compactor, presence) = (self.0.clone(), self.1.clone());
        tokio::spawn(async move {
            compactor.stop().await.ok();
            drop(presence);
        });
    }
}

fn plan(manifest: &VersionedManifest, goal: &Goal) -> Option<CompactionSpec> {
    let all_bytes: u64 = manifest.all_sst_views().map(|view| view.estimate_size()).sum();
    let is_bloated = goal.retired.dead_bytes(manifest) >= (all_bytes / BYTES_PER_DEAD_BYTE).max(MIN_DEAD_BYTES);
    let merges_all = is_bloated || goal.has_condemned(manifest);
    if manifest.l0().len() < MIN_NEW_FILES && !merges_all {
        return None;
    }

    // Both lists are newest first, and sources must be neighbours.
    let new_files = manifest.l0().iter().skip(manifest.l0().len().saturating_sub(MAX_NEW_FILES));
    let mut merged_bytes: u64 = new_files.clone().map(|view| view.estimate_size()).sum();
    let mut sources: Vec<_> = new_files.map(|view| SourceId::SstView(view.id)).collect();
    let mut destination = manifest.compacted().first().map_or(0, |newest| newest.id + 1);
    for run in manifest.compacted() {
        if run.estimate_size() > merged_bytes * RUN_GROWTH && !merges_all {
            break;
        }
        merged_bytes += run.estimate_size();
        sources.push(SourceId::SortedRun(run.id));
        destination = run.id;
    }
    Some(CompactionSpec::new(sources, destination))
}

#[derive(Clone)]
struct Scheduler(Goal);

impl CompactionSchedulerSupplier for Scheduler {
    fn compaction_scheduler(&self, _: &CompactorOptions) -> Box<dyn CompactionScheduler + Send + Sync> {
        Box::new(self.clone())
    }
}

impl CompactionScheduler for Scheduler {
    fn propose(&self, state: &CompactorStateView) -> Vec<CompactionSpec> {
        let is_busy = state.compactions().is_some_and(|jobs| jobs.recent_compactions().any(|job| job.active()));
        plan(state.manifest(), &self.0).filter(|_| !is_busy).into_iter().collect()
    }
}
