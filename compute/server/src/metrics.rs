//! Counters, kept per core so that counting shares no cache line.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use tarn_exec::session::Node;

pub(crate) struct Metrics {
    pub cores: Vec<CoreMetrics>,
}

#[derive(Default)]
#[repr(align(128))]
pub(crate) struct CoreMetrics {
    pub connections_opened: Counter,
    pub connections_closed: Counter,
    pub failed_logins: Counter,
    pub queries: Counter,
    pub errors: Counter,
    pub bytes_sent: Counter,
}

/// Only one thread adds to a counter.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.store(self.get() + amount, Ordering::Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl CoreMetrics {
    pub fn open_connections(&self) -> u64 {
        self.connections_opened.get().saturating_sub(self.connections_closed.get())
    }
}

impl Metrics {
    pub fn new(cores: usize) -> Self {
        Self { cores: (0..cores).map(|_| CoreMetrics::default()).collect() }
    }

    pub fn open_connections(&self) -> u64 {
        self.cores.iter().map(CoreMetrics::open_connections).sum()
    }

    pub fn render(&self, node: &Node) -> String {
        let sum = |read: fn(&CoreMetrics) -> u64| self.cores.iter().map(read).sum::<u64>();
        let usage = node.usage();
        let series = [
            ("connections", "Open client connections.", self.open_connections()),
            ("connections_total", "Connections accepted.", sum(|core| core.connections_opened.get())),
            ("failed_logins_total", "Logins refused.", sum(|core| core.failed_logins.get())),
            ("queries_total", "Query and Execute messages.", sum(|core| core.queries.get())),
            ("errors_total", "Errors sent to clients.", sum(|core| core.errors.get())),
            ("sent_bytes_total", "Bytes sent to clients.", sum(|core| core.bytes_sent.get())),
            ("open_databases", "Databases that this node has open.", usage.open_databases as u64),
            ("delta_bytes", "Committed versions held in memory.", usage.delta_bytes as u64),
            ("row_cache_bytes", "Cached rows and index entries.", usage.cached_bytes as u64),
        ];
        series.into_iter().fold(String::new(), |mut text, (name, help, value)| {
            let (name, kind) =
                (format!("tarn_compute_{name}"), if name.ends_with("_total") { "counter" } else { "gauge" });
            writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}")
                .expect("a string takes any text");
            text
        })
    }
}
