//! What the storage nodes have yet to be told, in order and each only once.

use std::collections::{HashSet, VecDeque};

use parking_lot::Mutex;
use tarn_format::DatabaseId;
use tarn_platform::log::Chore;
use tokio::sync::watch;

type Due = (DatabaseId, Chore);

#[derive(Default)]
pub(crate) struct Chores {
    /// Chores are added under the lock of the streams, so no other lock may be taken under this one.
    waiting: Mutex<(VecDeque<Due>, HashSet<Due>)>,
    /// While it is held, the queue only grows at its end.
    taking: Mutex<()>,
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
        let _turn = self.taking.lock();
        let mut databases = (0..).map_while(|at| self.waiting.lock().0.get(at).map(|(database, _)| *database));
        let position = databases.position(is_wanted)?;
        let (queue, queued) = &mut *self.waiting.lock();
        queue.remove(position).inspect(|due| _ = queued.remove(due))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chores_can_be_added_while_a_taker_asks_whose_they_are() {
        let (chores, [first, second]) = (Chores::default(), [1, 2].map(DatabaseId));
        [first, second].into_iter().for_each(|database| chores.add(database, Chore::Fold));
        let is_second = |database| {
            assert!(!chores.waiting.is_locked());
            chores.add(first, Chore::Collect);
            database == second
        };
        assert_eq!(chores.take(is_second), Some((second, Chore::Fold)));
        let rest = [(); 3].map(|()| chores.take(|_| true));
        assert_eq!(rest, [Some((first, Chore::Fold)), Some((first, Chore::Collect)), None]);
    }
}
