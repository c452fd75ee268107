//! Control's stream: opened like any database, as a base plus the log after it.

use std::collections::BTreeMap;
use std::sync::Arc;

use tarn_format::{DatabaseId, Direction, Epoch, FormatError, Item, KeyRange, Lsn, StorageId, Versioned};
use tarn_platform::cluster::Seat;
use tarn_platform::control::ControlError;
use tarn_platform::log::{Append, LogError};
use tarn_platform::{Bases, BucketError, Clock, LogUpkeep};

use crate::entry::{Edits, Entry};

const DATABASE: DatabaseId = DatabaseId::CONTROL;
const READ_BYTES: usize = 8 << 20;
const SCAN_ENTRIES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Bucket(#[from] BucketError),
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error(transparent)]
    Control(#[from] ControlError),
}

pub(crate) struct Stream {
    log: Arc<dyn LogUpkeep>,
    clock: Clock,
    epoch: Epoch,
    last: Lsn,
    /// Once a write's outcome is unknown, the next could be mistaken for its retry, so there is no next.
    failure: Option<ControlError>,
}

impl Stream {
    pub(crate) async fn open(
        log: Arc<dyn LogUpkeep>,
        bases: &dyn Bases,
        clock: Clock,
    ) -> Result<(Self, Vec<Entry>), OpenError> {
        let claim = log.claim(DATABASE, Seat::Control).await?;
        let (mut entries, mut last) = (BTreeMap::new(), Lsn(0));
        if let Some(publication) = &claim.publication {
            let base = bases.open(publication).await?;
            let mut scan = base.scan(KeyRange::of(StorageId::CATALOG), Direction::Forward).await?;
            while let batch = scan.next_batch(SCAN_ENTRIES).await?
                && !batch.is_empty()
            {
                for (key, value) in batch {
                    entries.insert(key.to_vec(), Entry::unseal(&value)?);
                }
            }
            last = publication.lsn;
        }
        while last < claim.last_lsn {
            for record in log.read(DATABASE, last, READ_BYTES).await? {
                for item in record.items() {
                    match item {
                        Item::Put { key, value } => entries.insert(key.to_vec(), Entry::unseal(value)?),
                        Item::Delete { key } => entries.remove(key),
                        _ => return Err(FormatError::Damaged { what: "a record of the control service" }.into()),
                    };
                }
                last = last.next();
            }
        }
        log.pin(DATABASE, claim.epoch, Vec::new()).await?;
        Ok((Self { log, clock, epoch: claim.epoch, last, failure: None }, entries.into_values().collect()))
    }

    pub(crate) async fn write(&mut self, edits: Edits) -> Result<(), ControlError> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.log.check_writable()?;
        let records = vec![edits.encode().finish(self.clock.wall_us())];
        let outcome = self.log.append(Append {
            share: Default::default(),
            database: DATABASE,
            epoch: self.epoch,
            previous: self.last,
            records,
        });
        outcome.await.map_err(|error| self.fail(error))?;
        self.last = self.last.next();
        Ok(())
    }

    pub(crate) fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// For when memory may have fallen behind the log.
    pub(crate) fn fail(&mut self, error: LogError) -> ControlError {
        self.failure.insert(error.into()).clone()
    }

    /// Ends the streams of databases that a durable record has dropped.
    pub(crate) async fn finish_drops(&mut self, dropped: Vec<DatabaseId>) -> Result<(), ControlError> {
        if dropped.is_empty() {
            return Ok(());
        }
        for database in &dropped {
            self.log.drop_stream(*database).await?;
        }
        self.write(Edits { deletes: dropped.into_iter().map(Entry::Dropping).collect(), ..Edits::default() }).await
    }
}
