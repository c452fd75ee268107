//! The allocator, set up so that it does not hold up a core.
//!
//! It uses no huge pages: in a virtual machine, the first touch of one can take several milliseconds. For the same reason,
//! free memory goes back to the system on a thread of its own, and not on whichever happens to free some.

use std::time::Duration;
use std::{io, thread};

use mimalloc::{MiMalloc, sys};
use tarn_platform::runtime::{Priority, set_priority};

const PURGE_INTERVAL: Duration = Duration::from_secs(10);
/// Longer than the interval, so that the allocator's own purges never fall due.
const OWN_PURGE_DELAY_MS: libc::c_long = 60_000;
const PURGED_AT_ONCE_KIB: libc::c_long = 1 << 20;

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

pub fn purge_in_background() -> io::Result<()> {
    mimalloc::option_set(sys::mi_option_purge_delay, OWN_PURGE_DELAY_MS);
    mimalloc::option_set(sys::mi_option_arena_purge_immediate_size, PURGED_AT_ONCE_KIB);
    let purge = || {
        set_priority(Priority::Low);
        loop {
            thread::sleep(PURGE_INTERVAL);
            // SAFETY: it takes no arguments, and any thread may call it.
            unsafe { sys::mi_arenas_purge() };
        }
    };
    thread::Builder::new().name("tarn-purge".into()).spawn(purge).map(drop)
}
