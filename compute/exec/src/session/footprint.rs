//! What code that follows a database's log needs to know of a session.

use std::time::{Duration, Instant};

use tarn_format::{DatabaseId, Lsn, StorageId};
use tarn_platform::fiber;
use tarn_txn::LockTarget;
use tarn_types::Result;

use super::Session;
use crate::context::interrupted;
use crate::store;

const POLL: Duration = Duration::from_micros(200);
const PATIENCE: Duration = Duration::from_secs(5);

impl Session {
    /// Its stream, and the last commit that a new snapshot shows.
    pub fn last_commit(&self) -> (DatabaseId, Lsn) {
        (self.database.database.id(), self.database.database.lsn())
    }

    /// A reader of the log may learn of a commit a moment before its own session does.
    pub fn wait_until_visible(&self, commit: Lsn) -> Result<()> {
        let began = Instant::now();
        while self.last_commit().1 < commit {
            if began.elapsed() > PATIENCE {
                bail!(CANNOT_CONNECT_NOW, "the database does not show a commit that is in its log");
            }
            fiber::sleep(POLL).map_err(interrupted)?;
        }
        Ok(())
    }

    /// Of every table that the transaction has used, through views, policies and functions too.
    pub fn storages_used(&self) -> Result<Vec<StorageId>> {
        let (catalog, locks) = (store::catalog(self)?, self.database.database.locks());
        let tables = locks.iter().filter(|lock| lock.pid == self.pid()).filter_map(|lock| match lock.target {
            LockTarget::Object(oid) => catalog.find_relation(oid),
            _ => None,
        });
        Ok(tables.flat_map(|table| catalog.leaves(table)).map(|table| table.storage).collect())
    }
}
