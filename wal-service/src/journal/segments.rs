//! Keeps fully written segments ready ahead of the journal, by renaming released ones where it can.
//!
//! The files present always have consecutive numbers, also after a crash, so a gap is damage.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;

use super::JournalError;
use crate::Halt;
use crate::disk::{Disk, create_whole};

const MAX_SPARES: u64 = 12;
const FULL_DISK_RETRY: Duration = Duration::from_millis(500);

/// What the journal and its supplier tell each other.
#[derive(Clone, Debug)]
pub(crate) struct Supply {
    pub needed_from: u64,
    pub writing: u64,
    pub last_ready: u64,
    /// Set while there is no spare and no room for one. What is left of the current segment is then kept for the
    /// entries that free others.
    pub disk_full: Option<String>,
}

pub(super) fn name(number: u64) -> String {
    format!("{number:020}.log")
}

pub(crate) async fn segment_numbers(disk: &dyn Disk) -> io::Result<Vec<u64>> {
    let names = disk.list().await?;
    let mut numbers: Vec<u64> = names.iter().filter_map(|name| name.strip_suffix(".log")?.parse().ok()).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

pub(super) async fn list_or_create(disk: &dyn Disk, segment_bytes: usize) -> Result<RangeInclusive<u64>, JournalError> {
    // A killed process may have left a rename that is visible but not durable.
    disk.sync_names().await?;
    let numbers = segment_numbers(disk).await?;
    if let Some(pair) = numbers.windows(2).find(|pair| pair[0] + 1 != pair[1]) {
        return Err(JournalError::Damaged(format!("file {} is missing", name(pair[0] + 1))));
    }
    if let (Some(&first), Some(&last)) = (numbers.first(), numbers.last()) {
        return Ok(first..=last);
    }
    create_whole(disk, &name(1), vec![0; segment_bytes]).await?;
    Ok(1..=1)
}

pub(super) fn keep_supplied(
    disk: Arc<dyn Disk>,
    segment_bytes: usize,
    present: RangeInclusive<u64>,
    writing: u64,
    halt: &Halt,
) -> Arc<watch::Sender<Supply>> {
    let (first, last_ready) = present.into_inner();
    let supply = Arc::new(watch::Sender::new(Supply { needed_from: first, writing, last_ready, disk_full: None }));
    let (mut supplier, failure) = (Supplier { disk, segment_bytes, first, supply: supply.clone() }, halt.clone());
    halt.spawn_on(&Handle::current(), async move {
        let Err(error) = supplier.run().await;
        failure.raise(JournalError::Io(error));
    });
    supply
}

struct Supplier {
    disk: Arc<dyn Disk>,
    segment_bytes: usize,
    first: u64,
    supply: Arc<watch::Sender<Supply>>,
}

impl Supplier {
    async fn run(&mut self) -> io::Result<std::convert::Infallible> {
        let mut changes = self.supply.subscribe();
        loop {
            let supply = changes.borrow_and_update().clone();
            let (spares, next) = (supply.last_ready.saturating_sub(supply.writing), name(supply.last_ready + 1));
            if self.first < supply.needed_from {
                let is_recycled = spares < MAX_SPARES;
                match is_recycled {
                    true => self.disk.rename(&name(self.first), &next).await?,
                    false => self.disk.remove(&name(self.first)).await?,
                }
                self.disk.sync_names().await?;
                self.first += 1;
                if is_recycled {
                    self.add_spare();
                }
            } else if spares == 0 {
                match create_whole(&*self.disk, &next, vec![0; self.segment_bytes]).await {
                    Ok(()) => self.add_spare(),
                    Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                        if supply.disk_full.is_none() {
                            tracing::error!(
                                "the log's disk is full, so writes are refused until there is room: {error}"
                            );
                            self.supply.send_modify(|supply| supply.disk_full = Some(error.to_string()));
                        }
                        tokio::time::timeout(FULL_DISK_RETRY, changes.changed()).await.ok();
                    }
                    Err(error) => return Err(error),
                }
            } else {
                changes.changed().await.ok();
            }
        }
    }

    fn add_spare(&self) {
        self.supply.send_modify(|supply| {
            supply.last_ready += 1;
            if supply.disk_full.take().is_some() {
                tracing::info!("the log has room again");
            }
        });
    }
}
