//! Read replicas: a database that is opened as any other, and then follows the log instead of writing it.
//!
//! A record is installed and then made visible, as a commit is, so a snapshot is always some prefix of the log. Nothing
//! here takes a lock of a table, so no query holds the replica back.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::try_join_all;
use tarn_format::{Item, Lsn, Record, StorageId, key};
use tarn_platform::log::{Claim, LogError};
use tarn_platform::run::Run;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::database::run_ids;
use crate::runs::OpenRun;
use crate::{Database, Error, Result};

const TAIL_BYTES: usize = 4 << 20;
const RETRY_DELAY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// The only writer.
    Primary,
    Replica,
    /// A replica that stays at the commit at which it was opened. It can open a stream that is sealed.
    Still,
}

#[derive(Default)]
pub(crate) struct Replica {
    /// Its number at the log, which is new at each wake.
    pub reader: AtomicU64,
    /// The time of the oldest commit that it may lack, or 0 if it lacks none.
    behind_since_us: AtomicI64,
    is_still: bool,
}

impl Replica {
    pub fn for_access(access: Access) -> Option<Self> {
        (access != Access::Primary).then(|| Self { is_still: access == Access::Still, ..Self::default() })
    }
}

/// Dropping it ends the task too, without waiting.
pub(crate) struct Follower {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Database {
    #[inline]
    pub fn is_replica(&self) -> bool {
        self.replica.is_some()
    }

    /// A replica that slept has missed changes to the catalog too, so this comes before any use of that.
    #[inline]
    pub fn wake_replica(&self) -> Result<()> {
        if self.is_replica() { self.wake() } else { Ok(()) }
    }

    /// How long the oldest commit that a replica lacks has been committed. `None` for a primary.
    pub fn lag(&self) -> Option<Duration> {
        let since_us = self.replica.as_ref()?.behind_since_us.load(Ordering::Relaxed);
        let lag_us = if since_us == 0 { 0 } else { self.environment.clock.wall_us() - since_us };
        Some(Duration::from_micros(lag_us.max(0) as u64))
    }

    /// In microseconds since 1970. `None` before the first.
    pub fn last_commit_time(&self) -> Option<i64> {
        Some(self.tail.lock().commit_time_us).filter(|time_us| *time_us > 0)
    }

    /// Returns once a replica's new snapshots show that commit. The caller has a transaction open.
    pub fn wait_for(&self, lsn: Lsn) -> Result<()> {
        self.wake()?;
        self.wait_for_maintenance(|| self.lsn() >= lsn)
    }

    pub(crate) async fn begin_following(&self, replica: &Replica) -> std::result::Result<Claim, LogError> {
        let reader = self.environment.readers.fetch_add(1, Ordering::Relaxed);
        replica.reader.store(reader, Ordering::Relaxed);
        replica.behind_since_us.store(0, Ordering::Relaxed);
        self.environment.log.follow(self.id(), reader).await
    }

    /// `last` is where the log ended when they were read.
    async fn apply(self: &Arc<Self>, records: Vec<Record>, last: Lsn) -> Result<()> {
        let (environment, replica) = (&self.environment, self.replica.as_ref().expect("only a replica follows"));
        let behind_since_us = &replica.behind_since_us;
        behind_since_us.store(records.first().map_or(0, Record::commit_time_us), Ordering::Relaxed);
        let Some(newest_us) = records.last().map(Record::commit_time_us) else { return Ok(()) };
        let open = |id| Run::open(&environment.bucket, self.id(), id);
        let runs = try_join_all(records.iter().flat_map(run_ids).map(open).collect::<Vec<_>>()).await?;
        let database = self.clone();
        let installed = tokio::task::spawn_blocking(move || database.install_all(records, runs)).await;
        installed.map_err(Error::closed).inspect_err(|error| self.fail(error))?;
        behind_since_us.store(if self.lsn() >= last { 0 } else { newest_us }, Ordering::Relaxed);
        self.signals.progress.notify_waiters();
        Ok(())
    }

    fn install_all(&self, records: Vec<Record>, runs: Vec<Run>) {
        let mut runs = runs.into_iter();
        for record in records {
            let (lsn, run_count) = (self.lsn().next(), run_ids(&record).count());
            let own_runs = runs.by_ref().take(run_count).map(|run| OpenRun::new(run, &self.environment));
            self.committed.install(lsn, &record, own_runs, || ());
            {
                let mut tail = self.tail.lock();
                tail.lsn = lsn;
                tail.follow(record.commit_time_us());
            }
            if record.items().any(changes_the_catalog) {
                self.events.expect(lsn, record);
            }
            self.publish(lsn);
            self.note_growth((run_count > 0).then_some(lsn));
        }
    }
}

fn changes_the_catalog(item: Item<'_>) -> bool {
    matches!(item, Item::Put { key, .. } | Item::Delete { key } if key::storage(key) == StorageId::CATALOG)
}

impl Follower {
    /// `None` for a database that does not follow.
    pub fn start(database: &Arc<Database>) -> Option<Self> {
        let reader = database.replica.as_ref().filter(|replica| !replica.is_still)?.reader.load(Ordering::Relaxed);
        let ((stop, stopped), id, log) = (oneshot::channel(), database.id(), database.environment.log.clone());
        let following = follow(Arc::downgrade(database), stopped);
        let task = database.environment.runtime.spawn(async move {
            following.await;
            // No later claim would take these pins' place.
            log.pin_for_reader(id, reader, Vec::new()).await.ok();
        });
        Some(Self { stop, task })
    }

    pub async fn stop(self) {
        drop(self.stop);
        self.task.await.ok();
    }
}

async fn follow(weak: Weak<Database>, mut stopped: oneshot::Receiver<()>) {
    while let Some(database) = weak.upgrade().filter(|database| database.check_open().is_ok()) {
        let (log, id, after) = (database.environment.log.clone(), database.id(), database.lsn());
        drop(database);
        let answer = tokio::select! {
            biased;
            _ = &mut stopped => return,
            answer = log.tail(id, after, TAIL_BYTES) => answer,
        };
        let Some(database) = weak.upgrade() else { return };
        let outcome = match answer {
            Ok((records, last)) => database.apply(records, last).await,
            Err(passing @ LogError::Unavailable(_)) => Err(Error::closed(passing)),
            Err(lasting) => return database.fail(lasting),
        };
        if let Err(error) = outcome {
            tracing::warn!(stream = id.0, %error, "a replica cannot follow the log, and will try again");
            let (replica, now_us) = (database.replica.as_ref(), database.environment.clock.wall_us());
            replica.map(|it| it.behind_since_us.compare_exchange(0, now_us, Ordering::Relaxed, Ordering::Relaxed));
            drop(database);
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }
}
