//! The process's counters, in Prometheus' text format.

use std::sync::atomic::{AtomicU64, Ordering};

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
    MEMORY_CACHE_MISSES "Blocks that were not in the memory cache.",
    DISK_CACHE_HITS "Reads served by the disk cache.",
    DISK_CACHE_MISSES "Chunks fetched from the bucket for the disk cache.",
    DISK_CACHE_FAULTS "Chunks of the disk cache that were damaged or could not be written.",
}

pub fn render() -> String {
    let render_one = |counter: &&Counter| {
        let name = format!("tarn_{}_total", counter.name.to_lowercase());
        let value = counter.value.load(Ordering::Relaxed);
        format!("# HELP {name} {}\n# TYPE {name} counter\n{name} {value}\n", counter.help)
    };
    COUNTERS.iter().map(render_one).collect()
}
