//! Merges the layers that hold a range's keys into one ordered stream.

use std::cell::RefCell;
use std::rc::Rc;

use smallvec::SmallVec;
use tarn_format::{Direction, StorageId};
use tarn_platform::fiber;

use crate::committed::{CommittedScan, DeltaScan};
use crate::runs::RunScan;
use crate::span::{Batch, Rank, Span, scan_order};
use crate::writes::{MemoryScan, MemoryTable};
use crate::{Result, View, is_temporary};

/// The transaction's own writes rank from here up, above every commit.
const OWN_RANK: Rank = 1 << 127;
/// Batches start small, for scans that want one row, and grow for those that go on.
const FIRST_BATCH_ENTRIES: usize = 4;
const LARGEST_BATCH_ENTRIES: usize = 256;

/// A key, and its value unless it was deleted.
pub type Written<'a> = (&'a [u8], Option<&'a [u8]>);

/// A scan of one view. It stays valid while the transaction writes, and checks for interrupts as it goes.
pub struct Cursor {
    view: View,
    direction: Direction,
    /// In the order in which the scan reaches them.
    layers: SmallVec<[Layer; 1]>,
    opened: usize,
    /// The opened layers that have entries left, by their next key and then by falling rank.
    order: SmallVec<[usize; 4]>,
}

struct Layer {
    source: Source,
    remaining: Span,
    batch: Batch,
    position: usize,
    batch_entries: usize,
}

enum Source {
    Memory { table: Rc<RefCell<MemoryTable>>, limit: u32, rank: Rank },
    Run(RunScan),
    Committed(CommittedScan),
    Delta(DeltaScan),
}

impl Cursor {
    pub(crate) fn new(view: &View, storage: StorageId, span: Span, direction: Direction) -> Self {
        Self::over(view, storage, span, direction, true)
    }

    pub(crate) fn over(view: &View, storage: StorageId, span: Span, direction: Direction, reads_base: bool) -> Self {
        let mut cursor =
            Self { view: view.clone(), direction, layers: SmallVec::new(), opened: 0, order: SmallVec::new() };
        if span.is_empty() {
            return cursor;
        }
        let state = &view.transaction.0;
        let mut add = |source, remaining| {
            cursor.layers.push(Layer {
                source,
                remaining,
                batch: Batch::default(),
                position: 0,
                batch_entries: FIRST_BATCH_ENTRIES,
            });
        };
        let mut runs = Vec::new();
        if let Some(own) = state.writes.borrow().storage(storage) {
            add(Source::Memory { table: own.memory.clone(), limit: view.command, rank: Rank::MAX }, span.clone());
            let overlapping = own.runs.iter().zip(OWN_RANK..).filter(|(own, _)| own.run.span.overlaps(&span));
            runs.extend(overlapping.map(|(own, rank)| (own.run.clone(), view.command.min(own.void_from), rank)));
        }
        if is_temporary(storage) {
            if let Some(table) = state.session.temporary.borrow().table(storage) {
                add(Source::Memory { table: table.clone(), limit: u32::MAX, rank: 0 }, span.clone());
            }
        } else if !view.transaction.is_private(storage) {
            let scan = CommittedScan::new(view.transaction.database(), &view.snapshot, storage, &span);
            if reads_base {
                runs.extend(scan.runs().map(|(run, rank)| (run, u32::MAX, rank)));
                add(Source::Committed(scan), span.clone());
            } else {
                let scan = DeltaScan::new(scan, &view.snapshot);
                runs.extend(scan.runs().map(|(run, rank)| (run, u32::MAX, rank)));
                add(Source::Delta(scan), span.clone());
            }
        }
        for (run, limit, rank) in runs {
            let shared = run.span.intersection(&span);
            add(Source::Run(RunScan::new(run, &shared, limit, rank)), shared);
        }
        cursor
            .layers
            .sort_unstable_by(|left, right| scan_order(left.edge(direction), right.edge(direction), direction));
        cursor
    }

    /// The next key and value. They are valid until the next call.
    #[inline]
    #[expect(clippy::should_implement_trait, reason = "the items borrow from the cursor")]
    pub fn next(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        Ok(self.advance()?.then(|| (self.key(), self.value())))
    }

    /// The next key and its value, which is `None` if it was deleted.
    pub fn next_write(&mut self) -> Result<Option<Written<'_>>> {
        Ok(self.advance_to_write()?.then(|| (self.key(), self.layers[self.order[0]].value())))
    }

    /// Moves to the next entry, if there is one.
    pub fn advance(&mut self) -> Result<bool> {
        while self.advance_to_write()? {
            if self.layers[self.order[0]].value().is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[inline]
    fn advance_to_write(&mut self) -> Result<bool> {
        fiber::check()?;
        while self.order.len() > 1 && self.layers[self.order[1]].key() == self.key() {
            self.step(1)?;
        }
        if !self.order.is_empty() {
            self.step(0)?;
        }
        while self.reaches_next_layer() {
            self.opened += 1;
            self.enter(self.opened - 1)?;
        }
        Ok(!self.order.is_empty())
    }

    /// The key on which [`advance`](Self::advance) stopped.
    #[inline]
    pub fn key(&self) -> &[u8] {
        self.layers[self.order[0]].key()
    }

    #[inline]
    pub fn value(&self) -> &[u8] {
        self.layers[self.order[0]].value().expect("a cursor stops on live entries")
    }

    fn reaches_next_layer(&self) -> bool {
        self.layers.get(self.opened).is_some_and(|layer| {
            self.order.is_empty() || scan_order(layer.edge(self.direction), self.key(), self.direction).is_le()
        })
    }

    #[inline]
    fn step(&mut self, place: usize) -> Result<()> {
        let layer = &mut self.layers[self.order[place]];
        layer.position += 1;
        if self.order.len() == 1 && layer.position < layer.batch.len() {
            return Ok(());
        }
        let number = self.order.remove(place);
        self.enter(number)
    }

    /// Gives a layer its place in the order, unless it is exhausted.
    fn enter(&mut self, number: usize) -> Result<()> {
        if !self.layers[number].refill(&self.view, self.direction)? {
            return Ok(());
        }
        let layer = &self.layers[number];
        let place = self.order.partition_point(|other| {
            let other = &self.layers[*other];
            scan_order(other.key(), layer.key(), self.direction).then_with(|| layer.rank().cmp(&other.rank())).is_lt()
        });
        self.order.insert(place, number);
        Ok(())
    }
}

impl Layer {
    /// Whether there is an entry at `position`, after fetching more if need be.
    fn refill(&mut self, view: &View, direction: Direction) -> Result<bool> {
        while self.position == self.batch.len() {
            self.position = 0;
            if self.remaining.is_empty() {
                self.batch = Batch::default();
                return Ok(false);
            }
            fiber::check()?;
            self.batch.clear();
            let (batch, remaining, max_entries) = (&mut self.batch, &mut self.remaining, self.batch_entries);
            match &mut self.source {
                Source::Memory { table, limit, rank } => {
                    table.borrow().fill(
                        batch,
                        remaining,
                        direction,
                        MemoryScan { limit: *limit, rank: *rank, max_entries },
                    );
                }
                Source::Run(scan) => scan.fill(batch, remaining, direction)?,
                Source::Delta(scan) => scan.fill(&view.snapshot, batch, remaining, max_entries)?,
                Source::Committed(scan) => {
                    let covered = scan.fill(
                        view.transaction.database(),
                        &view.snapshot,
                        batch,
                        remaining,
                        direction,
                        max_entries,
                    )?;
                    remaining.advance_over(&covered, direction);
                    if view.tracks_reads {
                        view.transaction.note_read(covered);
                    }
                }
            }
            self.batch_entries = LARGEST_BATCH_ENTRIES.min(4 * max_entries);
        }
        Ok(true)
    }

    /// A key that the scan passes no later than the layer's first.
    fn edge(&self, direction: Direction) -> &[u8] {
        if direction == Direction::Forward { &self.remaining.start } else { &self.remaining.end }
    }

    #[inline]
    fn key(&self) -> &[u8] {
        self.batch.key(self.position)
    }

    #[inline]
    fn value(&self) -> Option<&[u8]> {
        self.batch.value(self.position)
    }

    fn rank(&self) -> Rank {
        self.batch.rank(self.position)
    }
}
