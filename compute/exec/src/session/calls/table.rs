//! What `pg_stat_statements` shows: a table for each tenant, which outlasts its databases' sleep but not the process.
//!
//! A full table loses the entries that have been used least of late. When all tables together are too large, it is the
//! largest that loses some, so a tenant with endless new statements cannot push out a modest one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tarn_format::TenantId;
use tarn_platform::usage::Sharded;
use tarn_types::Oid;

/// As `pg_stat_statements.max` is by default.
const MAX_TENANT_ENTRIES: usize = 5000;
const MAX_BYTES: usize = 64 << 20;
/// An entry apart from its text, with a few cores' counts.
const ENTRY_BYTES: usize = size_of::<Entry>() + 512;
/// Making room removes one entry in this many, and multiplies the use of the rest by the decay.
const REMOVED_SHARE: usize = 20;
const DECAY: f64 = 0.99;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub role: Oid,
    pub database: Oid,
    pub id: i64,
}

pub(crate) struct Entry {
    pub key: Key,
    pub text: Box<str>,
    pub since: i64,
    extremes_since: AtomicI64,
    is_removed: AtomicBool,
    counts: Sharded<Mutex<Counts>>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub calls: u64,
    pub rows: u64,
    pub total_ms: f64,
    sum_of_squares: f64,
    /// The shortest call and the longest, in milliseconds.
    pub extremes: Option<(f64, f64)>,
}

impl Counts {
    fn add(&mut self, more: Self) {
        (self.calls, self.rows) = (self.calls + more.calls, self.rows + more.rows);
        self.total_ms += more.total_ms;
        self.sum_of_squares += more.sum_of_squares;
        let both = self.extremes.into_iter().chain(more.extremes);
        self.extremes = both.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
    }

    pub fn mean_ms(&self) -> f64 {
        self.total_ms / self.calls as f64
    }

    pub fn deviation_ms(&self) -> f64 {
        (self.sum_of_squares / self.calls as f64 - self.mean_ms().powi(2)).max(0.0).sqrt()
    }
}

impl Entry {
    #[inline]
    pub fn add_call(&self, time: Duration, rows: u64) {
        let ms = time.as_secs_f64() * 1000.0;
        let call = Counts { calls: 1, rows, total_ms: ms, sum_of_squares: ms * ms, extremes: Some((ms, ms)) };
        self.counts.local().lock().add(call);
    }

    /// A call that was counted as taking `earlier` has gone on.
    pub fn prolong_call(&self, earlier: Duration, time: Duration, rows: u64) {
        let [earlier_ms, ms] = [earlier, time].map(|time| time.as_secs_f64() * 1000.0);
        let (total_ms, sum_of_squares) = (ms - earlier_ms, ms * ms - earlier_ms * earlier_ms);
        self.counts.local().lock().add(Counts { calls: 0, rows, total_ms, sum_of_squares, extremes: Some((ms, ms)) });
    }

    pub fn counts(&self) -> Counts {
        let mut sum = Counts::default();
        self.counts.all().for_each(|counts| sum.add(*counts.lock()));
        sum
    }

    pub fn extremes_since(&self) -> i64 {
        self.extremes_since.load(Ordering::Relaxed)
    }

    pub fn reset_extremes(&self, now: i64) {
        self.counts.all().for_each(|counts| counts.lock().extremes = None);
        self.extremes_since.store(now, Ordering::Relaxed);
    }

    /// Whoever has kept it must look for its successor.
    #[inline]
    pub fn is_removed(&self) -> bool {
        self.is_removed.load(Ordering::Relaxed)
    }

    fn size_bytes(&self) -> usize {
        ENTRY_BYTES + self.text.len()
    }
}

#[derive(Default)]
pub(crate) struct Tables(Mutex<State>);

#[derive(Default)]
struct State {
    by_tenant: HashMap<TenantId, Table>,
    bytes: usize,
}

#[derive(Default)]
struct Table {
    slots: HashMap<Key, Slot>,
    bytes: usize,
    evictions: u64,
    reset_at: Option<i64>,
}

struct Slot {
    entry: Arc<Entry>,
    /// Its calls, of which older ones count less, and how many calls that covers.
    recent_use: f64,
    calls_seen: u64,
}

impl Table {
    /// Returns how many bytes that frees.
    fn remove(&mut self, is_removed: impl Fn(&Slot) -> bool) -> usize {
        let before = self.bytes;
        for (_, Slot { entry, .. }) in self.slots.extract_if(|_, slot| is_removed(slot)) {
            entry.is_removed.store(true, Ordering::Relaxed);
            self.bytes -= entry.size_bytes();
        }
        before - self.bytes
    }

    fn evict(&mut self) -> usize {
        for slot in self.slots.values_mut() {
            let calls = slot.entry.counts().calls;
            slot.recent_use = slot.recent_use * DECAY + (calls - std::mem::replace(&mut slot.calls_seen, calls)) as f64;
        }
        // The bits of positive floats are in their order.
        let rank = |slot: &Slot| (slot.recent_use.to_bits(), slot.entry.since, slot.entry.key.id);
        let mut ranks: Vec<_> = self.slots.values().map(rank).collect();
        let last_removed = *ranks.select_nth_unstable(self.slots.len() / REMOVED_SHARE).1;
        self.evictions += 1;
        let freed = self.remove(|slot| rank(slot) <= last_removed);
        self.slots.shrink_to(2 * self.slots.len());
        freed
    }
}

impl Tables {
    pub fn find_or_add(&self, tenant: TenantId, key: Key, text: String, now: i64) -> Arc<Entry> {
        let State { by_tenant, bytes } = &mut *self.0.lock();
        let table = by_tenant.entry(tenant).or_default();
        if let Some(slot) = table.slots.get(&key) {
            return slot.entry.clone();
        }
        if table.slots.len() >= MAX_TENANT_ENTRIES {
            *bytes -= table.evict();
        }
        let (text, extremes_since, is_removed, counts) = (text.into(), now.into(), false.into(), Sharded::default());
        let entry = Arc::new(Entry { key, text, since: now, extremes_since, is_removed, counts });
        while *bytes + entry.size_bytes() > MAX_BYTES {
            *bytes -= by_tenant.values_mut().max_by_key(|table| table.bytes).expect("the bytes are somewhere").evict();
        }
        let table = by_tenant.entry(tenant).or_default();
        table.slots.insert(key, Slot { entry: entry.clone(), recent_use: 0.0, calls_seen: 0 });
        table.bytes += entry.size_bytes();
        *bytes += entry.size_bytes();
        entry
    }

    pub fn entries(&self, tenant: TenantId) -> Vec<Arc<Entry>> {
        let state = self.0.lock();
        state.by_tenant.get(&tenant).iter().flat_map(|table| table.slots.values()).map(|it| it.entry.clone()).collect()
    }

    /// How often the tenant's table has had to make room, and when it was last emptied.
    pub fn history(&self, tenant: TenantId) -> (u64, Option<i64>) {
        self.0.lock().by_tenant.get(&tenant).map_or((0, None), |table| (table.evictions, table.reset_at))
    }

    pub fn remove(&self, tenant: TenantId, is_removed: impl Fn(&Key) -> bool, now: i64) {
        let State { by_tenant, bytes } = &mut *self.0.lock();
        let table = by_tenant.entry(tenant).or_default();
        *bytes -= table.remove(|slot| is_removed(&slot.entry.key));
        if table.slots.is_empty() {
            *table = Table { reset_at: Some(now), ..Table::default() };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(tables: &Tables, tenant: u64, id: i64, text_bytes: usize) -> Arc<Entry> {
        let entry = tables.find_or_add(TenantId(tenant), Key { role: 10, database: 5, id }, "x".repeat(text_bytes), id);
        entry.add_call(Duration::from_millis(1), 1);
        entry
    }

    #[test]
    fn a_flood_of_new_statements_spares_the_busy_ones_and_a_modest_tenant() {
        let tables = Tables::default();
        let (modest, busy) = (call(&tables, 1, 0, 10), call(&tables, 2, 0, 10));
        for id in 1..8000 {
            busy.add_call(Duration::ZERO, 0);
            [2, 3].into_iter().for_each(|tenant| drop(call(&tables, tenant, id, 8 << 10)));
            call(&tables, 4, id, 10);
        }
        assert!(!modest.is_removed() && !busy.is_removed());
        assert!(tables.0.lock().bytes <= MAX_BYTES && tables.entries(TenantId(4)).len() <= MAX_TENANT_ENTRIES);
        assert_eq!([1, 2, 4].map(|tenant| tables.history(TenantId(tenant)).0 > 0), [false, true, true]);
    }

    #[test]
    fn the_cores_counts_add_up() {
        let entry = call(&Tables::default(), 1, 0, 0);
        std::thread::scope(|scope| _ = scope.spawn(|| entry.add_call(Duration::from_millis(2), 5)));
        entry.prolong_call(Duration::from_millis(2), Duration::from_millis(5), 1);
        let counts = entry.counts();
        assert_eq!((counts.calls, counts.rows, counts.extremes), (2, 7, Some((1.0, 5.0))));
        assert_eq!((counts.mean_ms(), counts.deviation_ms()), (3.0, 2.0));
    }
}
