//! A cache in which no tenant can push out what another holds within its share.
//!
//! An entry belongs to the tenant that put it in. Within a tenant, a new entry is on *trial*, and is *kept* if it is
//! read again or comes back soon after its eviction. So a scan does not push out its own tenant's working set either.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::RwLock;
use quick_cache::DefaultHashBuilder as Hasher;
use tarn_format::TenantId;

use super::{Holding, Share};

/// Entries on trial are evicted first, down to this fraction of a tenant's holding.
const TRIAL_SHARE: usize = 10;
/// Choosing who makes room looks at every tenant, so a choice lasts for one more eviction for each this many.
const TENANTS_PER_EVICTION: usize = 16;

pub struct FairCache<K, V> {
    shards: Box<[RwLock<Shard<K, V>>]>,
    shard_capacity: usize,
    hasher: Hasher,
}

struct Shard<K, V> {
    entries: HashMap<K, Entry<V>, Hasher>,
    tenants: HashMap<TenantId, Tenant<K>, Hasher>,
    /// The hashes of keys that failed their trial lately.
    ghosts: HashSet<u64, Hasher>,
    size: usize,
    /// Who makes room, and how many more times.
    giver: Option<(TenantId, usize)>,
}

struct Entry<V> {
    /// `None` once it is removed. It keeps its place in line until it is evicted.
    value: Option<V>,
    size: usize,
    was_read: AtomicBool,
    holding: Arc<Holding>,
}

struct Tenant<K> {
    holding: Arc<Holding>,
    trial: VecDeque<K>,
    trial_size: usize,
    kept: VecDeque<K>,
}

impl<K: Clone + Eq + Hash, V: Clone> FairCache<K, V> {
    /// Sizes are in the caller's unit. An entry must fit in a shard, and none is smaller than `least_shard`.
    pub fn new(capacity: usize, least_shard: usize) -> Self {
        let count = (capacity / least_shard).clamp(1, 64);
        let shard = |_| {
            let (entries, tenants, ghosts) = Default::default();
            RwLock::new(Shard { entries, tenants, ghosts, size: 0, giver: None })
        };
        Self { shards: (0..count).map(shard).collect(), shard_capacity: capacity / count, hasher: Hasher::default() }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        let shard = self.shard(key).read();
        let entry = shard.entries.get(key)?;
        entry.holding.note_use();
        entry.was_read.store(true, Ordering::Relaxed);
        entry.value.clone()
    }

    /// It does not count as a read.
    pub fn contains(&self, key: &K) -> bool {
        self.shard(key).read().entries.get(key).is_some_and(|entry| entry.value.is_some())
    }

    pub fn entry_count(&self) -> usize {
        self.shards.iter().map(|shard| shard.read().entries.len()).sum()
    }

    /// A key's value must have the same size each time.
    pub fn insert(&self, share: Share, key: K, value: V, size: usize) {
        self.insert_at(share, key, value, size.max(1), Instant::now());
    }

    pub fn remove(&self, key: &K) {
        if let Some(entry) = self.shard(key).write().entries.get_mut(key) {
            entry.value = None;
        }
    }

    fn shard(&self, key: &K) -> &RwLock<Shard<K, V>> {
        &self.shards[(self.hasher.hash_one(key) >> 32) as usize % self.shards.len()]
    }

    fn insert_at(&self, share: Share, key: K, value: V, size: usize, now: Instant) {
        if size > self.shard_capacity {
            return;
        }
        let shard = &mut *self.shard(&key).write();
        if let Some(entry) = shard.entries.get_mut(&key) {
            entry.value = Some(value);
            return;
        }
        let new = || Tenant { holding: Arc::default(), trial: VecDeque::new(), trial_size: 0, kept: VecDeque::new() };
        let tenant = shard.tenants.entry(share.tenant).or_insert_with(new);
        let holding = tenant.holding.clone();
        holding.set_priority(share.priority);
        holding.note_use();
        holding.size.fetch_add(size, Ordering::Relaxed);
        if shard.ghosts.remove(&self.hasher.hash_one(&key)) {
            tenant.kept.push_back(key.clone());
        } else {
            tenant.trial.push_back(key.clone());
            tenant.trial_size += size;
        }
        shard.entries.insert(key, Entry { value: Some(value), size, was_read: AtomicBool::new(false), holding });
        shard.size += size;
        while shard.size > self.shard_capacity {
            let giver = shard.choose_giver(now);
            shard.evict_one(giver, &self.hasher);
        }
    }
}

impl<K: Eq + Hash, V> Shard<K, V> {
    fn choose_giver(&mut self, now: Instant) -> TenantId {
        let (giver, times_left) =
            self.giver.filter(|(giver, _)| self.tenants.contains_key(giver)).unwrap_or_else(|| {
                let greatest = self.tenants.iter().max_by_key(|(_, tenant)| tenant.holding.excess(now));
                (*greatest.expect("a full shard has a tenant").0, self.tenants.len() / TENANTS_PER_EVICTION)
            });
        self.giver = times_left.checked_sub(1).map(|times_left| (giver, times_left));
        giver
    }

    fn evict_one(&mut self, giver: TenantId, hasher: &Hasher) {
        let tenant = self.tenants.get_mut(&giver).expect("the giver holds something");
        let held = tenant.holding.size.load(Ordering::Relaxed);
        let (key, is_on_trial, size) = loop {
            let is_on_trial = tenant.kept.is_empty() || tenant.trial_size > held / TRIAL_SHARE;
            let line = if is_on_trial { &mut tenant.trial } else { &mut tenant.kept };
            let key = line.pop_front().expect("a tenant without entries is removed");
            let entry = self.entries.get_mut(&key).expect("a key in line has an entry");
            tenant.trial_size -= if is_on_trial { entry.size } else { 0 };
            if !std::mem::take(entry.was_read.get_mut()) {
                break (key, is_on_trial, entry.size);
            }
            tenant.kept.push_back(key);
        };
        self.entries.remove(&key);
        self.size -= size;
        tenant.holding.size.fetch_sub(size, Ordering::Relaxed);
        if size == held {
            self.tenants.remove(&giver);
        }
        if is_on_trial {
            if self.ghosts.len() > self.entries.len() {
                self.ghosts.clear();
            }
            self.ghosts.insert(hasher.hash_one(&key));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;
    use crate::fair::holding::IDLE_AFTER;
    use crate::fair::{Priority, share};

    type Cache = FairCache<(TenantId, u32), ()>;

    fn read(cache: &Cache, share: Share, keys: Range<u32>, now: Instant) {
        for key in keys.map(|number| (share.tenant, number)).filter(|key| cache.get(key).is_none()) {
            cache.insert_at(share, key, (), 1, now);
        }
    }

    fn held(cache: &Cache, share: Share, keys: Range<u32>) -> usize {
        keys.filter(|number| cache.contains(&(share.tenant, *number))).count()
    }

    #[test]
    fn a_scan_leaves_another_tenant_its_share_until_that_is_idle() {
        for (priority, due) in [(Priority::Standard, 500), (Priority::Critical, 800), (Priority::Bulk, 200)] {
            let (cache, now) = (Cache::new(1000, 1000), Instant::now());
            let (owner, scanner) = (share(1, priority), share(2, Priority::Standard));
            read(&cache, owner, 0..1000, now);
            assert_eq!(held(&cache, owner, 0..1000), 1000);
            read(&cache, scanner, 0..20_000, now);
            assert!(held(&cache, owner, 0..1000).abs_diff(due) <= 1, "{priority:?}");
            read(&cache, scanner, 20_000..22_000, now + IDLE_AFTER);
            assert_eq!((held(&cache, owner, 0..1000), cache.entry_count()), (0, 1000));
        }
    }

    #[test]
    fn a_working_set_survives_its_own_tenants_scan_and_yields_to_the_next() {
        let (cache, now, tenant) = (Cache::new(1000, 1000), Instant::now(), Share::default());
        (0..2).for_each(|_| read(&cache, tenant, 0..800, now));
        read(&cache, tenant, 10_000..20_000, now);
        assert_eq!(held(&cache, tenant, 0..800), 800);
        (0..5).for_each(|_| read(&cache, tenant, 1000..1700, now));
        assert_eq!(held(&cache, tenant, 1000..1700), 700);
    }
}
