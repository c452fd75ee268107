//! Reads the rows that have some ids, in order: by a scan where they lie close, and else several at a time.

use std::collections::VecDeque;
use std::ops::Bound;

use bytes::Bytes;
use tarn_format::{Direction, RowId, StorageId, key};
use tarn_sql::catalog::Relation;
use tarn_txn::{Cursor, PREFETCH_KEYS, View};
use tarn_types::Result;

use super::row_id;
use crate::context::check;

/// A scan is worth it for one row in this many.
const DENSE: u64 = 3;

pub struct Fetcher<I> {
    storage: StorageId,
    ids: I,
    batch: VecDeque<u64>,
    /// While ids are dense: on a row, and past none that is still wanted.
    cursor: Option<Cursor>,
    row: Bytes,
}

impl<I: Iterator<Item = u64>> Fetcher<I> {
    pub fn new(storage: StorageId, ids: I) -> Self {
        Self { storage, ids, batch: VecDeque::new(), cursor: None, row: Bytes::new() }
    }

    fn refill(&mut self, view: &View) -> Result<()> {
        let storage = self.storage;
        self.batch.extend(self.ids.by_ref().take(PREFETCH_KEYS));
        let (Some(&first), Some(&last)) = (self.batch.front(), self.batch.back()) else { return Ok(()) };
        let reached = self.cursor.as_ref().map_or(Ok(first), |cursor| row_id(cursor.key()).map(|id| id.0))?;
        if self.batch.len() < PREFETCH_KEYS || last.saturating_sub(reached) > DENSE * PREFETCH_KEYS as u64 {
            self.cursor = None;
            view.prefetch(self.batch.iter().map(|id| key::row(storage, RowId(*id))))?;
        } else if self.cursor.is_none() {
            let start = key::row(storage, RowId(first));
            let mut cursor = view.scan(storage, Bound::Included(&start), Bound::Unbounded, Direction::Forward);
            self.cursor = cursor.advance()?.then_some(cursor);
        }
        Ok(())
    }

    /// Skips the ids of rows that do not exist.
    pub fn next(&mut self, view: &View) -> Result<Option<(RowId, &[u8])>> {
        loop {
            check()?;
            if self.batch.is_empty() {
                self.refill(view)?;
            }
            let Some(id) = self.batch.pop_front().map(RowId) else { return Ok(None) };
            let key = key::row(self.storage, id);
            while let Some(cursor) = self.cursor.as_mut().filter(|cursor| cursor.key() < &key[..]) {
                if !cursor.advance()? {
                    self.cursor = None;
                }
            }
            match self.cursor.as_ref().map(|cursor| cursor.key() == key) {
                Some(true) => return Ok(self.cursor.as_ref().map(|cursor| (id, cursor.value()))),
                None if let Some(row) = view.get(&key)? => {
                    self.row = row;
                    return Ok(Some((id, &self.row)));
                }
                _ => {}
            }
        }
    }
}

/// Gives the stored form of each row, or of each that has one of some ascending ids.
pub fn each_stored(
    view: &View,
    table: &Relation,
    ids: Option<&mut dyn Iterator<Item = u64>>,
    visit: &mut dyn FnMut(RowId, &[u8]) -> Result<()>,
) -> Result<()> {
    if let Some(mut rows) = ids.map(|ids| Fetcher::new(table.storage, ids)) {
        while let Some((id, bytes)) = rows.next(view)? {
            visit(id, bytes)?;
        }
        return Ok(());
    }
    let mut cursor = view.scan_all(table.storage);
    while let Some((key, bytes)) = cursor.next()? {
        visit(row_id(key)?, bytes)?;
    }
    Ok(())
}
