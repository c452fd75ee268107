//! Rows that are kept to be read again: CTEs, the rounds of a recursion, and a trigger's transition tables.

use tarn_platform::memory::Reservation;
use tarn_sql::catalog::Attribute;
use tarn_sql::expr::Slot;
use tarn_types::{Result, Value};

use super::{Boxed, Operator};
use crate::context::{Context, check};
use crate::eval::Frame;
use crate::session::exhausted;
use crate::spill::{RowBuffer, row_bytes};

/// A CTE runs only as far as its furthest reader has got.
pub struct CteState<'p> {
    root: Boxed<'p>,
    rows: RowBuffer,
    is_complete: bool,
    seen: Option<Vec<Value>>,
    row: Vec<Value>,
}

/// Takes a CTE's state out of the frame, starting it if it has not run under the present outer values.
fn take<'p>(index: usize, cx: &Context, frame: &mut Frame<'p>) -> Result<Box<CteState<'p>>> {
    let plan = &frame.plan().ctes[index];
    let mut state = frame.ctes[index].take().unwrap_or_else(|| {
        let root = super::build(&plan.root, frame);
        Box::new(CteState { root, rows: RowBuffer::new(cx.session), is_complete: false, seen: None, row: Vec::new() })
    });
    if !frame.is_unchanged(&plan.depends_on, &mut state.seen) {
        state.rows.clear();
        state.is_complete = false;
        state.root.start(cx, frame)?;
    }
    Ok(state)
}

/// Runs to their ends the CTEs that change rows, whether or not anything read them.
pub fn finish_changing_ctes(cx: &Context, frame: &mut Frame) -> Result<()> {
    for (index, _) in frame.plan().ctes.iter().enumerate().rev().filter(|(_, cte)| cte.modifies) {
        let mut reader = Reader { index, slots: &[], position: 0 };
        while reader.next(cx, frame)? {}
    }
    Ok(())
}

pub struct Reader<'p> {
    pub index: usize,
    pub slots: &'p [Slot],
    pub position: usize,
}

impl<'p> Operator<'p> for Reader<'p> {
    fn start(&mut self, _: &Context, _: &mut Frame<'p>) -> Result<()> {
        self.position = 0;
        Ok(())
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        check()?;
        let mut state = take(self.index, cx, frame)?;
        if self.position == state.rows.len() && !state.is_complete {
            state.is_complete = !state.root.next(cx, frame)?;
            if !state.is_complete {
                state.row.clear();
                frame.save(&frame.plan().ctes[self.index].slots, &mut state.row);
                state.rows.push(&state.row)?;
            }
        }
        let found = self.position < state.rows.len();
        if found {
            frame.restore(self.slots, state.rows.get(self.position)?);
            self.position += 1;
        }
        frame.ctes[self.index] = Some(state);
        Ok(found)
    }
}

pub struct Recursive<'p> {
    id: Slot,
    /// The initial term and the step.
    inputs: [Boxed<'p>; 2],
    is_stepping: bool,
    slots: &'p [Slot],
    produced: Option<RowBuffer>,
    /// For UNION without ALL.
    distinct: Option<hashbrown::HashSet<Vec<Value>>>,
    distinct_memory: Reservation,
    /// Never reset, so that whatever caches the working table sees every round as a change.
    rounds: i64,
}

impl<'p> Recursive<'p> {
    pub fn new(id: Slot, all: bool, inputs: [Boxed<'p>; 2], slots: &'p [Slot]) -> Self {
        Self {
            id,
            inputs,
            is_stepping: false,
            slots,
            produced: None,
            distinct: (!all).then(Default::default),
            distinct_memory: Reservation::default(),
            rounds: 0,
        }
    }
}

impl<'p> Operator<'p> for Recursive<'p> {
    fn start(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<()> {
        (self.is_stepping, self.produced) = (false, None);
        self.distinct.iter_mut().for_each(hashbrown::HashSet::clear);
        self.distinct_memory = Reservation::default();
        self.inputs[0].start(cx, frame)
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        loop {
            while self.inputs[usize::from(self.is_stepping)].next(cx, frame)? {
                let mut row = Vec::new();
                frame.save(self.slots, &mut row);
                if self.distinct.as_mut().is_none_or(|seen| seen.insert(row.clone())) {
                    if self.distinct.is_some() {
                        self.distinct_memory.grow(row_bytes(&row)).map_err(exhausted)?;
                    }
                    self.produced.get_or_insert_with(|| RowBuffer::new(cx.session)).push(&row)?;
                    return Ok(true);
                }
            }
            let Some(produced) = self.produced.take() else { return Ok(false) };
            frame.working.retain(|table| table.0 != self.id);
            frame.working.push((self.id, produced));
            (self.is_stepping, self.rounds) = (true, self.rounds + 1);
            frame[self.id] = Value::Int(self.rounds);
            self.inputs[1].start(cx, frame)?;
        }
    }
}

pub struct Working<'p> {
    pub id: Slot,
    pub slots: &'p [Slot],
    pub position: usize,
}

impl<'p> Operator<'p> for Working<'p> {
    fn start(&mut self, _: &Context, _: &mut Frame<'p>) -> Result<()> {
        self.position = 0;
        Ok(())
    }

    fn next(&mut self, _: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        check()?;
        let mut tables = std::mem::take(&mut frame.working);
        let rows = tables.iter_mut().find(|table| table.0 == self.id && self.position < table.1.len());
        let found = rows.map(|(_, rows)| rows.get(self.position).map(|row| frame.restore(self.slots, row))).transpose();
        (frame.working, self.position) = (tables, self.position + 1);
        Ok(found?.is_some())
    }
}

pub struct Transition<'p> {
    pub new: bool,
    pub columns: &'p [(Attribute, Slot)],
    pub position: usize,
}

impl<'p> Operator<'p> for Transition<'p> {
    fn start(&mut self, _: &Context, _: &mut Frame<'p>) -> Result<()> {
        self.position = 0;
        Ok(())
    }

    fn next(&mut self, _: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        check()?;
        let Some(transitions) = frame.transitions.clone() else { return Ok(false) };
        let mut rows = transitions.rows[usize::from(self.new)].borrow_mut();
        if self.position == rows.len() {
            return Ok(false);
        }
        let row = rows.get(self.position)?;
        self.columns.iter().for_each(|(attribute, slot)| frame[*slot] = row[usize::from(*attribute) - 1].clone());
        self.position += 1;
        Ok(true)
    }
}
