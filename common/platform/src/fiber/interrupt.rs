//! How a fiber is told to stop, and the reasons that it reports.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::task::AtomicWaker;

use crate::fair::ShareCell;

/// Why a fiber was told to stop what it is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Interrupted {
    #[error("canceling statement due to user request")]
    Canceled,
    #[error("canceling statement due to statement timeout")]
    StatementTimeout,
    #[error("canceling statement due to lock timeout")]
    LockTimeout,
    #[error("terminating connection due to administrator command")]
    Terminated,
    #[error("connection to client lost")]
    ClientLost,
    #[error("stack depth limit exceeded")]
    StackDepth,
}

impl Interrupted {
    pub fn sqlstate(self) -> &'static str {
        match self {
            Self::Canceled | Self::StatementTimeout => "57014",
            Self::LockTimeout => "55P03",
            Self::Terminated => "57P01",
            Self::ClientLost => "08006",
            Self::StackDepth => "54001",
        }
    }
}

/// Stops a session's fiber from any thread. A cancel is reported once; the end of a session is reported for ever.
#[derive(Debug, Default)]
pub struct Interrupt {
    /// Whose turns the session takes.
    pub share: ShareCell,
    flags: AtomicU8,
    lock_timeout_ms: AtomicU64,
    pub(super) waker: AtomicWaker,
}

impl Interrupt {
    const CANCELED: u8 = 1;
    const TERMINATED: u8 = 2;
    const CLIENT_LOST: u8 = 4;

    pub fn cancel(&self) {
        self.raise(Self::CANCELED);
    }

    pub fn terminate(&self) {
        self.raise(Self::TERMINATED);
    }

    pub fn lose_client(&self) {
        self.raise(Self::CLIENT_LOST);
    }

    /// Forgets a cancel that arrived while nothing was running.
    pub fn clear_cancel(&self) {
        if self.flags.load(Ordering::Relaxed) & Self::CANCELED != 0 {
            self.flags.fetch_and(!Self::CANCELED, Ordering::Relaxed);
        }
    }

    /// Why the session must end, if it must.
    pub fn ending(&self) -> Option<Interrupted> {
        match self.flags.load(Ordering::Acquire) {
            flags if flags & Self::CLIENT_LOST != 0 => Some(Interrupted::ClientLost),
            flags if flags & Self::TERMINATED != 0 => Some(Interrupted::Terminated),
            _ => None,
        }
    }

    /// Ready once the session must end. For the task that owns the session, while no fiber of it runs.
    pub fn poll_ending(&self, context: &mut Context<'_>) -> Poll<Interrupted> {
        self.waker.register(context.waker());
        self.ending().map_or(Poll::Pending, Poll::Ready)
    }

    /// Has the session's task look for news, and stops nothing.
    pub fn wake(&self) {
        self.waker.wake();
    }

    /// Zero means no limit.
    pub fn set_lock_timeout_ms(&self, timeout_ms: u64) {
        self.lock_timeout_ms.store(timeout_ms, Ordering::Relaxed);
    }

    pub(super) fn lock_timeout(&self) -> Option<Duration> {
        Some(self.lock_timeout_ms.load(Ordering::Relaxed)).filter(|ms| *ms > 0).map(Duration::from_millis)
    }

    fn raise(&self, flag: u8) {
        self.flags.fetch_or(flag, Ordering::Release);
        self.waker.wake();
    }

    pub(super) fn take(&self) -> Result<(), Interrupted> {
        if self.flags.load(Ordering::Acquire) == 0 {
            return Ok(());
        }
        self.clear_cancel();
        Err(self.ending().unwrap_or(Interrupted::Canceled))
    }
}
