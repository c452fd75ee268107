//! `CREATE INDEX CONCURRENTLY`.
//!
//! The index is built from a snapshot while writers carry on, unaware of it. They then wait only for as long as it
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
    /// The caller holds SHARE UPDATE EXCLUSIVE on the table.
    pub fn build_concurrently(&mut self, table: &Relation, index: &Index) -> Result<()> {
        let mut built_at = self.transaction.latest()?;
        self.as_owner(table, || table::build_index_from(self, &built_at, table, index))?;
        // The first round takes in all that a long build has missed, and the second only the little since.
        for is_last in [false, true] {
            match is_last {
                false => self.outwait_writers(table.oid)?,
                true => self.lock(table.oid, LockMode::Share)?,
            }
            let now = self.transaction.latest()?;
            if !self.as_owner(table, || table::catch_up_index(self, &built_at, &now, table, index))? {
                self.lock(table.oid, LockMode::Share)?;
                return self.rebuild_index(table.oid, index.oid);
            }
            built_at = now;
        }
        Ok(())
    }

    /// Waits for the table's present writers without queueing for a lock, which would hold up new ones.
    fn outwait_writers(&self, table: Oid) -> Result<()> {
        let is_writing =
            |lock: &LockInfo| lock.target == LockTarget::Object(table) && lock.mode == LockMode::RowExclusive;
        let database = self.transaction.database();
        let mut writers: Vec<u32> =
            database.locks().iter().filter(|lock| is_writing(lock)).map(|lock| lock.pid).collect();
        while !writers.is_empty() {
            fiber::sleep(POLL_INTERVAL).map_err(interrupted)?;
            let locks = database.locks();
            // One that waits may be waiting for this session, which only the queue would find out.
            let is_waiting = |pid: u32| locks.iter().any(|lock| lock.pid == pid && !lock.granted);
            writers.retain(|&pid| locks.iter().any(|lock| lock.pid == pid && is_writing(lock)) && !is_waiting(pid));
        }
        Ok(())
    }
}
