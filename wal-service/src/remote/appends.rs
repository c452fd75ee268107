//! Sends a process's appends in order, one batch at a time: whatever is queued while one is on its way is the next.

use std::sync::Arc;

use tarn_platform::log::LogError;
use tokio::sync::mpsc;

use super::APPEND;
use super::client::{Reply, Shared};
use crate::appender::{Batches, Queued};

pub(super) async fn append_forever(client: Arc<Shared>, queue: mpsc::UnboundedReceiver<Queued>) {
    let mut batches = Batches::new(queue);
    while batches.arrival().await {
        let (appends, replies): (Vec<_>, Vec<_>) =
            batches.take().into_iter().map(|queued| (queued.append, queued.reply)).unzip();
        let Reply { outcome, is_repeated } = client.call_on(|leader| &leader.appends, APPEND, appends).await;
        let outcomes = outcome.unwrap_or_else(|error| vec![Err(error); replies.len()]);
        for (reply, outcome) in replies.into_iter().zip(outcomes) {
            // A refusal of the second attempt says nothing of the first.
            let unknown = |error: LogError| if is_repeated { LogError::Unavailable(error.to_string()) } else { error };
            reply.send(outcome.map_err(unknown)).ok();
        }
    }
}
