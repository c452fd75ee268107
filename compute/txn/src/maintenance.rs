//! A database's background task: follows new bases, prunes the delta, and keeps it within its budget.
//!
//! It sleeps until the log publishes a base, a snapshot lets go of an old one, or the delta passes a threshold, so an
//! idle database costs nothing.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tarn_format::{Generation, Lsn, Publication};
use tarn_platform::fiber;
use tarn_platform::log::StreamStatus;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;

use crate::replica::Follower;
use crate::snapshot::OpenGeneration;
use crate::{Database, Environment, Error, Result};

const RETRY_DELAY: Duration = Duration::from_millis(250);
/// The delta asks for a fold at this fraction of its budget.
const FOLD_SHARE: usize = 4;

#[derive(Default)]
pub(crate) struct Signals {
    /// Wakes the task.
    pub wake: Arc<Notify>,
    /// Wakes those who wait for the task.
    pub progress: Notify,
    /// A commit has become visible, or the database has closed.
    pub confirmed: Notify,
    must_stop: AtomicBool,
    folding_lags: AtomicBool,
    is_folding: AtomicBool,
    /// The newest commit with runs, which are slow to read and so are folded soon.
    runs_through: AtomicU64,
    /// How much of the delta a fold has already been requested for. Folding again would not free it.
    requested_bytes: AtomicUsize,
}

impl Database {
    /// Holds a committer back while the delta is over its budget or the log has too much to fold.
    pub(crate) fn wait_for_room(&self) -> Result<()> {
        self.wait_for_maintenance(|| !self.signals.folding_lags.load(Ordering::Relaxed) && !self.is_over_budget())
    }

    pub(crate) fn wait_for_maintenance(&self, is_done: impl Fn() -> bool) -> Result<()> {
        while !is_done() {
            let mut progress = pin!(self.signals.progress.notified());
            progress.as_mut().enable();
            self.check_open()?;
            if !is_done() {
                fiber::wait_interruptibly(progress)?;
            }
        }
        Ok(())
    }

    /// Called after each commit, with its LSN if it had runs.
    pub(crate) fn note_growth(&self, with_runs: Option<Lsn>) {
        if let Some(lsn) = with_runs {
            self.signals.runs_through.fetch_max(lsn.0, Ordering::Relaxed);
        }
        let wants_fold =
            (with_runs.is_some() || self.is_due_to_fold()) && !self.signals.is_folding.load(Ordering::Relaxed);
        if wants_fold || self.is_over_budget() {
            self.signals.wake.notify_one();
        }
    }

    fn is_due_to_fold(&self) -> bool {
        let requested_bytes = self.signals.requested_bytes.load(Ordering::Relaxed);
        self.delta_bytes() > requested_bytes + self.environment.limits.delta_bytes / FOLD_SHARE
    }

    fn is_over_budget(&self) -> bool {
        self.delta_bytes() > self.environment.limits.delta_bytes
    }
}

pub(crate) struct Task(JoinHandle<()>, Option<Follower>);

impl Task {
    pub fn start(database: &Arc<Database>) -> Self {
        let (current, signals) = (database.generation.load(), &database.signals);
        signals.must_stop.store(false, Ordering::SeqCst);
        signals.requested_bytes.store(0, Ordering::Relaxed);
        let maintenance =
            Maintenance { superseded: Vec::new(), pruned: (current.number, current.lsn), pinned: vec![current.number] };
        let status = database.environment.log.watch(database.id());
        let run = maintenance.run(Arc::downgrade(database), signals.wake.clone(), status);
        Self(database.environment.runtime.spawn(run), Follower::start(database))
    }

    /// Lets it finish its step.
    pub async fn stop(self, database: &Database) {
        database.signals.must_stop.store(true, Ordering::SeqCst);
        database.signals.wake.notify_one();
        self.0.await.ok();
        if let Some(follower) = self.1 {
            follower.stop().await;
        }
    }
}

struct Maintenance {
    /// Older bases that snapshots may still hold, oldest first, and when each gave way to the next.
    superseded: Vec<(Weak<OpenGeneration>, Duration)>,
    /// The base at the floor. It stays pinned for the sake of the runs committed after it.
    pruned: (Generation, Lsn),
    pinned: Vec<Generation>,
}

impl Maintenance {
    async fn run(mut self, database: Weak<Database>, wake: Arc<Notify>, mut status: watch::Receiver<StreamStatus>) {
        while let Some(database) = database.upgrade().filter(|database| database.check_open().is_ok())
            && !database.signals.must_stop.load(Ordering::SeqCst)
        {
            let current = status.borrow_and_update().clone();
            let is_settled = self.step(&database, current).await.unwrap_or_else(|error| {
                tracing::warn!(stream = database.id().0, %error, "maintenance failed and will be tried again");
                false
            });
            database.signals.progress.notify_waiters();
            drop(database);
            tokio::select! {
                () = wake.notified() => {}
                Ok(()) = status.changed() => {}
                () = tokio::time::sleep(RETRY_DELAY), if !is_settled => {}
            }
        }
    }

    /// Returns false if something is left to try again.
    async fn step(&mut self, database: &Arc<Database>, status: StreamStatus) -> Result<bool> {
        if status.epoch > database.epoch() && !database.is_replica() {
            database.fail(format!("another writer took it over at epoch {}", status.epoch));
            return Ok(true);
        }
        database.signals.folding_lags.store(status.folding_lags, Ordering::Relaxed);
        let newer = status.publication.filter(|new| new.generation > database.generation.load().number);
        let is_behind = database.is_replica() && newer.as_ref().is_some_and(|base| base.lsn > database.lsn());
        if is_behind && database.is_over_budget() {
            database.fail("the replica has fallen too far behind");
            return Ok(true);
        }
        if let Some(publication) = newer.filter(|_| !is_behind) {
            self.switch(database, &publication).await?;
        }
        let mut is_settled = self.prune(database, false).await?;
        while database.is_over_budget() && self.pruned.1 < database.generation.load().lsn {
            if let Some(oldest) = self.held_generations().first() {
                let Environment { clock, limits, .. } = &*database.environment;
                // A replica cannot make the writers wait.
                if !database.is_replica() && clock.monotonic() - self.superseded[0].1 < limits.snapshot_grace {
                    break;
                }
                oldest.is_expired.store(true, Ordering::Release);
            }
            is_settled = self.prune(database, true).await?;
        }
        self.request_fold(database);
        self.pin(database).await?;
        Ok(is_settled && !is_behind && !database.is_over_budget())
    }

    async fn switch(&mut self, database: &Database, publication: &Publication) -> Result<()> {
        let next = OpenGeneration::open(Some(publication), database).await?;
        if let Some(base) = &next.base {
            base.warm().await?;
        }
        // What was folded is durable, and this waits until it is installed too.
        if database.idle_tail().await?.lsn < next.lsn {
            database.fail("another writer has committed to it");
            return Ok(());
        }
        database.publish(next.lsn);
        let previous = Arc::downgrade(&database.generation.swap(Arc::new(next)));
        self.superseded.push((previous, database.environment.clock.monotonic()));
        Ok(())
    }

    fn held_generations(&mut self) -> Vec<Arc<OpenGeneration>> {
        let is_held = |generation: &Arc<OpenGeneration>| !generation.is_expired.load(Ordering::Relaxed);
        let mut held = Vec::new();
        self.superseded
            .retain(|(generation, _)| generation.upgrade().filter(is_held).map(|it| held.push(it)).is_some());
        held
    }

    async fn prune(&mut self, database: &Arc<Database>, force: bool) -> Result<bool> {
        let oldest = self.held_generations().into_iter().next().unwrap_or_else(|| database.generation.load_full());
        let floor = (oldest.number, oldest.lsn);
        drop(oldest);
        if floor.1 > self.pruned.1 {
            let (pruning, before_bytes) = (database.clone(), database.delta_bytes());
            let task = tokio::task::spawn_blocking(move || pruning.committed.prune(floor.1, force));
            let is_complete = task.await.map_err(Error::closed).inspect_err(|error| database.fail(error))?;
            let (requested, freed_bytes) =
                (&database.signals.requested_bytes, before_bytes.saturating_sub(database.delta_bytes()));
            requested.store(requested.load(Ordering::Relaxed).saturating_sub(freed_bytes), Ordering::Relaxed);
            if !is_complete {
                return Ok(false);
            }
        }
        self.pruned = floor;
        Ok(true)
    }

    fn request_fold(&self, database: &Arc<Database>) {
        let (folded, through) = (database.generation.load().lsn, database.tail.lock().lsn);
        let has_runs = database.signals.runs_through.load(Ordering::Relaxed) > folded.0;
        let is_due = database.is_due_to_fold() || has_runs || database.is_over_budget();
        if !is_due || through == folded || database.signals.is_folding.swap(true, Ordering::Relaxed) {
            return;
        }
        database.signals.requested_bytes.store(database.delta_bytes(), Ordering::Relaxed);
        let (log, id, database) = (database.environment.log.clone(), database.id(), Arc::downgrade(database));
        tokio::spawn(async move {
            if let Err(error) = log.checkpoint(id, through).await {
                tracing::warn!(stream = id.0, %error, "a fold failed and will be requested again");
                tokio::time::sleep(RETRY_DELAY).await;
            }
            if let Some(database) = database.upgrade() {
                database.signals.is_folding.store(false, Ordering::Relaxed);
                database.signals.wake.notify_one();
            }
        });
    }

    async fn pin(&mut self, database: &Database) -> Result<()> {
        let mut in_use = vec![self.pruned.0];
        in_use.extend(self.held_generations().iter().map(|generation| generation.number));
        in_use.push(database.generation.load().number);
        in_use.dedup();
        if in_use != self.pinned {
            database.pin(in_use.clone()).await?;
            self.pinned = in_use;
        }
        Ok(())
    }
}
