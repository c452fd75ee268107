//! Keeps what the services report of each tenant's usage.
//!
//! Unlike the rest of control's state, usage changes in memory first, and [`Shared::save_usage`] writes all that has
//! changed as one record. A report's number is in the same record as its amounts, so whichever of them survives a crash,
//! a report that comes again is counted once.

mod ledger;
mod period;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use imbl::ordmap::DiffItem;
use serde::{Deserialize, Serialize};
use tarn_format::{DatabaseId, TenantId};
use tarn_platform::control::{ControlError, Tenant};
use tarn_platform::usage::{Amounts, DatabaseUsage, Report};

pub(crate) use self::ledger::{Account, Ledger, Reading, Row, RowKey};
pub(crate) use self::period::{HOUR_US, Period};
use crate::entry::{Edits, Entry};
use crate::{Shared, Tenants, Writer};

/// How long a process that has gone quiet is remembered, and so how late it may repeat a report.
const REPORTER_MEMORY_US: i64 = 7 * 24 * HOUR_US;
/// How long after a stream has been dropped its tenant is still charged for it.
const STREAM_MEMORY_US: i64 = HOUR_US;

/// A process's latest report.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Receipt {
    number: u64,
    time_us: i64,
}

#[derive(Default)]
pub(crate) struct Usage {
    pub ledger: Ledger,
    pub receipts: BTreeMap<u64, Receipt>,
    unsaved_receipts: BTreeSet<u64>,
    /// The tenant and the OID of each stream's database.
    owners: HashMap<DatabaseId, (TenantId, u32)>,
    dropped_streams: VecDeque<(i64, DatabaseId)>,
}

impl Usage {
    fn accept(&mut self, report: &Report, tenants: &Tenants, now_us: i64) {
        if self.receipts.get(&report.reporter).is_some_and(|receipt| receipt.number >= report.number) {
            return;
        }
        self.receipts.insert(report.reporter, Receipt { number: report.number, time_us: now_us });
        let forgotten = self.receipts.extract_if(.., |_, receipt| now_us - receipt.time_us > REPORTER_MEMORY_US);
        self.unsaved_receipts.extend(forgotten.map(|(reporter, _)| reporter).chain([report.reporter]));
        for &DatabaseUsage { database: stream, used, stored_bytes } in &report.databases {
            let Some(&(tenant, oid)) = self.owners.get(&stream) else { continue };
            let Some(databases) = tenants.by_id.get(&tenant).map(|tenant| &tenant.databases) else { continue };
            match databases.get(&oid) {
                Some(live) => self.post(tenant, oid, used, stored_bytes.filter(|_| live.id == stream), now_us),
                None => {
                    let account = Account { tenant, database: None };
                    self.ledger.post(account, used, self.ledger.stored_bytes(account), now_us);
                }
            }
        }
        while let Some((_, stream)) = self.dropped_streams.pop_front_if(|(at_us, _)| now_us - *at_us > STREAM_MEMORY_US)
        {
            self.owners.remove(&stream);
        }
    }

    /// To a database and to its tenant.
    fn post(&mut self, tenant: TenantId, oid: u32, used: Amounts, stored_bytes: Option<u64>, now_us: i64) {
        let [database, tenant] = [Some(oid), None].map(|database| Account { tenant, database });
        let before_bytes = self.ledger.stored_bytes(database);
        let after_bytes = stored_bytes.unwrap_or(before_bytes);
        self.ledger.post(database, used, after_bytes, now_us);
        self.ledger.post(tenant, used, self.ledger.stored_bytes(tenant) + after_bytes - before_bytes, now_us);
    }

    /// Its tenant keeps what it has used.
    fn close_database(&mut self, tenant: TenantId, oid: u32, now_us: i64) {
        self.post(tenant, oid, Amounts::default(), Some(0), now_us);
        self.ledger.close(Account { tenant, database: Some(oid) });
    }

    fn unsaved(&self) -> Edits {
        let mut edits = Edits::default();
        for key in &self.ledger.unsaved {
            match self.ledger.rows.get(key) {
                Some(row) => edits.puts.push(Entry::Usage(*key, *row)),
                None => edits.deletes.push(Entry::Usage(*key, Row::default())),
            }
        }
        for reporter in &self.unsaved_receipts {
            match self.receipts.get(reporter) {
                Some(receipt) => edits.puts.push(Entry::Receipt(*reporter, *receipt)),
                None => edits.deletes.push(Entry::Receipt(*reporter, Receipt::default())),
            }
        }
        edits
    }
}

impl Shared {
    pub(crate) async fn accept_usage(&self, report: &Report) -> Result<(), ControlError> {
        let mut writer = self.writer.lock().await;
        self.usage.lock().accept(report, &self.tenants.read(), self.clock.wall_us());
        self.save_usage(&mut writer).await
    }

    /// Follows a change to a tenant, which is empty `after` its deletion. A branch or a restore has a size at once.
    pub(crate) async fn follow_usage(&self, before: &Tenant, after: &Tenant, dropped: &[DatabaseId]) {
        let now_us = self.clock.wall_us();
        let mut new_streams = Vec::new();
        for difference in before.databases.diff(&after.databases) {
            match difference {
                DiffItem::Update { old, new } if old.1.id == new.1.id => {}
                DiffItem::Add(oid, new) | DiffItem::Update { new: (oid, new), .. } => new_streams.push((*oid, new.id)),
                DiffItem::Remove(oid, _) => self.usage.lock().close_database(before.id, *oid, now_us),
            }
        }
        for (oid, stream) in new_streams {
            let stored_bytes =
                self.log.progress(stream).await.ok().map(|it| it.publication.map_or(0, |it| it.size_bytes));
            let mut usage = self.usage.lock();
            usage.owners.insert(stream, (after.id, oid));
            usage.post(after.id, oid, Amounts::default(), stored_bytes, now_us);
        }
        self.usage.lock().dropped_streams.extend(dropped.iter().map(|stream| (now_us, *stream)));
    }

    /// At a start: makes up for the sizes, drops and deletions that a crash kept out of the ledger.
    pub(crate) async fn align_usage(&self) {
        let tenants = self.tenants.read().by_id.clone();
        for tenant in tenants.values() {
            self.follow_usage(&Tenant::default(), tenant, &[]).await;
            let formers = tenant.formers.iter().map(|(stream, former)| (*stream, (tenant.id, former.database.oid)));
            self.usage.lock().owners.extend(formers);
        }
        let mut usage = self.usage.lock();
        for account in usage.ledger.accounts() {
            match (tenants.get(&account.tenant), account.database) {
                (None, _) => usage.ledger.close(account),
                (Some(tenant), Some(oid)) if !tenant.databases.contains_key(&oid) => {
                    usage.close_database(tenant.id, oid, self.clock.wall_us());
                }
                _ => {}
            }
        }
    }

    /// For a change whose own record is durable, and from which a start would work out the same.
    pub(crate) async fn save_usage_or_warn(&self, writer: &mut Writer) {
        if let Err(error) = self.save_usage(writer).await {
            tracing::warn!(%error, "usage is not in the log yet");
        }
    }

    /// Usage changes only while the writer is held. What a failure leaves unsaved goes with the next call.
    async fn save_usage(&self, writer: &mut Writer) -> Result<(), ControlError> {
        let edits = self.usage.lock().unsaved();
        if !edits.puts.is_empty() || !edits.deletes.is_empty() {
            writer.stream.write(edits).await?;
            let mut usage = self.usage.lock();
            usage.ledger.unsaved.clear();
            usage.unsaved_receipts.clear();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_that_comes_again_is_counted_once_even_across_a_restart() {
        let (tenant, database, mut tenants) = (TenantId(1), DatabaseId(7), Tenants::default());
        tenants.insert(Tenant { id: tenant, ..Tenant::default() });
        let empty = || Usage { owners: [(database, (tenant, 5))].into(), ..Usage::default() };
        let used = Amounts { statements: 1, ..Amounts::default() };
        let send = |usage: &mut Usage, reporter, number| {
            let databases = vec![DatabaseUsage { database, used, stored_bytes: None }];
            usage.accept(&Report { reporter, number, databases }, &tenants, 0);
            usage.ledger.read(Account { tenant, database: None }, Period::Day, 0, 0).used.statements
        };
        let (mut before, mut after) = (empty(), empty());
        assert_eq!([1, 1, 2].map(|number| send(&mut before, 9, number)), [1, 1, 2]);
        for entry in before.unsaved().puts {
            match entry {
                Entry::Usage(key, row) => after.ledger.load(key, row),
                Entry::Receipt(reporter, receipt) => _ = after.receipts.insert(reporter, receipt),
                _ => unreachable!("usage has no other entries"),
            }
        }
        assert_eq!([(9, 2), (9, 3), (8, 1)].map(|(reporter, number)| send(&mut after, reporter, number)), [2, 3, 4]);
    }
}
