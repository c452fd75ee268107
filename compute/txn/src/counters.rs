//! Storage ids, OIDs and row ids.
//!
//! A number is handed out from memory at once. The commit that first makes any of them durable also raises the
//! counter's logged limit past it, so after a crash only numbers that left no trace can come again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hashbrown::HashMap;
use parking_lot::Mutex;
use tarn_format::{FormatError, Item, RecordBuilder, StorageId, key};
use tarn_platform::BucketError;

use crate::{Database, Error, Result};

/// How far ahead a limit is logged, so that few commits carry one.
const HEADROOM: u64 = 256;
const FIRST_OID: u64 = 16384;
/// The upper half is left to objects that the database does not store.
const OID_LIMIT: u64 = 1 << 31;
const LIMIT_VERSION: u8 = 1;

pub(crate) struct Counter {
    key: Vec<u8>,
    next: AtomicU64,
    logged_limit: AtomicU64,
}

impl Counter {
    fn new(key: Vec<u8>, first: u64) -> Self {
        Self { key, next: AtomicU64::new(first), logged_limit: AtomicU64::new(first) }
    }

    fn resume(&self, database: &Database) -> Result<()> {
        if let Some(stored) = database.get(&database.snapshot()?, &self.key)? {
            let limit = stored.strip_prefix(&[LIMIT_VERSION]).and_then(|limit| limit.try_into().ok());
            let limit = limit.ok_or(BucketError::from(FormatError::Damaged { what: "a counter" }))?;
            self.next.store(u64::from_le_bytes(limit), Ordering::Relaxed);
            self.logged_limit.store(u64::from_le_bytes(limit), Ordering::Relaxed);
        }
        Ok(())
    }

    pub fn allocate(&self, count: u64) -> u64 {
        self.next.fetch_add(count, Ordering::Relaxed)
    }

    /// Adds a new limit to the record if one is due. Only for the commit's critical section.
    pub fn cover(&self, record: &mut RecordBuilder) {
        let next = self.next.load(Ordering::Relaxed);
        if next > self.logged_limit.load(Ordering::Relaxed) {
            self.logged_limit.store(next + HEADROOM, Ordering::Relaxed);
            push_limit(record, &self.key, next + HEADROOM);
        }
    }
}

pub(crate) fn push_limit(record: &mut RecordBuilder, key: &[u8], limit: u64) {
    record.push(Item::Put { key, value: &[&[LIMIT_VERSION][..], &limit.to_le_bytes()].concat() });
}

pub(crate) fn row_ids_key(table: StorageId) -> Vec<u8> {
    key::join(StorageId::COUNTERS, &[&b"r"[..], &key::prefix(table)].concat())
}

pub(crate) struct Counters {
    storages: Counter,
    oids: Counter,
    row_ids: Mutex<HashMap<StorageId, Arc<Counter>>>,
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            storages: Counter::new(key::join(StorageId::COUNTERS, b"s"), StorageId::FIRST_USER.0),
            oids: Counter::new(key::join(StorageId::COUNTERS, b"o"), FIRST_OID),
            row_ids: Mutex::default(),
        }
    }
}

impl Counters {
    pub fn resume(&self, database: &Database) -> Result<()> {
        self.oids.resume(database)?;
        self.storages.resume(database)
    }

    pub fn allocate_storage(&self) -> StorageId {
        StorageId(self.storages.allocate(1))
    }

    pub fn allocate_oid(&self) -> Result<u32> {
        match self.oids.allocate(1) {
            oid @ ..OID_LIMIT => Ok(oid as u32),
            _ => Err(Error::LimitExceeded("the database has run out of OIDs")),
        }
    }

    pub fn cover(&self, record: &mut RecordBuilder) {
        self.storages.cover(record);
        self.oids.cover(record);
    }

    pub fn forget(&self, table: StorageId) {
        self.row_ids.lock().remove(&table);
    }
}

impl Database {
    pub(crate) fn row_id_counter(&self, table: StorageId) -> Result<Arc<Counter>> {
        if let Some(counter) = self.counters.row_ids.lock().get(&table) {
            return Ok(counter.clone());
        }
        let counter = Counter::new(row_ids_key(table), 1);
        counter.resume(self)?;
        Ok(self.counters.row_ids.lock().entry(table).or_insert(Arc::new(counter)).clone())
    }
}
