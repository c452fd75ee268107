//! What happened in a run: as a hash of every message and bucket request, and as the services' logs.

use std::cell::Cell;
use std::fmt;

use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

use crate::kernel;

thread_local! {
    static HASH: Cell<u64> = const { Cell::new(0) };
    static SPEAKER: Cell<&'static str> = const { Cell::new("") };
    static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
}

pub fn note(host: usize, bytes: &[u8]) {
    let parts = [kernel::now().as_micros() as u64, host as u64, crc32c::crc32c(bytes).into()];
    HASH.set(parts.into_iter().fold(HASH.get(), |hash, part| (hash ^ part).wrapping_mul(0x100_0000_01b3)));
}

pub fn hash() -> u64 {
    HASH.get()
}

/// Tokio keeps a task's panic to itself, so the end of `work` raises it again.
pub fn on_host<T>(name: &'static str, work: impl FnOnce() -> T) -> T {
    SPEAKER.set(name);
    let output = work();
    SPEAKER.set("");
    assert!(!HAS_PANICKED.get(), "a task of {name} panicked at {:?}", kernel::now());
    output
}

/// Prints what `RUST_LOG` selects, with the simulated time and the host.
pub fn tell_story() {
    let targets = std::env::var("RUST_LOG").unwrap_or_else(|_| "tarn=info,simulation=info".into());
    let stamp: fn(&mut Writer<'_>) -> fmt::Result =
        |line| write!(line, "{:8.3} {:9}", kernel::now().as_secs_f64(), SPEAKER.get());
    let lines = tracing_subscriber::fmt::layer().with_timer(stamp).with_ansi(false).with_target(false);
    tracing_subscriber::registry().with(targets.parse::<Targets>().unwrap()).with(lines.with_test_writer()).init();
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        HAS_PANICKED.set(true);
        report(panic);
    }));
}
