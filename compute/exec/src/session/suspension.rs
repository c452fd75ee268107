//! Decides when databases sleep. One task serves the whole node, and a sleeping database without a session is forgotten.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use tarn_format::DatabaseId;
use tarn_types::Result;

use super::Node;
use super::node::OpenDatabase;

/// How often the databases are looked at: this many times in each `suspend_after`, within these bounds.
const LOOKS: u32 = 10;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How long a request to suspend waits for a moment without transactions, and how often it looks.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Idleness {
    /// When a client's transaction last ended, on the monotonic clock.
    since_ms: AtomicU64,
    is_being_suspended: AtomicBool,
}

impl Idleness {
    #[inline]
    pub fn restart(&self, now: Duration) {
        // Looking first keeps the cache line shared between cores.
        if self.since_ms.load(Ordering::Relaxed) != now.as_millis() as u64 {
            self.since_ms.store(now.as_millis() as u64, Ordering::Relaxed);
        }
    }
}

impl Node {
    pub fn is_suspended(&self, id: DatabaseId) -> bool {
        self.find_database(id).is_none_or(|open| open.database.is_asleep())
    }

    /// Returns once the database has gone to sleep and all its commits are in a base. Its sessions stay connected.
    pub async fn suspend(self: &Arc<Self>, id: DatabaseId) -> Result<()> {
        let node = self.clone();
        // A task of its own, so that a caller who gives up leaves nothing half done.
        let task = tokio::spawn(async move {
            let Some(open) = node.find_database(id) else { return Ok(()) };
            let deadline = tokio::time::Instant::now() + PATIENCE;
            while !open.database.suspend().await? {
                if tokio::time::Instant::now() >= deadline {
                    bail!(OBJECT_IN_USE, "the database cannot be suspended while a transaction is open in it");
                }
                tokio::time::sleep(POLL).await;
            }
            Ok(open.database.fold().await?)
        });
        task.await.map_err(|error| err!(INTERNAL_ERROR, "{error}"))?
    }

    /// Runs until the node drains. With `None`, databases sleep only when asked to.
    pub async fn suspend_idle_databases(self: Arc<Self>, suspend_after: Option<Duration>) {
        let pause = suspend_after.map_or(LONGEST_PAUSE, |after| (after / LOOKS).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        while !self.is_draining() {
            self.forget_sleepers();
            for open in self.open_databases() {
                if let Some(after) = suspend_after.filter(|after| self.is_idle(&open, *after))
                    && !open.idleness.is_being_suspended.swap(true, Ordering::Relaxed)
                {
                    let node = self.clone();
                    tokio::spawn(async move {
                        if let Err(error) = node.suspend_if_idle(&open, after).await {
                            tracing::debug!(stream = open.database.id().0, %error, "a database was not suspended");
                        }
                        open.idleness.is_being_suspended.store(false, Ordering::Relaxed);
                    });
                }
            }
            tokio::time::sleep(pause).await;
        }
    }

    async fn suspend_if_idle(&self, open: &OpenDatabase, after: Duration) -> Result<()> {
        // First, so that a database keeps its cached rows while the bucket is down.
        open.database.fold().await?;
        if self.is_idle(open, after) && open.database.suspend().await? {
            open.database.fold().await?;
        }
        Ok(())
    }

    fn is_idle(&self, OpenDatabase { database, idleness, .. }: &OpenDatabase, after: Duration) -> bool {
        let since = Duration::from_millis(idleness.since_ms.load(Ordering::Relaxed));
        let is_at_rest = database.check_open().is_ok() && !database.is_asleep() && !database.has_open_transactions();
        is_at_rest && self.clock().monotonic().saturating_sub(since) >= after
    }
}
