//! Suspending a database and waking it, while sessions stay attached.
//!
//! Asleep, a database has no claim, base, delta, cached page or task. It keeps what its sessions rely on: their locks,
//! the counters that named their temporary objects, and its place in the log. A transaction wakes it at the first step
//! that needs more.
//!
//! A transaction counts itself and then looks at the flag; a suspension sets the flag and then looks at the count. So
//! one of them always sees the other, and a database that a transaction has found awake stays so until that ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use tarn_platform::fiber;
use tokio::sync::Mutex;

use crate::maintenance::Task;
use crate::snapshot::OpenGeneration;
use crate::{Database, Error, Result};

pub(crate) struct Sleep {
    is_asleep: AtomicBool,
    pub open_transactions: AtomicUsize,
    /// Held while the database falls asleep, wakes or closes. There is a task while it is awake.
    pub turn: Mutex<Option<Task>>,
}

impl Default for Sleep {
    fn default() -> Self {
        Self { is_asleep: AtomicBool::new(true), open_transactions: AtomicUsize::new(0), turn: Mutex::new(None) }
    }
}

impl Database {
    pub fn is_asleep(&self) -> bool {
        self.sleep.is_asleep.load(Ordering::SeqCst)
    }

    pub fn has_open_transactions(&self) -> bool {
        self.sleep.open_transactions.load(Ordering::SeqCst) > 0
    }

    /// Returns false, and does nothing, if a transaction is open. The future must be run to its end.
    pub async fn suspend(&self) -> Result<bool> {
        let mut turn = self.sleep.turn.lock().await;
        self.check_open()?;
        if self.sleep.is_asleep.swap(true, Ordering::SeqCst) {
            return Ok(true);
        }
        if self.has_open_transactions() {
            self.sleep.is_asleep.store(false, Ordering::SeqCst);
            return Ok(false);
        }
        // Without their exact values in the log, sequences only skip some.
        let logged = self.log_exact_sequences().await;
        turn.take().expect("an awake database has a task").stop(self).await;
        self.unload().await?;
        logged.map(|()| true)
    }

    /// Returns once every visible commit is in a base, so that a wake has nothing to replay. It wakes nothing.
    pub async fn fold(&self) -> Result<()> {
        self.environment.log.checkpoint(self.id(), self.lsn()).await.map(drop).map_err(Error::closed)
    }

    /// For a caller with an open transaction.
    #[inline]
    pub(crate) fn wake(&self) -> Result<()> {
        if self.is_asleep() { self.take_up(false) } else { Ok(()) }
    }

    /// After a failure it is still asleep.
    #[cold]
    pub(crate) fn take_up(&self, is_first: bool) -> Result<()> {
        let mut turn = fiber::wait_interruptibly(self.sleep.turn.lock())?;
        self.check_open()?;
        if !self.is_asleep() {
            return Ok(());
        }
        if let Err(error) = self.load(is_first) {
            fiber::wait(self.unload())?;
            return Err(error);
        }
        *turn = Some(Task::start(&self.this.upgrade().expect("the caller holds it")));
        self.sleep.is_asleep.store(false, Ordering::SeqCst);
        Ok(())
    }

    async fn unload(&self) -> Result<()> {
        let closed = OpenGeneration::closed(&self.signals.wake);
        self.generation.swap(Arc::new(closed)).is_expired.store(true, Ordering::Release);
        self.committed.clear();
        self.release().await
    }
}
