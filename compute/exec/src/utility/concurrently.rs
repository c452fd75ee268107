//! What `CONCURRENTLY` does to keep out of other sessions' way.
//!
//! An index is built from a snapshot while writers carry on, unaware of it. They then wait only for as long as it
//! takes to apply what they changed meanwhile and to commit, after which they maintain it themselves.

use std::time::Duration;

use tarn_platform::fiber;
use tarn_sql::catalog::{Index, Relation};
use tarn_txn::{LockInfo, LockMode, LockTarget};
use tarn_types::{Oid, Result};

use super::ddl::Ddl;
use crate::context::interrupted;
use crate::table;

const POLL_INTERVAL: Duration = Duration::from_millis(5);

impl Ddl<'_> {
    /// Fills empty indexes. The caller holds SHARE UPDATE EXCLUSIVE on the table, and ends up holding `mode`.
    pub fn build_concurrently(&mut self, table: &Relation, indexes: &[Index], mode: LockMode) -> Result<()> {
        let mut built_at = self.transaction.latest()?;
        for index in indexes {
            self.as_owner(table, || table::build_index_from(self, &built_at, table, index))?;
        }
        // The first round takes in all that a long build has missed, and the second only the little since.
        for is_last in [false, true] {
            if is_last {
                self.lock(table.oid, mode)?
            } else {
                self.outwait(table.oid, mode)?
            }
            let now = self.transaction.latest()?;
            for index in indexes {
                if !self.as_owner(table, || table::catch_up_index(self, &built_at, &now, table, index))? {
                    self.lock(table.oid, mode)?;
                    return indexes.iter().try_for_each(|index| self.rebuild_index(table.oid, index.oid));
                }
            }
            built_at = now;
        }
        Ok(())
    }

    /// Rebuilds one index of a table, or all of them.
    pub fn reindex_concurrently(&mut self, oid: Oid, only: Option<Oid>) -> Result<()> {
        let (mut table, mut renewed) = (self.open(oid)?, Vec::new());
        let (temporary, is_chosen) =
            (table.is_temporary(), |index: &&mut Index| only.is_none_or(|only| only == index.oid));
        for index in table.indexes.iter_mut().filter(is_chosen) {
            self.retire(std::mem::replace(&mut index.storage, self.transaction.create_storage(temporary)));
            renewed.push(index.clone());
        }
        self.put(table.clone())?;
        self.build_concurrently(&table, &renewed, LockMode::AccessExclusive)
    }

    /// Waits for the transactions that would now keep SHARE or ACCESS EXCLUSIVE from being granted. Unlike a place in
    /// the lock's queue, this does not hold up those that come later.
    pub fn outwait(&self, table: Oid, mode: LockMode) -> Result<()> {
        let is_in_the_way = |lock: &LockInfo| {
            let conflicts = mode == LockMode::AccessExclusive || lock.mode == LockMode::RowExclusive;
            conflicts && lock.target == LockTarget::Object(table) && lock.pid != self.session.pid()
        };
        let database = self.transaction.database();
        let mut holders: Vec<u32> = database.locks().into_iter().filter(is_in_the_way).map(|lock| lock.pid).collect();
        while !holders.is_empty() {
            fiber::sleep(POLL_INTERVAL).map_err(interrupted)?;
            let locks = database.locks();
            // One that waits may be waiting for this session, which only the queue would find out.
            let is_waiting = |pid: u32| locks.iter().any(|lock| lock.pid == pid && !lock.granted);
            holders.retain(|&pid| locks.iter().any(|lock| lock.pid == pid && is_in_the_way(lock)) && !is_waiting(pid));
        }
        Ok(())
    }
}
