//! The log's periodic work: asking for folds, and letting go of what is safe elsewhere. Idle, it makes no request.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;
use parking_lot::Mutex;
use tarn_format::DatabaseId;
use tarn_platform::log::Chore;
use tokio::sync::watch;

use crate::journal::Supply;
use crate::raft::{self, Raft};
use crate::service::Node;
use crate::state::{Command, Life};
use crate::streams::Streams;
use crate::{Halt, lanes};

/// A start from the bucket alone reads at most about this many archive objects.
const OBJECTS_PER_INDEX: u64 = 32;

/// Nothing is remembered across restarts, so a chore is asked for until the state shows it done.
pub(crate) async fn ask_for_chores_forever(node: Arc<Node>) {
    let mut unfolded_since: HashMap<DatabaseId, Duration> = HashMap::new();
    loop {
        tokio::time::sleep(node.limits.archive_interval).await;
        let (now, streams) = (node.clock.monotonic(), node.streams.lock());
        let mut earlier = std::mem::take(&mut unfolded_since);
        for (&database, stream) in &streams.state.archive.streams {
            if stream.head.life == Life::Dropped && streams.state.head(database).life == Life::Dropped {
                node.ask_for(database, Chore::Erase);
                continue;
            }
            if streams.state.head(database).past.awaits_collection(stream.head.past.releases) {
                node.ask_for(database, Chore::Collect);
            }
            if !stream.extents.is_empty() && streams.state.head(database).folded() < stream.head.last {
                let since = earlier.remove(&database).unwrap_or(now);
                if now - since >= node.limits.fold_after
                    || streams.unfolded_bytes(database) >= node.limits.fold_after_bytes
                {
                    node.ask_for(database, Chore::Fold);
                } else {
                    unfolded_since.insert(database, since);
                }
            }
        }
    }
}

/// Moves every stream's restore window along.
pub(crate) async fn expire_forever(node: Arc<Node>) {
    loop {
        tokio::time::sleep(node.limits.archive_interval).await;
        let now_us = node.clock.wall_us();
        let due: Vec<_> = {
            let state = &node.streams.lock().state;
            let due = state.archive.streams.iter().filter(|(_, stream)| stream.head.expired_bases(now_us) > 0);
            due.map(|(&database, _)| Command::Expire { database, now_us }).collect()
        };
        if !due.is_empty()
            && node.obstacle().is_none()
            && let Err(error) = node.propose_all(due).await
        {
            tracing::debug!("no history expired: {error}");
        }
    }
}

/// Frees the journal's segments as their entries reach the archive. Followers do this too.
pub(crate) async fn purge_forever(
    raft: Raft,
    streams: Arc<Mutex<Streams>>,
    supply: watch::Receiver<Supply>,
    halt: Halt,
) {
    let (mut progressed, mut purged_through) = (streams.lock().progressed.subscribe(), None);
    while progressed.changed().await.is_ok() {
        let supply = supply.borrow().clone();
        let (applied_index, archived_index) = {
            let state = &streams.lock().state;
            // When nothing is unarchived, the entries since the last object changed no stream.
            (state.applied_index, if state.is_archived() { state.applied_index } else { state.archive.through_index })
        };
        if supply.needed_from < supply.writing && Some(archived_index) > purged_through {
            if let Err(error) = raft::purge(&raft, applied_index, archived_index).await {
                return halt.raise(error);
            }
            purged_through = Some(archived_index);
        }
    }
}

/// Deletes archive objects whose records are all in bases.
pub(crate) async fn sweep_forever(node: Arc<Node>) {
    let mut swept_at = match node.bucket.list_series(tarn_platform::layout::ARCHIVE_INDEXES).await {
        Ok(mut indexes) => indexes.pop().unwrap_or(0),
        Err(_) => 0,
    };
    loop {
        tokio::time::sleep(node.limits.archive_interval).await;
        let index = {
            let archive = &node.streams.lock().state.archive;
            let new_objects = archive.sequence.saturating_sub(swept_at);
            (new_objects >= OBJECTS_PER_INDEX || new_objects > 0 && archive.is_all_folded()).then(|| archive.clone())
        };
        let Some(index) = index.filter(|_| node.tenure.is_valid()) else { continue };
        match index.store_and_sweep(&node.bucket).err_into().and_then(|()| lanes::sweep(&node)).await {
            Ok(()) => swept_at = index.sequence,
            Err(error) => tracing::debug!("the archive was not swept: {error}"),
        }
    }
}
