//! What one tenant has in a cache, and who must make room.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Priority;

/// A tenant that has not used a cache for this long has no share of it.
pub(super) const IDLE_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Holding {
    pub size: AtomicUsize,
    weight: AtomicU64,
    was_used: AtomicBool,
    /// When it was last found to have been used, so that a hit need not read the clock.
    seen_at: Mutex<Option<Instant>>,
}

impl Holding {
    pub fn set_priority(&self, priority: Priority) {
        self.weight.store(priority.weight(), Ordering::Relaxed);
    }

    #[inline]
    pub fn note_use(&self) {
        // Looking first keeps the cache line shared between cores.
        if !self.was_used.load(Ordering::Relaxed) {
            self.was_used.store(true, Ordering::Relaxed);
        }
    }

    /// The greatest makes room: an idle tenant, or else the one that holds most for its weight. `None` if it is empty.
    pub fn excess(&self, now: Instant) -> Option<(bool, u64)> {
        let size = Some(self.size.load(Ordering::Relaxed)).filter(|size| *size > 0)?;
        let mut seen_at = self.seen_at.lock();
        if self.was_used.swap(false, Ordering::Relaxed) {
            *seen_at = Some(now);
        }
        let is_idle = now.saturating_duration_since(*seen_at.get_or_insert(now)) >= IDLE_AFTER;
        Some((is_idle, Priority::of_weight(self.weight.load(Ordering::Relaxed)).count(size as u64)))
    }
}
