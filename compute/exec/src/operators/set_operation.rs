//! INTERSECT and EXCEPT: sorts both inputs together, and counts each distinct row on either side.

use tarn_sql::expr::Slot;
use tarn_sql::query::SetOperator;
use tarn_types::{Result, Value};

use super::{Boxed, Operator};
use crate::context::{Context, check};
use crate::eval::Frame;
use crate::spill::{Direction, Sorter};

pub struct SetOperation<'p> {
    inputs: [Boxed<'p>; 2],
    operator: SetOperator,
    all: bool,
    slots: &'p [Slot],
    /// Each row ends with the number of its side.
    sorter: Option<Sorter>,
    upcoming: Option<Vec<Value>>,
    current: Vec<Value>,
    repeats: usize,
}

impl<'p> SetOperation<'p> {
    pub fn new(inputs: [Boxed<'p>; 2], operator: SetOperator, all: bool, slots: &'p [Slot]) -> Self {
        Self { inputs, operator, all, slots, sorter: None, upcoming: None, current: Vec::new(), repeats: 0 }
    }

    fn read_inputs(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<Sorter> {
        let mut sorter = Sorter::new(cx.session, vec![Direction::default(); self.slots.len()], None);
        for (side, input) in self.inputs.iter_mut().enumerate() {
            input.start(cx, frame)?;
            while input.next(cx, frame)? {
                sorter.push(self.slots.iter().map(|slot| frame[*slot].clone()).chain([side.into()]).collect())?;
            }
        }
        sorter.finish()?;
        self.upcoming = sorter.pop()?;
        Ok(sorter)
    }
}

impl<'p> Operator<'p> for SetOperation<'p> {
    fn start(&mut self, _: &Context, _: &mut Frame<'p>) -> Result<()> {
        (self.sorter, self.repeats) = (None, 0);
        Ok(())
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        if self.sorter.is_none() {
            self.sorter = Some(self.read_inputs(cx, frame)?);
        }
        let width = self.slots.len();
        while self.repeats == 0 {
            let (Some(sorter), Some(first)) = (&mut self.sorter, &self.upcoming) else { return Ok(false) };
            let mut counts = [0usize; 2];
            self.current.clone_from(first);
            while let Some(row) = self.upcoming.as_ref().filter(|row| row[..width] == self.current[..width]) {
                check()?;
                counts[row[width].as_int() as usize] += 1;
                self.upcoming = sorter.pop()?;
            }
            let [left, right] = if self.all { counts } else { counts.map(|count| count.min(1)) };
            self.repeats =
                if self.operator == SetOperator::Intersect { left.min(right) } else { left.saturating_sub(right) };
        }
        self.repeats -= 1;
        frame.restore(self.slots, &self.current);
        Ok(true)
    }
}
