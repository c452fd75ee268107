//! The memory tier of the L1 cache: decoded blocks, indexes and filters of every open base, under one budget.

use std::sync::Arc;

use async_trait::async_trait;
use slatedb::db_cache::{CachedEntry, CachedKey, DbCache};

use crate::fair::{FairCache, Share};
use crate::metrics;

/// What the key, the table and the allocations add to an entry.
const OVERHEAD_BYTES: usize = 256;
/// An entry must fit in a shard, and the filter of a large file takes a few megabytes.
const MIN_SHARD_BYTES: usize = 16 << 20;

pub(super) type BlockCache = Arc<FairCache<CachedKey, CachedEntry>>;

pub(super) fn new(capacity_bytes: u64) -> BlockCache {
    Arc::new(FairCache::new(capacity_bytes as usize, MIN_SHARD_BYTES))
}

pub(super) fn of_tenant(cache: &BlockCache, share: Share) -> Arc<dyn DbCache> {
    Arc::new(OfTenant(cache.clone(), share))
}

struct OfTenant(BlockCache, Share);

type Lookup = Result<Option<CachedEntry>, slatedb::Error>;

#[async_trait]
impl DbCache for OfTenant {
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
        let size_bytes = entry.size() + OVERHEAD_BYTES;
        self.0.insert(self.1, key, entry, size_bytes);
    }

    async fn remove(&self, key: &CachedKey) {
        self.0.remove(key);
    }

    fn entry_count(&self) -> u64 {
        self.0.entry_count() as u64
    }
}
