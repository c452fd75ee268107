//! Raises the floor: takes out of the delta what every snapshot's base holds.
//!
//! Within a key, layers must leave oldest first, or an older one would show through. So a run leaves only after the
//! versions before it, and later versions wait for the run.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tarn_format::Lsn;

use super::{Committed, Storage};
use crate::span::Key;

/// Bounds how long readers of a storage wait.
const KEYS_PER_STEP: usize = 128;

impl Committed {
    /// Returns false if a cursor kept a run in the delta. With `force`, that cursor fails instead.
    pub fn prune(&self, floor: Lsn, force: bool) -> bool {
        let retired: Vec<_> = self.retired.lock().extract_if(.., |(lsn, _)| *lsn <= floor).collect();
        for (_, id) in retired {
            let Some(storage) = self.storages.write().remove(&id) else { continue };
            let versions = std::mem::take(&mut storage.write().versions);
            let sizes =
                versions.iter().flat_map(|(key, versions)| versions.iter().map(|version| version.size_bytes(key)));
            self.delta_bytes.fetch_sub(sizes.sum(), Ordering::Relaxed);
        }
        let storages: Vec<_> = self.storages.read().values().cloned().collect();
        storages.iter().filter(|storage| !self.prune_storage(storage, floor, force)).count() == 0
    }

    fn prune_storage(&self, storage: &Storage, floor: Lsn, force: bool) -> bool {
        let oldest_run = || storage.read().runs.first().map(|committed| committed.lsn);
        while let Some(lsn) = oldest_run().filter(|lsn| *lsn <= floor) {
            self.prune_versions(storage, Lsn(lsn.0 - 1));
            let mut layers = storage.write();
            let count = layers.runs.partition_point(|committed| committed.lsn == lsn);
            if !force && layers.runs[..count].iter().any(|committed| Arc::strong_count(committed) > 1) {
                return false;
            }
            let pruned: Vec<_> = layers.runs.drain(..count).collect();
            layers.runs_pruned_through = lsn;
            for committed in &pruned {
                layers.pages.invalidate(&committed.run.span, lsn);
            }
            drop(layers);
        }
        self.prune_versions(storage, floor);
        true
    }

    fn prune_versions(&self, storage: &Storage, through: Lsn) {
        let mut next = Some(Key::new());
        while let Some(from) = next {
            let mut layers = storage.write();
            next = layers.versions.range(from.clone()..).nth(KEYS_PER_STEP).map(|(key, _)| key.clone());
            let (mut newest, mut freed_bytes) = (Vec::new(), 0);
            let range = (Included(from), next.clone().map_or(Unbounded, Excluded));
            let emptied = layers.versions.extract_if(range, |key, versions| {
                let folded = versions.drain(..versions.partition_point(|version| version.lsn <= through));
                let last = folded.inspect(|version| freed_bytes += version.size_bytes(key)).last();
                newest.extend(last.map(|version| (key.clone(), version)));
                versions.is_empty()
            });
            emptied.for_each(drop);
            layers.pages.patch(&newest);
            parking_lot::RwLockWriteGuard::unlock_fair(layers);
            self.delta_bytes.fetch_sub(freed_bytes, Ordering::Relaxed);
            self.cache.evict();
        }
    }
}
