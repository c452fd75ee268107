//! Shares what is scarce between tenants: a core, the columnar engine's threads, the log's batches and the caches.
//!
//! Each tenant that wants some gets a part in proportion to the weight of its priority, however many connections or
//! databases it has. What a tenant does not want goes to the others.

mod cache;
mod holding;
mod queue;

use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};
use tarn_format::TenantId;

pub use cache::FairCache;
pub use holding::Holding;
pub use queue::FairQueue;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Priority {
    #[default]
    Standard,
    Critical,
    Bulk,
}

impl Priority {
    pub const ALL: [Self; 3] = [Self::Critical, Self::Standard, Self::Bulk];

    pub fn name(self) -> &'static str {
        match self {
            Self::Critical => "critical",
            Self::Standard => "standard",
            Self::Bulk => "bulk",
        }
    }

    pub fn weight(self) -> u64 {
        match self {
            Self::Critical => 16,
            Self::Standard => 4,
            Self::Bulk => 1,
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|priority| priority.name() == name)
    }

    /// The default stands in for a number that is no priority's weight.
    pub fn of_weight(weight: u64) -> Self {
        Self::ALL.into_iter().find(|priority| priority.weight() == weight).unwrap_or_default()
    }

    /// What an amount counts for, so that tenants who have had their shares have equal counts.
    fn count(self, amount: u64) -> u64 {
        amount * (Self::Critical.weight() / self.weight())
    }
}

/// Whom some work is done for. The default is the server itself, which counts as one more tenant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub tenant: TenantId,
    pub priority: Priority,
}

/// A [`Share`] that any thread may read and change.
#[derive(Debug, Default)]
pub struct ShareCell(AtomicU64);

impl ShareCell {
    pub fn new(share: Share) -> Self {
        Self(AtomicU64::new(share.tenant.0 << 8 | share.priority.weight()))
    }

    #[inline]
    pub fn get(&self) -> Share {
        let packed = self.0.load(Ordering::Relaxed);
        Share { tenant: TenantId(packed >> 8), priority: Priority::of_weight(packed & 0xff) }
    }

    pub fn set(&self, share: Share) {
        self.0.store(Self::new(share).0.into_inner(), Ordering::Relaxed);
    }
}

#[cfg(test)]
pub(crate) fn share(tenant: u64, priority: Priority) -> Share {
    Share { tenant: TenantId(tenant), priority }
}
