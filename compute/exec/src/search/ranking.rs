//! Gives the rows of an index in the order of their bounds, reading a block only when its own bound comes up.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;

use bytes::Bytes;
use foldhash::HashSet;
use tarn_format::{RowId, StorageId, key};
use tarn_geometry::globe;
use tarn_platform::memory::Reservation;
use tarn_search::boxes::{self, Bounds};
use tarn_search::postings::{Detail, Impact, Lists, Need};
use tarn_search::vectors::{self, Effort};
use tarn_search::{DIRECTORY, block_key};
use tarn_sql::catalog::{Index, IndexMethod, Relation, Structure, Surface};
use tarn_sql::plan::{Ranked, Score};
use tarn_txn::{PREFETCH_KEYS, View};
use tarn_types::search::RankCeiling;
use tarn_types::{Result, Value};

use super::items::{self, Terms};
use super::layout::read_block;
use super::{Candidates, Contents, segment};
use crate::context::{Context, check};
use crate::eval::Frame;
use crate::session::exhausted;

/// Among no more vectors than this, the nearest are found exactly.
const FEW_VECTORS: u64 = 512;
/// The work for each window grows with the square of a query's terms.
const MAX_SCORED_TERMS: usize = 64;
const DEFAULT_EF_SEARCH: f32 = 40.0;
const DEFAULT_LISTS: f32 = 100.0;

/// An integer that orders as SQL orders numbers, with NaN last but for NULL.
pub fn order_of(number: Option<f64>) -> u64 {
    match number.map(|number| number + 0.0) {
        None => u64::MAX,
        Some(number) if number.is_nan() => u64::MAX - 1,
        Some(number) if number < 0.0 => !number.to_bits(),
        Some(number) => number.to_bits() | 1 << 63,
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Lead {
    bound: u64,
    is_block: bool,
    /// A row's id, or a block's number.
    number: u64,
    /// `None` for a marked row.
    segment: Option<u32>,
}

type Scorer = Box<dyn Fn(&[Option<Impact>]) -> f64>;

/// With something for each segment.
enum Source {
    Vectors(Vec<vectors::Search<Bytes>>),
    Boxes { from: Bounds, unit: f64 },
    Words { segments: Vec<Lists>, need: Need, scorer: Scorer },
}

pub struct Leads {
    contents: Rc<Contents>,
    table: StorageId,
    column: usize,
    source: Source,
    heap: BinaryHeap<Reverse<Lead>>,
    prefetched: HashSet<Lead>,
    /// How many rows the search has left behind, and how many the bounds of lists of vectors are good for.
    passed: u64,
    depth: u64,
    memory: Reservation,
}

impl Leads {
    /// `None` if the index is of no help with these operands.
    pub fn new(
        cx: &Context,
        frame: &Frame,
        table: &Relation,
        path: &Ranked,
        operands: &[Value],
        allowed: &Candidates,
    ) -> Result<Option<Leads>> {
        let (view, index, column) = (frame.view(), &table.indexes[path.index], path.column);
        let (contents, mut memory) = (Contents::of(cx, view, &frame.memo, table, index)?, Reservation::default());
        let directory_keys = || contents.segments().map(|segment| contents.block_key(segment, column, DIRECTORY));
        let directories = || {
            view.prefetch(directory_keys())?;
            directory_keys().map(|key| read_block(view, &key)).collect::<Result<Vec<_>>>()
        };
        let (source, bounds): (_, Vec<Vec<f64>>) = match index.structure(column, cx) {
            _ if operands.iter().any(Value::is_null) => return Ok(None),
            Some(Structure::Vectors(_)) => {
                if allowed.as_ref().is_some_and(|rows| rows.len() <= FEW_VECTORS) {
                    return Ok(None);
                }
                let (query, effort) = (segment::elements(&operands[0]), effort(cx, index));
                let searches =
                    directories()?.into_iter().map(|directory| vectors::Search::new(directory, &query, effort));
                let Some(searches) = searches.collect::<Result<Option<Vec<_>>>>()? else { return Ok(None) };
                let bounds = searches.iter().map(|search| search.blocks(vectors::FIRST_DEPTH)).collect();
                (Source::Vectors(searches), bounds)
            }
            Some(Structure::Boxes(surface)) => {
                let Some(from) = segment::bounds(&operands[0].as_shape().figure, surface) else { return Ok(None) };
                let unit = if surface == Surface::Globe { globe::RADIUS } else { 1.0 };
                let of =
                    |directory: &Bytes| boxes::blocks(directory, &from).into_iter().map(|far| far * unit).collect();
                (Source::Boxes { from, unit }, directories()?.iter().map(of).collect())
            }
            Some(Structure::Lists(_)) | None => {
                let Some((mut terms, scorer)) = scorer(cx, frame, path.score, operands)? else { return Ok(None) };
                let need = items::need_of_query(operands[0].as_tsquery(), &mut terms);
                if !need.is_selective() || terms.len() > MAX_SCORED_TERMS {
                    return Ok(None);
                }
                let mut segments = contents.lists(view, (column, Detail::Impact), &terms, &mut memory)?;
                let peaks =
                    |lists: &mut Lists| (0..lists.select(&need)).map(|window| -lists.peak(window, &scorer)).collect();
                let bounds = segments.iter_mut().map(peaks).collect();
                (Source::Words { segments, need, scorer }, bounds)
            }
        };
        let marked = contents.marked.iter().map(|number| Lead { bound: 0, is_block: false, number, segment: None });
        let blocks = bounds.into_iter().zip(0..).flat_map(|(bounds, segment)| {
            let lead = move |(bound, number)| Lead {
                bound: order_of(Some(bound)),
                is_block: true,
                number,
                segment: Some(segment),
            };
            bounds.into_iter().zip(0..).map(lead)
        });
        memory.grow(contents.marked.len() as usize * size_of::<Lead>()).map_err(exhausted)?;
        let heap = marked.chain(blocks).map(Reverse).collect();
        let (prefetched, passed, depth) = (HashSet::default(), 0, vectors::FIRST_DEPTH);
        Ok(Some(Leads { contents, table: table.storage, column, source, heap, prefetched, passed, depth, memory }))
    }

    /// Leaves a row behind: one that was returned, or is not wanted. A search that goes deeper has to look wider too.
    pub fn pass(&mut self) {
        self.passed += 1;
        let (Source::Vectors(searches), true) = (&self.source, self.passed > self.depth) else { return };
        self.depth *= 2;
        let bounds: Vec<_> = searches.iter().map(|search| search.blocks(self.depth)).collect();
        let renewed = |Reverse(lead): Reverse<Lead>| match lead.segment.filter(|_| lead.is_block) {
            Some(segment) => Lead { bound: order_of(Some(bounds[segment as usize][lead.number as usize])), ..lead },
            None => lead,
        };
        self.heap = std::mem::take(&mut self.heap).into_iter().map(renewed).map(Reverse).collect();
    }

    /// Whether every row that matters is among the leads. Otherwise those without a distance are not.
    pub fn is_complete(&self) -> bool {
        matches!(self.source, Source::Words { .. })
    }

    /// The next row whose bound is below `limit`.
    pub fn next(&mut self, view: &View, limit: u64, allowed: &Candidates) -> Result<Option<RowId>> {
        while let Some(&Reverse(lead)) = self.heap.peek().filter(|best| best.0.bound < limit) {
            check()?;
            self.heap.pop();
            if !self.is_wanted(&lead, allowed) {
                self.pass();
                continue;
            }
            let key = self.key(&lead);
            if key.as_ref().is_some_and(|key| !view.is_cached(key)) && !self.prefetched.remove(&lead) {
                self.prefetch(view, lead, allowed)?;
            }
            if !lead.is_block {
                return Ok(Some(RowId(lead.number)));
            }
            self.open(lead, &key.map_or(Ok(Bytes::new()), |key| read_block(view, &key))?)?;
        }
        Ok(None)
    }

    fn is_wanted(&self, lead: &Lead, allowed: &Candidates) -> bool {
        lead.is_block
            || allowed.as_ref().is_none_or(|rows| rows.contains(lead.number))
                && lead.segment.is_none_or(|segment| self.contents.is_current(segment as usize, lead.number))
    }

    /// `None` for a block that has been read already.
    fn key(&self, lead: &Lead) -> Option<Vec<u8>> {
        match lead.segment.filter(|_| lead.is_block) {
            None => Some(key::row(self.table, RowId(lead.number)).to_vec()),
            Some(_) if self.is_complete() => None,
            Some(segment) => {
                Some(self.contents.block_key(segment as usize, self.column, &block_key(lead.number as usize)))
            }
        }
    }

    /// Has the bucket asked for this lead and for the next few all at once.
    fn prefetch(&mut self, view: &View, first: Lead, allowed: &Candidates) -> Result<()> {
        let mut next = Vec::new();
        while next.len() < PREFETCH_KEYS - 1
            && let Some(Reverse(lead)) = self.heap.pop()
        {
            next.extend(self.is_wanted(&lead, allowed).then_some(lead));
        }
        self.heap.extend(next.iter().copied().map(Reverse));
        next.retain(|lead| self.prefetched.insert(*lead));
        Ok(view.prefetch([first].iter().chain(&next).filter_map(|lead| self.key(lead)))?)
    }

    fn open(&mut self, block: Lead, bytes: &[u8]) -> Result<()> {
        let (segment, number) = (block.segment.unwrap_or_default() as usize, block.number as usize);
        let (heap, rows) =
            (&mut self.heap, self.contents.manifest.segments.iter().map(|one| one.live_rows).sum::<u64>());
        let (capacity, is_exact) = (heap.capacity(), rows <= FEW_VECTORS);
        let mut push = |bound: f64, number| {
            heap.push(Reverse(Lead { bound: order_of(Some(bound)), is_block: false, number, ..block }))
        };
        match &mut self.source {
            Source::Vectors(searches) => searches[segment].rows(number, bytes, &mut |bound, row| {
                push(if is_exact { f64::NEG_INFINITY } else { bound }, row);
            })?,
            Source::Boxes { from, unit } => boxes::rows(bytes, from, &mut |distance, row| push(distance * *unit, row)),
            Source::Words { segments, need, scorer } => {
                segments[segment].scored_rows(number, need, scorer, &mut |score, row| push(-score, row));
            }
        }
        self.memory.grow((self.heap.capacity() - capacity) * size_of::<Lead>()).map_err(exhausted)
    }
}

/// pgvector's settings, as what they mean here.
fn effort(cx: &Context, index: &Index) -> Effort {
    let setting = |name| cx.session.setting(name).and_then(|value| value.parse::<f32>().ok()).unwrap_or(1.0);
    if index.method == IndexMethod::Hnsw {
        return Effort { factor: (setting("hnsw.ef_search") / DEFAULT_EF_SEARCH).powf(0.25), least_share: 0.0 };
    }
    let lists = index.options.iter().find(|option| option.0 == "lists").and_then(|option| option.1.parse().ok());
    let least_share = ((setting("ivfflat.probes") - 1.0) / (lists.unwrap_or(DEFAULT_LISTS) - 1.0).max(1.0)).min(1.0);
    Effort { factor: 1.0 + 2.0 * least_share.sqrt(), least_share }
}

/// The terms that a score is of, and the most that it can be. The operands begin with the query that rows must match.
fn scorer(cx: &Context, frame: &Frame, score: Score, operands: &[Value]) -> Result<Option<(Terms, Scorer)>> {
    if score == Score::Bm25 {
        let bm25 = super::bm25(cx, frame, operands[2].as_oid(), &operands[1])?;
        let terms = bm25.terms.iter().map(items::lexeme).collect();
        return Ok(Some((terms, Box::new(move |impacts| bm25.of_impacts(impacts.iter().copied())))));
    }
    Ok(RankCeiling::new(operands[1].as_tsquery()).filter(|ceiling| !ceiling.terms.is_empty()).map(|ceiling| {
        let terms = ceiling.terms.iter().map(items::lexeme).collect();
        (terms, Box::new(move |impacts: &[_]| ceiling.of_impacts(&impacts[..ceiling.terms.len()]).into()) as Scorer)
    }))
}
