//! Extends the archive: every few seconds, at once when asked, and not at all when nothing has changed.

use std::sync::Arc;
use std::time::Duration;

use tarn_format::{FormatError, Versioned};
use tarn_platform::history::Stretch;
use tarn_platform::log::{Chore, LogError};
use tarn_platform::{Bucket, BucketError, layout, metrics};

use super::restore::newest_sequence;
use super::{Contents, Object};
use crate::service::Node;
use crate::start::StartError;
use crate::state::{Command, State};

const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);

pub(crate) async fn archive_forever(node: Arc<Node>) {
    let mut is_failing = false;
    loop {
        tokio::time::timeout(node.limits.archive_interval, node.archive_wanted.notified()).await.ok();
        loop {
            match archive_once(&node).await {
                Ok(()) => break,
                Err(error @ (StartError::Replaced | StartError::StaleData)) => return node.halt.raise(error),
                Err(error) if !is_failing => tracing::warn!("the log cannot be archived, and keeps trying: {error}"),
                Err(_) => {}
            }
            is_failing = true;
            metrics::ARCHIVE_FAILURES.add(1);
            tokio::time::sleep(node.limits.archive_interval.min(MAX_RETRY_DELAY)).await;
        }
        if std::mem::take(&mut is_failing) {
            tracing::info!("the log is being archived again");
        }
    }
}

/// Checks at start that the log and the archive end together, but for uploads that were left unrecorded.
pub(crate) async fn catch_up(node: &Node) -> Result<(), StartError> {
    let recorded = node.streams.lock().state.archive.sequence;
    let newest = newest_sequence(&node.bucket).await?;
    if newest < recorded {
        return Err(StartError::ArchiveLost { sequence: recorded });
    }
    for sequence in recorded + 1..=newest {
        match adopt(node, sequence).await {
            Err(StartError::Bucket(BucketError::NotFound(_))) => return Err(StartError::StaleData),
            adopted => adopted?,
        }
    }
    Ok(())
}

/// Uploads what a stopping replica knows to be committed, without telling raft. A leader adopts it later.
pub(crate) async fn flush(bucket: &Bucket, mut state: State) -> Result<(), BucketError> {
    while !state.is_archived() {
        let (contents, object) = state.cut().encode();
        let path = layout::ARCHIVE.object(contents.sequence);
        match bucket.create(&path, object).await {
            Err(BucketError::AlreadyExists(_)) => {}
            outcome => return outcome,
        }
        let found = Contents::decode(&bucket.get(&path).await?)?;
        if found.incarnation != contents.incarnation || found.through_index >= contents.through_index {
            break;
        }
        state.apply(Command::Archived(found)).ok();
    }
    Ok(())
}

async fn archive_once(node: &Node) -> Result<(), StartError> {
    loop {
        let cut = node.streams.lock().state.cut();
        if cut.streams.is_empty() {
            return Ok(());
        }
        let (contents, object) = cut.encode();
        let size_bytes = object.len() as u64;
        match node.bucket.create(&layout::ARCHIVE.object(contents.sequence), object).await {
            Ok(()) => {
                metrics::ARCHIVED_BYTES.add(size_bytes);
                return Ok(record(node, contents).await?);
            }
            Err(BucketError::AlreadyExists(_)) => adopt(node, contents.sequence).await?,
            Err(error) => return Err(error.into()),
        }
    }
}

/// Accepts an object that is already there, if it is an upload of this log's whose success was never recorded.
async fn adopt(node: &Node, sequence: u64) -> Result<(), StartError> {
    let object = node.bucket.get(&layout::ARCHIVE.object(sequence)).await?;
    let contents = Contents::decode(&object).map_err(BucketError::from)?;
    let state = node.streams.lock().state.clone();
    if contents.incarnation != state.archive.incarnation {
        return Err(StartError::Replaced);
    }
    if contents.sequence != sequence || !is_part_of(&state, &contents, &object).map_err(BucketError::from)? {
        return Err(StartError::StaleData);
    }
    Ok(record(node, contents).await?)
}

/// A second process on a copy of the log would write objects with our incarnation, but not with our records.
fn is_part_of(state: &State, contents: &Contents, object: &[u8]) -> Result<bool, FormatError> {
    let changed = state.cut().streams;
    for (&database, stream) in &contents.streams {
        let mut stored = Vec::new();
        for extent in stream.extents.iter().filter(|extent| extent.object == Object::Archive(contents.sequence)) {
            let bytes = object.get(extent.offset as usize..(extent.offset + extent.size_bytes) as usize);
            stored.extend(Stretch::unseal(bytes.unwrap_or_default())?.records);
        }
        let ours = state.unarchived(database, state.unarchived_after(database)).take(stored.len());
        if !changed.contains_key(&database) || !ours.eq(&stored) {
            return Ok(false);
        }
    }
    Ok(contents.through_index <= state.applied_index)
}

async fn record(node: &Node, contents: Contents) -> Result<(), LogError> {
    let newly_published: Vec<_> = {
        let archive = &node.streams.lock().state.archive;
        let streams = contents.streams.iter();
        let published =
            streams.filter(|(database, stream)| stream.head.generation() > archive.head(**database).generation());
        published.map(|(database, _)| *database).collect()
    };
    node.propose(Command::Archived(contents)).await?;
    newly_published.into_iter().for_each(|database| node.ask_for(database, Chore::Collect));
    Ok(())
}
