//! Reads a table in the order of a distance or a score.
//!
//! An index gives rows in the order of their bounds. Each is fetched and its key computed, and the best so far is returned
//! once no bound that is left could beat it.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;

use roaring::RoaringTreemap;
use tarn_format::{RowId, key};
use tarn_platform::memory::Reservation;
use tarn_sql::plan::{Ranked, Scan, Score};
use tarn_types::{Result, Value};

use super::Operator;
use super::scan::{candidates, is_readable, load};
use crate::context::{Context, check};
use crate::eval::{Frame, eval, eval_into};
use crate::search::{Candidates, Leads, order_of};
use crate::session::exhausted;
use crate::{store, table};

pub struct Ranking<'p> {
    scan: &'p Scan,
    path: &'p Ranked,
    /// Present under EXPLAIN ANALYZE.
    fetches: Option<Rc<Cell<u64>>>,
    /// Made by the first `next`.
    search: Option<Search>,
}

#[derive(Default)]
struct Search {
    leads: Option<Leads>,
    allowed: Candidates,
    /// The rows that have been fetched and not returned, by their keys.
    fetched: BinaryHeap<Reverse<(u64, RowId)>>,
    seen: Vec<u64>,
    /// There may be rows that are neither seen nor among the leads.
    has_others: bool,
    memory: Reservation,
}

impl<'p> Ranking<'p> {
    pub fn new(scan: &'p Scan, path: &'p Ranked, fetches: Option<Rc<Cell<u64>>>) -> Self {
        Self { scan, path, fetches, search: None }
    }

    fn open(&self, cx: &Context, frame: &mut Frame) -> Result<Search> {
        let (table, mut search, mut operands) = (&*self.scan.row.table, Search::default(), Vec::new());
        store::require_readable(cx, frame.view(), table)?;
        if is_readable(&self.scan.path, table, cx, frame)? {
            search.allowed = self.path.within.as_ref().map_or(Ok(None), |path| candidates(path, table, cx, frame))?;
            eval_into(&self.path.operands, cx, frame, &mut operands)?;
            search.leads = Leads::new(cx, frame, table, self.path, &operands, &search.allowed)?;
            if let (None, Some(matching)) = (&search.leads, &self.path.matching) {
                let both = [Ok(search.allowed.take()), candidates(matching, table, cx, frame)];
                search.allowed = crate::search::intersection(both.into_iter())?;
            }
        }
        search.has_others = !search.leads.as_ref().is_some_and(Leads::is_complete);
        Ok(search)
    }

    fn load(&self, id: RowId, cx: &Context, frame: &mut Frame) -> Result<bool> {
        let row = &self.scan.row;
        frame.view().get(&key::row(row.table.storage, id))?.map_or(Ok(false), |bytes| load(row, id, &bytes, cx, frame))
    }

    /// Notes the row that is in the slots.
    fn keep(&self, search: &mut Search, id: RowId, cx: &Context, frame: &mut Frame) -> Result<()> {
        self.fetches.iter().for_each(|fetches| fetches.update(|count| count + 1));
        let sign = if self.path.score == Score::Distance { 1.0 } else { -1.0 };
        let key = eval(&self.path.key, cx, frame)?.non_null().map(Value::as_float);
        search.fetched.push(Reverse((order_of(key.map(|key| sign * key)), id)));
        search.memory.grow(size_of::<[u64; 3]>()).map_err(exhausted)
    }

    fn keep_others(&self, search: &mut Search, cx: &Context, frame: &mut Frame) -> Result<()> {
        let (row, seen) = (&self.scan.row, RoaringTreemap::from_iter(search.seen.drain(..)));
        let (view, mut ids) =
            (frame.view().clone(), search.allowed.take().map(|allowed| (allowed - &seen).into_iter()));
        let ids = ids.as_mut().map(|ids| ids as &mut dyn Iterator<Item = u64>);
        table::each_stored(&view, &row.table, ids, &mut |id, bytes| match seen.contains(id.0) {
            true => Ok(()),
            false => load(row, id, bytes, cx, frame).and_then(|_| self.keep(search, id, cx, frame)),
        })
    }

    fn advance(&self, search: &mut Search, cx: &Context, frame: &mut Frame) -> Result<bool> {
        loop {
            check()?;
            let best = search.fetched.peek().map_or(u64::MAX, |best| best.0.0);
            if let Some(leads) = &mut search.leads
                && let Some(id) = leads.next(frame.view(), best, &search.allowed)?
            {
                search.seen.push(id.0);
                if self.load(id, cx, frame)? {
                    self.keep(search, id, cx, frame)?;
                }
            } else if search.has_others && best >= order_of(Some(f64::INFINITY)) {
                (search.has_others, search.leads) = (false, None);
                self.keep_others(search, cx, frame)?;
            } else {
                search.leads.iter_mut().for_each(Leads::pass);
                return search.fetched.pop().map_or(Ok(false), |Reverse((_, id))| self.load(id, cx, frame));
            }
        }
    }
}

impl<'p> Operator<'p> for Ranking<'p> {
    fn start(&mut self, _: &Context, _: &mut Frame<'p>) -> Result<()> {
        self.search = None;
        Ok(())
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        let mut search = self.search.take().map_or_else(|| self.open(cx, frame), Ok)?;
        let has_row = self.advance(&mut search, cx, frame)?;
        self.search = Some(search);
        Ok(has_row)
    }
}
