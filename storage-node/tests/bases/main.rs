//! The real log, storage node and readers on a folder bucket, compared with a map in memory.

mod branches;
mod collection;
mod doomed;
mod parquet;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tarn_format::run::{RunBuilder, Write};
use tarn_format::{
    DatabaseId, Direction, Epoch, Item, KeyRange, Lsn, Publication, RecordBuilder, RowId, RunId, StorageId, key,
};
use tarn_platform::cluster::Seat;
use tarn_platform::log::{Append, LogError};
use tarn_platform::run::Run;
use tarn_platform::runtime::{Priority, ServiceThread};
use tarn_platform::{Base, BaseReaders, Bases, Bucket, Clock, Log, LogUpkeep, ObjectPath, layout};
use tarn_storage::{Delays, StorageNode};
use tarn_wal::{Limits, LocalDisk, Setup, WalService};
use tempfile::TempDir;
use tokio::runtime::Handle;

const DATABASE: DatabaseId = DatabaseId(7);
const TABLE: StorageId = StorageId::FIRST_USER;
const SOON: Duration = Duration::from_millis(20);

type Model = BTreeMap<Bytes, Bytes>;

struct Deployment {
    log: Arc<WalService>,
    storage: Option<StorageNode>,
    bucket: Bucket,
    /// The one that is being written.
    database: DatabaseId,
    epoch: Epoch,
    last: Lsn,
    model: Model,
    _disk: (ServiceThread, TempDir),
}

impl Deployment {
    async fn start(store: &TempDir) -> Self {
        Self::start_on(store, DATABASE).await
    }

    async fn start_on(store: &TempDir, database: DatabaseId) -> Self {
        let (thread, data) = (ServiceThread::spawn("log", Priority::Normal).unwrap(), tempfile::tempdir().unwrap());
        let bucket = Bucket::open(store.path().to_str().unwrap(), Handle::current()).unwrap();
        let bucket = bucket.with_disk_cache(&data.path().join("cache"), 64 << 20).unwrap();
        let setup = Setup {
            disk: Arc::new(LocalDisk::new(&data.path().join("log")).unwrap()),
            bucket: bucket.clone(),
            clock: Clock::system(),
            limits: Limits { archive_interval: SOON, takeover_after: Duration::ZERO, ..Limits::default() },
            background: Handle::current(),
        };
        let log = Arc::new(thread.handle().spawn(WalService::start(setup)).await.unwrap().unwrap());
        let claim = log.claim(database, Seat::Control).await.unwrap();
        let (epoch, last) = (claim.epoch, claim.last_lsn);
        let mut deployment =
            Self { log, storage: None, bucket, database, epoch, last, model: Model::new(), _disk: (thread, data) };
        deployment.restart_storage();
        deployment
    }

    async fn switch_to(&mut self, database: DatabaseId) {
        self.log.release(self.database, self.epoch).await.unwrap();
        let claim = self.log.claim(database, Seat::Control).await.unwrap();
        (self.database, self.epoch, self.last) = (database, claim.epoch, claim.last_lsn);
    }

    fn restart_storage(&mut self) {
        self.storage = None;
        let delays = Delays { deletion: SOON, close: 10 * SOON };
        self.storage = Some(StorageNode::start(self.log.clone(), self.bucket.clone(), delays).unwrap());
    }

    async fn commit(&mut self, items: &[Item<'_>]) {
        let mut record = RecordBuilder::default();
        for item in items {
            record.push(*item);
            match *item {
                Item::Put { key, value } => drop(self.model.insert(key.to_vec().into(), value.to_vec().into())),
                Item::Delete { key } => drop(self.model.remove(key)),
                Item::Retire(storage) => self.model.retain(|key, _| key::storage(key) != storage),
                Item::Run(_) | Item::Notify { .. } => {}
            }
        }
        let records = vec![record.finish(self.last.0 as i64)];
        self.log
            .append(Append {
                share: Default::default(),
                database: self.database,
                epoch: self.epoch,
                previous: self.last,
                records,
            })
            .await
            .unwrap();
        self.last = self.last.next();
    }

    async fn churn(&mut self, random: &mut StdRng) {
        let writes: Vec<_> = (0..300)
            .map(|_| {
                (
                    key::row(TABLE, RowId(random.random_range(0..1500))),
                    vec![random.random(); random.random_range(0..200)],
                )
            })
            .collect();
        for writes in writes.chunks(100) {
            let items = writes
                .iter()
                .map(|(key, value)| if value.len() % 4 == 1 { Item::Delete { key } } else { Item::Put { key, value } });
            self.commit(&items.collect::<Vec<_>>()).await;
        }
    }

    /// Uploads a run of rows, and expects it to be committed next.
    async fn upload(&mut self, sequence: u64, storage: StorageId, rows: u64) -> RunId {
        let (id, mut writes) = (RunId { epoch: self.epoch, sequence }, RunBuilder::default());
        for row in 0..rows {
            let (key, value) = (key::row(storage, RowId(row)), [sequence as u8; 100]);
            writes.push(Write { key: &key, value: Some(&value), command: 0, author: 0 });
            self.model.insert(key.to_vec().into(), value.to_vec().into());
        }
        Run::create(&self.bucket, self.database, id, writes).await.unwrap();
        id
    }

    async fn checkpoint(&self) -> Publication {
        let publication = self.log.checkpoint(self.database, self.last).await.unwrap().unwrap();
        assert_eq!((publication.lsn, publication.commit_time_us), (self.last, self.last.0 as i64 - 1));
        publication
    }

    /// Pins these bases and the newest.
    async fn pin(&self, older: &[&Publication]) {
        let newest = self.checkpoint().await;
        let generations = older.iter().copied().chain([&newest]).map(|base| base.generation).collect();
        self.log.pin(self.database, self.epoch, generations).await.unwrap();
    }

    /// With no cache, so that every byte must be in the bucket.
    async fn open(&self, publication: &Publication) -> Arc<dyn Base> {
        BaseReaders::new(self.bucket.uncached(), 1 << 20).open(publication).await.unwrap()
    }

    async fn objects(&self, folder: &str) -> Vec<ObjectPath> {
        self.bucket.list(&format!("{}/{folder}", layout::database(self.database)).into()).await.unwrap()
    }

    /// Keeps letting go of old bases, as compute does, until `is_done`.
    async fn eventually(&self, older: &[&Publication], is_done: impl AsyncFn() -> bool) {
        for _ in 0..1500 {
            self.pin(older).await;
            if is_done().await {
                return;
            }
            tokio::time::sleep(SOON).await;
        }
        panic!("the bucket still holds {:?}", self.objects("").await);
    }
}

async fn scan(base: &dyn Base, range: KeyRange, direction: Direction) -> Vec<(Bytes, Bytes)> {
    let (mut scan, mut entries) = (base.scan(range, direction).await.unwrap(), Vec::new());
    while let batch = scan.next_batch(37).await.unwrap()
        && !batch.is_empty()
    {
        entries.extend(batch);
    }
    entries
}

async fn assert_holds(base: &dyn Base, model: &Model, random: &mut StdRng) {
    let mut bound = || {
        let key = Bytes::copy_from_slice(&key::row(TABLE, RowId(random.random_range(0..1500))));
        if random.random() { Bound::Included(key) } else { Bound::Excluded(key) }
    };
    let ranges =
        [KeyRange::of(TABLE), KeyRange { start: bound(), end: bound() }, KeyRange { start: bound(), end: bound() }];
    for range in ranges {
        let mut expected: Vec<_> = model.clone().into_iter().filter(|(key, _)| range.contains(key)).collect();
        assert!(scan(base, range.clone(), Direction::Forward).await == expected, "{range:?}");
        expected.reverse();
        assert!(scan(base, range.clone(), Direction::Backward).await == expected, "{range:?} backward");
    }
    for _ in 0..30 {
        let key = key::row(TABLE, RowId(random.random_range(0..1500)));
        assert_eq!(base.get(&key).await.unwrap().as_ref(), model.get(&key[..]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn bases_match_the_log_through_compactions_and_interrupted_folds() {
    let (store, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(1));
    let mut tarn = Deployment::start(&store).await;
    assert_eq!(tarn.log.checkpoint(DATABASE, Lsn(0)).await, Ok(None));
    for round in 0..24 {
        tarn.churn(&mut random).await;
        if round % 5 == 4 {
            let head_start = Duration::from_millis(random.random_range(0..30));
            tokio::time::timeout(head_start, tarn.checkpoint()).await.ok();
            tarn.restart_storage();
        }
        tarn.pin(&[]).await;
        let base = tarn.open(&tarn.checkpoint().await).await;
        base.warm().await.unwrap();
        assert_holds(&*base, &tarn.model, &mut random).await;
    }
    tarn.eventually(&[], async || tarn.objects("base/compacted").await.len() < 12).await;
    assert_holds(&*tarn.open(&tarn.checkpoint().await).await, &tarn.model, &mut random).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pinned_base_and_the_log_after_it_outlive_collection() {
    let (store, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(2));
    let mut tarn = Deployment::start(&store).await;
    tarn.churn(&mut random).await;
    let (old, old_model) = (tarn.checkpoint().await, tarn.model.clone());
    let run = tarn.upload(1, TABLE, 1000).await;
    tarn.commit(&[Item::Run(run), Item::Put { key: &key::row(TABLE, RowId(5)), value: b"after the run" }]).await;
    for _ in 0..8 {
        tarn.pin(&[&old]).await;
        tarn.churn(&mut random).await;
    }
    tarn.eventually(&[&old], async || tarn.objects("wake").await.len() == 2).await;
    tarn.eventually(&[&old], async || tarn.bucket.list_series(layout::ARCHIVE).await.unwrap() == [1]).await;
    assert_holds(&*tarn.open(&old).await, &old_model, &mut random).await;
    let replayed = tarn.log.read(DATABASE, old.lsn, 1).await.unwrap();
    assert_eq!(replayed[0].items().next(), Some(Item::Run(run)));
    assert_eq!(tarn.objects("runs").await, [layout::run(DATABASE, run)]);

    tarn.eventually(&[], async || tarn.objects("log").await.is_empty()).await;
    assert_eq!(tarn.objects("runs").await, []);
    // A compaction may have published one more base of the same records.
    tarn.eventually(&[], async || tarn.objects("wake").await.len() == 1).await;
    assert_eq!(tarn.log.read(DATABASE, old.lsn, 1).await, Err(LogError::Trimmed { folded: tarn.last }));
    assert_holds(&*tarn.open(&tarn.checkpoint().await).await, &tarn.model, &mut random).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_uncommitted_run_goes_only_once_its_epoch_has() {
    let store = tempfile::tempdir().unwrap();
    let mut tarn = Deployment::start(&store).await;
    tarn.upload(1, TABLE, 10).await;
    tarn.epoch = tarn.log.claim(DATABASE, Seat::Control).await.unwrap().epoch;
    let in_flight = layout::run(DATABASE, tarn.upload(1, TABLE, 10).await);
    tarn.commit(&[]).await;
    tarn.eventually(&[], async || tarn.objects("log").await.is_empty()).await;
    assert_eq!(tarn.objects("runs").await, [in_flight]);
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_a_table_and_then_the_database_empties_the_bucket() {
    let (store, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(3));
    let mut tarn = Deployment::start(&store).await;
    let (large, catalog) = (StorageId(2000), key::join(StorageId::CATALOG, b"table"));
    tarn.churn(&mut random).await;
    let run = tarn.upload(1, large, 20_000).await;
    tarn.commit(&[Item::Run(run), Item::Put { key: &catalog, value: b"large" }]).await;
    assert!(tarn.checkpoint().await.size_bytes > 2_000_000);
    tarn.commit(&[Item::Retire(large), Item::Delete { key: &catalog }]).await;
    let stored_bytes = async || {
        let mut total = 0;
        for path in tarn.objects("").await {
            total += tarn.bucket.size(&path).await.unwrap_or(0);
        }
        total
    };
    tarn.eventually(&[], async || stored_bytes().await < 200_000).await;
    assert_holds(&*tarn.open(&tarn.checkpoint().await).await, &tarn.model, &mut random).await;

    tarn.log.drop_stream(DATABASE).await.unwrap();
    while stored_bytes().await > 0 {
        tokio::time::sleep(SOON).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_wake_object_alone_serves_the_catalog() {
    let (store, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(4));
    let mut tarn = Deployment::start(&store).await;
    for table in 0..200_u64 {
        tarn.commit(&[Item::Put { key: &key::join(StorageId::CATALOG, &table.to_be_bytes()), value: &[1; 100] }]).await;
        if table % 100 == 0 {
            tarn.churn(&mut random).await;
            tarn.checkpoint().await;
        }
    }
    let publication = tarn.checkpoint().await;
    tarn.storage = None;
    tarn.bucket.delete_all(tarn.objects("base").await).await.unwrap();
    let base = tarn.open(&publication).await;
    assert_eq!(scan(&*base, KeyRange::of(StorageId::CATALOG), Direction::Forward).await.len(), 200);
    let last_row = tarn.model.keys().next_back().unwrap();
    assert!(base.get(last_row).await.is_err(), "a lost file is an error, never an absent row");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_bucket_alone_gives_the_base_and_the_log_after_it() {
    let (store, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(5));
    let mut first = Deployment::start(&store).await;
    first.churn(&mut random).await;
    first.checkpoint().await;
    first.churn(&mut random).await;
    first.log.shutdown().await.unwrap();
    let (model, last) = (first.model.clone(), first.last);
    drop(first);

    let mut second = Deployment { model, ..Deployment::start(&store).await };
    assert_eq!(second.last, last);
    second.churn(&mut random).await;
    assert_holds(&*second.open(&second.checkpoint().await).await, &second.model, &mut random).await;
}
