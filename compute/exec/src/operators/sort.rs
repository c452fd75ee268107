//! Sorts its input: all of it, or one run of rows at a time where the leading keys are in order already.

use tarn_sql::expr::{Expr, Slot};
use tarn_sql::query::SortKey;
use tarn_types::{Result, Value};

use super::{Boxed, Operator};
use crate::context::{Context, check};
use crate::eval::{Frame, eval_into};
use crate::spill::Sorter;

pub struct Sort<'p> {
    input: Boxed<'p>,
    keys: &'p [SortKey],
    presorted: usize,
    bound: &'p [Expr],
    slots: &'p [Slot],
    /// Its rows are the keys and then the slots.
    sorter: Option<Sorter>,
    /// The first row of the next run.
    upcoming: Option<Vec<Value>>,
}

impl<'p> Sort<'p> {
    pub fn new(input: Boxed<'p>, keys: &'p [SortKey], presorted: usize, bound: &'p [Expr], slots: &'p [Slot]) -> Self {
        Self { input, keys, presorted, bound, slots, sorter: None, upcoming: None }
    }

    fn read_run(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<Sorter> {
        let (mut row, mut leading) = (Vec::new(), None);
        eval_into(self.bound, cx, frame, &mut row)?;
        let counts = row.iter().map(|count| usize::try_from(count.non_null()?.as_int()).ok());
        let bound = counts.reduce(|a, b| a?.checked_add(b?)).flatten();
        let mut sorter = Sorter::new(cx.session, self.keys.iter().map(Into::into).collect(), bound);
        if let Some(first) = self.upcoming.take() {
            frame.restore(self.slots, &first[self.keys.len()..]);
            leading = Some(first[..self.presorted].to_vec());
            sorter.push(first)?;
        }
        while self.upcoming.is_none() && self.input.next(cx, frame)? {
            row.reserve_exact((self.keys.len() + self.slots.len()).saturating_sub(row.len()));
            eval_into(self.keys.iter().map(|key| &key.expr), cx, frame, &mut row)?;
            let is_in_run = *leading.get_or_insert_with(|| row[..self.presorted].to_vec()) == row[..self.presorted];
            if !is_in_run || sorter.wants(&row) {
                frame.save(self.slots, &mut row);
                let row = std::mem::take(&mut row);
                if is_in_run { sorter.push(row)? } else { self.upcoming = Some(row) }
            }
        }
        sorter.finish()?;
        Ok(sorter)
    }
}

impl<'p> Operator<'p> for Sort<'p> {
    fn start(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<()> {
        (self.sorter, self.upcoming) = (None, None);
        self.input.start(cx, frame)
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        check()?;
        loop {
            match self.sorter.as_mut().map(Sorter::pop).transpose()? {
                Some(Some(row)) => {
                    self.slots
                        .iter()
                        .zip(row.into_iter().skip(self.keys.len()))
                        .for_each(|(slot, value)| frame[*slot] = value);
                    return Ok(true);
                }
                Some(None) if self.upcoming.is_none() => return Ok(false),
                _ => self.sorter = Some(self.read_run(cx, frame)?),
            }
        }
    }
}
