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
    /// What can be taken while a quarter of every cap stays free.
    pub fn spare_bytes(&self) -> usize {
        let spare = |cap: &Cap| (cap.max_bytes / 4 * 3).saturating_sub(cap.pool.used_bytes());
        self.0.iter().map(spare).min().unwrap_or(usize::MAX)
    }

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

    /// For work that runs off any fiber, and takes all it needs at once.
    pub fn under(allowance: Option<Arc<Allowance>>, bytes: usize) -> Result<Self, Exhausted> {
        let taken_bytes = bytes.saturating_sub(FREE_BYTES);
        allowance.iter().try_for_each(|allowance| allowance.take(taken_bytes).map(drop))?;
        Ok(Self { allowance, bytes, taken_bytes, should_spill: false })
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

    /// Starts afresh with what is held already, which cannot be refused and so may pass a cap.
    #[inline]
    pub fn settle_at(&mut self, bytes: usize) {
        if self.taken_bytes == 0 && bytes <= FREE_BYTES {
            self.bytes = bytes;
            return;
        }
        let (allowance, taken_bytes) =
            (fiber::allowance().or(self.allowance.clone()), bytes.saturating_sub(FREE_BYTES));
        *self = Self { allowance, bytes, taken_bytes, should_spill: false };
        let caps = self.allowance.iter().flat_map(|allowance| &allowance.0);
        caps.for_each(|cap| _ = cap.pool.0.fetch_add(taken_bytes, Ordering::Relaxed));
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

/// The memory of this machine, or of this process's control group if that has less. `None` if it cannot be told.
pub fn available_bytes() -> Option<u64> {
    // SAFETY: `sysconf` takes no pointers.
    let [pages, page_bytes] = [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    let physical_bytes = u64::try_from(pages).ok()? * u64::try_from(page_bytes).ok()?;
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let root = std::path::Path::new("/sys/fs/cgroup");
    let files = std::path::Path::new(own).ancestors().map(|group| root.join(group).join("memory.max"));
    let files = files.chain([root.join("memory/memory.limit_in_bytes")]);
    let limits = files.filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok());
    Some(limits.fold(physical_bytes, u64::min))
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
