//! Replaces the three C functions through which a program learns of time and chance.
//!
//! So Tokio, openraft, SlateDB and every hash map follow the seed and each host's own clock, with no switch in them or
//! in Tarn. Threads that are not simulating get the real calls.

use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::Duration;

use tokio::runtime::Runtime;

/// When every run begins, in microseconds since 1970.
const FIRST_WALL_US: i64 = 1_800_000_000_000_000;
const MILLION: u64 = 1_000_000;

thread_local! {
    /// `None` on a thread that is not simulating.
    static RANDOM: Cell<Option<u64>> = const { Cell::new(None) };
    static NOW_US: Cell<u64> = const { Cell::new(0) };
    static CLOCK: Cell<HostClock> = const { Cell::new(HostClock::TRUE) };
    static ON_IDLE: Cell<Option<Waker>> = const { Cell::new(None) };
    /// What the runtime meant to sleep for, once it had nothing to do. Negative is for ever.
    static IDLE_MS: Cell<Option<c_int>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
pub struct HostClock {
    /// How far its monotonic clock goes in a true second.
    pub second_us: u64,
    pub wall_error_us: i64,
}

impl HostClock {
    pub const TRUE: Self = Self { second_us: MILLION, wall_error_us: 0 };

    /// Whatever `work` asks the time gets this clock's.
    pub fn apply<T>(self, work: impl FnOnce() -> T) -> T {
        let outer = CLOCK.replace(self);
        let output = work();
        CLOCK.set(outer);
        output
    }

    /// Runs every task that can run, which takes no time. Returns the true time at which a timer may be due.
    pub fn run_until_idle(self, runtime: &Runtime) -> Option<Duration> {
        let idle = poll_fn(|context| {
            IDLE_MS.take().map(Poll::Ready).unwrap_or_else(|| {
                ON_IDLE.set(Some(context.waker().clone()));
                Poll::Pending
            })
        });
        let sleep_ms = u64::try_from(self.apply(|| runtime.block_on(idle))).ok()?;
        Some(now() + Duration::from_micros((sleep_ms * 1000 * MILLION).div_ceil(self.second_us)))
    }
}

/// From here on, this thread's time stands still unless it is advanced.
pub fn begin(seed: u64) {
    RANDOM.set(Some(seed));
    // It counts from its first reading, which must be no host's future.
    tarn_platform::Clock::system().monotonic();
}

/// The true time since the run began.
pub fn now() -> Duration {
    Duration::from_micros(NOW_US.get())
}

pub fn advance_to(time: Duration) {
    NOW_US.set(NOW_US.get().max(time.as_nanos().div_ceil(1000) as u64));
}

/// SplitMix64.
fn next_random() -> Option<u64> {
    let state = RANDOM.get()?.wrapping_add(0x9e37_79b9_7f4a_7c15);
    RANDOM.set(Some(state));
    let mixed = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    Some(mixed ^ (mixed >> 31))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut c_void, length: usize, flags: c_uint) -> isize {
    if RANDOM.get().is_none() {
        // SAFETY: these are the caller's arguments to the same call.
        return unsafe { libc::syscall(libc::SYS_getrandom, buffer, length, flags) } as isize;
    }
    for (offset, random) in (0..length).zip(std::iter::from_fn(next_random)) {
        // SAFETY: the caller's buffer has `length` bytes.
        unsafe { buffer.cast::<u8>().add(offset).write(random as u8) };
    }
    length as isize
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(id: libc::clockid_t, time: *mut libc::timespec) -> c_int {
    if RANDOM.get().is_none() {
        // SAFETY: these are the caller's arguments to the same call.
        return unsafe { libc::syscall(libc::SYS_clock_gettime, id, time) } as c_int;
    }
    let (now_us, clock) = (NOW_US.get(), CLOCK.get());
    let reading_us = match id {
        libc::CLOCK_REALTIME => FIRST_WALL_US + now_us as i64 + clock.wall_error_us,
        libc::CLOCK_THREAD_CPUTIME_ID | libc::CLOCK_PROCESS_CPUTIME_ID => 0,
        // Libraries subtract from an instant, so it starts well above zero.
        _ => (100_000 * MILLION + now_us * clock.second_us / MILLION) as i64,
    };
    // SAFETY: the caller gives a place for the answer.
    unsafe { time.write(libc::timespec { tv_sec: reading_us / 1_000_000, tv_nsec: reading_us % 1_000_000 * 1000 }) };
    0
}

/// A Tokio runtime sleeps here, until its next timer.
#[unsafe(no_mangle)]
unsafe extern "C" fn epoll_wait(poll: c_int, events: *mut libc::epoll_event, room: c_int, timeout_ms: c_int) -> c_int {
    if RANDOM.get().is_none() {
        // SAFETY: these are the caller's arguments to the same call, and no signal mask.
        return unsafe { libc::epoll_pwait(poll, events, room, timeout_ms, std::ptr::null()) };
    }
    if timeout_ms != 0 {
        IDLE_MS.set(Some(timeout_ms));
        ON_IDLE.take().expect("only `run_until_idle` runs a runtime").wake();
    }
    0
}
