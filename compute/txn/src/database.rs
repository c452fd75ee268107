//! An open database: a base, and the log after it replayed into the delta.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures::future::{join, join_all, try_join_all};
use parking_lot::Mutex;
use tarn_format::{DatabaseId, Epoch, Generation, Item, Lsn, Publication, Record, RecordBuilder, RunId};
use tarn_platform::cluster::Seat;
use tarn_platform::fair::{Priority, Share, ShareCell};
use tarn_platform::log::{Claim, Lease, Lineage, LogError};
use tarn_platform::run::Run;
use tarn_platform::usage::Meter;
use tarn_platform::{Bases, Bucket, Clock, Log, fiber};
use tokio::runtime::Handle;

use crate::commit::Tail;
use crate::committed::{Committed, PageCaches};
use crate::counters::Counters;
use crate::events::Events;
use crate::lock::LockTable;
use crate::maintenance::Signals;
use crate::replica::{Access, Replica};
use crate::runs::{BlockCache, BlockWeight, OpenRun};
use crate::sequence::Sequences;
use crate::sleep::Sleep;
use crate::snapshot::{OpenGeneration, Snapshot};
use crate::{Error, LockInfo, Notification, Result};

const REPLAY_BYTES: usize = 8 << 20;
/// How many reads of the log a wake starts together with that of the base.
const EARLY_READS: usize = 4;
/// A branch replays inherited records only up to this fraction of the budget for its delta.
const INHERITED_SHARE: usize = 4;
/// How long a snapshot waits for the node's lease to be renewed, and how often it looks.
const LEASE_PATIENCE: Duration = Duration::from_secs(10);
const LEASE_POLL: Duration = Duration::from_millis(10);
/// The share of the cache that holds decoded blocks of runs.
const RUN_CACHE_SHARE: usize = 8;

#[derive(Clone, Debug)]
pub struct Limits {
    /// Cached rows and index entries, for all databases together.
    pub cache_bytes: usize,
    /// A transaction spills the writes it holds beyond this.
    pub write_set_bytes: usize,
    /// Beyond this much delta a database expires its oldest snapshots and makes writers wait.
    /// It asks for a fold at a quarter.
    pub delta_bytes: usize,
    /// Until a base has been superseded for this long, writers wait for its snapshots and do not expire them.
    pub snapshot_grace: Duration,
    /// A transaction that locks more keys of one table tries to lock the table instead.
    pub key_locks: usize,
    /// One session's temporary tables.
    pub temporary_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            cache_bytes: 256 << 20,
            write_set_bytes: 32 << 20,
            delta_bytes: 512 << 20,
            snapshot_grace: Duration::from_secs(10),
            key_locks: 100_000,
            temporary_bytes: 1 << 30,
        }
    }
}

/// What all the databases of a node share.
pub struct Environment {
    pub(crate) log: Arc<dyn Log>,
    pub(crate) bases: Arc<dyn Bases>,
    pub(crate) bucket: Bucket,
    pub(crate) clock: Clock,
    pub(crate) limits: Limits,
    pub(crate) runtime: Handle,
    pub(crate) run_blocks: BlockCache,
    pages: Arc<PageCaches>,
    /// Numbers the read replicas.
    pub(crate) readers: AtomicU64,
}

impl Environment {
    /// Background work goes to `runtime`.
    pub fn new(
        log: Arc<dyn Log>,
        bases: Arc<dyn Bases>,
        bucket: Bucket,
        clock: Clock,
        limits: Limits,
        runtime: Handle,
    ) -> Self {
        let run_bytes = limits.cache_bytes / RUN_CACHE_SHARE;
        Self {
            run_blocks: BlockCache::with_weighter((run_bytes >> 14).max(1), run_bytes as u64, BlockWeight),
            pages: PageCaches::new(limits.cache_bytes - run_bytes),
            readers: AtomicU64::new(0),
            log,
            bases,
            bucket,
            clock,
            limits,
            runtime,
        }
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn bucket(&self) -> &Bucket {
        &self.bucket
    }

    pub fn meter(&self, id: DatabaseId) -> Arc<Meter> {
        self.bucket.meters().of(id)
    }

    pub fn cached_bytes(&self) -> usize {
        self.pages.used_bytes() + self.run_blocks.weight() as usize
    }
}

pub struct Database {
    id: DatabaseId,
    share: ShareCell,
    /// The one that it was opened under. After that is lost, another node may have written the database.
    lease: Arc<Lease>,
    pub(crate) replica: Option<Replica>,
    pub(crate) this: Weak<Self>,
    pub(crate) environment: Arc<Environment>,
    pub(crate) meter: Arc<Meter>,
    pub(crate) committed: Committed,
    pub(crate) generation: ArcSwap<OpenGeneration>,
    /// The newest commit that snapshots show. Never behind `generation`.
    pub(crate) visible: AtomicU64,
    /// Its lock is the commit's critical section.
    pub(crate) tail: Mutex<Tail>,
    pub(crate) events: Events,
    pub(crate) locks: Arc<LockTable>,
    pub(crate) counters: Counters,
    pub(crate) sequences: Sequences,
    pub(crate) signals: Signals,
    pub(crate) sleep: Sleep,
    runs_allocated: AtomicU64,
    /// Why the database is closed, once it is.
    closed: OnceLock<Box<str>>,
}

impl Database {
    /// `listener` gets each committed notification, and must not wait.
    pub fn open(
        environment: &Arc<Environment>,
        id: DatabaseId,
        share: Share,
        access: Access,
        listener: impl Fn(Notification) + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        let signals = Signals::default();
        let database = Arc::new_cyclic(|this| Self {
            id,
            share: ShareCell::new(share),
            lease: environment.log.lease(),
            replica: Replica::for_access(access),
            this: this.clone(),
            environment: environment.clone(),
            meter: environment.meter(id),
            committed: Committed::new(environment.pages.of(share.tenant)),
            visible: AtomicU64::new(0),
            tail: Mutex::default(),
            generation: ArcSwap::from_pointee(OpenGeneration::closed(&signals.wake)),
            events: Events::new(Box::new(listener)),
            locks: Arc::default(),
            counters: Counters::default(),
            sequences: Sequences::default(),
            signals,
            sleep: Sleep::default(),
            runs_allocated: AtomicU64::new(0),
            closed: OnceLock::new(),
        });
        database.set_priority(share.priority);
        database.take_up(true)?;
        database.counters.resume(&database)?;
        let last_with_changes = database.last_commit_with_changes()?;
        database.tail.lock().last_with_changes = last_with_changes;
        Ok(database)
    }

    /// Claims or follows the stream, opens its base and replays the log after it.
    pub(crate) fn load(&self, is_first: bool) -> Result<()> {
        let environment = &self.environment;
        let claim = match &self.replica {
            None => fiber::wait(environment.log.claim(self.id, Seat::Tenant(self.share().tenant))),
            Some(replica) => fiber::wait(self.begin_following(replica)),
        };
        let Claim { epoch, publication, last_lsn, lineage } = match claim {
            Ok(claim) => claim,
            Err(error) => return self.fail_with(error),
        };
        self.tail.lock().epoch = epoch;
        if is_first || self.is_replica() && last_lsn != self.lsn() {
            self.tail.lock().lsn = last_lsn;
            self.visible.store(last_lsn.0, Ordering::SeqCst);
            self.events.open_at(last_lsn);
        } else if last_lsn != self.lsn() {
            return self.fail_with("another writer committed to it while it slept");
        }
        if !self.replay(publication, last_lsn, &lineage)? {
            // A moment long past may be far from any base, and only the storage node can go that far.
            self.committed.clear();
            let folding = fiber::wait_interruptibly(environment.log.checkpoint(self.id, last_lsn))?;
            self.replay(folding.map_err(Error::closed)?, last_lsn, &lineage)?;
            let generation = self.generation.load().number;
            fiber::wait(self.pin(vec![generation]))?;
        }
        Ok(())
    }

    fn fail_with(&self, cause: impl ToString) -> Result<()> {
        self.fail(cause);
        self.check_open()
    }

    /// Returns false if it gave up because too much is inherited.
    fn replay(&self, base: Option<Publication>, last_lsn: Lsn, lineage: &Lineage) -> Result<bool> {
        let environment = &self.environment;
        // A read never passes from one author's records to the next's, so it is known where each one's will start.
        let folded = base.as_ref().map_or(Lsn(0), |base| base.lsn);
        let forks = lineage.ancestors.iter().rev().map(|(_, through)| *through).filter(|through| *through > folded);
        let mut starts: Vec<_> = std::iter::once(folded).chain(forks).filter(|start| *start < last_lsn).collect();
        starts.dedup();
        starts.truncate(EARLY_READS);
        let read = |after| environment.log.read(self.id, after, REPLAY_BYTES);
        let opening = join(OpenGeneration::open(base.as_ref(), self), join_all(starts.iter().copied().map(read)));
        let (generation, early) = fiber::wait(opening);
        let (generation, mut early) = (generation?, starts.into_iter().zip(early).peekable());
        let mut lsn = generation.lsn;
        self.committed.start.store(lsn.0, Ordering::SeqCst);
        self.generation.store(Arc::new(generation));
        self.tail.lock().follow(base.map_or(0, |base| base.commit_time_us));
        while lsn < last_lsn {
            let ancestor = lineage.author(lsn.next());
            if ancestor.is_some() && self.delta_bytes() > environment.limits.delta_bytes / INHERITED_SHARE {
                return Ok(false);
            }
            let records =
                early.next_if(|(start, _)| *start == lsn).map_or_else(|| fiber::wait(read(lsn)), |read| read.1);
            let mut records = records.map_err(Error::closed)?;
            if records.is_empty() {
                return Err(Error::closed(format!("the log ends at {lsn} and should reach {last_lsn}")));
            }
            records.truncate((last_lsn.0 - lsn.0) as usize);
            let open = |id| Run::open(&environment.bucket, ancestor.unwrap_or(self.id), id);
            let mut opened = fiber::wait(try_join_all(records.iter().flat_map(run_ids).map(open)))?.into_iter();
            for record in &records {
                fiber::check()?;
                lsn = lsn.next();
                let runs: Vec<_> = opened.by_ref().take(run_ids(record).count()).collect();
                let with_runs = (!runs.is_empty()).then_some(lsn);
                let runs = runs.into_iter().map(|run| OpenRun::new(run, environment));
                self.committed.install(lsn, record, runs, fiber::pause_briefly);
                self.tail.lock().follow(record.commit_time_us());
                self.note_growth(with_runs);
            }
        }
        Ok(true)
    }

    pub fn id(&self) -> DatabaseId {
        self.id
    }

    /// Of the log and the caches.
    pub fn share(&self) -> Share {
        self.share.get()
    }

    pub fn set_priority(&self, priority: Priority) {
        self.share.set(Share { priority, ..self.share() });
        self.committed.cache.holding.set_priority(priority);
    }

    pub(crate) fn epoch(&self) -> Epoch {
        self.tail.lock().epoch
    }

    /// The newest visible commit.
    pub fn lsn(&self) -> Lsn {
        Lsn(self.visible.load(Ordering::SeqCst))
    }

    pub fn delta_bytes(&self) -> usize {
        self.committed.delta_bytes()
    }

    /// Table and advisory locks, and the row and key locks that someone waits for.
    pub fn locks(&self) -> Vec<LockInfo> {
        self.locks.list()
    }

    /// The sessions that keep session `pid` waiting for a lock.
    pub fn blockers(&self, pid: u32) -> Vec<u32> {
        self.locks.blockers(pid)
    }

    /// Returns once every visible commit is in a base, and new snapshots use that base.
    pub fn checkpoint(&self) -> Result<()> {
        self.check_open()?;
        self.wake()?;
        let through = self.lsn();
        fiber::wait_interruptibly(self.environment.log.checkpoint(self.id, through))?.map_err(Error::closed)?;
        self.wait_for_maintenance(|| self.generation.load().lsn >= through)
    }

    /// Logs the sequences' exact values and gives up the claim. No transaction may be open.
    pub async fn close(&self) -> Result<()> {
        let _turn = self.sleep.turn.lock().await;
        let logged = self.log_exact_sequences().await;
        self.fail("it was shut down");
        self.release().await?;
        logged
    }

    pub(crate) async fn pin(&self, in_use: Vec<Generation>) -> Result<()> {
        let log = &self.environment.log;
        let pinning = match &self.replica {
            None => log.pin(self.id, self.epoch(), in_use),
            Some(replica) => log.pin_for_reader(self.id, replica.reader.load(Ordering::Relaxed), in_use),
        };
        pinning.await.map_err(Error::closed)
    }

    pub(crate) async fn release(&self) -> Result<()> {
        match self.is_replica() {
            true => self.pin(Vec::new()).await,
            false => self.environment.log.release(self.id, self.epoch()).await.map_err(Error::closed),
        }
    }

    pub(crate) async fn log_exact_sequences(&self) -> Result<()> {
        let mut record = RecordBuilder::default();
        self.sequences.push_exact_states(&mut record).await;
        if record.is_empty() { Ok(()) } else { self.log_alone(record).await }
    }

    /// Refuses every later snapshot and commit.
    pub fn fail(&self, cause: impl ToString) {
        self.closed.get_or_init(|| cause.to_string().into());
        self.signals.wake.notify_one();
        self.signals.progress.notify_waiters();
        self.signals.confirmed.notify_waiters();
    }

    pub fn check_open(&self) -> Result<()> {
        if self.lease.is_lost() {
            self.fail(LogError::Evicted);
        }
        self.closed.get().map_or(Ok(()), |cause| Err(Error::Closed(cause.clone())))
    }

    pub(crate) fn snapshot(&self) -> Result<Snapshot> {
        self.check_lease()?;
        Ok(self.unchecked_snapshot())
    }

    pub(crate) fn unchecked_snapshot(&self) -> Snapshot {
        // In this order, the LSN cannot be behind the base.
        let generation = self.generation.load_full();
        Snapshot { generation, lsn: self.lsn() }
    }

    /// Makes sure that the database is awake, and that no other node can have committed to it.
    pub(crate) fn check_lease(&self) -> Result<()> {
        self.wake()?;
        let mut waited = Duration::ZERO;
        while !self.lease.is_valid() && self.check_open().is_ok() {
            if waited >= LEASE_PATIENCE {
                return Err(Error::closed("this node's lease has run out"));
            }
            fiber::sleep(LEASE_POLL)?;
            waited += LEASE_POLL;
        }
        self.check_open()
    }

    pub(crate) fn get(&self, snapshot: &Snapshot, key: &[u8]) -> Result<Option<Bytes>> {
        self.committed.get(snapshot, key)
    }

    pub(crate) fn allocate_run(&self) -> RunId {
        RunId { epoch: self.epoch(), sequence: self.runs_allocated.fetch_add(1, Ordering::Relaxed) }
    }
}

pub(crate) fn run_ids(record: &Record) -> impl Iterator<Item = RunId> {
    record.items().filter_map(|item| if let Item::Run(id) = item { Some(id) } else { None })
}

impl Drop for Database {
    fn drop(&mut self) {
        self.signals.wake.notify_one();
    }
}
