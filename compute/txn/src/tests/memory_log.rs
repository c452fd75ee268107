//! One database's log and bases, in memory. It folds only when asked to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tarn_format::{DatabaseId, Direction, Epoch, Generation, Item, KeyRange, Lsn, Publication, Record, key};
use tarn_platform::cluster::Seat;
use tarn_platform::fair::Share;
use tarn_platform::log::{Append, Claim, Lease, Lineage, LogError, StreamStatus};
use tarn_platform::run::Run;
use tarn_platform::{Base, BaseScan, Bases, Bucket, BucketError, Clock, Log};
use tokio::sync::{oneshot, watch};

pub const DATABASE: DatabaseId = DatabaseId(7);

pub struct MemoryLog {
    bucket: Bucket,
    records: Mutex<Vec<Record>>,
    lineage: Mutex<Lineage>,
    loses_next_append: Mutex<bool>,
    next_reply: Mutex<Option<oneshot::Receiver<()>>>,
    /// By generation.
    bases: tokio::sync::Mutex<Vec<Arc<MemoryBase>>>,
    status: watch::Sender<StreamStatus>,
}

impl MemoryLog {
    pub fn new(bucket: Bucket) -> Self {
        let (records, lineage, loses_next_append, next_reply, status) = Default::default();
        Self { bucket, records, lineage, loses_next_append, next_reply, bases: vec![Arc::default()].into(), status }
    }

    /// Makes the empty database a branch that starts with these records.
    pub fn inherit(&self, records: impl Iterator<Item = Record>) {
        *self.records.lock() = records.collect();
        self.lineage.lock().ancestors = vec![(DatabaseId(1), Lsn(self.records.lock().len() as u64))];
    }

    pub fn lose_next_append(&self) {
        *self.loses_next_append.lock() = true;
    }

    /// Until the result is dropped.
    pub fn delay_next_reply(&self) -> oneshot::Sender<()> {
        let (delay, reply) = oneshot::channel();
        *self.next_reply.lock() = Some(reply);
        delay
    }

    fn as_claimed(&self) -> Claim {
        let StreamStatus { epoch, publication, .. } = self.status.borrow().clone();
        let lineage = self.lineage.lock().clone();
        Claim { epoch, publication, last_lsn: Lsn(self.records.lock().len() as u64), lineage }
    }

    async fn fold(&self, record: &Record, map: &mut BTreeMap<Bytes, Bytes>) {
        let mut write = |key: &[u8], value: Option<&[u8]>| match value {
            Some(value) => map.insert(Bytes::copy_from_slice(key), Bytes::copy_from_slice(value)),
            None => map.remove(key),
        };
        for item in record.items() {
            let Item::Run(id) = item else { continue };
            let run = Run::open(&self.bucket, DATABASE, id).await.unwrap();
            for block in run.read(0..run.index.block_count()).await.unwrap() {
                Run::final_writes(&block).for_each(|last| drop(write(last.key, last.value)));
            }
        }
        for item in record.items() {
            match item {
                Item::Put { key, value } => drop(map.insert(key.to_vec().into(), value.to_vec().into())),
                Item::Delete { key } => drop(map.remove(key)),
                Item::Retire(storage) => map.retain(|key, _| key::storage(key) != storage),
                Item::Run(_) | Item::Notify { .. } => {}
            }
        }
    }
}

#[async_trait]
impl Log for MemoryLog {
    async fn claim(&self, _: DatabaseId, _: Seat) -> Result<Claim, LogError> {
        self.status.send_modify(|status| status.epoch.counter += 1);
        Ok(self.as_claimed())
    }

    fn append(&self, append: Append) -> BoxFuture<'static, Result<(), LogError>> {
        let (mut records, current) = (self.records.lock(), self.status.borrow().epoch);
        let outcome = if append.epoch != current {
            Err(LogError::Fenced { current })
        } else if std::mem::take(&mut *self.loses_next_append.lock()) {
            Err(LogError::Unavailable("the test cut the line".into()))
        } else {
            assert_eq!(append.previous.0, records.len() as u64);
            records.extend(append.records);
            Ok(())
        };
        let delay = futures::future::OptionFuture::from(self.next_reply.lock().take());
        Box::pin(futures::FutureExt::map(delay, |_| outcome))
    }

    fn check_writable(&self) -> Result<(), LogError> {
        Ok(())
    }

    async fn read(&self, _: DatabaseId, after: Lsn, _: usize) -> Result<Vec<Record>, LogError> {
        Ok(self.records.lock().iter().skip(after.0 as usize).take(3).cloned().collect())
    }

    fn watch(&self, _: DatabaseId) -> watch::Receiver<StreamStatus> {
        self.status.subscribe()
    }

    fn lease(&self) -> Arc<Lease> {
        let lease = Lease::new(Clock::manual());
        lease.extend(Duration::MAX);
        Arc::new(lease)
    }

    async fn pin(&self, _: DatabaseId, _: Epoch, in_use: Vec<Generation>) -> Result<(), LogError> {
        assert!(in_use.is_sorted());
        Ok(())
    }

    async fn compact(&self, _: DatabaseId) -> Result<(), LogError> {
        Ok(())
    }

    async fn follow(&self, _: DatabaseId, _: u64) -> Result<Claim, LogError> {
        Ok(self.as_claimed())
    }

    async fn pin_for_reader(&self, database: DatabaseId, _: u64, in_use: Vec<Generation>) -> Result<(), LogError> {
        self.pin(database, Epoch::default(), in_use).await
    }

    async fn tail(&self, database: DatabaseId, after: Lsn, max_bytes: usize) -> Result<(Vec<Record>, Lsn), LogError> {
        tokio::time::sleep(Duration::from_millis(1)).await;
        Ok((self.read(database, after, max_bytes).await?, self.as_claimed().last_lsn))
    }

    async fn checkpoint(&self, database: DatabaseId, _: Lsn) -> Result<Option<Publication>, LogError> {
        let mut bases = self.bases.lock().await;
        let folded = self.status.borrow().publication.as_ref().map_or(0, |publication| publication.lsn.0);
        let (records, mut map) = (self.records.lock().clone(), bases[bases.len() - 1].0.clone());
        for record in &records[folded as usize..] {
            self.fold(record, &mut map).await;
        }
        let publication = Some(Publication {
            unmerged_from: None,
            database,
            generation: Generation(bases.len() as u64),
            lsn: Lsn(records.len() as u64),
            commit_time_us: 0,
            incarnation: 0,
            checkpoint: Default::default(),
            size_bytes: 0,
        });
        bases.push(Arc::new(MemoryBase(map)));
        self.status.send_modify(|status| status.publication.clone_from(&publication));
        Ok(publication)
    }

    async fn release(&self, _: DatabaseId, _: Epoch) -> Result<(), LogError> {
        Ok(())
    }
}

#[async_trait]
impl Bases for MemoryLog {
    async fn open_for(&self, _: Share, publication: &Publication) -> Result<Arc<dyn Base>, BucketError> {
        Ok(self.bases.lock().await[publication.generation.0 as usize].clone())
    }
}

#[derive(Default)]
struct MemoryBase(BTreeMap<Bytes, Bytes>);

#[async_trait]
impl Base for MemoryBase {
    async fn get(&self, key: &[u8]) -> Result<Option<Bytes>, BucketError> {
        Ok(self.0.get(key).cloned())
    }

    async fn scan(&self, range: KeyRange, direction: Direction) -> Result<Box<dyn BaseScan>, BucketError> {
        let entries = self.0.range::<[u8], _>(range.bounds()).map(|(key, value)| (key.clone(), value.clone()));
        Ok(Box::new(MemoryScan(match direction {
            Direction::Forward => entries.collect(),
            Direction::Backward => entries.rev().collect(),
        })))
    }

    async fn warm(&self) -> Result<(), BucketError> {
        Ok(())
    }
}

struct MemoryScan(Vec<(Bytes, Bytes)>);

#[async_trait]
impl BaseScan for MemoryScan {
    async fn next_batch(&mut self, max_entries: usize) -> Result<Vec<(Bytes, Bytes)>, BucketError> {
        Ok(self.0.drain(..max_entries.min(self.0.len()).min(100)).collect())
    }
}
