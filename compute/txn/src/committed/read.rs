//! Point reads and scans of what a snapshot shows.

use std::cmp::Ordering;
use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;
use tarn_format::{Direction, Lsn, StorageId, key};
use tarn_platform::fiber;
use tarn_platform::usage::{self, Count};

use super::load::{NEIGHBOURHOOD_ENTRIES, load};
use super::pages::Page;
use super::{Committed, CommittedRun, Layers, Storage, Version};
use crate::runs::OpenRun;
use crate::snapshot::Snapshot;
use crate::span::{Batch, Rank, Span, scan_order, step};
use crate::{Database, Error, MAX_KEY_BYTES, Result};

const LARGEST_LOAD_ENTRIES: usize = 2048;
/// A scan notes a void once it has passed this many deletions in a row. An empty page counts as a few.
const DELETIONS_PER_VOID: usize = 64;
const DELETIONS_PER_FILL: usize = 8;

/// What the delta knows of a key: `None` if nothing, `Some(None)` if it was deleted.
type Found = Option<Option<Bytes>>;
type Runs = SmallVec<[Arc<OpenRun>; 2]>;

impl Committed {
    pub fn get(&self, snapshot: &Snapshot, key: &[u8]) -> Result<Option<Bytes>> {
        if key.len() > MAX_KEY_BYTES {
            return Ok(None);
        }
        let (runs, below) = self.with_storage(key::storage(key), |storage| {
            let layers = storage.read();
            let (runs, version) = layers.candidates(key, Lsn(0), snapshot.lsn);
            let cached =
                || layers.pages.containing(key).filter(|page| page.lsn <= snapshot.lsn).map(|page| page.get(key));
            (runs, version.or_else(cached))
        });
        snapshot.check()?;
        let found = probe(&runs, key)?.or(below);
        usage::count(if found.is_some() { Count::CacheHits } else { Count::CacheMisses }, 1);
        found.map_or_else(|| self.get_from_base(snapshot, key), Ok)
    }

    /// Whether the delta or a cached page has a key, or a run may.
    pub fn has(&self, snapshot: &Snapshot, key: &[u8]) -> bool {
        self.with_storage(key::storage(key), |storage| {
            let layers = storage.read();
            layers.pages.containing(key).is_some_and(|page| page.lsn <= snapshot.lsn)
                || !matches!(layers.candidates(key, Lsn(0), snapshot.lsn), (runs, None) if runs.is_empty())
        })
    }

    /// The newest version of `key` after the snapshot, and no later than `through`.
    pub fn get_newer(&self, snapshot: &Snapshot, through: Lsn, key: &[u8]) -> Result<Found> {
        if through == snapshot.lsn {
            return Ok(None);
        }
        let (runs, version) =
            self.with_storage(key::storage(key), |storage| storage.read().candidates(key, snapshot.lsn, through));
        snapshot.check()?;
        Ok(probe(&runs, key)?.or(version))
    }
}

fn probe(runs: &Runs, key: &[u8]) -> Result<Found> {
    for run in runs {
        if let Some(write) = run.get(key, u32::MAX)? {
            return Ok(Some(write.value));
        }
    }
    Ok(None)
}

impl Layers {
    /// Within `(after, through]`: the key's newest version in memory, and the later runs that may hold it, newest first.
    fn candidates(&self, key: &[u8], after: Lsn, through: Lsn) -> (Runs, Found) {
        if self.last_written <= after {
            return (Runs::new(), None);
        }
        let version = self.versions.get(key).and_then(|versions| Version::at(versions, through));
        let version = version.filter(|version| version.lsn > after);
        let after = version.map_or(after, |version| version.lsn);
        let later = self.runs.iter().rev().take_while(|committed| committed.lsn > after);
        let runs = later.filter(|committed| committed.lsn <= through && committed.run.may_contain(key));
        (runs.map(|committed| committed.run.clone()).collect(), version.map(|version| version.value.clone()))
    }

    /// Merges the versions over the front of `span`, which lies within `page`. Returns the part that it covered.
    fn merge(
        &self,
        page: &Page,
        lsn: Lsn,
        mut span: Span,
        direction: Direction,
        batch: &mut Batch,
        max_entries: usize,
    ) -> Span {
        let block = &page.block;
        let first = if span.start == page.span.start { 0 } else { block.position_from(&span.start) };
        let end = if span.end == page.span.end { block.len() } else { block.position_from(&span.end) };
        let mut cached = (first..end).map(|position| block.entry(position));
        let versions = self.versions.range::<[u8], _>(span.bounds());
        let mut changed = versions.filter_map(|(key, versions)| Some((&key[..], Version::at(versions, lsn)?)));
        let (mut old, mut new) = (step(&mut cached, direction), step(&mut changed, direction));
        loop {
            let order = match (old, new) {
                (None, None) => return span,
                _ if batch.is_full(max_entries) => break,
                (Some((old_key, _)), Some((new_key, _))) => scan_order(old_key, new_key, direction),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
            };
            match (old, new) {
                (Some((key, value)), _) if order.is_lt() => batch.push(key, Some(value), 0),
                (_, Some((key, version))) => batch.push(key, version.value.as_deref(), rank(version.lsn, u32::MAX)),
                _ => unreachable!("the order names an entry that exists"),
            }
            if order.is_le() {
                old = step(&mut cached, direction);
            }
            if order.is_ge() {
                new = step(&mut changed, direction);
            }
        }
        span.stop_after(batch.key(batch.len() - 1), direction);
        span
    }
}

/// Above the base, by commit, and then by place within the commit.
fn rank(lsn: Lsn, place: u32) -> Rank {
    Rank::from(lsn.0) << 32 | Rank::from(place)
}

/// A cursor's place in the versions that are newer than its snapshot's base.
pub(crate) struct DeltaScan(CommittedScan);

impl DeltaScan {
    pub fn new(mut scan: CommittedScan, snapshot: &Snapshot) -> Self {
        scan.runs.retain(|committed| committed.lsn > snapshot.generation.lsn);
        Self(scan)
    }

    pub fn runs(&self) -> impl Iterator<Item = (Arc<OpenRun>, Rank)> {
        self.0.runs()
    }

    /// Copies the versions of the first keys of `remaining`, and moves its start past them.
    pub fn fill(&self, snapshot: &Snapshot, batch: &mut Batch, remaining: &mut Span, max_entries: usize) -> Result<()> {
        let layers = self.0.storage.read();
        let mut keys = layers.versions.range::<[u8], _>(remaining.bounds());
        for (key, versions) in keys.by_ref().take(max_entries) {
            if let Some(version) =
                Version::at(versions, snapshot.lsn).filter(|found| found.lsn > snapshot.generation.lsn)
            {
                batch.push(key, version.value.as_deref(), rank(version.lsn, u32::MAX));
            }
        }
        remaining.start = keys.next().map_or(&remaining.end, |(key, _)| key).clone();
        snapshot.check()
    }
}

/// A cursor's place in the versions and the base. The cursor reads the committed runs as layers of their own.
pub(crate) struct CommittedScan {
    storage: Arc<Storage>,
    runs: Vec<Arc<CommittedRun>>,
    /// The last pages read from the base, which the cache may have declined.
    loaded: Vec<Page>,
    load_entries: usize,
    /// What it has passed since the last key or void, and how many deletions that held.
    passed: Option<(Span, usize)>,
}

impl CommittedScan {
    pub fn new(database: &Database, snapshot: &Snapshot, id: StorageId, span: &Span) -> Self {
        let storage = database.committed.with_storage(id, Clone::clone);
        let is_read =
            |committed: &&Arc<CommittedRun>| committed.lsn <= snapshot.lsn && committed.run.span.overlaps(span);
        let runs = storage.read().runs.iter().filter(is_read).cloned().collect();
        Self { storage, runs, loaded: Vec::new(), load_entries: NEIGHBOURHOOD_ENTRIES, passed: None }
    }

    pub fn runs(&self) -> impl Iterator<Item = (Arc<OpenRun>, Rank)> {
        self.runs.iter().zip(0..).map(|(committed, place)| (committed.run.clone(), rank(committed.lsn, place)))
    }

    /// Copies the entries at the front of `remaining`, and returns the part of it that they cover.
    pub fn fill(
        &mut self,
        database: &Database,
        snapshot: &Snapshot,
        batch: &mut Batch,
        remaining: &Span,
        direction: Direction,
        max_entries: usize,
    ) -> Result<Span> {
        // Deletions must reach the cursor if they may hide a run's keys.
        if !self.runs.is_empty() {
            return self.read(database, snapshot, batch, remaining, direction, max_entries);
        }
        if let Some(void) = self.storage.read().voids.at_front_of(remaining, direction, snapshot.lsn) {
            self.passed = None;
            return snapshot.check().map(|()| void);
        }
        let covered = self.read(database, snapshot, batch, remaining, direction, max_entries)?;
        self.note_deletions(snapshot, batch, &covered, direction);
        Ok(covered)
    }

    /// Adds the deletions at the front of a batch to those already passed, and notes a void if they are many.
    fn note_deletions(&mut self, snapshot: &Snapshot, batch: &Batch, covered: &Span, direction: Direction) {
        let deletions = (0..batch.len()).take_while(|position| batch.value(*position).is_none()).count();
        let has_key = deletions < batch.len();
        let earlier = self.passed.take();
        if has_key && deletions == 0 {
            return;
        }
        let (mut span, mut count) = (covered.clone(), deletions + DELETIONS_PER_FILL);
        if has_key {
            span.stop_after(batch.key(deletions - 1), direction);
        }
        if let Some((earlier, earlier_count)) = earlier {
            span = Span { start: span.start.min(earlier.start), end: span.end.max(earlier.end) };
            count += earlier_count;
        }
        if count < DELETIONS_PER_VOID {
            self.passed = (!has_key).then_some((span, count));
            return;
        }
        let mut layers = self.storage.write();
        // While the snapshot is valid, the delta has every write after it.
        if snapshot.check().is_ok() && !layers.changed_after(snapshot.lsn, &span) {
            layers.voids.add(span, snapshot.lsn);
        }
    }

    fn read(
        &mut self,
        database: &Database,
        snapshot: &Snapshot,
        batch: &mut Batch,
        remaining: &Span,
        direction: Direction,
        max_entries: usize,
    ) -> Result<Span> {
        let mut is_cached = true;
        loop {
            let layers = self.storage.read();
            snapshot.check()?;
            if self.runs.first().is_some_and(|oldest| oldest.lsn <= layers.runs_pruned_through) {
                return Err(Error::SnapshotTooOld);
            }
            let cached = layers.pages.at_front_of(remaining, direction);
            let loaded = || self.loaded.iter().find(|page| page.span.covers_front_of(remaining, direction));
            if let Some(page) = cached.filter(|page| page.lsn <= snapshot.lsn).or_else(loaded) {
                usage::count(Count::CacheHits, is_cached.into());
                return Ok(layers.merge(
                    page,
                    snapshot.lsn,
                    remaining.intersection(&page.span),
                    direction,
                    batch,
                    max_entries,
                ));
            }
            let is_first = self.load_entries == NEIGHBOURHOOD_ENTRIES;
            let is_full = database.committed.cache.is_full();
            // A long scan must not flush the cache. While there is room, short ones load their neighbours too.
            let admits = cached.is_none() && (is_first || !is_full);
            let mut span = remaining.clone();
            if admits {
                let edge = if direction == Direction::Forward { &remaining.start } else { &remaining.end };
                let gap = layers.pages.gap_at(edge, Span::of(key::storage(&remaining.start)));
                span = match direction {
                    _ if is_full => gap.intersection(remaining),
                    Direction::Forward => Span { start: span.start, end: gap.end },
                    Direction::Backward => Span { start: gap.start, end: span.end },
                };
            }
            drop(layers);
            is_cached = false;
            usage::count(Count::CacheMisses, 1);
            self.loaded = load(snapshot, span, direction, self.load_entries)?;
            self.load_entries = LARGEST_LOAD_ENTRIES.min(2 * self.load_entries);
            if admits {
                database.committed.admit(&self.storage, snapshot, &self.loaded);
            }
            fiber::check_now()?;
        }
    }
}
