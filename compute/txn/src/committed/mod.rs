//! What has been committed: per storage id, the delta over cached pages of the base.
//!
//! The delta holds every version after the *floor*, the LSN of the oldest base that a snapshot still uses. A reader
//! takes the newest version in the delta that its snapshot shows. If there is none, the key has not changed between the
//! floor and the snapshot, so its own base has the value, and so does any cached page that is not newer than the
//! snapshot. Raising the floor moves versions from the delta into the pages under one lock, which keeps the cache
//! valid from base to base.

mod load;
mod pages;
mod prune;
mod read;
mod voids;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};

use bytes::Bytes;
use hashbrown::HashMap;
use parking_lot::{Mutex, RwLock};
use smallvec::SmallVec;
use tarn_format::{Item, Lsn, Record, StorageId, key};

pub(crate) use pages::{PageCache, PageCaches};
pub(crate) use read::{CommittedScan, DeltaScan};

use self::pages::{Page, Pages};
use self::voids::Voids;
use crate::runs::OpenRun;
use crate::span::{Key, Span};

/// What one version costs beyond its key and value.
const VERSION_OVERHEAD_BYTES: usize = 128;
/// Bounds how long readers of a storage wait for a commit.
const KEYS_PER_INSTALL: usize = 32;

pub(crate) struct Committed {
    storages: RwLock<HashMap<StorageId, Arc<Storage>>>,
    retired: Mutex<Vec<(Lsn, StorageId)>>,
    pub cache: Arc<PageCache>,
    delta_bytes: AtomicUsize,
    /// The LSN of the base that the delta was started on.
    pub start: AtomicU64,
}

type Storage = RwLock<Layers>;

struct Layers {
    /// Oldest first within a key.
    versions: BTreeMap<Key, SmallVec<[Version; 1]>>,
    /// Oldest first. A version from the same commit is newer than a run.
    runs: Vec<Arc<CommittedRun>>,
    /// The LSN of the newest run that has left the delta.
    runs_pruned_through: Lsn,
    last_written: Lsn,
    pages: Pages,
    voids: Voids,
    /// How many point reads have gone to the base.
    misses: AtomicU32,
}

#[derive(Clone)]
struct Version {
    lsn: Lsn,
    /// Part of the commit's record; `None` for a deletion.
    value: Option<Bytes>,
}

/// A reader that holds one of these keeps the run in the delta.
struct CommittedRun {
    lsn: Lsn,
    run: Arc<OpenRun>,
}

impl Committed {
    pub fn new(cache: Arc<PageCache>) -> Self {
        let (storages, retired, delta_bytes, start) = Default::default();
        Self { storages, retired, cache, delta_bytes, start }
    }

    /// Forgets the delta and the cached pages. Nothing may be reading or pruning them.
    pub fn clear(&self) {
        drop(std::mem::take(&mut *self.storages.write()));
        self.retired.lock().clear();
        self.delta_bytes.store(0, Ordering::Relaxed);
    }

    /// Adds a record's versions, which no snapshot shows yet. `runs` are the ones it names, in its order.
    /// It calls `pause` now and then, while it holds no lock.
    pub fn install(&self, lsn: Lsn, record: &Record, runs: impl Iterator<Item = Arc<OpenRun>>, pause: fn()) {
        let runs = runs.inspect(|run| run.mark_logged());
        for run in runs.filter(|run| key::storage(&run.span.start) != StorageId::CHANGES) {
            self.with_storage(key::storage(&run.span.start), |storage| {
                let mut layers = storage.write();
                layers.voids.note_run(&run.span);
                layers.runs.push(Arc::new(CommittedRun { lsn, run }));
                layers.last_written = lsn;
            });
        }
        let mut added_bytes = 0;
        let writes = record.items().filter_map(|item| match item {
            Item::Put { key, .. } if key::storage(key) == StorageId::CHANGES => None,
            Item::Put { key, value } => Some((key, Some(value))),
            Item::Delete { key } => Some((key, None)),
            Item::Retire(storage) => {
                self.retired.lock().push((lsn, storage));
                None
            }
            Item::Run(_) | Item::Notify { .. } => None,
        });
        let mut writes = writes.peekable();
        while let Some(id) = writes.peek().map(|(key, _)| key::storage(key)) {
            self.with_storage(id, |storage| {
                let mut layers = storage.write();
                layers.last_written = lsn;
                let own = std::iter::from_fn(|| writes.next_if(|(key, _)| key::storage(key) == id));
                for (key, value) in own.take(KEYS_PER_INSTALL) {
                    let version = Version { lsn, value: value.map(|value| record.bytes().slice_ref(value)) };
                    added_bytes += version.size_bytes(key);
                    if value.is_some() {
                        layers.voids.note_put(key);
                    }
                    layers.versions.entry(Key::from_slice(key)).or_default().push(version);
                }
            });
            pause();
        }
        self.delta_bytes.fetch_add(added_bytes, Ordering::Relaxed);
    }

    /// Records that no base holds anything of a storage that is about to be committed for the first time.
    pub fn note_empty(&self, id: StorageId) {
        self.with_storage(id, |storage| storage.write().pages.insert_all(&Page::build(Span::of(id), Lsn(0), &[])));
    }

    /// Whether any commit after `lsn`, visible yet or not, may have written within `span`.
    pub fn changed_after(&self, lsn: Lsn, span: &Span) -> bool {
        self.with_storage(key::storage(&span.start), |storage| storage.read().changed_after(lsn, span))
    }

    /// The keys that commits after `lsn` have written, unless one of those commits has runs.
    pub fn keys_written_after(&self, lsn: Lsn, id: StorageId) -> Option<Vec<Vec<u8>>> {
        self.with_storage(id, |storage| {
            let layers = storage.read();
            let later =
                layers.versions.iter().filter(|(_, versions)| versions.last().is_some_and(|version| version.lsn > lsn));
            layers
                .runs
                .iter()
                .all(|committed| committed.lsn <= lsn)
                .then(|| later.map(|(key, _)| key.to_vec()).collect())
        })
    }

    /// No later commit, visible yet or not, has written to a storage.
    pub fn last_written(&self, id: StorageId) -> Lsn {
        self.with_storage(id, |storage| storage.read().last_written).max(Lsn(self.start.load(Ordering::SeqCst)))
    }

    pub fn delta_bytes(&self) -> usize {
        self.delta_bytes.load(Ordering::Relaxed)
    }

    /// `action` must not wait, nor call this again.
    fn with_storage<T>(&self, id: StorageId, action: impl FnOnce(&Arc<Storage>) -> T) -> T {
        if let Some(storage) = self.storages.read().get(&id) {
            return action(storage);
        }
        let create = || {
            let storage = Arc::new(RwLock::new(Layers {
                versions: BTreeMap::new(),
                runs: Vec::new(),
                runs_pruned_through: Lsn(0),
                last_written: Lsn(0),
                pages: Pages::new(self.cache.clone()),
                voids: Voids::default(),
                misses: AtomicU32::new(0),
            }));
            self.cache.register(&storage);
            storage
        };
        let storage = self.storages.write().entry(id).or_insert_with(create).clone();
        action(&storage)
    }
}

impl Layers {
    fn changed_after(&self, lsn: Lsn, span: &Span) -> bool {
        let is_later = |versions: &[Version]| versions.last().is_some_and(|version| version.lsn > lsn);
        self.last_written > lsn
            && (self.runs.iter().any(|committed| committed.lsn > lsn && committed.run.span.overlaps(span))
                || self.versions.range::<[u8], _>(span.bounds()).any(|(_, versions)| is_later(versions)))
    }
}

impl Version {
    /// The newest of a key's versions at or before `lsn`.
    fn at(versions: &[Self], lsn: Lsn) -> Option<&Self> {
        match versions.last() {
            Some(newest) if newest.lsn <= lsn => Some(newest),
            _ => versions[..versions.partition_point(|version| version.lsn <= lsn)].last(),
        }
    }

    fn size_bytes(&self, key: &[u8]) -> usize {
        VERSION_OVERHEAD_BYTES + key.len() + self.value.as_ref().map_or(0, Bytes::len)
    }
}
