//! Sorted runs in the bucket: written once by a large transaction, read in place until a base holds them.

use std::ops::Range;

use tarn_format::run::{Block, RunBuilder, RunIndex, TRAILER_BYTES, Write};
use tarn_format::{DatabaseId, FormatError, RunId, Versioned};

use crate::{Bucket, BucketError, ObjectPath, layout};

/// How many blocks a sequential reader asks for at once: about a megabyte.
pub const BLOCKS_PER_READ: usize = 64;

/// An open run. All its keys belong to one storage id.
#[derive(Debug)]
pub struct Run {
    pub id: RunId,
    pub index: RunIndex,
    bucket: Bucket,
    path: ObjectPath,
}

impl Run {
    /// Returns once the run is durable, or with `None` if it would be empty.
    pub async fn create(
        bucket: &Bucket,
        database: DatabaseId,
        id: RunId,
        writes: RunBuilder,
    ) -> Result<Option<Self>, BucketError> {
        let Some((file, index)) = writes.finish() else { return Ok(None) };
        let path = layout::run(database, id);
        bucket.put(&path, file).await?;
        Ok(Some(Self { id, index, bucket: bucket.clone(), path }))
    }

    pub async fn open(bucket: &Bucket, database: DatabaseId, id: RunId) -> Result<Self, BucketError> {
        let path = layout::run(database, id);
        let size = bucket.size(&path).await?;
        let trailer_at = size.checked_sub(TRAILER_BYTES).ok_or(FormatError::Damaged { what: RunIndex::WHAT })?;
        let trailer = bucket.get_range(&path, trailer_at..size).await?;
        let index = RunIndex::unseal(&bucket.get_range(&path, RunIndex::locate(size, &trailer)?).await?)?;
        Ok(Self { id, index, bucket: bucket.clone(), path })
    }

    pub async fn read(&self, blocks: Range<usize>) -> Result<Vec<Block>, BucketError> {
        let bytes = self.bucket.get_range(&self.path, self.index.extent(blocks.clone())).await?;
        Ok(self.index.decode(blocks, &bytes)?)
    }

    /// The block numbers of the whole run, in groups that suit [`Run::read`].
    pub fn reads(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let count = self.index.block_count();
        (0..count).step_by(BLOCKS_PER_READ).map(move |first| first..count.min(first + BLOCKS_PER_READ))
    }

    /// What a committed run's block does to the database: each key's last write, in key order.
    pub fn final_writes(block: &Block) -> impl Iterator<Item = Write<'_>> {
        block.writes_before(0..block.len(), u32::MAX)
    }

    pub async fn delete(&self) -> Result<(), BucketError> {
        self.bucket.delete(&self.path).await
    }
}
