//! Usage by hour, day and month, for each tenant and each of its databases.
//!
//! A period has a row only if something changed in it. What is stored meanwhile follows from the rows on either side,
//! so a sleeping database is charged for its bytes without any write. A new row pushes out those that are too old.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use tarn_format::TenantId;
use tarn_platform::usage::Amounts;

use super::Period;

/// A tenant, or the database with this OID in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Account {
    pub tenant: TenantId,
    pub database: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct RowKey {
    pub account: Account,
    pub period: Period,
    pub number: u32,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Row {
    used: Amounts,
    /// What was stored when the period began.
    opening_bytes: u64,
    /// What has been stored since `changed_us`, and the sum over time of what was stored before.
    stored_bytes: u64,
    changed_us: i64,
    byte_us: u128,
}

/// One period, up to its end or to now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reading {
    pub used: Amounts,
    pub stored_bytes: u64,
    pub byte_us: u128,
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub(super) rows: BTreeMap<RowKey, Row>,
    /// Rows that have changed or gone since they were last in the log.
    pub(super) unsaved: BTreeSet<RowKey>,
    /// Keeps a clock that is set back from reopening a period.
    latest_us: i64,
}

impl Account {
    /// The number of the oldest period that is still kept.
    pub fn oldest_kept(self, period: Period, now_us: i64) -> u32 {
        let [hours, days, months] = if self.database.is_some() { [25, 32, 13] } else { [73, 93, 25] };
        (period.number_at(now_us) + 1).saturating_sub([hours, days, months][period as usize])
    }

    fn key(self, period: Period, number: u32) -> RowKey {
        RowKey { account: self, period, number }
    }

    fn keys(self, period: Period, numbers: RangeInclusive<u32>) -> RangeInclusive<RowKey> {
        self.key(period, *numbers.start())..=self.key(period, *numbers.end())
    }
}

impl Row {
    fn opening(bytes: u64, start_us: i64) -> Self {
        Self { opening_bytes: bytes, stored_bytes: bytes, changed_us: start_us, ..Self::default() }
    }

    fn byte_us_until(&self, time_us: i64) -> u128 {
        self.byte_us + u128::from(self.stored_bytes) * (time_us - self.changed_us).max(0) as u128
    }
}

impl Ledger {
    pub fn load(&mut self, key: RowKey, row: Row) {
        self.latest_us = self.latest_us.max(row.changed_us);
        self.rows.insert(key, row);
    }

    pub fn stored_bytes(&self, account: Account) -> u64 {
        self.rows.range(account.keys(Period::Hour, 0..=u32::MAX)).next_back().map_or(0, |(_, row)| row.stored_bytes)
    }

    /// Adds what was used, and says what is stored from now on.
    pub fn post(&mut self, account: Account, used: Amounts, stored_bytes: u64, now_us: i64) {
        let before_bytes = self.stored_bytes(account);
        if used == Amounts::default() && stored_bytes == before_bytes {
            return;
        }
        self.latest_us = self.latest_us.max(now_us);
        let now_us = self.latest_us;
        for period in Period::ALL {
            let key = account.key(period, period.number_at(now_us));
            let row = self.rows.entry(key).or_insert_with(|| Row::opening(before_bytes, period.start_us(key.number)));
            row.used += used;
            (row.byte_us, row.changed_us, row.stored_bytes) = (row.byte_us_until(now_us), now_us, stored_bytes);
            self.unsaved.insert(key);
            if let Some(too_old) = account.oldest_kept(period, now_us).checked_sub(1) {
                self.remove(account.keys(period, 0..=too_old));
            }
        }
    }

    pub fn close(&mut self, account: Account) {
        self.remove(account.key(Period::Hour, 0)..=account.key(Period::Month, u32::MAX));
    }

    fn remove(&mut self, keys: RangeInclusive<RowKey>) {
        self.unsaved.extend(self.rows.extract_if(keys, |_, _| true).map(|(key, _)| key));
    }

    pub fn accounts(&self) -> BTreeSet<Account> {
        self.rows.keys().map(|key| key.account).collect()
    }

    /// The period must be one that is still kept.
    pub fn read(&self, account: Account, period: Period, number: u32, now_us: i64) -> Reading {
        let (start_us, end_us) = (period.start_us(number), period.start_us(number + 1).min(now_us));
        let row = match self.rows.range(account.keys(period, number..=u32::MAX)).next() {
            Some((key, row)) if key.number == number => *row,
            Some((_, later)) => Row::opening(later.opening_bytes, start_us),
            None => Row::opening(self.stored_bytes(account), start_us),
        };
        Reading { used: row.used, stored_bytes: row.stored_bytes, byte_us: row.byte_us_until(end_us) }
    }
}

#[cfg(test)]
mod tests {
    use super::super::period::HOUR_US;
    use super::*;

    const TENANT: Account = Account { tenant: TenantId(1), database: None };

    fn statements(statements: u64) -> Amounts {
        Amounts { statements, ..Amounts::default() }
    }

    /// Statements, the last size, and byte-hours.
    fn read(ledger: &Ledger, period: Period, number: u32, now_hours: i64) -> (u64, u64, u128) {
        let Reading { used, stored_bytes, byte_us } = ledger.read(TENANT, period, number, now_hours * HOUR_US);
        (used.statements, stored_bytes, byte_us / HOUR_US as u128)
    }

    #[test]
    fn bytes_are_charged_through_periods_without_a_row() {
        let mut ledger = Ledger::default();
        ledger.post(TENANT, statements(3), 100, HOUR_US * 3 / 2);
        assert_eq!(
            [0, 1, 2].map(|hour| read(&ledger, Period::Hour, hour, 9)),
            [(0, 0, 0), (3, 100, 50), (0, 100, 100)]
        );
        // In February, which pushes January's hour out.
        ledger.post(TENANT, statements(4), 10, 800 * HOUR_US);
        assert_eq!(read(&ledger, Period::Hour, 799, 810), (0, 100, 100));
        assert_eq!(read(&ledger, Period::Day, 5, 810), (0, 100, 2400));
        assert_eq!(read(&ledger, Period::Month, 0, 810), (3, 100, 31 * 2400 - 150));
        assert_eq!(read(&ledger, Period::Month, 1, 810), (4, 10, (800 - 31 * 24) * 100 + 100));
    }

    #[test]
    fn years_of_use_leave_a_fixed_number_of_rows() {
        let mut ledger = Ledger::default();
        (0..3 * 365 * 24).for_each(|hour| ledger.post(TENANT, statements(1), 0, hour * HOUR_US));
        assert_eq!(ledger.rows.len(), 73 + 93 + 25);
        assert_eq!(read(&ledger, Period::Month, 25, 30_000).0, 29 * 24, "1972 is a leap year");
    }

    #[test]
    fn a_clock_that_goes_back_changes_no_closed_period() {
        let mut ledger = Ledger::default();
        ledger.post(TENANT, statements(1), 5, 2 * HOUR_US);
        ledger.post(TENANT, statements(1), 7, HOUR_US);
        assert_eq!([1, 2].map(|hour| read(&ledger, Period::Hour, hour, 3)), [(0, 0, 0), (2, 7, 7)]);
    }
}
