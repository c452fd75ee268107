//! How much a database stores: its newest base, and the log after that.

use std::collections::VecDeque;

use tarn_format::{DatabaseId, Lsn};

use crate::{Database, Environment};

/// Small commits are counted together, up to this size.
const STRETCH_BYTES: u64 = 16 << 10;

/// The last LSN and the size of each stretch of the log that may not be in a base yet.
#[derive(Default)]
pub(crate) struct Unfolded(VecDeque<(Lsn, u64)>);

impl Unfolded {
    pub fn add(&mut self, lsn: Lsn, bytes: u64, database: &Database) {
        match self.0.back_mut() {
            Some(last) if last.1 < STRETCH_BYTES => *last = (lsn, last.1 + bytes),
            _ => {
                self.forget_through(database.generation.load().lsn);
                self.0.push_back((lsn, bytes));
            }
        }
    }

    pub fn forget_through(&mut self, folded: Lsn) {
        self.0.drain(..self.0.partition_point(|(lsn, _)| *lsn <= folded));
    }
}

impl Environment {
    /// It wakes nothing and asks the bucket nothing. `open` is the database, if it is open here.
    pub fn stored_bytes(&self, id: DatabaseId, open: Option<&Database>) -> u64 {
        let status = self.log.watch(id);
        let base = status.borrow().publication.as_ref().map(|base| (base.lsn, base.size_bytes));
        let (folded, base_bytes) = base.unwrap_or_default();
        let unfolded_bytes = open.map_or(0, |database| {
            let unfolded = &mut database.tail.lock().unfolded;
            unfolded.forget_through(folded);
            unfolded.0.iter().map(|(_, bytes)| bytes).sum()
        });
        base_bytes + unfolded_bytes
    }
}
