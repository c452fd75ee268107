//! Reads the archive to its end, and closes it to the incarnation that wrote it.

use tarn_platform::{Bucket, BucketError, layout};

use super::{ArchiveIndex, Contents, Cut};
use crate::lanes;
use crate::start::StartError;

/// Returns the index of an archive whose last object is this incarnation's fence.
pub(crate) async fn take_over(bucket: &Bucket, incarnation: u64) -> Result<ArchiveIndex, StartError> {
    loop {
        let stored_index = newest_index(bucket).await?;
        let attempt = read_and_fence(bucket, stored_index, incarnation).await;
        // An old incarnation that is still running deletes objects only after it has stored a newer index. Such a
        // deletion would look like the archive's end, or like a loss.
        if newest_index(bucket).await? == stored_index {
            return attempt;
        }
    }
}

async fn read_and_fence(
    bucket: &Bucket,
    stored_index: Option<u64>,
    incarnation: u64,
) -> Result<ArchiveIndex, StartError> {
    let mut index = match stored_index {
        Some(sequence) => bucket.get_sealed(&layout::ARCHIVE_INDEXES.object(sequence)).await?,
        None => ArchiveIndex::default(),
    };
    loop {
        for sequence in index.sequence + 1..=newest_sequence(bucket).await? {
            let contents = match bucket.get(&layout::ARCHIVE.object(sequence)).await {
                Err(BucketError::NotFound(_)) => None,
                object => Some(Contents::decode(&object?).map_err(BucketError::from)?),
            };
            index
                .add(&contents.filter(|found| found.sequence == sequence).ok_or(StartError::ArchiveLost { sequence })?);
        }
        if index.incarnation > incarnation {
            return Err(StartError::Replaced);
        }
        if index.incarnation == incarnation {
            return Ok(index);
        }
        let streams = lanes::gather_leftovers(bucket, &index).await?;
        let (fence, object) = Cut { incarnation, sequence: index.sequence + 1, through_index: 0, streams }.encode();
        match bucket.create(&layout::ARCHIVE.object(fence.sequence), object).await {
            // Either way there is one more object to read.
            Ok(()) | Err(BucketError::AlreadyExists(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// The last archive object that was ever written, or 0.
pub(super) async fn newest_sequence(bucket: &Bucket) -> Result<u64, BucketError> {
    let newest_object = bucket.list_series(layout::ARCHIVE).await?.pop();
    Ok(newest_object.max(newest_index(bucket).await?).unwrap_or(0))
}

async fn newest_index(bucket: &Bucket) -> Result<Option<u64>, BucketError> {
    Ok(bucket.list_series(layout::ARCHIVE_INDEXES).await?.pop())
}
