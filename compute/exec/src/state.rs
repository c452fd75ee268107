//! What the parts of the executor keep for each open database, and for each session.

use std::cell::RefCell;
use std::sync::atomic::{AtomicI64, Ordering};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tarn_types::Oid;

use crate::{expiry, functions, incremental, modify, routine, search, statistics, store};

/// Shared by all the sessions of one database.
#[derive(Default)]
pub struct DatabaseState {
    pub catalog: store::Shared,
    pub statistics: statistics::Statistics,
    pub moved_rows: modify::MovedRows,
    pub expiry: expiry::Expiry,
    pub graphs: search::edges::Uses,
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
    pub marked: search::Marked,
    pub incremental: incremental::Pending,
    pub routines: routine::Cache,
    pub sequences: functions::SequenceValues,
    /// The tables of the statements that are under way, which a routine that they call may not redefine.
    in_use: RefCell<Vec<Oid>>,
    /// Present after `setseed`.
    seeded: RefCell<Option<Xoshiro256PlusPlus>>,
}

/// Keeps tables in use until it is dropped.
pub struct TablesInUse<'s>(&'s SessionState, usize);

impl Drop for TablesInUse<'_> {
    fn drop(&mut self) {
        self.0.in_use.borrow_mut().truncate(self.1);
    }
}

impl SessionState {
    pub fn use_tables(&self, tables: impl Iterator<Item = Oid>) -> TablesInUse<'_> {
        let mut in_use = self.in_use.borrow_mut();
        let guard = TablesInUse(self, in_use.len());
        in_use.extend(tables);
        guard
    }

    pub fn is_in_use(&self, table: Oid) -> bool {
        self.in_use.borrow().contains(&table)
    }

    pub fn random_bits(&self) -> u64 {
        self.seeded.borrow_mut().as_mut().map_or_else(rand::random, RngExt::random)
    }

    pub fn is_seeded(&self) -> bool {
        self.seeded.borrow().is_some()
    }

    pub fn seed(&self, seed: u64) {
        self.seeded.replace(Some(Xoshiro256PlusPlus::seed_from_u64(seed)));
    }
}
