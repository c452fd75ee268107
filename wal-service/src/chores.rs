//! What the storage nodes have yet to be told, in order and each only once.

use std::collections::{HashSet, VecDeque};

use parking_lot::Mutex;
use tarn_format::DatabaseId;
use tarn_platform::log::Chore;
use tokio::sync::watch;

type Due = (DatabaseId, Chore);

#[derive(Default)]
pub(crate) struct Chores {
    waiting: Mutex<(VecDeque<Due>, HashSet<Due>)>,
    added: watch::Sender<()>,
}

impl Chores {
    pub(crate) fn add(&self, database: DatabaseId, chore: Chore) {
        let (queue, queued) = &mut *self.waiting.lock();
        if queued.insert((database, chore)) {
            queue.push_back((database, chore));
        }
        // Also for one that was waiting already, as its database may have another keeper by now.
        self.added.send_replace(());
    }

    /// Waits for the oldest chore of a database that the caller looks after. Giving up loses none.
    pub(crate) async fn next(&self, is_wanted: impl Fn(DatabaseId) -> bool) -> Due {
        let mut added = self.added.subscribe();
        loop {
            if let Some(due) = self.take(&is_wanted) {
                return due;
            }
            added.changed().await.ok();
        }
    }

    fn take(&self, is_wanted: impl Fn(DatabaseId) -> bool) -> Option<Due> {
        let (queue, queued) = &mut *self.waiting.lock();
        let position = queue.iter().position(|(database, _)| is_wanted(*database))?;
        queue.remove(position).inspect(|due| _ = queued.remove(due))
    }
}
