//! Takes the time that a thread spent off its core out of a stretch of work, so that nobody pays for a busy machine.
//!
//! Reading the thread's CPU clock is a system call. So a short stretch is taken at its word, as losing the core would
//! have made it long, and the clock is read only after a long one or after many short ones.

use std::cell::Cell;
use std::time::Duration;

use crate::runtime::thread_cpu_time;

const SHORT: Duration = Duration::from_micros(250);
const MOST_UNCHECKED: Duration = Duration::from_millis(5);

thread_local! {
    static LAST_READING: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// The short stretches since then.
    static UNCHECKED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// How much of the stretch that has just ended was spent running.
#[inline]
pub(super) fn time_running(elapsed: Duration) -> Duration {
    if elapsed < SHORT && UNCHECKED.get() < MOST_UNCHECKED {
        UNCHECKED.set(UNCHECKED.get() + elapsed);
        return elapsed;
    }
    let reading = thread_cpu_time();
    elapsed.min(reading.saturating_sub(LAST_READING.replace(reading) + UNCHECKED.take()))
}
