//! Reads from the base what the cache lacks.

use std::sync::atomic::Ordering;

use bytes::Bytes;
use tarn_format::{Direction, key};
use tarn_platform::{BucketError, fiber};

use super::pages::Page;
use super::{Committed, Storage};
use crate::Result;
use crate::snapshot::Snapshot;
use crate::span::{Key, Span};

/// A miss on one key loads its neighbours: all the keys that differ from it in the last byte, if they are that dense.
pub(super) const NEIGHBOURHOOD_ENTRIES: usize = 256;
const BYTES_PER_ENTRY_LOADED: usize = 256;
/// Loading them costs as much as some tens of single reads, so a cold cache fills by a share of its misses and answers
/// the rest meanwhile.
const MISSES_PER_LOAD: u32 = 8;
/// Once the cache is full, loading neighbours pays only for keys that keep missing.
const MISSES_PER_LOAD_WHEN_FULL: u32 = 64;

impl Committed {
    /// The base's value of a key that no usable page covers.
    pub(super) fn get_from_base(&self, snapshot: &Snapshot, key: &[u8]) -> Result<Option<Bytes>> {
        let id = key::storage(key);
        let storage = self.with_storage(id, Clone::clone);
        let gap = {
            let pages = &storage.read().pages;
            pages.containing(key).is_none().then(|| pages.gap_at(key, Span::of(id)))
        };
        let misses_per_load = if self.cache.is_full() { MISSES_PER_LOAD_WHEN_FULL } else { MISSES_PER_LOAD };
        // Never the first, which a client may be waiting for while the database wakes.
        let is_due = storage.read().misses.fetch_add(1, Ordering::Relaxed) % misses_per_load == 1;
        if let Some(mut gap) = gap.filter(|_| is_due) {
            let mut aligned = Key::from_slice(key);
            if let [.., last] = &mut aligned[key::PREFIX_BYTES..] {
                *last = 0;
            }
            gap.start = gap.start.max(aligned);
            let pages = load(snapshot, gap, Direction::Forward, NEIGHBOURHOOD_ENTRIES)?;
            self.admit(&storage, snapshot, &pages);
            if let Some(page) = pages.iter().find(|page| page.span.contains(key)) {
                return Ok(page.get(key));
            }
        }
        let Some(base) = &snapshot.generation.base else { return Ok(None) };
        snapshot.unless_expired(fiber::wait_interruptibly(base.get(key))?)
    }

    pub(super) fn admit(&self, storage: &Storage, snapshot: &Snapshot, pages: &[Page]) {
        let mut layers = storage.write();
        // The floor may have passed an expired base, and then these pages have missed their patches.
        if snapshot.check().is_ok() {
            layers.pages.insert_all(pages);
        }
        drop(layers);
        self.cache.evict();
    }
}

/// Ascending pages for the first `max_entries` or so that a scan of `span` meets in the snapshot's base.
pub(super) fn load(snapshot: &Snapshot, mut span: Span, direction: Direction, max_entries: usize) -> Result<Vec<Page>> {
    let mut entries = Vec::new();
    if let Some(base) = &snapshot.generation.base {
        let read = async {
            let mut scan = base.scan(span.to_range(), direction).await?;
            let (mut size_bytes, max_bytes) = (0, max_entries * BYTES_PER_ENTRY_LOADED);
            while entries.len() < 2 || entries.len() <= max_entries && size_bytes < max_bytes {
                // The first entries tell how many more will fit, so wide ones do not draw in far more than was wanted.
                let fitting = (max_bytes.saturating_sub(size_bytes) * entries.len()).checked_div(size_bytes);
                let wanted = fitting.map_or(2, |fitting| fitting + 1).min(max_entries + 1 - entries.len());
                let batch = scan.next_batch(wanted.min(NEIGHBOURHOOD_ENTRIES + 1)).await?;
                if batch.is_empty() {
                    return Ok(true);
                }
                size_bytes += batch.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
                entries.extend(batch);
            }
            Ok::<_, BucketError>(false)
        };
        let reached_end = snapshot.unless_expired(fiber::wait_interruptibly(read)?)?;
        match direction {
            _ if reached_end => {}
            // Ending at the next key leaves no sliver between this load and one that starts there.
            Direction::Forward => span.end = Key::from_slice(&entries.pop().expect("two entries were read").0),
            Direction::Backward => span.start = Key::from_slice(&entries[entries.len() - 1].0),
        }
    }
    if direction == Direction::Backward {
        entries.reverse();
    }
    let entries: Vec<_> = entries.iter().map(|(key, value)| (&key[..], &value[..])).collect();
    Ok(Page::build(span, snapshot.generation.lsn, &entries))
}
