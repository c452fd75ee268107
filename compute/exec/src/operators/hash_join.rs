//! Joins by hashing one input. If that outgrows its memory, both inputs are split by hash into files, and each pair
//! of files is joined in turn.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use tarn_platform::fiber;
use tarn_platform::memory::Reservation;
use tarn_sql::plan::{HashJoin, JoinOutput, JoinSide};
use tarn_types::{Result, Value};

use super::{Boxed, Operator};
use crate::context::{Context, check};
use crate::eval::{Frame, eval_into, passes};
use crate::session::exhausted;
use crate::spill::{RowBuffer, row_bytes};

const PARTS: usize = 32;
/// A hash table may use this many times `work_mem`.
pub const HASH_MEMORY_FACTOR: usize = 8;
/// Splitting cannot separate equal keys, so it gives up at this depth.
const MAX_SPLITS: u32 = 3;
const END: u32 = u32::MAX;

/// Rows here are the keys followed by the side's slots.
#[derive(Default)]
struct Table {
    values: Vec<Value>,
    /// For each key, its first and its last row.
    chains: HashTable<(u32, u32)>,
    following: Vec<u32>,
    matched: Vec<bool>,
    memory: Reservation,
}

impl Drop for Table {
    fn drop(&mut self) {
        fiber::drop_each(self.values.drain(..));
    }
}

struct Part {
    build: RowBuffer,
    probe: RowBuffer,
    splits: u32,
}

enum Phase {
    Probing,
    /// Walking the build rows with the probe row's key: the next one, and whether any has matched.
    Matching(u32, bool),
    /// Walking all build rows for those that never matched.
    Leftovers(usize),
}

pub struct Join<'p> {
    plan: &'p HashJoin,
    probe: Boxed<'p>,
    build: Boxed<'p>,
    hasher: RandomState,
    table: Table,
    /// The outer values for which `table` holds the whole build side.
    seen: Option<Vec<Value>>,
    is_built: bool,
    phase: Phase,
    parts: Vec<Part>,
    /// Once split: the probe rows of the current part, and how many are done.
    stored_probe: Option<(RowBuffer, usize)>,
    row: Vec<Value>,
}

impl<'p> Join<'p> {
    pub fn new(plan: &'p HashJoin, probe: Boxed<'p>, build: Boxed<'p>) -> Self {
        let (hasher, table, parts, row) = Default::default();
        Self {
            plan,
            probe,
            build,
            hasher,
            table,
            seen: None,
            is_built: false,
            phase: Phase::Probing,
            parts,
            stored_probe: None,
            row,
        }
    }

    fn key_count(&self) -> usize {
        self.plan.build.keys.len()
    }

    fn width(&self) -> usize {
        self.key_count() + self.plan.build.slots.len()
    }

    fn insert(&mut self, row: &[Value]) {
        let (keys, width, number) = (&row[..self.key_count()], row.len(), self.table.following.len() as u32);
        let Table { values, chains, following, matched, .. } = &mut self.table;
        values.extend_from_slice(row);
        following.push(END);
        matched.push(false);
        if keys.iter().any(Value::is_null) {
            return;
        }
        let keys_of = |chain: &(u32, u32)| &values[chain.0 as usize * width..][..keys.len()];
        let entry = chains.entry(
            self.hasher.hash_one(keys),
            |chain| keys_of(chain) == keys,
            |chain| {
                fiber::pause();
                self.hasher.hash_one(keys_of(chain))
            },
        );
        let chain = entry.or_insert((number, number)).into_mut();
        if chain.1 != number {
            following[std::mem::replace(&mut chain.1, number) as usize] = number;
        }
    }

    fn part_of(&self, row: &[Value], splits: u32) -> usize {
        self.hasher.hash_one((splits, &row[..self.key_count()])) as usize % PARTS
    }

    /// Adds a build row to the table, or to the new parts once there are any.
    fn add(&mut self, row: &[Value], parts: &mut Vec<Part>, splits: u32, cx: &Context) -> Result<()> {
        if !parts.is_empty() {
            return parts[self.part_of(row, splits)].build.push(row);
        }
        self.table.memory.grow(row_bytes(row)).map_err(exhausted)?;
        self.insert(row);
        let memory = &self.table.memory;
        if (memory.bytes() > HASH_MEMORY_FACTOR * cx.session.work_memory_bytes() || memory.should_spill())
            && self.key_count() > 0
            && splits < MAX_SPLITS
        {
            let file = || RowBuffer::with_budget(cx.session, 0);
            parts.extend((0..PARTS).map(|_| Part { build: file(), probe: file(), splits: splits + 1 }));
            for row in std::mem::take(&mut self.table).values.chunks(self.width()) {
                check()?;
                parts[self.part_of(row, splits)].build.push(row)?;
            }
        }
        Ok(())
    }

    /// Reads the build side. `has_probe_row` says that the first probe row is in the frame.
    fn load(&mut self, has_probe_row: bool, cx: &Context, frame: &mut Frame<'p>) -> Result<()> {
        let (mut parts, mut row) = (Vec::new(), Vec::new());
        (self.table, self.is_built) = (Table::default(), true);
        self.build.start(cx, frame)?;
        while self.build.next(cx, frame)? {
            read_row(&self.plan.build, cx, frame, &mut row)?;
            self.add(&row, &mut parts, 0, cx)?;
        }
        if parts.is_empty() {
            return Ok(());
        }
        let mut has_row = has_probe_row;
        while has_row {
            read_row(&self.plan.probe, cx, frame, &mut row)?;
            parts[self.part_of(&row, 0)].probe.push(&row)?;
            has_row = self.probe.next(cx, frame)?;
        }
        (self.seen, self.parts, self.stored_probe) = (None, parts, Some((RowBuffer::new(cx.session), 0)));
        Ok(())
    }

    /// Makes the next part current, splitting it further if it is still too large.
    fn next_part(&mut self, cx: &Context) -> Result<bool> {
        while let Some(Part { mut build, mut probe, splits }) = self.parts.pop() {
            let mut smaller = Vec::new();
            self.table = Table::default();
            for index in 0..build.len() {
                check()?;
                self.add(build.get(index)?, &mut smaller, splits, cx)?;
            }
            if smaller.is_empty() {
                self.stored_probe = Some((probe, 0));
                return Ok(true);
            }
            for index in 0..probe.len() {
                check()?;
                let row = probe.get(index)?;
                smaller[self.part_of(row, splits)].probe.push(row)?;
            }
            self.parts.extend(smaller);
        }
        Ok(false)
    }

    /// Puts the next probe row in the frame, and its keys in `self.row`.
    fn next_probe(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        if self.stored_probe.is_none() {
            let found = self.probe.next(cx, frame)?;
            // Without a probe row, the build side is read only if its own rows are wanted.
            if !self.is_built && (found || self.plan.build.keep) {
                self.load(found, cx, frame)?;
            }
            if self.stored_probe.is_none() {
                return if found {
                    eval_into(&self.plan.probe.keys, cx, frame, &mut self.row).map(|()| true)
                } else {
                    Ok(false)
                };
            }
        }
        let Some((rows, done)) = self.stored_probe.as_mut().filter(|(rows, done)| *done < rows.len()) else {
            return Ok(false);
        };
        let (keys, values) = rows.get(*done)?.split_at(self.plan.probe.keys.len());
        frame.restore(&self.plan.probe.slots, values);
        keys.clone_into(&mut self.row);
        *done += 1;
        Ok(true)
    }

    fn restore(&self, number: usize, frame: &mut Frame) {
        frame.restore(&self.plan.build.slots, &self.table.values[number * self.width() + self.key_count()..]);
    }
}

fn read_row(side: &JoinSide, cx: &Context, frame: &mut Frame, row: &mut Vec<Value>) -> Result<()> {
    eval_into(&side.keys, cx, frame, row)?;
    frame.save(&side.slots, row);
    Ok(())
}

impl<'p> Operator<'p> for Join<'p> {
    fn start(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<()> {
        self.is_built &= frame.is_unchanged(&self.plan.depends_on, &mut self.seen);
        if self.plan.build.keep {
            self.table.matched.fill(false);
        }
        (self.phase, self.stored_probe) = (Phase::Probing, None);
        self.parts.clear();
        self.probe.start(cx, frame)
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        loop {
            check()?;
            match self.phase {
                Phase::Probing => {
                    if !self.next_probe(cx, frame)? {
                        self.phase = Phase::Leftovers(if self.plan.build.keep { 0 } else { usize::MAX });
                        continue;
                    }
                    let (keys, width) = (&self.row[..], self.width());
                    let is_same =
                        |chain: &(u32, u32)| self.table.values[chain.0 as usize * width..][..keys.len()] == *keys;
                    let first =
                        self.table.chains.find(self.hasher.hash_one(keys), is_same).map_or(END, |chain| chain.0);
                    self.phase = Phase::Matching(first, false);
                }
                Phase::Matching(END, has_matched) => {
                    self.phase = Phase::Probing;
                    if (self.plan.probe.keep || self.plan.output == JoinOutput::Unmatched) && !has_matched {
                        frame.clear(&self.plan.build.slots);
                        return Ok(true);
                    }
                }
                Phase::Matching(number, has_matched) => {
                    self.restore(number as usize, frame);
                    let matches = passes(&self.plan.condition, cx, frame)?;
                    self.phase = Phase::Matching(self.table.following[number as usize], has_matched || matches);
                    if matches && self.plan.output != JoinOutput::Pairs {
                        self.phase = Phase::Probing;
                    }
                    if matches && self.plan.output != JoinOutput::Unmatched {
                        self.table.matched[number as usize] = true;
                        return Ok(true);
                    }
                }
                Phase::Leftovers(number) if number < self.table.matched.len() => {
                    self.phase = Phase::Leftovers(number + 1);
                    if !self.table.matched[number] {
                        self.restore(number, frame);
                        frame.clear(&self.plan.probe.slots);
                        return Ok(true);
                    }
                }
                Phase::Leftovers(_) => {
                    if !self.next_part(cx)? {
                        return Ok(false);
                    }
                    self.phase = Phase::Probing;
                }
            }
        }
    }
}
