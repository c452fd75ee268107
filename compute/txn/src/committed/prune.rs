//! Raises the floor: takes out of the delta what every snapshot's base holds.
//!
//! Within a key, layers must leave oldest first, or an older one would show through. So a run leaves only after the
//! versions before it, and later versions wait for the run.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tarn_format::Lsn;
use tarn_platform::run::Run;

use super::{Committed, Layers, Storage, Version};
use crate::runs::OpenRun;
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
            let Some(leaving) = runs_leaving(&storage.read(), lsn, force) else { return false };
            let is_absorbed: Vec<_> = leaving.iter().map(|run| self.absorb(storage, run, lsn)).collect();
            let mut layers = storage.write();
            for (run, _) in leaving.iter().zip(is_absorbed).filter(|(_, is_absorbed)| !is_absorbed) {
                layers.pages.invalidate(&run.span, lsn);
            }
            if runs_leaving(&layers, lsn, force).is_none() {
                return false;
            }
            let pruned: Vec<_> = layers.runs.drain(..leaving.len()).collect();
            layers.runs_pruned_through = lsn;
            drop((layers, pruned));
        }
        self.prune_versions(storage, floor);
        true
    }

    /// Copies a run's writes into the cached pages under it, so that what was just loaded is not read back from the base
    /// a few keys at a time. Meanwhile the run hides the pages from every snapshot. False if the cache has no room.
    fn absorb(&self, storage: &Storage, run: &OpenRun, lsn: Lsn) -> bool {
        let is_worthwhile = || !self.cache.is_full() && storage.read().pages.has_older(&run.span, lsn);
        run.reads().all(|blocks| {
            let Some(blocks) = is_worthwhile().then(|| run.read(blocks).ok()).flatten() else { return false };
            for block in blocks {
                let version =
                    |value: Option<&[u8]>| Version { lsn, value: value.map(|value| block.bytes().slice_ref(value)) };
                let changes: Vec<_> =
                    Run::final_writes(&block).map(|write| (Key::from_slice(write.key), version(write.value))).collect();
                storage.write().pages.patch(&changes);
            }
            true
        })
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

/// The runs of the oldest commit, unless a cursor is reading one and may not be failed.
fn runs_leaving(layers: &Layers, lsn: Lsn, force: bool) -> Option<Vec<Arc<OpenRun>>> {
    let oldest = layers.runs.iter().take_while(|committed| committed.lsn == lsn);
    oldest.map(|committed| (force || Arc::strong_count(committed) == 1).then(|| committed.run.clone())).collect()
}
