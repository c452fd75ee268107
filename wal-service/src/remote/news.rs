//! A process's copy of who the holders and the lanes are and, for compute, of every stream's status.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tarn_format::DatabaseId;
use tarn_platform::cluster::group::Stint;
use tarn_platform::cluster::{Holders, Moment};
use tarn_platform::log::StreamStatus;
use tokio::sync::watch;
use uuid::Uuid;

use super::client::Shared;
use super::{NEWS, RETRY_DELAY};

#[derive(Default)]
pub(super) struct News {
    pub holders: watch::Sender<Holders>,
    /// With when that was so.
    pub lanes: watch::Sender<(Moment, Vec<Uuid>)>,
    statuses: Mutex<HashMap<DatabaseId, watch::Sender<StreamStatus>>>,
}

impl News {
    pub(super) fn watch(&self, database: DatabaseId) -> watch::Receiver<StreamStatus> {
        self.statuses.lock().entry(database).or_default().subscribe()
    }

    /// Resolves once that stint's lane is known to be closed.
    pub(super) async fn closure(&self, stint: Stint) {
        let is_gone = |(as_of, lanes): &(Moment, Vec<Uuid>)| *as_of >= stint.began && !lanes.contains(&stint.lane);
        self.lanes.subscribe().wait_for(is_gone).await.ok();
    }

    fn note(&self, database: DatabaseId, status: StreamStatus) {
        let mut statuses = self.statuses.lock();
        let watcher = statuses.entry(database).or_default();
        watcher.send_if_modified(|current| std::mem::replace(current, status.clone()) != status);
        // That is the status of an erased stream.
        if status == StreamStatus::default() && watcher.is_closed() {
            statuses.remove(&database);
        }
    }
}

pub(super) async fn follow_forever(client: Arc<Shared>) {
    loop {
        let seen = client.news.holders.borrow().as_of;
        match client.call(NEWS, (client.setup.service, seen)).await {
            Ok((holders, lanes, statuses)) if holders.as_of > seen => {
                statuses.into_iter().for_each(|(database, status)| client.news.note(database, status));
                client.news.lanes.send_replace((holders.as_of, lanes));
                client.news.holders.send_replace(holders);
            }
            _ => tokio::time::sleep(RETRY_DELAY).await,
        }
    }
}
