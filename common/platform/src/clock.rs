//! Time, passed in so that tests can set it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

/// Tells the time. Waiting goes through Tokio's timers, which a test can pause.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    /// Set in tests, where time moves only by `advance`.
    manual_us: Option<Arc<AtomicU64>>,
}

impl Clock {
    pub fn system() -> Self {
        Self::default()
    }

    pub fn manual() -> Self {
        Self { manual_us: Some(Arc::default()) }
    }

    pub fn advance(&self, by: Duration) {
        let now_us = self.manual_us.as_ref().expect("only a manual clock can be advanced");
        now_us.fetch_add(by.as_micros() as u64, Ordering::SeqCst);
    }

    /// Microseconds since 1970. It can jump either way, so it never decides who may write.
    pub fn wall_us(&self) -> i64 {
        match &self.manual_us {
            Some(now_us) => now_us.load(Ordering::SeqCst) as i64,
            None => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64,
        }
    }

    /// Time since an arbitrary start. It never goes back.
    pub fn monotonic(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        match &self.manual_us {
            Some(now_us) => Duration::from_micros(now_us.load(Ordering::SeqCst)),
            None => START.elapsed(),
        }
    }
}
