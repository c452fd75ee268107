//! One database's chores. Folds take turns; one compaction and one collection may run beside them.
//!
//! A chore that fails is logged and dropped. The log asks again for folds and erasures, and the next fold brings the
//! next compaction and collection.

use std::sync::Arc;

use tarn_format::{DatabaseId, Lsn};
use tarn_platform::log::{Chore, LogError};
use tarn_platform::{layout, metrics};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::budget::Budget;
use crate::compaction::Goal;
use crate::fold::Folder;
use crate::{Node, StorageError, collect, compaction, inherit};

struct Worker {
    node: Arc<Node>,
    database: DatabaseId,
    folder: Option<Folder>,
    /// Each holds at most one task.
    compacting: JoinSet<Result<(), StorageError>>,
    collecting: JoinSet<Result<(), StorageError>>,
    /// Has a receiver for as long as a compactor may write.
    compactors: watch::Sender<()>,
    wants_collection: bool,
    wants_full_merge: bool,
    /// If the running compaction merges everything, the last deletion that it takes in.
    merging_through: Option<Lsn>,
    budget: Budget,
}

pub(crate) async fn work(node: Arc<Node>, database: DatabaseId, mut chores: mpsc::UnboundedReceiver<Chore>) {
    let (compacting, collecting) = (JoinSet::new(), JoinSet::new());
    let mut worker = Worker {
        node: node.clone(),
        database,
        folder: None,
        compacting,
        collecting,
        compactors: watch::Sender::new(()),
        wants_collection: false,
        wants_full_merge: false,
        merging_through: None,
        budget: Budget::new(),
    };
    let mut due = Vec::new();
    loop {
        if worker.collecting.is_empty() && std::mem::take(&mut worker.wants_collection) {
            worker.collecting.spawn(worker.budget.clone().pay_for(collect::collect(node.clone(), database)));
        }
        let can_close = worker.folder.is_some() && worker.compacting.is_empty();
        if worker.folder.is_none() && worker.collecting.is_empty() {
            // Under the lock, so that no chore is sent to a worker that will not read it.
            let mut workers = node.workers.lock();
            if chores.is_empty() {
                workers.remove(&database);
                return;
            }
        }
        tokio::select! {
            biased;
            Some(Ok(outcome)) = worker.compacting.join_next() => {
                let merged_through = worker.merging_through.take();
                if worker.report("compact", outcome) {
                    if let Some((folder, through)) = worker.folder.as_mut().zip(merged_through) {
                        folder.note_merged(through);
                    }
                    worker.fold(true).await;
                }
            }
            Some(Ok(outcome)) = worker.collecting.join_next() => drop(worker.report("collect garbage of", outcome)),
            _ = chores.recv_many(&mut due, usize::MAX) => worker.take_on(std::mem::take(&mut due)).await,
            () = tokio::time::sleep(node.delays.close), if can_close => worker.close().await,
        }
    }
}

impl Worker {
    async fn take_on(&mut self, due: Vec<Chore>) {
        if due.contains(&Chore::Erase) {
            let outcome = self.erase().await;
            self.report("erase", outcome);
            return;
        }
        if due.contains(&Chore::Collect) {
            self.wants_collection = true;
            if self.node.log.progress(self.database).await.is_ok_and(|progress| progress.retention.is_only_loans()) {
                self.close().await;
            }
        }
        if due.contains(&Chore::Compact) && self.merging_through.is_none() && !self.wants_full_merge {
            self.wants_full_merge = true;
            self.fold(true).await;
        } else if due.contains(&Chore::Fold) {
            self.fold(false).await;
        }
    }

    /// If `is_forced`, it publishes a base even without new records.
    async fn fold(&mut self, is_forced: bool) {
        let outcome = self.node.folds.clone().run(self.budget.clone(), self.try_fold(is_forced)).await;
        if !self.report("fold", outcome) {
            self.wants_full_merge = false;
            // What SlateDB holds after a failure is unknown, so the next fold starts from what it stored.
            self.close().await;
        }
    }

    async fn try_fold(&mut self, is_forced: bool) -> Result<(), StorageError> {
        let node = self.node.clone();
        let mut progress = node.log.progress(self.database).await?;
        let is_folded = progress.publication.as_ref().map_or(0, |base| base.lsn.0) >= progress.archived.0;
        if is_folded && !is_forced || progress.retention.is_only_loans() {
            return Ok(());
        }
        let folder = match &mut self.folder {
            Some(folder) => folder,
            closed => {
                if let Some(inherited) = progress.publication.as_ref().filter(|base| base.database != self.database) {
                    inherit::clone_base(&node.bucket, self.database, inherited).await?;
                }
                let folder = closed.insert(Folder::open(node.clone(), self.database).await?);
                // Until that fenced it, another node may have gone on folding, past the end that we knew of.
                progress = node.log.progress(self.database).await?;
                folder
            }
        };
        folder.fold_and_publish(progress).await?;
        let mut goal = Goal::usual(&folder.retired);
        if self.compacting.is_empty() && std::mem::take(&mut self.wants_full_merge) {
            self.merging_through = folder.last_unmerged();
            goal = if self.merging_through.is_some() { goal.and_rewrite_all(&folder.db) } else { goal };
        }
        if self.compacting.is_empty() && (self.merging_through.is_some() || goal.is_due(&folder.db)) {
            let presence = self.compactors.subscribe();
            let compaction = compaction::compact(node.clone(), self.database, folder.db.clone(), goal, presence);
            self.compacting.spawn_on(compaction, &node.compaction_runtime);
        }
        Ok(())
    }

    async fn erase(&mut self) -> Result<(), StorageError> {
        self.close().await;
        self.collecting.shutdown().await;
        self.wants_collection = false;
        let (bucket, folder) = (&self.node.bucket, layout::database(self.database));
        if !bucket.list(&folder).await?.is_empty() {
            tokio::time::sleep(self.node.delays.deletion).await;
            match inherit::leave_ancestors(bucket, self.database).await {
                // An erasure that was cut short has done this, and may have left the manifests unreadable.
                Err(StorageError::SlateDb(error)) if error.kind() == slatedb::ErrorKind::Data => {}
                outcome => outcome?,
            }
            bucket.delete_all(bucket.list(&folder).await?).await?;
        }
        Ok(self.node.log.erased(self.database).await?)
    }

    async fn close(&mut self) {
        self.compacting.shutdown().await;
        // A compactor writes as it stops, and that must not follow an erasure.
        self.compactors.closed().await;
        self.merging_through = None;
        if let Some(folder) = self.folder.take() {
            folder.close().await;
        }
    }

    /// Returns whether it succeeded.
    fn report(&self, verb: &str, outcome: Result<(), StorageError>) -> bool {
        match &outcome {
            Ok(()) | Err(StorageError::Log(LogError::Dropped | LogError::Reassigned | LogError::Evicted)) => {}
            Err(error) => {
                metrics::STORAGE_FAILURES.add(1);
                tracing::warn!(stream = self.database.0, %error, "could not {verb} a database, and will try again");
            }
        }
        outcome.is_ok()
    }
}
