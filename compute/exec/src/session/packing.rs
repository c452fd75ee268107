//! Packs search indexes in the background, soon after a commit has changed their tables.
//!
//! A database has a thread for this only while it has such work. The work gives way to whoever waits for its table.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tarn_platform::fiber::Interrupt;
use tarn_platform::runtime::{self, Priority};
use tarn_txn::LockTarget;
use tarn_types::{Oid, Result, sqlstate};
use tokio::runtime::Handle;

use super::Session;
use super::worker::Place;
use crate::context::{Context, check_now};
use crate::search::{self, Merging};

/// Lets the marks of several commits gather.
const DELAY: Duration = Duration::from_millis(100);
const DELAY_AFTER_FAILURE: Duration = Duration::from_secs(10);
const LOCK_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// The tables that wait for one database's thread. `None` while it has no thread.
#[derive(Default)]
pub(super) struct Packing(Mutex<Option<BTreeSet<Oid>>>);

impl Session {
    pub(crate) fn pack_in_background(&self, tables: impl IntoIterator<Item = Oid>) {
        let (mut tables, mut waiting) = (tables.into_iter().peekable(), self.database.packing.0.lock());
        if tables.peek().is_none() || self.is_on_replica() {
            return;
        }
        if waiting.is_some() || self.place().spawn("tarn-packing", Place::pack_while_wanted) {
            waiting.get_or_insert_default().extend(tables);
        }
    }

    fn pack_indexes(&self, oid: Oid) -> Result<()> {
        let looked_at = Cell::new(Instant::now());
        let pace = || {
            if looked_at.get().elapsed() >= LOCK_CHECK_INTERVAL {
                looked_at.set(Instant::now());
                let locks = self.database.database.locks();
                let is_awaited = locks.iter().any(|lock| !lock.granted && lock.target == LockTarget::Object(oid));
                if is_awaited || self.node.is_draining() || self.database.database.check_open().is_err() {
                    bail!(LOCK_NOT_AVAILABLE, "packing gave way");
                }
            }
            check_now()
        };
        // Large merges take turns, which bounds a node's memory.
        let turn = self.node.merging.try_lock();
        let merging = if turn.is_some() { Merging::All } else { Merging::Little };
        self.in_own_transaction(|| {
            let cx = Context::new(self)?;
            let Some(table) = cx.catalog.find_relation(oid) else { return Ok(()) };
            self.restricted(table.owner, || search::pack_table(&cx, table, merging, &pace))
        })
    }
}

impl Place {
    fn pack_while_wanted(&self, handle: &Handle) {
        runtime::set_priority(Priority::Low);
        loop {
            std::thread::sleep(DELAY);
            let Some(open) = self.open_database() else { return };
            let mut waiting = open.packing.0.lock();
            let Some(tables) = waiting.take().filter(|tables| !tables.is_empty() && !open.database.is_asleep()) else {
                return;
            };
            *waiting = Some(BTreeSet::new());
            drop(waiting);
            drop(open);
            if let Err(error) = self.run(handle, move |place, interrupt| place.pack_each(interrupt, tables)) {
                self.warn("a search index was not packed", &error);
                std::thread::sleep(DELAY_AFTER_FAILURE);
            }
        }
    }

    /// One that gives way is asked for again by the next search or change.
    fn pack_each(&self, interrupt: Arc<Interrupt>, tables: BTreeSet<Oid>) -> Result<()> {
        let Some(worker) = self.open(interrupt, "packing search indexes")? else { return Ok(()) };
        let failures: Vec<_> = tables.into_iter().filter_map(|table| worker.pack_indexes(table).err()).collect();
        failures.into_iter().find(|error| error.state != sqlstate::LOCK_NOT_AVAILABLE).map_or(Ok(()), Err)
    }
}
