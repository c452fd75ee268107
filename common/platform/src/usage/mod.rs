//! What each database uses in this process: counted where it happens, and reported to control in batches.
//!
//! Counting takes no lock and shares no cache line. Code deep in a statement calls [`count`], which adds to a number of
//! the thread's own. [`Meter::measure`] surrounds each stretch of running, and moves those numbers to the meter.

mod report;
mod sharded;
mod stopwatch;

use std::cell::Cell;
use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use tarn_format::DatabaseId;

pub use self::report::{Amounts, DatabaseUsage, Report, Reporter};
pub use self::sharded::Sharded;
use crate::metrics::{Distribution, Histogram};

#[derive(Clone, Copy, Debug)]
pub enum Count {
    ComputeNanoseconds,
    Statements,
    Errors,
    RowsRead,
    RowsReturned,
    RowsWritten,
    CacheHits,
    CacheMisses,
    BucketRequests,
}

const COUNTS: usize = Count::BucketRequests as usize + 1;

thread_local! {
    static PENDING: [Cell<u64>; COUNTS] = const { [const { Cell::new(0) }; COUNTS] };
}

/// Counts towards the meter that is measuring this thread. Without one, it counts towards nothing.
#[inline]
pub fn count(what: Count, amount: u64) {
    PENDING.with(|pending| pending[what as usize].update(|sum| sum.wrapping_add(amount)));
}

/// One database's numbers, which only rise.
#[derive(Default)]
pub struct Meter {
    shards: Sharded<Shard>,
    unreported: Mutex<Unreported>,
}

#[derive(Default)]
struct Shard {
    counts: [AtomicU64; COUNTS],
    statements: Histogram,
    commits: Histogram,
}

#[derive(Default)]
struct Unreported {
    /// What earlier reports have covered.
    above: Amounts,
    stored_bytes: Option<u64>,
}

impl Meter {
    pub fn add(&self, what: Count, amount: u64) {
        self.shards.local().counts[what as usize].fetch_add(amount, Ordering::Relaxed);
    }

    pub fn total(&self, what: Count) -> u64 {
        self.shards.all().map(|shard| shard.counts[what as usize].load(Ordering::Relaxed)).sum()
    }

    /// Counts the time that `work` takes, and all that it counts.
    #[inline]
    pub fn measure<T>(&self, work: impl FnOnce() -> T) -> T {
        PENDING.with(|pending| pending.iter().for_each(|sum| sum.set(0)));
        let began = Instant::now();
        let outcome = work();
        count(Count::ComputeNanoseconds, stopwatch::time_running(began.elapsed()).as_nanos() as u64);
        PENDING.with(|pending| {
            for (sum, total) in pending.iter().zip(&self.shards.local().counts).filter(|(sum, _)| sum.get() > 0) {
                total.fetch_add(sum.take(), Ordering::Relaxed);
            }
        });
        outcome
    }

    /// Measures each poll, so the time that the future waits is not counted.
    pub async fn measure_polls<F: Future>(&self, future: F) -> F::Output {
        let mut future = pin!(future);
        std::future::poll_fn(|context| self.measure(|| future.as_mut().poll(context))).await
    }

    #[inline]
    pub fn note_statement(&self, time: Duration) {
        self.shards.local().statements.observe(time);
    }

    pub fn note_commit(&self, time: Duration) {
        self.shards.local().commits.observe(time);
    }

    /// The size of a base that has just been published.
    pub fn note_stored(&self, bytes: u64) {
        self.unreported.lock().stored_bytes = Some(bytes);
    }

    pub fn statement_times(&self) -> Distribution {
        Distribution::of(self.shards.all().map(|shard| &shard.statements))
    }

    pub fn commit_times(&self) -> Distribution {
        Distribution::of(self.shards.all().map(|shard| &shard.commits))
    }

    /// `None` if nothing has changed since the last call.
    fn take(&self, database: DatabaseId) -> Option<DatabaseUsage> {
        let (mut unreported, totals) = (self.unreported.lock(), Amounts::of(self));
        let used = totals.less(std::mem::replace(&mut unreported.above, totals));
        let stored_bytes = unreported.stored_bytes.take();
        (used != Amounts::default() || stored_bytes.is_some()).then_some(DatabaseUsage { database, used, stored_bytes })
    }
}

/// The meters of the databases that are in use, or have been since the last report.
#[derive(Default)]
pub struct Meters(RwLock<HashMap<DatabaseId, Arc<Meter>>>);

impl Meters {
    pub fn of(&self, database: DatabaseId) -> Arc<Meter> {
        let known = self.0.read().get(&database).cloned();
        known.unwrap_or_else(|| self.0.write().entry(database).or_default().clone())
    }

    /// What has changed since the last call. A meter that nobody holds is forgotten.
    fn take(&self) -> Vec<DatabaseUsage> {
        let (mut meters, mut changed) = (self.0.write(), Vec::new());
        meters.retain(|database, meter| {
            // Asked first, so that what its last holder added is in this reading.
            let is_held = Arc::get_mut(meter).is_none();
            // Reporting control's own stream would give every report something to follow it.
            changed.extend(meter.take(*database).filter(|_| *database != DatabaseId::CONTROL));
            is_held
        });
        meters.shrink_to_fit();
        changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_measured_and_new_is_taken() {
        let (meters, database) = (Meters::default(), DatabaseId::CONTROL.next());
        let meter = meters.of(database);
        count(Count::RowsRead, 100);
        std::thread::scope(|scope| {
            (0..4).for_each(|_| _ = scope.spawn(|| meter.measure(|| count(Count::RowsRead, 2))));
        });
        meter.measure(|| std::thread::sleep(Duration::from_millis(200)));
        let [DatabaseUsage { used, .. }] = meters.take()[..] else { panic!("one database has changed") };
        assert_eq!(used.rows_read, 8);
        assert!(used.compute_us < 100_000, "a thread that is off its core is not running");
        assert!(meters.take().is_empty());

        meter.note_stored(7);
        drop(meter);
        assert_eq!(meters.take(), [DatabaseUsage { database, used: Amounts::default(), stored_bytes: Some(7) }]);
        assert!(meters.0.read().is_empty());
    }
}
