//! The keys of a search index, after its storage id.
//!
//! | Key | Value |
//! |---|---|
//! | 0 | The [`Manifest`]. An empty index may have none. |
//! | 1, row id, eight random bytes | A mark, with what the change did to the [`Totals`]. |
//! | 2, segment, 0 | The rows that the segment was built from. |
//! | 2, segment, 1 | Those of them that have changed since, and are *dead*. |
//! | 2, segment, 2, column, … | The blocks of one column's structure. |

use std::ops::Bound;

use bytes::Bytes;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use tarn_format::{Direction, RowId, StorageId, Versioned, key};
use tarn_search::damaged;
use tarn_txn::{Cursor, View};
use tarn_types::Result;

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    pub segments: Vec<Segment>,
    /// No number is used twice.
    pub next_number: u32,
    /// By column, as far as there are any.
    pub totals: Vec<Totals>,
}

impl Versioned for Manifest {
    const MAGIC: [u8; 4] = *b"SRCH";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "a search index";
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Segment {
    pub number: u32,
    pub live_rows: u64,
    pub dead_rows: u64,
    /// It is as large as one may be.
    pub is_full: bool,
}

/// Of a column's `tsvector`s.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub documents: i64,
    pub words: i64,
}

pub fn add_totals(sums: &mut Vec<Totals>, column: usize, more: Totals) {
    sums.resize(sums.len().max(column + 1), Totals::default());
    sums[column].documents += more.documents;
    sums[column].words += more.words;
}

impl Manifest {
    pub fn read(view: &View, keys: Keys) -> Result<Manifest> {
        let unseal = |bytes: Bytes| Manifest::unseal(&bytes).map_err(|cause| damaged().detail(cause));
        view.get(&keys.manifest())?.map_or_else(|| Ok(Manifest::default()), unseal)
    }
}

#[derive(Clone, Copy)]
pub struct Keys(pub StorageId);

#[derive(Clone, Copy)]
pub enum RowSet {
    Members,
    Dead,
}

impl Keys {
    pub fn manifest(self) -> Vec<u8> {
        key::join(self.0, &[0])
    }

    pub fn new_mark(self, row: RowId) -> Vec<u8> {
        [&key::prefix(self.0)[..], &[1], &row.0.to_be_bytes(), &rand::random::<[u8; 8]>()].concat()
    }

    pub fn marked_row(mark: &[u8]) -> Result<u64> {
        key::suffix(mark)[1..].first_chunk().copied().map(u64::from_be_bytes).ok_or_else(damaged)
    }

    pub fn marks(self, view: &View) -> Cursor {
        self.between(view, &key::join(self.0, &[1]), &key::join(self.0, &[2]))
    }

    /// What all the keys of a segment begin with.
    pub fn segment(self, number: u32) -> Vec<u8> {
        [&key::prefix(self.0)[..], &[2], &number.to_be_bytes()].concat()
    }

    pub fn row_set(self, segment: u32, set: RowSet) -> Vec<u8> {
        [self.segment(segment), vec![set as u8]].concat()
    }

    pub fn block(self, segment: u32, column: usize, block: &[u8]) -> Vec<u8> {
        [&self.segment(segment)[..], &[2, column as u8], block].concat()
    }

    pub fn between(self, view: &View, start: &[u8], end: &[u8]) -> Cursor {
        view.scan(self.0, Bound::Included(start), Bound::Excluded(end), Direction::Forward)
    }
}

pub fn read_block(view: &View, key: &[u8]) -> Result<Bytes> {
    view.get(key)?.ok_or_else(damaged)
}

pub fn read_rows(view: &View, key: &[u8]) -> Result<RoaringTreemap> {
    RoaringTreemap::deserialize_from(&read_block(view, key)?[..]).map_err(|_| damaged())
}

pub fn encode_rows(mut rows: RoaringTreemap) -> Vec<u8> {
    rows.optimize();
    let mut bytes = Vec::with_capacity(rows.serialized_size());
    rows.serialize_into(&mut bytes).expect("memory takes any bytes");
    bytes
}
