//! Runs part of a plan in the columnar engine, or else row by row.

use std::sync::Arc;

use tarn_platform::fiber;
use tarn_platform::memory::{Allowance, Reservation};
use tarn_sql::expr::Slot;
use tarn_sql::plan::Node;
use tarn_sql::planner::{Executor, Planning};
use tarn_types::{Error, Result, Value, sqlstate};

use super::{Results, prepare};
use crate::context::{Context, check};
use crate::eval::Frame;
use crate::operators::{self, Boxed, Operator};

/// Under a quota, a job's budget is at most this share of the room that is left. Jobs never take the last quarter.
const ROOM_SHARE: usize = 2;
/// With less, the row executor does the work.
const MIN_JOB_BYTES: usize = 8 << 20;

pub(crate) struct Offloaded<'p> {
    input: &'p Node,
    slots: &'p [Slot],
    /// Set by the first `next`, so that a part that is never read computes nothing.
    source: Option<Source<'p>>,
    values: std::vec::IntoIter<Value>,
    rows_left: usize,
    /// The whole budget of the running job.
    memory: Reservation,
}

enum Source<'p> {
    Engine(Box<dyn Results>),
    Rows(Boxed<'p>),
}

impl<'p> Offloaded<'p> {
    pub fn new(input: &'p Node, slots: &'p [Slot]) -> Self {
        Self {
            input,
            slots,
            source: None,
            values: Vec::new().into_iter(),
            rows_left: 0,
            memory: Reservation::default(),
        }
    }

    /// Starts the engine and waits for its first rows. `None` if the row executor must do the work.
    fn start_engine(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<Option<Box<dyn Results>>> {
        let Some(engine) = cx.session.node().analytics() else { return Ok(None) };
        let Some(memory) = reserve_budget(fiber::allowance(), cx.session.query_memory_bytes()) else { return Ok(None) };
        let is_rationed = memory.bytes() < cx.session.query_memory_bytes();
        let job = match prepare::job(self.input, self.slots, memory.bytes(), cx, frame) {
            Ok(Some(job)) => job,
            Err(error) if !depends_on_rows(&error) => return Err(error),
            _ => return Ok(None),
        };
        let Some(mut results) = engine.start(job, frame.view())? else { return Ok(None) };
        let may_fall_back = is_rationed || cx.executor() == Executor::Auto;
        match self.fetch(&mut *results, frame) {
            // The row executor can spill every join and aggregate, however slowly.
            Err(error) if error.state == sqlstate::OUT_OF_MEMORY && may_fall_back => Ok(None),
            outcome => {
                self.memory = memory;
                outcome.map(|_| Some(results))
            }
        }
    }

    fn fetch(&mut self, results: &mut dyn Results, frame: &Frame) -> Result<bool> {
        // The files of an expired snapshot may be gone, and its expiry is the error to report.
        let fetched = results.next().or_else(|error| frame.view().check().map_err(Error::from).and(Err(error)))?;
        let Some(rows) = fetched else { return Ok(false) };
        (self.values, self.rows_left) = (rows.values.into_iter(), rows.count);
        Ok(true)
    }
}

/// `None` if a quota leaves too little.
pub(crate) fn reserve_budget(allowance: Option<Arc<Allowance>>, wanted_bytes: usize) -> Option<Reservation> {
    let share = |allowance: &Allowance| Some(allowance.spare_bytes().min(allowance.room()?.0 / ROOM_SHARE));
    let bytes = wanted_bytes.min(allowance.as_deref().and_then(share).unwrap_or(usize::MAX));
    (bytes >= wanted_bytes.min(MIN_JOB_BYTES)).then(|| Reservation::under(allowance, bytes).ok()).flatten()
}

/// The engine blames its budget, which under a quota the user cannot raise.
#[cold]
fn blame_quota(error: Error, budget: &Reservation, cx: &Context) -> Error {
    let is_rationed = error.state == sqlstate::OUT_OF_MEMORY && budget.bytes() < cx.session.query_memory_bytes();
    let refusal = fiber::allowance().filter(|_| is_rationed).and_then(|allowance| Some(allowance.room()?.1.clone()));
    refusal.map_or(error, crate::session::exhausted)
}

/// A job's constants are computed before its rows. Whether one that fails is ever needed, only the rows can tell.
fn depends_on_rows(error: &Error) -> bool {
    ["21", "22", "23", "P0"].iter().any(|class| error.state.as_str().starts_with(class))
}

impl<'p> Operator<'p> for Offloaded<'p> {
    fn start(&mut self, _: &Context, _: &mut Frame<'p>) -> Result<()> {
        (self.source, self.rows_left, self.memory) = (None, 0, Reservation::default());
        Ok(())
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        check()?;
        while self.rows_left == 0 {
            let (source, has_more) = match self.source.take() {
                Some(Source::Rows(mut rows)) => {
                    let found = rows.next(cx, frame);
                    self.source = Some(Source::Rows(rows));
                    return found;
                }
                Some(Source::Engine(mut results)) => {
                    let fetched = self.fetch(&mut *results, frame);
                    let has_more = fetched.map_err(|error| blame_quota(error, &self.memory, cx))?;
                    (Source::Engine(results), has_more)
                }
                None => match self.start_engine(cx, frame)? {
                    Some(results) => (Source::Engine(results), true),
                    None => {
                        frame.meters.iter().for_each(|meters| meters.note_declined(self.input));
                        let mut rows = operators::build(self.input, frame);
                        rows.start(cx, frame)?;
                        (Source::Rows(rows), true)
                    }
                },
            };
            if !has_more {
                self.memory = Reservation::default();
                return Ok(false);
            }
            self.source = Some(source);
        }
        self.rows_left -= 1;
        self.slots.iter().zip(&mut self.values).for_each(|(slot, value)| frame[*slot] = value);
        Ok(true)
    }
}
