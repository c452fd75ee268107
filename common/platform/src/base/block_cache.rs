//! The memory tier of the L1 cache: decoded blocks, indexes and filters of every open base, under one budget.

use async_trait::async_trait;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use slatedb::db_cache::{CachedEntry, CachedKey, DbCache};

use crate::metrics;

/// What the key, the table and the allocations add to an entry.
const OVERHEAD_BYTES: u64 = 256;
const TYPICAL_ENTRY_BYTES: u64 = 4096;
/// An entry must fit in a shard, and the filter of a large file takes a few megabytes.
const MIN_SHARD_BYTES: u64 = 16 << 20;

pub(super) struct BlockCache(Cache<CachedKey, CachedEntry, BySize>);

#[derive(Clone)]
struct BySize;

impl Weighter<CachedKey, CachedEntry> for BySize {
    fn weight(&self, _: &CachedKey, entry: &CachedEntry) -> u64 {
        entry.size() as u64 + OVERHEAD_BYTES
    }
}

impl BlockCache {
    pub(super) fn new(capacity_bytes: u64) -> Self {
        let options = quick_cache::OptionsBuilder::new()
            .shards(1 << (capacity_bytes / MIN_SHARD_BYTES).clamp(1, 64).ilog2())
            .estimated_items_capacity((capacity_bytes / TYPICAL_ENTRY_BYTES) as usize)
            .weight_capacity(capacity_bytes)
            .build()
            .expect("both capacities are set");
        Self(Cache::with_options(options, BySize, Default::default(), Default::default()))
    }
}

type Lookup = Result<Option<CachedEntry>, slatedb::Error>;

#[async_trait]
impl DbCache for BlockCache {
    async fn get_block(&self, key: &CachedKey) -> Lookup {
        Ok(self.0.get(key))
    }

    async fn get_index(&self, key: &CachedKey) -> Lookup {
        Ok(self.0.get(key))
    }

    async fn get_filter(&self, key: &CachedKey) -> Lookup {
        Ok(self.0.get(key))
    }

    async fn get_stats(&self, key: &CachedKey) -> Lookup {
        Ok(self.0.get(key))
    }

    async fn insert(&self, key: CachedKey, entry: CachedEntry) {
        metrics::MEMORY_CACHE_MISSES.add(1);
        self.0.insert(key, entry);
    }

    async fn remove(&self, key: &CachedKey) {
        self.0.remove(key);
    }

    fn entry_count(&self) -> u64 {
        self.0.len() as u64
    }
}
