//! A search index as one view shows it.

use std::rc::Rc;

use roaring::RoaringTreemap;
use tarn_platform::memory::Reservation;
use tarn_search::damaged;
use tarn_search::postings::{Detail, Lists};
use tarn_sql::catalog::{Index, Relation};
use tarn_txn::View;
use tarn_types::Result;

use super::items::Terms;
use super::layout::{Keys, Manifest, RowSet, Totals, add_totals, read_rows};
use super::{FEW_MARKS, Memo};
use crate::Context;
use crate::session::exhausted;

pub struct Contents {
    pub(super) keys: Keys,
    /// Its totals have the marks' added.
    pub(super) manifest: Manifest,
    /// By the position of the segment.
    pub(super) dead: Vec<RoaringTreemap>,
    /// Whatever a segment says of these rows may be untrue.
    pub(super) marked: RoaringTreemap,
    pub(super) marks: u64,
}

impl Contents {
    /// Asks for the index to be packed if that is overdue, as after a crash.
    pub fn of(cx: &Context, view: &View, memo: &Memo, table: &Relation, index: &Index) -> Result<Rc<Contents>> {
        if let Some(known) = memo.with(|known| known.contents.get(&index.storage).cloned()) {
            return Ok(known);
        }
        let contents = Rc::new(Contents::read(view, Keys(index.storage))?);
        if contents.marks >= FEW_MARKS && !table.is_temporary() {
            cx.session.pack_in_background([table.oid]);
        }
        memo.with(|known| known.contents.insert(index.storage, contents.clone()));
        Ok(contents)
    }

    pub(super) fn read(view: &View, keys: Keys) -> Result<Contents> {
        let (mut manifest, mut cursor) = (Manifest::read(view, keys)?, keys.marks(view));
        let (mut marked, mut marks) = (RoaringTreemap::new(), 0);
        while let Some((mark, changes)) = cursor.next()? {
            marked.insert(Keys::marked_row(mark)?);
            marks += 1;
            let changes: Vec<Totals> = postcard::from_bytes(changes).map_err(|_| damaged())?;
            changes.into_iter().enumerate().for_each(|(column, more)| add_totals(&mut manifest.totals, column, more));
        }
        let dead_keys =
            manifest.segments.iter().map(|one| (one.dead_rows > 0).then(|| keys.row_set(one.number, RowSet::Dead)));
        view.prefetch(dead_keys.clone().flatten())?;
        let dead = dead_keys.map(|key| key.map_or_else(|| Ok(RoaringTreemap::new()), |key| read_rows(view, &key)));
        Ok(Contents { keys, dead: dead.collect::<Result<_>>()?, manifest, marked, marks })
    }

    pub(super) fn segments(&self) -> std::ops::Range<usize> {
        0..self.manifest.segments.len()
    }

    pub(super) fn is_current(&self, segment: usize, row: u64) -> bool {
        !self.dead[segment].contains(row) && !self.marked.contains(row)
    }

    pub(super) fn block_key(&self, segment: usize, column: usize, block: &[u8]) -> Vec<u8> {
        self.keys.block(self.manifest.segments[segment].number, column, block)
    }

    /// For each segment, the inverted lists of some terms.
    pub(super) fn lists(
        &self,
        view: &View,
        (column, detail): (usize, Detail),
        terms: &Terms,
        memory: &mut Reservation,
    ) -> Result<Vec<Lists>> {
        let starts = |segment| terms.iter().map(move |prefix| self.block_key(segment, column, prefix));
        view.prefetch_scans(self.segments().flat_map(starts))?;
        let read = |segment| {
            let (mut lists, end) = (Lists::new(detail, terms.len()), self.block_key(segment, column + 1, &[]));
            for (term, (prefix, start)) in terms.iter().zip(starts(segment)).enumerate() {
                let mut pages = self.keys.between(view, &start, &end);
                while let Some((_, page)) = pages.next()? {
                    let before = lists.memory_bytes();
                    let has_more = lists.read_page(term, prefix, page)?;
                    memory.grow(lists.memory_bytes() - before).map_err(exhausted)?;
                    if !has_more {
                        break;
                    }
                }
            }
            Ok(lists)
        };
        self.segments().map(read).collect()
    }
}
