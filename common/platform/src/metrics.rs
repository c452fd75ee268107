//! The process's counters, histograms of time, and Prometheus' text format.

use std::fmt::{self, Display, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The upper bounds of a histogram's buckets. One more bucket has none.
pub const BOUNDS_US: [u64; 13] =
    [50, 100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 100_000, 500_000, 2_500_000, 10_000_000];

#[derive(Debug)]
pub struct Counter {
    name: &'static str,
    help: &'static str,
    value: AtomicU64,
}

impl Counter {
    pub fn add(&self, amount: u64) {
        self.value.fetch_add(amount, Ordering::Relaxed);
    }
}

macro_rules! counters {
    ($($counter:ident $help:literal,)*) => {
        $(
            #[doc = $help]
            pub static $counter: Counter =
                Counter { name: stringify!($counter), help: $help, value: AtomicU64::new(0) };
        )*
        static COUNTERS: &[&Counter] = &[$(&$counter),*];
    };
}

counters! {
    LOG_RECORDS "Records appended to the log.",
    LOG_SYNCS "Synced writes to the log's files.",
    LOG_WRITTEN_BYTES "Bytes written to the log's files, padding included.",
    ARCHIVED_BYTES "Bytes uploaded to the log's archive.",
    ARCHIVE_FAILURES "Attempts to archive the log that failed.",
    BASES_PUBLISHED "Bases published.",
    FOLDED_KEYS "Puts and deletes folded into bases.",
    PARQUET_FILES_WRITTEN "Parquet files of rows written, by folds and merges.",
    PARQUET_WRITTEN_BYTES "Bytes in the Parquet files of rows that were written.",
    PARQUET_MERGED_ROWS "Rows copied from one Parquet file to another.",
    STORAGE_FAILURES "Folds, compactions and collections that failed.",
    BUCKET_REQUESTS "Requests sent to the bucket.",
    MEMORY_CACHE_MISSES "Blocks that were not in the memory cache.",
    DISK_CACHE_HITS "Reads served by the disk cache.",
    DISK_CACHE_MISSES "Chunks fetched from the bucket for the disk cache.",
    DISK_CACHE_FAULTS "Chunks of the disk cache that were damaged or could not be written.",
}

pub fn render() -> String {
    let mut text = Text::default();
    for counter in COUNTERS {
        let name = format!("{}_total", counter.name.to_lowercase());
        text.family(&name, counter.help, [(&Labels::default(), counter.value.load(Ordering::Relaxed))]);
    }
    text.0
}

#[derive(Default)]
pub struct Histogram {
    buckets: [AtomicU64; BOUNDS_US.len() + 1],
    sum_ns: AtomicU64,
}

impl Histogram {
    #[inline]
    pub fn observe(&self, time: Duration) {
        let time_ns = time.as_nanos() as u64;
        let bucket = BOUNDS_US.iter().take_while(|bound_us| time_ns > *bound_us * 1000).count();
        self.buckets[bucket].fetch_add(1, Ordering::Relaxed);
        self.sum_ns.fetch_add(time_ns, Ordering::Relaxed);
    }
}

/// Some histograms added up, at one moment.
#[derive(Default, Serialize, Deserialize)]
pub struct Distribution {
    pub buckets: [u64; BOUNDS_US.len() + 1],
    pub sum_ns: u64,
}

impl Distribution {
    pub fn of<'a>(histograms: impl Iterator<Item = &'a Histogram>) -> Self {
        histograms.fold(Self::default(), |sum, more| Self {
            buckets: std::array::from_fn(|bucket| sum.buckets[bucket] + more.buckets[bucket].load(Ordering::Relaxed)),
            sum_ns: sum.sum_ns + more.sum_ns.load(Ordering::Relaxed),
        })
    }
}

/// What stands between a series' braces.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels(String);

impl Labels {
    pub fn with(&self, name: &str, value: &str) -> Self {
        let value = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        Self(format!("{}{}{name}=\"{value}\"", self.0, if self.0.is_empty() { "" } else { "," }))
    }
}

impl Display for Labels {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() { Ok(()) } else { write!(formatter, "{{{}}}", self.0) }
    }
}

/// Every name in it gets the prefix `tarn_`.
#[derive(Default)]
pub struct Text(pub String);

impl Text {
    /// A counter if the name ends in `_total`, and otherwise a gauge.
    pub fn family<'a>(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (&'a Labels, impl Display)>) {
        self.heading(name, help, if name.ends_with("_total") { "counter" } else { "gauge" });
        series.into_iter().for_each(|(labels, value)| self.line(format_args!("tarn_{name}{labels} {value}")));
    }

    pub fn histogram<'a>(&mut self, name: &str, help: &str, series: impl Iterator<Item = (&'a Labels, Distribution)>) {
        self.heading(name, help, "histogram");
        let mut bounds = BOUNDS_US.map(|bound_us| (bound_us as f64 / 1e6).to_string()).to_vec();
        bounds.push("+Inf".to_owned());
        for (labels, Distribution { buckets, sum_ns }) in series {
            let mut count = 0;
            for (bound, more) in bounds.iter().zip(buckets) {
                count += more;
                self.line(format_args!("tarn_{name}_bucket{} {count}", labels.with("le", bound)));
            }
            self.line(format_args!("tarn_{name}_sum{labels} {}", sum_ns as f64 / 1e9));
            self.line(format_args!("tarn_{name}_count{labels} {count}"));
        }
    }

    fn heading(&mut self, name: &str, help: &str, kind: &str) {
        self.line(format_args!("# HELP tarn_{name} {help}\n# TYPE tarn_{name} {kind}"));
    }

    fn line(&mut self, line: fmt::Arguments<'_>) {
        writeln!(self.0, "{line}").expect("a string takes any text");
    }
}
