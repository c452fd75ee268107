//! Makes commits visible, and with them their catalog changes and notifications, in LSN order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use tarn_format::{Direction, Item, Lsn, Record, StorageId, key};

use crate::committed::CommittedScan;
use crate::span::{Batch, Span};
use crate::{Database, Result};

/// How much of the catalog's recent history is kept for [`Database::catalog_changes`].
const CATALOG_HISTORY_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notification {
    pub channel: Arc<str>,
    pub payload: Arc<str>,
    pub sender_pid: u32,
}

/// Writes to apply in order, which bring a copy of the catalog up to `lsn`. `None` deletes a key.
#[derive(Debug, Default)]
pub struct CatalogChanges {
    pub lsn: Lsn,
    pub writes: Vec<(Bytes, Option<Bytes>)>,
}

/// Called in commit order, under a lock: it must only queue.
pub(crate) type Listener = Box<dyn Fn(Notification) + Send + Sync>;

pub(crate) struct Events {
    /// The LSN of the first of `State::expected`, so that most commits take no lock here.
    first_expected: AtomicU64,
    catalog_lsn: AtomicU64,
    state: Mutex<State>,
    listener: Listener,
}

#[derive(Default)]
struct State {
    /// Queued records with catalog changes or notifications.
    expected: VecDeque<(Lsn, Record)>,
    history: VecDeque<CatalogChanges>,
    history_bytes: usize,
    /// `history` holds every catalog change after this.
    history_after: Lsn,
}

impl Events {
    pub fn new(listener: Listener) -> Self {
        Self {
            first_expected: AtomicU64::new(u64::MAX),
            catalog_lsn: AtomicU64::new(0),
            state: Mutex::default(),
            listener,
        }
    }

    pub fn open_at(&self, lsn: Lsn) {
        self.state.lock().history_after = lsn;
        self.catalog_lsn.store(lsn.0, Ordering::SeqCst);
    }

    pub fn are_expected_through(&self, lsn: Lsn) -> bool {
        self.first_expected.load(Ordering::SeqCst) <= lsn.0
    }

    /// Only for the commit's critical section.
    pub fn expect(&self, lsn: Lsn, record: Record) {
        let mut state = self.state.lock();
        state.expected.push_back((lsn, record));
        self.first_expected.fetch_min(lsn.0, Ordering::SeqCst);
    }
}

impl State {
    fn remember(&mut self, changes: CatalogChanges) {
        let size_bytes = |changes: &CatalogChanges| -> usize {
            changes.writes.iter().map(|(key, value)| 64 + key.len() + value.as_ref().map_or(0, Bytes::len)).sum()
        };
        self.history_bytes += size_bytes(&changes);
        self.history.push_back(changes);
        while self.history_bytes > CATALOG_HISTORY_BYTES {
            let oldest = self.history.pop_front().expect("the bytes belong to some change");
            self.history_bytes -= size_bytes(&oldest);
            self.history_after = oldest.lsn;
        }
    }
}

impl Database {
    /// Shows the commits up to `lsn`, which are installed and durable.
    pub(crate) fn publish(&self, lsn: Lsn) {
        let events = &self.events;
        if !events.are_expected_through(lsn) {
            self.visible.fetch_max(lsn.0, Ordering::SeqCst);
            return;
        }
        let mut state = events.state.lock();
        let mut notifications = Vec::new();
        while let Some((lsn, record)) = state.expected.pop_front_if(|(expected, _)| *expected <= lsn) {
            let mut writes = Vec::new();
            for item in record.items() {
                let (key, value) = match item {
                    Item::Put { key, value } => (key, Some(value)),
                    Item::Delete { key } => (key, None),
                    Item::Notify { channel, payload, sender_pid } => {
                        notifications.push(Notification {
                            channel: channel.into(),
                            payload: payload.into(),
                            sender_pid,
                        });
                        continue;
                    }
                    Item::Retire(_) | Item::Run(_) => continue,
                };
                if key::storage(key) == StorageId::CATALOG {
                    writes.push((Bytes::copy_from_slice(key), value.map(Bytes::copy_from_slice)));
                }
            }
            if !writes.is_empty() {
                state.remember(CatalogChanges { lsn, writes });
                events.catalog_lsn.store(lsn.0, Ordering::SeqCst);
            }
        }
        // The order matters twice: no snapshot shows a commit whose catalog change is unannounced, and whoever is
        // notified finds the commit visible.
        self.visible.fetch_max(lsn.0, Ordering::SeqCst);
        events.first_expected.store(state.expected.front().map_or(u64::MAX, |(lsn, _)| lsn.0), Ordering::SeqCst);
        notifications.into_iter().for_each(&events.listener);
    }

    /// Changes whenever a commit that wrote under [`StorageId::CATALOG`] becomes visible. One atomic load.
    pub fn catalog_lsn(&self) -> Lsn {
        Lsn(self.events.catalog_lsn.load(Ordering::SeqCst))
    }

    /// What has changed after `since`, or `None` if that is too long ago and the caller must read the contents again.
    pub fn catalog_changes(&self, since: Lsn) -> Option<CatalogChanges> {
        let state = self.events.state.lock();
        let later = state.history.range(state.history.partition_point(|changes| changes.lsn <= since)..);
        let writes = later.flat_map(|changes| changes.writes.iter().cloned());
        (since >= state.history_after).then(|| CatalogChanges { lsn: self.catalog_lsn(), writes: writes.collect() })
    }

    /// The whole committed catalog, in key order.
    pub fn catalog_contents(&self) -> Result<CatalogChanges> {
        self.check_lease()?;
        let (lsn, snapshot) = {
            let _state = self.events.state.lock();
            (self.catalog_lsn(), self.unchecked_snapshot())
        };
        let (mut remaining, mut batch, mut writes) = (Span::of(StorageId::CATALOG), Batch::default(), Vec::new());
        let mut scan = CommittedScan::new(self, &snapshot, StorageId::CATALOG, &remaining);
        while !remaining.is_empty() {
            batch.clear();
            let covered = scan.fill(self, &snapshot, &mut batch, &remaining, Direction::Forward, usize::MAX)?;
            remaining.advance_over(&covered, Direction::Forward);
            let live = (0..batch.len()).filter_map(|position| Some((batch.key(position), batch.value(position)?)));
            writes.extend(live.map(|(key, value)| (Bytes::copy_from_slice(key), Some(Bytes::copy_from_slice(value)))));
        }
        Ok(CatalogChanges { lsn, writes })
    }
}
