//! Times small checkpoints, the fold of a bulk load, and reads of the resulting base, on a folder bucket.
//!
//! `cargo run --release -p tarn-storage --example fold_speed [ROWS]`

use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use tarn_format::run::{RunBuilder, Write};
use tarn_format::{DatabaseId, Direction, Item, KeyRange, Lsn, RecordBuilder, RowId, RunId, StorageId, key};
use tarn_platform::cluster::Seat;
use tarn_platform::log::Append;
use tarn_platform::run::Run;
use tarn_platform::runtime::{Priority, ServiceThread};
use tarn_platform::{Base, BaseReaders, Bases, Bucket, Clock, Log};
use tarn_storage::{Delays, StorageNode};
use tarn_wal::{Limits, LocalDisk, Setup, WalService};

const DATABASE: DatabaseId = DatabaseId(1);
const TABLE: StorageId = StorageId::FIRST_USER;
const VALUE: [u8; 100] = [7; 100];
const CHECKPOINTS: u32 = 125;
const ROWS_PER_RUN: u64 = 250_000;
const GETS: u32 = 100_000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let rows: u64 = std::env::args().nth(1).map_or(Ok(1_000_000), |rows| rows.parse())?;
    let (folder, threads) =
        (tempfile::tempdir()?, ["log", "io"].map(|name| ServiceThread::spawn(name, Priority::Normal)));
    let [Ok(log_thread), Ok(io_thread)] = threads else { return Err("cannot start threads".into()) };
    let bucket = Bucket::open(&folder.path().join("store").to_string_lossy(), io_thread.handle().clone())?;
    let bucket = bucket.with_disk_cache(&folder.path().join("cache"), 4 << 30)?;
    let (limits, disk) = (Limits::default(), Arc::new(LocalDisk::new(&folder.path().join("log"))?));
    let setup =
        Setup { bucket: bucket.clone(), background: io_thread.handle().clone(), clock: Clock::system(), limits, disk };
    let log = Arc::new(log_thread.handle().spawn(WalService::start(setup)).await??);
    let _storage = StorageNode::start(log.clone(), bucket.clone(), Delays::default())?;
    let bases = BaseReaders::new(bucket.clone(), 170 << 20);

    let (epoch, mut last) = (log.claim(DATABASE, Seat::Control).await?.epoch, Lsn(0));
    let mut commit_and_switch = async |record: RecordBuilder| -> Result<Arc<dyn Base>, Box<dyn Error>> {
        log.append(Append {
            share: Default::default(),
            database: DATABASE,
            epoch,
            previous: last,
            records: vec![record.finish(0)],
        })
        .await?;
        last = last.next();
        let publication = log.checkpoint(DATABASE, last).await?.ok_or("no base was published")?;
        let base = bases.open(&publication).await?;
        base.warm().await?;
        log.pin(DATABASE, epoch, vec![publication.generation]).await?;
        Ok(base)
    };

    let began = Instant::now();
    for number in 0..CHECKPOINTS {
        let mut record = RecordBuilder::default();
        record.push(Item::Put { key: &key::join(StorageId::CATALOG, &number.to_be_bytes()), value: &VALUE });
        commit_and_switch(record).await?;
    }
    println!("small checkpoint: {:.1?}", began.elapsed() / CHECKPOINTS);

    let mut record = RecordBuilder::default();
    for first in (0..rows).step_by(ROWS_PER_RUN as usize) {
        let (id, mut writes) = (RunId { epoch, sequence: first }, RunBuilder::default());
        for row in first..rows.min(first + ROWS_PER_RUN) {
            writes.push(Write { key: &key::row(TABLE, RowId(row)), value: Some(&VALUE), command: 0, author: 0 });
        }
        Run::create(&bucket, DATABASE, id, writes).await?;
        record.push(Item::Run(id));
    }
    let began = Instant::now();
    let base = commit_and_switch(record).await?;
    println!("fold of {rows} rows: {:.1?}", began.elapsed());
    time_reads(&*base, rows).await
}

async fn time_reads(base: &dyn Base, rows: u64) -> Result<(), Box<dyn Error>> {
    for pass in ["first", "second"] {
        let (began, mut scan) = (Instant::now(), base.scan(KeyRange::of(TABLE), Direction::Forward).await?);
        while !scan.next_batch(1024).await?.is_empty() {}
        println!("{pass} scan: {:.1?}", began.elapsed());
    }
    let began = Instant::now();
    for _ in 0..GETS {
        base.get(&key::row(TABLE, RowId(rand::random_range(0..rows)))).await?.ok_or("a row is missing")?;
    }
    println!("random get: {:.1?}", began.elapsed() / GETS);
    Ok(())
}
