//! Tests of the whole service, on a simulated disk and a bucket that can fail.

mod bucket;
mod crashes;
mod faulty_store;
mod simulated_disk;
mod streams;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use parking_lot::Mutex;
use tarn_format::{DatabaseId, Epoch, Item, Lsn, Record, RecordBuilder};
use tarn_platform::cluster::Seat;
use tarn_platform::log::{Append, LogError};
use tarn_platform::{Bucket, Clock, Log};
use tokio::runtime::Handle;

use crate::raft::{LogStore, Machine, Types};
use crate::streams::Streams;
use crate::{Disk, Halt, Limits, LocalDisk, Setup, StartError, WalService};
use simulated_disk::SimulatedDisk;

const DATABASE: DatabaseId = DatabaseId(1);
const SEGMENT_BYTES: usize = 32 << 10;
const NEVER: Duration = Duration::from_secs(3600);
const OFTEN: Duration = Duration::from_millis(5);

/// Small files, and nothing that happens by itself.
fn limits() -> Limits {
    Limits {
        segment_bytes: SEGMENT_BYTES,
        archive_interval: NEVER,
        heartbeat_interval: NEVER,
        tenure: NEVER,
        takeover_after: Duration::ZERO,
        ..Limits::default()
    }
}

fn setup(disk: &SimulatedDisk, bucket: &Bucket) -> Setup {
    let (disk, bucket) = (Arc::new(disk.clone()), bucket.clone());
    Setup { disk, bucket, clock: Clock::manual(), limits: limits(), background: Handle::current() }
}

async fn start(disk: &SimulatedDisk, bucket: &Bucket) -> Result<WalService, StartError> {
    WalService::start(setup(disk, bucket)).await
}

fn record(number: u64, value_bytes: usize) -> Record {
    let mut builder = RecordBuilder::default();
    builder.push(Item::Put { key: &number.to_be_bytes(), value: &vec![number as u8 | 1; value_bytes] });
    builder.finish(number as i64)
}

/// Owns a database, and remembers what the log has acknowledged.
struct Writer {
    epoch: Epoch,
    records: Vec<Record>,
}

impl Writer {
    async fn claim(log: &WalService) -> Result<Self, LogError> {
        let claim = log.claim(DATABASE, Seat::Control).await?;
        let mut records = Vec::new();
        while (records.len() as u64) < claim.last_lsn.0 {
            records.extend(log.read(DATABASE, Lsn(records.len() as u64), 20_000).await?);
        }
        assert_eq!(log.read(DATABASE, claim.last_lsn, 1).await?, []);
        Ok(Self { epoch: claim.epoch, records })
    }

    fn next(&self, value_bytes: usize) -> Append {
        let previous = Lsn(self.records.len() as u64);
        Append {
            share: Default::default(),
            database: DATABASE,
            epoch: self.epoch,
            previous,
            records: vec![record(previous.next().0, value_bytes)],
        }
    }

    async fn commit(&mut self, log: &WalService, value_bytes: usize) -> Result<(), LogError> {
        let append = self.next(value_bytes);
        log.append(append.clone()).await?;
        self.records.extend(append.records);
        Ok(())
    }
}

/// A new log with some records of 100 bytes.
async fn written(setup: Setup, count: usize) -> (WalService, Writer) {
    let log = WalService::start(setup).await.unwrap();
    let mut writer = Writer::claim(&log).await.unwrap();
    for _ in 0..count {
        writer.commit(&log, 100).await.unwrap();
    }
    (log, writer)
}

async fn assert_holds(log: Result<WalService, StartError>, writer: &Writer) {
    assert_eq!(Writer::claim(&log.unwrap()).await.unwrap().records, writer.records);
}

/// Lets every task that can run do so: on the simulated disk, nothing waits for another thread.
async fn settle() {
    for _ in 0..2000 {
        tokio::task::yield_now().await;
    }
}

async fn is_stuck(future: impl Future + Unpin) -> bool {
    settle().await;
    future.now_or_never().is_none()
}

struct OnSimulatedDisk;

impl StoreBuilder<Types, LogStore, Machine> for OnSimulatedDisk {
    async fn build(&self) -> Result<((), LogStore, Machine), StorageError<Types>> {
        let store =
            LogStore::open(Arc::new(SimulatedDisk::default()), 1, SEGMENT_BYTES, &Halt::default()).await.unwrap();
        Ok(((), store.clone(), Machine::new(Arc::new(Mutex::new(Streams::new(u64::MAX))), store)))
    }
}

#[tokio::test]
async fn storage_passes_the_openraft_suite() {
    Suite::test_all(OnSimulatedDisk).await.unwrap();
}

#[tokio::test]
async fn real_files_come_back_with_and_without_io_uring() {
    let (folder, bucket) = (tempfile::tempdir().unwrap(), Bucket::in_memory());
    let mut committed = Vec::new();
    for uses_ring in [true, false, true] {
        let disk = LocalDisk::new(folder.path()).unwrap();
        let disk: Arc<dyn Disk> = Arc::new(if uses_ring { disk } else { disk.without_io_uring() });
        let (log, mut writer) = written(Setup { disk, ..setup(&SimulatedDisk::default(), &bucket) }, 0).await;
        assert_eq!(writer.records, committed);
        for value_bytes in [0, 4000, 100_000, 7] {
            writer.commit(&log, value_bytes).await.unwrap();
        }
        committed = writer.records;
        // A file that is still being prepared must not appear behind the next log's back.
        log.node.supply.clone().wait_for(|supply| supply.last_ready > supply.writing).await.unwrap();
    }
}
