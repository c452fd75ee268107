//! Refuses writes that would pass the quota of storage. Nothing asks here before it reads or deletes.
//!
//! A transaction is checked as it writes and again as it commits, since others may have taken the room meanwhile.

use std::time::Duration;

use futures::future::join_all;
use tarn_format::DatabaseId;
use tarn_platform::control::Limit;
use tarn_platform::fiber;
use tarn_sql::catalog::Relation;
use tarn_types::Result;

use super::{Owner, Scope};
use crate::context::interrupted;
use crate::session::Session;

/// A transaction is checked at its first write, and each time that it has written this much more.
const STEP_BYTES: u64 = 64 << 10;
/// A tenant may have thousands of databases to add up.
const MEASURE_INTERVAL: Duration = Duration::from_millis(250);
/// How long a write waits for deleted rows to give up their room.
const MERGE_PATIENCE: Duration = Duration::from_secs(30);

impl Session {
    /// Comes before a row or an index entry is written.
    #[inline]
    pub(crate) fn count_write(&self, table: &Relation, bytes: usize) -> Result<()> {
        let is_limited = self.limits().is_some_and(|limits| limits.tightest(Limit::Storage).is_some());
        if !is_limited || table.is_temporary() {
            return Ok(());
        }
        let before = self.governor.written_bytes.get();
        let after = before + bytes as u64;
        if before.div_ceil(STEP_BYTES) != after.div_ceil(STEP_BYTES) {
            self.require_storage(after, false)?;
        }
        self.governor.written_bytes.set(after);
        Ok(())
    }

    /// Comes before the commit.
    #[inline]
    pub(in crate::session) fn claim_storage(&self) -> Result<()> {
        match self.governor.written_bytes.get() {
            0 => Ok(()),
            bytes => self.require_storage(bytes, true),
        }
    }

    fn require_storage(&self, bytes: u64, is_claim: bool) -> Result<()> {
        let Some(limits) = self.limits() else { return Ok(()) };
        for (scope, max_bytes) in limits.on(Limit::Storage) {
            let fits = |max_age| {
                let now = self.node.clock().monotonic();
                let mut known = scope.ledger.storage.lock();
                known.take_if(|(measured_at, _)| now.saturating_sub(*measured_at) >= max_age);
                let (_, stored_bytes) = known.get_or_insert_with(|| (now, self.stored_bytes(scope)));
                let has_room = *stored_bytes + bytes <= max_bytes;
                *stored_bytes += if has_room && is_claim { bytes } else { 0 };
                has_room
            };
            if fits(MEASURE_INTERVAL) {
                continue;
            }
            // The log still has every version of a row, and what was dropped.
            if bytes <= max_bytes {
                self.database.database.checkpoint()?;
            }
            if fits(Duration::ZERO) {
                continue;
            }
            let is_merged = bytes > max_bytes || self.reclaim_storage(scope)?;
            if !is_merged {
                return Err(scope
                    .refusal(Limit::Storage)
                    .hint("The room of deleted rows is being freed. Try again soon."));
            } else if !fits(Duration::ZERO) {
                return Err(scope.refusal(Limit::Storage).hint("Reading, DELETE, TRUNCATE and DROP still work."));
            }
        }
        Ok(())
    }

    /// Frees the room of all that the scope's databases have deleted. False if that goes on after it has returned.
    fn reclaim_storage(&self, scope: &Scope) -> Result<bool> {
        let reclaim = async |id| {
            if let Some(open) = self.node.find_database(id) {
                open.database.fold().await?;
            }
            self.node.environment.merge_deletions(id).await
        };
        // One that fails, as a dropped one does, frees nothing.
        let all = tokio::time::timeout(MERGE_PATIENCE, join_all(self.databases_in(scope).into_iter().map(reclaim)));
        Ok(fiber::wait_interruptibly(all).map_err(interrupted)?.is_ok())
    }

    pub(in crate::session) fn stored_bytes(&self, scope: &Scope) -> u64 {
        self.databases_in(scope).into_iter().map(|id| self.node.stored_bytes(id)).sum()
    }

    /// A node has no quota of storage.
    fn databases_in(&self, scope: &Scope) -> Vec<DatabaseId> {
        let tenant = self.node.control().tenant(self.tenant_id()).unwrap_or_default();
        match scope.owner {
            Owner::Node => Vec::new(),
            Owner::Tenant(_) => tenant.databases.values().map(|database| database.id).collect(),
            Owner::Database(_, oid) => tenant.databases.get(&oid).map(|database| database.id).into_iter().collect(),
        }
    }
}
