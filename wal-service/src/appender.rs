//! Group commit: whatever is queued when raft is free becomes one entry. There is no timer.

use std::sync::Arc;

use tarn_platform::log::{Append, LogError};
use tarn_platform::metrics;
use tokio::sync::{mpsc, oneshot};

use crate::raft;
use crate::service::Node;
use crate::state::Command;

/// An entry ends with the append that takes it past this size.
const ENTRY_BYTES: usize = 8 << 20;
/// This much is archived without waiting for the interval.
const EAGER_ARCHIVE_BYTES: u64 = 16 << 20;

pub(crate) struct Queued {
    pub append: Append,
    /// Dropped unanswered if the outcome is unknown.
    pub reply: oneshot::Sender<Result<(), LogError>>,
}

pub(crate) async fn append_forever(node: Arc<Node>, mut queue: mpsc::UnboundedReceiver<Queued>) {
    while let Some(first) = queue.recv().await {
        wait_for_room(&node).await;
        let (mut commands, mut replies, mut entry_bytes) = (Vec::new(), Vec::new(), 0);
        let mut next = Some(first);
        while let Some(Queued { append, reply }) = next {
            entry_bytes += append.records.iter().map(|record| record.bytes().len()).sum::<usize>();
            metrics::LOG_RECORDS.add(append.records.len() as u64);
            commands.push(Command::Append(append));
            replies.push(reply);
            next = if entry_bytes < ENTRY_BYTES { queue.try_recv().ok() } else { None };
        }
        let outcomes = match raft::propose(&node.raft, commands).await {
            Ok(outcomes) => outcomes,
            Err(error) => return node.halt.raise(error),
        };
        for (reply, outcome) in replies.into_iter().zip(outcomes) {
            reply.send(outcome.map(drop)).ok();
        }
        if node.streams.lock().state.unarchived_bytes >= EAGER_ARCHIVE_BYTES.min(node.limits.max_unarchived_bytes) {
            node.archive_wanted.notify_one();
        }
    }
}

async fn wait_for_room(node: &Node) {
    if node.obstacle().is_none() {
        return;
    }
    let (mut progressed, mut supply) = (node.progressed.subscribe(), node.supply.clone());
    while node.obstacle().is_some() {
        tokio::select! {
            biased;
            _ = progressed.changed() => {}
            Ok(()) = supply.changed() => {}
        }
    }
}
