//! A stable sort of any number of rows: sorted runs in a file, merged as they are read.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::path::PathBuf;

use tarn_platform::fiber;
use tarn_platform::memory::Reservation;
use tarn_sql::query::SortKey;
use tarn_types::{Result, Value};

use super::file::{BLOCK_BYTES, Block, BlockFile, Extent};
use super::row_bytes;
use crate::context::check;
use crate::session::{Session, exhausted};

/// Each run that is being merged holds one block in memory.
const MAX_MERGED_RUNS: usize = 128;

#[derive(Clone, Copy, Default)]
pub struct Direction {
    pub descending: bool,
    pub nulls_first: bool,
}

impl From<&SortKey> for Direction {
    fn from(key: &SortKey) -> Self {
        Self { descending: key.descending, nulls_first: key.nulls_first }
    }
}

impl Direction {
    #[inline]
    pub fn compare(self, a: &Value, b: &Value) -> Ordering {
        let is_reversed = if a.is_null() || b.is_null() { self.nulls_first } else { self.descending };
        if is_reversed { b.cmp(a) } else { a.cmp(b) }
    }
}

/// Compares the leading values of two rows.
#[inline]
pub fn compare_keys(directions: &[Direction], a: &[Value], b: &[Value]) -> Ordering {
    let mut orders = directions.iter().zip(a.iter().zip(b)).map(|(direction, (a, b))| direction.compare(a, b));
    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

/// Sorts rows by their leading values. Push them all, call `finish`, and then `pop`.
pub struct Sorter {
    directions: Vec<Direction>,
    /// Only this many of the first rows will be read.
    bound: usize,
    budget_bytes: usize,
    folder: PathBuf,
    rows: Block,
    memory: Reservation,
    /// The first `bound` of `rows` are sorted, so a row that does not come before the last of them is not needed.
    is_cut: bool,
    file: Option<BlockFile>,
    runs: Vec<Run>,
    /// The runs being merged, by their next row, the earliest last.
    order: Vec<usize>,
}

#[derive(Default)]
struct Run {
    extents: VecDeque<Extent>,
    /// In reverse.
    block: Block,
}

impl Drop for Sorter {
    fn drop(&mut self) {
        fiber::drop_each(self.rows.drain(..));
    }
}

impl Sorter {
    pub fn new(session: &Session, directions: Vec<Direction>, bound: Option<usize>) -> Self {
        Self {
            directions,
            bound: bound.unwrap_or(usize::MAX).max(1),
            budget_bytes: session.work_memory_bytes(),
            folder: session.temp_dir().to_owned(),
            rows: Vec::new(),
            memory: Reservation::default(),
            is_cut: false,
            file: None,
            runs: Vec::new(),
            order: Vec::new(),
        }
    }

    #[must_use]
    pub fn with_budget(mut self, budget_bytes: usize) -> Self {
        self.budget_bytes = budget_bytes;
        self
    }

    /// Whether a row with these keys could be among those that are read.
    #[inline]
    pub fn wants(&self, keys: &[Value]) -> bool {
        !self.is_cut || compare_keys(&self.directions, keys, &self.rows[self.bound - 1]).is_lt()
    }

    pub fn push(&mut self, row: Vec<Value>) -> Result<()> {
        self.memory.grow(row_bytes(&row)).map_err(exhausted)?;
        self.rows.push(row);
        if self.rows.len() / 2 >= self.bound.max(32) {
            self.sort();
            self.is_cut = true;
            self.memory.shrink(self.memory.bytes() - self.rows.iter().map(|row| row_bytes(row)).sum::<usize>());
        }
        if self.memory.bytes() > self.budget_bytes || self.memory.should_spill() { self.spill() } else { Ok(()) }
    }

    fn sort(&mut self) {
        self.rows.sort_by(|a, b| {
            fiber::pause();
            compare_keys(&self.directions, a, b)
        });
        fiber::drop_each(self.rows.drain(self.bound.min(self.rows.len())..));
    }

    fn spill(&mut self) -> Result<()> {
        self.sort();
        let mut rows = std::mem::take(&mut self.rows).into_iter();
        let run = self.write_run(|_| Ok(rows.next()))?;
        self.runs.push(run);
        (self.memory, self.is_cut) = (Reservation::default(), false);
        Ok(())
    }

    fn write_run(&mut self, mut next: impl FnMut(&mut Self) -> Result<Option<Vec<Value>>>) -> Result<Run> {
        let mut run = Run::default();
        loop {
            let mut bytes = 0;
            while bytes < BLOCK_BYTES
                && let Some(row) = next(self)?
            {
                bytes += row_bytes(&row);
                run.block.push(row);
            }
            if run.block.is_empty() {
                return Ok(Run { extents: run.extents, block: Vec::new() });
            }
            fiber::pause_now();
            check()?;
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(BlockFile::new(&self.folder)?),
            };
            run.block.reverse();
            run.extents.push_back(file.write(&run.block)?);
            run.block.clear();
        }
    }

    pub fn finish(&mut self) -> Result<()> {
        if self.runs.is_empty() {
            self.sort();
            self.rows.reverse();
            return Ok(());
        }
        self.spill()?;
        while self.runs.len() > MAX_MERGED_RUNS {
            let (count, mut merged) = (self.runs.len(), Vec::new());
            for first in (0..count).step_by(MAX_MERGED_RUNS) {
                (first..count.min(first + MAX_MERGED_RUNS)).try_for_each(|run| self.enter(run))?;
                merged.push(self.write_run(Self::pop)?);
            }
            self.runs = merged;
        }
        (0..self.runs.len()).try_for_each(|run| self.enter(run))
    }

    #[inline]
    pub fn pop(&mut self) -> Result<Option<Vec<Value>>> {
        let Some(run) = self.order.pop() else { return Ok(self.rows.pop()) };
        let row = self.runs[run].block.pop();
        self.enter(run)?;
        Ok(row)
    }

    /// Gives a run its place in the merge, unless it is used up.
    fn enter(&mut self, number: usize) -> Result<()> {
        let run = &mut self.runs[number];
        if let (true, Some(file)) = (run.block.is_empty(), &self.file) {
            run.block = run.extents.pop_front().map(|extent| file.read(extent)).transpose()?.unwrap_or_default();
        }
        let Some(row) = self.runs[number].block.last() else { return Ok(()) };
        let is_later = |other: &usize| {
            let block = &self.runs[*other].block;
            compare_keys(&self.directions, &block[block.len() - 1], row).then(other.cmp(&number)).is_gt()
        };
        let place = self.order.partition_point(is_later);
        self.order.insert(place, number);
        Ok(())
    }
}
