//! How much a database stores: its newest base, and the log after that.

use std::collections::VecDeque;
use std::time::Duration;

use tarn_format::{DatabaseId, Lsn};

use crate::{Database, Environment, Error, Result};

/// Small commits are counted together, up to this size.
const STRETCH_BYTES: u64 = 16 << 10;
/// How soon a merge is asked for again, in case it has failed.
const MERGE_REMINDER: Duration = Duration::from_secs(2);

/// The stretches of the log that may not be in a base yet.
#[derive(Default)]
pub(crate) struct Unfolded(VecDeque<Stretch>);

struct Stretch {
    last: Lsn,
    bytes: u64,
    /// The time of its first commit.
    since_us: i64,
}

impl Unfolded {
    pub fn add(&mut self, lsn: Lsn, bytes: u64, now_us: i64, database: &Database) {
        self.forget_through(database.generation.load().lsn);
        match self.0.back_mut() {
            Some(newest) if newest.bytes < STRETCH_BYTES => (newest.last, newest.bytes) = (lsn, newest.bytes + bytes),
            _ => self.0.push_back(Stretch { last: lsn, bytes, since_us: now_us }),
        }
    }

    pub fn forget_through(&mut self, folded: Lsn) {
        while self.0.pop_front_if(|oldest| oldest.last <= folded).is_some() {}
    }

    fn bytes(&self) -> u64 {
        self.0.iter().map(|stretch| stretch.bytes).sum()
    }
}

impl Database {
    /// How much of the log is in no base, and about how old the oldest of that is.
    pub fn unfolded(&self) -> (u64, Duration) {
        let status = self.environment.log.watch(self.id());
        let base = status.borrow().publication.as_ref().map(|base| (base.lsn, base.commit_time_us));
        let ((folded, folded_us), now_us) = (base.unwrap_or_default(), self.environment.clock.wall_us());
        let unfolded = &mut self.tail.lock().unfolded;
        unfolded.forget_through(folded);
        let age_us = unfolded.0.front().map_or(0, |oldest| now_us - oldest.since_us.max(folded_us));
        (unfolded.bytes(), Duration::from_micros(age_us.max(0) as u64))
    }
}

impl Environment {
    /// Returns once the rows that were deleted before the newest base take no room in it. It wakes nothing.
    pub async fn merge_deletions(&self, id: DatabaseId) -> Result<()> {
        let mut status = self.log.watch(id);
        let through = status.borrow().publication.as_ref().map(|base| base.lsn);
        loop {
            let first = status.borrow_and_update().publication.as_ref().and_then(|base| base.unmerged_from);
            if first.is_none() || first > through {
                return Ok(());
            }
            self.log.compact(id).await.map_err(Error::closed)?;
            tokio::time::timeout(MERGE_REMINDER, status.changed()).await.unwrap_or(Ok(())).map_err(Error::closed)?;
        }
    }

    /// It wakes nothing and asks the bucket nothing. `open` is the database, if it is open here.
    pub fn stored_bytes(&self, id: DatabaseId, open: Option<&Database>) -> u64 {
        let status = self.log.watch(id);
        let base = status.borrow().publication.as_ref().map(|base| (base.lsn, base.size_bytes));
        let (folded, base_bytes) = base.unwrap_or_default();
        let unfolded_bytes = open.map_or(0, |database| {
            let unfolded = &mut database.tail.lock().unfolded;
            unfolded.forget_through(folded);
            unfolded.bytes()
        });
        base_bytes + unfolded_bytes
    }
}
