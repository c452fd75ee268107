//! The log's traits, for a client.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use tarn_platform::cluster::group::Placement;
use tarn_platform::cluster::{Seated, Seats};
use tarn_platform::log::Lease;
use tarn_platform::{Log, LogUpkeep};
use tokio::sync::watch;

use super::*;
use crate::appender::Queued;

#[async_trait]
impl Seats for LogClient {
    async fn take(&self, seat: Seat) -> Result<Seated, LogError> {
        let is_ours = |hold: &client::Hold| hold.lease.is_valid() && hold.seats.contains(&seat);
        if is_ours(&self.shared.hold.borrow()) {
            return Ok(Seated::Here);
        }
        let _no_pass = self.passes.read().await;
        let (holder, mut is_here) = (self.shared.call(TAKE, seat).await?, false);
        self.shared.hold.send_if_modified(|hold| {
            is_here = hold.id == Some(holder.id);
            is_here && hold.seats.insert(seat)
        });
        Ok(if is_here { Seated::Here } else { Seated::At(holder) })
    }

    async fn holder_of(&self, seat: Seat) -> Result<Option<Holder>, LogError> {
        self.shared.call(HOLDER_OF, seat).await
    }

    async fn assign(&self, seat: Seat, heir: HolderId) -> Result<(), LogError> {
        self.shared.call(ASSIGN, (seat, heir)).await
    }

    async fn pass(&self, seat: Seat, heir: HolderId) {
        let (mut number, id) = (self.passes.write().await, self.id());
        *number += 1;
        if self.shared.hold.send_if_modified(|hold| hold.seats.remove(&seat)) {
            // An attempt without an answer may yet take effect, so only an answer or an eviction ends this.
            while self.id() == id && self.shared.call(PASS, (seat, *number, heir)).await.is_err() {
                tokio::time::sleep(RETRY_DELAY).await;
            }
        }
    }

    async fn join(&self, pool: Option<String>) -> Result<(), LogError> {
        self.shared.call(JOIN, pool).await
    }

    fn holds(&self, seat: Seat) -> bool {
        self.shared.hold.borrow().seats.contains(&seat)
    }

    fn id(&self) -> Option<HolderId> {
        self.shared.hold.borrow().id
    }

    fn holders(&self) -> watch::Receiver<Holders> {
        self.shared.news.holders.subscribe()
    }
}

#[async_trait]
impl Placement for LogClient {
    async fn group_of(&self, database: DatabaseId) -> Result<GroupNumber, LogError> {
        self.shared.call(GROUP_OF, database).await
    }

    async fn place(&self, database: DatabaseId, group: Option<GroupNumber>) -> Result<bool, LogError> {
        self.shared.call(PLACE, (database, group)).await
    }
}

#[async_trait]
impl Log for LogClient {
    async fn claim(&self, database: DatabaseId, seat: Seat) -> Result<Claim, LogError> {
        self.shared.call(CLAIM, (database, seat)).await
    }

    fn append(&self, append: Append) -> BoxFuture<'static, Result<(), LogError>> {
        let (queued, outcome) = Queued::new(append, None);
        self.appends.send(queued).ok();
        Box::pin(async {
            outcome.await.unwrap_or_else(|_| Err(LogError::Unavailable("this process is leaving".into())))
        })
    }

    fn check_writable(&self) -> Result<(), LogError> {
        self.shared.writable.lock().clone()
    }

    async fn read(&self, database: DatabaseId, after: Lsn, max_bytes: usize) -> Result<Vec<Record>, LogError> {
        self.shared.call(READ, (database, after, max_bytes)).await
    }

    fn watch(&self, database: DatabaseId) -> watch::Receiver<StreamStatus> {
        self.shared.news.watch(database)
    }

    fn lease(&self) -> Arc<Lease> {
        self.shared.hold.borrow().lease.clone()
    }

    async fn pin(&self, database: DatabaseId, epoch: Epoch, in_use: Vec<Generation>) -> Result<(), LogError> {
        self.shared.call(PIN, (database, epoch, in_use)).await
    }

    async fn follow(&self, database: DatabaseId, reader: u64) -> Result<Claim, LogError> {
        self.shared.call(FOLLOW, (database, reader)).await
    }

    async fn pin_for_reader(&self, database: DatabaseId, reader: u64, in_use: Vec<Generation>) -> Result<(), LogError> {
        self.shared.call(PIN_FOR_READER, (database, reader, in_use)).await
    }

    async fn tail(&self, database: DatabaseId, after: Lsn, max_bytes: usize) -> Result<(Vec<Record>, Lsn), LogError> {
        self.shared.call(TAIL, (database, after, max_bytes)).await
    }

    async fn checkpoint(&self, database: DatabaseId, through: Lsn) -> Result<Option<Publication>, LogError> {
        self.shared.call(CHECKPOINT, (database, through)).await
    }

    async fn compact(&self, database: DatabaseId) -> Result<(), LogError> {
        self.shared.call(COMPACT, database).await
    }
}

#[async_trait]
impl LogUpkeep for LogClient {
    /// It outlasts failovers and evictions.
    async fn next_chore(&self) -> Result<(DatabaseId, Chore), LogError> {
        loop {
            match self.shared.call(NEXT_CHORE, ()).await {
                Ok(chore) => return Ok(chore),
                Err(_) => tokio::time::sleep(RETRY_DELAY).await,
            }
        }
    }

    async fn progress(&self, database: DatabaseId) -> Result<Progress, LogError> {
        self.shared.call(PROGRESS, database).await
    }

    async fn publish(&self, database: DatabaseId, publication: Publication) -> Result<(), LogError> {
        self.shared.call(PUBLISH, (database, publication)).await
    }

    async fn collected(&self, database: DatabaseId, releases: u64) -> Result<(), LogError> {
        self.shared.call(COLLECTED, (database, releases)).await
    }

    async fn set_window(&self, database: DatabaseId, window: Duration) -> Result<(), LogError> {
        self.shared.call(SET_WINDOW, (database, window)).await
    }

    async fn find_commit(&self, database: DatabaseId, at_us: i64) -> Result<Lsn, LogError> {
        self.shared.call(FIND_COMMIT, (database, at_us)).await
    }

    async fn fork(&self, branch: DatabaseId, parent: DatabaseId, through: Option<Lsn>) -> Result<(), LogError> {
        self.shared.call(FORK, (branch, parent, through)).await
    }

    async fn detach(&self, branch: DatabaseId) -> Result<(), LogError> {
        self.shared.call(DETACH, branch).await
    }

    async fn seal(&self, database: DatabaseId) -> Result<(), LogError> {
        self.shared.call(SEAL, database).await
    }

    async fn archive(&self) -> Result<(), LogError> {
        self.shared.call(ARCHIVE, ()).await
    }

    async fn drop_stream(&self, database: DatabaseId) -> Result<(), LogError> {
        self.shared.call(DROP_STREAM, database).await
    }

    async fn erased(&self, database: DatabaseId) -> Result<(), LogError> {
        self.shared.call(ERASED, database).await
    }
}
