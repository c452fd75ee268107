//! What the parts of the executor keep for each open database, and for each session.

use std::cell::RefCell;
use std::sync::atomic::{AtomicI64, Ordering};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::{functions, modify, routine, statistics, store};

/// Shared by all the sessions of one database.
#[derive(Default)]
pub struct DatabaseState {
    pub catalog: store::Shared,
    pub statistics: statistics::Statistics,
    last_transaction_id: AtomicI64,
}

impl DatabaseState {
    /// Tarn needs no transaction ids, so they are made only when asked for. Starting from the clock keeps them rising
    /// across restarts without logging them.
    pub fn allocate_transaction_id(&self, wall_us: i64) -> i64 {
        self.last_transaction_id.fetch_max(wall_us, Ordering::Relaxed);
        self.last_transaction_id.fetch_add(1, Ordering::Relaxed) + 1
    }
}

#[derive(Default)]
pub struct SessionState {
    pub catalog: store::Overlay,
    pub deferred: modify::Deferred,
    pub routines: routine::Cache,
    pub sequences: functions::SequenceValues,
    /// Present after `setseed`.
    seeded: RefCell<Option<Xoshiro256PlusPlus>>,
}

impl SessionState {
    pub fn random_bits(&self) -> u64 {
        self.seeded.borrow_mut().as_mut().map_or_else(rand::random, RngExt::random)
    }

    pub fn seed(&self, seed: u64) {
        self.seeded.replace(Some(Xoshiro256PlusPlus::seed_from_u64(seed)));
    }
}
