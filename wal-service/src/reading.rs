//! Finds records wherever they are: in memory, the archive, a database's own history, or the stream it branched from.

use futures::future::try_join_all;
use tarn_format::{DatabaseId, Lsn, Record};
use tarn_platform::log::LogError;
use tarn_platform::{BucketError, history};

use crate::archive::Extent;
use crate::service::Node;

/// The most archive objects that one read fetches, all at once.
const MAX_EXTENTS_PER_READ: usize = 32;

impl Node {
    /// A read never passes from inherited records to the stream's own.
    pub(crate) async fn read(
        &self,
        database: DatabaseId,
        after: Lsn,
        max_bytes: usize,
    ) -> Result<Vec<Record>, LogError> {
        let (mut owner, mut through) = (database, Lsn(u64::MAX));
        for &(parent, shared) in &self.streams.lock().state.lineage(database).ancestors {
            if after < shared {
                (owner, through) = (parent, shared);
            }
        }
        let mut records = self.read_own(owner, after, through, max_bytes).await?;
        records.truncate((through.0 - after.0).try_into().unwrap_or(usize::MAX));
        Ok(records)
    }

    async fn read_own(
        &self,
        database: DatabaseId,
        after: Lsn,
        through: Lsn,
        max_bytes: usize,
    ) -> Result<Vec<Record>, LogError> {
        let extents = {
            let state = &self.streams.lock().state;
            state.head(database).check_kept()?;
            if after >= state.unarchived_after(database) {
                let records = state.unarchived(database, after).cloned();
                return Ok(take_bytes(records, max_bytes, |record| record.bytes().len()).collect());
            }
            let extents = state.extents_after(database, after).copied().take(MAX_EXTENTS_PER_READ);
            take_bytes(extents, max_bytes, |extent| extent.size_bytes as usize).collect()
        };
        if let Some(records) = self.read_extents(extents, after).await? {
            return Ok(records);
        }
        if let Some(records) = history::read(&self.bucket, database, after, through, max_bytes).await? {
            return Ok(records);
        }
        match self.streams.lock().state.head(database).folded() {
            folded if folded > after => Err(LogError::Trimmed { folded }),
            _ => Err(LogError::Unavailable(format!(
                "the bucket has lost record {} of database {database}",
                after.next()
            ))),
        }
    }

    /// `None` if they have left the archive.
    async fn read_extents(&self, extents: Vec<Extent>, after: Lsn) -> Result<Option<Vec<Record>>, BucketError> {
        if extents.first().is_none_or(|first| first.previous > after) {
            return Ok(None);
        }
        match try_join_all(extents.into_iter().map(|extent| extent.read(&self.bucket))).await {
            Err(BucketError::NotFound(_)) => Ok(None),
            read => Ok(Some(read?.into_iter().flat_map(|stretch| stretch.into_records_after(after)).collect())),
        }
    }

    /// A binary search, as commit times rise with the LSN.
    pub(crate) async fn find_commit(&self, database: DatabaseId, at_us: i64) -> Result<Lsn, LogError> {
        let (mut low, mut high) = self.streams.lock().state.head(database).bracket(at_us)?;
        while low < high {
            let middle = Lsn(low.0.midpoint(high.0));
            let records = self.read(database, middle, 1).await?;
            match records.partition_point(|record| record.commit_time_us() <= at_us) {
                0 => high = middle,
                count if count < records.len() => return Ok(Lsn(middle.0 + count as u64)),
                count => low = Lsn(middle.0 + count as u64),
            }
        }
        Ok(low)
    }
}

/// The items up to and including the one that fills `max_bytes`.
pub(crate) fn take_bytes<T>(
    items: impl Iterator<Item = T>,
    max_bytes: usize,
    size: impl Fn(&T) -> usize,
) -> impl Iterator<Item = T> {
    let mut room_bytes = max_bytes.max(1);
    items.take_while(move |item| {
        let had_room = room_bytes > 0;
        room_bytes = room_bytes.saturating_sub(size(item));
        had_room
    })
}
