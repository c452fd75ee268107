//! A durable sequence of byte strings, in numbered files of one size.
//!
//! A payload is written as one or more batches, each synced before the next starts. So at most one batch is ever
//! torn, and it is the last: a bad batch with a good one anywhere after it is damage. Segments are filled to the last
//! block, and are written in full beforehand, so that a sync never has to wait for the file system's metadata.

mod batch;
mod recovery;
mod segments;

use std::io;
use std::sync::Arc;

use tarn_format::FormatError;
use tarn_platform::metrics;
use tokio::sync::watch;

use crate::Halt;
use crate::disk::{Disk, DiskFile};
use batch::{Batch, Position};
pub(crate) use segments::{Supply, segment_numbers};

const MAX_BATCH_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("the log's disk failed: {0}")]
    Io(#[from] io::Error),
    #[error("the log is damaged: {0}")]
    Damaged(String),
    #[error(transparent)]
    Format(#[from] FormatError),
}

pub(crate) struct Journal {
    disk: Arc<dyn Disk>,
    salt: u128,
    segment_bytes: usize,
    end: Position,
    /// The segment that `end` is in, once it has been written to.
    file: Option<Box<dyn DiskFile>>,
    supply: Arc<watch::Sender<Supply>>,
    blocks: Vec<u8>,
}

impl Journal {
    /// Passes every whole payload to `replay`, with the segment it starts in.
    ///
    /// `salt` goes into every checksum, so that neither another log's files nor a row's contents can pass for a batch.
    pub(crate) async fn open(
        disk: Arc<dyn Disk>,
        salt: u128,
        segment_bytes: usize,
        halt: &Halt,
        replay: impl FnMut(u64, &[u8]) -> Result<(), JournalError>,
    ) -> Result<Self, JournalError> {
        let numbers = segments::list_or_create(&*disk, segment_bytes).await?;
        let end = recovery::scan(&*disk, salt, segment_bytes, numbers.clone(), replay).await?;
        let supply = segments::keep_supplied(disk.clone(), segment_bytes, numbers, end.segment, halt);
        Ok(Self { disk, salt, segment_bytes, end, file: None, supply, blocks: Vec::new() })
    }

    /// Returns the segment that the payload starts in, once all of it is durable. After an error the disk's contents
    /// are unknown, and the journal must not be used again.
    pub(crate) async fn append(&mut self, payload: &[u8]) -> io::Result<u64> {
        let (first_segment, mut rest) = (self.end.segment, payload);
        loop {
            let room_bytes = (self.segment_bytes - self.end.offset).min(MAX_BATCH_BYTES) - batch::HEADER_BYTES;
            let is_first = rest.len() == payload.len();
            let fragment;
            (fragment, rest) = rest.split_at(rest.len().min(room_bytes));
            self.write(Batch { is_first, is_last: rest.is_empty(), fragment }).await?;
            if rest.is_empty() {
                return Ok(first_segment);
            }
        }
    }

    /// Lets the segments before this one be used again.
    pub(crate) fn release_before(&self, segment: u64) {
        assert!(segment <= self.end.segment, "segment {segment} has not been written");
        self.supply.send_modify(|supply| supply.needed_from = supply.needed_from.max(segment));
    }

    pub(crate) fn supply(&self) -> watch::Receiver<Supply> {
        self.supply.subscribe()
    }

    async fn write(&mut self, batch: Batch<'_>) -> io::Result<()> {
        let mut file = match self.file.take() {
            Some(file) => file,
            None => {
                let segment = self.end.segment;
                self.supply.send_modify(|supply| supply.writing = segment);
                self.supply.subscribe().wait_for(|supply| supply.last_ready >= segment).await.ok();
                self.disk.open(&segments::name(segment)).await?
            }
        };
        batch.encode(self.salt, self.end, &mut self.blocks);
        file.write_and_sync(self.end.offset as u64, &self.blocks).await?;
        metrics::LOG_SYNCS.add(1);
        metrics::LOG_WRITTEN_BYTES.add(self.blocks.len() as u64);
        self.end = self.end.advance(self.blocks.len(), self.segment_bytes);
        self.file = (self.end.offset > 0).then_some(file);
        Ok(())
    }
}
