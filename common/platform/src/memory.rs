//! Counts the memory that statements hold against their quotas.
//!
//! Whatever grows with a statement's input owns a [`Reservation`], grows it before it keeps more, and gives it back by
//! dropping it. A reservation draws on the [`Allowance`] of the fiber that first needed one, and on nothing without.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::fiber;

/// A holder of no more than this is not counted, so small statements run even when all is taken.
const FREE_BYTES: usize = 16 << 10;
/// The shared count is touched once for this many bytes.
const STEP_BYTES: usize = 32 << 10;
/// Spilling less than this would make more files than room.
const MIN_SPILL_BYTES: usize = 256 << 10;

/// What the statements of one tenant or database hold together.
#[derive(Debug, Default)]
pub struct Pool(AtomicUsize);

impl Pool {
    pub fn used_bytes(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

pub struct Cap {
    pub pool: Arc<Pool>,
    pub max_bytes: usize,
    /// What a statement that would pass it is told.
    pub refusal: Exhausted,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Exhausted(pub Arc<str>);

/// The caps on one session, all of which must have room.
pub struct Allowance(pub Vec<Cap>);

impl Allowance {
    /// The room under the tightest cap, and that cap's refusal.
    pub fn room(&self) -> Option<(usize, &Exhausted)> {
        let rooms = self.0.iter().map(|cap| (cap.max_bytes.saturating_sub(cap.pool.used_bytes()), &cap.refusal));
        rooms.min_by_key(|(bytes, _)| *bytes)
    }

    /// Returns whether some pool is now more than half full.
    fn take(&self, bytes: usize) -> Result<bool, Exhausted> {
        let mut is_crowded = false;
        for (taken, cap) in self.0.iter().enumerate() {
            let add = |used: usize| used.checked_add(bytes).filter(|sum| *sum <= cap.max_bytes);
            let Ok(before) = cap.pool.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add) else {
                give_back(&self.0[..taken], bytes);
                return Err(cap.refusal.clone());
            };
            is_crowded |= before + bytes > cap.max_bytes / 2;
        }
        Ok(is_crowded)
    }
}

fn give_back(caps: &[Cap], bytes: usize) {
    caps.iter().for_each(|cap| _ = cap.pool.0.fetch_sub(bytes, Ordering::Relaxed));
}

#[derive(Default)]
pub struct Reservation {
    allowance: Option<Arc<Allowance>>,
    bytes: usize,
    /// Beyond the free bytes.
    taken_bytes: usize,
    should_spill: bool,
}

impl Reservation {
    pub fn of(bytes: usize) -> Result<Self, Exhausted> {
        let mut reservation = Self::default();
        reservation.grow(bytes).map(|()| reservation)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// After a refusal it is as it was.
    #[inline]
    pub fn grow(&mut self, bytes: usize) -> Result<(), Exhausted> {
        if self.bytes + bytes > self.taken_bytes + FREE_BYTES {
            self.take_for(self.bytes + bytes)?;
        }
        self.bytes += bytes;
        Ok(())
    }

    #[cold]
    fn take_for(&mut self, total_bytes: usize) -> Result<(), Exhausted> {
        if self.taken_bytes == 0 {
            self.allowance = fiber::allowance();
        }
        let missing_bytes = (total_bytes - FREE_BYTES - self.taken_bytes).max(STEP_BYTES);
        if let Some(allowance) = &self.allowance {
            self.should_spill |= allowance.take(missing_bytes)? && total_bytes >= MIN_SPILL_BYTES;
        }
        self.taken_bytes += missing_bytes;
        Ok(())
    }

    /// The room stays reserved for the next growth.
    #[inline]
    pub fn shrink(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_sub(bytes);
    }

    /// A holder that can move to disk does so now, which leaves half of the quota to those that cannot.
    /// Once true, it stays so.
    #[inline]
    pub fn should_spill(&self) -> bool {
        self.should_spill
    }
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        self.allowance.iter().for_each(|allowance| give_back(&allowance.0, self.taken_bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_refusal_takes_nothing_and_a_drop_returns_everything() {
        let cap = |name: &str, max_bytes| Cap { pool: Arc::default(), max_bytes, refusal: Exhausted(name.into()) };
        let allowance = Arc::new(Allowance(vec![cap("outer", 8 << 20), cap("inner", 2 << 20)]));
        let body = move || {
            fiber::set_allowance(Some(allowance.clone()));
            let used = || allowance.0.iter().map(|cap| cap.pool.used_bytes()).collect::<Vec<_>>();
            let mut first = Reservation::of(1 << 19).unwrap();
            let before = used();
            assert_eq!(first.grow(2 << 20).unwrap_err().to_string(), "inner");
            assert_eq!((used(), first.should_spill()), (before, false));
            assert!(Reservation::of(1 << 20).unwrap().should_spill());
            drop(first);
            assert_eq!(used(), [0, 0]);
        };
        fiber::run(Arc::default(), body).unwrap().await.unwrap();
    }
}
