//! The row cache: pages that each hold *all* the base's keys in a span.
//!
//! Unlike single rows, a page also answers scans and shows that a key is absent. One budget covers every database
//! of the node. Whichever tenant is furthest over its share makes room, by a clock sweep of its own that evicts the
//! pages that have not been read since it last passed.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use bytes::Bytes;
use hashbrown::HashMap;
use parking_lot::Mutex;
use tarn_format::run::{Block, BlockBuilder};
use tarn_format::{Direction, Lsn, TenantId};
use tarn_platform::fair::Holding;

use super::{Storage, Version};
use crate::span::{Key, Span};

/// Changing one key copies its page, so pages are small.
const PAGE_BYTES: usize = 8 << 10;
const PAGE_OVERHEAD_BYTES: usize = 320;
const PAGES_PER_SWEEP: usize = 128;

#[derive(Clone)]
pub(super) struct Page {
    pub span: Span,
    /// The base it was read from. Older snapshots must not use it.
    pub lsn: Lsn,
    pub block: Block,
}

impl Page {
    /// Pages of about equal size that together cover `span`, which holds exactly these ascending entries.
    pub fn build(span: Span, lsn: Lsn, entries: &[(&[u8], &[u8])]) -> Vec<Self> {
        let total_bytes: usize = entries.iter().map(|(key, value)| key.len() + value.len() + 6).sum();
        let page_bytes = total_bytes.div_ceil(total_bytes.div_ceil(PAGE_BYTES).max(1));
        let (mut pages, mut builder) = (Vec::new(), BlockBuilder::default());
        let Span { mut start, end } = span;
        for (key, value) in entries {
            if builder.size_bytes() >= page_bytes {
                let span =
                    Span { start: std::mem::replace(&mut start, Key::from_slice(key)), end: Key::from_slice(key) };
                pages.push(Self { span, lsn, block: builder.finish() });
            }
            builder.push(key, value);
        }
        pages.push(Self { span: Span { start, end }, lsn, block: builder.finish() });
        pages
    }

    pub fn get(&self, key: &[u8]) -> Option<Bytes> {
        let position = Some(self.block.position_from(key)).filter(|position| *position < self.block.len())?;
        let (found, value) = self.block.entry(position);
        (found == key).then(|| self.block.bytes().slice_ref(value))
    }

    /// The page with these ascending changes made to it.
    fn patched(&self, changes: &[(Key, Version)]) -> Vec<Self> {
        let mut entries = Vec::with_capacity(self.block.len() + changes.len());
        let mut old = (0..self.block.len()).map(|position| self.block.entry(position)).peekable();
        for (key, version) in changes.iter().filter(|(_, version)| version.lsn > self.lsn) {
            entries.extend(std::iter::from_fn(|| old.next_if(|(old_key, _)| *old_key < &key[..])));
            old.next_if(|(old_key, _)| *old_key == &key[..]);
            entries.extend(version.value.as_deref().map(|value| (&key[..], value)));
        }
        entries.extend(old);
        Self::build(self.span.clone(), self.lsn, &entries)
    }

    fn size_bytes(&self) -> usize {
        PAGE_OVERHEAD_BYTES + self.block.bytes().len()
    }
}

/// One storage's cached pages, which never overlap.
pub(super) struct Pages {
    by_start: BTreeMap<Key, Cached>,
    /// Where the sweep goes on.
    hand: Key,
    cache: Arc<PageCache>,
}

struct Cached {
    page: Page,
    was_read: AtomicBool,
}

impl Pages {
    pub fn new(cache: Arc<PageCache>) -> Self {
        Self { by_start: BTreeMap::new(), hand: Key::new(), cache }
    }

    pub fn containing(&self, key: &[u8]) -> Option<&Page> {
        self.cache.holding.note_use();
        self.cached_containing(key).map(Cached::read)
    }

    fn cached_containing(&self, key: &[u8]) -> Option<&Cached> {
        let (_, cached) = self.by_start.range::<[u8], _>((Unbounded, Included(key))).next_back()?;
        (key < &cached.page.span.end[..]).then_some(cached)
    }

    /// The page in which a scan of `span` begins.
    pub fn at_front_of(&self, span: &Span, direction: Direction) -> Option<&Page> {
        match direction {
            Direction::Forward => self.containing(&span.start),
            Direction::Backward => {
                self.cache.holding.note_use();
                self.last_before(&span.end).filter(|last| span.end <= last.page.span.end).map(Cached::read)
            }
        }
    }

    fn last_before(&self, key: &[u8]) -> Option<&Cached> {
        self.by_start.range::<[u8], _>((Unbounded, Excluded(key))).next_back().map(|(_, cached)| cached)
    }

    /// The uncached part of `whole` around the point just before `key`, or after it if a page ends there.
    pub fn gap_at(&self, key: &[u8], whole: Span) -> Span {
        let next = self.by_start.range::<[u8], _>((Included(key), Unbounded)).next();
        Span {
            start: self.last_before(key).map_or(whole.start, |previous| previous.page.span.end.clone()),
            end: next.map_or(whole.end, |(start, _)| start.clone()),
        }
    }

    /// Adds those of the pages that overlap no cached one.
    pub fn insert_all(&mut self, pages: &[Page]) {
        for page in pages {
            if self.last_before(&page.span.end).is_none_or(|previous| previous.page.span.end <= page.span.start) {
                self.insert(page.clone(), false);
            }
        }
    }

    fn insert(&mut self, page: Page, was_read: bool) {
        self.cache.take(&page);
        let cached = Cached { page, was_read: AtomicBool::new(was_read) };
        if let Some(replaced) = self.by_start.insert(cached.page.span.start.clone(), cached) {
            self.cache.give_back(&replaced.page);
        }
    }

    /// Applies ascending changes to the pages that cover them.
    pub fn patch(&mut self, mut changes: &[(Key, Version)]) {
        while let Some((key, _)) = changes.first() {
            let Some(cached) = self.cached_containing(key) else {
                changes = &changes[1..];
                continue;
            };
            let (within, rest) = changes.split_at(changes.partition_point(|(key, _)| *key < cached.page.span.end));
            let was_read = cached.was_read.load(Ordering::Relaxed);
            for page in cached.page.patched(within) {
                self.insert(page, was_read);
            }
            changes = rest;
        }
    }

    /// Whether [`invalidate`](Self::invalidate) would drop any.
    pub fn has_older(&self, span: &Span, lsn: Lsn) -> bool {
        self.by_start.range(self.first_overlapping(span)..span.end.clone()).any(|(_, cached)| cached.page.lsn < lsn)
    }

    fn first_overlapping(&self, span: &Span) -> Key {
        self.cached_containing(&span.start).map_or(&span.start, |cached| &cached.page.span.start).clone()
    }

    /// Drops the pages that overlap `span` and were read from a base before `lsn`.
    pub fn invalidate(&mut self, span: &Span, lsn: Lsn) {
        let first = self.first_overlapping(span);
        for (_, cached) in self.by_start.extract_if(first..span.end.clone(), |_, cached| cached.page.lsn < lsn) {
            self.cache.give_back(&cached.page);
        }
    }

    /// Moves the clock hand on. Returns whether it has passed the last page.
    fn sweep(&mut self) -> bool {
        let from = std::mem::take(&mut self.hand);
        let stop = self.by_start.range(from.clone()..).nth(PAGES_PER_SWEEP).map(|(start, _)| start.clone());
        let range = (Included(from), stop.clone().map_or(Unbounded, Excluded));
        for (_, cached) in self.by_start.extract_if(range, |_, cached| !std::mem::take(cached.was_read.get_mut())) {
            self.cache.give_back(&cached.page);
        }
        stop.map(|stop| self.hand = stop).is_none()
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.by_start.values().for_each(|cached| self.cache.give_back(&cached.page));
    }
}

impl Cached {
    fn read(&self) -> &Page {
        // Looking first keeps a hot page's cache line shared between cores.
        if !self.was_read.load(Ordering::Relaxed) {
            self.was_read.store(true, Ordering::Relaxed);
        }
        &self.page
    }
}

/// The node's budget for pages.
pub(crate) struct PageCaches {
    budget_bytes: usize,
    used_bytes: AtomicUsize,
    tenants: Mutex<HashMap<TenantId, Weak<PageCache>>>,
}

impl PageCaches {
    pub fn new(budget_bytes: usize) -> Arc<Self> {
        Arc::new(Self { budget_bytes, used_bytes: AtomicUsize::new(0), tenants: Mutex::default() })
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Ordering::Relaxed)
    }

    pub fn of(self: &Arc<Self>, tenant: TenantId) -> Arc<PageCache> {
        let mut tenants = self.tenants.lock();
        if tenants.len() == tenants.capacity() {
            tenants.retain(|_, cache| cache.strong_count() > 0);
        }
        tenants.get(&tenant).and_then(Weak::upgrade).unwrap_or_else(|| {
            let cache = Arc::new(PageCache { node: self.clone(), holding: Holding::default(), ring: Mutex::default() });
            tenants.insert(tenant, Arc::downgrade(&cache));
            cache
        })
    }

    /// Whoever must make room.
    fn giver(&self) -> Option<Arc<PageCache>> {
        let now = Instant::now();
        self.tenants.lock().values().filter_map(Weak::upgrade).max_by_key(|cache| cache.holding.excess(now))
    }
}

/// One tenant's part of it.
pub(crate) struct PageCache {
    node: Arc<PageCaches>,
    pub holding: Holding,
    /// The storages, in the order in which the sweep visits them.
    ring: Mutex<VecDeque<Weak<Storage>>>,
}

impl PageCache {
    /// Whether a new page is likely to push out another.
    pub(super) fn is_full(&self) -> bool {
        self.node.used_bytes() >= self.node.budget_bytes / 8 * 7
    }

    pub(super) fn register(&self, storage: &Arc<Storage>) {
        let mut ring = self.ring.lock();
        if ring.len() == ring.capacity() {
            ring.retain(|storage| storage.strong_count() > 0);
            let live = ring.len();
            ring.reserve(live);
        }
        ring.push_back(Arc::downgrade(storage));
    }

    /// Evicts down to the budget. The caller holds no storage's lock.
    pub(super) fn evict(&self) {
        while self.node.used_bytes() > self.node.budget_bytes
            && let Some(giver) = self.node.giver()
        {
            let Some(weak) = giver.ring.lock().pop_front() else { return };
            match weak.upgrade().map(|storage| storage.write().pages.sweep()) {
                Some(true) => giver.ring.lock().push_back(weak),
                Some(false) => giver.ring.lock().push_front(weak),
                None => {}
            }
        }
    }

    fn take(&self, page: &Page) {
        self.node.used_bytes.fetch_add(page.size_bytes(), Ordering::Relaxed);
        self.holding.size.fetch_add(page.size_bytes(), Ordering::Relaxed);
    }

    fn give_back(&self, page: &Page) {
        self.node.used_bytes.fetch_sub(page.size_bytes(), Ordering::Relaxed);
        self.holding.size.fetch_sub(page.size_bytes(), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use tarn_format::{RowId, StorageId, key};
    use tarn_platform::fair::Priority;

    use super::*;
    use crate::committed::Committed;

    /// Caches pages of about 1 kB, and returns how many bytes the tenant then holds.
    fn scan(committed: &Committed, pages: u64) -> usize {
        for row in (0..pages).map(|number| key::row(StorageId::FIRST_USER, RowId(number))) {
            let page = Page::build(Span::through(&row, &row), Lsn(0), &[(&row, &[0; 660])]);
            committed.with_storage(StorageId::FIRST_USER, |storage| storage.write().pages.insert_all(&page));
            committed.cache.evict();
        }
        committed.cache.holding.size.load(Ordering::Relaxed)
    }

    #[test]
    fn a_scan_leaves_another_tenant_its_share() {
        for (priority, due_tenths) in [(Priority::Critical, 8), (Priority::Standard, 5), (Priority::Bulk, 2)] {
            let caches = PageCaches::new(10_000_000);
            let [owner, scanner] = [1, 2].map(|tenant| Committed::new(caches.of(TenantId(tenant))));
            owner.cache.holding.set_priority(priority);
            assert!(scan(&owner, 12_000) > 9_800_000, "alone, it has the whole cache");
            scan(&scanner, 30_000);
            assert!(scan(&owner, 0).abs_diff(due_tenths * 1_000_000) < 200_000, "{priority:?}");
        }
    }
}
