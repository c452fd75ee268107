//! A process's copy of who the holders are and, for compute, of every stream's status.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tarn_format::DatabaseId;
use tarn_platform::cluster::Holders;
use tarn_platform::log::StreamStatus;
use tokio::sync::watch;

use super::NEWS;
use super::client::{RETRY_DELAY, Shared};

#[derive(Default)]
pub(super) struct News {
    pub holders: watch::Sender<Holders>,
    statuses: Mutex<HashMap<DatabaseId, watch::Sender<StreamStatus>>>,
}

impl News {
    pub(super) fn watch(&self, database: DatabaseId) -> watch::Receiver<StreamStatus> {
        self.statuses.lock().entry(database).or_default().subscribe()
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
            Ok((holders, statuses)) if holders.as_of > seen => {
                statuses.into_iter().for_each(|(database, status)| client.news.note(database, status));
                client.news.holders.send_replace(holders);
            }
            _ => tokio::time::sleep(RETRY_DELAY).await,
        }
    }
}
