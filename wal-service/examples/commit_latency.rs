//! Times an append from another thread to its acknowledgement, beside a bare synced write to the same disk.
//!
//! `cargo run --release -p tarn-wal --example commit_latency [FOLDER]`

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tarn_format::{DatabaseId, Item, Lsn, RecordBuilder};
use tarn_platform::cluster::Seat;
use tarn_platform::log::Append;
use tarn_platform::runtime::{Priority, ServiceThread};
use tarn_platform::{Bucket, Clock, Log};
use tarn_wal::{Disk, Limits, LocalDisk, Setup, WalService};

const WRITES: u64 = 10_000;
const RECORD_BYTES: usize = 500;
const FILE_BLOCKS: u64 = 2048;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let parent = std::env::args_os().nth(1).map_or_else(std::env::temp_dir, Into::into);
    for (method, uses_ring) in [("io_uring", true), ("plain", false)] {
        let folder = tempfile::tempdir_in(&parent)?;
        let disk = LocalDisk::new(folder.path())?;
        let disk = Arc::new(if uses_ring { disk } else { disk.without_io_uring() });
        report(method, "synced write", bare_writes(&*disk).await?);
        report(method, "commit", commits(disk).await?);
    }
    Ok(())
}

async fn bare_writes(disk: &dyn Disk) -> Result<Vec<Duration>, Box<dyn Error>> {
    disk.create("bare", vec![0; FILE_BLOCKS as usize * 4096]).await?;
    let (mut file, mut times) = (disk.open("bare").await?, Vec::new());
    for number in 0..WRITES {
        let began = Instant::now();
        file.write_and_sync(number % FILE_BLOCKS * 4096, &[1; 4096]).await?;
        times.push(began.elapsed());
    }
    Ok(times)
}

async fn commits(disk: Arc<dyn Disk>) -> Result<Vec<Duration>, Box<dyn Error>> {
    let (log_thread, io_thread) =
        (ServiceThread::spawn("log", Priority::Prompt)?, ServiceThread::spawn("io", Priority::Normal)?);
    let background = io_thread.handle().clone();
    let setup =
        Setup { disk, bucket: Bucket::in_memory(), clock: Clock::system(), limits: Limits::default(), background };
    let log = log_thread.handle().spawn(WalService::start(setup)).await??;
    let (database, mut times) = (DatabaseId(1), Vec::new());
    let epoch = log.claim(database, Seat::Control).await?.epoch;
    for number in 0..WRITES {
        let mut record = RecordBuilder::default();
        record.push(Item::Put { key: &number.to_be_bytes(), value: &[1; RECORD_BYTES] });
        let began = Instant::now();
        log.append(Append {
            share: Default::default(),
            database,
            epoch,
            previous: Lsn(number),
            records: vec![record.finish(0)],
        })
        .await?;
        times.push(began.elapsed());
    }
    log.shutdown().await?;
    Ok(times)
}

fn report(method: &str, what: &str, mut times: Vec<Duration>) {
    times.sort();
    let mean = times.iter().sum::<Duration>() / times.len() as u32;
    let (median, slow) = (times[times.len() / 2], times[times.len() * 99 / 100]);
    println!("{method:8} {what:12}  median {median:8.1?}  mean {mean:8.1?}  p99 {slow:8.1?}");
}
