//! What the sessions of one node, tenant or database have used, shared between cores.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tarn_platform::memory::Pool;

use super::Owner;

const SECOND_NS: u64 = 1_000_000_000;
/// Fewer ledgers than this are not worth tidying.
const TIDY_FROM: usize = 1024;

#[derive(Default)]
pub(super) struct Ledger {
    pub memory: Arc<Pool>,
    /// When the statements so far would be over, had each waited for its turn. On the monotonic clock.
    busy_until_ns: AtomicU64,
    /// When the stored bytes were measured, and their number with what was committed since.
    pub storage: Mutex<Option<(Duration, u64)>>,
}

impl Ledger {
    /// One second's worth of turns may be taken at once.
    pub fn take_turn(&self, per_second: u64, now: Duration) -> bool {
        let now_ns = now.as_nanos() as u64;
        let book = |until_ns: u64| {
            Some(until_ns.max(now_ns) + SECOND_NS / per_second).filter(|until_ns| *until_ns <= now_ns + SECOND_NS)
        };
        self.busy_until_ns.fetch_update(Ordering::Relaxed, Ordering::Relaxed, book).is_ok()
    }

    pub fn return_turn(&self, per_second: u64) {
        self.busy_until_ns.fetch_sub(SECOND_NS / per_second, Ordering::Relaxed);
    }
}

/// They outlast their sessions, so that connecting anew gains no turns.
#[derive(Default)]
pub(crate) struct Ledgers(Mutex<HashMap<Owner, Arc<Ledger>>>);

impl Ledgers {
    pub(super) fn of(&self, owner: Owner, now: Duration) -> Arc<Ledger> {
        let mut ledgers = self.0.lock();
        if ledgers.len() >= TIDY_FROM && ledgers.len() == ledgers.capacity() {
            ledgers.retain(|_, ledger| {
                let is_busy = u128::from(ledger.busy_until_ns.load(Ordering::Relaxed)) > now.as_nanos();
                is_busy || Arc::strong_count(ledger) > 1 || ledger.memory.used_bytes() > 0
            });
        }
        ledgers.entry(owner).or_default().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_come_back_at_the_rate_and_are_saved_for_one_second() {
        let ledger = Ledger::default();
        let turns_at = |ms| (0..100).filter(|_| ledger.take_turn(10, Duration::from_millis(ms))).count();
        assert_eq!([0, 50, 300, 60_000].map(turns_at), [10, 0, 3, 10]);
    }
}
